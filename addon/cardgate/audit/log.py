"""The writer: when records are written, sealed and synced, and what happens when they cannot be."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic, time

from cardgate.audit.chain import Chain, Entry
from cardgate.audit.keys import AuditKey
from cardgate.audit.reader import first_place
from cardgate.audit.record import FORMAT, AuditError, Record, timestamp
from cardgate.audit.sinks import Fate, FileSink, open_sink

SEAL_INTERVAL = 2.0
SYNC_INTERVAL = 0.5
TICK = 0.25
NOTE_DELAY = 0.005
LOOK_INTERVAL = 0.005
"""A write first looks whether the file is still in its place, unless one did this recently."""
MAX_WAITING = 10_000

_BATCH = 32
_MILLISECONDS = [f".{number:03}Z" for number in range(1000)]


class AuditLog:
    """One process's part of the log. Call it only from the thread of its event loop."""

    def __init__(
        self, destination: Path | None, key: AuditKey, warn: Callable[[str], None]
    ) -> None:
        self.writable = False
        self._destination, self._key, self._warn = destination, key, warn
        self._name = str(destination or "on standard output")
        self._is_open = False
        self._waiting: list[Entry] = []
        self._dropped = 0
        self._flush_is_due = False
        self._move: Record | None = None
        """Why a file was left, and which, until the first record in the next one has said so."""
        self._is_stranded = False
        self._sync_error: OSError | None = None
        self._closing = threading.Event()
        self._looked = self._sealed_at = 0.0
        self._sealed_seq = 0
        self._second, self._second_text = 0, ""

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            self._sink = open_sink(self._destination)
        except OSError as error:
            raise self._error(error) from None
        self._chain = Chain(self._sink, self._key)
        try:
            self._seal(
                "start", self._opening() | {"host": socket.gethostname(), "pid": os.getpid()}
            )
        except OSError as error:
            self._sink.close()
            raise self._error(error) from None
        self._is_open = self.writable = True
        # A thread of its own: the loop's pool can be full of slow name lookups.
        self._syncer = threading.Thread(target=self._keep_synced, name="audit-sync", daemon=True)
        self._syncer.start()
        self._ticker = self._loop.call_later(TICK, self._tick)

    def write(self, event: str, fields: Record) -> None:
        """The record is in the kernel when this returns. Otherwise it raises AuditError."""
        now = time()
        entry = (event, self._stamp(now), fields)
        try:
            if not (self.writable and 0 <= now - self._looked < LOOK_INTERVAL):
                self._prepare()
            self._flush(entry)
        except OSError as error:
            raise self._failed(error) from None

    def note(self, event: str, fields: Record) -> None:
        """Write a record that nothing waits for: with the next one, or within a few ms."""
        waiting = self._waiting
        if len(waiting) >= MAX_WAITING:
            self._flush_notes()
            if len(waiting) >= MAX_WAITING:
                self._dropped += 1
                return
        if not self.writable and "content" in fields:
            fields = fields | {"content": None}  # Bodies would fill the memory while they wait.
        waiting.append((event, self._stamp(time()), fields))
        if not self._flush_is_due and self.writable:
            self._flush_is_due = True
            self._loop.call_later(NOTE_DELAY, self._flush_notes)

    def reopen(self) -> None:
        """Go on in a new file, if the old one has been moved."""
        self._maintain()

    def close(self) -> None:
        if not self._is_open:
            return
        self._ticker.cancel()
        self._closing.set()
        self._syncer.join()
        try:
            self._prepare()
            self._flush()
            self._seal("stop", {})
            self._sink.sync()
        except OSError as error:
            self._warn(
                f"{self._error(error)}; it ends unsealed, {len(self._waiting)} records short"
            )
        self._is_open = self.writable = False
        self._sink.close()

    def _stamp(self, now: float) -> str:
        milliseconds = int(now * 1000)
        if milliseconds // 1000 != self._second:
            self._second = milliseconds // 1000
            self._second_text = timestamp(self._second).removesuffix(".000Z")
        return self._second_text + _MILLISECONDS[milliseconds % 1000]

    def _flush(self, last: Entry | None = None) -> None:
        """Write the waiting notes and then `last`. Notes that fail go on waiting; `last` not."""
        waiting, chain = self._waiting, self._chain
        while waiting or last:
            batch = waiting[:_BATCH]
            if last and len(batch) < _BATCH:
                batch.append(last)
                last = None
            before = chain.seq
            try:
                chain.append(batch)
            finally:
                del waiting[: chain.seq - before]

    def _flush_notes(self) -> None:
        self._flush_is_due = False
        if self._waiting and self.writable:
            self._maintain()

    def _seal(self, event: str, fields: Record) -> None:
        if self._dropped:
            fields["dropped"] = self._dropped
        self._chain.append([(event, self._stamp(time()), fields)])
        self._dropped = 0
        self._sealed_seq, self._sealed_at = self._chain.seq, monotonic()

    def _opening(self) -> Record:
        """What a writer's first record in a file says. `follows` ties it to earlier writers."""
        follows = None
        if isinstance(self._sink, FileSink):
            follows = first_place(reversed(self._sink.tail().split(b"\n")[:-1]))
        return {"format": FORMAT, "key_thumbprint": self._key.thumbprint, "follows": follows}

    def _prepare(self) -> None:
        """Make sure that the next write goes to the right file, and that it is being synced."""
        if not self._is_open:
            raise OSError(0, "it is not open")
        if error := self._sync_error:
            raise OSError(error.errno, error.strerror)
        if isinstance(self._sink, FileSink):
            self._follow_path(self._sink)
        if not self.writable:
            self._seal("checkpoint", {})
            self.writable = True
            self._warn(f"the audit log {self._name} can be written again")
        self._looked = time()

    def _follow_path(self, sink: FileSink) -> None:
        if fate := sink.fate():
            try:
                descriptor = sink.open_next()
            except OSError as error:
                if fate is not Fate.ROTATED:
                    raise
                if not self._is_stranded:
                    self._warn(f"{self._error(error)}; records still go to the file that was moved")
                self._is_stranded = True
                return
            if fate is not Fate.ROTATED:
                self._warn(f"the audit log {self._name} was {fate} while in use; it begins anew")
            elif not self._move:
                # The old file may be on a full disk. The new one's first record seals it too.
                with suppress(OSError):
                    self._seal("checkpoint", {"continues": True})
            if not self._move:
                self._move = {"resumes": fate, "left": first_place(sink.head().split(b"\n"))}
            sink.switch(descriptor)
            self._is_stranded = False
        if self._move:
            self._seal("checkpoint", self._move | self._opening())
            self._move = None

    def _tick(self) -> None:
        self._ticker = self._loop.call_later(TICK, self._tick)
        self._maintain()

    def _maintain(self) -> None:
        try:
            self._prepare()
            self._flush()
            is_unsealed = self._chain.seq != self._sealed_seq
            if is_unsealed and monotonic() - self._sealed_at >= SEAL_INTERVAL:
                self._seal("checkpoint", {})
        except OSError as error:
            self._failed(error)

    def _keep_synced(self) -> None:
        while not self._closing.wait(SYNC_INTERVAL):
            try:
                self._sink.sync()
                self._sync_error = None
            except OSError as error:
                self._sync_error = error

    def _error(self, cause: OSError) -> AuditError:
        return AuditError(f"cannot write the audit log {self._name}: {cause.strerror or cause}")

    def _failed(self, cause: OSError) -> AuditError:
        error = self._error(cause)
        if self.writable:
            self.writable = False
            self._warn(f"{error}; A2A calls are refused until it can be written")
        return error
