"""Bodies held for inspection, within one budget for the whole process."""

from io import BytesIO

from cardgate.model.limits import MAX_BACKLOG, MAX_HELD, MIB

_SMALL = MIB
_RESERVE = 32 * MIB
"""For small bodies only, so that a few large calls cannot starve all others."""


class Budget:
    def __init__(self) -> None:
        self.held = 0


class Hold:
    """One body: gathered, inspected, then handed on in slices."""

    __slots__ = ("_budget", "_buffer", "_limit", "_sent", "size")

    def __init__(self, budget: Budget, max_body: int) -> None:
        self._budget = budget
        self._limit = max(MAX_HELD, max_body)
        # BytesIO gives out its content without a copy.
        self._buffer = BytesIO()
        self._sent = 0
        self.size = 0

    def add(self, chunk: bytes) -> bool:
        """Whether the process can afford it."""
        self._buffer.write(chunk)
        self.size += len(chunk)
        self._budget.held += len(chunk)
        return self._budget.held <= self._limit + (_RESERVE if self.size <= _SMALL else 0)

    def content(self) -> bytes:
        return self._buffer.getvalue()

    def take(self) -> bytes:
        """The next slice, or nothing at the end. Slices let the sender heed backpressure."""
        piece = self.content()[self._sent : self._sent + MAX_BACKLOG]
        self._sent += len(piece)
        if self._sent == self.size:
            self.release()
        return piece

    def release(self) -> None:
        self._budget.held -= self.size
        self._buffer = BytesIO()
        self.size = self._sent = 0
