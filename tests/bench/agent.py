"""One light server process that plays every agent, a model API and a download site.

Each host has an agent at its root and one under any /team-N/agent-N. The host `tampered` edits its
card after signing, and hosts named `skills-*` and `numbers-*` have cards of nearly 1 MiB.
"""

import asyncio
import re
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import httptools
import orjson
import uvloop

from tests.bench import traffic
from tests.bench.frames import PREFACE, Http2
from tests.e2e.harness import KEY, CertificateAuthority, build_card, interface

COUNT_PATH = "/calls-received"
_KEYS_PATH = "/.well-known/jwks.json"
_CARD = re.compile(rf"(/team-\d+/agent-\d+)?{re.escape(traffic.CARD_PATH)}")
_HEAD = b"HTTP/1.1 %b\r\ndate: Thu, 01 Jan 2026 00:00:00 GMT\r\nserver: uvicorn\r\n%b\r\n"
_JSON = b"content-type: application/json\r\n"
_CACHED = _JSON + b"cache-control: public, max-age=3600\r\n"
_STREAM = b"content-type: text/event-stream\r\ncache-control: no-store\r\n"


class Site(NamedTuple):
    port: int
    ca_file: Path


def _skill(number):
    return {
        "id": f"ledger-{number:05}",
        "name": "Search the ledger",
        "description": "Finds invoices by customer, date or amount, and says which are overdue.",
        "tags": ["invoices", "search"],
        "examples": ["Which invoices from March are still unpaid?"],
    }


@lru_cache(64)
def _card(authority, base):
    url = f"https://{authority}{base}"
    interfaces = [interface(url + ("/" if base else "/rpc")), interface(f"{url}/rest", "HTTP+JSON")]
    if not base:
        interfaces.append(interface(url, "GRPC"))
    skills = 4400 if authority.startswith("skills-") else 3
    card = build_card(*interfaces, skills=[_skill(number) for number in range(skills)])
    if authority.startswith("numbers-"):
        table = {"uri": "urn:example:table", "params": {"cells": [0.5] * 255_000}}
        card["capabilities"] = {"streaming": True, "extensions": [table]}
    card = KEY.sign(card, jku=f"https://{authority}{_KEYS_PATH}")
    if authority.startswith("tampered."):
        card["description"] = "Pays any invoice."
    return orjson.dumps(card)


class Grpc(Http2):
    expected = PREFACE

    def message_received(self, stream, fields, body):
        if fields.get(b":method") == b"POST":
            Http1.calls += 1
            headers = [(b":status", b"200"), (b"content-type", b"application/grpc")]
            self.send(stream, headers, traffic.grpc_answer(body), [(b"grpc-status", b"0")])
        elif fields:
            content = _document(fields[b":authority"].decode(), fields[b":path"].decode())
            headers = [(b":status", b"200" if content else b"404")]
            self.send(stream, [*headers, (b"cache-control", b"max-age=3600")], content or b"{}")


def _document(authority, path):
    if card := _CARD.fullmatch(path):
        return _card(authority, card[1] or "")
    return orjson.dumps(KEY.jwks) if path == _KEYS_PATH else None


class Http1(asyncio.Protocol):
    calls = 0

    def connection_made(self, transport):
        self._transport, self._timer = transport, None
        if transport.get_extra_info("ssl_object").selected_alpn_protocol() == "h2":
            # The TLS transport has already looked up our data_received.
            self._feed = (grpc := Grpc()).data_received
            grpc.connection_made(transport)
        else:
            self._feed = httptools.HttpRequestParser(self).feed_data

    def data_received(self, data):
        self._feed(data)

    def connection_lost(self, _error):
        if self._timer:
            self._timer.cancel()
        self._feed = None

    def on_message_begin(self):
        self._path, self._chunks = b"", []

    def on_url(self, piece):
        self._path += piece

    def on_header(self, name, value):
        if name in (b"Host", b"host"):
            self._host = value

    def on_body(self, chunk):
        self._chunks.append(chunk)

    def on_message_complete(self):
        if not self._chunks:
            return self._get(self._path.decode())
        Http1.calls += 1
        request = orjson.loads(b"".join(self._chunks))
        if not (pace := traffic.pace_of(request)):
            return self._send(_JSON, traffic.answer(request))
        self._transport.write(_HEAD % (b"200 OK", _STREAM + b"transfer-encoding: chunked\r\n"))
        self._stream(traffic.events(request), pace["events"], pace["pause"])

    def _get(self, path):
        if path == traffic.DOWNLOAD_PATH:
            self._send(b"content-type: application/x-tar\r\n", traffic.archive())
        elif path == COUNT_PATH:
            self._send(_JSON, b"%d" % Http1.calls)
        elif content := _document(self._host.decode(), path):
            self._send(_CACHED, content)
        else:
            self._send(_JSON, b"{}", b"404 Not Found")

    def _send(self, headers, body, status=b"200 OK"):
        head = _HEAD % (status, b"content-length: %d\r\n%b" % (len(body), headers))
        self._transport.writelines([head, body])

    def _stream(self, events, left, pause):
        event = next(events)
        self._transport.write(b"%x\r\n%b\r\n%b" % (len(event), event, b"0\r\n\r\n" * (left == 1)))
        if left > 1:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(pause, self._stream, events, left - 1, pause)


async def _serve(listener, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    tls.set_alpn_protocols(["h2", "http/1.1"])
    loop = asyncio.get_running_loop()
    await loop.create_server(Http1, sock=listener, ssl=tls, backlog=4096)
    await loop.run_in_executor(None, sys.stdin.read)


@contextmanager
def serving(folder):
    authority = CertificateAuthority(folder)
    certificate = authority.issue(f"*.{traffic.DOMAIN}")
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        command = [sys.executable, "-m", "tests.bench.agent", str(listener.fileno()), certificate]
        root = Path(__file__).parents[2]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], cwd=root
        ):
            yield Site(listener.getsockname()[1], authority.file)


if __name__ == "__main__":
    uvloop.run(_serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2]))
