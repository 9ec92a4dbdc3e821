"""What the relay and mitmproxy's path have in common: connections in, and connections out."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any, Protocol

from cardgate.gate import Gate, Peer, Route
from cardgate.model.endpoint import join_authority
from cardgate.model.http import Headers, Response
from cardgate.model.limits import MAX_HEAD, PATIENCE
from cardgate.proxy.transports import is_flushed, read_no_further

log = logging.getLogger(__name__)

LINGER = 1.0
"""Seconds to go on reading after a last answer, since closing on unread bytes would destroy it."""

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
CLOSE = (b"Connection", b"close")

_QUIET = 0.3


def protocol_error(status: int, reason: str) -> Response:
    body = f"cardgate: {reason}.\n".encode()
    return Response(status, [(b"Content-Type", b"text/plain"), CLOSE], body)


BAD_REQUEST = protocol_error(400, "the request is not valid HTTP/1.1")
HEAD_TOO_LARGE = protocol_error(431, f"the request's headers are over {MAX_HEAD // 1024} KiB")


def postponed(due: float | None, client: asyncio.WriteTransport, now: float) -> float | None:
    """No deadline but `idle_timeout` cuts off a client that is still reading its response."""
    return due if due is None or is_flushed(client) else max(due, now + LINGER)


class Connection(Protocol):
    """A client's connection, on either path."""

    @property
    def busy(self) -> bool:
        """Whether a request or its response is under way."""

    def tick(self, now: float) -> None:
        """Enforce deadlines."""

    def abort(self) -> None: ...


class Engine:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.connections: set[Connection] = set()
        self.draining = False
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def handshake_failed(self, peer: Peer, error: object) -> None:
        log.warning(
            "A client at %s broke off the TLS handshake for %s (%s). Does it trust the CA file?",
            *(peer.address, peer.sni or (peer.tunnel and peer.tunnel[0]), str(error) or "closed"),
        )

    def tick(self) -> None:
        now = monotonic()
        for connection in list(self.connections):
            try:
                connection.tick(now)
            except Exception:
                log.exception("A connection is closed after a fault in the proxy.")
                connection.abort()

    async def drain(self) -> None:
        """Let what is under way finish. From now on, responses ask their clients to leave."""
        self.draining = True
        self.tick()
        quiet_since = monotonic()
        deadline = quiet_since + self.gate.policy.limits.drain
        # A kept-alive client may be just between two calls.
        while (self.connections or self._tasks) and (now := monotonic()) < min(
            quiet_since + _QUIET, deadline
        ):
            if any(connection.busy for connection in self.connections):
                quiet_since = now
            await asyncio.sleep(0.02)
        self.cut()

    def cut(self) -> None:
        for connection in list(self.connections):
            connection.abort()

    def in_absolute_form(self, route: Route) -> bool:
        """Parent proxies allow CONNECT only to TLS ports, so plain HTTP/1 goes to them as it is."""
        return self.gate.dialer.parent is not None and not route.tls

    def addressed(self, route: Route, target: bytes, headers: Headers) -> tuple[bytes, Headers]:
        """An HTTP/1 request's target and headers, as the next hop needs them."""
        parent = self.gate.dialer.parent
        if parent is None or not self.in_absolute_form(route):
            return target, headers
        if parent.authorization:
            headers = [*headers, (b"Proxy-Authorization", parent.authorization)]
        return b"http://" + join_authority(route.host, route.port).encode() + target, headers

    async def dial[P: asyncio.Protocol](
        self, route: Route, protocol: Callable[[], P], *, h2: bool = False, raw: bool = False
    ) -> tuple[asyncio.Transport, P]:
        """Raises OSError."""
        dialer = self.gate.dialer
        tls = dialer.tls(route.client_cert, h2) if route.tls else None
        tunnel = h2 or raw or not self.in_absolute_form(route)
        sock, _ = await dialer.connect(route.host, route.port, route.reach, tunnel=tunnel)
        transport, made = await asyncio.get_running_loop().create_connection(
            protocol,
            sock=sock,
            ssl=tls,
            server_hostname=route.host if tls else None,
            ssl_handshake_timeout=PATIENCE if tls else None,
        )
        if tls:
            read_no_further(transport)
        return transport, made
