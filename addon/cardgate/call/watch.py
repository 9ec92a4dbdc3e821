"""Watching a reply go by, for the `result` record."""

from collections import deque
from contextlib import suppress

from cardgate.call.grpc import COMPRESSED, PREFIX, WEB_TRAILERS, is_grpc
from cardgate.call.inflate import Inflater, inflate
from cardgate.call.limits import MAX_ID, MAX_WATCHED, MAX_WATCHED_INFLATION, TooLarge
from cardgate.call.operations import V1
from cardgate.call.outcome import (
    Said,
    grpc_error,
    said_in_excerpt,
    said_in_json,
    said_in_protobuf,
    said_in_protobuf_start,
)
from cardgate.call.record import Call
from cardgate.model.http import Fields
from cardgate.model.operation import Operation

_TAIL = 4096
_MAX_RATIO = 32
"""Keeps the cost of a compressed gRPC stream in proportion to its size."""
_MAX_READ_AT_ONCE = 256
"""Of more gRPC messages than this in one chunk, only the last are parsed."""
_REPLIES = {
    Operation.SEND_MESSAGE: "Event",
    Operation.SEND_STREAMING_MESSAGE: "Event",
    Operation.SUBSCRIBE_TO_TASK: "Event",
    Operation.GET_TASK: "Task",
    Operation.CANCEL_TASK: "Task",
}


def _clipped(text: bytes) -> bytes:
    """At most one byte over the limit, which marks it as having lost its middle."""
    if len(text) <= MAX_WATCHED:
        return text
    return text[: MAX_WATCHED + 1 - _TAIL] + text[-_TAIL:]


def _said(text: bytes) -> Said:
    return said_in_json(text) if len(text) <= MAX_WATCHED else said_in_excerpt(text)


class _Document:
    """One JSON value, of which the start and the end are kept."""

    __slots__ = ("_start", "_tail")
    events = blocks = 0

    def __init__(self) -> None:
        self._start, self._tail = bytearray(), b""

    def feed(self, chunk: bytes) -> None:
        room = MAX_WATCHED + 1 - len(self._start)
        self._start += chunk[:room]
        if len(chunk) > room:
            self._tail = (self._tail + chunk[max(room, len(chunk) - _TAIL) :])[-_TAIL:]

    def text(self) -> bytes:
        return _clipped(bytes(self._start) + self._tail)

    def said(self) -> list[Said]:
        return [_said(self.text())]


class _Events:
    """Server-sent events. Only the first, the last and the last with a state are ever parsed."""

    __slots__ = ("_ending", "_first", "_last", "_open", "_stateful", "blocks", "events")

    def __init__(self) -> None:
        self.events = self.blocks = 0
        self._first = self._stateful = self._last = self._ending = b""
        self._open: _Document | None = None

    def feed(self, chunk: bytes) -> None:
        if self._open is None and chunk.startswith(b"data:") and len(chunk) <= MAX_WATCHED:
            # Most chunks are exactly one event of one line.
            ending = chunk[chunk.find(b"\n") - 1 :]
            if ending == b"\r\n\r\n" or ending[1:] == b"\n\n":
                self._ending = b"\n"
                self._take(chunk)
                return
        if not chunk:
            return
        after_line = self._ending in (b"\r", b"\n")
        is_split = self._ending == b"\r" and chunk.startswith(b"\n")
        self._ending, chunk = chunk[-1:], chunk[is_split:]
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *whole, rest = (b"\n" * after_line + chunk).split(b"\n\n")
        self.blocks += len(whole)
        for block in whole:
            if self._open is not None:
                self._open.feed(block[after_line:])
                block, self._open = self._open.text(), None
            after_line = False
            if block.startswith(b"data") or b"\ndata" in block:
                self._take(_clipped(block))
        if rest := rest[after_line:]:
            self._open = self._open or _Document()
            self._open.feed(rest)

    def _take(self, event: bytes) -> None:
        self.events += 1
        self._first, self._last = self._first or event, event
        if b'"state"' in event and b'"status"' in event:
            self._stateful = event

    def said(self) -> list[Said]:
        events = filter(None, dict.fromkeys((self._first, self._stateful, self._last)))
        return [
            said_in_excerpt(event) if len(event) > MAX_WATCHED else said_in_json(_data(event))
            for event in events
        ]


def _data(event: bytes) -> bytes:
    return b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))


class _Frames:
    """gRPC messages. Of one that is too long to keep, only the start is read."""

    __slots__ = ("_call", "_coding", "_frame", "_id", "_skip", "_state", "events")
    blocks = 0

    def __init__(self, call: Call, fields: Fields) -> None:
        self.events = self._skip = 0
        self._call, self._coding = call, fields.get(b"grpc-encoding", b"")
        self._frame = bytearray()
        self._id: str | None = None
        self._state: str | None = None

    def feed(self, chunk: bytes) -> None:
        frame, skipped = self._frame, min(self._skip, len(chunk))
        self._skip -= skipped
        frame += chunk[skipped:]
        messages = deque[tuple[int, bytearray, bool]](maxlen=_MAX_READ_AT_ONCE)
        while len(frame) >= PREFIX:
            flags, end = frame[0], PREFIX + int.from_bytes(frame[1:PREFIX])
            kept = end if end <= MAX_WATCHED else _TAIL
            if kept > len(frame):
                break
            if flags != WEB_TRAILERS:
                messages.append((flags, frame[PREFIX:kept], kept == end))
                self.events += self._call.streaming
            self._skip = max(end - len(frame), 0)
            del frame[:end]
        for flags, message, whole in messages:
            self._read(flags, bytes(message), whole)

    def _read(self, flags: int, message: bytes, whole: bool) -> None:
        if name := _REPLIES.get(self._call.operation):
            with suppress(ValueError, TooLarge):
                if flags == COMPRESSED:
                    limit = min(_TAIL + _MAX_RATIO * len(message), MAX_WATCHED)
                    message = inflate(message, self._coding, limit)
                read = said_in_protobuf if whole else said_in_protobuf_start
                _, task_id, state = read(self._call.dialect or V1, name, message)
                self._id, self._state = task_id or self._id, state or self._state

    def said(self) -> list[Said]:
        return [(None, self._id, self._state)]


class ReplyWatcher:
    """Never raises, and keeps a bounded part of the reply. The attributes are set by `finish`."""

    __slots__ = ("_fields", "_inflater", "_reader", "_size", "error", "events", "state", "task_id")

    def __init__(self, call: Call, status: int, fields: Fields) -> None:
        self.error: str | None = None
        self.task_id: str | None = None
        self.state: str | None = None
        self.events = self._size = 0
        self._fields = fields
        self._inflater: Inflater | None = None
        self._reader: _Document | _Events | _Frames | None
        kind = fields.get(b"content-type", b"")
        if kind == b"application/json":
            self._reader = _Document()
        elif kind[:17].lower() == b"text/event-stream":
            self._reader = _Events()
        elif is_grpc(fields):
            # gRPC compresses each message, and no client undoes a Content-Encoding.
            is_plain = b"-text" not in kind and b"content-encoding" not in fields
            self._reader = _Frames(call, fields) if is_plain else None
        else:
            self._reader = _Document()
        if coding := fields.get(b"content-encoding"):
            try:
                self._inflater = Inflater(coding, MAX_WATCHED_INFLATION)
            except ValueError:
                self._reader = None

    def feed(self, chunk: bytes) -> None:
        reader = self._reader
        if reader is None:
            return
        if self._inflater is None:
            reader.feed(chunk)
            return
        self._size += len(chunk)
        try:
            for piece in self._inflater.feed(chunk):
                reader.feed(piece)
                # Compression must not buy an agent more of the event loop than its bytes would.
                if reader.blocks > _TAIL + self._size:
                    raise TooLarge
        except (ValueError, TooLarge):
            self.finish({})
            # The rest goes unread, so the last state seen may not be the last.
            self.state = None

    def finish(self, trailers: Fields) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            self.events = reader.events
            for error, task_id, state in reader.said():
                self.error, self.state = error or self.error, state or self.state
                if task_id:
                    self.task_id = task_id[:MAX_ID]
        if trailers or b"grpc-status" in self._fields:
            self.error = grpc_error(trailers or self._fields) or self.error
