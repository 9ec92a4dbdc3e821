"""The refusal tests are only as good as the fake agent's memory, so it is tried with no proxy."""

import socket

import pytest

from tests.e2e.harness import Http2, Reply, Wire, grpc_frame, wait_for


@pytest.fixture(params=[True, False], ids=["tls", "plain"])
def direct(request, server, authority):
    agent = server.agent(tls=request.param)
    with Wire(("127.0.0.1", agent.port), authority.file) as wire:
        if request.param:
            wire.start_tls(agent.host, ("h2", "http/1.1"))
        yield agent, wire


def head(agent, line, *more):
    return "\r\n".join([f"{line} HTTP/1.1", f"Host: {agent.authority}", *more, "", ""]).encode()


def test_pipelined_requests_are_each_recorded_and_answered(direct):
    agent, wire = direct
    card = agent.publish()
    wire.send(
        head(agent, "GET /.well-known/agent-card.json")
        + head(agent, "POST /rpc", "Content-Length: 8")
        + b'{"id":3}'
    )
    assert wire.answer().json() == card
    assert wire.answer().json()["id"] == 3
    assert [call.body for call in agent.calls] == [b'{"id":3}']


@pytest.mark.parametrize("cut", [-2, None], ids=["half a head", "a head without its body"])
def test_part_of_a_request_counts_as_having_arrived(direct, cut):
    agent, wire = direct
    agent.assert_untouched()
    wire.send(head(agent, "POST /rpc", "Content-Length: 8")[:cut])
    wait_for(lambda: any(connection.raw for connection in agent.connections))
    with pytest.raises(AssertionError):
        agent.assert_untouched()


def test_http2_carries_large_bodies_and_trailers(direct):
    agent, wire = direct
    agent.route("/echo", lambda r: Reply(r.chunks(), trailers={"grpc-status": "0"}), early=True)
    connection, body = Http2(wire, agent.authority), grpc_frame(bytes(300_000))
    answer = connection.answer(connection.request("POST", "/echo", body=body))
    assert (answer.body, answer.grpc_status) == (body, "0")
    assert agent.calls[0].body == body


def test_the_agent_notices_a_hang_up(direct):
    agent, wire = direct
    wire.send(head(agent, "GET /"))
    assert wire.answer().status == 404
    wire.socket.shutdown(socket.SHUT_RDWR)
    wait_for(lambda: agent.calls[0].connection.closed)
