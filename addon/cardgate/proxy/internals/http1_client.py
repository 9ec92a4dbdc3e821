"""HTTP/1 towards a client: one request at a time, however many it has sent."""

import re
from collections.abc import Callable
from time import monotonic

from h2.errors import ErrorCodes
from mitmproxy import http
from mitmproxy.connection import Connection
from mitmproxy.net.http import http1 as syntax
from mitmproxy.proxy import commands
from mitmproxy.proxy.layers.http._http1 import make_body_reader

from cardgate.gate.headers import without
from cardgate.model.http import Headers, fields_of
from cardgate.model.limits import MAX_BACKLOG, PATIENCE
from cardgate.proxy import http1
from cardgate.proxy.engine import BAD_REQUEST, HEAD_TOO_LARGE, LINGER
from cardgate.proxy.internals.http1 import VERSIONS, Http1, TooLarge, is_chunked
from cardgate.proxy.internals.link import Link
from cardgate.proxy.internals.outbox import Outbox
from cardgate.proxy.internals.parts import Broken, Head, Parts, RequestPart

_START_OF_REQUEST = re.compile(rb"[A-Za-z_-]{0,32}(?: |\Z)")
_EMPTY_LINES = re.compile(rb"[\r\n]*")


class ClientHttp1(Http1[RequestPart]):
    def __init__(
        self, connection: Connection, outbox: Outbox, link: Link, on_foreign: Callable[[], None]
    ) -> None:
        super().__init__(connection, outbox)
        self._link, self._on_foreign = link, on_foreign
        self._read = self._read_head
        self._method, self._version = b"", b"HTTP/1.1"
        self._released = True
        self._until_close = False
        """A body is under way that only the connection's end delimits."""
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
        self._chunked = not bodiless and is_chunked(fields)
        if self._chunked and self._version == b"HTTP/1.0":
            self._chunked, headers = False, without(headers, (b"transfer-encoding",))
        self._persistent &= http1.persists(min(self._version, data.http_version), fields)
        if not (bodiless or self._chunked or b"content-length" in fields):
            self._persistent, self._until_close = False, True
            self._link.reset_on_abort(True)
        self._write(http1.head(b"%b %d %b" % (data.http_version, status, data.reason), headers))
        if status == 101:
            self._read, self.resumable = self._take, True

    def end(self, stream_id: int, trailers: Headers) -> None:
        super().end(stream_id, trailers)
        if self._until_close:
            self._until_close = False
            self._link.reset_on_abort(False)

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
        self._read, self._link.due = self._discard, monotonic()
        if self.open and not self._until_close:
            self._link.due += LINGER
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
            too_large = isinstance(error, TooLarge)
            self._write(http1.whole(HEAD_TOO_LARGE if too_large else BAD_REQUEST))
            self._hang_up()
        return None

    def _begin(self, request: http.Request) -> Head[http.Request]:
        data, size = request.data, syntax.expected_http_body_size(request)
        if data.http_version not in VERSIONS or (data.method == b"CONNECT" and size != 0):
            raise ValueError
        self.stream_id += 1
        self._method, self._version = data.method, data.http_version
        self._persistent = http1.persists(self._version, fields_of(list(request.headers.fields)))
        self._body, self._read = make_body_reader(size), self._read_body
        self._released, self._link.due = False, None
        return Head(request, size == 0)
