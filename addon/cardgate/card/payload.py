"""The byte strings that signers really sign for a card, and what each leaves out."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from cardgate.card.document import Json, Object, canonical, with_doubles
from cardgate.card.notes import Place
from cardgate.card.shape import ANY, Shape, card_shape, fold


class Form(StrEnum):
    SERVED = "served"
    SPEC = "spec"
    SDK = "sdk"
    PYTHON_1_1 = "python-1.1"
    PYTHON_0_3 = "python-0.3"


@dataclass(frozen=True, slots=True)
class Payload:
    form: Form
    data: bytes
    content: Object
    uncovered: list[Place] = field(default_factory=list)
    """What the card says and `data` does not, apart from values that mean the same as none."""


def without_signatures(document: Object) -> Object:
    return {key: value for key, value in document.items() if fold(key) != "signatures"}


def payloads(document: Object) -> Iterator[Payload]:
    """Each form in turn, the fullest first.

    Keys count only as spelled. Respelling one hides it from strict clients, so that must break
    the signature.
    """
    card = without_signatures(document)
    yield Payload(Form.SERVED, canonical(card), card)

    content = _without_defaults(card, card_shape("1.0"))
    if content != card:
        yield Payload(Form.SPEC, canonical(content), content)

    uncovered: list[Place] = []
    content = _Pruner(uncovered, is_proto=True).prune(card, card_shape("1.0"), None) or {}
    if content != card:
        yield Payload(Form.SDK, canonical(content), content, uncovered)
    yield Payload(Form.PYTHON_1_1, _python_json(with_doubles(content)), content, uncovered)

    if "url" in card:
        uncovered = []
        content = _Pruner(uncovered, is_proto=False).prune(card, card_shape("0.3"), None) or {}
        yield Payload(Form.PYTHON_0_3, _python_json(content), content, uncovered)


def _python_json(content: Object) -> bytes:
    # Piece by piece: `json.dumps` is one C call, which would stall other threads on a large card.
    encoder = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
    return "".join(encoder.iterencode(content)).encode()


def _is_proto_default(value: Json, shape: Shape) -> bool:
    """Whether ProtoJSON omits this value. A message, even an empty one, is always written."""
    is_message = shape.kind is dict and shape.each is None
    return type(value) is shape.kind and not (value or is_message or shape.says("x-presence"))


def _without_defaults(value: Json, shape: Shape) -> Json:
    """A2A 8.4.1, keeping the fields that it does not know."""
    if not shape.is_kind(value):
        return value
    if (each := shape.each) is not None:
        if shape.kind is list:
            return [_without_defaults(item, each) for item in value]
        return {key: _without_defaults(member, each) for key, member in value.items()}
    if not shape.fields:
        return value
    kept = {}
    for key, member in value.items():
        inner = shape.fields.get(key)
        if inner is None:
            kept[key] = member
        elif key in shape.required or not (member is None or _is_proto_default(member, inner)):
            kept[key] = _without_defaults(member, inner)
    return kept


@dataclass(frozen=True, slots=True)
class _Pruner:
    """The SDKs' recipe: known fields only, no defaults, then nothing empty, from the leaves up."""

    uncovered: list[Place]
    is_proto: bool

    def prune(self, value: Json, shape: Shape, place: Place) -> Json:
        """What is signed of `value`, or None for nothing."""
        kind = type(value)
        if kind is not dict and kind is not list:
            return None if value == "" else value
        if kind is not shape.kind:
            shape = ANY
        if shape.fields:
            return self._fields(value, shape, place) or None
        each, kept = shape.each or ANY, {}
        for step, member in value.items() if kind is dict else enumerate(value):
            # An entry or item means something by being there, even when it is empty.
            if (signed := self._whole(member, each, (place, step))) is not None:
                kept[step] = signed
        return (kept if kind is dict else list(kept.values())) or None

    def _whole(self, value: Json, shape: Shape, place: Place) -> Json:
        before = len(self.uncovered)
        signed = self.prune(value, shape, place)
        if signed is None:
            self.uncovered[before:] = [place]
        return signed

    def _fields(self, value: Object, shape: Shape, place: Place) -> Object:
        kept = {}
        for key, member in value.items():
            inner, here = shape.fields.get(key), (place, key)
            if inner is not None and (member is None or self._is_default(member, inner)):
                continue
            if inner is None or inner.says("x-unsigned"):
                self.uncovered.append(here)
                continue
            # So does an optional message, such as the one that makes a scheme mutual TLS.
            is_telling = inner.fields and key not in shape.required
            signed = (self._whole if is_telling else self.prune)(member, inner, here)
            if signed is not None:
                kept[key] = signed
        return kept

    def _is_default(self, value: Json, shape: Shape) -> bool:
        return _is_proto_default(value, shape) if self.is_proto else value == shape.says("default")
