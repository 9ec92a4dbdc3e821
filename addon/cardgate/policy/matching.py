"""Finds the first rule that matches a URL, at a cost that does not grow with the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cardgate.model.endpoint import DEFAULT_PORTS, Endpoint
from cardgate.policy.hosts import patterns_of
from cardgate.policy.paths import climbs, loose_segments
from cardgate.policy.rule import Rule

type Match = str | Endpoint
"""A host pattern or a URL prefix."""

_REMEMBERED = 16_384
_REMEMBERED_PATH = 200


@dataclass(slots=True)
class _Server:
    """The URL prefixes of one server, each with the positions of its rules."""

    exact: dict[tuple[str, int, tuple[str, ...]], int] = field(default_factory=dict)
    loose: dict[tuple[str, ...], list[int]] = field(default_factory=dict)
    depth: int = 0


def _server_of(url: Endpoint) -> tuple[str, int]:
    """Ports 80 and 443 count as one server, and so do both schemes on any port."""
    return url.host, 0 if url.port in DEFAULT_PORTS.values() else url.port


class RuleIndex:
    """A URL gains a rule's rights only as the rule spells it, and escapes its limits in no way."""

    def __init__(self, entries: Sequence[tuple[Match, Rule]], unlisted: Rule) -> None:
        self._matches = [match for match, _ in entries]
        self._rules = [*(rule for _, rule in entries), unlisted]
        self._unlisted = unlisted
        self.prefixed_hosts = frozenset(
            match.host for match, rule in entries if isinstance(match, Endpoint) and not rule.deny
        )
        self._hosts: dict[str, int] = {}
        self._servers: dict[tuple[str, int], _Server] = {}
        self._denials: dict[tuple[int, bool], Rule] = {}
        self._recent: dict[Endpoint, Rule] = {}
        for position, match in enumerate(self._matches):
            if isinstance(match, str):
                self._hosts.setdefault(match, position)
                continue
            server = self._servers.setdefault(_server_of(match), _Server())
            exact, loose = tuple(match.path.split("/")), loose_segments(match.path)
            server.exact.setdefault((match.scheme, match.port, exact), position)
            server.loose.setdefault(loose, []).append(position)
            server.depth = max(server.depth, len(exact), len(loose))

    def rule_for(self, url: Endpoint) -> Rule:
        if not self._matches:
            return self._unlisted
        rule = self._recent.get(url)
        if rule is None:
            rule = self._look_up(url)
            if len(url.path) <= _REMEMBERED_PATH:
                if len(self._recent) >= _REMEMBERED:
                    self._recent.clear()
                self._recent[url] = rule
        return rule

    def shadow_of(self, position: int) -> int | None:
        """The position of an earlier rule that takes every URL of the rule at `position`."""
        match = self._matches[position]
        if isinstance(match, str):
            first = self._first_by_host(match)
        else:
            first = self._first(match)
            first = min(self._evaded(match, first), default=first)
        return first if first < position else None

    def _look_up(self, url: Endpoint) -> Rule:
        first = self._first(url)
        evaded = self._evaded(url, first)
        if not evaded:
            return self._rules[first]
        # The URL may arrive at any of these rules' agents, so one that enforces decides.
        key = min(evaded), all(self._rules[position].monitor for position in (first, *evaded))
        if key not in self._denials:
            self._denials[key] = replace(
                self._unlisted,
                listed=True,
                match=self._rules[key[0]].match,
                monitor=key[1],
                deny=True,
                respelled=True,
            )
        return self._denials[key]

    def _first_by_host(self, host: str) -> int:
        none = len(self._matches)
        return min(self._hosts.get(pattern, none) for pattern in patterns_of(host))

    def _first(self, url: Endpoint) -> int:
        """The position of the first rule that matches the URL as it is spelled."""
        first = self._first_by_host(url.host)
        server = self._servers.get(_server_of(url))
        if server is not None:
            segments = tuple(url.path.split("/", server.depth))
            # A path that climbs is under no prefix but the root.
            for length in range(1, 2 if climbs(url.path) else len(segments) + 1):
                key = url.scheme, url.port, segments[:length]
                first = min(first, server.exact.get(key, first))
        return first

    def _evaded(self, url: Endpoint, first: int) -> list[int]:
        """The rules before `first` whose limits this spelling of a URL would get round."""
        server = self._servers.get(_server_of(url))
        if server is None:
            return []
        segments = loose_segments(url.path)
        if ".." in segments:
            prefixes = list(server.loose)
        else:
            prefixes = [segments[:length] for length in range(min(len(segments), server.depth) + 1)]
        taken = self._rules[first]
        # A prefix that the operator spelled out is another agent, unless an earlier rule denies it.
        spelled = self._matches[first] if taken.listed else None
        depth = len(loose_segments(spelled.path)) if isinstance(spelled, Endpoint) else -1
        return [
            position
            for prefix in prefixes
            for position in server.loose.get(prefix, ())
            if position < first
            and (
                self._rules[position].deny
                or (len(prefix) > depth and self._rules[position].restricts(taken))
            )
        ]
