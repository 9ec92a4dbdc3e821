"""A call's body as `audit_content` logs it: without the secrets of a push configuration."""

import re
from contextlib import suppress

import msgspec
from msgspec import Raw

from cardgate.call.inflate import inflate
from cardgate.call.limits import MAX_WATCHED_INFLATION, TooLarge
from cardgate.call.record import Ambiguous, Call
from cardgate.call.strict import CONFIGS, Members, document_of, folded, members_of
from cardgate.model.endpoint import Endpoint
from cardgate.model.http import Fields
from cardgate.model.operation import Operation

_PUSH = re.compile(rb"ush_?[nN]otification")
_WRAPPERS = frozenset(map(folded, ("params", "configuration", "authentication", *CONFIGS)))
_LEVELS = 6
_WITHHELD = "[withheld]"


def loggable(call: Call, fields: Fields, body: bytes) -> str | None:
    """None if it may hold a secret that cannot be cut out, as in protobuf or broken JSON."""
    try:
        if coding := fields.get(b"content-encoding"):
            body = inflate(body, coding, MAX_WATCHED_INFLATION)
        if call.webhooks or call.operation is Operation.CREATE_PUSH_CONFIG or _PUSH.search(body):
            body = msgspec.json.encode(_cleared(document_of(body), _LEVELS))
    except (ValueError, TooLarge):
        return None
    return body.decode(errors="backslashreplace")


def _cleared(members: Members, levels: int) -> dict[str, object]:
    return {key: _shown(folded(key), value, levels) for key, value in members}


def _shown(name: str, value: Raw, levels: int) -> object:
    if name == "url":
        # A webhook's secret may be in its path as well as its query.
        with suppress(ValueError):
            return Endpoint.parse(msgspec.json.decode(value, type=str)).origin
    elif name in _WRAPPERS:
        with suppress(Ambiguous):
            return _cleared(members_of(value), levels - 1) if levels else _WITHHELD
    elif name not in ("token", "credentials"):
        return value
    return _WITHHELD
