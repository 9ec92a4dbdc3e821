"""One HTTPS server on loopback for all the sample agents. Each runs any call that reaches it."""

import json
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from jwcrypto.jwk import JWK

from cardgate.demo.scenes import Redirect, Scene, honest_card

CARD_PATH = "/.well-known/agent-card.json"
RPC_PATH = "/a2a"


class Agents(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, scenes: Sequence[Scene], key: JWK, tls: ssl.SSLContext) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port: int = self.server_address[1]
        self.called: set[str] = set()
        """The hosts at which the head of a call has arrived."""
        self.cards = {
            scene.host: scene.publish(
                honest_card(scene.name, f"https://{scene.host}:{self.port}{RPC_PATH}"), key
            )
            for scene in scenes
        }
        self._tls = tls

    @contextmanager
    def serving(self) -> Iterator[None]:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()

    def finish_request(self, request: Any, client_address: Any) -> None:
        # The proxy may drop a kept-alive connection at any time.
        with suppress(OSError), self._tls.wrap_socket(request, server_side=True) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            super().finish_request(connection, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Agents

    @property
    def _host(self) -> str:
        return self.headers["Host"].partition(":")[0]

    def do_GET(self) -> None:
        card = self.server.cards[self._host]
        if self.path != CARD_PATH:
            self._send(HTTPStatus.NOT_FOUND, {})
        elif isinstance(card, Redirect):
            self._send(HTTPStatus.FOUND, {}, Location=card.location)
        else:
            self._send(HTTPStatus.OK, card)

    def do_POST(self) -> None:
        self.server.called.add(self._host)
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"messageId": "reply", "role": "ROLE_AGENT", "parts": [{"text": "Hello back."}]}
        self._send(
            HTTPStatus.OK, {"jsonrpc": "2.0", "id": call["id"], "result": {"message": message}}
        )

    def _send(self, status: HTTPStatus, document: object, **headers: str) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        headers |= {"Content-Type": "application/json", "Content-Length": str(len(body))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The demo tells its own story."""
