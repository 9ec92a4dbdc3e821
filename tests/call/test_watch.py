import gzip
import json

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old
from a2a.types import a2a_pb2 as new

from cardgate.call import Call, Operation, ReplyWatcher, refusal
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Outcome, Verdict
from cardgate.model.interface import Binding, Target
from tests.call.spellings import frame

DONE = "TASK_STATE_COMPLETED"
TASK = {"id": "t", "status": {"state": DONE}}
LONG = [{"parts": [{"text": "x" * 400_000}]}]


def call_of(binding=Binding.JSONRPC, operation=Operation.SEND_STREAMING_MESSAGE, dialect="1.0"):
    target = Target(Endpoint("https", "agent.example", 443), binding)
    return Call(target, operation, operation is Operation.SEND_STREAMING_MESSAGE, dialect)


def watched(body, kind, call=None, extra=None, trailers=None):
    """The error, task, state and event count, which must not depend on chunking."""
    seen = set()
    for step in (1, 2, 13, 10**9) if len(body) < 9000 else (1000, 70_001, 10**9):
        watcher = ReplyWatcher(call or call_of(), 200, {b"content-type": kind, **(extra or {})})
        for at in range(0, len(body), step):
            watcher.feed(body[at : at + step])
        watcher.finish(trailers or {})
        seen.add((watcher.error, watcher.task_id, watcher.state, watcher.events))
    (only,) = seen
    return only


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"id": "r", "result": {"task": TASK}}, (None, "t", DONE)),
        ({"id": "r", "result": {"id": "t", "status": {"state": "completed"}}}, (None, "t", DONE)),
        (TASK, (None, "t", DONE)),
        ({"message": {"messageId": "m", "taskId": "t"}}, (None, "t", None)),
        ({"id": "r", "result": {"id": "config", "taskId": "t"}}, (None, "t", None)),
        ({"id": "r", "result": None}, (None, None, None)),
        ({"id": "t", "status": {"state": "\x1b[2J"}}, (None, "t", None)),
        ({"id": "r", "result": {"task": TASK | {"artifacts": LONG}}}, (None, "t", DONE)),
        ({"id": "r", "result": {"artifacts": LONG, **TASK}}, (None, "t", DONE)),
        ({"error": {"code": -32001, "message": "no"}}, ("TaskNotFoundError", None, None)),
        ({"error": {"code": 7}}, ("UnknownError", None, None)),
        (
            {"error": {"code": 400, "details": [{}, {"reason": "TASK_NOT_CANCELABLE"}]}},
            ("TaskNotCancelableError", None, None),
        ),
        ({"code": -32001, "message": "no"}, ("TaskNotFoundError", None, None)),
        ([1], (None, None, None)),
    ],
)
def test_a_json_reply_is_summed_up(reply, expected):
    body = json.dumps(reply).encode()
    assert watched(body, b"application/a2a+json") == (*expected, 0)
    coded = {b"content-encoding": b"gzip"}
    assert watched(gzip.compress(body), b"application/json", extra=coded) == (*expected, 0)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 400_000])
def test_a_stream_gives_its_last_state_and_counts_only_events(newline, size):
    working = {"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}}
    artifact = {"artifactUpdate": {"taskId": "t", "artifact": {"name": "x" * size}}}
    stream = (
        f": ping\n\ndata: {json.dumps({'result': working})}\n\n\n"
        'id: 2\ndata: {"statusUpdate":{"taskId":"t",\ndata: "status":{"state":"completed"}}}\n\n'
        f"data:{json.dumps(artifact)}\n\n: ping\n\ndata: unfinished"
    )
    body = stream.replace("\n", newline).encode()
    assert watched(body, b"text/event-stream; charset=utf-8") == (None, "t", DONE, 3)


@pytest.mark.parametrize(("protos", "dialect"), [(new, "1.0"), (old, "0.3")])
def test_a_grpc_stream_is_summed_up(protos, dialect):
    first, long, last = (
        protos.StreamResponse(**event).SerializeToString()
        for event in (
            {"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}},
            {"artifact_update": {"task_id": "t", "artifact": {"name": "x" * 400_000}}},
            {"status_update": {"task_id": "t", "status": {"state": DONE}}},
        )
    )
    body = frame(first) + frame(long) + frame(gzip.compress(last), 1)
    call, coded = call_of(Binding.GRPC, dialect=dialect), {b"grpc-encoding": b"gzip"}
    assert watched(body, b"application/grpc", call, coded) == (None, "t", DONE, 3)


def test_a_long_grpc_task_still_gives_its_state():
    task = new.Task(**TASK, context_id="c", artifacts=LONG)
    for operation, reply in (
        (Operation.GET_TASK, task),
        (Operation.SEND_MESSAGE, new.SendMessageResponse(task=task)),
    ):
        call = call_of(Binding.GRPC, operation)
        assert watched(frame(reply.SerializeToString()), b"application/grpc", call)[1:3] == (
            "t",
            DONE,
        )


def test_a_grpc_error_is_read_from_headers_or_trailers():
    call, kind = call_of(Binding.GRPC), b"application/grpc"
    fields = dict(refusal(call, Verdict(Outcome.BLOCK), "id", None).headers)
    assert watched(b"", kind, call, fields)[0] == "UnsupportedOperationError"
    assert watched(b"", kind, call, trailers=fields)[0] == "UnsupportedOperationError"
    assert watched(b"", kind, call, trailers={b"grpc-status": b"14"})[0] == "UNAVAILABLE"


@pytest.mark.parametrize("body", [b"junk", gzip.compress(bytes(5_000_000))], ids=["junk", "bomb"])
def test_a_reply_that_cannot_be_inflated_says_nothing(body):
    coded = {b"content-encoding": b"gzip"}
    assert watched(body, b"text/event-stream", extra=coded) == (None, None, None, 0)


def test_a_flood_of_grpc_messages_is_counted_and_its_last_is_read():
    last = new.StreamResponse(status_update={"task_id": "t", "status": {"state": DONE}})
    body = frame(b"") * 5000 + frame(last.SerializeToString())
    assert watched(body, b"application/grpc", call_of(Binding.GRPC)) == (None, "t", DONE, 5001)


@pytest.mark.parametrize(
    ("kind", "unit"), [(b"text/event-stream", b"data\n\n"), (b"application/grpc", frame(b""))]
)
def test_a_flood_of_events_squeezed_into_a_few_bytes_is_not_followed(kind, unit):
    watcher = ReplyWatcher(call_of(), 200, {b"content-type": kind, b"content-encoding": b"gzip"})
    watcher.feed(gzip.compress(unit * 600_000))
    watcher.finish({})
    assert watcher.events < 20_000
