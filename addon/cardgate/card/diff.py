"""What changed between two cards, field by field."""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum

from cardgate.card.document import Json, Malformed, canonical, parse
from cardgate.card.notes import Place, pointer
from cardgate.card.payload import without_signatures
from cardgate.card.shape import fold
from cardgate.card.structure import AUTHENTICATION

MAX_CHANGES = 1000

_INTERFACE = ("supportedinterfaces", "url", "preferredtransport", "additionalinterfaces")
_SECURITY = tuple(map(fold, AUTHENTICATION))


class Kind(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"


@dataclass(frozen=True, slots=True)
class Change:
    path: str
    """A JSON Pointer that is safe to show: into the old card for a removal, else the new."""
    kind: Kind
    old: Json
    """Remote JSON, not escaped. None for an addition, as `new` is for a removal."""
    new: Json


type _Found = list[tuple[Place, Kind, Json, Json]]


def diff_cards(old: bytes, new: bytes) -> list[Change]:
    """At most MAX_CHANGES changes: interfaces, then security, then the rest.

    As in the digest, signatures, key order and spacing do not count.
    """
    try:
        before, after = without_signatures(parse(old)), without_signatures(parse(new))
    except Malformed:
        texts = old.decode(errors="replace"), new.decode(errors="replace")
        return [] if old == new else [Change("", Kind.CHANGED, *texts)]
    found: _Found = []
    _compare(before, after, None, found)
    found.sort(key=lambda change: _urgency(change[0]))
    return [Change(pointer(place), *rest) for place, *rest in found[:MAX_CHANGES]]


def _urgency(place: Place) -> int:
    steps = []
    while place is not None:
        place, step = place
        steps.append(step)
    path = [fold(str(step)[:64]) for step in steps[:-4:-1]]
    if path[0] in _INTERFACE:
        return 0
    in_skill = path[0] == "skills" and len(path) == 3
    return 1 if path[2 if in_skill else 0] in _SECURITY else 2


def _compare(old: Json, new: Json, place: Place, found: _Found) -> None:
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                _compare(value, new[key], (place, key), found)
            else:
                found.append(((place, key), Kind.REMOVED, value, None))
        found.extend(((place, k), Kind.ADDED, None, v) for k, v in new.items() if k not in old)
    elif isinstance(old, list) and isinstance(new, list):
        _compare_lists(old, new, place, found)
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        found.append((place, Kind.CHANGED, old, new))


def _compare_lists(old: list[Json], new: list[Json], place: Place, found: _Found) -> None:
    """Items are matched by identity first, so that one insertion is one change."""
    waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for index, item in enumerate(old):
        waiting[_identity(item)].append(index)
    partners = {}
    for index, item in enumerate(new):
        if candidates := waiting.get(_identity(item)):
            partners[index] = candidates.popleft()
    order = list(partners.values())
    if order != sorted(order):
        # Order is preference, for interfaces above all.
        found.append((place, Kind.CHANGED, old, new))
    matched = set(order)
    spare = deque(i for i, item in enumerate(old) if i not in matched and _id(item) is None)
    for index, item in enumerate(new):
        if index not in partners and spare and _id(item) is None:
            partners[index] = spare.popleft()
            matched.add(partners[index])
        if index in partners:
            _compare(old[partners[index]], item, (place, index), found)
        else:
            found.append(((place, index), Kind.ADDED, None, item))
    found.extend(
        ((place, i), Kind.REMOVED, item, None) for i, item in enumerate(old) if i not in matched
    )


def _id(item: Json) -> str | None:
    name = item.get("id") if isinstance(item, dict) else None
    return name if isinstance(name, str) else None


def _identity(item: Json) -> Hashable:
    """A skill's id, or an item's plain values. Nested ones would be read again at each level."""
    if isinstance(item, dict):
        return _id(item) or frozenset((key, _plain(value)) for key, value in item.items())
    return (_plain(item),)


def _plain(value: Json) -> bytes | None:
    return None if isinstance(value, dict | list) else canonical(value)
