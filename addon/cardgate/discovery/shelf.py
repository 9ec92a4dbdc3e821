"""An HTTP cache for one kind of document: cards, or key sets."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import count
from typing import Any, NamedTuple

from cardgate.card import MAX_CARD_BYTES
from cardgate.dial import Reach
from cardgate.discovery import failures, limits
from cardgate.discovery.answer import Answer, Failure, Fetches, Source
from cardgate.discovery.bounded import Bounded
from cardgate.discovery.freshness import lifetime
from cardgate.discovery.sharing import Flights
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Address

_KEPT = ("etag", "last-modified", "cache-control")


class Need(Enum):
    LIVE = auto()
    """Anything that has not expired."""
    AHEAD = auto()
    """Revalidated if it is about to expire."""
    AFRESH = auto()
    """Fetched whole, past every cache."""


@dataclass(slots=True, eq=False)
class Held[T]:
    """One object for as long as the source serves the same bytes."""

    source: Source
    content: T
    body: bytes
    address: Address | None = None
    fields: dict[str, str] = field(default_factory=dict)
    fetched: float = 0
    expires: float = 0
    serial: int = field(default_factory=count().__next__)
    """Stands for these bytes without keeping them in memory."""
    notes: Any = None
    """The user's, handed on when other bytes replace these."""

    @property
    def renew_at(self) -> float:
        return self.fetched + (self.expires - self.fetched) * limits.RENEW_AFTER


class Got[T](NamedTuple):
    held: Held[T] | None
    failure: Failure | None = None
    """With `held`, why it is past its expiry."""


class Shelf[T]:
    def __init__(
        self,
        fetcher: Fetches,
        clock: Callable[[], float],
        read: Callable[[str, bytes], Awaitable[T | Failure]],
        bounds: tuple[int, int],
        overhead: Callable[[T], int],
        on_drop: Callable[[Source, Held[T]], None] | None = None,
    ) -> None:
        """`overhead` estimates the memory that a document takes beyond its bytes."""
        self._fetcher, self._clock, self._read = fetcher, clock, read
        self._overhead = overhead
        self._held = Bounded[Source, Held[T]](*bounds, on_drop)
        # Apart, so that a run of misses pushes no good document out.
        self._failures = Bounded[tuple[Source, Reach], tuple[Failure, float]](
            limits.MAX_FAILURES, limits.MAX_FAILURE_MEMORY
        )
        self._fetches = Flights[Held[T] | Failure](
            "concurrent fetches", limits.MAX_FETCHES, limits.MAX_FETCHES_PER_HOST
        )

    def peek(self, source: Source, reach: Reach) -> Held[T] | None:
        """What is held, however old, if it came from an address that `reach` may go to."""
        held = self._held.get(source)
        if held and held.address and reach.forbids(source.endpoint.host, held.address):
            return None
        return held

    def held(self, source: Source) -> Held[T] | None:
        return self._held.get(source)

    def keep(self, held: Held[T]) -> None:
        size = len(held.body) + held.source.size + sum(map(len, held.fields.values()))
        self._held.put(held.source, held, size + self._overhead(held.content))

    def forget_failure(self, source: Source, reach: Reach) -> None:
        self._failures.drop((source, reach))

    async def get(
        self, source: Source, reach: Reach, need: Need, patience: float, stale_for: float = 0
    ) -> Got[T]:
        """Waits `patience` seconds at most, and with none makes no fetch. Raises Busy."""
        now, held = self._clock(), self.peek(source, reach)
        afresh = need is Need.AFRESH
        if held and not afresh and now < (held.expires if need is Need.LIVE else held.renew_at):
            return Got(held)
        failure, until = self._failures.get((source, reach)) or (failures.OUT_OF_TIME, now)
        if afresh or now >= until:
            failure = failures.OUT_OF_TIME
            if patience > 0:
                fetch = self._fetches.start(
                    (source, reach, afresh),
                    source.endpoint.host,
                    lambda: self._fetch(source, reach, afresh),
                )
                await asyncio.wait([fetch], timeout=patience)
                outcome = fetch.result() if fetch.done() else failure
                if isinstance(outcome, Held):
                    return Got(outcome)
                failure = outcome
        now, held = self._clock(), self.peek(source, reach)
        if held and now < held.expires:
            return Got(held)
        if held and failure.code is Code.CARD_UNREACHABLE and now < held.expires + stale_for:
            return Got(held, failure)
        return Got(None, failure)

    async def _fetch(self, source: Source, reach: Reach, afresh: bool) -> Held[T] | Failure:
        known = None if afresh else self.peek(source, reach)
        fields = {"Cache-Control": "no-cache"} if afresh else _conditions(known)
        answer = await self._fetcher.get(source, reach, fields)
        if isinstance(answer, Failure):
            outcome: Held[T] | Failure = answer
        elif answer.status == 304 and known and fields:
            # A fresh fetch may have overtaken this one.
            outcome = self.peek(source, reach) or known
            if outcome is known:
                self._renew(known, answer._replace(fields={**known.fields, **answer.fields}))
        elif answer.status // 100 == 2:
            outcome = await self._take_in(source, answer)
        else:
            outcome = failures.of_status(source, answer)
        if isinstance(outcome, Failure):
            until = self._clock() + limits.FAILURE_LIFETIME
            self._failures.put((source, reach), (outcome, until), source.size + len(outcome.what))
            if outcome.code is not Code.CARD_UNREACHABLE:
                self._held.drop(source)  # It was withdrawn, so not even stale_if_error may use it.
        else:
            self.forget_failure(source, reach)
        return outcome

    async def _take_in(self, source: Source, answer: Answer) -> Held[T] | Failure:
        body = _decoded(answer)
        if isinstance(body, Failure):
            return replace(body, address=answer.address)
        held = self._held.get(source)
        if held is None or held.body != body:
            content = await self._read(source.endpoint.host, body)
            if isinstance(content, Failure):
                return replace(content, address=answer.address)
            held = Held(source, content, body, notes=held and held.notes)
        self._renew(held, answer)
        return held

    def _renew(self, held: Held[T], answer: Answer) -> None:
        held.address, held.fetched = answer.address, self._clock()
        held.expires = held.fetched + lifetime(answer.fields, held.fetched)
        held.fields = {name: answer.fields[name] for name in _KEPT if name in answer.fields}
        self.keep(held)

    async def close(self) -> None:
        await self._fetches.close()


def _conditions(held: Held[Any] | None) -> dict[str, str]:
    fields = held.fields if held else {}
    # Last-Modified counts whole seconds, so it is only for want of an ETag.
    for name, condition in (("etag", "If-None-Match"), ("last-modified", "If-Modified-Since")):
        if (value := fields.get(name)) and value.isascii() and value.isprintable():
            return {condition: value}
    return {}


def _decoded(answer: Answer) -> bytes | Failure:
    from cardgate.call import TooLarge, inflate

    body = answer.body
    is_html = "html" in answer.fields.get("content-type", "").lower()
    too_large = failures.WEB_PAGE if is_html else failures.TOO_LARGE
    if len(body) <= MAX_CARD_BYTES and (encoding := answer.fields.get("content-encoding")):
        try:
            body = inflate(body, encoding.encode(errors="replace"), MAX_CARD_BYTES)
        except TooLarge:
            return too_large
        except ValueError:
            return Failure(Code.CARD_MALFORMED, "has a body that its Content-Encoding does not fit")
    # Some servers label everything as HTML, and some label a page as JSON.
    first = body.removeprefix(b"\xef\xbb\xbf").lstrip()[:1]
    if first == b"<" or (is_html and first != b"{"):
        return failures.WEB_PAGE
    if len(body) > MAX_CARD_BYTES:
        return failures.TOO_LARGE
    return body if first else failures.EMPTY
