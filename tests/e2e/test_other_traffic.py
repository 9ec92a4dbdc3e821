"""What is not A2A arrives byte for byte, and is held no longer than it must be."""

import asyncio
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue

import aiohttp
import grpc
import pytest
from aiohttp import web

from tests.call.spellings import CALL, JSON, NOISE, OTHER_TRAFFIC, RELEASED_EARLY, chat, post
from tests.e2e.harness import Reply, released, wait_for
from tests.e2e.harness.waiting import PATIENCE
from tests.e2e.transports import (
    CHUNKED,
    LAST_CHUNK,
    chunk,
    chunked,
    expecting,
    head,
    http2,
    length,
    split,
    whole,
)

pytestmark = pytest.mark.mitmdump

FRAMING = (b"host", b"content-length", b"transfer-encoding")
SECRETS = [(b"authorization", b"Bearer abc"), (b"cardgate-id", b"mine"), (b"cookie", b"a=b")]
ANSWER = Reply(NOISE[:999], 201, {"X-Model": "m", "Content-Encoding": "odd", "Set-Cookie": "c=d"})


def as_sent(request):
    headers = [(name, value) for name, value in request.fields if name.lower() not in FRAMING]
    return request.method.encode(), request.target.encode(), headers, request.body


def arrives_unchanged(gate, server, transport):
    for request in OTHER_TRAFFIC:
        request = request._replace(headers=request.headers + SECRETS)
        agent = server.agent(tls=False)
        agent.fallback = ANSWER
        answer = transport(gate, agent, request)
        assert list(map(as_sent, agent.requests)) == [request[1:]], request.name
        answer.headers.pop("content-length", None)
        assert (answer.status, answer.body) == (ANSWER.status, ANSWER.body), request.name
        assert dict(answer.headers) == ANSWER.headers, request.name
        assert agent.host not in gate.proxy.audit.text, request.name


@pytest.mark.parametrize("transport", [whole, http2])
def test_other_traffic_and_its_answers_arrive_byte_for_byte(gate, server, transport):
    arrives_unchanged(gate, server, transport)


@pytest.mark.paths("relay")
@pytest.mark.parametrize("transport", [split, chunked, expecting])
def test_other_traffic_arrives_however_it_travels(gate, server, transport):
    arrives_unchanged(gate, server, transport)


def has_received(agent, size, name):
    wait_for(lambda: agent.calls and agent.calls[0].size == size, f"the start of {name}")


def test_an_upload_that_cannot_be_a_call_arrives_before_it_ends(gate, server):
    for request in RELEASED_EARLY:
        agent, size = server.agent(tls=False), len(request.body)
        with gate.tunnel(agent.origin) as wire:
            # A short body of a stated length is awaited whole.
            if size > 70_000:
                wire.send(head(agent, request, length(size)) + request.body[:-1])
                size, rest = size - 1, request.body[-1:]
            else:
                wire.send(head(agent, request, CHUNKED) + chunk(request.body))
                rest = LAST_CHUNK
            has_received(agent, size, request.name)
            wire.send(rest)
            assert wire.answer().status == 200
        assert agent.calls[0].body == request.body


def test_each_token_of_a_models_stream_arrives_before_the_next_is_sent(gate, agent):
    tokens = [b'data: {"delta":"Hel"}\n\n', b'data: {"delta":"lo"}\n\n', b"data: [DONE]\n\n"]
    steps = [threading.Event() for _ in tokens]

    async def body():
        for token, step in zip(tokens, steps, strict=True):
            await released(step)
            yield token

    agent.route("/v1/messages", Reply(body(), headers={"Content-Type": "text/event-stream"}))
    with gate.http.stream("POST", agent.url("/v1/messages"), content=chat(CALL.decode())) as stream:
        chunks = stream.iter_raw()
        for token, step in zip(tokens, steps, strict=True):
            step.set()
            assert next(chunks) == token
        assert list(chunks) == []


def test_an_mcp_session_passes_beside_an_agent_on_the_same_host(gate, agent):
    agent.publish()
    gate.passes(gate.call(agent.rpc), agent)
    fetches = len(agent.fetches())
    session = {"MCP-Protocol-Version": "2025-11-25", "Mcp-Session-Id": "s", "Authorization": "x"}
    methods = ["initialize", "notifications/initialized", "tools/call", "tasks/get", "tasks/cancel"]
    for method in methods:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {}}).encode()
        headers = {} if method == "initialize" else session
        answer = gate.request("POST", agent.url("/mcp"), content=body, headers=headers)
        assert (answer.status, answer.verdict, agent.calls[-1].body) == (200, None, body)
    assert gate.request("DELETE", agent.url("/mcp"), headers=session).status == 200
    assert agent.calls[-1].headers["authorization"] == "x"
    assert len(agent.fetches()) == fetches


def test_javas_offer_of_h2c_is_declined_and_its_requests_still_count(gate, server):
    offer = [
        (b"Connection", b"Upgrade, HTTP2-Settings"),
        (b"HTTP2-Settings", b"AAEAAEAAAAIAAAAAAAMAAAAAAAQBAAAAAAUAAEAA"),
        (b"Upgrade", b"h2c"),
    ]
    model, stranger = server.agent(tls=False), server.agent(tls=False)
    request = post("chat", chat("hello"), JSON + offer, b"/v1/messages")
    assert whole(gate, model, request).status == 200
    assert as_sent(model.calls[0]) == (b"POST", b"/v1/messages", JSON, request.body)
    gate.refuses(whole(gate, stranger, post("a call", CALL, JSON + offer)), stranger)


@pytest.mark.parametrize("tls", [False, True], ids=["cleartext", "TLS"])
@pytest.mark.parametrize("greets", [False, True], ids=["client first", "server first"])
def test_a_bidirectional_grpc_stream_runs_in_lockstep(proxy, authority, tls, greets):
    def talk(messages, context):
        if greets:
            yield b"welcome"
        for message in messages:
            yield message[::-1]
        context.set_trailing_metadata([("farewell", "bye")])

    handlers = {"Talk": grpc.stream_stream_rpc_method_handler(talk)}
    with ExitStack() as stack:
        server = grpc.server(stack.enter_context(ThreadPoolExecutor(1)))
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("a.Chat", handlers)])
        options = [("grpc.http_proxy", proxy.url)]
        if tls:
            pem = authority.issue("chat.test").read_bytes()
            port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
            roots = grpc.ssl_channel_credentials(proxy.ca_file.read_bytes())
            channel = grpc.secure_channel(f"chat.test:{port}", roots, options)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
            channel = grpc.insecure_channel(f"chat.test:{port}", options)
        server.start()
        stack.callback(server.stop, None)
        outbox = SimpleQueue()
        stack.callback(outbox.put, None)
        method = stack.enter_context(channel).stream_stream("/a.Chat/Talk")
        replies = method(iter(outbox.get, None), timeout=PATIENCE)
        if greets:
            assert next(replies) == b"welcome"
        for message in (b"", CALL, NOISE * 10):
            outbox.put(message)
            assert next(replies) == message[::-1]
        outbox.put(None)
        assert list(replies) == []
        assert dict(replies.trailing_metadata()) == {"farewell": "bye"}


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_websocket_with_compression_carries_messages_both_ways(proxy, authority, scheme):
    async def echo(request):
        socket = web.WebSocketResponse(protocols=["chat"])
        await socket.prepare(request)
        await socket.send_str("welcome")
        async for message in socket:
            await socket.send_bytes(message.data[::-1])
        return socket

    app = web.Application()
    app.router.add_get("/live", echo)
    runner = web.AppRunner(app)
    await runner.setup()
    tls = authority.server_context("ws.test", alpn=["http/1.1"]) if scheme == "https" else None
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    url = f"{scheme}://ws.test:{runner.addresses[0][1]}/live"
    trust = ssl.create_default_context(cafile=proxy.ca_file)
    try:
        async with (
            asyncio.timeout(PATIENCE),
            aiohttp.ClientSession(proxy=proxy.url) as session,
            session.ws_connect(url, compress=15, protocols=["chat"], ssl=trust) as socket,
        ):
            assert (socket.compress, socket.protocol) == (15, "chat")
            assert await socket.receive_str() == "welcome"
            for message in (b"hello", b"hello" * 100_000, NOISE * 10):
                await socket.send_bytes(message)
                assert await socket.receive_bytes() == message[::-1]
            await socket.close()
            assert socket.close_code == 1000
    finally:
        await runner.cleanup()
