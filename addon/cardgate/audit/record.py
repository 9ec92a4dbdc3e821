"""The stored form of a record: one line of ASCII JSON, named by its SHA-256."""

import json
import math
import time
from typing import Any

import orjson

FORMAT = 1
"""Stated in `start`, and again at the head of each later file."""

SEALS = frozenset({"start", "checkpoint", "stop"})
"""The events that carry a signature."""

type Record = dict[str, Any]

_MAX_DEPTH = 100


class AuditError(Exception):
    """The log cannot be written or read."""


def timestamp(seconds: float) -> str:
    """RFC 3339 in UTC, of fixed width, so that times compare as text."""
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(whole))}.{milliseconds:03}Z"


def to_line(record: Record) -> bytes:
    """ASCII keeps remote text inert in a terminal or a pager."""
    try:
        line = orjson.dumps(record)
        if line.isascii():
            return line
    except orjson.JSONEncodeError:
        pass
    return json.dumps(_storable(record), separators=(",", ":")).encode()


def _storable(value: object, depth: int = 0) -> object:
    """`value` without what JSON parsers refuse: lone surrogates, NaN and endless nesting."""
    if depth > _MAX_DEPTH:
        return "..."
    if isinstance(value, dict):
        return {_storable(str(key)): _storable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item, depth + 1) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and value.bit_length() < 64):
        return value
    return str(value).encode(errors="backslashreplace").decode()
