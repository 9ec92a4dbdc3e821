"""Every form of HTTP/1 response is relayed as it is, at the pace of the slower side."""

import http.client
import json
import os
import select
import signal
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e.harness import Raw, build_card, interface, rpc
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


@pytest.fixture(params=["plain", "tls"])
def either(request, authority):
    tls = authority.server_context("old.test", alpn=["http/1.1"])
    with Listener("old.test", tls if request.param == "tls" else None) as listener:
        yield listener.listen()


def sized(size, *lines):
    return b"\r\n".join([b"HTTP/1.1 200 OK", *lines, b"Content-Length: %d" % size, b"", b""])


def call(gate, listener, body):
    """The client's end, once the gate has had this agent's card."""
    card = json.dumps(build_card(interface(listener.origin + "/rpc"))).encode()
    wire = gate.tunnel(listener.origin)
    wire.send(request(listener.authority, VERSION, body=body))
    fetch = listener.accept()
    fetch.head()
    fetch.send(sized(len(card)) + card)
    return wire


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
    "hints with no body": (b"GET", b"HTTP/1.1 103 Early Hints\r\nContent-Length: 0\r\n\r\n" + OK),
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
        wire, end = call(gate, listener, CALL), listener.accept()
        end.receive_until(CALL)
        end.send(b"HTTP/1.1 200 OK\r\n\r\nhalf")
        wire.receive_until(b"half")
        reset(end)
        record = gate.proxy.audit.wait("call", url=url)
        assert gate.proxy.audit.wait("result", id=record["id"])["ended"] == "server_closed"


@pytest.mark.parametrize("is_whole", [True, False], ids=["closed", "reset"])
def test_the_client_can_tell_whether_a_close_delimited_response_is_whole(gate, either, is_whole):
    wire, end = ask(gate, either)
    end.send(b"HTTP/1.1 200 OK\r\n\r\nhalf")
    wire.receive_until(b"half")
    if either.origin.startswith("https"):
        wire.socket.suppress_ragged_eofs = False
    if is_whole:
        end.close()
        assert wire.socket.recv(1) == b""
    else:
        reset(end)
        with pytest.raises((ConnectionResetError, ssl.SSLEOFError)):
            wire.socket.recv(1)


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
    # What follows each of these, some clients would take for a response of its own.
    "1xx with a length": b"HTTP/1.1 199 X\r\nContent-Length: %d\r\n\r\n%b" % (len(OK), OK),
    "1xx with chunks": CHUNKED.replace(b"200", b"104") + chunked(OK),
    "chunked, but not last": CHUNKED.replace(b"chunked", b"chunked, gzip") + chunked() + OK,
    "chunked and a comma": CHUNKED.replace(b"chunked", b"chunked,") + chunked() + OK,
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


def test_half_a_head_after_a_response_ends_that_connection(gate, listener):
    wire, end = ask(gate, listener)
    end.send(OK + b"HTTP/1.1 404 Not Found\r\n")
    assert wire.answer().status == 200
    assert end.receive_until() == b""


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


def test_an_early_response_is_read_before_the_upload_meets_the_reset(gate, listener):
    """The proxy stands still, so that it finds the upload first and the response behind it."""
    wire, end = ask(gate, listener, upload(listener))
    drain(end, 1000)
    gate.proxy.signal(signal.SIGSTOP)
    try:
        os.waitpid(gate.proxy.process.pid, os.WUNTRACED)
        wire.send(bytes(1000))
        end.send(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        reset(end)
    finally:
        gate.proxy.signal(signal.SIGCONT)
    assert wire.answer().status == 413


def test_no_request_follows_a_call_that_was_answered_before_it_was_all_sent(gate):
    """The server would read that request as the rest of the call, and its body as a request."""
    with Listener("127.0.0.1") as listener:
        body = json.dumps(rpc("GetExtendedAgentCard")).encode() + b" " * (12 * MIB)
        wire, end = call(gate, listener.listen(), body), listener.accept()
        end.head()
        error = b'{"jsonrpc": "2.0", "id": 1, "error": {"code": -32600, "message": "too long"}}'
        end.send(sized(len(error)) + error)
        assert wire.answer().body == error
        wire.send(get(listener.authority))
        assert listener.accept().head() == get(listener.authority)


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


def read_slowly(wire, size):
    """How many bytes come, if they are at least `size`, or else before the connection ends."""
    received = 0
    while received < size and (data := wire.receive()):
        received += len(data)
        time.sleep(len(data) / (50 * MIB))
    return received


@pytest.mark.parametrize("size", [3_000_000, 4_500_000, 6_000_000])
def test_a_slow_client_gets_all_of_a_download_that_a_close_follows(gate, either, size):
    wire, end = ask(gate, either)
    response = sized(size, b"Connection: close") + bytes(size)
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: (end.send(response), end.socket.shutdown(socket.SHUT_WR)))
        time.sleep(0.05)
        assert read_slowly(wire, len(response)) == len(response)


def test_a_pipelined_request_does_not_destroy_the_last_response(gate, either):
    """Bytes that reach a closed socket reset it, and what it had yet to send is lost."""
    wire, end = ask(gate, either)
    response = sized(MIB, b"Connection: close") + bytes(MIB)
    end.send(response)
    end.receive_until()
    wire.send(get(either.authority))
    assert read_slowly(wire, len(response)) == len(response)


@pytest.mark.paths("relay")
@pytest.mark.parametrize("either", ["tls"], indirect=True)
def test_a_drain_waits_for_a_response_that_the_proxy_still_holds(start_proxy, connect, either):
    """It is longer than the kernel takes, by less than would hold the server up."""
    gate = connect(start_proxy())
    wire, end = ask(gate, either)
    end.send(CHUNKED)
    sent = 0
    while queued_for(wire) + 25_000 > sent:
        end.send(chunked(bytes(20_000)).removesuffix(chunked()))
        sent += 20_000
        time.sleep(0.002)
    end.send(chunked())
    gate.proxy.signal(signal.SIGTERM)
    time.sleep(0.6)
    assert len(wire.answer().body) == sent


def queued_for(wire):
    """The bytes that the kernel holds for this client, at either end of its connection."""
    port = f":{wire.socket.getsockname()[1]:04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    queues = [row[4] for row in rows if row[1].endswith(port) or row[2].endswith(port)]
    return sum(int(size, 16) for queue in queues for size in queue.split(":"))
