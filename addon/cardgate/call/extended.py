"""The card in a reply to GetExtendedAgentCard or to a client's own fetch, as JSON."""

import json
from typing import Any

from google.protobuf import json_format

from cardgate.call.grpc import is_grpc, only_message, parsed
from cardgate.call.inflate import inflate
from cardgate.call.limits import MAX_EXTENDED_CARD, TooLarge
from cardgate.call.operations import V03, V1
from cardgate.call.readings import labels_of
from cardgate.call.record import Ambiguous, Call
from cardgate.call.strict import document_of, pick
from cardgate.model.http import Fields
from cardgate.model.interface import Binding

type Json = dict[str, Any]

_ENVELOPE = 4096
_SCHEME_TYPES_03 = {
    "apiKeySecurityScheme": "apiKey",
    "httpAuthSecurityScheme": "http",
    "oauth2SecurityScheme": "oauth2",
    "openIdConnectSecurityScheme": "openIdConnect",
    "mtlsSecurityScheme": "mutualTLS",
}
# Protobuf cannot tell an empty value from an absent one, and JSON cards must have these.
_CARD_DEFAULTS: Json = {
    "name": "",
    "description": "",
    "version": "",
    "capabilities": {},
    "defaultInputModes": [],
    "defaultOutputModes": [],
    "skills": [],
}
_SKILL_DEFAULTS: Json = {"id": "", "name": "", "description": "", "tags": []}


def public_card(fields: Fields, body: bytes, limit: int = MAX_EXTENDED_CARD) -> bytes:
    """The body as a client will read it. Raises ValueError if clients differ, or TooLarge."""
    if body and not labels_of(fields).ascii:
        # In UTF-7, for one, plain ASCII spells any character to a client that heeds the label.
        raise Ambiguous("Its Content-Type names a charset other than UTF-8.")
    return inflate(body, fields.get(b"content-encoding", b""), limit)


def extended_card(
    call: Call, status: int, fields: Fields, body: bytes, trailers: Fields
) -> bytes | None:
    """None if the reply holds no card. Raises ValueError if it is unreadable, or TooLarge."""
    succeeded = 200 <= status < 300
    try:
        if call.target.binding is Binding.GRPC:
            card = _from_grpc(call.dialect or V1, fields, body)
        elif call.target.binding is Binding.JSONRPC or succeeded:
            card = public_card(fields, body, MAX_EXTENDED_CARD + _ENVELOPE)
            if card and call.target.binding is Binding.JSONRPC:
                # Clients differ on whether a status or an `error` outranks a `result`.
                result = pick(document_of(card), "result").get("result")
                card = bytes(result) if result else None
        else:
            return None
    except ValueError:
        if succeeded or is_grpc(fields):
            raise
        return None
    if card and len(card) > MAX_EXTENDED_CARD:
        raise TooLarge(f"it is over {MAX_EXTENDED_CARD} bytes")
    return card or None


def _from_grpc(dialect: str, fields: Fields, body: bytes) -> bytes | None:
    message = only_message(body, fields, MAX_EXTENDED_CARD)
    if message is None:
        return None
    try:
        card = _CARD_DEFAULTS | json_format.MessageToDict(parsed(dialect, "Card", message))
    except (json_format.Error, RecursionError):
        raise Ambiguous("The card has a value that JSON cannot hold.") from None
    card["skills"] = [_SKILL_DEFAULTS | skill for skill in card["skills"]]
    if dialect == V03:
        _reshape_03(card)
    return json.dumps(card, ensure_ascii=False, separators=(",", ":")).encode()


def _reshape_03(card: Json) -> None:
    """In 0.3 the JSON form of security is OpenAPI's, and differs from the protobuf's."""
    for holder in (card, *card["skills"]):
        if "security" in holder:
            holder["security"] = [
                {name: scopes.get("list", []) for name, scopes in each.get("schemes", {}).items()}
                for each in holder["security"]
            ]
    schemes = card.get("securitySchemes", {})
    for name, wrapper in schemes.items():
        for kind, scheme in wrapper.items():
            if "location" in scheme:
                scheme["in"] = scheme.pop("location")
            for flow in scheme.get("flows", {}).values():
                flow.setdefault("scopes", {})
            schemes[name] = {"type": _SCHEME_TYPES_03[kind], **scheme}
