"""One client's connections to servers.

mitmproxy's own pool remembers a failed dial, and gives an HTTP/2 client a new connection to an
HTTP/1 server for each request, five at a time.
"""

from typing import Protocol

from mitmproxy.connection import Connection, Server

from cardgate.gate import Route
from cardgate.proxy.internals.http1_server import ServerHttp1
from cardgate.proxy.internals.http2 import ServerHttp2
from cardgate.proxy.internals.link import Dial
from cardgate.proxy.internals.outbox import Outbox

type ServerCodec = ServerHttp1 | ServerHttp2


class Waiter(Protocol):
    @property
    def wanted(self) -> bool:
        """Whether its client still waits."""

    def connected(self, server: ServerCodec | BaseException) -> None:
        """It must send its head at once, or the connection goes to another."""


class Pool:
    def __init__(self, outbox: Outbox, h2: bool) -> None:
        """`h2`: whether to offer servers HTTP/2, which only an HTTP/2 client is worth."""
        self._outbox, self._h2 = outbox, h2
        self.codecs: dict[Connection, ServerCodec] = {}
        self.multiplexed: list[ServerHttp2] = []
        self._routes: dict[Connection, Route] = {}
        self._waiting: dict[Connection, list[Waiter]] = {}

    def acquire(self, route: Route, waiter: Waiter) -> None:
        for connection, codec in self.codecs.items():
            if codec.available and self._routes[connection] == route:
                return waiter.connected(codec)
        for connection, waiters in self._waiting.items():
            if self._routes[connection] == route:
                return waiters.append(waiter)
        for connection, codec in self.codecs.items():
            if codec.idle and connection not in self._waiting:
                codec.close()
        self._dial(route, waiter)

    def dialled(self, connection: Connection, error: BaseException | None) -> None:
        if error:
            self.forget(connection, error)
        elif connection.alpn == b"h2":
            self.codecs[connection] = codec = ServerHttp2(connection, self._outbox)
            self.multiplexed.append(codec)
        else:
            self.codecs[connection] = ServerHttp1(connection, self._outbox)
            self._hand_out(connection)

    def heard_from(self, codec: ServerCodec) -> None:
        if isinstance(codec, ServerHttp2) and codec.greeted and codec.connection in self._waiting:
            if codec.available:
                self._hand_out(codec.connection)
            else:
                codec.close()

    def forget(self, connection: Connection, error: BaseException) -> None:
        """`error` is for those who still wait for this connection."""
        del self._routes[connection]
        if isinstance(codec := self.codecs.pop(connection, None), ServerHttp2):
            self.multiplexed.remove(codec)
        for waiter in self._waiting.pop(connection, ()):
            waiter.connected(error)

    def close(self) -> None:
        for codec in self.codecs.values():
            codec.close()

    def _dial(self, route: Route, waiter: Waiter) -> None:
        server = Server(address=(route.host, route.port), tls=route.tls)
        self._routes[server], self._waiting[server] = route, [waiter]
        dial = Dial(server, route, h2=self._h2)
        dial.blocking = self  # type: ignore[assignment]  # Or the TLS layer would pause.
        self._outbox.put(dial)

    def _hand_out(self, connection: Connection) -> None:
        codec, route = self.codecs[connection], self._routes[connection]
        for waiter in self._waiting.pop(connection):
            if not waiter.wanted:
                continue
            if codec.available:
                waiter.connected(codec)
            elif isinstance(codec, ServerHttp1):
                self._dial(route, waiter)  # There is nothing to share, so none waits for another.
            else:
                self.acquire(route, waiter)
