"""Reading logs as they are found: rotated, compressed, re-saved, or torn by a crash."""

import gzip
import os
import re
import sys
import time
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO

import orjson

from cardgate.audit.record import FORMAT, AuditError, Record
from cardgate.model.state import AUDIT_LOG

STDIN = Path("-")

type Progress = Callable[[int], None]
"""Told of each further stretch of bytes read from disk."""

type Piece = tuple[int, bytes, Record | None]
"""A line number, the bytes as they were hashed, and the record that they hold, if any."""

_OPENING = b'{"event":"'
_NEXT_OPENING = re.compile(rb'(?=\{"event":")')
_ROTATED = re.compile(re.escape(AUDIT_LOG) + r"[.-][0-9][0-9_-]*(\.gz)?")
# Spaces replace a write that a full disk cut short; a power cut can leave zeros.
_FILLER = b" \0"
_PROGRESS_LINES = 4096
_LINE_END = ord("\n")
_POLL = 0.2


def default_logs(state_dir: Path) -> list[Path]:
    """The state folder's log, after the files that it was rotated to."""
    logs = sorted(
        path for path in state_dir.glob(f"{AUDIT_LOG}?*") if _ROTATED.fullmatch(path.name)
    )
    if (state_dir / AUDIT_LOG).exists():
        logs.append(state_dir / AUDIT_LOG)
    if not logs:
        raise AuditError(
            f"{state_dir} holds no {AUDIT_LOG}. `cardgate run` and `exec` write one: give this "
            "command the same --state-dir, or the file that was their --audit."
        )
    return logs


def _parse(line: bytes) -> Record | None:
    try:
        record: Record = orjson.loads(line)
        if type(record["event"]) is type(record["time"]) is type(record["writer"]) is str:
            return record if type(record["seq"]) is int and "prev" in record else None
    except (ValueError, KeyError, TypeError):
        pass
    return None


def _pieces(number: int, line: bytes) -> Iterator[Piece]:
    """What a line holds that is not one record: another writer's may follow a torn one."""
    for part in _NEXT_OPENING.split(line):
        if piece := part.strip(_FILLER):
            yield number, piece, _parse(piece)


def _scan(lines: Iterable[bytes]) -> Iterator[Piece]:
    for number, raw in enumerate(lines, 1):
        line = raw.rstrip(b"\r\n").removeprefix(BOM_UTF8).lstrip(_FILLER)
        if record := _parse(line):
            yield number, line, record
        else:
            yield from _pieces(number, line)


def is_torn(piece: bytes) -> bool:
    """Whether `piece` is the beginning of a record, and nothing else."""
    if not _OPENING.startswith(piece[: len(_OPENING)]):
        return False
    try:
        orjson.loads(piece)
    except orjson.JSONDecodeError as error:
        return "unexpected end" in error.msg
    return False


def first_place(lines: Iterable[bytes]) -> Record | None:
    """The `writer` and `seq` of the first record among `lines`, which is how others name it."""
    records = (record for _, _, record in _scan(lines) if record)
    return next(({"writer": r["writer"], "seq": r["seq"]} for r in records), None)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise AuditError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from None


def _lines(path: Path, progress: Progress | None) -> Iterator[bytes]:
    with _reading(path), ExitStack() as stack:
        file: IO[bytes] = (
            sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
        )
        lines = stack.enter_context(gzip.open(file)) if path.suffix == ".gz" else file
        done, is_seekable = 0, file.seekable()
        for number, line in enumerate(lines):
            yield line
            if line[-1] != _LINE_END:
                return  # A record being written just now: its rest would pass for another line.
            if not number % _PROGRESS_LINES and progress and is_seekable:
                progress(file.tell() - done)
                done = file.tell()


def scan(path: Path, progress: Progress | None = None) -> Iterator[Piece]:
    """Everything in one file but blank lines. Raises AuditError."""
    for piece in _scan(_lines(path, progress)):
        record = piece[2]
        if record and type(record.get("format")) is int and record["format"] > FORMAT:
            raise AuditError(
                f"{path}:{piece[0]}: this release reads format {FORMAT} of the audit log, "
                f"not {record['format']}; upgrade cardgate"
            )
        yield piece


def in_order(paths: Iterable[Path]) -> list[Path]:
    """Each file once, oldest first. Pipes cannot be read twice, so they come last, as given."""

    def began(path: Path) -> tuple[bool, str, int]:
        if path == STDIN or not path.is_file():
            return True, "", 0
        records = (record for _, _, record in _scan(islice(_lines(path, None), 100)) if record)
        return next(((False, r["time"], r["seq"]) for r in records), (True, "", 0))

    return sorted({path.resolve(): path for path in paths}.values(), key=began)


def read_sized(
    paths: Iterable[Path],
    progress: Progress | None = None,
    warn: Callable[[str], None] | None = None,
) -> Iterator[tuple[Record, int]]:
    """Each record, with the length of its line."""
    for path in in_order(paths):
        has_records, strays, first_stray = False, 0, 0
        for number, line, record in scan(path, progress):
            if record:
                has_records = True
                yield record, len(line)
            elif not is_torn(line):
                strays, first_stray = strays + 1, first_stray or number
        if strays and not has_records:
            raise AuditError(f"{path} is not an audit log: no line of it is a record")
        if strays and warn:
            warn(f"{path}:{first_stray}: not a record; lines skipped in this file: {strays}")


def read_records(paths: Iterable[Path], progress: Progress | None = None) -> Iterator[Record]:
    """The records of several files, oldest file first, unverified. Raises AuditError."""
    return (record for record, _ in read_sized(paths, progress))


def follow(
    paths: Sequence[Path], progress: Progress, warn: Callable[[str], None]
) -> Iterator[tuple[Record, int] | None]:
    """Like `read_sized`, but stays with the newest file across rotations. None marks a lull."""
    *earlier, live = in_order(paths)
    if live == STDIN or live.suffix == ".gz" or not live.is_file():
        # The next read of a pipe may block, so each record is followed by a lull.
        for item in read_sized(paths, progress, warn):
            yield from (item, None)
        return
    yield from read_sized(earlier, progress, warn)
    with _reading(live):
        files = [live.open("rb")]
        try:
            while True:
                for file in files:
                    yield from ((r, len(line)) for _, line, r in _scan(_new_lines(file)) if r)
                yield None
                time.sleep(_POLL)
                with suppress(FileNotFoundError):
                    if not os.path.samestat(live.stat(), os.fstat(files[-1].fileno())):
                        files.append(live.open("rb"))
                # Workers leave a rotated file one by one, so it is read until the next rotation.
                if len(files) > 2:
                    files.pop(0).close()
        finally:
            for file in files:
                file.close()


def _new_lines(file: IO[bytes]) -> Iterator[bytes]:
    if os.fstat(file.fileno()).st_size < file.tell():
        file.seek(0)
    for line in file:
        if not line.endswith(b"\n"):
            file.seek(-len(line), os.SEEK_CUR)
            return
        yield line
