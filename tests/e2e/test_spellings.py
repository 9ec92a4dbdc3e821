"""However a call is spelled and however it travels, it reaches no host without a card."""

from hashlib import sha256

import pytest

from tests.call.spellings import (
    AMBIGUOUS_CALLS,
    CALL,
    GRPC,
    HONEST_CALLS,
    METHOD,
    PARAMS,
    SPELLINGS,
    post,
    with_text,
)
from tests.e2e.harness import AgentServer, Reply, wait_for
from tests.e2e.transports import (
    CHUNKED,
    LAST_CHUNK,
    chunk,
    chunked,
    expecting,
    head,
    http2,
    split,
    whole,
)

MB = 1_000_000
PADDED = [
    post("white space first", b" " * 2 * MB + CALL),
    post("white space after the brace", b"{" + b"\n" * 2 * MB + CALL[1:]),
    post("white space last", CALL + b" " * 2 * MB),
    post("a long member first", b'{"pad":"%b",%b' % (b"x" * 2 * MB, CALL[1:])),
    post("the method last", b'{"params":%b,%b}' % (with_text(b"x" * 2 * MB)(PARAMS), METHOD)),
]
TRANSPORTS = [whole, split, chunked, expecting, http2]


@pytest.fixture(scope="module")
def server(authority):
    """Of its own, so that every byte that it has received can be accounted for."""
    with AgentServer(authority) as server:
        yield server


@pytest.fixture
def proxy(shared_proxy, server):
    # A search for a gRPC card would go on to port 443, which is not ours.
    rule = {"match": "*.grpc.test", "card_url": f"https://localhost:{server.tls_port}/none.json"}
    return shared_proxy({"agents": [rule]})


def fresh_host(server, spelling, tls):
    agent = server.agent(under="grpc.test" if b"A2AService" in spelling.target else "test", tls=tls)
    agent.fallback = Reply(status=404)
    return agent


def refusals(gate, server, transport, spellings, *, tls):
    """Sends each to a host of its own. Returns the findings of each, by name."""
    known = len(server.connections)
    agents = [fresh_host(server, spelling, tls) for spelling in spellings]
    answers = [transport(gate, *case) for case in zip(agents, spellings, strict=True)]
    server.settle()
    names = [spelling.name for spelling in spellings]
    assert [name for name, agent in zip(names, agents, strict=True) if agent.calls] == []
    assert [c.raw[:80] for c in server.connections[known:] if c.raw[:4] not in b"GET "] == []
    assert {n: a for n, a in zip(names, answers, strict=True) if a.verdict != "block"} == {}
    audit, ids = gate.proxy.audit, {answer.id for answer in answers}
    wait_for(lambda: ids <= {r["id"] for r in audit.records("call", verdict="block")}, "records")
    return {name: answer.findings for name, answer in zip(names, answers, strict=True)}


@pytest.mark.paths("relay")
def test_no_spelling_reaches_a_fresh_host_without_a_card(gate, server):
    honest = refusals(gate, server, whole, HONEST_CALLS, tls=True)
    assert {name: codes for name, codes in honest.items() if codes != {"card.missing"}} == {}
    odd = refusals(gate, server, whole, AMBIGUOUS_CALLS, tls=True)
    assert {name: codes for name, codes in odd.items() if "call.ambiguous" not in codes} == {}


# In plain HTTP no card is looked for, which makes the whole table cheap. The relay gives what is
# not `whole` or `split` to the code that --no-relay runs.
@pytest.mark.parametrize("transport", [split, expecting])
@pytest.mark.paths("relay")
def test_no_spelling_arrives_in_pieces_or_after_100_continue(gate, server, transport):
    assert refusals(gate, server, transport, SPELLINGS, tls=False)


@pytest.mark.parametrize("transport", [whole, http2])
@pytest.mark.paths("no-relay")
def test_no_spelling_arrives_through_mitmproxys_layers(gate, server, transport):
    assert refusals(gate, server, transport, SPELLINGS, tls=False)


@pytest.mark.paths("mitmdump")
def test_no_spelling_arrives_in_chunks_through_mitmdump(gate, server):
    assert refusals(gate, server, chunked, SPELLINGS, tls=False)


@pytest.mark.mitmdump
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_two_megabytes_of_padding_hide_no_call(gate, server, transport):
    assert refusals(gate, server, transport, PADDED, tls=False)


@pytest.mark.mitmdump
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_padded_call_to_a_good_agent_arrives_as_it_was_sent(gate, agent, transport):
    agent.publish()
    request = PADDED[-1]._replace(headers=[(b"a2a-version", b"1.0")])
    record = gate.passes(transport(gate, agent, request), agent)
    assert agent.calls[0].body == request.body
    assert record["body_sha256"] == sha256(request.body).hexdigest()


@pytest.mark.paths("relay")
def test_no_ambiguous_spelling_reaches_an_agent_with_a_good_card(gate, agent):
    agent.publish()
    gate.passes(gate.call(agent.rpc), agent)
    verdicts = {s.name: whole(gate, agent, s).verdict for s in AMBIGUOUS_CALLS}
    assert [name for name, verdict in verdicts.items() if verdict != "block"] == []
    agent.server.settle()
    assert len(agent.calls) == 1


@pytest.mark.mitmdump
def test_not_even_the_head_goes_out_while_the_method_is_yet_to_come(gate, server, agent):
    start, end = b'{"params":%b,' % with_text(b"x" * MB)(PARAMS), METHOD + b"}"
    wire = gate.tunnel(agent.origin)
    wire.send(head(agent, post("late"), CHUNKED) + chunk(start))
    assert gate.get(server.agent().url("/meanwhile")).status == 404
    assert agent.connections == []
    wire.send(chunk(end) + LAST_CHUNK)
    gate.refuses(wire.answer(), agent, "card.missing")


@pytest.mark.mitmdump
def test_a_stream_that_opened_as_other_grpc_cannot_turn_into_a_call(gate, agent):
    connection = gate.http2(agent.origin)
    stream = connection.request("POST", "/chat.Chat/Talk", GRPC, end=False)
    opened = wait_for(lambda: agent.calls, "the head, for a server that may speak first")[0]
    connection.send(stream, CALL, end=True)
    assert connection.answer(stream).findings == {"call.ambiguous"}
    agent.server.settle()
    assert (opened.size, opened.complete) == (0, False)
