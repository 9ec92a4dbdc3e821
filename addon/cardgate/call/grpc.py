"""Reading a gRPC or gRPC-Web body."""

import re
from base64 import b64decode
from collections.abc import Buffer
from typing import Any

from google.protobuf.message import DecodeError

from cardgate.call.inflate import codings_of, inflate
from cardgate.call.limits import MAX_VALUE, TooLarge
from cardgate.call.operations import V03, V1, Method
from cardgate.call.protos import message_class
from cardgate.call.record import Ambiguous, Content
from cardgate.model.http import Fields
from cardgate.model.operation import Operation

PREFIX = 5
"""A flag byte and a four-byte length come before each message."""
COMPRESSED, WEB_TRAILERS = 0x01, 0x80

_OTHER_CODEC = re.compile(rb"json|grpc[\w-]{0,16}\+(?!proto\b)", re.IGNORECASE)
_TASK_RESOURCE = re.compile(r"tasks/([^/]*)")
_SENDS = {Operation.SEND_MESSAGE: "Send", Operation.SEND_STREAMING_MESSAGE: "Send"}
_REQUESTS = {
    V1: _SENDS
    | {
        Operation.CREATE_PUSH_CONFIG: "PushConfig",
        Operation.LIST_TASKS: "ListTasks",
        Operation.LIST_PUSH_CONFIGS: "ListConfigs",
        Operation.GET_EXTENDED_AGENT_CARD: "GetCard",
    },
    V03: _SENDS
    | {Operation.CREATE_PUSH_CONFIG: "CreateConfig", Operation.GET_EXTENDED_AGENT_CARD: "GetCard"},
}


def is_grpc(fields: Fields) -> bool:
    return fields.get(b"content-type", b"")[:16].lower() == b"application/grpc"


def only_message(body: bytes, fields: Fields, limit: int) -> Buffer | None:
    """The one message of a body, or None if it has none. Raises Ambiguous or TooLarge."""
    kind = fields.get(b"content-type", b"")
    if kind != b"application/grpc":
        if _OTHER_CODEC.search(kind):
            raise Ambiguous("The gRPC message is not labelled as protobuf.")
        if kind.lower().startswith(b"application/grpc-web-text"):
            body = _from_base64(body)
    if b"content-encoding" in fields and codings_of(fields[b"content-encoding"]):
        raise Ambiguous("A gRPC body has a Content-Encoding.")
    end = _frame_end(body, 0)
    if not body or (body[0] == WEB_TRAILERS and end == len(body)):
        return None
    trailed = end < len(body) and body[end] == WEB_TRAILERS and _frame_end(body, end) == len(body)
    if body[0] > COMPRESSED or not (end == len(body) or trailed):
        raise Ambiguous("The body is not exactly one gRPC message.")
    if end - PREFIX > limit:
        raise TooLarge(f"it is over {limit} bytes")
    if body[0] != COMPRESSED:
        return memoryview(body)[PREFIX:end]
    try:
        return inflate(body[PREFIX:end], fields.get(b"grpc-encoding", b"unknown"), limit)
    except ValueError:
        raise Ambiguous("The gRPC message cannot be decompressed.") from None


def _frame_end(body: bytes, at: int) -> int:
    return at + PREFIX + int.from_bytes(body[at + 1 : at + PREFIX])


def _from_base64(body: bytes) -> bytes:
    """Each frame may be padded on its own."""
    try:
        return b"".join(
            b64decode(p, validate=True) for p in re.split(rb"(?<==)(?!=)", body, maxsplit=8)
        )
    except ValueError:
        raise Ambiguous("The gRPC-Web body is not base64.") from None


def parsed(dialect: str, name: str, message: Buffer) -> Any:
    try:
        return message_class(dialect, name).FromString(message)
    except DecodeError:
        raise Ambiguous("The gRPC message is not valid protobuf.") from None


def grpc_content(body: bytes, fields: Fields, method: Method, limit: int) -> Content:
    """As in every protobuf parser, a repeated field's last value wins and messages merge."""
    if method.operation is Operation.OTHER or method.dialect is None:
        if body and body[0] > COMPRESSED:
            raise Ambiguous("The body is not gRPC.")
        return Content()
    message = only_message(body, fields, limit)
    if message is None:
        raise Ambiguous("The body holds no gRPC message.")
    name = _REQUESTS[method.dialect].get(method.operation, "AboutTask")
    request = parsed(method.dialect, name, message)
    ids = request.message if name == "Send" else request
    url = request.configuration.push.url if name in ("Send", "CreateConfig") else ""
    url = url or (request.url if name == "PushConfig" else "")
    if len(url) > MAX_VALUE:
        raise Ambiguous(f"The webhook URL is over {MAX_VALUE} bytes.")
    resource = None if name == "Send" else _TASK_RESOURCE.match(getattr(request, "resource", ""))
    return Content(
        getattr(request, "tenant", None) or None,
        getattr(ids, "messageId", None),
        resource[1] if resource else getattr(ids, "taskId", None),
        getattr(ids, "contextId", None),
        (url,) if url else (),
    )
