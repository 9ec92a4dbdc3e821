"""What is wrong with a policy, and where."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from cardgate.model.display import printable

MAX_MISTAKES = 100


class PolicyError(Exception):
    """A policy cannot be used. Its text has one line for each mistake."""


class Place(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Remarks:
    """Gathers the mistakes and warnings of one load, so that one run reports them all."""

    def __init__(self) -> None:
        self._mistakes: list[tuple[Place, str]] = []
        self._warnings: list[tuple[Place, str]] = []

    def mistake(self, place: Place, message: str) -> None:
        self._mistakes.append((place, message))
        if len(self._mistakes) >= MAX_MISTAKES:
            raise PolicyError(f"{self.error()}\nStopped after {MAX_MISTAKES} mistakes.")

    def warn(self, place: Place, message: str) -> None:
        self._warnings.append((place, message))

    def error(self) -> PolicyError:
        return PolicyError("\n".join(_lines(self._mistakes)))

    def conclude(self) -> tuple[str, ...]:
        """The warnings. Raises PolicyError if there was a mistake."""
        if self._mistakes:
            raise self.error()
        return _lines(self._warnings)


def _lines(remarks: list[tuple[Place, str]]) -> tuple[str, ...]:
    return tuple(printable(f"{place}: {message}") for place, message in sorted(set(remarks)))


def quoted(value: object) -> str:
    return f"'{printable(str(value), 80)}'"


def nearest(word: str, valid: Iterable[str]) -> str | None:
    by_fold = {candidate.lower(): candidate for candidate in valid}
    close = get_close_matches(word[:80].lower(), by_fold, n=1)
    return by_fold[close[0]] if close else None


def advice(word: str, valid: Iterable[str]) -> str:
    """The nearest valid word or, where none is near, all of them."""
    words = list(valid)
    if close := nearest(word, words):
        return f"Did you mean '{close}'?"
    return f"Use one of: {', '.join(words)}."
