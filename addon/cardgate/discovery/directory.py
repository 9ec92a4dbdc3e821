"""Which card speaks for a call."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from cardgate.card import Card, Report, read_card
from cardgate.dial import Dialer
from cardgate.discovery import failures, limits
from cardgate.discovery.answer import Source
from cardgate.discovery.candidates import candidates, fits, is_insecure
from cardgate.discovery.examiner import Errand, Standing
from cardgate.discovery.library import Library
from cardgate.discovery.query import Copy, Found, Query, Reviewed
from cardgate.discovery.results import Result, Results
from cardgate.discovery.review import Reviewer
from cardgate.discovery.search import Search
from cardgate.discovery.sharing import Busy, Flights
from cardgate.discovery.shelf import Held, Need
from cardgate.discovery.snapshots import Snapshots
from cardgate.discovery.targets import Targets
from cardgate.discovery.terms import own_interfaces, reach_for, rule_for_card
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Outcome, Trust
from cardgate.model.interface import Target
from cardgate.policy import Policy, Rule


class Directory:
    """For one event loop."""

    def __init__(
        self,
        policy: Policy,
        dialer: Dialer,
        snapshots: Snapshots | None,
        record: Callable[[dict[str, Any]], None],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._policy, self._clock = policy, clock
        self._results = Results()
        self._library = Library(dialer, snapshots, record, clock, self._forget_card)
        self._known = self._library.known
        self._reviewer = Reviewer(self._library)
        self._taught = Targets[Endpoint](by_tenant=True)
        self._searches = Flights[Found](
            "concurrent searches", limits.MAX_SEARCHES, limits.MAX_SEARCHES_PER_HOST
        )

    def use(self, policy: Policy) -> None:
        """Cached cards and keys stay, and are checked again when they are next needed."""
        self._policy, self._results = policy, Results()

    def knows(self, target: Target) -> bool:
        """Whether a card that was fetched, in this run or an earlier one, declares `target`."""
        return self._known.get(target) is not None

    def was_shown(self, target: Target) -> bool:
        """Whether a client's copy of a card declared `target`. Only a search can confirm that."""
        return self._taught.get(target) is not None

    def cached(self, query: Query) -> Found | None:
        result = self._results.get(query)
        if result is None:
            return None
        now = self._clock()
        if now < result.renew_at:
            return result.found
        if now >= result.expires:
            return None
        result.renew_at = result.expires
        policy = self._policy
        with suppress(Busy):
            self._searches.start(
                (query, policy),
                query.target.endpoint.host,
                lambda: self._search(query, policy, Need.AHEAD),
            )
        return result.found

    async def find(self, query: Query) -> Found:
        if found := self.cached(query):
            return found
        policy = self._policy
        try:
            found = await self._searches.join(
                (query, policy),
                query.target.endpoint.host,
                lambda: self._search(query, policy, Need.LIVE),
            )
        except Busy as error:
            return Found(None, (), (failures.busy(error),), busy=True)
        if policy is not self._policy:  # A key may have been revoked in the meantime.
            return await self.find(query)
        return found

    async def review(self, copy: Copy) -> Reviewed:
        policy, query, workshop = self._policy, copy.extended_for, self._library.workshop
        rule = query.rule if query else policy.is_card_url(copy.url) or policy.rule_for(copy.url)
        try:
            card = await workshop.read(copy.url.host, copy.body)
            if query is None:
                rule = await workshop.run(
                    copy.url.host,
                    len(copy.body),
                    lambda: rule_for_card(card.endpoints, copy.url, policy),
                    (card, copy.url, policy),
                )
            errand = Errand.begin(rule, reach_for(policy, rule, copy.remote, copy.url))
            if query:
                source = await self._public_source(query)
            else:
                source = _source_of(copy.url, rule)
                await self._reviewer.revalidate(source, card, errand)
            report = await self._reviewer.check(copy, card, source, errand)
        except Busy as error:
            findings = (failures.busy(error),)
            report = Report(read_card(b""), copy.url, Trust.NONE, None, None, findings, None)
            return Reviewed(report, rule)
        if query is None:
            self._teach(copy.url, report, rule)
        return Reviewed(report, rule)

    async def close(self) -> None:
        await self._searches.close()
        await self._library.close()

    async def _search(self, query: Query, policy: Policy, need: Need) -> Found:
        (endpoint, _), rule = query.target, query.rule
        sources = candidates(query, self._taught.get(query.target, query.tenant or ""))
        errand = Errand.begin(rule, reach_for(policy, rule, query.remote, endpoint), need)
        search = Search(self._library, query, errand, sources)
        standing = await search.run()
        if standing:
            result = self._result_of(query, standing)
        else:
            life = limits.PROBE_LIFETIME if query.probe else limits.FAILURE_LIFETIME
            found = Found(None, (), await search.why_not())
            result = Result(found, self._clock() + life, self._clock() + life, (endpoint.host,))

        found = result.found
        if all(finding.code is not Code.INTERFACE_INSECURE for finding in found.findings):
            fetched = [sources[0].endpoint] if rule.card_url else []
            if plain := next((e for e in (endpoint, *fetched) if is_insecure(e, rule)), None):
                findings = (failures.plain_http(plain), *found.findings)
                result.found = Found(found.report, found.interfaces, findings)
        if policy is self._policy:
            self._keep(query, result, standing and standing.held)
        return result.found

    def _result_of(self, query: Query, standing: Standing) -> Result:
        held, report = standing.held, standing.report
        interfaces = tuple(filter(query.target.declared_by, report.card.interfaces))
        self._library.learn(held, query.rule)
        self._known.add(interfaces, True)
        found = Found(report, interfaces, standing.findings)
        bases: tuple[Hashable, ...] = (held,)
        expires = standing.expires
        if not any(fits(interface, query) for interface in interfaces):
            # The agent's own card may only be away for a moment.
            bases += (query.target.endpoint.host,)
            expires = min(expires, self._clock() + limits.FAILURE_LIFETIME)
        return Result(found, expires, min(standing.renew_at, expires), bases)

    def _keep(self, query: Query, result: Result, held: Held[Card] | None) -> None:
        if last := self._results.get(query):
            old, new = last.found, result.found
            if old.report is new.report and old.findings == new.findings:
                result.found = old
        if held is None or self._library.cards.held(held.source) is held:
            self._results.put(query, result)
        else:
            self._results.drop(query)

    def _forget_card(self, _: Source, held: Held[Card]) -> None:
        self._results.forget(held)

    def _teach(self, url: Endpoint, report: Report, rule: Rule) -> None:
        if "/.well-known/" not in url.path.lower():
            return
        interfaces = own_interfaces(report.card, url, rule)
        if self._policy.decide(report.findings, rule).outcome is Outcome.BLOCK:
            # A refused card may explain a refusal, but must not displace a neighbour's good one.
            interfaces = [
                i for i in interfaces if not self._taught.get(Target(i.endpoint, i.binding))
            ]
        self._taught.add(interfaces, url, len(url.host) + len(url.path))
        for host in {interface.endpoint.host for interface in interfaces}:
            self._results.forget(host)  # That no card was found there may no longer hold.

    async def _public_source(self, query: Query) -> Source:
        """Where the card of an extended card's agent came from."""
        report = (await self.find(query)).report
        if query.rule.card_url:
            return candidates(query)[0]
        if report and query.rule.card_file is not None:
            return (await self._library.card_file(report.url, query.rule.card_file)).source
        return Source.at(report.url) if report else candidates(query)[0]


def _source_of(url: Endpoint, rule: Rule) -> Source:
    """The gate's own way of asking for the card that a client fetched at `url`."""
    if card_url := rule.card_url_for(url.host):
        source = Source.parse(card_url)
        if source.endpoint == url:
            return source
    return Source.at(url)
