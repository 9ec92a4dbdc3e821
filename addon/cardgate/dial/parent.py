"""A parent proxy."""

import asyncio
import base64
import socket
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote_to_bytes, urlsplit

import httptools

from cardgate.model.endpoint import join_authority, normal_host
from cardgate.model.limits import MAX_HEAD


@dataclass(frozen=True, slots=True)
class Parent:
    host: str
    port: int
    authorization: bytes | None = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        # The URL is not repeated: it may hold a password.
        mistake = ValueError("the upstream proxy must be http://[USER:PASSWORD@]HOST:PORT")
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            host, port = normal_host(parts.hostname or ""), parts.port or 80
        except ValueError:
            raise mistake from None
        if parts.scheme != "http":
            raise mistake
        if parts.username is None:
            return cls(host, port, None)
        secret = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        return cls(host, port, b"Basic " + base64.b64encode(secret))

    @property
    def url(self) -> str:
        return f"http://{join_authority(self.host, self.port)}"

    async def tunnel(self, sock: socket.socket, host: str, port: int) -> None:
        """Turn a connection to the parent into one to `host`. Raises OSError."""
        loop = asyncio.get_running_loop()
        target = join_authority(host, port).encode()
        request = b"CONNECT %s HTTP/1.1\r\nHost: %s\r\n" % (target, target)
        if self.authorization:
            request += b"Proxy-Authorization: %s\r\n" % self.authorization
        await loop.sock_sendall(sock, request + b"\r\n")
        head = bytearray()
        # Byte by byte, since what follows the head belongs to the tunnel.
        while not head.endswith(b"\r\n\r\n"):
            try:
                byte = sock.recv(1)
            except BlockingIOError:
                byte = await loop.sock_recv(sock, 1)
            if not byte or len(head) > MAX_HEAD:
                raise OSError(f"the upstream proxy {self.url} did not answer CONNECT")
            head += byte
        parser = httptools.HttpResponseParser(None)
        try:
            parser.feed_data(head)
        except httptools.HttpParserError:
            raise OSError(f"the upstream proxy {self.url} does not speak HTTP") from None
        if (status := parser.get_status_code()) // 100 != 2:
            raise OSError(f"the upstream proxy {self.url} answered CONNECT with {status}")
