"""The key sets that cards point to."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cardgate.card import Card, Report, Terms, key_set_urls
from cardgate.card.trust import MAX_GUESSES
from cardgate.dial import Reach
from cardgate.discovery import limits
from cardgate.discovery.answer import Failure, Fetches, Source
from cardgate.discovery.failures import shown
from cardgate.discovery.shelf import Need, Shelf
from cardgate.discovery.workshop import Workshop
from cardgate.model.catalogue import Code
from cardgate.model.display import printable
from cardgate.model.finding import Trust
from cardgate.model.keys import Key, read_key_set

type KeySet = tuple[Key, ...]

_KEY = 2048
"""About the memory that one imported key takes."""
_GUESS = 4096
"""Trying the slowest kind of key on every payload form costs about as much as so many bytes."""


@dataclass(slots=True)
class KeySets:
    """For one card."""

    by_url: dict[str, KeySet] = field(default_factory=dict)
    serials: tuple[int, ...] = ()
    """Equal for the same key sets."""
    problems: list[str] = field(default_factory=list)
    stale: tuple[Source, Failure] | None = None
    failures: list[Failure] = field(default_factory=list)
    expires: float = math.inf
    renew_at: float = math.inf

    def effort(self, card: Card) -> int:
        """What checking `card` with these keys may cost, in bytes of card."""
        guesses = min(sum(map(len, self.by_url.values())), MAX_GUESSES)
        return len(card.raw) + _GUESS * guesses * len(card.signatures)

    def explain(self, report: Report) -> Report:
        """Add to a signature's findings why its keys could not be had."""
        if not self.problems:
            return report
        findings = tuple(
            replace(finding, message=" ".join([*self.problems, finding.message]))
            if finding.code is Code.SIGNATURE_UNVERIFIED
            else finding
            for finding in report.findings
        )
        return replace(report, findings=findings)


def is_failing(report: Report, terms: Terms) -> bool:
    """Whether fresher bytes might turn the signature's result for the better."""
    if terms.keys:
        return report.trust is not Trust.TRUSTED
    if report.trust is Trust.UNVERIFIED:
        # With a payload form it did verify, and only leaves a URL out.
        return report.payload_form is None and bool(key_set_urls(report.card, terms))
    return report.trust is Trust.INVALID


class Keyring:
    def __init__(self, fetcher: Fetches, workshop: Workshop, clock: Callable[[], float]) -> None:
        self._workshop = workshop
        bounds = limits.MAX_KEY_SETS, limits.MAX_KEY_MEMORY
        self._shelf = Shelf[KeySet](
            fetcher, clock, self._read, bounds, lambda keys: _KEY * len(keys)
        )

    async def gather(
        self, card: Card, terms: Terms, reach: Reach, need: Need, patience: float, stale_for: float
    ) -> KeySets:
        """`reach` must hold the card's address. Raises Busy."""
        sets = KeySets()
        sources = {url: Source.parse(url) for url in key_set_urls(card, terms)}
        results = await asyncio.gather(
            *(self._shelf.get(s, reach, need, patience, stale_for) for s in sources.values())
        )
        for (url, source), (held, failure) in zip(sources.items(), results, strict=True):
            if held:
                sets.by_url[url] = held.content
                sets.serials += (held.serial,)
                sets.expires = min(sets.expires, held.expires + (stale_for if failure else 0))
                sets.renew_at = min(sets.renew_at, held.renew_at)
            if failure:
                sets.failures.append(failure)
                if held:
                    sets.stale = source, failure
                else:
                    sets.problems.append(f"The key set at {shown(source.endpoint)} {failure.what}.")
        return sets

    async def _read(self, host: str, raw: bytes) -> KeySet | Failure:
        try:
            # Importing keys costs more for each byte than reading a card does.
            return await self._workshop.run(host, 2 * len(raw), lambda: read_key_set(raw))
        except ValueError as error:
            return Failure(Code.CARD_MALFORMED, f"is unusable: {printable(str(error), 200)}")

    async def close(self) -> None:
        await self._shelf.close()
