"""Questions to the log: each call with its result, in bounded memory."""

import re
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache

from cardgate.audit.record import Record, timestamp
from cardgate.model.domain import host_matches
from cardgate.model.endpoint import Endpoint, split_authority

WINDOW_BYTES = 2 << 20
"""How much of the log is held back so that calls come out in the order they were made."""
OPEN_BYTES = 12 << 20
"""How much is kept of calls that outlast the window. Each comes out when it ends."""
OPEN_SECONDS = 1.0
"""How long a followed log waits for a result before it shows a call as open."""

_CARD_BYTES = 32 << 20
_MAX_MATCHES = 20
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_since(text: str, now: float) -> str:
    """A record's `time` for `15m` or an ISO 8601 time, which is UTC unless it says otherwise."""
    if duration := _DURATION.fullmatch(text.strip()):
        return timestamp(max(0, now - float(duration[1]) * _SECONDS[duration[2].lower()]))
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(
            f"{text!r} is neither an age (30s, 15m, 2h, 7d) nor a time (2027-01-31T09:00Z)"
        ) from None
    return timestamp(max(0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()))


@dataclass(frozen=True, slots=True)
class Agent:
    """A host, `*.suffix` or URL prefix, as in a policy's `match`; a host may have a port."""

    host: str
    port: int | None = None
    path: str = ""

    @classmethod
    def parse(cls, text: str) -> "Agent":
        if "://" in text:
            endpoint = Endpoint.parse(text)
            return cls(endpoint.host, endpoint.port, endpoint.path)
        host, port = split_authority(text.removeprefix("*."))
        return cls(f"*.{host}" if text.startswith("*.") else host, port)

    def matches(self, record: Record) -> bool:
        if "url" not in record:
            host, port, path = str(record.get("host")), record.get("port"), ""
        elif endpoint := _endpoint(str(record["url"])):
            _, host, port, path = endpoint
        else:
            return False
        return (
            host_matches(self.host, host)
            and self.port in (None, port)
            and f"{path}/".startswith(f"{self.path}/")
        )


@lru_cache(1024)
def _endpoint(url: str) -> Endpoint | None:
    try:
        return Endpoint.parse(url)
    except ValueError:
        return None


@dataclass(frozen=True, slots=True)
class Filter:
    since: str = ""
    agent: Agent | None = None
    keys: tuple[str, ...] = ()
    verdicts: tuple[str, ...] = ()
    """Outcomes, or `would-block`."""
    task: str | None = None

    def admits(self, record: Record) -> bool:
        """All but the task, which may be known only from the result."""
        return (
            record["time"] >= self.since
            and (not self.keys or record.get("key_thumbprint") in self.keys)
            and (
                not self.verdicts
                or record.get("verdict") in self.verdicts
                or (bool(record.get("would_block")) and "would-block" in self.verdicts)
            )
            and (self.agent is None or self.agent.matches(record))
        )

    def admits_task(self, row: Record) -> bool:
        result = row.get("result") or {}
        return self.task is None or self.task in (row.get("task_id"), result.get("task_id"))


def _is_listed(record: Record) -> bool:
    if record["event"] == "card":
        is_refusal = record.get("action") == "refused" or bool(record.get("would_block"))
        return is_refusal and "id" in record
    return record["event"] in ("call", "egress")


@dataclass(slots=True)
class _Held:
    """Rows by id, oldest first, each with its size in the log and the time when it was read."""

    rows: OrderedDict[str, tuple[Record, int, float]] = field(default_factory=OrderedDict)
    size: int = 0

    def put(self, key: str, row: Record, size: int) -> None:
        self.rows[key] = row, size, time.monotonic()
        self.size += size

    def take(self, key: str) -> tuple[Record, int]:
        row, size, _ = self.rows.pop(key)
        self.size -= size
        return row, size


def _is_open(row: Record) -> bool:
    return row["event"] == "call" and row["result"] is None


def rows(records: Iterable[tuple[Record, int] | None], wanted: Filter) -> Iterator[Record]:
    """Calls, each with its `result` or None; refused cards; and audited other traffic.

    A None among `records` is a lull in a followed log. A call still open then comes out twice.
    """
    return filter(wanted.admits_task, _joined(records, wanted))


def _joined(records: Iterable[tuple[Record, int] | None], wanted: Filter) -> Iterator[Record]:
    window, late, shown = _Held(), _Held(), _Held()
    for item in records:
        if item is not None:
            record, size = item
            key = str(record.get("id"))
            if record["event"] == "result":
                if key in window.rows:
                    window.rows[key][0]["result"] = record
                for held in (late, shown):
                    if key in held.rows:
                        yield held.take(key)[0] | {"result": record}
            elif _is_listed(record) and wanted.admits(record):
                if record["event"] == "call":
                    record["result"] = None
                # An id can come again: a call that passed is refused for its answer.
                for held in (window, late):
                    if key in held.rows and record["event"] == "call":
                        yield held.take(key)[0]
                window.put(key if record["event"] == "call" else f"{id(record)}", record, size)
        while window.rows:
            key, (row, _, read_at) = next(iter(window.rows.items()))
            if not _is_open(row):
                yield window.take(key)[0]
            elif window.size > WINDOW_BYTES or (
                item is None and time.monotonic() - read_at >= OPEN_SECONDS
            ):
                late.put(key, *window.take(key))
            else:
                break
        while late.rows and (item is None or late.size > OPEN_BYTES):
            key = next(iter(late.rows))
            row, size = late.take(key)
            yield row
            if item is None:
                shown.put(key, row, size)
        while shown.rows and shown.size > OPEN_BYTES // 2:
            shown.take(next(iter(shown.rows)))
    yield from (row for held in (late, window) for row, _, _ in held.rows.values())


def explain(records: Iterable[tuple[Record, int]], prefix: str) -> list[Record]:
    """The rows whose id begins with `prefix`; a call also gets `card`, its card's latest record."""
    cards = _Held()
    found: list[Record] = []
    for record, size in records:
        event = record["event"]
        if str(record.get("id")).startswith(prefix):
            if event == "result":
                for row in found:
                    if row["event"] == "call" and row["id"] == record["id"]:
                        row["result"] = record
            elif event == "call":
                held = cards.rows.get(_card_key(record.get("card_url"), record.get("card_digest")))
                found.append(record | {"result": None, "card": held and held[0]})
            else:
                found.append(record)
            if len(found) > _MAX_MATCHES:
                break
        elif event == "card" and "id" not in record:
            key = _card_key(record.get("url"), record.get("digest"))
            if key in cards.rows:
                cards.take(key)
            cards.put(key, record, 4 * size)
            while cards.size > _CARD_BYTES:
                cards.take(next(iter(cards.rows)))
    return found


def _card_key(url: object, digest: object) -> str:
    return f"{digest} {url}"
