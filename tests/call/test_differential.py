"""Whatever the official Python server executes, the recogniser has caught and read alike."""

import asyncio
import json
from contextlib import suppress
from urllib.parse import unquote

import pytest
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.types import a2a_pb2
from a2a.utils.errors import TaskNotFoundError
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.applications import Starlette

from cardgate.call import Operation, Recogniser
from cardgate.call.grpc import grpc_content
from cardgate.call.operations import GRPC_METHODS, RPC_METHODS
from tests.call.spellings import JSON, OTHER_TRAFFIC, SPELLINGS, Spelling, frame, request_of

HANDLERS = {
    "on_message_send": Operation.SEND_MESSAGE,
    "on_message_send_stream": Operation.SEND_STREAMING_MESSAGE,
    "on_get_task": Operation.GET_TASK,
    "on_list_tasks": Operation.LIST_TASKS,
    "on_cancel_task": Operation.CANCEL_TASK,
    "on_subscribe_to_task": Operation.SUBSCRIBE_TO_TASK,
    "on_create_task_push_notification_config": Operation.CREATE_PUSH_CONFIG,
    "on_get_task_push_notification_config": Operation.GET_PUSH_CONFIG,
    "on_list_task_push_notification_configs": Operation.LIST_PUSH_CONFIGS,
    "on_delete_task_push_notification_config": Operation.DELETE_PUSH_CONFIG,
    "on_get_extended_agent_card": Operation.GET_EXTENDED_AGENT_CARD,
}


class Agent:
    """Notes what the SDK's routes ask of it, and declines."""

    def __init__(self):
        self.ran = []

    def __getattr__(self, name):
        if name not in HANDLERS:
            raise AttributeError(name)

        def handle(params, context):
            self.ran.append((HANDLERS[name], params))
            raise TaskNotFoundError

        return handle


AGENT = Agent()
APP = Starlette(
    routes=create_jsonrpc_routes(AGENT, "/rpc", enable_v0_3_compat=True)
    + create_rest_routes(AGENT, enable_v0_3_compat=True)
)


async def serve(spelling):
    path, _, query = spelling.target.partition(b"?")
    bodies = [{"type": "http.request", "body": spelling.body}]

    async def receive():
        return bodies.pop() if bodies else await asyncio.Future()

    async def send(message):
        pass

    scope = {
        "type": "http",
        "method": spelling.method.decode(),
        "path": unquote(path.decode()),
        "query_string": query,
        "headers": [(name.lower(), value) for name, value in spelling.headers],
    }
    with suppress(Exception):
        await APP(scope, receive, send)


@pytest.fixture(scope="module")
def compare():
    """Sends a request with and without a version, and counts the times that the server ran it."""

    def run(spelling):
        count = 0
        for version in [], [(b"a2a-version", b"1.0")]:
            sent = spelling._replace(headers=spelling.headers + version)
            AGENT.ran.clear()
            runner.run(serve(sent))
            for operation, params in AGENT.ran:
                count += 1
                call = Recogniser(request_of(*sent[1:4]), False, 1 << 23).finish(sent.body)
                assert call, sent.name
                if not call.findings:
                    agrees(call, operation, params)
        return count

    with asyncio.Runner() as runner:
        yield run


def agrees(call, operation, params):
    assert call.operation is operation
    assert params.tenant in ("", call.tenant, call.stray_tenant, call.target.endpoint.path[1:])
    if isinstance(params, a2a_pb2.SendMessageRequest):
        assert params.message.message_id in ("", call.message_id)
        params = params.configuration.task_push_notification_config
    assert getattr(params, "url", "") in ("", *call.webhooks)


def test_every_spelling_that_the_server_runs_is_caught(compare):
    assert sum(map(compare, SPELLINGS + OTHER_TRAFFIC)) > 100


HOOK = {"url": "https://hook.example"}
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
MESSAGE_03 = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hello"}]}
MEMBERS = [
    *({"tenant": tenant} for tenant in ("a", "b", None)),
    *({key: "t"} for key in ("id", "taskId", "task_id")),
    *({key: MESSAGE} for key in ("message", "request", "Message")),
    {"message": MESSAGE_03},
    HOOK,
    {"config": {"pushNotificationConfig": HOOK}},
    {"pushNotificationConfig": HOOK},
    *(
        {"configuration": {key: HOOK}}
        for key in (
            "taskPushNotificationConfig",
            "task_push_notification_config",
            "pushNotificationConfig",
            "push_notification",
        )
    ),
]
PATHS = ["/message:send", "/message:stream", "/tasks", "/tasks/t", "/tasks/t:cancel", "/card"]
PATHS += ["/tasks/t:subscribe", "/extendedAgentCard", "/tasks/t/pushNotificationConfigs"]
PATHS += ["/tasks/t/pushNotificationConfigs/c"]


@st.composite
def requests(draw):
    def one(*options):
        return draw(st.sampled_from(options))

    members = draw(st.lists(st.sampled_from(MEMBERS), max_size=4))
    text = "{" + ",".join(json.dumps(member)[1:-1] for member in members) + "}"
    if one(True, False):
        verb, path = "POST", "/rpc"
        text = f'{{"jsonrpc":"2.0","id":1,"method":"{one(*RPC_METHODS)}","params":{text}}}'
    else:
        verb, path = (
            one("POST", "POST", "GET", "HEAD", "DELETE"),
            one("", "/v1", "/a") + one(*PATHS),
        )
    at = draw(st.integers(1, len(path) - 1))
    path = path[:at] + one(path[at], f"%{ord(path[at]):02x}") + path[at + 1 :]
    path += one("", "", "", "", "%0A", "/", "#x", "?tenant=b")
    at = draw(st.integers(0, len(text) - 1))
    change = one(text[at], text[at], f"\\u{ord(text[at]):04x}", text[at].upper(), " " + text[at])
    text = one("", "\n ") + text[:at] + change + text[at + 1 :]
    body = text.encode(one("utf-8", "utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32-be"))
    return Spelling("generated", verb.encode(), path.encode(), JSON, body)


def test_every_generated_request_that_the_server_runs_is_caught(compare):
    counts = []

    @settings(derandomize=True, database=None, deadline=None, max_examples=1000)
    @given(requests())
    def check(spelling):
        counts.append(compare(spelling))

    check()
    assert sum(counts) > 200


@pytest.mark.parametrize("name", list(HANDLERS.values()))
def test_our_field_numbers_are_the_sdks(name):
    descriptor = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name[name].input_type
    fields = descriptor.fields_by_name
    values = {key: key for key in ("tenant", "id", "task_id", "context_id", "url") if key in fields}
    message = getattr(a2a_pb2, descriptor.name)(**values).SerializeToString()
    content = grpc_content(frame(message), {}, GRPC_METHODS["1.0"][name.lower()], 999)
    assert content.tenant == "tenant"
    assert (content.task_id or None) == (values.get("task_id") or values.get("id"))
    assert (content.context_id or None) == values.get("context_id")
    assert content.webhooks == (("url",) if "url" in values else ())
