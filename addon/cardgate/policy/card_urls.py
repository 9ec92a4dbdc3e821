"""Tells whether a URL is some rule's `card_url`."""

import re
from collections.abc import Sequence

from cardgate.model.endpoint import Endpoint
from cardgate.policy.hosts import patterns_of
from cardgate.policy.matching import Match
from cardgate.policy.rule import Rule

_STAND_IN = "any-host.invalid"
_HOST = r"(?P<host>[a-z0-9_.-]{1,253})"

type _Ranked = tuple[int, Rule]


class CardUrls:
    def __init__(self, entries: Sequence[tuple[Match, Rule]]) -> None:
        self._fixed: dict[Endpoint, _Ranked] = {}
        # By the host and path that a template fixes, then by template, then by `*.suffix`.
        self._templates: dict[
            tuple[str | None, str | None], dict[re.Pattern[str], dict[str, _Ranked]]
        ] = {}
        for position, (match, rule) in enumerate(entries):
            pattern = match if isinstance(match, str) else match.host
            text = rule.card_url_for(_STAND_IN if pattern.startswith("*.") else pattern)
            if text is None:
                continue
            url = Endpoint.parse(text)
            if _STAND_IN not in url.url:
                self._fixed.setdefault(url, (position, rule))
                continue
            first, *rest = map(re.escape, url.url.split(_STAND_IN))
            template = re.compile(first + _HOST + "(?P=host)".join(rest))
            host, path = (None if _STAND_IN in part else part for part in (url.host, url.path))
            suffixes = self._templates.setdefault((host, path), {}).setdefault(template, {})
            suffixes.setdefault(pattern, (position, rule))

    def rule_for(self, url: Endpoint) -> Rule | None:
        found = [self._fixed[url]] if url in self._fixed else []
        if self._templates:
            for key in ((url.host, None), (None, url.path), (None, None)):
                for template, suffixes in self._templates.get(key, {}).items():
                    if parts := template.fullmatch(url.url):
                        found += (suffixes[p] for p in patterns_of(parts["host"]) if p in suffixes)
        return min(found, key=lambda ranked: ranked[0])[1] if found else None
