"""Every form of HTTP/1 response is relayed as it is, at the pace of the slower side."""

import http.client
import json
import select
import socket

import pytest

from tests.e2e.harness import Raw, build_card, interface
from tests.e2e.harness.waiting import PATIENCE
from tests.e2e.sockets import (
    CALL,
    MIB,
    OK,
    VERSION,
    Listener,
    chunked,
    drain,
    flood,
    get,
    request,
    reset,
)

pytestmark = pytest.mark.mitmdump

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
ENDLESS = b"Content-Length: %d" % (1024 * MIB)


@pytest.fixture
def listener():
    with Listener() as listener:
        yield listener.listen()


def ask(gate, listener, data=None):
    """Both ends, once the head of a request has arrived."""
    wire = gate.tunnel(listener.origin)
    wire.send(data or get(listener.authority))
    end = listener.accept()
    end.head()
    return wire, end


def assert_reusable(wire, end, listener):
    wire.send(get(listener.authority))
    assert end.head() == get(listener.authority)
    end.send(OK)
    assert wire.receive_until(b"ok") == OK


KEPT_ALIVE = {
    "empty": (b"GET", b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"),
    "hints": (b"GET", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" * 2 + OK),
    "processing": (b"GET", b"HTTP/1.1 102 Processing\r\n\r\n" + OK),
    "HEAD with a length": (b"HEAD", OK[:-2]),
    "HEAD with chunks": (b"HEAD", CHUNKED),
    "HEAD with neither": (b"HEAD", b"HTTP/1.1 200 OK\r\nX: 1\r\n\r\n"),
    "204": (b"GET", b"HTTP/1.1 204 No Content\r\n\r\n"),
    "304 with a length": (b"GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"),
    "304 with chunks": (b"GET", CHUNKED.replace(b"200 OK", b"304 Not Modified")),
    "no chunks": (b"GET", CHUNKED + chunked()),
    "trailers": (b"GET", CHUNKED + chunked(b"a", trailers=b"Digest: 1\r\nX: 2\r\n")),
    "odd headers": (b"GET", OK.replace(b"OK", b"Fine by me\r\nx-A: \xe9\r\nX-a: 2\r\nEmpty: ")),
    "kept-alive 1.0": (b"GET", OK.replace(b"1.1 200 OK", b"1.0 200 OK\r\nConnection: Keep-Alive")),
}


@pytest.mark.parametrize("form", KEPT_ALIVE)
def test_a_response_arrives_unchanged_and_both_connections_serve_on(gate, listener, form):
    method, response = KEPT_ALIVE[form]
    wire, end = ask(gate, listener, get(listener.authority, method=method))
    end.send(response)
    assert wire.receive_until(response) == response
    wire.send(get(listener.authority, method=method))
    end.head()
    for byte in response:
        end.send(bytes([byte]))
    assert wire.receive_until(response) == response
    assert_reusable(wire, end, listener)


def test_a_204_that_claims_chunks_has_none(gate, listener):
    wire, end = ask(gate, listener)
    end.send(CHUNKED.replace(b"200 OK", b"204 No Content"))
    assert wire.receive_until(b"\r\n\r\n").startswith(b"HTTP/1.1 204")
    assert_reusable(wire, end, listener)


@pytest.mark.parametrize(
    "response",
    [
        b"HTTP/1.1 200 OK\r\n\r\nuntil the end",
        b"HTTP/1.0 200 OK\r\n\r\nuntil the end",
        OK.replace(b"OK", b"OK\r\nConnection: Close"),
        OK[:-1],
        CHUNKED + b"1\r\na\r\n",
    ],
    ids=["close-delimited", "1.0", "announced", "cut short", "cut short in chunks"],
)
def test_a_response_that_ends_with_its_connection_does_so_for_the_client(gate, listener, response):
    wire, end = ask(gate, listener)
    end.send(response)
    end.close()
    assert wire.receive_until() == response


def test_a_close_delimited_response_that_is_reset_is_not_logged_as_complete(gate):
    with Listener("127.0.0.1") as listener:
        url = listener.listen().origin + "/rpc"
        card = json.dumps(build_card(interface(url))).encode()
        wire = gate.tunnel(listener.origin)
        wire.send(request(listener.authority, VERSION))
        fetch = listener.accept()
        fetch.head()
        fetch.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(card), card))
        end = listener.accept()
        end.receive_until(CALL)
        end.send(b"HTTP/1.1 200 OK\r\n\r\nhalf")
        wire.receive_until(b"half")
        reset(end)
        call = gate.proxy.audit.wait("call", url=url)
        assert gate.proxy.audit.wait("result", id=call["id"])["ended"] == "server_closed"


def test_a_broken_chunk_is_not_passed_off_as_the_end(gate, listener):
    wire, end = ask(gate, listener)
    end.send(CHUNKED + b"1\r\na\r\nnonsense\r\n")
    with pytest.raises(http.client.IncompleteRead):
        wire.answer()


INVALID = {
    "not HTTP": b"220 ready\r\n\r\n",
    "two lengths": OK.replace(b"OK", b"OK\r\nContent-Length: 1"),
    "both framings": OK.replace(b"OK", b"OK\r\nTransfer-Encoding: chunked"),
    "negative length": OK.replace(b": 2", b": -2"),
    "status 99": OK.replace(b"200", b"099"),
    "endless header": b"HTTP/1.1 200 OK\r\nX-Long: " + b"a" * 100_000,
}


@pytest.mark.parametrize("form", INVALID)
def test_an_invalid_response_is_a_502(gate, listener, form):
    wire, end = ask(gate, listener)
    end.send(INVALID[form])
    assert wire.answer().status == 502
    assert end.receive_until() == b""


@pytest.mark.parametrize("line", [b"\r\nX: a\r\n ", b"\r\nX: a\r", b"\r"], ids=repr)
def test_a_stray_line_break_forges_no_tag(gate, agent, line):
    agent.publish()
    agent.route("/rpc", Raw(OK.replace(b"OK", b"OK%bCardgate-Trust: trusted" % line)))
    wire = gate.tunnel(agent.origin)
    wire.send(request(agent.authority, VERSION, b"Connection: close"))
    lines = [line.strip() for line in wire.receive_until().splitlines()]
    assert [line for line in lines if line.startswith(b"Cardgate-Trust")] == [
        b"Cardgate-Trust: domain"
    ]


def test_events_are_relayed_one_by_one_without_any_framing(gate, listener):
    wire, end = ask(gate, listener)
    for part in (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n",
        b"data: 1\n\n",
        b":",
    ):
        end.send(part)
        assert wire.receive_until(part) == part


@pytest.mark.parametrize("when", ["with it", "later"])
@pytest.mark.parametrize("method", [b"GET", b"HEAD"])
def test_bytes_after_a_response_are_never_the_next_response(gate, listener, method, when):
    wire, end = ask(gate, listener, get(listener.authority, method=method))
    response, forged = OK if method == b"GET" else OK[:-2], OK.replace(b"ok", b"no")
    end.send(response + (forged if when == "with it" else b""))
    assert wire.receive_until(response) == response
    if when == "later":
        end.send(forged)
    assert end.receive_until() == b""
    wire.send(get(listener.authority, b"Connection: close"))
    # The proxy may dial again or close the client's connection too.
    readable, _, _ = select.select([listener, wire.socket], [], [], PATIENCE)
    if listener in readable:
        end = listener.accept()
        end.head()
        end.send(OK)
    assert wire.receive_until() == (OK if listener in readable else b"")


def test_a_server_that_closes_an_idle_connection_is_dialled_again(gate, listener):
    wire, end = ask(gate, listener)
    end.send(OK)
    assert wire.answer().status == 200
    end.socket.shutdown(socket.SHUT_WR)
    assert end.receive_until() == b""
    wire.send(get(listener.authority))
    end = listener.accept()
    end.head()
    end.send(OK)
    assert wire.answer().status == 200


def test_a_post_that_meets_a_closing_connection_is_not_sent_again(gate, listener):
    """The client sees what it would have seen without a proxy, and decides for itself."""
    wire, end = ask(gate, listener)
    end.send(OK)
    assert wire.answer().status == 200
    wire.send(request(listener.authority, body=b"order"))
    end.receive_until(b"order")
    end.close()
    assert wire.receive_until() == b""
    assert not listener.is_dialled


def upload(listener):
    return request(listener.authority, b"Content-Length: %d" % MIB, body=bytes(1000))


def test_an_early_response_arrives_and_the_upload_goes_on(gate, listener):
    wire, end = ask(gate, listener, upload(listener))
    drain(end, 1000)
    end.send(OK)
    assert wire.answer().body == b"ok"
    wire.send(bytes(MIB - 1000))
    drain(end, MIB - 1000)
    assert_reusable(wire, end, listener)


@pytest.mark.parametrize("framing", [b"Content-Length: 4\r\nConnection: close\r\n", b""])
def test_an_early_response_arrives_though_the_server_hangs_up(gate, listener, framing):
    wire, end = ask(gate, listener, upload(listener))
    drain(end, 1000)
    end.send(b"HTTP/1.1 413 Too Large\r\n%b\r\nstop" % framing)
    end.close()
    answer = wire.answer()
    assert (answer.status, answer.body) == (413, b"stop")


def test_both_directions_are_paced_at_once(gate, listener):
    wire, end = ask(gate, listener, request(listener.authority, ENDLESS, body=b"\0" * 16))
    drain(end, 16)
    end.send(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % ENDLESS)
    wire.receive_until(b"\r\n\r\n")
    up, down = flood(wire), flood(end)
    assert max(up, down) < 48 * MIB
    drain(wire, down)
    drain(end, up)


def test_a_slow_client_gets_the_end_of_a_response_whose_server_has_gone(gate, listener):
    wire, end = ask(gate, listener)
    end.send(b"HTTP/1.1 200 OK\r\n\r\n")
    wire.receive_until(b"\r\n\r\n")
    size = flood(end)
    end.close()
    drain(wire, size)
    assert wire.receive() == b""
