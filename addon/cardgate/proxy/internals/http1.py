"""HTTP/1 connections, on mitmproxy's parsers.

Its own connection classes raise on trailers, take a 1xx for the final response, stall on an empty
line before a request, bound no head, and recurse once for each pipelined request.
"""

import re
from collections.abc import Callable
from time import monotonic
from typing import Any

import h11
from h2.errors import ErrorCodes
from h11._receivebuffer import ReceiveBuffer
from mitmproxy import http
from mitmproxy.connection import Connection
from mitmproxy.net.http import http1 as syntax
from mitmproxy.net.http.validate import validate_headers
from mitmproxy.proxy import commands
from mitmproxy.proxy.layers.http._http1 import make_body_reader

from cardgate.gate.headers import without
from cardgate.model.http import Fields, Headers, fields_of
from cardgate.model.limits import MAX_BACKLOG, MAX_HEAD, PATIENCE
from cardgate.proxy import http1
from cardgate.proxy.engine import HEAD_TOO_LARGE, LINGER, protocol_error
from cardgate.proxy.internals.link import Link
from cardgate.proxy.internals.outbox import Outbox
from cardgate.proxy.internals.parts import (
    Broken,
    End,
    Head,
    Interim,
    Parts,
    RequestPart,
    ResponsePart,
)

_START_OF_REQUEST = re.compile(rb"[A-Za-z_-]{0,32}(?: |\Z)")
_EMPTY_LINES = re.compile(rb"[\r\n]*")
_LINE_BREAKS = re.compile(rb"[\0\r\n]+ ?")
_VERSIONS = (b"HTTP/1.1", b"HTTP/1.0")
_BAD_REQUEST = protocol_error(400, "the request is not valid HTTP/1.1")


class _TooLarge(ValueError):
    pass


def _persists(version: bytes, fields: Fields) -> bool:
    options = fields.get(b"connection", b"").lower()
    return b"close" not in options and (version == b"HTTP/1.1" or b"keep-alive" in options)


def _is_chunked(fields: Fields) -> bool:
    return fields.get(b"transfer-encoding", b"").lower().endswith(b"chunked")


class _Http1[P]:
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
            raise _TooLarge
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


class ClientHttp1(_Http1[RequestPart]):
    def __init__(
        self, connection: Connection, outbox: Outbox, link: Link, on_foreign: Callable[[], None]
    ) -> None:
        super().__init__(connection, outbox)
        self._link, self._on_foreign = link, on_foreign
        self._read = self._read_head
        self._method, self._version = b"", b"HTTP/1.1"
        self._released = True
        self.resumable = False
        """Whether `receive` has more to give with no more data."""

    @property
    def unread(self) -> bytes:
        return bytes(self._buffer)

    @property
    def overfed(self) -> bool:
        return len(self._buffer) > MAX_BACKLOG

    def closed(self) -> Parts[RequestPart]:
        self.close()
        yield self.stream_id, Broken("the client hung up", ErrorCodes.CANCEL)

    def interim(self, stream_id: int, status: int, headers: Headers) -> None:
        if self._version == b"HTTP/1.1":  # RFC 9110 15.2
            self._write(http1.head(b"HTTP/1.1 %d %b" % (status, http1.reason(status)), headers))

    def head(self, stream_id: int, response: http.Response, last: bool) -> None:
        data, headers = response.data, list(response.headers.fields)
        fields, status = fields_of(headers), data.status_code
        bodiless = self._method == b"HEAD" or status in (101, 204, 304)
        self._chunked = not bodiless and _is_chunked(fields)
        if self._chunked and self._version == b"HTTP/1.0":
            self._chunked, headers = False, without(headers, (b"transfer-encoding",))
        self._persistent = (
            self._persistent
            and (bodiless or self._chunked or b"content-length" in fields)
            and _persists(min(self._version, data.http_version), fields)
        )
        self._write(http1.head(b"%b %d %b" % (data.http_version, status, data.reason), headers))
        if status == 101:
            self._read, self.resumable = self._take, True

    def reset(self, stream_id: int, code: int) -> None:
        self._persistent = False

    def release(self, stream_id: int) -> None:
        self._released = True
        self._advance()

    def _advance(self) -> None:
        if self._released and not self._persistent:
            self._hang_up()
        elif self._released and self._received:
            self._read, self.resumable = self._read_head, bool(self._buffer)

    def _hang_up(self) -> None:
        if self._received and not self._buffer:
            return self.close()
        # Closing on unread bytes would reset the connection, and destroy the answer.
        self._read, self._link.due = self._discard, monotonic() + LINGER
        self._outbox.put(commands.CloseTcpConnection(self.connection, half_close=True))

    def _discard(self) -> None:
        self._take()

    def _broken(self, reason: str) -> Broken:
        self._read, self._persistent = self._discard, False
        self._advance()
        return Broken(reason)

    def _read_head(self) -> Head[http.Request] | None:
        buffer = self._buffer
        if (blank := _EMPTY_LINES.match(buffer._data)) and blank.end():  # RFC 9112 2.2
            buffer.maybe_extract_at_most(blank.end())
        if not buffer:
            return None
        self._received = False
        try:
            if not _START_OF_REQUEST.match(buffer._data):
                self._on_foreign()
                self.close()
            elif lines := self._lines():
                return self._begin(syntax.read_request_head(lines))
            else:
                self._link.due = self._link.due or monotonic() + PATIENCE
        except ValueError as error:
            too_large = isinstance(error, _TooLarge)
            self._write(http1.whole(HEAD_TOO_LARGE if too_large else _BAD_REQUEST))
            self._hang_up()
        return None

    def _begin(self, request: http.Request) -> Head[http.Request]:
        data, size = request.data, syntax.expected_http_body_size(request)
        if data.http_version not in _VERSIONS or (data.method == b"CONNECT" and size != 0):
            raise ValueError
        self.stream_id += 1
        self._method, self._version = data.method, data.http_version
        self._persistent = _persists(self._version, fields_of(list(request.headers.fields)))
        self._body, self._read = make_body_reader(size), self._read_body
        self._released, self._link.due = False, None
        return Head(request, size == 0)


class ServerHttp1(_Http1[ResponsePart]):
    def __init__(self, connection: Connection, outbox: Outbox) -> None:
        super().__init__(connection, outbox)
        self._read = self._read_unasked
        self._request: http.Request | None = None
        self._sent = self._stale = False

    @property
    def idle(self) -> bool:
        return self._request is None

    @property
    def available(self) -> bool:
        return self.open and self._request is None

    def closed(self, cleanly: bool) -> Parts[ResponsePart]:
        self.close()
        if self._request is None:
            return
        at_its_end = isinstance(self._body, h11._readers.Http10Reader) and not self._received
        if cleanly and at_its_end:
            yield self.stream_id, End([])
        # A kept-alive connection was closed just as it was used. Seeing the same, the client
        # applies its own rules for trying again.
        code = ErrorCodes.INTERNAL_ERROR if self._stale else None
        yield self.stream_id, Broken("the connection was closed", code)

    def head(self, stream_id: int, request: http.Request, last: bool) -> None:
        data, headers = request.data, list(request.headers.fields)
        fields = fields_of(headers)
        self.stream_id, self._request, self._read = stream_id, request, self._read_head
        self._stale, self._sent, self._received, self._body = self._received, False, False, None
        self._chunked, self._persistent = _is_chunked(fields), _persists(data.http_version, fields)
        self._write(http1.head(b"%b %b %b" % (data.method, data.path, data.http_version), headers))

    def end(self, stream_id: int, trailers: Headers) -> None:
        super().end(stream_id, trailers)
        self._sent = True
        self._advance()

    def release(self, stream_id: int) -> None:
        if self._request and stream_id == self.stream_id:
            self.close()

    def _advance(self) -> None:
        if self._sent and self._received:
            self._request = None
            if self._buffer or not self._persistent:
                self.close()

    def _broken(self, reason: str) -> Broken:
        self.close()
        return Broken(reason)

    def _read_unasked(self) -> None:
        """Such bytes must never pass for the response to a later request."""
        if self._buffer:
            self.close()

    def _read_body(self) -> bytes | End | Broken | None:
        part = super()._read_body()
        if self._received:
            self._read = self._read_unasked
        return part

    def _read_head(self) -> ResponsePart | None:
        assert self._request
        self._stale = self._stale and not self._buffer
        try:
            while (lines := self._lines()) == []:
                pass
            if lines is None:
                return None
            response = _response_of(lines)
            size = syntax.expected_http_body_size(self._request, response)
        except ValueError:
            return self._broken("its response is not valid HTTP/1.1")
        status, headers = response.data.status_code, list(response.headers.fields)
        if status == 101:
            self._read, self._chunked = self._take, False
        elif status < 200:
            return Interim(status, headers)
        else:
            self._body, self._read = make_body_reader(size), self._read_body
            self._persistent &= _persists(response.data.http_version, fields_of(headers))
        return Head(response, size == 0)


def _response_of(lines: list[bytes]) -> http.Response:
    response = syntax.read_response_head(lines)
    data, headers = response.data, response.headers
    if data.http_version not in _VERSIONS or not 100 <= data.status_code <= 999:
        raise ValueError
    if data.status_code == 204:  # Real servers send this, and their clients ignore it.
        headers.pop("transfer-encoding", None)
    validate_headers(response)
    # A client might read what follows a folded line or a bare CR as a tag (RFC 9110 5.5).
    data.reason = _LINE_BREAKS.sub(b" ", data.reason)
    headers.fields = tuple((name, _LINE_BREAKS.sub(b" ", value)) for name, value in headers.fields)
    return response
