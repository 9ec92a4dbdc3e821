"""What one worker did, summed up for the board."""

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from typing import Any

import orjson

type Fields = dict[str, Any]

BUCKETS_MS = (1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1e3, 2.5e3, 5e3, 1e4, 3e4, 6e4, 3e5, 1.8e6)
TIMINGS = ("first_byte_ms", "duration_ms")
RECENT = 20
"""How many calls, and how many refusals, the status page lists."""
MAX_AGENTS_REPORTED = 100

_MAX_UNDRAINED = 200_000
_MAX_AWAITED = 1000
_MAX_TEXT = 300
_SHOWN = ("id", "client", "operation", "binding", "trust", "verdict", "would_block", "card_url")


class Activity:
    def __init__(self) -> None:
        self._seen: defaultdict[str, deque[Fields]] = defaultdict(
            lambda: deque(maxlen=_MAX_UNDRAINED)
        )
        self._awaited: dict[str, None] = {}
        """The calls on the status page whose result has yet to come."""

    def observe(self, event: str, fields: Fields) -> None:
        self._seen[event].append(fields)

    def drain(
        self,
        *,
        ready: bool,
        cache_hits: int,
        cache_misses: int,
        open_calls: int,
        writable: bool | None = None,
    ) -> bytes:
        """One line of JSON, with its line end: what happened since the last one.

        `writable` tells a worker that drains from one that cannot write its log.
        """
        seen = self._seen
        calls, results = list(seen.pop("call", ())), seen.pop("result", deque())
        cards, egress, policies = (seen.pop(name, deque()) for name in ("card", "egress", "policy"))
        seen.clear()

        counts: Counter[tuple[str, ...]] = Counter()
        counts["cache", "hit"], counts["cache", "miss"] = cache_hits, cache_misses
        agents, has_refusals = _count_calls(calls, counts)
        for ended, number in Counter([result.get("ended") for result in results]).items():
            counts["ended", str(ended)] = number
        for event, records in (("card", cards), ("egress", egress), ("policy", policies)):
            counts.update((event, str(record.get("action"))) for record in records)
        # These have an id and a verdict, like a call. Discovery's own card records have no id.
        others = [record for record in (*cards, *egress) if record.get("id")]
        counts.update(("finding", code) for record in others for code in _codes(record))

        suspects = (*calls, *others) if has_refusals else others
        refusals = [record for record in suspects if _is_refusal(record)][-RECENT:]
        report = {
            "ready": ready,
            "writable": ready if writable is None else writable,
            "open_calls": open_calls,
            "counts": [[key, number] for key, number in counts.items() if number],
            "timings": {name: _histogram(results, name) for name in TIMINGS},
            "agents": agents,
            "calls": [_shown(call) for call in calls[-RECENT:]],
            "refusals": [_shown(record) for record in refusals],
            "results": self._results(calls[-RECENT:], results),
            "names": _names(cards),
            "policy": _policy(policies[-1]) if policies else None,
        }
        return orjson.dumps(report, option=orjson.OPT_APPEND_NEWLINE)

    def _results(self, shown: list[Fields], results: deque[Fields]) -> list[Fields]:
        awaited = self._awaited
        awaited.update((call["id"], None) for call in shown)
        wanted = [result for result in results if result["id"] in awaited]
        for result in wanted:
            awaited.pop(result["id"], None)
        while len(awaited) > _MAX_AWAITED:
            del awaited[next(iter(awaited))]
        names = ("id", "status", "error", "state", "ended", "duration_ms")
        return [
            {name: _clip(result.get(name)) for name in names} for result in wanted[-5 * RECENT :]
        ]


def _count_calls(
    calls: list[Fields], counts: Counter[tuple[str, ...]]
) -> tuple[list[Fields], bool]:
    """Adds to `counts`. Returns the agents called, latest last, and whether any was refused."""
    # Nearly all calls repeat an earlier one, so each costs only its key here.
    keys = [
        (c["url"], c["verdict"], c["would_block"], c["operation"], c["trust"], *c["findings"])
        for c in calls
    ]
    latest = dict(zip(keys, range(len(keys)), strict=True))
    numbers = Counter(keys)
    agents: dict[str, tuple[Fields, Counter[str]]] = {}
    for key in sorted(latest, key=latest.__getitem__):
        url, verdict, would_block, operation, trust, *codes = key
        number = numbers[key]
        counts["call", str(verdict), str(operation)] += number
        counts["trust", str(trust)] += number
        counts["would_block",] += number * bool(would_block)
        for code in codes:
            counts["finding", code] += number
        verdicts = agents.pop(url)[1] if url in agents else Counter()
        verdicts[str(verdict)] += number
        agents[url] = calls[latest[key]], verdicts
    reported = list(agents.values())[-MAX_AGENTS_REPORTED:]
    return (
        [_shown(call) | {"verdicts": verdicts} for call, verdicts in reported],
        any(_is_refusal(calls[index]) for index in latest.values()),
    )


def _histogram(results: deque[Fields], name: str) -> Fields:
    """Refusals are left out: their speed says nothing about an agent's."""
    values = sorted(
        [r[name] for r in results if r.get(name) is not None and r["ended"] != "refused"]
    )
    below = [bisect_left(values, bound + 1e-9) for bound in BUCKETS_MS]
    return {"buckets": [*below, len(values)], "sum": sum(values)}


def _is_refusal(record: Fields) -> bool:
    return record.get("verdict") == "block" or bool(record.get("would_block"))


def _codes(record: Fields) -> list[str]:
    findings = record.get("findings") or ()
    return list(dict.fromkeys(f["code"] if isinstance(f, dict) else f for f in findings))


def _clip(value: object) -> object:
    if isinstance(value, str):
        text = value if len(value) <= _MAX_TEXT else value[:_MAX_TEXT] + "..."
        return text.encode(errors="backslashreplace").decode()
    return value


def _shown(record: Fields) -> Fields:
    shown = {name: _clip(record.get(name)) for name in _SHOWN}
    if "host" in record:
        place = record["host"] and f"{record['host']}:{record['port']}"
        shown |= {"operation": "other traffic", "url": _clip(place)}
    else:
        shown |= {"operation": shown["operation"] or "card fetch", "url": _clip(record.get("url"))}
    return shown | {"findings": _codes(record)}


def _names(cards: deque[Fields]) -> list[tuple[object, object]]:
    """What each card that the gate fetched calls its agent."""
    names = {card["url"]: card.get("name") for card in cards if card["url"] and "id" not in card}
    return [(_clip(url), _clip(name)) for url, name in names.items()][-MAX_AGENTS_REPORTED:]


def _policy(record: Fields) -> Fields:
    return {name: _clip(record.get(name)) for name in ("action", "source", "policy_digest")}
