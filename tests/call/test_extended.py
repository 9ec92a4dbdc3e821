import gzip
import json

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old
from a2a.types import a2a_pb2 as new
from google.protobuf import json_format

from cardgate.call import Call, Operation, TooLarge, extended_card, public_card
from cardgate.card import read_card
from cardgate.model.endpoint import Endpoint
from cardgate.model.interface import Binding, Target
from tests.call.spellings import field, frame

CARD = b'{"name": "A", "name": "B"}'
HUGE = b'{"name":"%b"}' % (b"x" * (1 << 20))
GRPC = {b"content-type": b"application/grpc"}


def card_in(binding, body, status=200, fields=None, dialect="1.0"):
    target = Target(Endpoint("https", "agent.example", 443), binding)
    call = Call(target, Operation.GET_EXTENDED_AGENT_CARD, dialect=dialect)
    return extended_card(call, status, fields or {}, body, {})


@pytest.mark.parametrize(
    ("binding", "status", "body", "card"),
    [
        (Binding.HTTP_JSON, 200, CARD, CARD),
        (Binding.HTTP_JSON, 401, b'{"error":{}}', None),
        (Binding.JSONRPC, 200, b'{"id":1,"result":%b}' % CARD, CARD),
        (Binding.JSONRPC, 500, b'{"error":{},"result":%b}' % CARD, CARD),
        (Binding.JSONRPC, 200, b'{"error":{"code":-32007},"result":null}', None),
        (Binding.JSONRPC, 502, b"<html>", None),
    ],
)
def test_the_card_is_taken_as_it_was_served(binding, status, body, card):
    assert card_in(binding, body, status) == card
    assert card_in(binding, gzip.compress(body), status, {b"content-encoding": b"gzip"}) == card


@pytest.mark.parametrize(
    ("binding", "body"),
    [
        (Binding.JSONRPC, b'{"result":{},"result":{}}'),
        (Binding.JSONRPC, b'{"result":null,"Result":{}}'),
        (Binding.JSONRPC, '{"result":{}}'.encode("utf-16")),
        (Binding.JSONRPC, b'data: {"result":{}}\n\n'),
        (Binding.GRPC, frame(b"") * 2),
        (Binding.GRPC, frame(b"\x0a\x7f")),
    ],
)
def test_a_reply_with_no_single_reading_is_an_error(binding, body):
    with pytest.raises(ValueError, match=r"twice|JSON|gRPC"):
        card_in(binding, body)


@pytest.mark.parametrize(
    ("binding", "body"),
    [
        (Binding.HTTP_JSON, HUGE),
        (Binding.JSONRPC, b'{"result":%b}' % HUGE),
        (Binding.GRPC, frame(gzip.compress(field(1, HUGE)), 1)),
    ],
    ids=list(Binding),
)
def test_a_card_over_the_limit_is_too_large(binding, body):
    with pytest.raises(TooLarge):
        card_in(binding, body, fields={b"grpc-encoding": b"gzip"})


@pytest.mark.parametrize("charset", [b"UTF-8", b'"utf-8"', b"us-ascii", b"ISO-8859-1"])
def test_a_card_may_be_labelled_with_a_charset_that_cannot_change_its_ascii(charset):
    fields = {b"content-type": b"application/json; charset=" + charset}
    assert public_card(fields, CARD) == card_in(Binding.HTTP_JSON, CARD, fields=fields) == CARD


@pytest.mark.parametrize("charset", [b"utf-7", b"unicode_escape", b"utf-8; charset=UTF-16"])
def test_a_card_labelled_with_any_other_charset_is_an_error(charset):
    fields = {b"content-type": b"application/json; charset=" + charset}
    with pytest.raises(ValueError, match="charset"):
        public_card(fields, CARD)
    with pytest.raises(ValueError, match="charset"):
        card_in(Binding.JSONRPC, b'{"result":%b}' % CARD, fields=fields)


def test_a_grpc_error_holds_no_card():
    assert card_in(Binding.GRPC, b"", fields=GRPC | {b"grpc-status": b"9"}) is None


def fill(message, choice):
    """Set every field that the SDK's own descriptor has, taking one member of each oneof."""
    if message.DESCRIPTOR.name == "Struct":
        message.update({"a": [1, "b"]})
        return message
    for each in message.DESCRIPTOR.fields:
        oneof, value = each.containing_oneof, getattr(message, each.name)
        if oneof and each is not oneof.fields[choice[oneof.name == "flow"] % len(oneof.fields)]:
            continue
        if each.message_type and each.message_type.GetOptions().map_entry:
            if each.message_type.fields_by_name["value"].message_type:
                fill(value["key"], choice)
            else:
                value["key"] = each.name
        elif each.message_type:
            fill(value.add() if each.is_repeated else value, choice)
        elif each.is_repeated:
            value.append(each.name)
        else:
            setattr(message, each.name, each.type == each.TYPE_BOOL or each.name)
    return message


def strings_in(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return {string for item in items for string in strings_in(item)}
    return {value}


@pytest.mark.parametrize("choice", [(n, 0) for n in range(5)] + [(2, n) for n in range(1, 5)])
def test_every_field_of_a_protobuf_card_reaches_the_json(choice):
    card = fill(new.AgentCard(), choice)
    served = card_in(Binding.GRPC, frame(card.SerializeToString()), fields=GRPC)
    assert json.loads(served) == json_format.MessageToDict(card)

    card = fill(old.AgentCard(), choice)
    served = card_in(Binding.GRPC, frame(card.SerializeToString()), fields=GRPC, dialect="0.3")
    assert strings_in(json.loads(served)) >= strings_in(json_format.MessageToDict(card))


def test_a_protobuf_card_of_03_becomes_a_valid_json_card():
    card = old.AgentCard(
        name="A",
        url="https://agent.example",
        protocol_version="0.3.0",
        skills=[{"id": "s", "name": "S"}],
        security_schemes={"k": {"api_key_security_scheme": {"location": "header", "name": "K"}}},
        security=[{"schemes": {"k": {}}}],
    )
    served = card_in(Binding.GRPC, frame(card.SerializeToString()), fields=GRPC, dialect="0.3")
    assert json.loads(served)["security"] == [{"k": []}]
    assert json.loads(served)["securitySchemes"] == {
        "k": {"type": "apiKey", "in": "header", "name": "K"}
    }
    assert not {"card.invalid", "card.malformed"} & {f.code for f in read_card(served).findings}
