"""One virtual host of the fake agent server."""

import inspect
import json

from tests.e2e.harness.cards import KEY, build_card, interface
from tests.e2e.harness.clients import grpc_frame, protobuf_field
from tests.e2e.harness.exchange import Reply

CARD_PATH = "/.well-known/agent-card.json"
KEYS_PATH = "/keys.json"
_CARD_NAMES = ("/.well-known/agent-card.json", "/.well-known/agent.json")
TASK = {"id": "task-1", "contextId": "context-1", "status": {"state": "TASK_STATE_COMPLETED"}}


def answer_call(request):
    """What an agent with no route for a request says: a finished task, or 404 to a GET."""
    if request.headers.get("content-type", "").startswith("application/grpc"):
        task = protobuf_field(1, protobuf_field(1, TASK["id"].encode()))
        headers = {"content-type": "application/grpc"}
        return Reply(grpc_frame(task), headers=headers, trailers={"grpc-status": "0"})
    if request.method in ("GET", "HEAD"):
        return Reply(TASK) if "/tasks" in request.path else Reply(status=404)
    try:
        return Reply(
            {"jsonrpc": "2.0", "id": json.loads(request.body)["id"], "result": {"task": TASK}}
        )
    except (ValueError, LookupError, TypeError, RecursionError):
        return Reply({"task": TASK})


class Agent:
    """It has no card until `publish` is called, and executes any call that reaches it."""

    def __init__(self, server, host, tls=True):
        self.server, self.host = server, host
        self.port = server.tls_port if tls else server.plain_port
        self.authority = f"{host}:{self.port}"
        self.origin = f"{'https' if tls else 'http'}://{self.authority}"
        self.rpc, self.rest = self.url("/rpc"), self.url("/rest")
        self.card_url = self.url(CARD_PATH)
        self.requests = []
        self.fallback = answer_call
        self._routes = {}
        self._documents = set()

    def url(self, path):
        return self.origin + path

    def endpoint(self, binding):
        return {"JSONRPC": self.rpc, "HTTP+JSON": self.rest, "GRPC": self.origin}[binding]

    def interfaces(self, version="1.0", **more):
        """One interface for each binding."""
        bindings = ("JSONRPC", "HTTP+JSON", "GRPC")
        return [interface(self.endpoint(name), name, version, **more) for name in bindings]

    def card(self, *interfaces, signer=KEY, **changes):
        """A card that earns `domain` trust and no finding; unsigned with `signer=None`."""
        card = build_card(*(interfaces or self.interfaces()), **changes)
        return self.sign(card, signer) if signer else card

    def sign(self, card, signer=KEY):
        """Signs `card` and serves the key at its `jku`."""
        self.serve(KEYS_PATH, signer.jwks)
        return signer.sign(card, self.url(KEYS_PATH))

    def publish(self, *interfaces, at=CARD_PATH, headers=None, **changes):
        """Serves `self.card(...)`, and returns it."""
        card = self.card(*interfaces, **changes)
        self.serve(at, Reply(card, headers=headers or {}))
        return card

    def serve(self, path, answer):
        """Like `route`, for a card or a key set: a GET of it does not count among `calls`."""
        self._documents.add(path)
        self.route(path, answer)

    def route(self, path, answer, early=False):
        """`answer` is a Reply, a Raw, a body, or a function (plain or async) from request to one.

        The function runs on the server's loop once the body is in, or with `early` at the head.
        """
        self._routes[path] = answer, early

    async def respond(self, request):
        answer, early = self._routes.get(request.path, (self.fallback, False))
        if not early:
            async for _ in request.chunks():
                pass
        answer = answer(request) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        return Reply(answer) if isinstance(answer, bytes | dict | list) else answer

    def _is_fetch(self, request):
        is_document = request.path in self._documents or request.path.endswith(_CARD_NAMES)
        return request.method == "GET" and is_document

    @property
    def calls(self):
        """Every request but the fetches of cards and keys."""
        return [request for request in self.requests if not self._is_fetch(request)]

    def fetches(self, path=CARD_PATH):
        return [request for request in self.requests if request.path == path]

    @property
    def connections(self):
        """Those that named this host, in TLS or anywhere in their first bytes."""
        name = self.host.encode()
        return [
            connection
            for connection in list(self.server.connections)
            if connection.sni == self.host or (not connection.sni and name in connection.raw[:8192])
        ]

    def assert_untouched(self):
        """Not one byte has arrived, fetches of cards and keys apart."""
        self.server.settle()
        assert self.calls == []
        assert [c.stray for c in self.connections if c.stray and c.stray[:4] != b"GET "] == []
