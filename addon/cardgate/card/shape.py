"""The card schemas in rules/, as a tree that is quick to walk beside a card."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

from cardgate.card.document import Json, Object
from cardgate.card.notes import Place
from cardgate.model.state import RULES

_TYPES = {"object": dict, "array": list, "string": str, "boolean": bool}


def fold(key: str) -> str:
    """Go's JSON reader ignores case, and ProtoJSON readers take snake_case."""
    return key.replace("_", "").casefold()


@dataclass(frozen=True, eq=False)
class Shape:
    """One schema. With no arguments, it is any JSON."""

    schema: Object = field(default_factory=dict)
    kind: type | None = None
    fields: dict[str, "Shape"] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    each: "Shape | None" = None
    """An array's items, or a map's values."""
    choices: tuple["Shape", ...] = ()

    @cached_property
    def spellings(self) -> dict[str, str]:
        """The fields by their folded names."""
        return {fold(name): name for name in self.fields}

    def says(self, keyword: str) -> Json:
        return self.schema.get(keyword)

    def is_kind(self, value: Json) -> bool:
        return type(value) is self.kind

    def admits(self, value: Json) -> bool:
        """A quick test of this level alone, which spares a sound card the slow validator."""
        if self.kind is not None and type(value) is not self.kind:
            return False
        if "enum" in self.schema and value not in self.schema["enum"]:
            return False
        if type(value) is dict:
            for name in self.required:
                if name not in value:
                    return False
        return not self.choices or any(choice.fits(value) for choice in self.choices)

    def fits(self, value: Json) -> bool:
        return self.admits(value) and all(
            shape.fits(member) for shape, member, _ in self.members(value, None)
        )

    def members(self, value: Json, place: Place) -> Iterator[tuple["Shape", Json, Place]]:
        """The members of `value` that this shape knows."""
        if self.each is None:
            if type(value) is dict:
                for name, shape in self.fields.items():
                    if name in value:
                        yield shape, value[name], (place, name)
        elif self.is_kind(value):
            for step, member in value.items() if self.kind is dict else enumerate(value):
                yield self.each, member, (place, step)

    def descendants(self) -> Iterator[tuple[str, "Shape"]]:
        """Every field at any depth, with its name."""
        for name, shape in self.fields.items():
            yield name, shape
            yield from shape.descendants()
        if self.each is not None:
            yield from self.each.descendants()


ANY = Shape()


@cache
def card_shape(version: str) -> Shape:
    schema = json.loads((RULES / f"card-{version}.schema.json").read_bytes())
    return _compile(schema, schema["$defs"])


@cache
def either_shape() -> Shape:
    """The fields of both versions, since a client of either may read a card."""
    return _merge(card_shape("1.0"), card_shape("0.3"))


def _compile(schema: Object, definitions: Object) -> Shape:
    if "$ref" in schema:
        schema = definitions[schema["$ref"].removeprefix("#/$defs/")]
    each = schema.get("items", schema.get("additionalProperties"))
    return Shape(
        schema,
        _TYPES[schema["type"]] if "type" in schema else None,
        {name: _compile(sub, definitions) for name, sub in schema.get("properties", {}).items()},
        tuple(schema.get("required", ())),
        None if each is None else _compile(each, definitions),
        tuple(_compile(sub, definitions) for sub in schema.get("anyOf", ())),
    )


def _merge(new: Shape, old: Shape) -> Shape:
    both = {n: _merge(shape, old.fields[n]) for n, shape in new.fields.items() if n in old.fields}
    each = _merge(new.each, old.each) if new.each and old.each else new.each
    return replace(new, fields=old.fields | new.fields | both, each=each)
