"""Following one writer's records through one file, and saying what broke the chain."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cardgate.audit.record import Record


@dataclass(slots=True)
class Link:
    """A record, as far as its chain is concerned."""

    path: Path
    line: int
    seq: int
    prev: object
    digest: str
    is_sealed: bool = False
    """It carries a seal that verifies, so it is as it was written."""

    def follows(self, other: "Link") -> bool:
        return self.prev == other.digest and self.seq == other.seq + 1

    def named_from(self, other: "Link") -> str:
        return f"line {self.line}" if self.path == other.path else f"{self.path}:{self.line}"


type Complain = Callable[[Link, str], None]


def span(first: int, last: int) -> str:
    return f"record {first}" if first == last else f"records {first} to {last}"


def explain_break(writer: str, last: Link, link: Link, complain: Complain) -> None:
    """Say why `link` does not follow `last`, given that the chain goes on from `link`."""
    if link.prev == last.digest:
        complain(link, "this record was edited: its seq is not the next one")
    elif link.seq > last.seq + 1:
        complain(
            link,
            f"removed or moved: writer {writer} lacks {span(last.seq + 1, link.seq - 1)}, "
            f"between {last.named_from(link)} and this one",
        )
    elif link.digest == last.digest:
        complain(link, f"this record is a duplicate of {last.named_from(link)}")
    elif link.seq == last.seq:
        complain(last, f"this record was inserted: {link.named_from(last)} has its place")
    elif link.seq < last.seq:
        complain(link, _out_of_place(writer, last, link))
    elif last.is_sealed:
        complain(link, f"this record was edited: it does not hold the hash of line {last.line}")
    else:
        rechained = ", or one before it was and the hashes were redone" if link.is_sealed else ""
        complain(
            last,
            f"this record was edited{rechained}: "
            f"it does not have the hash that {link.named_from(last)} holds",
        )


def _out_of_place(writer: str, last: Link, link: Link) -> str:
    return (
        f"this record was reordered, repeated or inserted: it is record {link.seq} of writer "
        f"{writer}, but comes after record {last.seq} ({last.named_from(link)})"
    )


class Stretch:
    """One writer's records in one file.

    A record that does not follow the one before is held as a stray. The record after it shows
    which of the two the chain goes on from, and so which of them is at fault.
    """

    def __init__(self, opening: Record, first: Link, complain: Complain) -> None:
        self.writer: str = opening["writer"]
        self.opening = {name: opening.get(name) for name in ("event", "resumes", "left")}
        self.first = self.last = first
        self.seal: Link | None = None
        self.ending: str | None = None
        """`stop` or `continues`, once a seal has said so."""
        self.unsealed = 0
        self.first_unsealed = first
        self._complain = complain
        self._stray: Link | None = None
        self._mended: str | None = None

    def add(self, link: Link, mend: Callable[[str], str]) -> None:
        """`mend` gives the hash that the record would have with another `prev`."""
        last, stray = self.last, self._stray
        if stray is not None:
            self._stray = None
            if link.follows(last):
                is_copy = stray.digest == last.digest
                duplicate = f"this record is a duplicate of line {last.line}"
                self._complain(
                    stray, duplicate if is_copy else _out_of_place(self.writer, last, stray)
                )
            elif link.prev == self._mended != stray.digest or (
                stray.prev == last.digest and link.seq == last.seq + 2
            ):
                self._complain(stray, "this record was edited: its prev or seq was changed")
                self.last = link
                return
            else:
                explain_break(self.writer, last, stray, self._complain)
                self.last = last = stray
        if link.follows(last):
            self.last = link
        else:
            self._stray, self._mended = link, mend(last.digest)

    def finish(self) -> None:
        if self._stray is not None:
            explain_break(self.writer, self.last, self._stray, self._complain)
            self.last, self._stray = self._stray, None
