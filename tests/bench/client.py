"""A light client of one agent, which checks every answer."""

import asyncio
import itertools
import socket
import ssl
from collections import Counter

import httptools
import orjson

from tests.bench import traffic
from tests.bench.frames import PREFACE, Http2

_GRPC_HEADERS = [
    (b"content-type", b"application/grpc"),
    (b"te", b"trailers"),
    (b"grpc-accept-encoding", b"identity, deflate, gzip"),
    (b"user-agent", b"grpc-python/1.86.1 grpc-c/56.0.0 (linux; chttp2)"),
    (b"a2a-version", b"1.0"),
]


class BrokenRun(Exception):
    """What came back is not what should have, so no figure from this run means anything."""


class HungUp(BrokenRun):
    """The connection ended before any byte of the answer."""


def expect(condition, what, *seen):
    if not condition:
        raise BrokenRun(f"expected {what}, got {' '.join(repr(each)[:600] for each in seen)}")


class Http1(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self._answer = transport, None
        self._parser = httptools.HttpResponseParser(self)

    def exchange(self, request, *, first_chunk=False):
        """A future of the status, the headers and the body, or only the body's first chunk."""
        if self.transport.is_closing():
            raise HungUp("a kept-alive connection was closed")
        self._fields, self._chunks, self._first_chunk = {}, [], first_chunk
        self._answer = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._answer

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        self._fields[name.lower()] = value

    def on_body(self, chunk):
        self._chunks.append(chunk)
        if self._first_chunk:
            self.on_message_complete()

    def on_message_complete(self):
        if not self._answer.done():
            status = self._parser.get_status_code()
            self._answer.set_result((status, self._fields, b"".join(self._chunks)))

    def connection_lost(self, error):
        self._parser = None
        if self._answer and not self._answer.done():
            kind = BrokenRun if self._fields else HungUp
            self._answer.set_exception(kind(f"the connection closed mid-call ({error!r})"))


class Channel(Http2):
    greeting = PREFACE

    def __init__(self):
        self._streams, self._answers = itertools.count(1, 2), {}

    def exchange(self, headers, body):
        expect(not self.transport.is_closing(), "an open channel", "a closed one")
        stream = next(self._streams)
        answer = self._answers[stream] = asyncio.get_running_loop().create_future()
        self.send(stream, headers, body)
        return answer

    def message_received(self, stream, fields, body):
        if (answer := self._answers.pop(stream, None)) and not answer.done():
            answer.set_result((int(fields.get(b":status", 0)), fields, body))

    def connection_lost(self, error):
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(BrokenRun(f"the channel closed mid-call ({error!r})"))


class Route:
    """The way to the agents, through a proxy or not, with a tally of what was sent along it."""

    def __init__(self, agent_port, ca_file, proxy_port=None, gated=False, hangs_up=False):
        self.agent_port, self.gated, self._proxy_port = agent_port, gated, proxy_port
        self.hangs_up = hangs_up
        """Squid now and then closes a kept-alive connection. Anyone else who does voids the run."""
        self.tally = Counter()
        """A2A `calls`, requests with a body that `arrived` at the agent, and `hang-ups`."""
        self._tls = {}
        for protocol, alpn in ((Http1, "http/1.1"), (Channel, "h2")):
            self._tls[protocol] = ssl.create_default_context(cafile=ca_file)
            self._tls[protocol].verify_flags &= ~ssl.VERIFY_X509_STRICT  # Squid's leaves fail it.
            self._tls[protocol].set_alpn_protocols([alpn])

    async def connect(self, host, protocol):
        loop, sock = asyncio.get_running_loop(), socket.socket()
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await loop.sock_connect(sock, ("127.0.0.1", self._proxy_port or self.agent_port))
        if self._proxy_port:
            target = f"{host}:{self.agent_port}"
            request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"
            await loop.sock_sendall(sock, request.encode())
            reply = await loop.sock_recv(sock, 4096)
            expect(reply[9:12] == b"200" and reply.endswith(b"\r\n\r\n"), "a tunnel", reply)
        tls = self._tls[protocol]
        return (await loop.create_connection(protocol, sock=sock, ssl=tls, server_hostname=host))[1]


class Client:
    """One connection. Clients take turns at looking like the Python and the JavaScript SDK."""

    _sdks = itertools.cycle([traffic.PYTHON, traffic.JAVASCRIPT])

    def __init__(self, route, name):
        self._route, self._host = route, f"{name}.{traffic.DOMAIN}"
        self._authority = f"{self._host}:{route.agent_port}"
        self._sdk, self._token = next(self._sdks), traffic.token()
        self._refused = route.gated and name == "tampered"
        self._connection = None

    async def connect(self, protocol=Http1):
        self.close()
        self._connection = await self._route.connect(self._host, protocol)
        return self

    def close(self):
        if self._connection:
            self._connection.transport.close()

    async def get(self, path, headers="", status=200):
        request = traffic.http_request(self._sdk, self._authority, path, headers)
        answer = await self._exchange(request)
        expect(answer[0] == status, f"{status} for {path}", *answer)
        return answer[2]

    async def fetch_card(self):
        card = await self.get(traffic.CARD_PATH, traffic.VERSION, 403 if self._refused else 200)
        expect(self._refused or orjson.loads(card)["signatures"], "a signed card", card)

    async def download(self):
        body = await self.get(traffic.DOWNLOAD_PATH)
        expect(body == traffic.archive(), "the archive", len(body), "other bytes")

    async def json_rpc(self, size=traffic.KB, path="/rpc"):
        call = traffic.json_rpc(self._sdk, "SendMessage", traffic.send_message(size))
        self._check(await self._post(path, call), traffic.answer(call))

    async def rest(self, size=traffic.KB):
        call = traffic.send_message(size)
        self._check(await self._post("/rest/message:send", call), traffic.answer(call))

    async def stream(self, events, pause, *, leave_open=False):
        params = traffic.send_message(traffic.KB, {"events": events, "pause": pause})
        call = traffic.json_rpc(self._sdk, "SendStreamingMessage", params)
        answer = await self._post("/rpc", call, first_chunk=leave_open)
        wanted = itertools.islice(traffic.events(call), 1 if leave_open else None)
        self._check(answer, b"".join(wanted))

    async def grpc(self, size=traffic.KB):
        body = traffic.grpc_request(size)
        headers = [
            (":path", traffic.GRPC_PATH),
            (":authority", self._authority),
            (":method", "POST"),
            (":scheme", "https"),
            *_GRPC_HEADERS,
            ("authorization", self._token),
        ]
        answer = await self._connection.exchange(headers, body)
        expect(answer[1].get(b"grpc-status") == b"0", "gRPC status 0", *answer)
        self._check(answer, traffic.grpc_answer(body))

    async def completion(self, events=0, pause=0):
        pace = {"events": events, "pause": pause} if events else None
        request = traffic.completion_request(4 * traffic.KB, pace)
        status, fields, body = await self._post(traffic.MODEL_PATH, request, version="")
        wanted = b"".join(traffic.events(request)) if events else traffic.answer(request)
        untouched = status == 200 and body == wanted and b"cardgate-id" not in fields
        expect(untouched, "the model's answer", status, fields, body)
        self._route.tally["arrived"] += 1

    def _post(self, path, document, version=traffic.VERSION, first_chunk=False):
        headers = f"{version}Authorization: {self._token}\r\n{traffic.trace_header()}"
        streaming = bool(traffic.pace_of(document))
        request = traffic.http_request(
            self._sdk, self._authority, path, headers, document, streaming
        )
        return self._exchange(request, first_chunk)

    async def _exchange(self, request, first_chunk=False):
        while True:
            try:
                return await self._connection.exchange(request, first_chunk=first_chunk)
            except HungUp:
                self._route.tally["hang-ups"] += 1
                if not self._route.hangs_up:
                    raise
                await self.connect()

    def _check(self, answer, wanted):
        status, fields, body = answer
        verdict, tally = fields.get(b"cardgate-verdict"), self._route.tally
        tally["calls"] += 1
        if self._refused:
            return expect(
                verdict == b"block" and b"signature.invalid" in body, "a refusal", *answer
            )
        expect(status == 200 and body == wanted, "the agent's answer", *answer)
        if self._route.gated:
            verified = verdict == b"allow" and fields[b"cardgate-trust"] == b"domain"
            expect(verified, "a verified card", fields)
        tally["arrived"] += 1
