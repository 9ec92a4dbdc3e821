"""The cards and keys that one process holds, and the means to get and check more."""

import hashlib
from collections.abc import Callable
from typing import Any

from cardgate.card import Card, Report, check_card
from cardgate.dial import Dialer
from cardgate.discovery import limits
from cardgate.discovery.answer import Source
from cardgate.discovery.drift import History
from cardgate.discovery.examiner import Errand, Examiner
from cardgate.discovery.keyring import Keyring
from cardgate.discovery.shelf import Held, Shelf
from cardgate.discovery.snapshots import Snapshots
from cardgate.discovery.targets import Targets
from cardgate.discovery.terms import own_interfaces, terms_for
from cardgate.discovery.workshop import Workshop
from cardgate.model.endpoint import Endpoint
from cardgate.policy import Rule


def _overhead(card: Card) -> int:
    parts = len(card.links) + len(card.interfaces) + len(card.signatures) + len(card.findings)
    return 256 * parts


class Library:
    def __init__(
        self,
        dialer: Dialer,
        snapshots: Snapshots | None,
        record: Callable[[dict[str, Any]], None],
        clock: Callable[[], float],
        on_drop: Callable[[Source, Held[Card]], None] | None = None,
    ) -> None:
        # Here, so that checking a file need not wait for aiohttp to load.
        from cardgate.discovery.fetch import Fetcher

        fetcher = Fetcher(dialer)
        self.clock = clock
        self.workshop = Workshop()
        bounds = limits.MAX_CARDS, limits.MAX_CARD_MEMORY
        self.cards = Shelf[Card](fetcher, clock, self.workshop.read, bounds, _overhead, on_drop)
        self.keyring = Keyring(fetcher, self.workshop, clock)
        self.history = History(snapshots, self.workshop) if snapshots else None
        self.examiner = Examiner(
            self.cards, self.keyring, self.workshop, self.history, record, clock
        )
        self.known = Targets[bool]()
        for interface in snapshots.interfaces() if snapshots else ():
            self.known.add([interface], True)

    def learn(self, held: Held[Card], rule: Rule) -> None:
        self.known.add(own_interfaces(held.content, held.source.endpoint, rule), True)

    async def card_file(self, called: Endpoint, raw: bytes) -> Held[Card]:
        """A card from the operator, shelved as if `called` had served it."""
        card = await self.workshop.read(called.host, raw)
        source = Source(called, f"file:{hashlib.sha256(raw).hexdigest()}")
        held = self.cards.held(source) or Held(source, card, raw)
        if (now := self.clock()) >= held.renew_at:
            held.fetched, held.expires = now, now + limits.MAX_LIFETIME
            self.cards.keep(held)
        return held

    async def glance(self, held: Held[Card], errand: Errand) -> Report:
        """A check that fetches no keys, for all but the signature."""
        terms, now = terms_for(held.source.endpoint, errand.rule, errand.reach.policy), self.clock()
        return await self.workshop.run(
            terms.url.host,
            len(held.body),
            lambda: check_card(held.content, terms, {}, now),
            (held, terms),
        )

    async def close(self) -> None:
        await self.examiner.close()
        await self.cards.close()
        await self.keyring.close()
        self.workshop.close()
        if self.history:
            history, self.history = self.history, None
            await history.close()
