"""Rows of the log as text for a terminal. All that comes from the log is made printable."""

from collections.abc import Iterator

from click import style

from cardgate.audit.record import Record, to_line
from cardgate.cli import layout
from cardgate.model.catalogue import Code
from cardgate.model.display import printable

TABLE_WIDTH = 180
"""About what a row takes. A narrower terminal gets each row on two lines."""

_COLUMNS = "{:19}  {:32}  {}  {:10}  {:20}  {:24}  {}"
HEADING = _COLUMNS.format(
    "TIME (UTC)", "ID", "VERDICT    ", "TRUST", "OPERATION", "RESULT", "AGENT AND FINDINGS"
)
_SHORT_ID = 12
_CODES = {code.value: code for code in Code}
_CALL_FIELDS = (
    *("client", "binding", "version", "tenant", "message_id", "task_id", "context_id", "trace_id"),
    *("body_size", "body_sha256", "policy_digest", "content"),
)


def _text(value: object, limit: int = 2000) -> str:
    return "-" if value is None else printable(str(value), limit)


def _verdict(row: Record) -> str:
    return "would-block" if row.get("would_block") else _text(row.get("verdict"))


def _what(row: Record) -> str:
    if row["event"] == "call":
        return _text(row.get("operation"))
    return "card fetch" if row["event"] == "card" else "other traffic"


def _where(row: Record) -> str:
    return _text(row.get("url") or (row.get("host") and f"{row['host']}:{row.get('port')}"))


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _codes(row: Record) -> list[str]:
    findings = _list(row.get("findings"))
    return [*dict.fromkeys(_text(f.get("code") if isinstance(f, dict) else f) for f in findings)]


def _outcome(row: Record) -> str:
    if row["event"] != "call":
        return _text(row.get("action"))
    result = row["result"]
    if result is None:
        return "refused" if row.get("verdict") == "block" else "no result"
    ended, duration = result.get("ended"), result.get("duration_ms")
    if ended == "refused":
        return "refused" if row.get("verdict") == "block" else "answer refused"
    parts = [
        result.get("status"),
        result.get("error") or str(result.get("state") or "").removeprefix("TASK_STATE_").lower(),
        ended != "complete" and ended,
        isinstance(duration, int | float) and f"{duration:.0f} ms",
    ]
    return _text(" ".join([str(part) for part in parts if part]))


def json_row(row: Record) -> str:
    return to_line(row).decode()


def table_row(row: Record, *, colour: bool) -> str:
    verdict = _verdict(row)
    return _COLUMNS.format(
        _time(row),
        _text(row.get("id")),
        layout.coloured(verdict, f"{verdict:11}") if colour else f"{verdict:11}",
        _text(row.get("trust")),
        _what(row),
        _outcome(row),
        f"{_where(row)}  {','.join(_codes(row))}".rstrip(),
    )


def narrow_row(row: Record) -> str:
    facts = [_outcome(row), *([f"trust {_text(row['trust'])}"] if row.get("trust") else [])]
    return (
        f"{_time(row)}Z  {layout.coloured(_verdict(row))}  {_what(row)} {_where(row)}\n"
        f"  {_text(row.get('id'))[:_SHORT_ID]}  {', '.join([*facts, *_codes(row)])}"
    )


def _time(row: Record) -> str:
    return _text(row["time"][:19]).replace("T", " ")


def explanation(row: Record) -> Iterator[str]:
    """Everything known of one row: what happened, why, and what to do about it."""
    verdict = _verdict(row)
    yield f"{layout.coloured(verdict, verdict.upper())}  {_what(row)} {_where(row)}"
    yield from _fields(row, "id", "time")
    yield f"  {'result':15} {_outcome(row)}"
    if row.get("would_block"):
        yield "  Monitor mode let it pass. An enforcing policy would refuse it."

    card = row.get("card") or {}
    if codes := _codes(row):
        yield "\nFindings"
    for code in codes:
        # A call that passed has only codes; the messages are in its card's record.
        sources = (row.get("details"), row.get("findings"), card.get("findings"))
        yield from _finding(code, next(filter(None, (_rulings(s, code) for s in sources)), []))

    if row["event"] != "egress":
        yield "\nCard"
        yield from _fields(row, "card_url", "card_digest", "digest", "trust", "key_thumbprint")
        yield from _fields(card or row, "name", "payload_form")
        if card:
            yield f"  {_text(card.get('action')):15} {_text(card['time'])}"
    yield "\nRequest"
    yield from _fields(row, *_CALL_FIELDS)
    if (result := row.get("result")) and row.get("verdict") != "block":
        yield "\nAnswer"
        yield from _fields(result, "status", "error", "task_id", "state", "events", "bytes")
        yield from _fields(result, "first_byte_ms", "duration_ms", "ended")


def _fields(record: Record, *names: str) -> Iterator[str]:
    return (f"  {name:15} {_text(record[name])}" for name in names if record.get(name) is not None)


def _rulings(source: object, code: str) -> list[Record]:
    return [item for item in _list(source) if isinstance(item, dict) and item.get("code") == code]


def _finding(code: str, rulings: list[Record]) -> Iterator[str]:
    known = _CODES.get(code)
    yield f"  {style(code, bold=True)}" + (
        f" ({_text(rulings[0].get('action'))})" if rulings else ""
    )
    messages = [_text(ruling.get("message")) for ruling in rulings]
    for ruling, message in zip(rulings, messages, strict=True):
        place = f"{_text(ruling['path'])}: " if ruling.get("path") else ""
        yield from layout.paragraph(place + message, 4)
    if known:
        if not rulings:
            yield from layout.paragraph(known.meaning, 4)
        if not any(known.remedy in message for message in messages):
            yield from layout.paragraph(f"What to do: {known.remedy}", 4)
