"""Findings about one card, bounded in number and length whatever the card holds."""

from collections import Counter

from cardgate.model.catalogue import Code
from cardgate.model.display import printable
from cardgate.model.finding import Finding

MAX_PER_CODE = 10
MAX_MESSAGE = 1000
MAX_POINTER = 200

type Place = tuple[Place, str | int] | None
"""A parent and a step; None is the root. It costs the same at any depth, unlike a pointer."""


def pointer(place: Place) -> str:
    """A JSON Pointer (RFC 6901) that is safe to show."""
    steps = []
    while place is not None:
        place, step = place
        steps.append("/" + str(step)[:MAX_POINTER].replace("~", "~0").replace("/", "~1"))
    return shown("".join(reversed(steps)), MAX_POINTER)


def shown(text: str, limit: int = 100) -> str:
    """Remote text for a message. The limit holds after escaping, which can lengthen it."""
    return printable(printable(text, limit), limit)


def quoted(text: str, start: int = 0) -> str:
    """A passage of remote text for a message."""
    return f'"{shown(text[start : start + 401], 400)}"'


class Notes:
    def __init__(self) -> None:
        self._findings: list[Finding] = []
        self._counts: Counter[Code] = Counter()

    def add(self, code: Code, message: str, place: Place = None) -> None:
        if self.is_full(code):
            return
        self._counts[code] += 1
        if self.is_full(code):
            message = f"There are more; only the first {MAX_PER_CODE} are listed. Fix those first."
            place = None
        path = None if place is None else pointer(place)
        self._findings.append(Finding(code, shown(message, MAX_MESSAGE), path))

    def is_full(self, code: Code) -> bool:
        """Whether looking for more of these would be wasted."""
        return self._counts[code] > MAX_PER_CODE

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._findings)
