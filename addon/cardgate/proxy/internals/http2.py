"""HTTP/2 connections, on mitmproxy's state machine.

Its own connection classes keep an entry for each stream that they ever had, lose the code of a
reset, drop 1xx responses, and ping a quiet gRPC server until it hangs up.
"""

from collections.abc import Callable
from time import monotonic, time
from typing import Any

import h2.exceptions
from h2 import events
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame
from mitmproxy import http
from mitmproxy.connection import Connection
from mitmproxy.proxy import commands
from mitmproxy.proxy.layers.http._http2 import parse_h2_request_headers, parse_h2_response_headers

from cardgate.model.http import Headers, fields_of
from cardgate.model.limits import PATIENCE
from cardgate.proxy.internals.link import Link
from cardgate.proxy.internals.outbox import Outbox
from cardgate.proxy.internals.parts import (
    Broken,
    End,
    Head,
    Interim,
    Outgoing,
    Parts,
    RequestPart,
    ResponsePart,
)
from cardgate.proxy.internals.windows import Paced

_LAST_STREAM = 2**31 - 1
_HTTP1_ONLY = frozenset(
    {b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding", b"upgrade", b"host"}
)


def _fit(headers: Headers) -> Headers:
    """RFC 9113 8.2. `:authority` stands for Host."""
    return [(low, value) for name, value in headers if (low := name.lower()) not in _HTTP1_ONLY]


class _Http2[P]:
    def __init__(self, connection: Connection, outbox: Outbox, client_side: bool) -> None:
        self.connection, self._outbox = connection, outbox
        self.open = True
        self._h2 = Paced(client_side)
        self._ids: dict[int, int] = {}
        """For each stream in use here, its number on the client's connection."""
        self._numbers: dict[int, int] = {}
        """The reverse."""
        self._flush()

    def receive(self, data: bytes) -> Parts[P | bytes | End | Broken]:
        if not self.open:
            return
        try:
            received: list[Any] = self._h2.receive_data(data)
        except (h2.exceptions.ProtocolError, ValueError, IndexError):
            received = [events.ConnectionTerminated()]
        if self._h2.overfed:
            received = [events.ConnectionTerminated()]
        self._flush()
        trailers: dict[int, Headers] = {}
        for event in received:
            part: P | bytes | End | Broken | None = None
            match event:
                case events.DataReceived():
                    self._h2.owed[event.stream_id] += event.flow_controlled_length
                    part = event.data or None
                case events.StreamEnded():
                    part = End(trailers.pop(event.stream_id, []))
                case events.TrailersReceived():
                    trailers[event.stream_id] = list(event.headers)
                case events.StreamReset():
                    self._h2.stream_trailers.pop(event.stream_id, None)
                    # Whatever the peer says, a message cut short must not look whole.
                    part = Broken("it was reset", event.error_code or ErrorCodes.INTERNAL_ERROR)
                case events.ConnectionTerminated():
                    yield from self.closed()
                    return
                case _:
                    part = self._other(event)
            if part is not None and (stream_id := self._ids.get(event.stream_id)):
                yield stream_id, part

    def closed(self, cleanly: bool = False) -> Parts[Broken]:
        self.close()
        code = None if self._h2.config.client_side else ErrorCodes.CANCEL
        for stream_id in list(self._numbers):
            yield stream_id, Broken("the connection was closed, or is not valid HTTP/2", code)

    def data(self, stream_id: int, data: bytes) -> None:
        if number := self._writable(stream_id):
            self._h2.send_data(number, data)
            self._flush()

    def end(self, stream_id: int, trailers: Headers) -> None:
        if number := self._writable(stream_id):
            if trailers := _fit(trailers):
                self._h2.send_trailers(number, trailers)
            else:
                self._h2.end_stream(number)
            self._flush()

    def reset(self, stream_id: int, code: int) -> None:
        self._h2.cancel(self._numbers.get(stream_id, 0), code)
        self._flush()

    def release(self, stream_id: int) -> None:
        number = self._numbers.pop(stream_id, 0)
        self._ids.pop(number, None)
        self._h2.wide.discard(number)

    def is_full(self, stream_id: int) -> bool:
        waiting = self._h2.stream_buffers.get(self._numbers.get(stream_id, 0))
        return bool(waiting) or self._outbox.is_full(self.connection)

    def repay(self, congested: Callable[[int], bool]) -> None:
        """Open the windows of the streams whose data has moved on."""
        if self.open and (owed := self._h2.owed):
            for number in [n for n in owed if not congested(self._ids.get(n, 0))]:
                self._h2.repay(number, in_use=number in self._ids)
            self._flush()

    def close(self) -> None:
        if self.open:
            self.open = False
            self._outbox.put(commands.CloseConnection(self.connection))

    def _other(self, event: events.Event) -> P | Broken | None:
        raise NotImplementedError

    def _writable(self, stream_id: int) -> int:
        number = self._numbers.get(stream_id, 0)
        return number if self.open and self._h2.can_send(number) else 0

    def _flush(self) -> None:
        self._outbox.write(self.connection, self._h2.data_to_send())


class ClientHttp2(_Http2[RequestPart]):
    def __init__(self, connection: Connection, outbox: Outbox, link: Link) -> None:
        super().__init__(connection, outbox, client_side=False)
        self._link, link.due = link, None
        self._dismissed = False

    def receive(self, data: bytes) -> Parts[RequestPart]:
        link, latest = self._link, self._h2.highest_inbound_stream_id
        yield from super().receive(data)
        if not self._h2.in_head:
            link.due = None
        elif link.due is None or latest != self._h2.highest_inbound_stream_id:
            link.due = monotonic() + PATIENCE

    @property
    def has_unsent(self) -> bool:
        return any(self._h2.stream_buffers.values())

    def interim(self, stream_id: int, status: int, headers: Headers) -> None:
        self._respond(stream_id, status, headers, False)

    def head(self, stream_id: int, response: http.Response, last: bool) -> None:
        self._respond(stream_id, response.data.status_code, list(response.headers.fields), last)

    def dismiss(self) -> None:
        """Ask the client to open no more streams here. Those on their way are still served."""
        if not self._dismissed:
            self._dismissed = True
            frame = GoAwayFrame(0, last_stream_id=_LAST_STREAM)
            self._outbox.write(self.connection, frame.serialize())

    def _respond(self, stream_id: int, status: int, headers: Headers, last: bool) -> None:
        if number := self._writable(stream_id):
            self._h2.send_headers(number, [(b":status", b"%d" % status), *_fit(headers)], last)
            self._flush()

    def _other(self, event: events.Event) -> RequestPart | None:
        if not isinstance(event, events.RequestReceived):
            return None
        number = event.stream_id
        try:
            *line, headers = parse_h2_request_headers(event.headers)
        except ValueError:
            self._h2.cancel(number, ErrorCodes.PROTOCOL_ERROR)
            self._flush()
            return None
        self._ids[number] = self._numbers[number] = number
        request = http.Request(*line, b"HTTP/2.0", headers, None, None, time(), None)  # type: ignore[call-arg,arg-type]
        return Head(request, event.stream_ended is not None)


class ServerHttp2(_Http2[ResponsePart]):
    def __init__(self, connection: Connection, outbox: Outbox) -> None:
        super().__init__(connection, outbox, client_side=True)
        self.greeted = False
        """Whether the server has said how many streams it takes."""

    @property
    def idle(self) -> bool:
        return not self._ids

    @property
    def available(self) -> bool:
        h2 = self._h2
        return (
            self.open
            and self.greeted
            and not h2.leaving
            and h2.highest_outbound_stream_id < _LAST_STREAM
            and len(self._ids) < h2.remote_settings.max_concurrent_streams
        )

    def head(self, stream_id: int, head: Outgoing, last: bool) -> None:
        method, scheme, target, _, headers = head
        number = self._h2.get_next_available_stream_id()
        self._ids[number], self._numbers[stream_id] = stream_id, number
        line = [(b":method", method), (b":scheme", scheme), (b":path", target)]
        line.append((b":authority", fields_of(headers)[b"host"]))
        self._h2.send_headers(number, line + _fit(headers), last)
        self._flush()

    def release(self, stream_id: int) -> None:
        self.reset(stream_id, ErrorCodes.CANCEL)
        super().release(stream_id)
        if self._h2.leaving and self.idle:
            self.close()

    def _other(self, event: events.Event) -> ResponsePart | None:
        if isinstance(event, events.RemoteSettingsChanged):
            self.greeted = True
        if not isinstance(event, events.ResponseReceived | events.InformationalResponseReceived):
            return None
        try:
            status, headers = parse_h2_response_headers(event.headers)
            is_final = isinstance(event, events.ResponseReceived)
            if status not in (range(200, 1000) if is_final else range(100, 200)) or status == 101:
                raise ValueError
        except ValueError:
            return Broken("its response is not valid HTTP/2")
        if isinstance(event, events.InformationalResponseReceived):
            return Interim(status, list(headers.fields))
        response = http.Response(b"HTTP/2.0", status, b"", headers, None, None, time(), None)
        return Head(response, event.stream_ended is not None)
