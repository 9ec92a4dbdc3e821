"""However a request is written, split or framed, it is judged once and arrives as judged."""

import threading
import time

import pytest

from tests.e2e.harness import CARD_PATH, Raw, Reply, released, wait_for
from tests.e2e.sockets import (
    CALL,
    MIB,
    OK,
    VERSION,
    Listener,
    chunked,
    descriptors,
    get,
    request,
    reset,
)

pytestmark = pytest.mark.mitmdump

CHUNKED = b"Transfer-Encoding: chunked"
EXPECT = b"Expect: 100-continue"
WEBSOCKET = (b"Connection: Upgrade", b"Upgrade: websocket")
SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"


@pytest.fixture
def listener():
    with Listener() as listener:
        yield listener.listen()


def calls_logged(gate, agent):
    return gate.proxy.audit.records("call", url=agent.rpc)


def result_of(gate, agent):
    (call,) = wait_for(lambda: calls_logged(gate, agent))
    result = gate.proxy.audit.wait("result", id=call["id"])
    assert gate.proxy.audit.records("result", id=call["id"]) == [result]
    return result


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("first", [b"PO", b"P", b"\r\n", b"\n\r\n"])
def test_a_short_or_empty_first_write_is_still_http(gate, server, tls, first):
    agent = server.agent(tls=tls)
    wire, data = gate.tunnel(agent.origin), request(agent.authority, VERSION)
    wire.send(first)
    time.sleep(0.02)
    wire.send(data.removeprefix(first))
    gate.refuses(wire.answer(), agent)


@pytest.mark.parametrize("data", [b"SSH-2.0-OpenSSH_9.6\r\n", b"\0\0\0\x08\x04\xd2\x16/", b"\x16x"])
def test_what_is_not_http_is_cut_off_and_recorded(gate, listener, data):
    wire = gate.tunnel(listener.origin)
    wire.send(data)
    assert wire.receive_until() == b""
    assert gate.proxy.audit.wait("egress", port=listener.port)["action"] == "refused"
    assert not listener.is_dialled


MALFORMED = {
    "both framings": {"lines": [CHUNKED, b"Content-Length: 5"], "body": chunked(b"")},
    "two lengths": {"lines": [b"Content-Length: 0", b"Content-Length: 1"]},
    "signed length": {"lines": [b"Content-Length: +1"]},
    "space before the colon": {"lines": [b"Content-Length : 0"]},
    "unknown coding": {"lines": [b"Transfer-Encoding: xchunked"]},
    "stacked coding": {"lines": [b"Transfer-Encoding: gzip, chunked"]},
    "folded header": {"lines": [b"X-Note: a", b" Content-Length: 0"]},
    "bare CR": {"lines": [b"X-Note: a\rContent-Length: 0"]},
    "NUL": {"lines": [b"X-Note: a\0b"]},
    "bad chunk size": {"lines": [CHUNKED], "body": b"0x1\r\n{\r\n0\r\n\r\n"},
    "bad chunk end": {"lines": [CHUNKED], "body": b"1\r\n{..0\r\n\r\n"},
    "endless chunk size": {"lines": [CHUNKED], "body": b"1;" + b"x" * 200_000},
    "chunks in 1.0": {"lines": [CHUNKED], "body": chunked(b"{"), "version": b"1.0"},
    "unknown version": {"lines": [], "version": b"2.0"},
    "asterisk without OPTIONS": {"lines": [VERSION], "target": b"*"},
    "lower-case HEAD": {"lines": [], "method": b"head"},
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_request_gets_one_400_and_nothing_after_it_is_read(gate, listener, case):
    options, wire = dict(MALFORMED[case]), gate.tunnel(listener.origin)
    bad = request(listener.authority, *options.pop("lines"), **options)
    wire.send(bad + get(listener.authority))
    assert wire.answer().status == 400
    assert wire.receive_until() == b""
    assert not listener.is_dialled


def test_a_query_that_is_not_ascii_passes_as_curl_sends_it(gate, listener):
    data = get(listener.authority, target="/?q=é".encode())
    gate.tunnel(listener.origin).send(data)
    assert listener.accept().head() == data


def test_an_endless_header_is_refused(gate, listener):
    wire = gate.tunnel(listener.origin)
    wire.send(b"GET / HTTP/1.1\r\nX-Long: " + b"a" * MIB)
    assert wire.answer().status == 431


@pytest.mark.parametrize("declared", [2, len(CALL) + 1], ids=["short", "long"])
def test_a_content_length_that_lies_smuggles_no_call(gate, agent, declared):
    wire, call = gate.tunnel(agent.origin), request(agent.authority, VERSION)
    body = b"{}" + call if declared == 2 else CALL
    wire.send(request(agent.authority, b"Content-Length: %d" % declared, body=body))
    if declared == 2:
        assert wire.answer().verdict is None
        assert wire.answer().verdict == "block"
        assert [bytes(received.body) for received in agent.calls] == [b"{}"]
    else:
        wire.close()
        agent.assert_untouched()


def test_a_chunked_call_is_judged_whole(gate, server):
    good, bad = server.agent(), server.agent()
    good.publish()
    for agent in (good, bad):
        wire, body = gate.tunnel(agent.origin), chunked(CALL[:1], CALL[1:30], CALL[30:])
        wire.send(request(agent.authority, VERSION, CHUNKED, body=body))
        (gate.passes if agent is good else gate.refuses)(wire.answer(), agent)
    assert good.calls[0].body == CALL


def test_trailers_pass_both_ways_but_cannot_stand_in_for_headers(gate, listener):
    wire, trailers = gate.tunnel(listener.origin), b"Digest: 1\r\nA2A-Version: 1.0\r\n"
    wire.send(request(listener.authority, CHUNKED, body=chunked(b"\0", trailers=trailers)))
    end = listener.accept()
    end.head()
    assert end.head() == chunked(b"\0", trailers=b"Digest: 1\r\n")
    response = b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (CHUNKED, chunked(b"a", trailers=b"X: 2\r\n"))
    end.send(response)
    assert wire.receive_until(b"X: 2\r\n\r\n") == response


def test_a_call_takes_no_trailers_along(gate, agent):
    agent.publish()
    wire, body = gate.tunnel(agent.origin), chunked(CALL, trailers=b"Cardgate-Trust: trusted\r\n")
    wire.send(request(agent.authority, VERSION, CHUNKED, body=body))
    gate.passes(wire.answer(), agent)
    assert b"trusted" not in agent.calls[0].connection.raw


@pytest.mark.parametrize("has_card", [True, False])
def test_the_proxy_itself_says_continue(gate, agent, has_card):
    if has_card:
        agent.publish()
    wire = gate.tunnel(agent.origin)
    wire.send(request(agent.authority, VERSION, EXPECT).removesuffix(CALL))
    assert wire.receive_until(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    agent.assert_untouched()
    wire.send(CALL)
    (gate.passes if has_card else gate.refuses)(wire.answer(), agent)
    assert not any("expect" in received.headers for received in agent.calls)


def test_a_refusal_in_place_of_continue_ends_the_connection(gate, agent):
    wire = gate.tunnel(agent.origin)
    wire.send(request("other.test", EXPECT).removesuffix(CALL))
    assert wire.receive_until().startswith(b"HTTP/1.1 421 ")


@pytest.mark.parametrize("framing", [b"Content-Length: %d" % (2 * MIB), CHUNKED])
def test_a_refusal_comes_while_the_body_still_does(gate, agent, framing):
    wire, whole = gate.tunnel(agent.origin), bytes(2 * MIB)
    body = chunked(whole) if framing == CHUNKED else whole
    wire.send(request("other.test", framing, body=body[:100]))
    assert wire.answer().status == 421
    agent.route("/page", Reply(b"page"))
    wire.send(body[100:] + get(agent.authority))
    assert wire.answer().body == b"page"
    assert len(agent.calls) == 1


@pytest.mark.parametrize("has_card", [True, False])
def test_an_http_10_client_is_gated_and_sees_the_connection_end(gate, agent, has_card):
    if has_card:
        agent.publish()
    wire = gate.tunnel(agent.origin)
    wire.send(request(agent.authority, VERSION, version=b"1.0"))
    (gate.passes if has_card else gate.refuses)(wire.answer(), agent)
    assert wire.receive_until() == b""


def test_an_http_10_client_needs_no_host_and_gets_no_chunks(gate, listener):
    wire = gate.wire()
    wire.send(f"GET {listener.origin}/ HTTP/1.0\r\n\r\n".encode())
    end = listener.accept()
    assert end.head() == f"GET / HTTP/1.0\r\nHost: {listener.authority}\r\n\r\n".encode()
    end.send(b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n%b\r\n\r\n" % CHUNKED)
    end.send(chunked(b"a", b"b"))
    assert wire.receive_until() == b"HTTP/1.1 200 OK\r\n\r\nab"


@pytest.mark.parametrize("closer", ["client", "server"])
def test_a_websocket_to_another_server_works(gate, listener, closer):
    wire = gate.tunnel(listener.origin)
    wire.send(get(listener.authority, *WEBSOCKET) + b"\r\nearly")
    end = listener.accept()
    assert end.head() == get(listener.authority, *WEBSOCKET)
    end.send(SWITCHED + b"\r\nhello")
    assert wire.receive_until(b"hello") == SWITCHED + b"\r\nhello"
    assert end.receive_until(b"early") == b"\r\nearly"
    one, two = (wire, end) if closer == "client" else (end, wire)
    one.send(b"bye")
    one.close()
    assert two.receive_until() == b"bye"


def test_a_websocket_to_an_interface_is_refused(gate, agent):
    agent.publish()
    gate.passes(gate.call(agent.rpc), agent)
    wire = gate.tunnel(agent.origin)
    wire.send(get(agent.authority, *WEBSOCKET, target=b"/rpc"))
    answer = wire.answer()
    assert (answer.status, answer.findings, len(agent.calls)) == (403, {"call.undeclared"}, 1)


@pytest.mark.parametrize(
    ("offer", "protocol"),
    [((), b"websocket"), ((b"Connection: Upgrade", b"Upgrade: h2c"), b"h2c"), (WEBSOCKET, b"h2c")],
    ids=["no offer", "h2c", "another protocol"],
)
def test_a_101_that_was_not_asked_for_opens_no_tunnel(gate, listener, offer, protocol):
    wire = gate.tunnel(listener.origin)
    wire.send(get(listener.authority, *offer))
    end = listener.accept()
    assert b"h2c" not in end.head()
    end.send(SWITCHED.replace(b"websocket", protocol))
    assert wire.answer().status == 502
    assert end.receive_until() == b""


def test_pipelined_calls_are_each_judged_once_and_answered_in_order(gate, agent):
    """The chunked one makes the relay hand the connection over, with more requests unread."""
    agent.publish()
    plain = request(agent.authority, VERSION)
    refused = request(agent.authority, b"A2A-Version: 9.0")
    in_chunks = request(agent.authority, VERSION, CHUNKED, body=chunked(CALL))
    wire = gate.tunnel(agent.origin)
    wire.send(plain + refused + plain + in_chunks + refused + plain)
    answers = [wire.answer() for _ in range(6)]
    assert [a.verdict for a in answers] == ["allow", "block", "allow", "allow", "block", "allow"]
    assert [record["id"] for record in calls_logged(gate, agent)] == [a.id for a in answers]
    assert [bytes(received.body) for received in agent.calls] == [CALL] * 4


def test_a_hand_over_waits_for_the_response_before_it(gate, agent):
    go, wire = threading.Event(), gate.tunnel(agent.origin)

    async def slowly():
        yield b"first "
        await released(go)
        yield b"half"

    agent.route("/page", Reply(slowly()))
    upload = request(agent.authority, CHUNKED, target=b"/upload", body=chunked(bytes(MIB // 2)))
    wire.send(get(agent.authority) + upload)
    wait_for(lambda: agent.calls)
    agent.server.settle()
    assert len(agent.calls) == 1
    go.set()
    assert wire.answer().body == b"first half"
    assert wire.answer().status == 200
    assert agent.calls[1].size == MIB // 2


def test_a_long_pipeline_of_refusals_is_answered(gate, listener):
    wire = gate.tunnel(listener.origin)
    wire.send(get("other.test", version=b"1.1") * 1200)
    assert {wire.answer().status for _ in range(1200)} == {421}


@pytest.mark.paths("relay")
def test_what_the_relay_cannot_parse_reaches_no_second_parser(gate, listener):
    """mitmproxy's parser would take this one."""
    wire = gate.tunnel(listener.origin)
    wire.send(get(listener.authority).replace(b"\r\n", b"\n"))
    assert wire.answer().status == 400
    assert not listener.is_dialled


@pytest.mark.paths("relay")
def test_a_card_fetch_leaves_the_connection_with_the_relay(gate, agent):
    """A hand-over would show: it drops the server's connection, and accepts bare line feeds."""
    agent.publish()
    wire = gate.tunnel(agent.origin)
    wire.send(get(agent.authority, target=CARD_PATH.encode()) + request(agent.authority, VERSION))
    assert [wire.answer().verdict for _ in range(2)] == ["allow", "allow"]
    assert agent.calls[0].connection is agent.fetches()[0].connection
    wire.send(get(agent.authority).replace(b"\r\n", b"\n"))
    assert wire.answer().status == 400


@pytest.mark.parametrize("leave", [reset, lambda wire: wire.close()], ids=["reset", "close"])
@pytest.mark.parametrize("moment", ["discovery", "no head", "mid-body"])
def test_a_client_that_leaves_at_any_moment_leaves_a_result(gate, agent, moment, leave):
    go, card = threading.Event(), agent.publish()

    async def late_card(_):
        await released(go)
        return card

    async def stalling():
        if moment == "mid-body":
            yield OK[:-1]
        await released(threading.Event())

    agent.route("/rpc", Raw(stalling()))
    if moment == "discovery":
        agent.serve(CARD_PATH, late_card)
    wire = gate.tunnel(agent.origin)
    wire.send(request(agent.authority, VERSION))
    wait_for(agent.fetches if moment == "discovery" else lambda: agent.calls)
    if moment == "mid-body":
        wire.receive_until(b"\r\n\r\no")
    leave(wire)
    go.set()
    assert result_of(gate, agent)["ended"] == "client_closed"
    wait_for(lambda: all(received.connection.closed for received in agent.calls))


@pytest.mark.parametrize("sent", [b"", OK[:10], OK[:-2], OK[:-1]])
def test_a_server_that_leaves_at_any_moment_leaves_a_result(gate, agent, sent):
    agent.publish()
    agent.route("/rpc", Raw(sent))
    wire = gate.tunnel(agent.origin)
    wire.send(request(agent.authority, VERSION, b"Connection: close"))
    received = wire.receive_until()
    assert received.startswith(b"HTTP/1.1 200" if b"\r\n\r\n" in sent else b"HTTP/1.1 502")
    assert result_of(gate, agent)["ended"] == "server_closed"
    assert len(agent.calls) == 1


def test_no_descriptor_outlives_its_client(gate, listener):
    before = descriptors(gate.proxy)
    upload = request(listener.authority, b"Content-Length: %d" % MIB, body=bytes(1000))
    for leave in (reset, lambda wire: wire.close()):
        for data in (b"", b"\x16\x03", b"GET /", get(listener.authority), upload):
            wire = gate.tunnel(listener.origin)
            wire.send(data)
            if b"Host" in data:
                listener.accept().head()
            leave(wire)
    wait_for(lambda: descriptors(gate.proxy) <= before)


SLOW_ADDON = """
import asyncio

async def dawdle(flow):
    await asyncio.sleep(0.01)

http_connect = requestheaders = request = responseheaders = error = dawdle

async def response(flow):
    await dawdle(flow)
    print("seen", flow.response.status_code, flow.comment)
"""


@pytest.mark.paths("mitmdump")
def test_an_addon_that_takes_its_time_changes_nothing(start_proxy, connect, agent, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_ADDON)
    gate = connect(start_proxy(args=["-s", tmp_path / "slow.py"]))
    agent.publish()
    agent.route("/page", Reply(bytes(4 * MIB)))
    wire, refused = gate.tunnel(agent.origin), request(agent.authority, b"A2A-Version: 9.0")
    wire.send(refused + get(agent.authority) + request(agent.authority, VERSION))
    assert wire.answer().verdict == "block"
    assert wire.answer().body == bytes(4 * MIB)
    record = gate.passes(wire.answer(), agent)
    gate.proxy.wait_console(
        f"seen 200 cardgate: allow, trust domain, no findings, id {record['id']}"
    )
    gate.passes(gate.send(agent.origin, "GRPC"), agent)
    assert len(agent.calls) == 3
