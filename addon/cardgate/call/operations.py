"""The one table of operations, with each one's name on every binding and in every dialect."""

from collections.abc import Iterable
from typing import NamedTuple

from cardgate.model.operation import Operation

V1, V03 = "1.0", "0.3"


class Row(NamedTuple):
    rpc_03: tuple[str, ...]
    """JSON-RPC methods of 0.3 and older. In 1.0, JSON-RPC and gRPC use the operation's name."""
    grpc_03: str | None
    path: str
    """How the HTTP+JSON path ends, as a regular expression."""
    verbs: tuple[str, ...] = ()
    """The HTTP methods that select it. Empty where the path alone does."""
    streaming: bool = False
    shared: bool = False
    """Other protocols use the same name or path."""


_TASK = "/tasks/(?P<task>[^/]+)"
_CONFIGS = _TASK + "/pushNotificationConfigs"

# A path belongs to the first row that fits it. Java's routes need no slash before the first word.
OPERATIONS = {
    Operation.SEND_MESSAGE: Row(("message/send", "tasks/send"), "SendMessage", "/?message:send"),
    Operation.SEND_STREAMING_MESSAGE: Row(
        ("message/stream", "tasks/sendSubscribe"),
        "SendStreamingMessage",
        "/?message:stream",
        streaming=True,
    ),
    Operation.GET_EXTENDED_AGENT_CARD: Row(
        ("agent/getAuthenticatedExtendedCard",),
        "GetAgentCard",
        # Java heeds case, so no server runs a page named `getExtendedAgentCard`.
        "(?:/e|(?-i:e))xtendedAgentCard",
    ),
    Operation.LIST_PUSH_CONFIGS: Row(
        ("tasks/pushNotificationConfig/list",), "ListTaskPushNotificationConfig", _CONFIGS, ("GET",)
    ),
    Operation.GET_PUSH_CONFIG: Row(
        ("tasks/pushNotificationConfig/get", "tasks/pushNotification/get"),
        "GetTaskPushNotificationConfig",
        _CONFIGS + "/.+",
        ("GET",),
    ),
    Operation.DELETE_PUSH_CONFIG: Row(
        ("tasks/pushNotificationConfig/delete",),
        "DeleteTaskPushNotificationConfig",
        _CONFIGS + "(?:/.+)?",
        ("DELETE",),
    ),
    Operation.CREATE_PUSH_CONFIG: Row(
        ("tasks/pushNotificationConfig/set", "tasks/pushNotification/set"),
        "CreateTaskPushNotificationConfig",
        _CONFIGS + "(?:/.+)?",
    ),
    Operation.SUBSCRIBE_TO_TASK: Row(
        ("tasks/resubscribe",),
        "TaskSubscription",
        _TASK + ":subscribe",
        ("GET", "POST"),
        streaming=True,
    ),
    Operation.CANCEL_TASK: Row(
        ("tasks/cancel",), "CancelTask", _TASK + ":cancel", ("POST",), shared=True
    ),
    Operation.GET_TASK: Row(("tasks/get",), "GetTask", _TASK, ("GET",), shared=True),
    Operation.LIST_TASKS: Row((), None, "/tasks", ("GET",), shared=True),
}


class Method(NamedTuple):
    """What a name on the wire stands for."""

    operation: Operation
    dialect: str | None
    streaming: bool = False
    shared: bool = False


OTHER = Method(Operation.OTHER, None)

_METHODS_1 = {op.value: Method(op, V1, row.streaming, row.shared) for op, row in OPERATIONS.items()}

RPC_METHODS = _METHODS_1 | {
    name: Method(op, V03, row.streaming, row.shared)
    for op, row in OPERATIONS.items()
    for name in row.rpc_03
}

GRPC_METHODS = {
    V1: {name.lower(): method._replace(shared=False) for name, method in _METHODS_1.items()},
    V03: {
        row.grpc_03.lower(): Method(op, V03, row.streaming)
        for op, row in OPERATIONS.items()
        if row.grpc_03
    },
}


def most_certain(names: Iterable[str]) -> Method | None:
    """Of the JSON-RPC methods that a body names."""
    methods = [RPC_METHODS[name] for name in names if name in RPC_METHODS]
    return min(methods, key=lambda method: method.shared, default=None)
