"""The two ways in which connections come to mitmproxy's path."""

import asyncio
import asyncio.sslproto
import socket
from functools import partial
from typing import Self

from mitmproxy import http, tls
from mitmproxy import options as mitm_options
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.master import Master
from mitmproxy.proxy import mode_servers, mode_specs
from OpenSSL import SSL

from cardgate.gate import Peer
from cardgate.model.endpoint import normal_host
from cardgate.proxy.authority import Authority
from cardgate.proxy.engine import Engine
from cardgate.proxy.internals.handler import MODES, Handler, close_all

_REGULAR = mode_specs.ProxyMode.parse("regular")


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
        # This checks types for the sake of addons, and leaves a cycle of frames for each message.
        http.MessageData.__post_init__ = lambda _: None  # type: ignore[method-assign]
        return cls(engine, master, authority)

    def take_over(self) -> None:
        """Gate every connection that the host accepts, whatever becomes of the script."""
        # asyncio sets 256 KiB aside for each of our TLS connections to a server.
        asyncio.sslproto.SSLProtocol.max_size = 32 * 1024
        mode_servers.ProxyConnectionHandler = partial(Handler, self.engine, None)  # type: ignore[misc,assignment]
        for handler in list(self.master.addons.get("proxyserver").connections.values()):
            if not isinstance(handler, Handler):
                close_all(handler)

    @staticmethod
    def parent_of(modes: list[str]) -> str | None:
        """The parent proxy of mitmproxy's `mode` option. Raises ValueError for a mode we lack."""
        parent = None
        for mode in map(mode_specs.ProxyMode.parse, modes):
            if not isinstance(mode, MODES):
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
        engine, master = self.engine, self.master
        handler = Handler(
            engine, self._start_tls, master, reader, writer, master.options, _REGULAR, peer
        )
        engine.spawn(handler.handle_client())

    def _start_tls(self, data: tls.TlsData) -> None:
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
