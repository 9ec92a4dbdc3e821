"""Verifying logs: in one pass, with memory for each writer but none for each record."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import orjson

from cardgate.audit.keys import AuditKey, ForeignSealError, check_seal
from cardgate.audit.links import Link, Stretch, explain_break, span
from cardgate.audit.reader import Progress, in_order, is_torn, scan
from cardgate.audit.record import SEALS, Record
from cardgate.audit.sinks import Fate

MAX_REMARKS = 1000


class Remark(NamedTuple):
    path: Path
    line: int
    text: str
    """It may quote the log."""


@dataclass(slots=True)
class Remarks:
    kept: list[Remark] = field(default_factory=list)
    count: int = 0

    def add(self, path: Path, line: int, text: str) -> None:
        self.count += 1
        if len(self.kept) < MAX_REMARKS:
            self.kept.append(Remark(path, line, text))

    def at(self, link: Link, text: str) -> None:
        self.add(link.path, link.line, text)


@dataclass(slots=True)
class Verification:
    faults: Remarks = field(default_factory=Remarks)
    """Ways in which the files are not what was written."""
    limits: Remarks = field(default_factory=Remarks)
    """What the files leave unproven, though an honest log can look like this."""
    records: int = 0
    writers: int = 0
    unsealed: int = 0


def verify(
    paths: Iterable[Path], keys: Iterable[AuditKey], progress: Progress | None = None
) -> Verification:
    """Check files given in any order. Raises AuditError for one that cannot be read."""
    verifier = _Verifier(keys)
    files = in_order(paths)
    for path in files:
        verifier.read(path, progress)
    result = verifier.conclude()
    if not result.records and not result.faults.count:
        result.faults.add(files[0], 1, "there is no record to verify")
    for remarks in (result.faults, result.limits):
        remarks.kept.sort(key=lambda remark: (files.index(remark.path), remark.line))
    return result


def _mended(line: bytes, wrong: object, right: str) -> str:
    mended = line.replace(b'"prev":' + orjson.dumps(wrong), b'"prev":' + orjson.dumps(right), 1)
    return sha256(mended).hexdigest()


def _place(value: object) -> tuple[str, int] | None:
    match value:
        case {"writer": str(writer), "seq": int(seq)}:
            return writer, seq
    return None


class _Verifier:
    def __init__(self, keys: Iterable[AuditKey]) -> None:
        self._keys = {key.thumbprint: key for key in keys}
        self._result = Verification()
        self._fault = self._result.faults.at
        self._chains: defaultdict[str, list[Stretch]] = defaultdict(list)
        self._witnessed: list[tuple[Link, str, int]] = []
        """Where a seal says that another writer's record came before it."""
        self._foreign: set[str] = set()

    def read(self, path: Path, progress: Progress | None) -> None:
        result = self._result
        stretches: dict[str, Stretch] = {}
        for number, line, record in scan(path, progress):
            if record is None:
                if is_torn(line):
                    result.limits.add(path, number, "half a record: its write was cut short")
                else:
                    result.faults.add(path, number, "this is not a record: edited or inserted")
                continue
            result.records += 1
            link = Link(path, number, record["seq"], record["prev"], sha256(line).hexdigest())
            stretch = stretches.get(record["writer"])
            if record["event"] in SEALS:
                link.is_sealed = self._check_seal(line, record, link, stretch)
            # `start` and the first seal after a rotation open a file, even among joined files.
            if stretch is None or (link.is_sealed and "format" in record):
                stretch = stretches[record["writer"]] = Stretch(record, link, self._fault)
                self._chains[stretch.writer].append(stretch)
            else:
                if stretch.ending == "stop" and link.follows(stretch.last):
                    self._fault(link, "this record was inserted: its writer had stopped")
                stretch.add(link, partial(_mended, line, link.prev))
            if link.is_sealed:
                self._note_seal(record, link, stretch)
            else:
                if not stretch.unsealed:
                    stretch.first_unsealed = link
                stretch.unsealed += 1
        if not stretches:
            result.limits.add(path, 1, "this file holds no records")

    def _check_seal(self, line: bytes, record: Record, link: Link, stretch: Stretch | None) -> bool:
        try:
            check_seal(line, record.get("jws"), self._keys)
        except ForeignSealError as error:
            if str(error) not in self._foreign and len(self._foreign) < MAX_REMARKS:
                self._foreign.add(str(error))
                self._fault(
                    link,
                    f"wrong key, or a forgery: this was sealed by key {error!s:.60}, "
                    f"not by {' or '.join(self._keys)}",
                )
            return False
        except ValueError as error:
            text = f"this {record['event']} was edited or forged: {error}"
            if stretch and stretch.unsealed and link.follows(stretch.last):
                text += f"; any record from line {stretch.first_unsealed.line} on may be forged"
            self._fault(link, text)
            return False
        return True

    def _note_seal(self, record: Record, link: Link, stretch: Stretch) -> None:
        stretch.seal, stretch.unsealed = link, 0
        if record["event"] == "stop":
            stretch.ending = "stop"
        elif record.get("continues"):
            stretch.ending = "continues"
        if place := _place(record.get("follows")):
            self._witnessed.append((link, *place))
        if dropped := record.get("dropped"):
            self._result.limits.at(
                link,
                f"{dropped} records, none of a forwarded call, were lost while the log "
                "could not be written",
            )

    def conclude(self) -> Verification:
        chains = self._chains
        for stretches in chains.values():
            stretches.sort(key=lambda stretch: stretch.first.seq)
            for stretch in stretches:
                stretch.finish()
        openings = {(s.writer, s.first.seq) for stretches in chains.values() for s in stretches}
        for stretches in chains.values():
            self._check_head(stretches[0], openings)
            for earlier, later in pairwise(stretches):
                self._check_join(earlier, later)
            self._check_tail(stretches)
        for link, writer, seq in self._witnessed:
            if writer not in chains or chains[writer][-1].last.seq < seq:
                self._fault(
                    link,
                    f"records were removed: this one was written after record {seq} of writer "
                    f"{writer}, which is gone",
                )
        self._result.writers = len(chains)
        return self._result

    def _check_head(self, stretch: Stretch, openings: set[tuple[str, int]]) -> None:
        first, opening = stretch.first, stretch.opening
        # A seal that fails has been reported already.
        if opening["event"] == "start" or (opening["resumes"] and not first.is_sealed):
            return
        if first.seq < 1:
            self._fault(first, f"edited or inserted: writer {stretch.writer} has no start")
            return
        lack = f"writer {stretch.writer} lacks {span(0, first.seq - 1)}"
        if not opening["resumes"]:
            self._fault(
                first,
                f"the head of a chain was removed, or this record was edited or inserted: {lack}, "
                "and no rotation was sealed here",
            )
        elif opening["resumes"] != Fate.ROTATED:
            self._fault(first, f"{lack}: the log was {opening['resumes']} while in use")
        elif _place(opening["left"]) in openings:
            self._fault(first, f"records were removed from the file before this one: {lack}")
        else:
            self._result.limits.at(
                first,
                f"writer {stretch.writer} came here by a rotation. Nothing is proven about its "
                f"{span(0, first.seq - 1)} without the earlier files",
            )

    def _check_join(self, earlier: Stretch, later: Stretch) -> None:
        last, first = earlier.last, later.first
        if earlier.ending == "stop" and first.seq > last.seq:
            self._fault(first, "this record was inserted: its writer had stopped")
        elif (
            earlier.ending == "continues" and later.opening["resumes"] and first.seq > last.seq + 1
        ):
            self._fault(
                first,
                f"a file is missing after {last.path}: writer {later.writer} lacks "
                f"{span(last.seq + 1, first.seq - 1)}",
            )
        elif not first.follows(last):
            explain_break(later.writer, last, first, self._fault)

    def _check_tail(self, stretches: list[Stretch]) -> None:
        final = stretches[-1]
        unsealed, since = 0, final.last
        for stretch in reversed(stretches):
            if stretch.unsealed:
                unsealed, since = unsealed + stretch.unsealed, stretch.first_unsealed
            if stretch.seal:
                break
        self._result.unsealed += unsealed
        if final.ending == "stop":
            return
        if final.ending == "continues" and not unsealed:
            text = "went on in another file after a rotation. Nothing later is proven without it"
        else:
            where = f", from {since.named_from(final.last)} on" if unsealed else ""
            text = (
                "has no stop: it is still running, it crashed, or its end was cut off. "
                f"Unsealed records: {unsealed}{where}"
            )
        self._result.limits.at(final.last, f"writer {final.writer} {text}")
