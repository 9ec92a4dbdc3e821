"""Work that concurrent callers share, and the limits on how much of it runs at once."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from typing import Any


class Busy(Exception):
    """A limit on concurrent work was reached. It says nothing of the agent, so is never cached."""


class Allowance:
    """An amount that hosts share, and that no one host can use up."""

    def __init__(self, what: str, total: int, per_host: int) -> None:
        self._what, self._total, self._per_host = what, total, per_host
        self._used = 0
        self._used_by: Counter[str] = Counter()

    def take(self, host: str, amount: int = 1) -> None:
        if self._used_by[host] + amount > self._per_host:
            raise Busy(f"the limit of {self._per_host:,} {self._what} for {host} is reached")
        if self._used + amount > self._total:
            raise Busy(f"the limit of {self._total:,} {self._what} is reached")
        self._used += amount
        self._used_by[host] += amount

    def give_back(self, host: str, amount: int = 1) -> None:
        self._used -= amount
        self._used_by[host] -= amount
        if not self._used_by[host]:
            del self._used_by[host]


class Flights[T]:
    """At most one running task for each key."""

    def __init__(self, what: str, total: int, per_host: int) -> None:
        self._allowance = Allowance(what, total, per_host)
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    def start(
        self, key: Hashable, host: str, work: Callable[[], Coroutine[Any, Any, T]]
    ) -> asyncio.Task[T]:
        """Raises Busy."""
        if (running := self._tasks.get(key)) and not running.done():
            return running

        def land(task: asyncio.Task[T]) -> None:
            self._allowance.give_back(host)
            if self._tasks.get(key) is task:
                del self._tasks[key]
            if not task.cancelled():
                task.exception()  # Whoever waits gets it. It is no error that nobody does.

        loop = asyncio.get_running_loop()
        self._allowance.take(host)
        task = self._tasks[key] = loop.create_task(work())
        task.add_done_callback(land)
        return task

    async def join(self, key: Hashable, host: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """A caller that is cancelled leaves the work running for the others."""
        task = self.start(key, host, work)
        await asyncio.wait([task])
        return task.result()

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
