"""One client's HTTP connection, in place of mitmproxy's HttpLayer: its streams and their pace."""

from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from mitmproxy.connection import Connection
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context

from cardgate.gate import Ended, Peer, Route
from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding
from cardgate.model.limits import PATIENCE
from cardgate.proxy.internals.http1_client import ClientHttp1
from cardgate.proxy.internals.http1_server import ServerHttp1
from cardgate.proxy.internals.http2 import ClientHttp2
from cardgate.proxy.internals.link import Commands, Link, Nudge, Switch
from cardgate.proxy.internals.outbox import Outbox
from cardgate.proxy.internals.parts import Head, Parts, RequestPart, ResponsePart
from cardgate.proxy.internals.pool import Pool
from cardgate.proxy.internals.request import Outbound
from cardgate.proxy.internals.response import Inbound
from cardgate.proxy.internals.stream import Channel, Stream

type FirstLayer = Callable[[Context, Link, Peer, Route | None], layer.Layer]

_SERVER_FIRST = 0.25
"""Seconds without a body after which a gRPC client is taken to be waiting for its server."""

_NOT_HTTP = Finding(
    Code.DESTINATION_DENIED,
    "The client speaks neither HTTP nor TLS with HTTP inside, so it cannot be inspected. "
    "To let it through, add the host to other_traffic.passthrough.",
)


class _Ways(NamedTuple):
    out: Outbound
    back: Inbound


class Http(Switch):
    def __init__(self, context: Context, link: Link, peer: Peer, first_layer: FirstLayer) -> None:
        super().__init__(context)
        self._link, self._first_layer = link, first_layer
        self._outbox = outbox = Outbox(link)
        self._client: ClientHttp1 | ClientHttp2
        if is_h2 := context.client.alpn == b"h2":
            self._client = ClientHttp2(context.client, outbox, link)
        else:
            self._client = ClientHttp1(
                context.client, outbox, link, lambda: link.engine.gate.cut_off(peer, _NOT_HTTP)
            )
        self._pool = Pool(outbox, is_h2)
        self._channel = Channel(context, link, peer, outbox, self._client, self._pool)
        self._streams: dict[int, _Ways] = {}
        self._stalled: set[Outbound] = set()
        self._silent: list[Outbound] = []
        self._sleeping: dict[commands.Command, Outbound] = {}

    @property
    def busy(self) -> bool:
        client = self._client
        return bool(self._streams) or (isinstance(client, ClientHttp2) and client.has_unsent)

    @property
    def overdue(self) -> bool:
        return any(out.overdue for out, _ in self._streams.values())

    def blocks(self, connection: Connection) -> bool:
        """HTTP/2 is never blocked as a whole: its streams are paced by their windows."""
        client = self._client
        if connection is client.connection:
            return isinstance(client, ClientHttp1) and (
                client.overfed or self._request_congested(client.stream_id)
            )
        server = self._pool.codecs.get(connection)
        return isinstance(server, ServerHttp1) and self._response_congested(server.stream_id)

    def abandon(self) -> None:
        self._client.open = False
        for out, _ in self._streams.values():
            out.stream.abandon(Ended.CLIENT_CLOSED)

    def handle_event(self, event: events.Event) -> Commands:
        """This layer never stands still, so it does without Layer's pausing."""
        return (self._successor.handle_event if self._successor else self._handle_event)(event)

    def _handle_event(self, event: events.Event) -> Commands:
        if isinstance(event, events.ConnectionEvent):
            self._on_connection(event)
        elif isinstance(event, events.CommandCompleted):
            self._on_completed(event)
        elif isinstance(event, Nudge):
            self._on_nudge()
        elif isinstance(event, events.Start):
            self._link.carrier = self
        # A write makes room, which may let more move.
        while True:
            yield from self._outbox.flush()
            self._move_on()
            if not self._outbox:
                break
        if self._channel.tunnel:
            yield from self._enter(*self._channel.tunnel)

    def _on_connection(self, event: events.ConnectionEvent) -> None:
        connection, client = event.connection, self._client
        data = event.data if isinstance(event, events.DataReceived) else None
        if connection is client.connection:
            self._from_client(client.closed() if data is None else client.receive(data))
        elif (server := self._pool.codecs.get(connection)) is None:
            return
        elif data is None:
            self._from_server(server.closed(cleanly=not connection.error))
            self._pool.forget(connection, OSError("the connection was closed"))
        else:
            self._from_server(server.receive(data))
            self._pool.heard_from(server)

    def _from_client(self, parts: Parts[RequestPart]) -> None:
        for stream_id, part in parts:
            if isinstance(part, Head):
                stream = Stream(self._channel, stream_id, part.message)
                out = Outbound(stream, self._stalled, self._silent)
                self._streams[stream_id] = _Ways(out, Inbound(stream))
                self._dismiss_if_draining()
            if ways := self._streams.get(stream_id):
                ways.out.receive(part)

    def _from_server(self, parts: Parts[ResponsePart]) -> None:
        for stream_id, part in parts:
            if ways := self._streams.get(stream_id):
                ways.back.receive(part)

    def _on_completed(self, event: events.CommandCompleted) -> None:
        if stream := self._channel.paused.pop(id(event.command), None):
            stream.resume()
        elif out := self._sleeping.pop(event.command, None):
            out.stream.run(out.open_early())
        elif isinstance(event, events.OpenConnectionCompleted):
            error: Any = event.reply
            self._pool.dialled(event.command.connection, error)

    def _on_nudge(self) -> None:
        for out, _ in self._streams.values():
            if out.overdue and not out.stream.paused:
                out.stream.run(out.expire())
        if not self.busy:
            self._dismiss_if_draining()

    def _dismiss_if_draining(self) -> None:
        """Not before there is cause, since clients built on h2 drop their streams on any GOAWAY."""
        if self._link.engine.draining and isinstance(self._client, ClientHttp2):
            self._client.dismiss()

    def _move_on(self) -> None:
        """Whatever waited for room, or for the stream before it."""
        client, finished = self._client, self._channel.finished
        for out in list(self._stalled):
            out.pump()
        if isinstance(client, ClientHttp2):
            client.repay(self._request_congested)
            for server in self._pool.multiplexed:
                server.repay(self._response_congested)
            while self._silent:
                if (out := self._silent.pop()).may_open_early:
                    self._sleeping[wakeup := commands.RequestWakeup(_SERVER_FIRST)] = out
                    self._outbox.put(wakeup)
        elif client.resumable:
            client.resumable = False
            self._from_client(client.receive(b""))
        while finished:
            self._streams.pop(finished.pop(), None)

    def _request_congested(self, stream_id: int) -> bool:
        ways = self._streams.get(stream_id)
        return ways is not None and ways.out.congested

    def _response_congested(self, stream_id: int) -> bool:
        ways = self._streams.get(stream_id)
        return ways is not None and ways.back.congested

    def _enter(self, peer: Peer, route: Route | None) -> Commands:
        assert isinstance(self._client, ClientHttp1)
        self._pool.close()
        yield from self._outbox.flush()
        self._link.carrier, self._link.due = None, monotonic() + PATIENCE
        self.context.server.address = peer.tunnel
        inside = self._first_layer(self.context, self._link, peer, route)
        yield from self.become(inside, self._client.unread.lstrip(b"\r\n"))
