"""The processor's share of the work: reading and checking, off the event loop when it is long."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cardgate.card import Card, read_card
from cardgate.discovery import limits
from cardgate.discovery.bounded import Bounded
from cardgate.discovery.sharing import Allowance


class Workshop:
    def __init__(self) -> None:
        # One thread: more would only take more turns at the interpreter lock from the loop.
        self._thread = ThreadPoolExecutor(1, "cardgate-cards")
        self._backlog = Allowance(
            "bytes of large cards to check", limits.MAX_ARRIVING, limits.MAX_ARRIVING_PER_HOST
        )
        self._recent = Bounded[bytes, Card](limits.MAX_RECENT, limits.MAX_RECENT_MEMORY)

    async def run[T](self, host: str, size: int, work: Callable[[], T]) -> T:
        """Do `work`, whose cost follows `size`. Raises Busy."""
        if size <= limits.LARGE:
            return work()
        self._backlog.take(host, size)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        finally:
            self._backlog.give_back(host, size)

    async def read(self, host: str, raw: bytes) -> Card:
        """A client's fetch and the gate's own mostly bring the same bytes, which are read once."""
        if (card := self._recent.get(raw)) is None:
            card = await self.run(host, len(raw), lambda: read_card(raw))
            self._recent.put(raw, card, len(raw))
        return card

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
