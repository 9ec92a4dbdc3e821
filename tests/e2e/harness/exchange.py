"""What the fake agent receives, and what its handlers answer."""

import asyncio
import hashlib
import json
from dataclasses import dataclass, field

import httpx

KEPT = 16 << 20
"""Bytes kept of each body and connection. Sizes and digests cover everything."""


@dataclass(eq=False)
class Connection:
    sni: str | None = None
    raw: bytearray = field(default_factory=bytearray)
    """What arrived, after TLS."""
    stray: bytes = b""
    """What arrived and is not, or not yet, the head of a request."""
    closed: bool = False


class Received:
    """A request. It is recorded as soon as its head arrives."""

    def __init__(self, connection, http_version, method, target, authority, fields):
        self.connection, self.http_version = connection, http_version
        self.method, self.target = method.decode(), target.decode("latin-1")
        self.path = self.target.partition("?")[0]
        self.host = authority.decode("latin-1").rsplit(":", 1)[0].lower().removesuffix(".")
        self.fields = fields
        self.headers = httpx.Headers(fields)
        self.body, self.size, self.sha256 = bytearray(), 0, hashlib.sha256()
        self.complete = False
        self._chunks = asyncio.Queue()

    def __repr__(self):
        return f"<{self.method} {self.host}{self.target} {bytes(self.body[:80])}>"

    def json(self):
        return json.loads(self.body)

    def add(self, chunk):
        """The next part of the body; None ends it."""
        if chunk is None:
            self.complete = True
        else:
            self.size += len(chunk)
            self.sha256.update(chunk)
            if len(self.body) < KEPT:
                self.body += chunk
        self._chunks.put_nowait(chunk)

    async def chunks(self):
        """The body as it comes, for a handler routed with `early=True`."""
        while (chunk := await self._chunks.get()) is not None:
            yield chunk


@dataclass
class Reply:
    body: object = b""
    """Bytes, a dict or list for JSON, or an iterable (plain or async) of chunks to stream."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    trailers: dict = field(default_factory=dict)

    def __post_init__(self):
        self.headers = {name.lower(): value for name, value in self.headers.items()}
        if isinstance(self.body, dict | list):
            self.body = json.dumps(self.body).encode()
            self.headers.setdefault("content-type", "application/json")


@dataclass
class Raw:
    """Bytes, or an iterable of them, written as they are in place of an HTTP/1 response."""

    data: object
    close: bool = True


async def chunks_of(body):
    if isinstance(body, bytes | bytearray):
        body = [body]
    if hasattr(body, "__aiter__"):
        async for chunk in body:
            yield chunk
    else:
        for chunk in body:
            yield chunk


async def released(event):
    """Stalls a handler until the test sets a `threading.Event`."""
    while not event.is_set():
        await asyncio.sleep(0.01)
