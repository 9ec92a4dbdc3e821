import gzip
import json
import zlib

import pytest

from cardgate.call import Operation, Recogniser, TooLarge, is_card_fetch
from cardgate.model.catalogue import Code
from cardgate.model.interface import Binding
from tests.call.spellings import (
    AMBIGUOUS_CALLS,
    CALL,
    GRPC,
    GRPC_SEND,
    HONEST_CALLS,
    JSON,
    OTHER_TRAFFIC,
    PARAMS,
    RELEASED_EARLY,
    SPELLINGS,
    coded,
    field,
    frame,
    request_of,
    send_protobuf,
)

LIMIT = 8 * 1024 * 1024
VERSION = [(b"A2A-Version", b"1.0")]


def each(table):
    return pytest.mark.parametrize("spelling", table, ids=lambda spelling: spelling.name)


def recogniser(spelling):
    return Recogniser(request_of(*spelling[1:4]), False, LIMIT)


def recognise(target, body=b"", headers=JSON, verb="POST", known=False):
    request = request_of(verb.encode(), target.encode(), headers)
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Recogniser(request, known, LIMIT).finish(body)


def codes(call):
    return [finding.code for finding in call.findings]


@each(HONEST_CALLS)
def test_an_honest_spelling_is_a_call_with_no_finding(spelling):
    call = recogniser(spelling).finish(spelling.body)
    assert call.certain
    assert call.findings == ()
    assert call.message_id == "m-1" or not call.operation.startswith("Send")


@each(AMBIGUOUS_CALLS)
def test_a_spelling_with_two_readings_is_ambiguous(spelling):
    call = recogniser(spelling).finish(spelling.body)
    assert call.certain
    assert codes(call) == [Code.CALL_AMBIGUOUS]


@each(SPELLINGS)
def test_no_part_of_a_call_is_released(spelling):
    for size in (1, 7, 4096) if len(spelling.body) < 2000 else (4099,):
        held = recogniser(spelling)
        assert not held.feed(b"")
        for at in range(0, len(spelling.body), size):
            assert not held.feed(spelling.body[at : at + size])


@each(OTHER_TRAFFIC)
def test_other_traffic_is_no_call_and_costs_no_discovery(spelling):
    call = recogniser(spelling).finish(spelling.body)
    assert call is None or not (call.certain or call.probe)


@each(RELEASED_EARLY)
def test_other_traffic_is_released_by_its_start(spelling):
    assert recogniser(spelling).feed(spelling.body[:-1][:70_000])


def test_another_grpc_stream_is_released_by_the_prefix_of_its_first_message():
    stream = Recogniser(request_of(b"POST", b"/chat.Chat/Talk", GRPC), False, LIMIT)
    assert stream.may_open_early
    assert not stream.feed(b"")
    assert stream.feed(frame(b""))


@pytest.mark.parametrize(
    ("target", "headers", "known"),
    [
        (GRPC_SEND, GRPC, False),
        (b"/rpc", GRPC, True),
        (b"/a", GRPC[:1], False),
        (b"/a", JSON, False),
    ],
)
def test_nothing_else_may_open_early(target, headers, known):
    assert not Recogniser(request_of(b"POST", target, headers), known, LIMIT).may_open_early


NAMES = [
    ("SendMessage", "POST /message:send", "message/send", "SendMessage"),
    ("SendStreamingMessage", "POST /message:stream", "message/stream", "SendStreamingMessage"),
    ("GetTask", "GET /tasks/t", "tasks/get", "GetTask"),
    ("ListTasks", "GET /tasks", None, None),
    ("CancelTask", "POST /tasks/t:cancel", "tasks/cancel", "CancelTask"),
    ("SubscribeToTask", "POST /tasks/t:subscribe", "tasks/resubscribe", "TaskSubscription"),
    ("SubscribeToTask", "GET /tasks/t:subscribe", "tasks/resubscribe", "TaskSubscription"),
    (
        "CreateTaskPushNotificationConfig",
        "POST /tasks/t/pushNotificationConfigs",
        "tasks/pushNotificationConfig/set",
        "CreateTaskPushNotificationConfig",
    ),
    (
        "GetTaskPushNotificationConfig",
        "GET /tasks/t/pushNotificationConfigs/c",
        "tasks/pushNotificationConfig/get",
        "GetTaskPushNotificationConfig",
    ),
    (
        "ListTaskPushNotificationConfigs",
        "GET /tasks/t/pushNotificationConfigs",
        "tasks/pushNotificationConfig/list",
        "ListTaskPushNotificationConfig",
    ),
    (
        "DeleteTaskPushNotificationConfig",
        "DELETE /tasks/t/pushNotificationConfigs/c",
        "tasks/pushNotificationConfig/delete",
        "DeleteTaskPushNotificationConfig",
    ),
    (
        "GetExtendedAgentCard",
        "GET /extendedAgentCard",
        "agent/getAuthenticatedExtendedCard",
        "GetAgentCard",
    ),
]


@pytest.mark.parametrize(("name", "route", "rpc_03", "grpc_03"), NAMES)
def test_an_operation_has_one_name_on_every_binding(name, route, rpc_03, grpc_03):
    verb, path = route.split()
    found = [
        (recognise("/a/", {"method": name}), Binding.JSONRPC, "/a", "1.0"),
        (recognise("/a" + path, verb=verb), Binding.HTTP_JSON, "/a", "1.0"),
        (recognise(f"/lf.a2a.v1.A2AService/{name}", frame(b""), GRPC), Binding.GRPC, "", "1.0"),
    ]
    if rpc_03:
        old = recognise("/a/v1" + path.replace("extendedAgentCard", "card"), verb=verb)
        found += [
            (recognise("/a", {"method": rpc_03}), Binding.JSONRPC, "/a", "0.3"),
            (old, Binding.HTTP_JSON, "/a/v1", "0.3"),
            (recognise(f"/a2a.v1.A2AService/{grpc_03}", frame(b""), GRPC), Binding.GRPC, "", "0.3"),
        ]
    for call, binding, base, version in found:
        assert (call.operation, call.version, call.findings) == (name, version, ())
        assert (call.target.binding, call.target.endpoint.path) == (binding, base)
        assert call.streaming == (name in ("SendStreamingMessage", "SubscribeToTask"))


@pytest.mark.parametrize(
    ("headers", "known", "certain", "probe"),
    [
        ([], False, False, True),
        ([(b"MCP-Protocol-Version", b"2025-11-25")], False, False, False),
        (VERSION, False, True, False),
        ([], True, True, False),
    ],
)
def test_a_shared_name_needs_more_evidence(headers, known, certain, probe):
    call = recognise("/", {"method": "GetTask", "params": {"id": "t"}}, headers, known=known)
    assert (call.certain, call.probe, call.task_id) == (certain, probe, "t")


@pytest.mark.parametrize(
    ("body", "found"),
    [
        (b'{"method":"x/y","params":[1],"id":7}', []),
        (b'{"method":"x/y","params":{"Id":1,"url":2}}', []),
        (b'{"method":"x/y","params":{"Tenant":"a"}}', [Code.CALL_AMBIGUOUS]),
        (b"{}", [Code.CALL_AMBIGUOUS]),
        (b"", [Code.CALL_AMBIGUOUS]),
        (b"\x89PNG", [Code.CALL_AMBIGUOUS]),
    ],
)
def test_any_post_to_a_known_interface_is_a_call(body, found):
    call = recognise("/rpc", body, known=True)
    assert (call.operation, call.certain, codes(call)) == (Operation.OTHER, True, found)
    assert recognise("/rpc", body, verb="GET", known=True) is None


def test_a_task_id_may_hold_a_slash():
    call = recognise("/a/tasks/x%2Fy:cancel", headers=VERSION)
    assert (call.target.endpoint.path, call.task_id, call.findings) == ("/a", "x/y", ())


def test_an_overridden_verb_does_not_hide_a_call():
    call = recognise("/tasks/t", headers=[*VERSION, (b"X-HTTP-Method-Override", b"GET")])
    assert (call.operation, codes(call)) == (Operation.GET_TASK, [Code.CALL_AMBIGUOUS])


HOOK = {"url": "https://hook.example/x"}


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("SendMessage", {"configuration": {"taskPushNotificationConfig": HOOK}}),
        ("SendMessage", {"configuration": {"task_push_notification_config": HOOK}}),
        ("message/send", {"configuration": {"pushNotificationConfig": HOOK}}),
        ("message/stream", {"configuration": {"push_notification_config": HOOK}}),
        ("message/send", {"configuration": {"pushNotification": HOOK}}),
        ("tasks/send", {"pushNotification": HOOK}),
        ("CreateTaskPushNotificationConfig", HOOK),
        ("tasks/pushNotificationConfig/set", {"pushNotificationConfig": HOOK}),
        ("tasks/pushNotificationConfig/set", {"config": {"push_notification_config": HOOK}}),
    ],
)
def test_a_webhook_is_found_wherever_it_can_sit(method, params):
    path = "/tasks/t/pushNotificationConfigs" if "Config" in method else "/message:send"
    for call in recognise("/", {"method": method, "params": params}), recognise(path, params):
        assert (call.webhooks, call.findings) == ((HOOK["url"],), ())


def test_protobuf_takes_the_last_value_and_merges_messages():
    hook = field(3, field(2, field(4, b"https://hook.example")))
    body = field(1, b"a") + hook + send_protobuf() + field(1, b"b") + field(3, b"\x20\x01")
    call = recognise(GRPC_SEND.decode(), frame(body + field(2, field(3, b"t"))), GRPC)
    assert (call.tenant, call.message_id, call.task_id) == ("b", "m-1", "t")
    assert call.webhooks == ("https://hook.example",)


@pytest.mark.parametrize("rpc_id", [1, "a", 1.5, None, 2**70])
def test_the_ids_are_read_and_bounded(rpc_id):
    message = {"message_id": "m" * 999, "taskId": "t", "contextId": "c"}
    trace = [(b"traceparent", b"00-%b-%b-01" % (b"ab" * 16, b"1" * 16))]
    call = recognise(
        "/", {"method": "SendMessage", "params": {"message": message}, "id": rpc_id}, trace
    )
    assert (call.message_id, call.task_id, call.context_id) == ("m" * 256, "t", "c")
    assert (call.trace_id, call.rpc_id, type(call.rpc_id)) == ("ab" * 16, rpc_id, type(rpc_id))


@pytest.mark.parametrize(("depth", "found"), [(1000, []), (1001, [Code.CALL_AMBIGUOUS])])
def test_the_nesting_limit_is_exact(depth, found):
    body = b'{"metadata":%b%b}' % (b"[" * (depth - 1), b"]" * (depth - 1))
    assert codes(recognise("/message:send", body)) == found


def test_a_body_that_inflates_past_the_limit_while_undecided_is_too_large():
    bomb = gzip.compress(b" " * (LIMIT + 1) + CALL, 1)
    held = Recogniser(request_of(b"POST", b"/", coded("gzip")), False, LIMIT)
    assert not held.feed(bomb)
    with pytest.raises(TooLarge):
        held.finish(bomb)
    assert held.partial(bomb) is None


def test_a_body_that_is_decided_first_may_inflate_to_any_size():
    assert recognise("/", gzip.compress(b"{}\n" * LIMIT, 1), coded("gzip")) is None


@pytest.mark.parametrize("lead", [0, 1_000_000])
@pytest.mark.parametrize("coding", ["identity", "gzip"])
def test_a_method_seen_within_the_limit_marks_an_oversized_body_as_a_call(lead, coding):
    body = b"{" + b" " * lead + b'"method":"SendMessage",' + b" " * LIMIT
    held = Recogniser(request_of(b"POST", b"/", coded(coding)), False, LIMIT)
    if coding == "gzip":
        body = gzip.compress(body, 1)
        with pytest.raises(TooLarge):
            held.finish(body)
    else:
        assert not held.feed(body)
    assert held.partial(body[:999]).operation is Operation.SEND_MESSAGE


def test_a_body_of_empty_compressed_streams_is_refused_unread():
    body = gzip.compress(zlib.compress(b"", wbits=-15) * 1_000_000)
    held = Recogniser(request_of(b"POST", b"/", coded("deflate, gzip")), False, LIMIT)
    assert not held.feed(body)
    with pytest.raises(TooLarge, match="streams"):
        held.finish(body)


@pytest.mark.parametrize(
    ("path", "is_call"),
    [
        (b"/a/extendedAgentCard", True),
        (b"/a/ExtendedAgentCard", True),
        (b"/tenantextendedAgentCard", True),
        (b"/docs/getExtendedAgentCard", False),
    ],
)
def test_only_a_path_that_some_server_routes_asks_for_the_extended_card(path, is_call):
    call = Recogniser(request_of(b"GET", path, []), False, LIMIT).finish(b"")
    assert (call is not None) is is_call


def test_the_start_of_an_oversized_call_shapes_its_refusal():
    def partial(target, start, known=False):
        return Recogniser(request_of(b"POST", target, JSON), known, LIMIT).partial(start)

    call = partial(b"/", CALL[:-20])
    assert (call.operation, call.rpc_id) == (Operation.SEND_MESSAGE, 1)
    assert partial(b"/message:stream", PARAMS[:9]).streaming
    assert partial(b"/", b'{"params":', known=True).operation is Operation.OTHER
    assert partial(b"/", b'{"params":') is None


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"GET /.well-known/agent-card.json", True),
        (b"GET /a/b/.well-known/agent.json?x=1", True),
        (b"GET /.well-known/agent-card.json/", True),
        (b"GET /.WELL-KNOWN/Agent-Card.JSON", True),
        (b"GET /%2ewell-%6bnown%2Fagent-card.json", True),
        (b"GET /.well-known//x/../agent-card.json;v=1#f", True),
        (b"GET /.well-known/agent-card.json%0A", True),
        (b"GET /.well-known/acme/agent-card.json", True),
        (b"GET /.well-known/jwks.json", False),
        (b"GET /agent-card.json", False),
        (b"GET /x?/.well-known/agent.json", False),
        (b"POST /.well-known/agent-card.json", False),
        (b"HEAD /.well-known/agent-card.json", False),
    ],
)
def test_a_card_fetch_is_known_in_any_spelling(line, expected):
    assert is_card_fetch(request_of(*line.split(), [])) is expected


@pytest.mark.parametrize("prefix", ["//a", "/x/../a", "/a/.", "/x/%2e%2e/a"])
def test_a_shared_name_at_an_untidy_path_is_aimed_at_the_tidy_one(prefix):
    for call in recognise(prefix + "/tasks/t:cancel"), recognise(prefix, {"method": "CancelTask"}):
        assert (call.target.endpoint.path, codes(call)) == ("/a", [Code.CALL_AMBIGUOUS])


@pytest.mark.parametrize("padding", range(65_519, 65_528))
@pytest.mark.parametrize(("depth", "found"), [(999, []), (1000, [Code.CALL_AMBIGUOUS])])
def test_depth_is_counted_outside_strings_wherever_they_are_cut(padding, depth, found):
    text = json.dumps("x" * padding + '\\"]]\\' + "[" * 2000 + "\\").encode()
    body = b'{"a":%b,"b":%b%b}' % (text, b"[" * depth, b"]" * depth)
    assert codes(recognise("/message:send", body)) == found
