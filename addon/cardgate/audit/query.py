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
        if key in self.rows:
            self.take(key)
        self.rows[key] = row, size, time.monotonic()
        self.size += size

    def take(self, key: str) -> tuple[Record, int]:
        row, size, _ = self.rows.pop(key)
        self.size -= size
        return row, size

    def trim(self, limit: int) -> None:
        while self.size > limit:
            self.take(next(iter(self.rows)))


def rows(records: Iterable[tuple[Record, int] | None], wanted: Filter) -> Iterator[Record]:
    """Calls, each with its `result` or None; refused cards; and audited other traffic.

    A None among `records` is a lull in a followed log. A call still open then comes out twice.
    """
    return filter(wanted.admits_task, _Join(wanted).run(records))


class _Join:
    def __init__(self, wanted: Filter) -> None:
        self._wanted = wanted
        self._window = _Held()
        self._late = _Held()
        self._shown = _Held()
        """Calls that came out at a lull, and will again with their result."""

    def run(self, records: Iterable[tuple[Record, int] | None]) -> Iterator[Record]:
        for number, item in enumerate(records):
            if item is None:
                yield from self._release(is_lull=True)
                continue
            record, size = item
            key = str(record.get("id"))
            if record["event"] == "result":
                if ended := self._end(key, record):
                    yield ended
            elif _is_listed(record) and self._wanted.admits(record):
                if record["event"] == "call":
                    record["result"] = None
                is_awaited = record["event"] == "call" and key not in self._window.rows
                self._window.put(key if is_awaited else f"#{number}", record, size)
                yield from self._release(is_lull=False)
        for held in (self._late, self._window):
            yield from (row for row, _, _ in held.rows.values())

    def _end(self, key: str, result: Record) -> Record | None:
        """Returns the call, unless it still waits for its turn in the window."""
        if key in self._window.rows:
            self._window.rows[key][0]["result"] = result
            return None
        for held in (self._late, self._shown):
            if key in held.rows:
                return held.take(key)[0] | {"result": result}
        return None

    def _release(self, *, is_lull: bool) -> Iterator[Record]:
        window, late, shown = self._window, self._late, self._shown
        while window.rows:
            key, (row, _, read_at) = next(iter(window.rows.items()))
            is_open = row["event"] == "call" and row["result"] is None
            is_refused = row.get("verdict") == "block"
            is_overdue = is_lull and (is_refused or time.monotonic() - read_at >= OPEN_SECONDS)
            if is_open and window.size <= WINDOW_BYTES and not is_overdue:
                break
            if is_open and not is_refused and key not in late.rows:
                late.put(key, *window.take(key))
            else:
                yield window.take(key)[0]
        while late.rows and (is_lull or late.size > OPEN_BYTES):
            key = next(iter(late.rows))
            row, size = late.take(key)
            yield row
            if is_lull:
                shown.put(key, row, size)
                shown.trim(OPEN_BYTES // 2)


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
            cards.put(key, record, size)
            cards.trim(OPEN_BYTES)
    return found


def _card_key(url: object, digest: object) -> str:
    return f"{digest} {url}"
