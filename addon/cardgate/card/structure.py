"""A card's structure: one spelling for each key, then the schema of its version."""

from collections.abc import Iterator
from dataclasses import replace

from cardgate.card.document import Json, Malformed, Object, canonical
from cardgate.card.notes import Notes, Place, pointer, shown
from cardgate.card.shape import Shape, card_shape, either_shape, fold
from cardgate.model.catalogue import Code

_TYPE_NAMES = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    type(None): "null",
}
AUTHENTICATION = ("securitySchemes", "securityRequirements", "security", "authentication")


def normalise(document: Object, notes: Notes) -> Object:
    """The card as the most lenient client reads it: known keys respelled, and null as absent.

    Raises Malformed if two spellings of a key disagree.
    """
    fields: Object = _normalise(document, either_shape(), None, notes)
    return fields


def _normalise(value: Json, shape: Shape, place: Place, notes: Notes) -> Json:
    if not shape.is_kind(value):
        return value
    if (each := shape.each) is not None:
        if shape.kind is list:
            return [_normalise(item, each, (place, i), notes) for i, item in enumerate(value)]
        return {key: _normalise(item, each, (place, key), notes) for key, item in value.items()}
    if not shape.fields:
        return value
    fields: Object = {}
    compared: dict[str, bytes] = {}
    for key, member in value.items():
        name = key if key in shape.fields else shape.spellings.get(fold(key))
        if member is None:
            continue
        if name is None:
            fields[key] = member
            continue
        here = (place, key)
        member = _normalise(member, shape.fields[name], here, notes)
        if name in fields:
            if name not in compared:
                compared[name] = canonical(fields[name])
            if canonical(member) != compared[name]:
                raise Malformed(f'two spellings of "{name}" have different values', here)
        if key != name:
            notes.add(
                Code.CARD_NONCONFORMING,
                f'Only some clients read this key as "{name}". It is checked as that; spell it so.',
                here,
            )
        fields[name] = member
    for name in shape.required:
        # Go writes an empty list as null. Null interfaces stay absent: they tell the version.
        if name in value and shape.fields[name].kind is list and name != "supportedInterfaces":
            fields.setdefault(name, [])
    return fields


def version_of(fields: Object) -> str | None:
    if "supportedInterfaces" in fields:
        return "1.0"
    return "0.3" if "url" in fields else None


def declares_authentication(fields: Object) -> bool:
    return not all(_is_empty(fields.get(name)) for name in AUTHENTICATION)


def _is_empty(value: Json) -> bool:
    if isinstance(value, list):
        return all(map(_is_empty, value))
    if isinstance(value, dict):
        # Any other key names a scheme, which counts even with no scopes or settings.
        return all(
            key in ("schemes", "credentials") and _is_empty(member) for key, member in value.items()
        )
    return not value


def check_structure(fields: Object, notes: Notes) -> None:
    new, old = card_shape("1.0"), card_shape("0.3")
    if version_of(fields) == "0.3":
        shape = old
    elif "url" in fields:
        # Servers that speak both versions give their schemes in the style of either.
        shapes = old.fields | new.fields
        if old.fields["securitySchemes"].fits(fields.get("securitySchemes")):
            shapes["securitySchemes"] = old.fields["securitySchemes"]
        shape = replace(new, fields=shapes)
    else:
        shape = new
    _check(fields, shape, None, Code.CARD_INVALID, notes)


def _check(value: Json, shape: Shape, place: Place, code: Code, notes: Notes) -> None:
    if shape.says("x-lenient"):
        code = Code.CARD_NONCONFORMING
    if not shape.admits(value) and not notes.is_full(code):
        for message, where, is_lenient in _faults(value, shape, place):
            notes.add(Code.CARD_NONCONFORMING if is_lenient else code, message, where)
    if type(value) not in (dict, list):
        return
    if shape.says("deprecated"):
        message = "This OAuth flow is deprecated. Offer authorizationCode or clientCredentials."
        notes.add(Code.CARD_NONCONFORMING, message, place)
    if type(value) is dict:
        for name in shape.required:
            if value.get(name) in ("", []):
                message = f'The required field "{name}" is empty. Give it a value.'
                notes.add(Code.CARD_NONCONFORMING, message, (place, name))
    for inner, member, here in shape.members(value, place):
        _check(member, inner, here, code, notes)


def _faults(value: Json, shape: Shape, place: Place) -> Iterator[tuple[str, Place, bool]]:
    """What the validator has against this level: a message, its place, and if it is lenient."""
    from jsonschema import Draft202012Validator

    own = {key: shape.schema[key] for key in ("type", "required", "enum") if key in shape.schema}
    broken = {error.validator for error in Draft202012Validator(own).iter_errors(_outline(value))}
    subject = pointer(place)
    if "type" in broken:
        found, wanted = _TYPE_NAMES[type(value)], _TYPE_NAMES[shape.kind or dict]
        yield f"{subject} is {found}. Make it {wanted}.", place, False
    elif "enum" in broken:
        yield f"{subject} must be one of {', '.join(own['enum'])}.", place, False
    elif "required" in broken:
        for name in shape.required:
            if name not in value:
                field = shape.fields[name]
                is_lenient = bool(field.says("x-lenient") or field.says("x-omissible"))
                yield _missing(name), (place, name), is_lenient
    else:
        yield f"{subject} is not understood. Make it {shape.says('title')}.", place, False


def _outline(value: Json) -> Json:
    """One level of a value: the validator prints the whole of whatever it rejects."""
    if isinstance(value, dict):
        return dict.fromkeys(value)
    if isinstance(value, list):
        return []
    return shown(value) if isinstance(value, str) else value


def _missing(name: str) -> str:
    if name == "supportedInterfaces":
        return 'The card has neither "supportedInterfaces" (1.0) nor "url" (0.3). Add one.'
    advice = "Add it" if name == "protocolVersion" else "Add it (some servers drop an empty value)"
    return f'The required field "{name}" is missing or null. {advice}.'
