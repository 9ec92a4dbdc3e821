"""A new connection, up to its first request: CONNECT and the TLS handshake.

Bytes are only peeked at until they prove ordinary, so that mitmproxy can still have all of them.
"""

import asyncio
import socket
from contextlib import suppress

import httptools

from cardgate.gate import Peer
from cardgate.model.endpoint import split_authority
from cardgate.model.limits import PATIENCE
from cardgate.proxy.authority import Authority
from cardgate.proxy.engine import ESTABLISHED, Engine
from cardgate.proxy.internals import Incomplete, Mitm, server_name
from cardgate.proxy.relay.client import Relay
from cardgate.proxy.relay.head import Head
from cardgate.proxy.relay.spares import Spares

_PEEK = 8192


class Door:
    def __init__(self, engine: Engine, mitm: Mitm, authority: Authority) -> None:
        self._engine, self._mitm, self._authority = engine, mitm, authority
        self._spares = Spares()

    async def enter(self, sock: socket.socket, peer: Peer) -> None:
        """Raises OSError."""
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(PATIENCE):
            if not peer.tunnel and (first := await _peek(sock)).startswith(b"CONNECT "):
                tunnelled = self._connect(sock, peer, first)
                if tunnelled is None:
                    return await self._mitm.accept(sock, peer)
                peer = tunnelled
            elif peer.tunnel and self._is_passthrough(peer.tunnel[0]):
                return await self._mitm.accept(sock, peer)
            tls = None
            if peer.tunnel:
                try:
                    is_tls, sni = server_name(await _peek(sock))
                except (Incomplete, ValueError):
                    return await self._mitm.accept(sock, peer)
                if sni and peer.transparent and self._is_passthrough(sni):
                    return await self._mitm.accept(sock, peer)
                if is_tls:
                    tls = self._authority.server_context((sni or peer.tunnel[0],), h2=True)
                    peer = peer._replace(tls=True, sni=sni)
        relay = Relay(self._engine, self._mitm, self._spares, peer)
        # By default a slow reader has 30 s for the end of a response that a close follows.
        idle = self._engine.gate.policy.limits.idle_timeout
        try:
            await loop.connect_accepted_socket(
                lambda: relay,
                sock,
                ssl=tls,
                ssl_handshake_timeout=PATIENCE if tls else None,
                ssl_shutdown_timeout=idle if tls else None,
            )
        except OSError as error:
            self._engine.handshake_failed(peer, error)

    def _is_passthrough(self, host: str) -> bool:
        return self._engine.gate.policy.other_traffic.passes_through(host)

    def _connect(self, sock: socket.socket, peer: Peer, data: bytes) -> Peer | None:
        """Accept an ordinary CONNECT. Any other is left unread."""
        raw, end, rest = data.partition(b"\r\n\r\n")
        with suppress(httptools.HttpParserError, ValueError):
            head = Head(raw + end)
            host, port = split_authority(head.target.decode())
            authorization = head.fields.get(b"proxy-authorization")
            peer = peer._replace(tunnel=(host, port or 0), authorization=authorization)
            is_ordinary = end and port and not rest and not self._is_passthrough(host)
            if is_ordinary and self._engine.gate.client_of(peer) is not None:
                sock.recv(len(data))
                sock.send(ESTABLISHED)
                return peer
        return None


async def _peek(sock: socket.socket) -> bytes:
    loop = asyncio.get_running_loop()
    while True:
        try:
            if data := sock.recv(_PEEK, socket.MSG_PEEK):
                return data
            raise ConnectionAbortedError
        except BlockingIOError:
            readable = asyncio.Event()
            loop.add_reader(sock.fileno(), readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(sock.fileno())
