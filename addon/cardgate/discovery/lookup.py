"""Finding and checking a card for a person, who has a URL or a file but no call."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cardgate.card import Card, Report, check_card, key_set_urls
from cardgate.dial import Dialer
from cardgate.discovery import failures
from cardgate.discovery.answer import Source
from cardgate.discovery.candidates import CARD_NAME, OLDER_NAME, candidates, fits, is_insecure
from cardgate.discovery.examiner import Errand, is_card
from cardgate.discovery.library import Library
from cardgate.discovery.query import Query
from cardgate.discovery.search import Search
from cardgate.discovery.shelf import Held
from cardgate.discovery.terms import reach_for, rule_for_card, terms_for
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Finding, Verdict
from cardgate.model.interface import Binding, Target
from cardgate.model.keys import Key
from cardgate.policy import Policy, Rule

_NOWHERE = Endpoint("https", "unknown.invalid", 443)


class Assessment(NamedTuple):
    report: Report | None
    rule: Rule
    verdict: Verdict
    needs_card_url: bool = False
    """A call to one of its interfaces would not lead the proxy to this card."""


class Lookup:
    def __init__(self, policy: Policy, dialer: Dialer | None, keys: Sequence[Key] = ()) -> None:
        """With no `dialer`, no connection is made. `keys` count as listed in every rule."""
        self._policy, self._dialer, self._keys = policy, dialer, tuple(keys)
        self._opened: Library | None = None

    async def file(self, card: Card, url: Endpoint | None) -> Assessment:
        """`url` is where the card is served: by default, its first interface's origin."""
        url = url or next(iter(card.endpoints), _NOWHERE).at("")
        rule = self._with_keys(rule_for_card(card.endpoints, url, self._policy))
        terms = terms_for(url, rule, self._policy)
        if self._dialer and not rule.deny and key_set_urls(card, terms):
            rule = replace(rule, card_file=card.raw)
            return await self._verify(await self._library.card_file(url, card.raw), rule)
        return self._assess(check_card(card, terms, {}, time.time()), rule)

    async def url(self, source: Source) -> Assessment:
        """`source` is a card's URL, an agent's base or one of its endpoints."""
        asked, policy = source.endpoint, self._policy
        named = policy.is_card_url(asked)
        rule = named or policy.rule_for(asked)
        is_card_url = bool(named) or asked.path.lower().endswith(".json")
        if rule.deny and (rule.listed or not policy.names_host(asked.host)):
            return self._assess(None, rule)
        if is_card_url:
            search = self._search(asked, replace(rule, card_file=None), [source])
            held = await search.first(lambda _: True)
        else:
            search, held = await self._look_around(source, rule)
        if held is None:
            findings = await search.why_not()
            if is_insecure(asked, rule):
                findings = (failures.plain_http(asked), *findings)
            return self._assess(None, rule, findings)
        if not rule.listed or (is_card_url and not named):
            rule = rule_for_card(held.content.endpoints, held.source.endpoint, policy)
        assessment = await self._verify(held, self._with_keys(rule))
        return assessment._replace(needs_card_url=self._is_out_of_the_way(held))

    async def close(self) -> None:
        if self._opened:
            await self._opened.close()

    @property
    def _library(self) -> Library:
        assert self._dialer
        self._opened = self._opened or Library(self._dialer, None, lambda _: None, time.time)
        return self._opened

    async def _look_around(self, source: Source, rule: Rule) -> tuple[Search, Held[Card] | None]:
        asked = source.endpoint
        beneath = [asked.at(asked.path + name) for name in (CARD_NAME, OLDER_NAME)]

        def is_meant(held: Held[Card]) -> bool:
            if held.source.endpoint in beneath or not asked.path:
                return is_card(held.content)
            return any(
                fits(i, Query(Target(asked, i.binding), rule, False, tenant=i.tenant))
                for i in held.content.interfaces
                if i.binding is not Binding.GRPC
            )

        def is_near(held: Held[Card]) -> bool:
            paths = (
                i.endpoint.path for i in held.content.interfaces if i.endpoint[:3] == asked[:3]
            )
            return any(path.startswith(asked.path + "/") for path in paths)

        search = self._search(asked, rule, None)
        held = await search.first(is_meant) or next(filter(is_near, search.others), None)
        if held or rule.card_url or rule.card_file is not None:
            return search, held
        if asked.path:  # It may be a card's URL after all.
            held = await self._search(asked, rule, [source]).first(lambda h: is_card(h.content))
        # What is where the card should be gets a full report, however unlike a card it is.
        return search, held or next(
            (h for h in search.others if h.source.endpoint in beneath), None
        )

    def _search(self, asked: Endpoint, rule: Rule, sources: list[Source] | None) -> Search:
        query = Query(Target(asked, Binding.JSONRPC), rule, False)
        return Search(self._library, query, self._errand(rule, asked), sources or candidates(query))

    def _errand(self, rule: Rule, agent: Endpoint) -> Errand:
        return Errand.begin(rule, reach_for(self._policy, rule, False, agent))

    async def _verify(self, held: Held[Card], rule: Rule) -> Assessment:
        _, report, _ = await self._library.examiner.verify(
            held, self._errand(rule, held.source.endpoint)
        )
        return self._assess(report, rule)

    def _with_keys(self, rule: Rule) -> Rule:
        return replace(rule, keys=(*rule.keys, *self._keys)) if self._keys else rule

    def _assess(
        self, report: Report | None, rule: Rule, findings: tuple[Finding, ...] = ()
    ) -> Assessment:
        findings += report.findings if report else ()
        if rule.deny:
            findings = (*self._policy.denials(rule, "", None, ()), *findings)
        return Assessment(report, rule, self._policy.decide(findings, rule))

    def _is_out_of_the_way(self, held: Held[Card]) -> bool:
        card = held.content
        for interface in card.interfaces:
            rule = self._policy.rule_for(interface.endpoint)
            if interface.tenant and interface.binding is Binding.HTTP_JSON:
                path = f"{interface.endpoint.path}/{interface.tenant}"
            else:
                path = interface.endpoint.path
            query = Query(Target(interface.endpoint.at(path), interface.binding), rule, False)
            tried = [source.endpoint for source in candidates(query)]
            if rule.card_file is None and held.source.endpoint not in tried:
                return True
        return False
