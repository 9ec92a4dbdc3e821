"""HTTP/2 clients, before HTTP/2 and HTTP/1 servers."""

import asyncio
import random
import signal
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from h2.errors import ErrorCodes
from h2.events import (
    ConnectionTerminated,
    DataReceived,
    InformationalResponseReceived,
    RequestReceived,
    ResponseReceived,
    StreamEnded,
    StreamReset,
    TrailersReceived,
)
from h2.settings import SettingCodes
from h2.stream import StreamState
from hyperframe.frame import GoAwayFrame

from tests.e2e.harness import CARD_PATH, Reply, interface, released, wait_for
from tests.e2e.sockets import (
    CALL,
    MIB,
    OK,
    POLICY,
    VERSION,
    Frames,
    Listener,
    chunked,
    descriptors,
    request,
    reset,
)

pytestmark = pytest.mark.mitmdump

A2A = ("a2a-version", "1.0")
STATUS_200 = [(":status", "200")]


@pytest.fixture
def listener():
    with Listener() as listener:
        yield listener.listen()


@pytest.fixture
def old_listener(authority):
    """A server that has only HTTP/1.1."""
    with Listener("old.test", authority.server_context("old.test", alpn=["http/1.1"])) as listener:
        yield listener.listen()


def channel(gate, host):
    return Frames(gate.tunnel(host.origin, alpn=("h2",)), client=True)


def begin(client, listener, *fields):
    """A stream of other traffic, still open in both directions."""
    stream = client.open(listener.authority, *fields)
    client.h2.send_data(stream, bytes(16))
    client.flush()
    return stream


def connected(gate, listener, **options):
    """The client, the server, and one stream that has arrived. Its number is 1 for both."""
    client = channel(gate, listener)
    begin(client, listener)
    server = Frames(listener.accept(), client=False, **options)
    server.next(DataReceived)
    server.next(RequestReceived)
    return client, server


def send(side, size):
    """More than a first window, on stream 1. The first part flows, which widens the window."""
    assert side.fill(1, 40_000) == 40_000
    side.sync()
    side.sync()
    assert side.fill(1, size - 40_000) == size - 40_000


def status(client, stream):
    return int(dict(client.next(ResponseReceived, stream).headers)[b":status"])


def test_cleartext_grpc_is_judged(shared_proxy, connect, server):
    gate, agent = connect(shared_proxy(POLICY)), server.agent(under="cleartext.test", tls=False)
    agent.publish(interface(agent.origin, "GRPC"), signer=None)
    gate.refuses(gate.send(agent.origin, "GRPC", version="9.0"), agent, "version.unsupported")
    assert gate.send(agent.origin, "GRPC").grpc_status == "0"
    assert [received.http_version for received in agent.calls] == ["2"]


def test_a_client_that_offers_both_gets_http_1(gate, agent):
    wire = gate.tunnel(agent.origin, alpn=("h2", "http/1.1"))
    assert wire.socket.selected_alpn_protocol() == "http/1.1"


@pytest.mark.parametrize("method", ["POST", "GET"])
@pytest.mark.parametrize("whole", [True, False], ids=["whole", "streamed"])
def test_a_body_without_a_length_is_framed_for_an_http_1_server(gate, server, method, whole):
    agent = server.agent(alpn=["http/1.1"])
    client, smuggled = channel(gate, agent), request(agent.authority, VERSION)
    stream = client.open(agent.authority, method=method)
    client.h2.send_data(stream, smuggled, end_stream=whole)
    if not whole:
        client.flush()
        wait_for(lambda: agent.calls)
        client.h2.end_stream(stream)
    client.next(StreamEnded, stream)
    agent.server.settle()
    assert [(call.path, call.body) for call in agent.calls] == [("/upload", smuggled)]


SMUGGLING = {
    "line break in a value": ([("x-note", "a\r\n\r\nPOST /rpc HTTP/1.1")], {}),
    "line break in a name": ([("x\r\nhost", "a")], {}),
    "transfer-encoding": ([("transfer-encoding", "chunked")], {}),
    "another host": ([("host", "other.test")], {}),
    "space in the path": ([], {"path": "/a HTTP/1.1"}),
    "space in the method": ([], {"method": "POST /rpc"}),
    "URL as the path": ([], {"path": "http://other.test/"}),
    "length with no body": ([("content-length", "5")], {}),
}


@pytest.mark.parametrize("case", SMUGGLING)
def test_what_http_1_would_read_otherwise_is_not_sent(gate, old_listener, case):
    fields, line = SMUGGLING[case]
    client = channel(gate, old_listener)
    client.open(old_listener.authority, *fields, end=True, **line)
    client.flush()
    while not client.seen(ResponseReceived) and (data := client.end.receive()):
        client.events += client.h2.receive_data(data)
    assert all(dict(e.headers)[b":status"] == b"400" for e in client.seen(ResponseReceived))
    assert not old_listener.is_dialled


@pytest.mark.parametrize("declared", [2, len(CALL) + 1], ids=["short", "long"])
def test_a_content_length_that_lies_gets_nothing_through(gate, server, declared):
    agent = server.agent(alpn=["http/1.1"])
    agent.publish()
    client = channel(gate, agent)
    stream = client.open(agent.authority, A2A, ("content-length", str(declared)), path="/rpc")
    client.h2.send_data(stream, CALL)
    client.h2.send_headers(stream, [("x", "y")], end_stream=True)
    client.flush()
    while not client.seen(ResponseReceived) and (data := client.end.receive()):
        client.events += client.h2.receive_data(data)
    agent.assert_untouched()


def test_an_http_1_exchange_is_translated_both_ways(gate, old_listener):
    client = channel(gate, old_listener)
    stream = begin(client, old_listener, ("cookie", "a=1"), ("cookie", "b=2"))
    end = old_listener.accept()
    assert b"\r\ncookie: a=1; b=2\r\n" in end.head()
    client.h2.send_headers(stream, [("digest", "1")], end_stream=True)
    client.flush()
    assert end.head() == chunked(bytes(16), trailers=b"digest: 1\r\n")
    end.send(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nX-A: 1\r\n")
    end.send(b"Connection: keep-alive\r\nKeep-Alive: 5\r\nTransfer-Encoding: chunked\r\n\r\n")
    end.send(chunked(b"ok", trailers=b"Digest: 2\r\n"))
    assert client.next(InformationalResponseReceived).headers[1] == (b"link", b"</a>")
    assert client.next(ResponseReceived).headers == [(b":status", b"200"), (b"x-a", b"1")]
    assert client.next(TrailersReceived).headers == [(b"digest", b"2")]
    assert client.body(stream) == b"ok"


@pytest.mark.parametrize("leave", ["close", "reset"])
def test_only_an_orderly_close_ends_a_close_delimited_response(gate, old_listener, leave):
    client = channel(gate, old_listener)
    stream = client.open(old_listener.authority, method="GET", end=True)
    client.flush()
    end = old_listener.accept()
    end.head()
    end.send(b"HTTP/1.1 200 OK\r\n\r\nhalf")
    client.next(DataReceived)
    reset(end) if leave == "reset" else end.close()
    client.next(StreamReset if leave == "reset" else StreamEnded, stream)


def test_many_streams_reach_an_http_1_server_at_once_and_reuse_its_connections(gate, server):
    agent, width = server.agent(alpn=["http/1.1"]), 12
    barrier = asyncio.Barrier(width)

    async def together(_):
        await barrier.wait()
        return Reply(b"ok")

    agent.route("/page", together)
    client = channel(gate, agent)
    for _ in range(4):
        streams = [
            client.open(agent.authority, method="GET", path="/page", end=True) for _ in range(width)
        ]
        for stream in streams:
            client.next(StreamEnded, stream)
            assert client.body(stream) == b"ok"
    assert len(agent.connections) == width


def test_a_failed_dial_is_not_remembered(gate):
    with Listener() as listener:
        client = channel(gate, listener)
        streams = [begin(client, listener) for _ in range(3)]
        assert [status(client, stream) for stream in streams] == [502] * 3
        listener.listen()
        begin(client, listener)
        assert Frames(listener.accept(), client=False).next(DataReceived).data == bytes(16)


def test_streams_beyond_a_servers_limit_take_another_connection(gate, listener):
    client, _ = connected(gate, listener, settings={SettingCodes.MAX_CONCURRENT_STREAMS: 1})
    begin(client, listener)
    assert Frames(listener.accept(), client=False).next(DataReceived).data == bytes(16)


def test_a_graceful_goaway_lets_accepted_streams_finish(gate, listener):
    client, server = connected(gate, listener)
    late = begin(client, listener)
    server.next(RequestReceived)
    server.end.send(GoAwayFrame(0, last_stream_id=1).serialize())
    assert client.next(StreamReset, late).error_code == ErrorCodes.REFUSED_STREAM
    begin(client, listener)
    Frames(listener.accept(), client=False).next(RequestReceived)
    client.h2.end_stream(1)
    client.flush()
    server.next(StreamEnded, 1)
    server.h2.send_headers(1, STATUS_200, end_stream=True)
    server.flush()
    assert status(client, 1) == 200
    server.end.receive_until()


@pytest.mark.parametrize("code", [ErrorCodes.CANCEL, ErrorCodes.ENHANCE_YOUR_CALM])
@pytest.mark.parametrize("by", ["client", "server"])
def test_a_reset_reaches_the_other_side_and_spares_the_connection(gate, listener, by, code):
    client, server = connected(gate, listener)
    one, two = (client, server) if by == "client" else (server, client)
    one.h2.reset_stream(1, code)
    one.flush()
    assert two.next(StreamReset, 1).error_code == (code if by == "server" else ErrorCodes.CANCEL)
    begin(client, listener)
    assert server.next(RequestReceived).stream_id == 3


def test_a_whole_response_survives_the_reset_that_stops_its_upload(gate, listener):
    """RFC 9113 8.1. The response is larger than the client's window, so it is still on its way."""
    client, server = connected(gate, listener)
    server.h2.send_headers(1, STATUS_200)
    send(server, 100_000)
    server.h2.send_headers(1, [("grpc-status", "0")], end_stream=True)
    server.h2.reset_stream(1, ErrorCodes.NO_ERROR)
    server.sync()
    client.h2.increment_flow_control_window(MIB)
    client.h2.increment_flow_control_window(MIB, 1)
    client.next(TrailersReceived)
    assert len(client.body(1)) == 100_000


@pytest.mark.parametrize("responded", [False, True])
def test_a_server_that_drops_its_connection_ends_its_streams(gate, listener, responded):
    client, server = connected(gate, listener)
    if responded:
        server.h2.send_headers(1, STATUS_200)
        server.flush()
        assert status(client, 1) == 200
    reset(server.end)
    assert client.next(StreamReset, 1) if responded else status(client, 1) == 502


def test_trailers_and_continue_pass(gate, listener):
    client, server = connected(gate, listener)
    stream = client.open(listener.authority, ("expect", "100-continue"))
    assert client.next(InformationalResponseReceived).headers == [(b":status", b"100")]
    client.h2.send_data(stream, bytes(16))
    client.h2.send_headers(stream, [("digest", "1")], end_stream=True)
    client.flush()
    assert server.next(TrailersReceived).headers == [(b"digest", b"1")]
    server.h2.send_headers(stream, STATUS_200)
    server.h2.send_headers(stream, [("digest", "2")], end_stream=True)
    server.flush()
    assert client.next(TrailersReceived).headers == [(b"digest", b"2")]


def test_a_grpc_server_of_another_service_may_speak_first(gate, listener):
    client = channel(gate, listener)
    grpc = ("content-type", "application/grpc"), ("te", "trailers")
    stream = client.open(listener.authority, *grpc, path="/a.B/Chat")
    client.flush()
    server = Frames(listener.accept(), client=False)
    server.next(RequestReceived)
    server.h2.send_headers(1, STATUS_200)
    server.h2.send_data(1, bytes(5))
    server.flush()
    assert client.next(DataReceived).data == bytes(5)
    client.h2.send_data(stream, b"\0\0\0\0\2\x08\x01")
    client.flush()
    assert server.next(DataReceived).data == b"\0\0\0\0\2\x08\x01"


def test_a_refusal_comes_while_the_body_still_does(gate, listener):
    client = channel(gate, listener)
    stream, sent = client.open("other.test"), 0
    assert status(client, stream) == 421
    while (sent := sent + client.fill(stream, MIB - sent)) < MIB:
        client.pump()
    assert not listener.is_dialled


def test_saturated_streams_are_paced_and_hold_up_no_other(gate, listener):
    client, server = connected(gate, listener)
    server.h2.send_headers(1, STATUS_200)
    size, sent = 4 * MIB, {client: 0, server: 0}
    for side in (client, server):
        side.h2.increment_flow_control_window(64 * MIB)
    for _ in range(10):
        for side in sent:
            side.sync()
            sent[side] += side.fill(1, size - sent[side])
    assert max(sent.values()) < 2 * MIB

    other = begin(client, listener)
    server.next(DataReceived, other)
    server.h2.send_headers(other, STATUS_200)
    server.h2.send_data(other, b"ok", end_stream=True)
    server.flush()
    client.next(StreamEnded, other)

    for side in sent:
        side.h2.increment_flow_control_window(size, 1)
    for _ in range(200):
        for side in sent:
            side.sync()
            sent[side] += side.fill(1, size - sent[side])
        if len(client.body(1)) == len(server.body(1)) == size:
            break
    assert len(client.body(1)) == len(server.body(1)) == size


def test_an_oversized_frame_is_not_waited_for(gate, listener):
    """h2 checks the length of a frame only once it has all of it."""
    client = channel(gate, listener)
    client.sync()
    with suppress(ConnectionError):
        client.end.send(b"\xff\xff\xff\0\0\0\0\0\1" + bytes(MIB))
    assert client.end.receive_until() == b""


def test_the_end_of_a_body_needs_no_window(gate, listener):
    client, server = connected(gate, listener)
    server.h2.send_headers(1, STATUS_200)
    send(server, 70_000)
    server.h2.end_stream(1)
    server.sync()
    client.h2.increment_flow_control_window(MIB)
    client.h2.increment_flow_control_window(70_000 - 65_535, 1)
    client.next(StreamEnded, 1)


def test_a_window_that_settings_make_negative_only_delays(gate, listener):
    client, server = connected(gate, listener)
    server.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1})
    server.sync()
    client.h2.send_data(1, b"x" * 100, end_stream=True)
    client.sync()
    server.h2.increment_flow_control_window(1000, 1)
    server.next(StreamEnded, 1)
    assert server.body(1) == b"x" * 100


@pytest.mark.parametrize("leave", ["reset", "close"])
@pytest.mark.parametrize("moment", ["discovery", "forwarded"])
def test_a_client_that_gives_up_leaves_a_result(gate, agent, moment, leave):
    go, card = threading.Event(), agent.publish()

    async def late_card(_):
        await released(go)
        return card

    agent.route("/rpc", lambda _: released(threading.Event()))
    if moment == "discovery":
        agent.serve(CARD_PATH, late_card)
    client = channel(gate, agent)
    stream = client.open(agent.authority, A2A, path="/rpc")
    client.h2.send_data(stream, CALL, end_stream=True)
    client.flush()
    wait_for(agent.fetches if moment == "discovery" else lambda: agent.calls)
    if leave == "reset":
        client.h2.reset_stream(stream, ErrorCodes.CANCEL)
        client.sync()
    else:
        client.end.close()
    go.set()
    call = gate.proxy.audit.wait("call", url=agent.rpc)
    assert gate.proxy.audit.wait("result", id=call["id"])["ended"] == "client_closed"
    if (moment, leave) == ("discovery", "reset"):
        agent.assert_untouched()


def resident(proxy):
    return int(Path(f"/proc/{proxy.process.pid}/statm").read_text().split()[1]) * 4096


@pytest.mark.paths("no-relay")
def test_a_long_lived_channel_does_not_grow(start_proxy, connect, old_listener):
    gate = connect(start_proxy())
    client = channel(gate, old_listener)

    def exchange(times):
        """Each on a new connection to the server, among streams that are refused or given up."""
        for _ in range(times):
            for _ in range(20):
                client.open("other.test", end=True)
                client.h2.reset_stream(client.open(old_listener.authority))
            stream = client.open(old_listener.authority, method="GET", end=True)
            client.flush()
            end = old_listener.accept()
            end.head()
            end.send(OK.replace(b"OK", b"OK\r\nConnection: close"))
            client.next(StreamEnded, stream)
            client.h2.increment_flow_control_window(MIB)
            client.events.clear()
            end.close()

    exchange(15)
    memory, open_files = resident(gate.proxy), descriptors(gate.proxy)
    exchange(50)
    assert resident(gate.proxy) - memory < 2 * MIB
    wait_for(lambda: descriptors(gate.proxy) <= open_files)


@pytest.mark.paths("no-relay")
def test_a_drain_sends_goaway_only_to_a_client_that_opens_more(start_proxy, connect, listener):
    gate = connect(start_proxy())
    client, server = connected(gate, listener)
    idle = channel(gate, listener)
    idle.sync()
    gate.proxy.signal(signal.SIGTERM)
    assert idle.next(ConnectionTerminated).error_code == ErrorCodes.NO_ERROR
    server.h2.send_headers(1, STATUS_200)
    server.flush()
    assert status(client, 1) == 200
    assert not client.seen(ConnectionTerminated)
    late = begin(client, listener)
    server.next(RequestReceived, late)
    assert client.h2.receive_data(client.end.receive())[-1].last_stream_id >= late


@pytest.mark.parametrize("alpn", ["h2", "http/1.1"])
def test_streams_of_every_fate_share_a_channel(gate, server, alpn):
    """Seeded. Those that are not reset get their own body back, and each call has one result."""
    rng, agent = random.Random(7), server.agent(alpn=[alpn])
    agent.publish()
    agent.route("/upload", lambda received: Reply(received.chunks()), early=True)
    client, bodies, console = gate.http2(agent.origin), {}, len(gate.proxy.console)
    for _ in range(60):
        is_call = rng.random() < 0.5
        body = CALL if is_call else b"\0" + rng.randbytes(rng.choice([1, 20_000, 150_000]))
        stream = client.request(
            "POST", "/rpc" if is_call else "/upload", [A2A] * is_call, end=False
        )
        client.send(stream, body, end=rng.random() < 0.8)
        state = client.h2.streams[stream].state_machine.state
        if state is StreamState.OPEN or (state is not StreamState.CLOSED and rng.random() < 0.2):
            client.h2.reset_stream(stream, ErrorCodes.CANCEL)
        else:
            bodies[stream] = body
    for stream, body in bodies.items():
        answer = client.answer(stream)
        assert answer.verdict == "allow" if body is CALL else answer.body == body
    for call in gate.proxy.audit.records("call", url=agent.rpc):
        gate.proxy.audit.wait("result", id=call["id"])
        assert len(gate.proxy.audit.records("result", id=call["id"])) == 1
    assert "Traceback" not in gate.proxy.console[console:]
