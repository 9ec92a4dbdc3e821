"""Streams and gRPC replies are relayed as they come."""

import json
import threading
import time

import httpx
import pytest

from tests.e2e.harness import Raw, Reply, grpc_frame, released, rpc, wait_for
from tests.e2e.harness.clients import SERVICE

pytestmark = pytest.mark.mitmdump

SSE = {"Content-Type": "text/event-stream"}
GRPC = {"Content-Type": "application/grpc"}


def event(state):
    update = {"statusUpdate": {"taskId": "task-1", "status": {"state": state}}}
    return b"data: %b\r\n\r\n" % json.dumps({"jsonrpc": "2.0", "id": 7, "result": update}).encode()


def in_lockstep(parts):
    """A body that holds back each part until the test has set its event."""
    steps = [threading.Event() for _ in parts]

    async def body():
        for part, step in zip(parts, steps, strict=True):
            await released(step)
            yield part

    return body(), steps


def open_stream(gate, agent):
    request = rpc("SendStreamingMessage")
    return gate.http.stream("POST", agent.rpc, json=request, headers={"A2A-Version": "1.0"})


def test_each_event_and_comment_arrives_before_the_next_is_sent(gate, agent):
    last = event("TASK_STATE_COMPLETED")
    parts = [b": hello\n\n", event("TASK_STATE_WORKING"), b": ping\n\n", last[:20], last[20:]]
    body, steps = in_lockstep(parts)
    agent.publish()
    agent.route("/rpc", Reply(body, headers=SSE))
    with open_stream(gate, agent) as response:
        chunks = response.iter_raw()
        for part, step in zip(parts, steps, strict=True):
            step.set()
            assert next(chunks) == part
        assert list(chunks) == []
    result = gate.proxy.audit.wait("result", id=response.headers["cardgate-id"])
    assert (result["events"], result["bytes"]) == (2, len(b"".join(parts)))
    assert (result["task_id"], result["ended"]) == ("task-1", "complete")
    assert "completed" in result["state"].lower()


def test_only_idle_timeout_cuts_a_quiet_stream(shared_proxy, connect, agent):
    gate = connect(shared_proxy({"limits": {"discovery_timeout": "1s", "idle_timeout": "3s"}}))
    body, steps = in_lockstep([b": first\n\n", b": never\n\n"])
    agent.publish()
    agent.route("/rpc", Reply(body, headers=SSE))
    with open_stream(gate, agent) as response:
        chunks = response.iter_raw()
        time.sleep(1.2)  # the quiet is the subject: it outlasts the policy's other limit
        steps[0].set()
        assert next(chunks) == b": first\n\n"
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            next(chunks)
    assert gate.proxy.audit.wait("result", id=response.headers["cardgate-id"])["events"] == 0


def test_a_client_that_hangs_up_frees_the_agent_and_is_logged(gate, agent):
    body, steps = in_lockstep([event("TASK_STATE_WORKING"), b": never\n\n"])
    agent.publish()
    agent.route("/rpc", Reply(body, headers=SSE))
    steps[0].set()
    with open_stream(gate, agent) as response:
        next(response.iter_raw())
    wait_for(lambda: agent.calls[0].connection.closed, "the agent's connection to close")
    result = gate.proxy.audit.wait("result", id=response.headers["cardgate-id"])
    assert (result["ended"], result["events"]) == ("client_closed", 1)


def test_an_agent_that_hangs_up_is_not_passed_off_as_finished(gate, agent):
    data = event("TASK_STATE_WORKING")
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    body, steps = in_lockstep([head + b"\r\n%x\r\n%b\r\n" % (len(data), data), b""])
    agent.publish()
    agent.route("/rpc", Raw(body))
    steps[0].set()
    with open_stream(gate, agent) as response:
        chunks = response.iter_raw()
        assert next(chunks) == data
        steps[1].set()
        with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
            next(chunks)
    result = gate.proxy.audit.wait("result", id=response.headers["cardgate-id"])
    assert (result["ended"], result["events"]) == ("server_closed", 1)


def test_each_grpc_message_arrives_before_the_next_is_sent(gate, agent):
    parts = [grpc_frame(b""), grpc_frame(b"\n\x03\n\x01t")]
    body, steps = in_lockstep(parts)
    path = f"/{SERVICE}/SendStreamingMessage"
    agent.publish()
    agent.route(path, Reply(body, headers=GRPC, trailers={"grpc-status": "0"}))
    connection = gate.http2(agent.origin)
    stream = connection.request("POST", path, GRPC | {"A2A-Version": "1.0"}, grpc_frame(b""))
    for part, step in zip(parts, steps, strict=True):
        step.set()
        while not connection.answers[stream].body.endswith(part):
            connection.pump()
    answer = connection.answer(stream)
    assert (answer.body, answer.trailers["grpc-status"]) == (b"".join(parts), "0")
    assert gate.proxy.audit.wait("result", id=answer.id)["events"] == 2


@pytest.mark.parametrize(
    ("body", "headers", "trailers"),
    [
        (grpc_frame(b""), {}, {"grpc-status": "0"}),
        (b"", {}, {"grpc-status": "0"}),
        (b"", {"grpc-status": "5", "grpc-message": "No such task"}, {}),
    ],
    ids=["an empty message", "no message", "only trailers"],
)
def test_a_grpc_reply_with_nothing_in_it_is_relayed(gate, agent, body, headers, trailers):
    method = "DeleteTaskPushNotificationConfig"
    agent.publish()
    agent.route(f"/{SERVICE}/{method}", Reply(body, 200, GRPC | headers, trailers))
    answer = gate.grpc(agent.origin, method)
    gate.passes(answer, agent)
    assert (answer.body, dict(answer.trailers)) == (body, trailers)
    assert headers.items() <= answer.headers.items()
