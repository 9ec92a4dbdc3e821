"""A short cut for bodies as SDKs write them. It gives the strict reading's answer, or none.

The structs take only the usual keys, exactly spelled, and no push configuration. Writing one back
never lengthens anything, so if no byte but white space is lost, no key was given twice.
"""

import msgspec
from msgspec import Raw, Struct

from cardgate.call.limits import MAX_ID, MAX_VALUE
from cardgate.call.record import Content

MAX_QUICK = 256 * 1024

_ABSENT = Raw()


class _Closed(Struct, forbid_unknown_fields=True, omit_defaults=True, rename="camel", gc=False):
    pass


class _Message(_Closed):
    message_id: str | None = None
    task_id: str | None = None
    context_id: str | None = None
    role: Raw = _ABSENT
    parts: Raw = _ABSENT
    kind: Raw = _ABSENT
    content: Raw = _ABSENT
    metadata: Raw = _ABSENT
    extensions: Raw = _ABSENT
    reference_task_ids: Raw = _ABSENT


class _Configuration(_Closed):
    accepted_output_modes: Raw = _ABSENT
    history_length: Raw = _ABSENT
    return_immediately: Raw = _ABSENT
    blocking: Raw = _ABSENT


class _Params(_Closed):
    message: _Message | None = None
    configuration: _Configuration | None = None
    tenant: str | None = None
    id: str | None = None
    metadata: Raw = _ABSENT
    history_length: Raw = _ABSENT


class _Envelope(_Closed):
    method: str
    params: _Params
    jsonrpc: Raw = _ABSENT
    id: str | int | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_params = msgspec.json.Decoder(_Params).decode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode
_encode = msgspec.json.Encoder().encode
_FAULTS = (msgspec.DecodeError, ValueError, RecursionError)
_NO_MESSAGE = _Message()


def lacks_method(body: bytes) -> bool:
    """Whether `body` is a strict JSON object with no key that folds to `method`."""
    try:
        return "method" not in " ".join(_decode_object(body)).lower()
    except _FAULTS:
        return False


def quick_rpc(body: bytes) -> tuple[str, Content] | None:
    try:
        envelope = _decode_envelope(body)
    except _FAULTS:
        return None
    content = _content(envelope.params, body, _encode(envelope))
    rpc_id = envelope.id
    if content is None or len(str(rpc_id)) > MAX_ID:
        return None
    content.rpc_id = rpc_id
    return envelope.method, content


def quick_rest(body: bytes) -> Content | None:
    try:
        params = _decode_params(body)
    except _FAULTS:
        return None
    return _content(params, body, _encode(params))


def _content(params: _Params, body: bytes, written: bytes) -> Content | None:
    lost = len(body) - len(written)
    if lost and lost != body.count(b" ") - written.count(b" "):
        return None
    message = params.message or _NO_MESSAGE
    if len(body) - len(message.parts) > MAX_VALUE:
        return None
    task_id = message.task_id or params.id
    return Content(params.tenant, message.message_id, task_id, message.context_id or None)
