"""What one reply or event says of its task, on any binding."""

import re
from base64 import b64decode
from contextlib import suppress

import msgspec
from google.protobuf.message import DecodeError
from google.rpc import code_pb2, error_details_pb2, status_pb2
from msgspec import Struct

from cardgate.call.errors import ERROR_NAMES
from cardgate.call.grpc import parsed
from cardgate.model.http import Fields

type Said = tuple[str | None, str | None, str | None]
"""An error's name, a task id and a state, by their 1.0 names."""

NOTHING: Said = (None, None, None)

_WORDS = "submitted working completed failed canceled input-required rejected auth-required"
_STATES: dict[object, str] = {"TASK_STATE_CANCELLED": "TASK_STATE_CANCELED"}
for _number, _word in enumerate(_WORDS.split(), 1):
    _name = "TASK_STATE_" + _word.upper().replace("-", "_")
    _STATES |= {_number: _name, _word: _name, _name: _name}


class _Status(Struct, gc=False):
    state: str | int | None = None


class _Detail(Struct, gc=False):
    reason: str | None = None


class _Fault(Struct, gc=False):
    code: int | str | None = None
    details: list[_Detail] | None = None


class _Node(Struct, rename="camel", gc=False):
    """An envelope, a wrapper or the task, message or update inside, since dialects nest freely."""

    result: "_Node | None" = None
    task: "_Node | None" = None
    message: "_Node | str | None" = None
    status_update: "_Node | None" = None
    artifact_update: "_Node | None" = None
    id: str | int | float | None = None
    task_id: str | None = None
    status: _Status | str | int | None = None
    error: _Fault | str | None = None
    code: int | str | None = None
    type: str | None = None


_decode = msgspec.json.Decoder(_Node).decode
_TASK_ID = re.compile(rb'"id"\s*:\s*"([^"\\]+)"\s*,\s*"(?:contextId|status|history|kind)"')
_UPDATE_ID = re.compile(rb'"taskId"\s*:\s*"([^"\\]+)"')
_STATE = re.compile(rb'"state"\s*:\s*"([\w-]+)"')
_FIELD_1 = 0x0A
_FIELD_HEAD = re.compile(rb"[\x0a\x12\x1a]([\x80-\xff]{0,4}[\x00-\x7f])")
"""The tag of protobuf field 1, 2 or 3, and its length."""


def said_in_json(text: bytes) -> Said:
    try:
        node = _decode(text)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return NOTHING
    fault = node.error
    if isinstance(fault, _Fault):
        keys = (fault.code, *(detail.reason for detail in fault.details or ()))
        return next(filter(None, map(ERROR_NAMES.get, keys)), "UnknownError"), None, None
    if node.code or node.type:
        return ERROR_NAMES.get(node.code) or ERROR_NAMES.get(node.type), None, None
    node = node.result or node
    inner = node.task or node.status_update or node.artifact_update or node.message
    if isinstance(inner, _Node):
        node = inner
    status = node.status
    if not isinstance(status, _Status):
        return None, node.task_id, None
    task_id = node.task_id or node.id
    return None, task_id if isinstance(task_id, str) else None, _STATES.get(status.state)


def said_in_excerpt(text: bytes) -> Said:
    """A best guess from the two ends of JSON that was too long to keep."""
    task, state = _TASK_ID.search(text) or _UPDATE_ID.search(text), _STATE.search(text)
    task_id = task[1].decode(errors="replace") if task else None
    return None, task_id, _STATES.get(state[1].decode()) if state else None


def said_in_protobuf(dialect: str, name: str, message: bytes) -> Said:
    try:
        node = parsed(dialect, name, message)
    except ValueError:
        return NOTHING
    if name == "Event":
        kind = node.WhichOneof("one")
        if kind in (None, "message"):
            return None, node.message.taskId, None
        node = getattr(node, kind)
        if kind == "artifactUpdate":
            return None, node.id, None
    return None, node.id, _STATES.get(node.status.state)


def said_in_protobuf_start(dialect: str, name: str, start: bytes) -> Said:
    """From the start of a task that was too long to keep. Its ids and status are written first."""
    if name == "Event":
        wrapper = _FIELD_HEAD.match(start)
        if wrapper is None or start[0] != _FIELD_1:
            return NOTHING
        start = start[wrapper.end() :]
    end = 0
    for _ in range(3):
        if head := _FIELD_HEAD.match(start, end):
            after = head.end() + sum((byte & 0x7F) << 7 * n for n, byte in enumerate(head[1]))
            end = after if after <= len(start) else end
    return said_in_protobuf(dialect, "Task", start[:end])


def grpc_error(fields: Fields) -> str | None:
    """The A2A error in gRPC trailers, or failing that the name of the gRPC status."""
    status = fields.get(b"grpc-status", b"0")
    if status == b"0":
        return None
    with suppress(ValueError, DecodeError):
        details = b64decode(fields.get(b"grpc-status-details-bin", b"") + b"==")
        info = error_details_pb2.ErrorInfo()
        for detail in status_pb2.Status.FromString(details).details:
            if detail.Unpack(info) and info.reason in ERROR_NAMES:
                return ERROR_NAMES[info.reason]
    with suppress(ValueError):
        return str(code_pb2.Code.Name(int(status[:3])))
    return "UnknownError"
