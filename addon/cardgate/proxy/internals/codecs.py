"""mitmproxy's HTTP/1 and HTTP/2 codecs, with the limits and flow control that they lack."""

import re
from collections import defaultdict
from collections.abc import Callable
from time import monotonic
from typing import Any

import h2.config
import h2.errors
import h2.events
import h11
import hyperframe.frame
from mitmproxy.http import Headers
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.http._http1 import Http1Client, Http1Connection, Http1Server
from mitmproxy.proxy.layers.http._http2 import Http2Client, Http2Connection, Http2Server
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection

from cardgate.model.limits import MAX_BACKLOG, MAX_HEAD, MAX_STREAMS, PATIENCE
from cardgate.proxy import http1
from cardgate.proxy.engine import HEAD_TOO_LARGE, LINGER
from cardgate.proxy.internals.link import Commands, Link

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_START_OF_REQUEST = re.compile(rb"[A-Za-z_-]{0,32}(?: |\Z)")
_INTERIM = re.compile(rb"HTTP/1\.[01] 1(?!01)\d\d")
_ENDS = (http_events.RequestEndOfMessage, http_events.ResponseEndOfMessage)
_TRAILERS = (http_events.RequestTrailers, http_events.ResponseTrailers)


class _Http1(Http1Connection):
    """Adds trailers, on which mitmproxy's HTTP/1 raises."""

    ReceiveTrailers: type[http_events.RequestTrailers | http_events.ResponseTrailers]
    _trailers: Headers | None = None

    def buffered(self, stream_id: int) -> bool:
        return False

    def forget(self, stream_id: int) -> None:
        pass

    def _peek(self) -> bytes:
        return bytes(self.buf._data[: MAX_HEAD + 1])

    def read_body(self, event: events.Event) -> Commands:
        assert self.stream_id is not None
        reader: Any = self.body_reader
        received: list[Headers] = []

        def read(buffer: Any) -> Any:
            part = reader(buffer)
            if part is None and len(buffer) > MAX_HEAD:
                raise h11.RemoteProtocolError("a chunk's size line or the trailers are too large")
            if isinstance(part, h11.EndOfMessage):
                self.body_reader = reader
                if part.headers:
                    received.append(Headers(part.headers.raw_items()))
                    return h11.EndOfMessage()
            return part

        read.read_eof = reader.read_eof  # type: ignore[attr-defined]
        self.body_reader = read  # type: ignore[assignment]
        for command in super().read_body(event):
            if received:
                yield ReceiveHttp(self.ReceiveTrailers(self.stream_id, received.pop()))
            yield command
        if self.body_reader is read:
            self.body_reader = reader

    def _handle_event(self, event: events.Event) -> Commands:
        if isinstance(event, _TRAILERS):
            self._trailers = event.trailers
        elif isinstance(event, _ENDS):
            yield from self._end(event)
        elif self.state != self.done or isinstance(event, HttpEvent):
            yield from super()._handle_event(event)
        elif isinstance(event, events.ConnectionClosed):
            yield commands.CloseConnection(self.conn)

    def _end(self, event: HttpEvent) -> Commands:
        trailers, self._trailers = self._trailers, None
        bodiless = (
            isinstance(self, Http1Server) and self.response and self.response.status_code == 304
        )
        for command in self.send(event):
            if isinstance(command, commands.SendData) and command.data == http1.last_chunk([]):
                if bodiless:
                    continue
                command.data = http1.last_chunk(list(trailers.fields) if trailers else [])
            yield command


class ClientHttp1(_Http1, Http1Server):
    """Faces a client."""

    ReceiveTrailers = http_events.RequestTrailers

    def __init__(self, context: Context, link: Link, on_foreign: Callable[[], None]) -> None:
        super().__init__(context)
        self._link = link
        self._on_foreign = on_foreign

    def read_headers(self, event: events.ConnectionEvent) -> Commands:
        if not isinstance(event, events.DataReceived):
            yield commands.CloseConnection(self.conn)
            return
        # mitmproxy stalls on the empty lines that RFC 9112 2.2 allows before a request.
        start = self._peek()
        head = start.lstrip(b"\r\n")
        if blank := len(start) - len(head):
            self.buf.maybe_extract_at_most(blank)
            head = self._peek()
        if not _START_OF_REQUEST.match(head):
            self._on_foreign()
            self.state = self.done
            yield commands.CloseConnection(self.conn)
        elif _END_OF_HEAD.search(head, 0, MAX_HEAD):
            self._link.due = None
            yield from super().read_headers(event)
        elif len(head) > MAX_HEAD:
            self.state = self.done
            self._link.due = monotonic() + LINGER
            yield commands.SendData(self.conn, http1.whole(HEAD_TOO_LARGE))
        elif head and self._link.due is None:
            self._link.due = monotonic() + PATIENCE


class ServerHttp1(_Http1, Http1Client):
    """Faces a server."""

    ReceiveTrailers = http_events.ResponseTrailers

    @property
    def available(self) -> bool:
        return self.stream_id is None

    def read_headers(self, event: events.ConnectionEvent) -> Commands:
        while isinstance(event, events.DataReceived) and self.stream_id:
            head = self._peek()
            end = _END_OF_HEAD.search(head, 0, MAX_HEAD)
            if end is None and len(head) > MAX_HEAD:
                self.state = self.done
                message = "the response's headers are too large"
                error = http_events.ErrorCode.GENERIC_SERVER_ERROR
                yield ReceiveHttp(http_events.ResponseProtocolError(self.stream_id, message, error))
                return
            if end is None or not _INTERIM.match(head):
                break
            # mitmproxy would take a 1xx for the final response.
            self.buf.maybe_extract_at_most(end.end())
        yield from super().read_headers(event)


class _Paced(BufferedH2Connection):
    """Grants a stream more window only once its data has moved on."""

    def __init__(self, config: h2.config.H2Configuration) -> None:
        super().__init__(config)
        self.local_settings.initial_window_size = 2 * MAX_BACKLOG
        self.local_settings.max_concurrent_streams = MAX_STREAMS
        self.local_settings.enable_push = 0
        self.local_settings.acknowledge()
        self.owed: defaultdict[int, int] = defaultdict(int)
        self.leaving = False

    def acknowledge_received_data(self, acknowledged_size: int, stream_id: int) -> None:
        self.owed[stream_id] += acknowledged_size

    def repay(self, stream_id: int) -> None:
        super().acknowledge_received_data(self.owed.pop(stream_id), stream_id)

    def _receive_goaway_frame(self, frame: hyperframe.frame.GoAwayFrame) -> Any:
        """h2 ends all streams on GOAWAY, where RFC 9113 6.8 lets the accepted ones finish."""
        if frame.error_code:
            return super()._receive_goaway_frame(frame)
        self.leaving = True
        refused = [
            h2.events.StreamReset(stream_id=number, error_code=h2.errors.ErrorCodes.REFUSED_STREAM)
            for number, stream in self.streams.items()
            if self.config.client_side and number > frame.last_stream_id and stream.open
        ]
        return [], refused


class _Http2(Http2Connection):
    h2_conn: _Paced

    def _pace(self) -> None:
        self.h2_conf.validate_inbound_headers = True
        self.h2_conn = _Paced(self.h2_conf)

    def _stream_of(self, number: int) -> int:
        return number

    def repay(self, congested: Callable[[int], bool]) -> Commands:
        for number in list(self.h2_conn.owed):
            if not congested(self._stream_of(number)):
                self.h2_conn.repay(number)
        if data := self.h2_conn.data_to_send():
            yield commands.SendData(self.conn, data)


class ClientHttp2(_Http2, Http2Server):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pace()
        self._dismissed = False

    def buffered(self, stream_id: int) -> bool:
        return bool(self.h2_conn.stream_buffers.get(stream_id))

    def forget(self, stream_id: int) -> None:
        """mitmproxy keeps an entry for each stream that a connection ever had."""
        self.streams.pop(stream_id, None)

    def dismiss(self) -> Commands:
        """Ask the client to open no more streams here. Those on their way are still served."""
        if not self._dismissed:
            self._dismissed = True
            frame = hyperframe.frame.GoAwayFrame(0, last_stream_id=2**31 - 1)
            yield commands.SendData(self.conn, self.h2_conn.data_to_send() + frame.serialize())


class _StreamIds(dict[int, int]):
    def __missing__(self, number: int) -> int:
        return -1


class ServerHttp2(_Http2, Http2Client):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pace()
        self.their_stream_id = _StreamIds()

    @property
    def available(self) -> bool:
        return not self.h2_conn.leaving

    def _stream_of(self, number: int) -> int:
        return self.their_stream_id[number]

    def buffered(self, stream_id: int) -> bool:
        number = self.our_stream_id.get(stream_id, -1)
        return stream_id in self.stream_queue or bool(self.h2_conn.stream_buffers.get(number))

    def forget(self, stream_id: int) -> None:
        self.stream_queue.pop(stream_id, None)
        number = self.our_stream_id.pop(stream_id, -1)
        self.their_stream_id.pop(number, None)
        self.streams.pop(number, None)

    def _handle_event2(self, event: events.Event) -> Commands:
        for command in super()._handle_event2(event):
            # gRPC servers hang up on a client that keeps pinging a quiet connection.
            if not isinstance(command, commands.RequestWakeup):
                yield command


type ClientCodec = ClientHttp1 | ClientHttp2
type ServerCodec = ServerHttp1 | ServerHttp2
