"""The relay's connection to a server: it parses responses and passes on their parts."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

import httptools

from cardgate.gate import Route
from cardgate.model.http import Headers, fields_of
from cardgate.model.limits import MAX_HEAD
from cardgate.proxy import http1
from cardgate.proxy.transports import is_gone

if TYPE_CHECKING:
    from cardgate.proxy.relay.client import Relay


class Upstream(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, relay: "Relay", route: Route) -> None:
        self.route = route
        self.writable = True
        self.open = True
        self.keep_alive = True
        self.shareable = True
        self.answered_at = 0.0
        self.chunked = self.until_close = False
        self.headers: Headers = []
        """Of the response; once that head is passed on, its trailers."""
        self._relay = relay
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._heads: list[tuple[int, bytes, Headers]] = []
        self._reason = b""
        self._awaited = self._final = self._complete = False
        self._bodiless = self._reused = self._sending = False
        self._overhead = 0
        self._parser = self._new_parser()

    def _new_parser(self) -> httptools.HttpResponseParser:
        parser = httptools.HttpResponseParser(self)
        # Clients accept these from old servers. They do no harm, as we write each message anew.
        parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        return parser

    def expect(self, relay: "Relay", method: bytes, shareable: bool) -> None:
        """A request is about to be written."""
        self._relay, self.shareable = relay, self.shareable and shareable
        if self._bodiless:
            self._parser = self._new_parser()  # The old one still waits for the body of a HEAD.
        self._reused = self._complete
        self._awaited, self._complete, self._bodiless = True, False, method == b"HEAD"
        self._final = self._sending = self.chunked = False
        self._overhead, self.headers = 0, []

    def send(self, data: bytes) -> None:
        """A server may answer and hang up in mid-upload. The rest is then dropped."""
        transport = self.transport
        if self.open and not (is_gone(transport) if self._sending else transport.is_closing()):
            transport.write(data)
        self._sending = True

    def close(self) -> None:
        self.open = self._awaited = False
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = transport  # type: ignore[assignment]

    def pause_writing(self) -> None:
        self.writable = False

    def resume_writing(self) -> None:
        self.writable = True
        self._relay.advance()

    def data_received(self, data: bytes) -> None:
        if not self._awaited:
            return self.close()
        self._reused = False
        failed = False
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            failed = True
        body = b"".join(self._body)
        self._body.clear()
        if self._bodiless and body:
            body, failed = b"", True
        # The parser keeps an unfinished header or trailer, however long it grows.
        self._overhead = 0 if body else self._overhead + len(data)
        failed = failed or (self._overhead > MAX_HEAD and not self._complete)
        self.keep_alive = self.keep_alive and not failed
        heads, self._heads = self._heads, []
        self._awaited = not self._complete
        self._relay.on_response(heads, body, self._complete)
        if failed and self._awaited:
            self._relay.on_failure(OSError("its response is not valid HTTP/1.1"))

    def connection_lost(self, exc: Exception | None) -> None:
        self.open = self.keep_alive = False
        self.writable = True
        del self._parser  # A cycle, which would keep the TLS buffers until a full collection.
        if not self._awaited:
            return self._relay.advance()
        self._awaited = False
        if self.until_close and exc is None:
            self._relay.on_response([], b"", True)
        elif self._reused:
            # The server closed a kept-alive connection just as it was used. Seeing the same,
            # the client applies its own rules for trying again.
            self._relay.on_failure(None)
        else:
            self._relay.on_failure(exc if isinstance(exc, OSError) else OSError())

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a response that nobody asked for")

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        parser = self._parser
        status = parser.get_status_code()
        version = b"HTTP/" + parser.get_http_version().encode()
        if status >= 200:
            if not parser.should_keep_alive():
                self._may_close(version, status)
            self._final, self._complete = True, self._bodiless
        elif status == 101 or status < 100:
            raise ValueError("a response that nobody asked for")
        else:
            http1.check_interim(fields_of(self.headers))
        self._heads.append((status, b"%b %d %b" % (version, status, self._reason), self.headers))
        self._reason, self.headers = b"", []

    def _may_close(self, version: bytes, status: int) -> None:
        fields = fields_of(self.headers)
        coding = fields.get(b"transfer-encoding", b"identity").strip(b" ").lower()
        if coding not in (b"identity", b"chunked"):
            # We would pass on as they are bytes that a client may read as chunks, and beyond.
            raise ValueError("a body that can be framed in two ways")
        # The parser does not know of a HEAD, and may expect a body that a close ends.
        self.keep_alive = self._bodiless and http1.persists(version, fields)
        has_body = not self._bodiless and status not in (204, 304)
        self.until_close = has_body and coding != b"chunked" and b"content-length" not in fields

    def on_chunk_header(self) -> None:
        self.chunked = not self._bodiless

    def on_message_complete(self) -> None:
        self._complete, self.answered_at = self._final, monotonic()
