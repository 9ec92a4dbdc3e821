"""A line on the terminal that says how far a long read has come."""

import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

DELAY = 0.5
"""Seconds without other output before the line appears."""


class ProgressLine:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._total = sum(path.stat().st_size for path in paths if path.is_file())
        self._done = 0
        self._is_wanted = sys.stderr.isatty() and self._total > 0
        self._is_drawn = False
        self._quiet_since = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def advance(self, size: int) -> None:
        self._done += size
        if self._is_wanted and time.monotonic() - self._quiet_since >= DELAY:
            share = min(1, self._done / self._total)
            self._draw(f"reading: {share:.0%} of {self._total / 2**20:,.0f} MiB")

    def clear(self) -> None:
        """Make way for other output."""
        self._quiet_since = time.monotonic()
        if self._is_drawn:
            self._draw("")

    def _draw(self, text: str) -> None:
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
        self._is_drawn = bool(text)
