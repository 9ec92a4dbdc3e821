"""Up to each limit a request passes. Past it, the refusal is quick and clear."""

import gzip
import select
import threading
from contextlib import suppress

import pytest

from tests.call.spellings import CALL, NOISE, chat, coded, post, with_data, with_text
from tests.e2e.harness import CARD_PATH, released, wait_for
from tests.e2e.sabotage.orders import with_limits
from tests.e2e.transports import (
    CHUNKED,
    call,
    chunk,
    chunked,
    head,
    http2,
    length,
    message,
    whole,
)

KIB, MIB = 1 << 10, 1 << 20
MAX_BODY = 2 * MIB
POLICY = {"limits": {"max_body": MAX_BODY}, "other_traffic": {"allow": ["*.model.test"]}}
LIMITS = {
    "model.MAX_HELD": 5 * MIB,
    "discovery.MAX_SEARCHES": 3,
    "discovery.MAX_SEARCHES_PER_HOST": 2,
}


@pytest.fixture
def proxy(shared_proxy):
    return shared_proxy(POLICY, env=with_limits(LIMITS))


@pytest.fixture
def impatient(shared_proxy, connect):
    return connect(shared_proxy(env=with_limits({"model.PATIENCE": 1.0})))


def sized(size):
    return with_text(b"x" * (size - len(CALL) + len(b"hello")))(CALL)


def cause(record):
    return " ".join(detail["message"] for detail in record["details"])


@pytest.mark.parametrize("transport", [whole, chunked, http2])
def test_a_call_of_max_body_passes_and_one_byte_more_does_not(gate, server, transport):
    fits, over = server.agent(), server.agent()
    fits.publish(), over.publish()
    assert gate.passes(transport(gate, fits, call(sized(MAX_BODY))), fits)["body_size"] == MAX_BODY
    record = gate.refuses(transport(gate, over, call(sized(MAX_BODY + 1))), over, "call.too_large")
    assert "limits.max_body" in cause(record)


def test_a_call_that_declares_too_much_is_refused_at_its_first_bytes(gate, agent):
    wire = gate.tunnel(agent.origin)
    wire.send(head(agent, call(b""), length(1 << 33)) + sized(1000)[:500])
    answer = wire.answer()
    gate.refuses(answer, agent, "call.too_large")
    assert answer.json()["id"] == 1


def test_the_connection_serves_the_next_call_after_one_that_was_too_large(gate, agent):
    agent.publish()
    wire = gate.tunnel(agent.origin)
    wire.send(message(agent, call(sized(MAX_BODY + MIB))))
    gate.refuses(wire.answer(), agent, "call.too_large")
    wire.send(message(agent, call(CALL)))
    gate.passes(wire.answer(), agent)


@pytest.mark.parametrize("transport", [whole, chunked])
def test_only_an_allowed_host_takes_json_that_is_undecided_at_max_body(gate, server, transport):
    prompt = post("a long prompt", chat("x" * (MAX_BODY + MIB)))
    unknown, model, agent = server.agent(), *(server.agent(under="model.test") for _ in range(2))
    answer = transport(gate, unknown, prompt)
    assert (answer.status, answer.findings) == (413, {"call.too_large"})
    assert "other_traffic.allow" in cause(gate.proxy.audit.wait("egress", id=answer.id))
    unknown.assert_untouched()

    assert transport(gate, model, prompt).status == 200
    assert model.calls[0].body == prompt.body
    gate.refuses(transport(gate, agent, call(sized(MAX_BODY + MIB))), agent, "call.too_large")


@pytest.mark.parametrize(
    "padding", [b" " * 300 * KIB, b'"pad":"%b",' % (b"x" * 300 * KIB)], ids=len
)
def test_a_call_that_shows_itself_within_max_body_is_refused_on_an_allowed_host(
    gate, server, padding
):
    agent = server.agent(under="model.test")
    answer = whole(gate, agent, post("padded", b"{" + padding + sized(MAX_BODY)[1:]))
    assert answer.findings == {"call.too_large"}
    agent.assert_untouched()


def test_an_upload_that_cannot_be_a_call_has_no_limit(gate, agent):
    upload = post("binary", b"\x89PNG" + NOISE * 60)
    assert whole(gate, agent, upload).status == 200
    assert agent.calls[0].body == upload.body


def test_max_body_counts_a_body_as_inflated(gate, server):
    fits, over = server.agent(), server.agent()
    fits.publish(), over.publish()
    packed = [call(gzip.compress(sized(n), 1), *coded("gzip")) for n in (MAX_BODY, MAX_BODY + 1)]
    gate.passes(whole(gate, fits, packed[0]), fits)
    assert fits.calls[0].body == packed[0].body
    gate.refuses(whole(gate, over, packed[1]), over, "call.too_large")


def test_nesting_is_limited_to_1000_levels(gate, server):
    fits, over = server.agent(), server.agent()
    fits.publish(), over.publish()
    # The request, its params, the message and its metadata are four levels.
    nested = [call(with_data(b"[" * depth + b"]" * depth)(CALL)) for depth in (996, 997)]
    gate.passes(whole(gate, fits, nested[0]), fits)
    assert "1000" in cause(gate.refuses(whole(gate, over, nested[1]), over, "call.ambiguous"))


def test_a_head_is_limited_to_64_kib(gate, server):
    def with_head_of(size, agent):
        room = size - len(head(agent, call(CALL, (b"X-Pad", b"")), length(len(CALL))))
        return whole(gate, agent, call(CALL, (b"X-Pad", b"x" * room)))

    fits, over = server.agent(), server.agent()
    fits.publish(), over.publish()
    gate.passes(with_head_of(64 * KIB, fits), fits)
    answer = with_head_of(64 * KIB + 1, over)
    assert (answer.status, b"64 KiB" in answer.body) == (431, True)
    assert over.connections == []


@pytest.mark.paths("relay")
def test_an_http2_head_is_limited_too(gate, agent):
    agent.publish()
    with suppress(ConnectionError):
        assert http2(gate, agent, call(CALL, (b"x-pad", b"x" * 65 * KIB))).status in (0, 431)
    assert agent.connections == []


def hold(gate, agent, count):
    """Wires that each lack the last byte of a call of max_body."""
    wires = [gate.tunnel(agent.origin) for _ in range(count)]
    for wire in wires:
        wire.send(message(agent, call(sized(MAX_BODY)))[:-1])
    return wires


def crowded_out(gate, agent):
    found = gate.proxy.audit.records("call", url=agent.rpc, findings=["call.too_large"])
    return [record for record in found if "too many large bodies" in cause(record)]


def test_the_process_holds_only_so_much_and_keeps_room_for_small_calls(gate, agent):
    agent.publish()
    wires = hold(gate, agent, 3)
    wait_for(lambda: crowded_out(gate, agent), "a refusal")
    gate.passes(gate.call(agent.rpc), agent)
    for wire in wires:
        wire.send(b"}")
    assert sorted(wire.answer().verdict for wire in wires) == ["allow", "allow", "block"]
    assert len(agent.calls) == 3


def test_clients_that_hang_up_give_their_room_back(gate, agent):
    agent.publish()
    wires = hold(gate, agent, 3)
    wait_for(lambda: crowded_out(gate, agent), "a refusal")
    for wire in wires:
        wire.close()

    def both_pass():
        wires = hold(gate, agent, 2)
        for wire in wires:
            wire.send(b"}")
        return [wire.answer().verdict for wire in wires] == ["allow", "allow"]

    wait_for(both_pass, "the room to be free")


def test_searches_are_limited_for_one_host_and_for_all(gate, server):
    known, crowded, slow, late = (server.agent() for _ in range(4))
    known.publish(), late.publish()
    gate.passes(gate.call(known.rpc), known)
    go = threading.Event()

    def stall(agent):
        async def answer(_):
            await released(go)
            return card

        card = agent.card()
        agent.serve(CARD_PATH, answer)

    def search(agent, where):
        wire = gate.tunnel(agent.origin)
        wire.send(message(agent, call(CALL)._replace(target=where)))
        return wire

    stall(crowded), stall(slow)
    try:
        wires = [search(crowded, where) for where in (b"/rpc", b"/b", b"/c")]
        busy = gate.proxy.audit.wait("call", findings=["card.unreachable"], card_url=None)
        assert f"2 concurrent searches for {crowded.host}" in cause(busy)
        last = search(slow, b"/rpc")
        wait_for(slow.fetches, "the third search")
        record = gate.refuses(gate.call(late.rpc), late, "card.unreachable")
        assert "3 concurrent searches" in cause(record)
        gate.passes(gate.call(known.rpc), known)
    finally:
        go.set()
    assert sum("card.unreachable" in wire.answer().findings for wire in wires) == 1
    gate.passes(last.answer(), slow)
    gate.passes(gate.call(late.rpc), late)


def test_slow_senders_are_cut_off_and_quiet_streams_are_not(impatient, server):
    """All in one test, so that they share one wait."""
    gate = impatient
    agent, patient = server.agent(tls=False), server.agent(tls=False)
    start, request = sized(1000)[:500], call(b"")

    upload = gate.tunnel(patient.origin)
    upload.send(head(patient, post("binary"), CHUNKED) + chunk(b"\x89PNG" + NOISE))
    idle = gate.tunnel(patient.origin)
    idle.send(message(patient, post("chat", chat("hello"))))
    assert idle.answer().status == 200

    unfinished = {name: gate.tunnel(agent.origin) for name in ("silent", "head", "hello")}
    unfinished |= {name: gate.wire() for name in ("mute", "connect")}
    unfinished["head"].send(head(agent, request)[:-2])
    unfinished["hello"].send(b"\x16\x03\x01\x02\x00\x01")
    unfinished["connect"].send(b"CONNECT " + agent.authority.encode())

    paused, paused_chunks, dripping = (gate.tunnel(agent.origin) for _ in range(3))
    paused.send(head(agent, request, length(1000)) + start)
    paused_chunks.send(head(agent, request, CHUNKED) + chunk(start))
    connection = gate.http2(agent.origin)
    stream = connection.request("POST", "/rpc", body=start, end=False)
    dripping.send(head(agent, request, length(1000)) + start)
    while not select.select([dripping.socket], [], [], 0.1)[0]:
        dripping.send(b"x")

    answers = [wire.answer() for wire in (paused, paused_chunks, dripping)]
    for answer in [*answers, connection.answer(stream)]:
        assert "paused" in cause(gate.refuses(answer, agent, "call.too_large"))
    assert {name: wire.receive() for name, wire in unfinished.items()} == dict.fromkeys(
        unfinished, b""
    )
    upload.send(chunk(b"end") + b"0\r\n\r\n")
    idle.send(message(patient, post("chat", chat("again"))))
    assert (upload.answer().status, idle.answer().status) == (200, 200)


@pytest.mark.paths("relay")
def test_an_http2_head_that_never_ends_is_cut_off(impatient, server):
    agent = server.agent(tls=False)
    connection = impatient.http2(agent.origin)
    headers_to_be_continued = b"\0\0\1" + b"\1\0" + b"\0\0\0\1" + b"\x83"
    connection.wire.send(connection.h2.data_to_send() + headers_to_be_continued)
    connection.wire.socket.settimeout(6)
    connection.wire.receive_until()
    assert agent.connections == []
