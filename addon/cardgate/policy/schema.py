"""Checks a document against the policy's JSON Schema, in an operator's words."""

import json
from functools import cache
from typing import Any

from jsonschema import Draft7Validator, ValidationError

from cardgate.model.state import RULES
from cardgate.policy.document import Value
from cardgate.policy.mistakes import Remarks, advice, nearest, quoted

_TYPES = {"object": "keys and values", "array": "a list", "string": "text"}


@cache
def _validator() -> Draft7Validator:
    schema = json.loads((RULES / "policy.schema.json").read_bytes())
    return Draft7Validator(_inlined(schema, schema["definitions"]))


def _inlined(part: Any, definitions: dict[str, Any]) -> Any:
    """Resolving a $ref each time that it is met would double the cost of validation."""
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        return _inlined(definitions[part["$ref"].rpartition("/")[2]], definitions)
    return {key: _inlined(value, definitions) for key, value in part.items()}


def check_shape(root: Value, remarks: Remarks) -> None:
    """Report each value that the schema refuses, and mark it unsound."""
    for error in _validator().iter_errors(root.plain()):
        value, name = root, "the policy"
        for step in error.absolute_path:
            value = value.content[step]
            name = step if isinstance(step, str) else name
        schema: Any = error.schema
        if error.validator == "additionalProperties":
            _unknown_keys(value, name, list(schema["properties"]), remarks)
        elif error.validator == "required":
            for key in schema["required"]:
                if key not in value.content and not nearest(key, value.content):
                    remarks.mistake(value.place, f"an entry of {name} needs '{key}'.")
        elif value.sound:
            value.sound = False
            remarks.mistake(value.place, f"{name}: {_complaint(error, schema)}")


def _unknown_keys(mapping: Value, name: str, known: list[str], remarks: Remarks) -> None:
    for key, value in mapping.content.items():
        if key not in known:
            value.sound = False
            remarks.mistake(
                value.place, f"unknown key {quoted(key)} in {name}. {advice(key, known)}"
            )


def _complaint(error: ValidationError, schema: dict[str, Any]) -> str:
    found = _described(error.instance)
    if "title" in schema:
        return f"expected {schema['title']}, found {found}."
    if "enum" in schema:
        words = [word for word in schema["enum"] if isinstance(word, str)]
        return f"found {found}. {advice(str(error.instance), words)}"
    kind = schema["type"] if isinstance(schema["type"], str) else schema["type"][0]
    hint = " Write it in [brackets]." if kind == "array" and isinstance(error.instance, str) else ""
    return f"expected {_TYPES[kind]}, found {found}.{hint}"


def _described(instance: object) -> str:
    if instance is None:
        return "nothing"
    if isinstance(instance, dict):
        return _TYPES["object"]
    if isinstance(instance, list):
        return "a list" if instance else "an empty list"
    return quoted(instance) if isinstance(instance, str) else json.dumps(instance)[:80]
