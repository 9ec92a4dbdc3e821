"""What all workers did, added up in the supervising process. Every collection is bounded."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

import orjson

from cardgate.admin.activity import BUCKETS_MS, RECENT, TIMINGS, Fields

SILENCE = 5.0
"""Seconds without a report after which a worker counts as down."""
MAX_AGENTS = 500
MINUTES = 60


@dataclass(frozen=True, slots=True)
class Worker:
    heard: float
    ready: bool
    writable: bool
    open_calls: int


@dataclass(slots=True)
class Histogram:
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS_MS) + 1))
    """Cumulative; the last has no bound."""
    total_ms: float = 0


class Board:
    def __init__(
        self,
        workers: int,
        clock: Callable[[], float] = time.time,
        steady_clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.expected = workers
        self.clock, self._steady_clock = clock, steady_clock
        self.started = clock()
        self.counts: Counter[tuple[str, ...]] = Counter()
        self.timings = {name: Histogram() for name in TIMINGS}
        self.agents: dict[str, Fields] = {}
        """By URL, the one called longest ago first."""
        self.names: dict[str, str | None] = {}
        """By the card's URL."""
        self.calls: deque[Fields] = deque(maxlen=RECENT)
        self.refusals: deque[Fields] = deque(maxlen=RECENT)
        self.minutes: dict[int, Counter[str]] = {}
        """Verdicts, by minutes since the epoch."""
        self.policy: Fields | None = None
        self.policy_rejected = False
        self._workers: dict[int, Worker] = {}

    def absorb(self, worker: int, report: bytes) -> None:
        try:
            news = orjson.loads(report)
        except orjson.JSONDecodeError:
            return  # A worker that is killed may leave half a line.
        now = self.clock()
        self._workers[worker] = Worker(
            self._steady_clock(), news["ready"], news["writable"], news["open_calls"]
        )
        for key, number in news["counts"]:
            self.counts[tuple(key)] += number
            if key[0] == "call":
                self._minute(now)[key[1]] += number
        for name, timing in news["timings"].items():
            total = self.timings[name]
            total.buckets = [a + b for a, b in zip(total.buckets, timing["buckets"], strict=True)]
            total.total_ms += timing["sum"]
        self._absorb_agents(news, now)
        self.calls.extend(call | {"time": now, "result": None} for call in news["calls"])
        self.refusals.extend(refusal | {"time": now} for refusal in news["refusals"])
        results = {result["id"]: result for result in news["results"]}
        for call in self.calls:
            call["result"] = results.get(call["id"], call["result"])
        if policy := news["policy"]:
            self.policy_rejected = policy["action"] == "rejected"
            if not self.policy_rejected:
                self.policy = policy

    def _absorb_agents(self, news: Fields, now: float) -> None:
        self.names.update(news["names"])
        for agent in news["agents"]:
            earlier = self.agents.pop(agent["url"], {}).get("verdicts", ())
            verdicts = Counter(agent["verdicts"]) + Counter(earlier)
            self.agents[agent["url"]] = agent | {"verdicts": verdicts, "time": now}
            if agent["card_url"] in self.names:
                self.names[agent["card_url"]] = self.names.pop(agent["card_url"])
        for kept, limit in ((self.agents, MAX_AGENTS), (self.names, 2 * MAX_AGENTS)):
            while len(kept) > limit:
                del kept[next(iter(kept))]

    def lost(self, worker: int) -> None:
        self._workers.pop(worker, None)
        self.counts["worker_lost",] += 1

    def _minute(self, now: float) -> Counter[str]:
        minute = int(now // 60)
        if minute not in self.minutes:
            kept = {m: verdicts for m, verdicts in self.minutes.items() if 0 < minute - m < MINUTES}
            self.minutes = kept | {minute: Counter()}
        return self.minutes[minute]

    @property
    def live_workers(self) -> list[Worker]:
        now = self._steady_clock()
        return [worker for worker in self._workers.values() if now - worker.heard < SILENCE]

    @property
    def writable(self) -> bool:
        return all(worker.writable for worker in self._workers.values())

    @property
    def trouble(self) -> str | None:
        """Why no traffic should be sent here, or None when ready."""
        live = self.live_workers
        if not self.writable:
            return "the audit log cannot be written"
        if len(live) < self.expected:
            return f"{len(live)} of {self.expected} workers are reporting"
        return None if all(worker.ready for worker in live) else "draining"
