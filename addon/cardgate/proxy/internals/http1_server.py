"""HTTP/1 towards a server."""

import re

from h2.errors import ErrorCodes
from h11._readers import Http10Reader
from mitmproxy import http
from mitmproxy.connection import Connection
from mitmproxy.net.http import http1 as syntax
from mitmproxy.net.http.validate import validate_headers
from mitmproxy.proxy.layers.http._http1 import make_body_reader

from cardgate.model.http import Headers, fields_of
from cardgate.proxy import http1
from cardgate.proxy.internals.http1 import VERSIONS, Http1, is_chunked
from cardgate.proxy.internals.outbox import Outbox
from cardgate.proxy.internals.parts import (
    Broken,
    End,
    Head,
    Interim,
    Outgoing,
    Parts,
    ResponsePart,
)

_LINE_BREAKS = re.compile(rb"[\0\r\n]+ ?")
_GET = http.Request.make("GET", "http://localhost/")
"""Only a HEAD changes how its response is framed."""


class ServerHttp1(Http1[ResponsePart]):
    def __init__(self, connection: Connection, outbox: Outbox) -> None:
        super().__init__(connection, outbox)
        self._read = self._read_unasked
        self._method: bytes | None = None
        """Of the request under way."""
        self._sent = self._stale = False

    @property
    def idle(self) -> bool:
        return self._method is None

    @property
    def available(self) -> bool:
        return self.open and self._method is None

    def closed(self, cleanly: bool) -> Parts[ResponsePart]:
        self.close()
        if self._method is None:
            return
        at_its_end = isinstance(self._body, Http10Reader) and not self._received
        if cleanly and at_its_end:
            yield self.stream_id, End([])
        # A kept-alive connection was closed just as it was used. Seeing the same, the client
        # applies its own rules for trying again.
        code = ErrorCodes.INTERNAL_ERROR if self._stale else None
        yield self.stream_id, Broken("the connection was closed", code)

    def head(self, stream_id: int, head: Outgoing, last: bool) -> None:
        method, _, target, version, headers = head
        fields = fields_of(headers)
        self.stream_id, self._method, self._read = stream_id, method, self._read_head
        self._stale, self._sent, self._received, self._body = self._received, False, False, None
        self._chunked, self._persistent = is_chunked(fields), http1.persists(version, fields)
        self._write(http1.head(b"%b %b %b" % (method, target, version), headers))

    def end(self, stream_id: int, trailers: Headers) -> None:
        super().end(stream_id, trailers)
        self._sent = True
        self._advance()

    def release(self, stream_id: int) -> None:
        if self._method and stream_id == self.stream_id:
            self.close()

    def _advance(self) -> None:
        if self._sent and self._received:
            self._method = None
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
        self._stale = self._stale and not self._buffer
        try:
            while (lines := self._lines()) == []:
                pass
            if lines is None:
                return None
            response = _response_of(lines)
            size = 0 if self._method == b"HEAD" else syntax.expected_http_body_size(_GET, response)
        except ValueError:
            return self._broken("its response is not valid HTTP/1.1")
        status, headers = response.data.status_code, list(response.headers.fields)
        if status == 101:
            self._read, self._chunked = self._take, False
        elif status < 200:
            return Interim(status, headers)
        else:
            self._body, self._read = make_body_reader(size), self._read_body
            self._persistent &= http1.persists(response.data.http_version, fields_of(headers))
        return Head(response, size == 0)


def _response_of(lines: list[bytes]) -> http.Response:
    response = syntax.read_response_head(lines)
    data, headers = response.data, response.headers
    if data.http_version not in VERSIONS or not 100 <= data.status_code <= 999:
        raise ValueError
    if data.status_code == 204:  # Real servers send this, and their clients ignore it.
        headers.pop("transfer-encoding", None)
    validate_headers(response)
    if data.status_code < 200:
        http1.check_interim(fields_of(list(headers.fields)))
    # A client might read what follows a folded line or a bare CR as a tag (RFC 9110 5.5).
    data.reason = _LINE_BREAKS.sub(b" ", data.reason)
    headers.fields = tuple((name, _LINE_BREAKS.sub(b" ", value)) for name, value in headers.fields)
    return response
