"""mitmproxy's connection handler, with our layers in it and our dialer beneath it."""

import asyncio
import logging
import socket
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from time import monotonic, time
from typing import Any, Self

from mitmproxy import options as mitm_options
from mitmproxy import tls
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.connection import Connection, ConnectionState
from mitmproxy.master import Master
from mitmproxy.proxy import commands, events, layer, mode_servers, mode_specs
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.tls import TlsClienthelloHook, TlsFailedClientHook, TlsStartClientHook
from mitmproxy.proxy.server import ConnectionIO
from OpenSSL import SSL

from cardgate.gate import Peer
from cardgate.model.endpoint import normal_host
from cardgate.model.limits import MIB, PATIENCE
from cardgate.proxy.authority import Authority
from cardgate.proxy.engine import Engine
from cardgate.proxy.internals.layers import first_layer
from cardgate.proxy.internals.link import Await, Carrier, Commands, Dial, Nudge

log = logging.getLogger(__name__)

_REGULAR = mode_specs.ProxyMode.parse("regular")
_MODES = (mode_specs.RegularMode, mode_specs.UpstreamMode, mode_specs.TransparentMode)
_MAX_UNREAD = 8 * MIB
"""A peer that leaves this much unread is not read from either."""

_reading: ContextVar[Connection] = ContextVar("reading")


class Mitm:
    """mitmproxy, either embedded with no addon at all or as the host of our script."""

    def __init__(self, engine: Engine, master: Master, authority: Authority | None = None) -> None:
        self.engine, self.master, self.authority = engine, master, authority
        self._tls = _client_context(authority) if authority else None

    @classmethod
    def embedded(cls, engine: Engine, authority: Authority) -> Self:
        master = Master(mitm_options.Options())
        master._legacy_log_events.uninstall()
        master.addons.add(Proxyserver())  # For the options that the layers read. It never listens.
        return cls(engine, master, authority)

    def take_over(self) -> None:
        """Gate every connection that the host accepts, whatever becomes of the script."""
        mode_servers.ProxyConnectionHandler = partial(_Handler, self)  # type: ignore[misc,assignment]
        for handler in list(self.master.addons.get("proxyserver").connections.values()):
            if not isinstance(handler, _Handler):
                _close_all(handler)

    @staticmethod
    def parent_of(modes: list[str]) -> str | None:
        """The parent proxy of mitmproxy's `mode` option. Raises ValueError for a mode we lack."""
        parent = None
        for mode in map(mode_specs.ProxyMode.parse, modes):
            if not isinstance(mode, _MODES):
                raise ValueError(
                    f"use the mode regular, transparent or upstream, not {mode.type_name}"
                )
            if isinstance(mode, mode_specs.UpstreamMode):
                parent = mode.data
        return parent

    def adopt(self, transport: asyncio.Transport, peer: Peer, unread: bytes = b"") -> None:
        """Take a connection over from the relay. If `peer.tls`, the transport decrypts."""
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
        reader.feed_data(unread)
        self._serve(transport, protocol, reader, peer)

    async def accept(self, sock: socket.socket, peer: Peer) -> None:
        reader = asyncio.StreamReader()
        transport, protocol = await asyncio.get_running_loop().connect_accepted_socket(
            partial(asyncio.StreamReaderProtocol, reader), sock
        )
        self._serve(transport, protocol, reader, peer)

    def _serve(
        self,
        transport: asyncio.Transport,
        protocol: asyncio.StreamReaderProtocol,
        reader: asyncio.StreamReader,
        peer: Peer,
    ) -> None:
        if transport.is_closing() or transport.get_extra_info("peername") is None:
            return transport.abort()
        writer = asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())
        handler = _Handler(self, self.master, reader, writer, self.master.options, _REGULAR, peer)
        self.engine.spawn(handler.handle_client())

    def start_tls(self, data: tls.TlsData) -> None:
        assert self.authority and self._tls and data.context.server.address
        host = normal_host(data.conn.sni or data.context.server.address[0])
        data.ssl_conn = SSL.Connection(self._tls)
        data.ssl_conn.use_certificate(self.authority.leaf((host,)))
        data.ssl_conn.use_privatekey(self.authority.leaf_key)
        data.ssl_conn.set_app_data(data.conn.alpn)
        data.ssl_conn.set_accept_state()


def _client_context(authority: Authority) -> SSL.Context:
    context = SSL.Context(SSL.TLS_SERVER_METHOD)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.set_alpn_select_callback(lambda c, _: c.get_app_data() or SSL.NO_OVERLAPPING_PROTOCOLS)
    for certificate in authority.links:
        context.add_extra_chain_cert(certificate)
    return context


def _close_all(handler: mode_servers.ProxyConnectionHandler) -> None:
    for io in list(handler.transports.values()):
        if isinstance(io.writer, asyncio.StreamWriter):
            io.writer.transport.abort()
        elif io.writer:
            io.writer.close()  # type: ignore[no-untyped-call]
        if io.handler:
            io.handler.cancel("closed by cardgate")


class _Root(layer.Layer):
    """Closes the connection if a layer raises, where mitmproxy would leave it hanging."""

    def __init__(self, context: Context, handler: "_Handler", peer: Peer) -> None:
        super().__init__(context)
        self._handler = handler
        self._child = first_layer(context, handler, peer, None)

    def handle_event(self, event: events.Event) -> Commands:
        try:
            yield from self._child.handle_event(event)
        except Exception:
            log.exception("A connection is closed after a fault in the proxy.")
            self._handler.abort()
        self._handler.moved.set()

    _handle_event = handle_event


class _Handler(mode_servers.ProxyConnectionHandler):
    def __init__(
        self,
        mitm: Mitm,
        master: Master,
        reader: Any,
        writer: Any,
        options: mitm_options.Options,
        mode: mode_specs.ProxyMode,
        peer: Peer | None = None,
    ) -> None:
        super().__init__(master, reader, writer, options, mode)  # type: ignore[no-untyped-call]
        self.engine = mitm.engine
        self.shown = mitm.authority is None
        self.carrier: Carrier | None = None
        self.due: float | None = monotonic() + PATIENCE
        self.moved = asyncio.Event()
        self.timeout_watchdog.timeout = self.engine.gate.policy.limits.idle_timeout  # type: ignore[assignment]
        self._mitm, self._peer = mitm, peer
        self._draining: set[Connection] = set()
        self._gone = self._flushing = False

    @property
    def busy(self) -> bool:
        if self._gone:
            return self._flushing
        return bool(self.carrier and self.carrier.busy) or self._unwritten(self.client) > 0

    def tick(self, now: float) -> None:
        if self.due is not None and self.due < now and not self._unwritten(self.client):
            self.abort()
        elif self.carrier and (self.carrier.overdue or self.engine.draining):
            self.engine.spawn(self.server_event(Nudge()))

    def abort(self) -> None:
        if self.carrier:
            self.carrier.abandon()
        self._flushing = False
        _close_all(self)

    async def handle_client(self) -> None:
        context, peer = self.layer.context, self._peer
        if not isinstance(self.client.proxy_mode, _MODES):
            return self.abort()
        if peer is None:
            dialled = context.server.address
            tunnel = dialled and (normal_host(dialled[0]), dialled[1])
            peer = Peer(self.client.peername[0], tunnel, transparent=tunnel is not None)
        context.server.address = peer.tunnel
        context.layers.clear()
        self.layer = _Root(context, self, peer)
        self.engine.connections.add(self)
        writer = self._writer(self.client)
        try:
            await super().handle_client()
        finally:
            self._gone, self.due = True, None
            if self.carrier:
                self.carrier.abandon()
            # mitmproxy leaves open what a cancelled task had not yet begun to read.
            for io in self.transports.values():
                if io.writer:
                    io.writer.close()
            if writer and self._flushing:
                self.engine.spawn(self._see_off(writer))
            else:
                self.engine.connections.discard(self)

    async def _see_off(self, writer: asyncio.StreamWriter) -> None:
        """The end of a response is still to be written: a drain waits for it, but not for ever."""
        with suppress(OSError):
            async with asyncio.timeout(self.timeout_watchdog.timeout):
                await writer.wait_closed()
        writer.transport.abort()
        self.engine.connections.discard(self)

    def close_connection(self, connection: Connection, half_close: bool = False) -> None:
        writer = self._writer(connection)
        if half_close and writer and not writer.can_write_eof():
            return None  # asyncio's TLS cannot, and would raise.
        if writer and not half_close and self._unwritten(connection):
            if connection is self.client:
                self._flushing = True
            else:  # asyncio would keep the socket for as long as the server does not read.
                asyncio.get_running_loop().call_later(PATIENCE, writer.transport.abort)
        if writer and not half_close and self.transports[connection].handler is None:
            connection.state = ConnectionState.CLOSED
            return writer.close()  # mitmproxy raises if nothing reads the connection yet.
        super().close_connection(connection, half_close)

    def was_reset(self, connection: Connection) -> bool:
        io = self.transports.get(connection)
        return bool(io and isinstance(io.reader, asyncio.StreamReader) and io.reader.exception())

    async def handle_hook(self, hook: commands.StartHook) -> None:
        if isinstance(hook, Await):
            with self.timeout_watchdog.disarm():
                try:
                    hook.result = await hook.work
                except Exception as error:
                    hook.error = error
            return
        try:
            if self.shown:
                await super().handle_hook(hook)
            elif isinstance(hook, TlsStartClientHook):
                self._mitm.start_tls(hook.data)
            elif isinstance(hook, TlsFailedClientHook):
                peer = Peer(self.client.peername[0], hook.data.context.server.address)
                self.engine.handshake_failed(peer._replace(sni=self.client.sni), self.client.error)
        except BaseException:
            # OptionsError and CancelledError get past mitmproxy, and would leave the flow hanging.
            log.exception("A connection is closed after a fault in the hook %s.", hook.name)
            self.abort()
        if isinstance(hook, TlsClienthelloHook):
            hook.data.ignore_connection = hook.data.establish_server_tls_first = False
            # HTTP/1.1 where the client can: it is the cheaper, and every server speaks it.
            offers = self.client.alpn_offers
            self.client.alpn = next((p for p in (b"http/1.1", b"h2") if p in offers), None)

    async def open_connection(self, command: commands.OpenConnection) -> None:
        server, reader = command.connection, asyncio.StreamReader()
        server.timestamp_start = time()
        # mitmproxy's tasks start eagerly, before it has entered this one in `transports`.
        await asyncio.sleep(0)
        try:
            if not isinstance(command, Dial) or self._gone:
                raise OSError("the gate has not allowed this connection")
            transport, protocol = await self.engine.dial(
                command.route,
                partial(asyncio.StreamReaderProtocol, reader),
                h2=command.h2,
                raw=command.raw,
            )
        except OSError as error:
            del self.transports[server]
            failed = events.OpenConnectionCompleted(command, error)  # type: ignore[arg-type]
            return await self.server_event(failed)
        writer = asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())
        self.transports[server] = ConnectionIO(asyncio.current_task(), reader, writer)
        session = transport.get_extra_info("ssl_object")
        is_h2 = session.selected_alpn_protocol() == "h2" if session else command.h2
        server.alpn = b"h2" if is_h2 else b"http/1.1"
        server.state, server.peername = ConnectionState.OPEN, transport.get_extra_info("peername")
        try:
            await self.server_event(events.OpenConnectionCompleted(command, None))
            await self.handle_connection(server)
        finally:
            # If this task is cancelled between two reads, mitmproxy does not clean up.
            if self.transports.pop(server, None):
                writer.close()
                await self.server_event(events.ConnectionClosed(server))

    async def handle_connection(self, connection: Connection) -> None:
        _reading.set(connection)
        await super().handle_connection(connection)

    async def drain_writers(self) -> None:
        """Runs after each read. mitmproxy waits here for all writers, which can deadlock."""
        source = _reading.get()
        while (self.carrier and self.carrier.blocks(source)) or (
            self._unwritten(source) > _MAX_UNREAD and self.backed_up(source)
        ):
            self.moved.clear()
            await self.moved.wait()

    def backed_up(self, connection: Connection) -> bool:
        writer = self._writer(connection)
        if writer is None or writer.is_closing():
            return False
        unwritten = writer.transport.get_write_buffer_size()
        if not unwritten or unwritten <= writer.transport.get_write_buffer_limits()[1]:
            return False
        if connection not in self._draining:
            self._draining.add(connection)
            self.engine.spawn(self._nudge_when_drained(connection, writer))
        return True

    def _writer(self, connection: Connection) -> asyncio.StreamWriter | None:
        io = self.transports.get(connection)
        return io.writer if io and isinstance(io.writer, asyncio.StreamWriter) else None

    def _unwritten(self, connection: Connection) -> int:
        writer = self._writer(connection)
        return writer.transport.get_write_buffer_size() if writer and not writer.is_closing() else 0

    async def _nudge_when_drained(
        self, connection: Connection, writer: asyncio.StreamWriter
    ) -> None:
        try:
            await writer.drain()
        except OSError:
            writer.close()
        self._draining.discard(connection)
        await self.server_event(Nudge())
