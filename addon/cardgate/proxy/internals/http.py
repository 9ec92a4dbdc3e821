"""One client's HTTP connection: its streams, its connections to servers, and their pace."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from mitmproxy.connection import Connection, Server
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import http as stock
from mitmproxy.proxy.layers.http._events import ErrorCode, ResponseProtocolError

from cardgate.gate import Peer, Route
from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding
from cardgate.model.limits import MAX_BACKLOG, PATIENCE
from cardgate.proxy.internals.codecs import (
    ClientCodec,
    ClientHttp1,
    ClientHttp2,
    ServerCodec,
    ServerHttp1,
    ServerHttp2,
)
from cardgate.proxy.internals.link import Commands, Dial, Link, Nudge, Switch
from cardgate.proxy.internals.stream import GetServer, Stream

type FirstLayer = Callable[[Context, Link, Peer, Route | None], layer.Layer]

_NOT_HTTP = Finding(
    Code.DESTINATION_DENIED,
    "The client speaks neither HTTP nor TLS with HTTP inside, so it cannot be inspected. "
    "To let it through, add the host to other_traffic.passthrough.",
)


class _Gone(layer.Layer):
    def _handle_event(self, event: events.Event) -> Commands:
        yield from ()


class _Connections(dict[Connection, layer.Layer]):
    """Forgets closed connections, which mitmproxy keeps for as long as the client stays."""

    def __init__(self, context: Context) -> None:
        self._gone = _Gone(context.fork())

    def __missing__(self, connection: Connection) -> layer.Layer:
        return self._gone


class _Dialling(layer.Layer):
    def __init__(self, context: Context, http: "Http", route: Route) -> None:
        super().__init__(context)
        self._http, self._route = http, route
        self._codec: ServerCodec | None = None

    def _handle_event(self, event: events.Event) -> Commands:
        server, http = self.context.server, self._http
        if self._codec:
            yield from self._codec.handle_event(event)
        elif isinstance(event, events.Start):
            error = yield Dial(server, self._route, h2=isinstance(http.codec, ClientHttp2))
            if error:
                http.forget(server)
            else:
                self._codec = (ServerHttp2 if server.alpn == b"h2" else ServerHttp1)(self.context)
                http.connections[server] = http.codecs[server] = self._codec
                yield from self._codec.handle_event(event)
            yield stock.RegisterHttpConnection(server, error)


class Http(Switch, stock.HttpLayer):
    streams: dict[int, Stream]  # type: ignore[assignment]

    def __init__(self, context: Context, link: Link, peer: Peer, first_layer: FirstLayer) -> None:
        mode = stock.HTTPMode.transparent if peer.tunnel else stock.HTTPMode.regular
        super().__init__(context, mode)
        self.link, self.peer = link, peer
        self.codec: ClientCodec
        if context.client.alpn == b"h2":
            self.codec = ClientHttp2(context.fork())
        else:
            self.codec = ClientHttp1(context.fork(), link, self._not_http)
        self.connections = _Connections(context)
        self.connections[context.client] = self.codec
        self.codecs: dict[Connection, ServerCodec] = {}
        self.stalled: set[Stream] = set()
        """Streams with request data that the server cannot take yet."""
        self.tunnel: tuple[Peer, Route | None] | None = None
        """Set by the stream that accepts a CONNECT."""
        self._routes: dict[Connection, Route] = {}
        self._first_layer = first_layer

    @property
    def busy(self) -> bool:
        codec = self.codec
        unsent = isinstance(codec, ClientHttp2) and any(codec.h2_conn.stream_buffers.values())
        return unsent or bool(self.streams)

    @property
    def overdue(self) -> bool:
        return any(stream.overdue for stream in self.streams.values())

    def blocks(self, connection: Connection) -> bool:
        codec = self.connections[connection]
        if isinstance(codec, ClientHttp1):
            return len(codec.buf) > MAX_BACKLOG or self._request_congested(codec.stream_id)
        return isinstance(codec, ServerHttp1) and self._response_congested(codec.stream_id or -1)

    def abandon(self) -> None:
        for stream in self.streams.values():
            stream.abandon()

    def forget(self, server: Connection) -> None:
        for table in (self.connections, self.codecs, self._routes):
            table.pop(server, None)

    def _handle_event(self, event: events.Event) -> Commands:
        if isinstance(event, events.ConnectionEvent):
            yield from self.event_to_child(self.connections[event.connection], event)
            if isinstance(event, events.ConnectionClosed) and event.connection in self.codecs:
                yield from self._server_closed(event.connection)
        elif isinstance(event, events.CommandCompleted):
            yield from self.event_to_child(self.command_sources.pop(event.command), event)
        elif isinstance(event, events.Start):
            self.link.carrier = self
            if isinstance(self.codec, ClientHttp2):
                self.link.due = None
            yield from self.event_to_child(self.codec, event)
        elif isinstance(event, Nudge):
            yield from self._nudge([stream for stream in self.streams.values() if stream.overdue])
            if self.link.engine.draining and isinstance(self.codec, ClientHttp2):
                yield from self.codec.dismiss()
        if self.tunnel:
            yield from self._enter(*self.tunnel)
        else:
            yield from self._settle()

    def _settle(self) -> Commands:
        """Move on whatever waited for room."""
        if self.stalled:
            yield from self._nudge(list(self.stalled))
        if isinstance(self.codec, ClientHttp2):
            if self.codec.h2_conn.owed:
                yield from self.codec.repay(self._request_congested)
            for codec in list(self.codecs.values()):
                if isinstance(codec, ServerHttp2) and codec.h2_conn.owed:
                    yield from codec.repay(self._response_congested)

    def _nudge(self, streams: list[Stream]) -> Commands:
        for stream in streams:
            if not stream._paused:
                yield from self.event_to_child(stream, Nudge())

    def _request_congested(self, stream_id: int) -> bool:
        stream = self.streams.get(stream_id)
        return stream is not None and (stream.behind or stream in self.stalled)

    def _response_congested(self, stream_id: int) -> bool:
        stream = self.streams.get(stream_id)
        return stream is not None and (
            stream.behind
            or self.codec.buffered(stream_id)
            or self.link.backed_up(self.context.client)
        )

    def _server_closed(self, server: Connection) -> Commands:
        self.forget(server)
        yield commands.CloseConnection(server)
        for stream in [stream for stream in self.streams.values() if stream.server is server]:
            closed = ResponseProtocolError(stream.id, "closed", ErrorCode.GENERIC_SERVER_ERROR)
            yield from self.event_to_child(stream, closed)

    def _enter(self, peer: Peer, route: Route | None) -> Commands:
        assert isinstance(self.codec, ClientHttp1)
        for server in self.codecs:
            yield commands.CloseConnection(server)
        self.link.carrier, self.link.due = None, monotonic() + PATIENCE
        self.context.server.address = peer.tunnel
        inside = self._first_layer(self.context, self.link, peer, route)
        yield from self.become(inside, bytes(self.codec.buf).lstrip(b"\r\n"))

    def _not_http(self) -> None:
        self.link.engine.gate.cut_off(self.peer, _NOT_HTTP)

    def make_stream(self, stream_id: int) -> Commands:
        self.streams[stream_id] = Stream(self.context.fork(), self, stream_id)
        yield from ()

    def get_connection(self, event: Any, *, reuse: bool = True) -> Commands:
        assert isinstance(event, GetServer)
        for server, route in list(self._routes.items()) if reuse else ():
            codec = self.codecs.get(server)
            if route != event.route:
                if codec and not any(s.server is server for s in self.streams.values()):
                    yield commands.CloseConnection(server)
                    self.forget(server)
            elif server in self.waiting_for_establishment:
                self.waiting_for_establishment[server].append(event)
                return
            elif codec and codec.available and server.connected:
                found = stock.GetHttpConnectionCompleted(event, (server, None))
                yield from self.event_to_child(self.command_sources.pop(event), found)
                return
        context = self.context.fork()
        context.server = Server(address=event.address, tls=event.tls)
        self._routes[context.server] = event.route
        self.waiting_for_establishment[context.server].append(event)
        yield from self.event_to_child(_Dialling(context, self, event.route), events.Start())
