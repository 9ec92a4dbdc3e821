"""The relay's connection to a server: it parses responses and passes on their parts."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

import httptools

from cardgate.gate import Route
from cardgate.model.http import Headers, fields_of
from cardgate.model.limits import MAX_HEAD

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
        self.chunked = False
        self.headers: Headers = []
        """Of the response; once that head is passed on, its trailers."""
        self._relay = relay
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._heads: list[tuple[int, bytes, Headers]] = []
        self._final: Headers | None = None
        self._reason = b""
        self._awaited = self._complete = self._bodiless = self._reused = False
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
        self._final, self._overhead, self.chunked, self.headers = None, 0, False, []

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
        if self._final is not None and exc is None and _ends_with_connection(self._final):
            self._relay.on_response([], b"", True)
        elif self._reused:
            # The server closed a kept-alive connection just as it was used. Seeing the same,
            # the client applies its own rules for trying again.
            self._relay.on_failure(None)
        else:
            self._relay.on_failure(exc if isinstance(exc, OSError) else OSError())

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._complete:
            self.headers.append((name, value))

    def on_headers_complete(self) -> None:
        parser = self._parser
        status = parser.get_status_code()
        if self._complete or status == 101 or status < 100:
            raise ValueError("a response that nobody asked for")
        version = parser.get_http_version().encode()
        self._heads.append(
            (status, b"HTTP/%b %d %b" % (version, status, self._reason), self.headers)
        )
        if status >= 200:
            self._final, self._complete = self.headers, self._bodiless
            self.keep_alive = parser.should_keep_alive() or (
                # The parser does not know of the HEAD, and may expect a body that a close ends.
                self._bodiless
                and version == b"1.1"
                and b"close" not in fields_of(self.headers).get(b"connection", b"").lower()
            )
        self._reason, self.headers = b"", []

    def on_chunk_header(self) -> None:
        self.chunked = not self._bodiless

    def on_message_complete(self) -> None:
        self._complete, self.answered_at = self._final is not None, monotonic()


def _ends_with_connection(headers: Headers) -> bool:
    fields = fields_of(headers)
    coding = fields.get(b"transfer-encoding", b"").lower()
    return b"content-length" not in fields and b"chunked" not in coding
