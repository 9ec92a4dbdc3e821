"""One readable line for each verdict."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from cardgate.model.display import printable

_MAX_WAITING = 20_000
_INTERVAL = 0.05
_INDENT = " " * 16

type Record = dict[str, Any]


class Console:
    """Prints from a thread of its own, so that a stalled terminal or pipe stalls no call."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._waiting: deque[tuple[str, Record]] = deque(maxlen=_MAX_WAITING)
        self._counts: Counter[str] = Counter()
        self._closing = threading.Event()
        self._printer = threading.Thread(target=self._keep_printing, name="console", daemon=True)
        self._printer.start()

    def observe(self, event: str, fields: Record) -> None:
        if event == "result":
            return
        if event == "call":
            self._counts[fields["verdict"]] += 1
        elif fields.get("action") == "refused":
            self._counts[event] += 1
        if fields.get("would_block"):
            self._counts["would_block"] += 1
        self._waiting.append((event, fields))

    def say(self, text: str) -> None:
        self._waiting.append(("text", {"text": text}))

    def close(self) -> None:
        self.say(_summary(self._counts))
        self._closing.set()
        self._printer.join(1)

    def _keep_printing(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_INTERVAL)
            if not (count := len(self._waiting)):
                continue
            stamp = time.strftime("%H:%M:%S ")
            lines = [_describe(*self._waiting.popleft()) for _ in range(count)]
            if count == _MAX_WAITING:
                lines.insert(0, "lines were dropped here; the audit log has them")
            try:
                if text := ("\n" + stamp).join(filter(None, lines)):
                    self._write(stamp + text)
            except OSError:
                continue  # Nobody is reading.


def _summary(counts: Counter[str]) -> str:
    """An SDK client whose card is refused makes no call, so calls alone would hide that."""

    def some(number: int, noun: str) -> str:
        return f"{number} {noun}{'s' * (number != 1)}"

    allowed, tagged, blocked = (counts[verdict] for verdict in ("allow", "tag", "block"))
    parts = [
        f"stopped after {some(allowed + tagged + blocked, 'A2A call')}: "
        f"{allowed} allowed, {tagged} tagged, {blocked} blocked"
    ]
    for key, noun, fate in (
        ("card", "card", "refused"),
        ("egress", "other request", "refused"),
        ("would_block", "request", "passed only by monitor mode"),
    ):
        if counts[key]:
            parts.append(f"{some(counts[key], noun)} {fate}")
    return "; ".join(parts)


def _describe(event: str, r: Record) -> str | None:
    if event == "call":
        # Each of these is ASCII of our own making: a URL is percent-encoded.
        line = (
            f"{r['verdict']:6} {r['operation']} {r['url'][:200]}  trust={r['trust']}"
            f"  {','.join(r['findings'])}  id={r['id']}"
        )
        if "details" not in r:
            return line
        # What only tags was told when the card was checked.
        causes = [ruling for ruling in r["details"] if ruling["action"] == "block"]
        return line + _would_block(r) + _messages(causes)
    if event == "card":
        if r["action"] == "delivered" and not r["would_block"]:
            return None
        name = printable(r.get("name") or "no name", 60)
        audit_id = f"  id={r['id']}" if "id" in r else ""
        line = f"card   {r['action']} {printable(r['url'], 200)} ({name})  trust={r['trust']}"
        return line + audit_id + _would_block(r) + _messages(r["findings"])
    if event == "egress":
        where = f"{r['host']}:{r['port']}" if r["host"] else "a request"
        line = f"{r['verdict']:6} {r['action']} {where}  id={r['id']}"
        return line + _would_block(r) + _messages(r.get("details", ()))
    if event == "policy":
        if r["action"] == "loaded":
            return f"policy loaded {r['source']}  {r['policy_digest'][:19]}"
        return _indented(f"policy rejected, so the last good one stays:\n{r['error']}")
    return _indented(r["text"])


def _would_block(record: Record) -> str:
    return "  (would block)" if record.get("would_block") else ""


def _messages(rulings: list[Record]) -> str:
    return "".join(f"\n{_INDENT}{r['code']}: {printable(r['message'], 600)}" for r in rulings)


def _indented(text: str) -> str:
    return f"\n{_INDENT}".join(map(printable, text.split("\n")))
