"""The processor's share of the work: reading and checking, off the event loop when it is long."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cardgate.card import Card, read_card
from cardgate.discovery import limits
from cardgate.discovery.bounded import Bounded
from cardgate.discovery.sharing import Allowance


class Workshop:
    def __init__(self) -> None:
        # One thread each: more would only take more turns at the interpreter lock from the loop.
        self._large = ThreadPoolExecutor(1, "cardgate-cards")
        self._huge = ThreadPoolExecutor(1, "cardgate-huge-cards")
        self._backlog = Allowance(
            "bytes of large cards to check", limits.MAX_ARRIVING, limits.MAX_ARRIVING_PER_HOST
        )
        self._jobs: dict[Hashable, asyncio.Future[Any]] = {}
        self._recent = Bounded[bytes, Card](limits.MAX_RECENT, limits.MAX_RECENT_MEMORY)

    async def run[T](self, host: str, size: int, work: Callable[[], T], key: Hashable = None) -> T:
        """Do `work`, whose cost follows `size`, once for callers with one `key`. Raises Busy."""
        if size <= limits.LARGE:
            return work()
        key = work if key is None else key
        job: asyncio.Future[T] | None = self._jobs.get(key)
        if job is None:
            self._backlog.take(host, size)
            thread = self._huge if size > limits.HUGE else self._large
            job = self._jobs[key] = asyncio.get_running_loop().run_in_executor(thread, work)
            job.add_done_callback(lambda _: self._finish(key, host, size))
        return await asyncio.shield(job)

    def _finish(self, key: Hashable, host: str, size: int) -> None:
        del self._jobs[key]
        self._backlog.give_back(host, size)

    async def read(self, host: str, raw: bytes) -> Card:
        """A client's fetch and the gate's own mostly bring the same bytes, which are read once."""
        if (card := self._recent.get(raw)) is None:
            card = await self.run(host, len(raw), lambda: read_card(raw), raw)
            self._recent.put(raw, card, len(raw))
        return card

    def close(self) -> None:
        for thread in (self._large, self._huge):
            thread.shutdown(wait=False, cancel_futures=True)
