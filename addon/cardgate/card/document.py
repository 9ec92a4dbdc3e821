"""JSON that every parser reads alike (RFC 7493), and its canonical form (RFC 8785)."""

import heapq
import json
import math
import re
from collections.abc import Iterator
from itertools import batched
from operator import itemgetter
from typing import Any, NoReturn

import rfc8785

from cardgate.card.notes import Place, shown

MAX_CARD_BYTES = 1 << 20
MAX_DEPTH = 64

type Json = Any
type Object = dict[str, Json]

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SORTED_AT_ONCE = 4096
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


class Malformed(ValueError):
    def __init__(self, cause: str, place: Place = None) -> None:
        super().__init__(cause)
        self.place = place


def parse(raw: bytes) -> Object:
    """Raises Malformed unless `raw` is a JSON object with one reading and a canonical form."""
    try:
        document = json.loads(
            raw,
            object_pairs_hook=_object,
            parse_int=_integer,
            parse_float=_finite,
            parse_constant=_constant,
        )
    except RecursionError:
        raise Malformed(_TOO_DEEP) from None
    except UnicodeDecodeError as error:
        raise Malformed(f"byte {error.start} is not valid {error.encoding.upper()}") from None
    except json.JSONDecodeError as error:
        raise Malformed(f"it is not JSON ({error})") from None
    if not isinstance(document, dict):
        raise Malformed("it is JSON, but not an object")
    for text, place in strings(document):
        if not text.isascii() and _SURROGATE.search(text):
            raise Malformed("it holds half of a surrogate pair, which is not Unicode", place)
    return document


def strings(document: Object) -> Iterator[tuple[str, Place]]:
    """Every key and string, in order. Raises Malformed past MAX_DEPTH."""
    stack: list[tuple[Iterator[tuple[Any, Json]], Place]] = [(iter(document.items()), None)]
    while stack:
        members, parent = stack[-1]
        for step, value in members:
            if type(step) is str:
                yield step, (parent, step)
            kind = type(value)
            if kind is str:
                yield value, (parent, step)
            elif kind is dict or kind is list:
                if len(stack) == MAX_DEPTH:
                    raise Malformed(_TOO_DEEP, (parent, step))
                if value:
                    inner = iter(value.items()) if kind is dict else enumerate(value)
                    stack.append((inner, (parent, step)))
                    break
        else:
            stack.pop()


def canonical(value: Json) -> bytes:
    try:
        return rfc8785.dumps(value)
    except rfc8785.IntegerDomainError:
        # RFC 8785 3.2.2.3 reads every number as a double; the library will not round for us.
        return rfc8785.dumps(with_doubles(value))


def with_doubles(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: with_doubles(member) for key, member in value.items()}
    if isinstance(value, list):
        return [with_doubles(item) for item in value]
    return float(value) if type(value) is int else value


def _object(pairs: list[tuple[str, Json]]) -> Object:
    if len(pairs) > _SORTED_AT_ONCE:
        # The serialisers sort keys in one C call, which stalls other threads unless it has
        # little left to do.
        by_key = itemgetter(0)
        runs = [sorted(run, key=by_key) for run in batched(pairs, _SORTED_AT_ONCE)]
        pairs = list(heapq.merge(*runs, key=by_key))
    members: Object = {}
    for key, value in pairs:
        if key in members:
            raise Malformed(f'the key "{shown(key)}" appears twice in one object')
        members[key] = value
    return members


def _finite(digits: str) -> float:
    number = float(digits)
    if math.isinf(number):
        raise Malformed(f"the number {shown(digits, 30)} is too large for a double")
    return number


def _integer(digits: str) -> int:
    _finite(digits)
    return int(digits)


def _constant(name: str) -> NoReturn:
    raise Malformed(f"{name} is not a JSON value")
