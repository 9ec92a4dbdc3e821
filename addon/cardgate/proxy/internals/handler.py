"""mitmproxy's connection handler, with our layers in it and our dialer beneath it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from time import monotonic, time
from typing import Any

from mitmproxy import options as mitm_options
from mitmproxy import tls
from mitmproxy.connection import Connection, ConnectionState
from mitmproxy.master import Master
from mitmproxy.proxy import commands, events, layer, mode_servers, mode_specs
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.tls import TlsClienthelloHook, TlsFailedClientHook, TlsStartClientHook
from mitmproxy.proxy.server import ConnectionIO

from cardgate.gate import FAULTS, Peer
from cardgate.model.endpoint import normal_host
from cardgate.model.limits import MIB, PATIENCE
from cardgate.proxy import transports
from cardgate.proxy.engine import LINGER, Engine, postponed
from cardgate.proxy.internals.layers import first_layer
from cardgate.proxy.internals.link import Await, Carrier, Commands, Dial, Nudge

log = logging.getLogger(__name__)

MODES = (mode_specs.RegularMode, mode_specs.UpstreamMode, mode_specs.TransparentMode)
_MAX_UNREAD = 8 * MIB
"""A peer that leaves this much unread is not read from either."""

_reading: ContextVar[Connection] = ContextVar("reading")


def close_all(handler: mode_servers.ProxyConnectionHandler) -> None:
    for io in list(handler.transports.values()):
        if isinstance(io.writer, asyncio.StreamWriter):
            io.writer.transport.abort()
        elif io.writer:
            io.writer.close()  # type: ignore[no-untyped-call]
        if io.handler:
            io.handler.cancel("closed by cardgate")


class _FromServer(asyncio.StreamReaderProtocol):
    def __init__(self, reader: asyncio.StreamReader, server: Connection) -> None:
        super().__init__(reader)
        self._server = server

    def connection_lost(self, exc: Exception | None) -> None:
        """Given an error, the reader would drop the response that came before it."""
        if exc:
            self._server.error = "the connection was reset"
        super().connection_lost(None)


class _Root(layer.Layer):
    """Closes the connection if a layer raises, where mitmproxy would leave it hanging."""

    def __init__(self, context: Context, handler: "Handler", peer: Peer) -> None:
        super().__init__(context)
        self._handler = handler
        self._child: layer.Layer | Carrier | None = first_layer(context, handler, peer, None)

    def strip(self) -> None:
        """Free the TLS layer now: its cycle would wait for a full collection, which is rare.

        The carrier stays, to write the result of a call whose verdict is still to come.
        """
        self.context.layers.clear()
        self._child = self._handler.carrier

    def handle_event(self, event: events.Event) -> Commands:
        try:
            yield from self._child.handle_event(event) if self._child else ()
        except FAULTS:
            log.exception("A connection is closed after a fault in the proxy.")
            self._handler.abort()
        self._handler.moved.set()

    _handle_event = handle_event


class Handler(mode_servers.ProxyConnectionHandler):
    def __init__(
        self,
        engine: Engine,
        start_tls: Callable[[tls.TlsData], None] | None,
        master: Master,
        reader: Any,
        writer: Any,
        options: mitm_options.Options,
        mode: mode_specs.ProxyMode,
        peer: Peer | None = None,
    ) -> None:
        """With no `start_tls`, the addons of `master` see to TLS, and are shown every flow."""
        super().__init__(master, reader, writer, options, mode)  # type: ignore[no-untyped-call]
        self.engine = engine
        self.shown = start_tls is None
        self.carrier: Carrier | None = None
        self.due: float | None = monotonic() + PATIENCE
        self.moved = asyncio.Event()
        self.timeout_watchdog.timeout = self.engine.gate.policy.limits.idle_timeout  # type: ignore[assignment]
        self._start_tls, self._peer = start_tls, peer
        self._loop = asyncio.get_running_loop()
        self._draining: set[Connection] = set()
        self._gone = False
        self._to_client: asyncio.StreamWriter = writer

    @property
    def busy(self) -> bool:
        is_carrying = bool(self.carrier and self.carrier.busy and not self._gone)
        return is_carrying or not transports.is_flushed(self._to_client.transport)

    def tick(self, now: float) -> None:
        self.due = postponed(self.due, self._to_client.transport, now)
        if self.due is not None and self.due < now:
            self.abort()
        elif self.carrier and (self.carrier.overdue or self.engine.draining):
            self.engine.spawn(self.server_event(Nudge()))

    def abort(self) -> None:
        if self.carrier:
            self.carrier.abandon()
        if self._gone:
            self._to_client.transport.abort()
        close_all(self)

    async def handle_client(self) -> None:
        context, peer = self.layer.context, self._peer
        if not isinstance(self.client.proxy_mode, MODES):
            return self.abort()
        if peer is None:
            dialled = context.server.address
            tunnel = dialled and (normal_host(dialled[0]), dialled[1])
            peer = Peer(self.client.peername[0], tunnel, transparent=tunnel is not None)
        context.server.address = peer.tunnel
        context.layers.clear()
        self.layer = root = _Root(context, self, peer)
        self.engine.connections.add(self)
        try:
            await super().handle_client()
        finally:
            self._gone, self.due = True, monotonic() + LINGER
            if self.carrier:
                self.carrier.abandon()
            root.strip()
            # mitmproxy leaves open what a cancelled task had not yet begun to read.
            for io in self.transports.values():
                if io.writer:
                    io.writer.close()
            self.engine.spawn(self._see_off())

    async def _see_off(self) -> None:
        """The end of a response may still be unwritten: a drain waits for it, but not for ever."""
        try:
            async with asyncio.timeout(self.timeout_watchdog.timeout):
                await self._to_client.wait_closed()
        except TimeoutError:
            self._to_client.transport.abort()
        except OSError as error:
            error.__traceback__ = None
        self.engine.connections.discard(self)

    def close_connection(self, connection: Connection, half_close: bool = False) -> None:
        writer = self._writer(connection)
        # asyncio's TLS has no half-close. Its close, too, goes on reading.
        if writer is None or (half_close and writer.can_write_eof()):
            return super().close_connection(connection, half_close)
        if connection is not self.client and self._unwritten(connection):
            # asyncio would keep the socket for as long as the server does not read.
            self._loop.call_later(PATIENCE, writer.transport.abort)
        if self.transports[connection].handler is None:
            connection.state = ConnectionState.CLOSED
            return writer.close()  # mitmproxy raises if nothing reads the connection yet.
        super().close_connection(connection)

    def is_gone(self, connection: Connection) -> bool:
        writer = None if connection is self.client else self._writer(connection)
        return writer is not None and transports.is_gone(writer.transport)

    def reset_on_abort(self, reset: bool) -> None:
        transports.reset_on_abort(self._to_client.transport, reset)

    def call_addons(self, hook: commands.StartHook) -> Awaitable[None] | None:
        task = asyncio.Task(self.handle_hook(hook), loop=self._loop, eager_start=True)
        return None if task.done() else task

    async def handle_hook(self, hook: commands.StartHook) -> None:
        if isinstance(hook, Await):
            with self.timeout_watchdog.disarm():
                try:
                    hook.result = await hook.work
                except FAULTS as error:
                    hook.error = error
            return
        try:
            if self._start_tls is None:
                await super().handle_hook(hook)
            elif isinstance(hook, TlsStartClientHook):
                self._start_tls(hook.data)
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
        task = asyncio.current_task()
        try:
            if not isinstance(command, Dial) or self._gone:
                raise OSError("the gate has not allowed this connection")
            transport, protocol = await self.engine.dial(
                command.route,
                partial(_FromServer, reader, server),
                h2=command.h2,
                raw=command.raw,
            )
        except FAULTS as error:
            if task and task.cancelling():
                raise
            del self.transports[server]
            failed = events.OpenConnectionCompleted(command, error)  # type: ignore[arg-type]
            return await self.server_event(failed)
        writer = asyncio.StreamWriter(transport, protocol, reader, self._loop)
        self.transports[server] = ConnectionIO(task, reader, writer)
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
        reader = self.transports[connection].reader
        # The errors that end a connection are kept by frames of their own tracebacks. Such a cycle
        # would hold the TLS buffers until a full collection. Cancelling is how mitmproxy closes.
        try:
            await super().handle_connection(connection)
        except asyncio.CancelledError as cancelled:
            cancelled.__traceback__ = None
        if isinstance(reader, asyncio.StreamReader) and (error := reader.exception()):
            error.__traceback__ = None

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
