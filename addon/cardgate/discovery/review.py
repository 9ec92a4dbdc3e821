"""Checking the copy of a card that a client fetched, which is the one that reaches the model."""

import math
from dataclasses import replace
from ipaddress import IPv4Address

from cardgate.card import Card, Report, Terms, check_copy, key_set_urls
from cardgate.discovery import limits
from cardgate.discovery.answer import Source
from cardgate.discovery.bounded import Bounded
from cardgate.discovery.candidates import is_insecure
from cardgate.discovery.examiner import Errand, notes_on
from cardgate.discovery.keyring import KeySets, is_failing
from cardgate.discovery.library import Library
from cardgate.discovery.query import Copy
from cardgate.discovery.shelf import Got, Need
from cardgate.discovery.terms import terms_for
from cardgate.model.endpoint import Address, Endpoint
from cardgate.model.finding import Trust

# Only ever compared, never dialled: where a card's address is unknown, its keys must be public.
_ANY_PUBLIC_ADDRESS = IPv4Address("192.0.0.9")


class Reviewer:
    """Leaves no verdict, snapshot or audit record."""

    def __init__(self, library: Library) -> None:
        self._library = library
        bounds = limits.MAX_RECENT, limits.MAX_RECENT_MEMORY
        self._reports = Bounded[tuple[object, ...], Report](*bounds)
        self._next_chance = Bounded[Endpoint, float](limits.MAX_FAILURES, limits.MAX_FAILURE_MEMORY)

    async def revalidate(self, source: Source, card: Card, errand: Errand) -> None:
        """Fetch the gate's own copy again if a client was just given another card."""
        cards, now = self._library.cards, self._library.clock()
        cards.forget_failure(source, errand.reach)
        held = cards.peek(source, errand.reach)
        if held is None or now >= held.expires or is_insecure(source.endpoint, errand.rule):
            return
        notes, own, seen = notes_on(held), held.content, (card.digest, card.signed)
        if seen == (own.digest, own.signed):
            return
        # Once for each difference: a server may always show some clients another view.
        if notes.copy_seen != (seen, own.digest) and now >= notes.next_revalidation:
            notes.copy_seen, notes.next_revalidation = (seen, own.digest), now + limits.MIN_LIFETIME
            await cards.get(source, errand.reach, Need.AFRESH, errand.patience)

    async def check(self, copy: Copy, card: Card, source: Source, errand: Errand) -> Report:
        """`source` is where the gate would fetch the agent's public card."""
        library, extended = self._library, copy.extended_for is not None
        terms = terms_for(source.endpoint, errand.rule, errand.reach.policy)
        keys = KeySets()
        report = await self._check(copy, card, terms, keys, None)
        needs_keys = report.trust is not Trust.TRUSTED and bool(key_set_urls(card, terms))
        if needs_keys and not errand.rule.deny:
            reach = replace(errand.reach, no_closer_than=await self._address(source, errand))

            async def with_keys(need: Need) -> tuple[Report, KeySets]:
                keys = await library.keyring.gather(
                    card, terms, reach, need, errand.patience, errand.rule.stale_if_error
                )
                return await self._check(copy, card, terms, keys, None), keys

            report, keys = await with_keys(Need.LIVE)
            now, url = library.clock(), source.endpoint
            if is_failing(report, terms) and now >= (self._next_chance.get(url) or -math.inf):
                report, keys = await with_keys(Need.AFRESH)
                if is_failing(report, terms):
                    self._next_chance.put(url, now + limits.SECOND_CHANCE_INTERVAL, source.size)
        # The JavaScript server shows a 0.3 client a view that no payload form verifies.
        if copy.versionless and not extended and report.trust is Trust.INVALID:
            own, _ = await self._own_copy(source, errand)
            if own:
                _, verified, _ = await library.examiner.verify(own, errand)
                report = await self._check(copy, card, terms, keys, verified)
        return keys.explain(report)

    async def _check(
        self, copy: Copy, card: Card, terms: Terms, keys: KeySets, verified: Report | None
    ) -> Report:
        now, extended = self._library.clock(), copy.extended_for is not None
        own = verified and (verified.card.digest, verified.trust, verified.key_thumbprint)
        key = card, terms, keys.serials, own, copy.versionless, extended
        report = self._reports.get(key)
        if report is None or (report.valid_until is not None and now >= report.valid_until):
            report = await self._library.workshop.run(
                terms.url.host,
                keys.effort(card),
                lambda: check_copy(
                    card,
                    terms,
                    keys.by_url,
                    now,
                    verified=verified,
                    versionless=copy.versionless,
                    extended=extended,
                ),
                key,
            )
            self._reports.put(key, report, len(card.raw))
        return report

    async def _own_copy(self, source: Source, errand: Errand) -> Got[Card]:
        rule = errand.rule
        if rule.deny or is_insecure(source.endpoint, rule) or source.url.startswith("file:"):
            return Got(None)
        return await self._library.cards.get(source, errand.reach, Need.LIVE, errand.patience)

    async def _address(self, source: Source, errand: Errand) -> Address | None:
        """Where the card is served. The fetch that tells is one that the first call would make."""
        held = self._library.cards.peek(source, errand.reach)
        held, failure = Got(held) if held else await self._own_copy(source, errand)
        if held:
            return held.address
        return (failure and failure.address) or _ANY_PUBLIC_ADDRESS
