"""The strict reading of a JSON body: one object, with each key that the gate reads given once."""

import codecs
import re
from collections.abc import Buffer, Iterable
from functools import cache
from itertools import islice

import msgspec
from msgspec import Raw

from cardgate.call.limits import MAX_ID, MAX_MEMBERS, MAX_VALUE
from cardgate.call.record import Ambiguous, Content, RpcId
from cardgate.call.text import TOO_DEEP
from cardgate.model.operation import Operation

type Members = list[tuple[str, Raw]]

_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F]\w\w)"
)
CONFIGS = ("taskPushNotificationConfig", "pushNotificationConfig", "pushNotification", "config")


class _Key:
    """Equal only to itself, so that a dict keeps every occurrence of a name."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


def members_of(text: Buffer) -> Members:
    """An object's members in order, with the values checked but not built. Raises Ambiguous."""
    count = 0

    def key(_: type, name: str) -> _Key:
        nonlocal count
        count += 1 if len(name) <= MAX_VALUE else MAX_MEMBERS + 1
        if count > MAX_MEMBERS:
            raise Ambiguous("too many")
        return _Key(name)

    try:
        members = msgspec.json.decode(text, type=dict[_Key, Raw], dec_hook=key)
    except RecursionError:
        raise Ambiguous(TOO_DEEP) from None
    except (msgspec.DecodeError, ValueError):
        if count > MAX_MEMBERS:
            cause = f"An object has over {MAX_MEMBERS} keys, or one of over {MAX_VALUE} characters."
            raise Ambiguous(cause) from None
        raise Ambiguous(
            "The body, or a part that must be, is not one strict JSON object."
        ) from None
    return [(key.name, value) for key, value in members.items()]


def document_of(text: bytes) -> Members:
    """The members of a whole body, which may have a BOM."""
    start = 3 if text.startswith(codecs.BOM_UTF8) else 0
    try:
        return members_of(memoryview(text)[start:])
    except Ambiguous:
        # JavaScript writes half a surrogate pair when a text is cut inside an emoji.
        halves = list(islice(_LONE_SURROGATE.finditer(text), MAX_MEMBERS))
        if not halves:
            raise
        mended = bytearray(text)
        for half in halves:
            mended[half.start() : half.end()] = rb"\ufffd"
        return members_of(memoryview(mended)[start:])


def folded(key: str) -> str:
    return key.casefold().replace("_", "")


@cache
def _spellings(names: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    return {folded(name): (name, re.sub("([A-Z])", r"_\1", name).lower()) for name in names}


def pick(members: Members, *names: str) -> dict[str, Raw]:
    """The named members that are not null. ProtoJSON allows snake_case in place of camelCase."""
    spellings, picked = _spellings(names), {}
    for key, value in members:
        if allowed := spellings.get(folded(key)):
            name = allowed[0]
            if key not in allowed or name in picked:
                raise Ambiguous(f'The key "{name}" is given twice, or in another spelling.')
            picked[name] = value
    return {name: value for name, value in picked.items() if _first(value) != b"n"}


def _first(value: Raw) -> bytes:
    """The first byte of a value, which tells its type."""
    return bytes(memoryview(value)[:1])


def _scalar(value: Raw | None) -> RpcId:
    if value is None or len(value) > MAX_VALUE or _first(value) in b"[{tf":
        return None
    try:
        scalar: RpcId = msgspec.json.decode(value)
    except (msgspec.DecodeError, ValueError):
        return None
    return scalar


def _id(picked: dict[str, Raw], name: str) -> str | None:
    value = _scalar(picked.get(name))
    return value if isinstance(value, str) else None


def text_of(picked: dict[str, Raw], name: str) -> str | None:
    """A member that a verdict depends on. Gson makes a string of a number or a one-item array."""
    value = _id(picked, name)
    if value is None and name in picked:
        raise Ambiguous(f'The value of "{name}" is not a string of at most {MAX_VALUE} bytes.')
    return value


def methods_of(members: Members) -> Iterable[str] | None:
    """Each string under a key that folds to `method`. None if only the lenient scan can tell."""
    values = [_scalar(value) for key, value in members if key.lower() == "method"]
    names = [value for value in values if isinstance(value, str)]
    return names if len(names) == len(values) else None


def rpc_id_of(members: Members) -> RpcId:
    value = _scalar(dict(members).get("id"))
    return None if len(str(value)) > MAX_ID else value


def rpc_content(members: Members, operation: Operation) -> Content:
    envelope = pick(members, "method", "params", "id")
    if text_of(envelope, "method") is None:
        raise Ambiguous("The body is not a JSON-RPC request: it has no method.")
    params = envelope.get("params")
    if params is None or (operation is Operation.OTHER and _first(params) == b"["):
        return Content()
    return content_of(members_of(params), operation)


def content_of(members: Members, operation: Operation) -> Content:
    """Reads JSON-RPC params or an HTTP+JSON body, of any dialect."""
    tenant = text_of(pick(members, "tenant"), "tenant")
    if operation is Operation.OTHER:
        return Content(tenant)
    # The protobuf of 0.3 calls its message `request`.
    params = pick(members, "id", "taskId", "contextId", "message", "request", "configuration")
    message: dict[str, Raw] = {}
    if sent := params.get("message") or params.get("request"):
        message = pick(members_of(sent), "messageId", "taskId", "contextId")
    webhooks = _webhooks(members, has_url=operation is Operation.CREATE_PUSH_CONFIG)
    if "configuration" in params:
        webhooks += _webhooks(members_of(params["configuration"]), has_url=False)
    own_id = None if operation is Operation.CREATE_PUSH_CONFIG else _id(params, "id")
    return Content(
        tenant,
        _id(message, "messageId"),
        _id(message, "taskId") or _id(params, "taskId") or own_id,
        _id(message, "contextId") or _id(params, "contextId"),
        webhooks,
    )


def _webhooks(members: Members, has_url: bool, levels: int = 3) -> tuple[str, ...]:
    """Each dialect wraps a push configuration differently, so any wrapper may hold any other."""
    url = text_of(pick(members, "url"), "url") if has_url else None
    urls: tuple[str, ...] = (url,) if url else ()
    for config in pick(members, *CONFIGS).values() if levels else ():
        urls += _webhooks(members_of(config), True, levels - 1)
    return urls
