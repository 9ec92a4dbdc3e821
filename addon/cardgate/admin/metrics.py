"""The board as Prometheus metrics.

Label values come from closed lists, never from traffic. Every series exists from the start, so
that `increase()` sees the first event too.
"""

from collections.abc import Iterable, Iterator
from itertools import product

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from cardgate.admin.activity import BUCKETS_MS
from cardgate.admin.board import Board
from cardgate.model.catalogue import Code
from cardgate.model.finding import Outcome, Trust
from cardgate.model.operation import Operation

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ENDINGS = ("complete", "refused", "client_closed", "server_closed", "unreachable")

# The board's key, the metric's name, its help, and each label with its values.
_COUNTERS: tuple[tuple[str, str, str, dict[str, Iterable[str]]], ...] = (
    ("call", "calls", "A2A calls judged.", {"verdict": Outcome, "operation": Operation}),
    ("trust", "calls_by_trust", "A2A calls, by the trust in the agent's card.", {"trust": Trust}),
    ("would_block", "would_block", "Calls that passed only because of monitor mode.", {}),
    (
        "finding",
        "findings",
        "Findings on calls, card fetches and other traffic.",
        {"finding": Code},
    ),
    ("ended", "results", "Calls that have ended.", {"ended": _ENDINGS}),
    ("cache", "card_cache_lookups", "Lookups in the card cache.", {"result": ("hit", "miss")}),
    (
        "card",
        "cards",
        "Cards that the gate checked or that a client fetched.",
        {"action": ("checked", "changed", "delivered", "refused")},
    ),
    (
        "egress",
        "egress",
        "Other traffic that was audited.",
        {"action": ("refused", "tunnelled", "seen")},
    ),
    ("policy", "policy_loads", "Policy loads by a worker.", {"action": ("loaded", "rejected")}),
    ("worker_lost", "workers_lost", "Worker processes that ended.", {}),
)
_HISTOGRAMS = {
    "first_byte_ms": ("first_byte", "Time to the first byte of a forwarded call's answer."),
    "duration_ms": ("call_duration", "Time to the end of a forwarded call or stream."),
}


class _BoardCollector(Collector):
    def __init__(self, board: Board) -> None:
        self._board = board

    def collect(self) -> Iterator[Metric]:
        board = self._board
        for key, name, text, labels in _COUNTERS:
            counter = CounterMetricFamily(f"cardgate_{name}", text, labels=list(labels))
            for values in product(*labels.values()):
                counter.add_metric([str(value) for value in values], board.counts[key, *values])
            yield counter
        bounds = [*(str(bound / 1000) for bound in BUCKETS_MS), "+Inf"]
        for key, (name, text) in _HISTOGRAMS.items():
            timing = board.timings[key]
            buckets = list(zip(bounds, timing.buckets, strict=True))
            yield HistogramMetricFamily(
                f"cardgate_{name}_seconds", text, buckets, timing.total_ms / 1000
            )
        live = board.live_workers
        for name, text, value in (
            ("ready", "1 while /readyz answers 200.", board.trouble is None),
            ("audit_writable", "0 while any worker cannot write the audit log.", board.writable),
            ("policy_rejected", "1 while the latest policy is rejected.", board.policy_rejected),
            ("workers", "Workers that are reporting.", len(live)),
            ("workers_expected", "Workers that should be running.", board.expected),
            ("open_calls", "Calls and streams in flight.", sum(w.open_calls for w in live)),
        ):
            yield GaugeMetricFamily(f"cardgate_{name}", text, value)


def exposition(board: Board) -> bytes:
    registry = CollectorRegistry()
    registry.register(_BoardCollector(board))
    return generate_latest(registry)
