"""HTTP/1 connections, on mitmproxy's parsers.

Its own connection classes raise on trailers, take a 1xx for the final response, stall on an empty
line before a request, bound no head, and recurse once for each pipelined request.
"""

from collections.abc import Callable
from typing import Any

import h11
from h11._receivebuffer import ReceiveBuffer
from mitmproxy.connection import Connection
from mitmproxy.proxy import commands

from cardgate.model.http import Fields, Headers
from cardgate.model.limits import MAX_HEAD
from cardgate.proxy import http1
from cardgate.proxy.internals.outbox import Outbox
from cardgate.proxy.internals.parts import Broken, End, Parts

VERSIONS = (b"HTTP/1.1", b"HTTP/1.0")


class TooLarge(ValueError):
    pass


def is_chunked(fields: Fields) -> bool:
    return fields.get(b"transfer-encoding", b"").lower().endswith(b"chunked")


class Http1[P]:
    """`_read` takes the next part off the buffer, in the way that the present state calls for."""

    def __init__(self, connection: Connection, outbox: Outbox) -> None:
        self.connection, self._outbox = connection, outbox
        self.stream_id = 0
        self.open = True
        self._buffer = ReceiveBuffer()
        self._read: Callable[[], P | bytes | End | Broken | None] = self._wait
        self._body: Any = None
        self._received = self._chunked = False
        self._persistent = True

    def receive(self, data: bytes) -> Parts[P | bytes | End | Broken]:
        if self.open:
            self._buffer += data
        while self.open and (part := self._read()) is not None:
            yield self.stream_id, part

    def data(self, stream_id: int, data: bytes) -> None:
        self._write(http1.chunk(data) if self._chunked else data)

    def end(self, stream_id: int, trailers: Headers) -> None:
        if self._chunked:
            self._write(http1.last_chunk(trailers))

    def is_full(self, stream_id: int) -> bool:
        return self._outbox.is_full(self.connection)

    def close(self) -> None:
        if self.open:
            self.open = False
            self._outbox.put(commands.CloseConnection(self.connection))

    def _write(self, data: bytes) -> None:
        if self.open:
            self._outbox.write(self.connection, data)

    def _wait(self) -> None:
        return None

    def _take(self) -> bytes | None:
        """After a 101, bytes pass as they are."""
        return bytes(self._buffer.maybe_extract_at_most(len(self._buffer)) or b"") or None

    def _lines(self) -> list[bytes] | None:
        size = len(self._buffer)
        lines = self._buffer.maybe_extract_lines()
        if size - (0 if lines is None else len(self._buffer)) > MAX_HEAD:
            raise TooLarge
        return None if lines is None else list(map(bytes, lines))

    def _read_body(self) -> bytes | End | Broken | None:
        try:
            part = self._body(self._buffer)
        except (h11.ProtocolError, ValueError):
            return self._broken("the chunked body is not valid")
        if isinstance(part, h11.Data):
            return bytes(part.data)
        if part is None:
            too_large = len(self._buffer) > MAX_HEAD
            return (
                self._broken("a chunk's size or the trailers are too long") if too_large else None
            )
        self._received, self._read = True, self._wait
        self._advance()
        return End(part.headers.raw_items())

    def _broken(self, reason: str) -> Broken:
        raise NotImplementedError

    def _advance(self) -> None:
        """Go on to the next message, if this exchange is over in both directions."""
        raise NotImplementedError
