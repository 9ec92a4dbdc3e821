"""Where lines go: a file or a stream, either of which other processes write to as well."""

import errno
import fcntl
import os
import select
import stat
import time
from collections import deque
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

PATIENCE = 2.0
"""Seconds that a write waits for the reader of a stream."""

_STDOUT = 1
_GLANCE = 64 * 1024


class Fate(StrEnum):
    """What became of the file that was being written."""

    ROTATED = "rotated"
    DELETED = "deleted"
    TRUNCATED = "truncated"


class ShortWriteError(OSError):
    """Only the first `lines` lines were written."""

    def __init__(self, cause: OSError, lines: int) -> None:
        super().__init__(cause.errno, cause.strerror)
        self.lines = lines


def _whole_lines(data: bytes, written: int) -> int:
    """A line that lacks only its line end counts, since a reader will find all of it."""
    return data.count(b"\n", 0, written + 1)


class FileSink:
    """Appends without a lock: the kernel keeps each write to an O_APPEND file in one piece."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._retired: deque[int] = deque()
        self._adopt(self.open_next())

    def open_next(self) -> int:
        return os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)

    def switch(self, descriptor: int) -> None:
        earlier = self._fd
        self._adopt(descriptor)
        # Only `sync` closes it, so that its thread never meets a descriptor that was reused.
        self._retired.append(earlier)

    def _adopt(self, descriptor: int) -> None:
        self._fd = descriptor
        self._status = os.fstat(descriptor)
        self._is_new = self._dirty = True
        self._torn = self.tail().rstrip(b" ")[-1:] not in (b"", b"\n")

    def head(self) -> bytes:
        return os.pread(self._fd, _GLANCE, 0)

    def tail(self) -> bytes:
        return os.pread(self._fd, _GLANCE, max(0, os.fstat(self._fd).st_size - _GLANCE))

    def fate(self) -> Fate | None:
        """None while the path still names the file, with all that it held."""
        with suppress(OSError):
            status = self._path.stat()
            if os.path.samestat(status, self._status):
                if status.st_size < self._status.st_size:
                    return Fate.TRUNCATED
                self._status = status
                return None
        return Fate.ROTATED if os.fstat(self._fd).st_nlink else Fate.DELETED

    def write(self, data: bytes) -> None:
        if self._torn:
            os.write(self._fd, b"\n")
            self._torn = False
        written = os.write(self._fd, data)
        self._dirty = True
        if written != len(data):
            # The rest is never sent after it: another process may have appended meanwhile.
            fragment = written - data.rfind(b"\n", 0, written) - 1
            self._torn = bool(fragment) and not self._blank(fragment)
            lines = _whole_lines(data, written) if self._torn else data.count(b"\n", 0, written)
            raise ShortWriteError(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), lines)

    def _blank(self, size: int) -> bool:
        """Turn the last bytes written into spaces, which JSON allows before whatever comes next.

        Truncating instead could cut off another process's record.
        """
        flags = fcntl.fcntl(self._fd, fcntl.F_GETFL)
        try:
            end = os.lseek(self._fd, 0, os.SEEK_CUR)
            fcntl.fcntl(self._fd, fcntl.F_SETFL, flags & ~os.O_APPEND)
            return os.pwrite(self._fd, b" " * size, end - size) == size
        except OSError:
            return False
        finally:
            fcntl.fcntl(self._fd, fcntl.F_SETFL, flags)

    def sync(self) -> None:
        """The one method that another thread may call."""
        while self._retired:
            descriptor = self._retired.popleft()
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        if self._is_new:
            self._is_new = False
            # A folder that cannot be read or synced still holds a usable log.
            with suppress(OSError):
                folder = os.open(self._path.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
        if self._dirty:
            self._dirty = False
            try:
                os.fsync(self._fd)
            except OSError:
                self._dirty = True
                raise

    def close(self) -> None:
        os.close(self._fd)


class StreamSink:
    """A pipe, socket or terminal, which keeps a write whole only up to PIPE_BUF.

    So writers take turns under a POSIX lock, which belongs to a process even when the descriptor
    is inherited. The descriptor stays blocking, because standard error may share its flags.
    """

    def __init__(self, descriptor: int) -> None:
        self._fd = descriptor
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLOUT)
        self._torn = self._stuck = False

    def write(self, data: bytes) -> None:
        # Once stuck it fails at once, so that other traffic is not held up again and again.
        deadline = time.monotonic() + (0 if self._stuck else PATIENCE)
        written = 0
        try:
            self._lock(deadline)
            if self._torn:
                self._send(b"\n", deadline)
                self._torn = False
            while written < len(data):
                written += self._send(data[written : written + select.PIPE_BUF], deadline)
                if self._stuck:
                    self._stuck, deadline = False, deadline + PATIENCE
        except OSError as error:
            self._stuck = True
            if not written:
                raise
            self._torn = data[written - 1 : written] != b"\n"
            raise ShortWriteError(error, _whole_lines(data, written)) from None
        finally:
            # After half a line the turn is kept, until this process has ended that line.
            if not self._torn:
                with suppress(OSError):
                    fcntl.lockf(self._fd, fcntl.LOCK_UN)

    def _lock(self, deadline: float) -> None:
        while True:
            try:
                fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                if time.monotonic() >= deadline:
                    raise TimeoutError(errno.ETIMEDOUT, "another worker is stuck on it") from None
                time.sleep(0.0001)
                continue
            except OSError:
                pass  # Only Linux locks pipes.
            return

    def _send(self, piece: bytes, deadline: float) -> int:
        if not self._poll.poll(max(0, deadline - time.monotonic()) * 1000):
            raise TimeoutError(errno.ETIMEDOUT, "nothing is reading it")
        return os.write(self._fd, piece)

    def sync(self) -> None:
        if self._is_file:
            os.fsync(self._fd)

    def close(self) -> None:
        os.close(self._fd)


def open_sink(destination: Path | None) -> FileSink | StreamSink:
    if destination is None:
        return StreamSink(os.dup(_STDOUT))
    if destination.exists() and not destination.is_file():
        # Without O_NONBLOCK, opening a named pipe that nobody reads would never return.
        return StreamSink(os.open(destination, os.O_WRONLY | os.O_NONBLOCK))
    return FileSink(destination.absolute())
