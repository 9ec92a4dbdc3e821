"""What a tunnel holds: TLS, HTTP, or a protocol that the policy lets pass unread."""

from contextlib import suppress

from mitmproxy.connection import Connection, ConnectionState, Server
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.tls import ClientTLSLayer, parse_client_hello
from OpenSSL import SSL

from cardgate.gate import Peer, Route
from cardgate.model.endpoint import normal_host
from cardgate.model.limits import MAX_HEAD
from cardgate.proxy.internals.http import Http
from cardgate.proxy.internals.link import Commands, Dial, Link, Switch

_HTTP2_PREFACE = b"PRI * HTTP/2.0"


class Incomplete(Exception):
    """The start of a TLS ClientHello, but not all of it."""


def server_name(data: bytes) -> tuple[bool, str | None]:
    """Whether a client's first bytes are TLS, and its SNI. Raises Incomplete or ValueError."""
    if len(data) < 3 and b"\x16\x03".startswith(data):
        raise Incomplete
    if not starts_like_tls_record(data):
        return False, None
    hello = parse_client_hello(data)
    if hello is None:
        if len(data) > MAX_HEAD:
            raise ValueError("the ClientHello is too large")
        raise Incomplete
    return True, hello.sni and normal_host(hello.sni)


def first_layer(context: Context, link: Link, peer: Peer, route: Route | None) -> layer.Layer:
    """For a connection from `peer`, with a `route` if it is known to be a passthrough."""
    if route:
        return Pipe(context, link, peer, route)
    return Sniff(context, link, peer) if peer.tunnel else Http(context, link, peer, first_layer)


class _Tls(ClientTLSLayer):
    def send_close(self, command: commands.CloseConnection) -> Commands:
        """mitmproxy sends no close_notify, so a body that the close delimits looks cut short."""
        with suppress(SSL.Error):
            self.tls.shutdown()
        yield from self.tls_interact()
        yield from super().send_close(command)


class Sniff(Switch):
    """Waits for enough bytes to tell the protocol. What is not TLS is held to be HTTP."""

    def __init__(self, context: Context, link: Link, peer: Peer) -> None:
        super().__init__(context)
        self.link = link
        self._peer = peer
        self._data = b""

    def _handle_event(self, event: events.Event) -> Commands:
        client = self.context.client
        if isinstance(event, events.Start):
            if self._peer.transparent and not self._peer.tls:
                yield from self._pass_through(self._peer)
        elif isinstance(event, events.DataReceived) and event.connection is client:
            self._data += event.data
            try:
                yield from self._choose()
            except Incomplete:
                return
        elif isinstance(event, events.ConnectionClosed) and event.connection is client:
            yield commands.CloseConnection(client)

    def _choose(self) -> Commands:
        context, peer, data = self.context, self._peer, self._data
        try:
            is_tls, sni = (False, None) if peer.tls else server_name(data)
        except ValueError:
            is_tls, sni = False, None
        if is_tls:
            peer = peer._replace(tls=True, sni=sni)
            if not (peer.transparent and (yield from self._pass_through(peer))):
                tls = _Tls(context)
                tls.child_layer = Sniff(context, self.link, peer)
                yield from self.become(tls, data)
        elif len(data) < len(_HTTP2_PREFACE) and _HTTP2_PREFACE.startswith(data):
            raise Incomplete
        else:
            context.client.alpn = b"h2" if data.startswith(_HTTP2_PREFACE) else b"http/1.1"
            yield from self.become(Http(context, self.link, peer, first_layer), data)

    def _pass_through(self, peer: Peer) -> layer.CommandGenerator[bool]:
        route = self.link.engine.gate.passthrough(peer)
        if isinstance(route, Route):
            yield from self.become(Pipe(self.context, self.link, peer, route), self._data)
        elif route:
            yield commands.CloseConnection(self.context.client)
        return route is not None


class Pipe(layer.Layer):
    """A tunnel that is never decrypted. Only its ClientHello is read, for the name in it."""

    busy = True
    overdue = False

    def __init__(self, context: Context, link: Link, peer: Peer, route: Route) -> None:
        super().__init__(context)
        self._link, self._peer, self._route = link, peer, route
        self._server = Server(address=(route.host, route.port))
        self._opposite: dict[Connection, Connection] = {
            context.client: self._server,
            self._server: context.client,
        }
        self._first: bytes | None = b""
        self._ended: set[Connection] = set()

    def blocks(self, connection: Connection) -> bool:
        sink = self._opposite.get(connection)
        return bool(self._paused or (sink and self._link.backed_up(sink)))

    def abandon(self) -> None:
        pass

    def _handle_event(self, event: events.Event) -> Commands:
        if isinstance(event, events.Start):
            self._link.carrier, self._link.due = self, None
            if (yield Dial(self._server, self._route, raw=True)):
                yield from self._close()
        elif isinstance(event, events.ConnectionEvent) and event.connection in self._opposite:
            sink = self._opposite[event.connection]
            if not isinstance(event, events.DataReceived):
                self._ended.add(event.connection)
                if len(self._ended) == 2 or event.connection.state is ConnectionState.CLOSED:
                    yield from self._close()
                else:
                    yield commands.CloseTcpConnection(sink, half_close=True)
            elif sink is self._server and self._first is not None:
                yield from self._check(self._first + event.data)
            else:
                yield commands.SendData(sink, event.data)

    def _check(self, first: bytes) -> Commands:
        self._first = first
        try:
            _, sni = server_name(first)
        except Incomplete:
            return
        except ValueError:
            return (yield from self._close())
        if not self._link.engine.gate.check_tunnel(self._peer._replace(sni=sni)):
            return (yield from self._close())
        self._first = None
        yield commands.SendData(self._server, first)

    def _close(self) -> Commands:
        self._opposite.clear()
        yield commands.CloseConnection(self._server)
        yield commands.CloseConnection(self.context.client)
