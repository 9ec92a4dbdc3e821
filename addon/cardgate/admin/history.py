"""Card snapshots, cut down to what a page shows. These block, so they run in a thread."""

import json
from dataclasses import dataclass, replace
from itertools import pairwise

from cardgate.card import read_card
from cardgate.card.diff import diff_cards
from cardgate.discovery import Snapshot, Snapshots
from cardgate.model.finding import Finding

MAX_CARDS = 50
_CARDS_EXAMINED, _REVISIONS_ON_OVERVIEW = 12, 3
_CHANGES_ON_OVERVIEW, _CHANGES_ON_CARD = 4, 50
_OVERVIEW_BYTES, _CARD_BYTES = 256 << 10, 4 << 20
"""How much is compared for one page."""
_MAX_VALUE = 1500
_MAX_FINDINGS = 50


@dataclass(frozen=True, slots=True)
class Revision:
    old: Snapshot
    new: Snapshot
    changes: list[tuple[str, str, str | None, str | None]] | None
    """Kind, path, old and new value. None if the cards were too large to compare."""
    more: int = 0


@dataclass(frozen=True, slots=True)
class CardHistory:
    snapshots: list[Snapshot]
    findings: tuple[Finding, ...]
    """What the newest card's own text and structure show, with hidden text decoded."""
    revisions: list[Revision]


def overview(store: Snapshots) -> tuple[list[Snapshot], list[Revision]]:
    """The cards seen last, and the latest changes among them."""
    cards = [replace(card, raw=b"") for card in store.latest(MAX_CARDS)]
    revisions: list[Revision] = []
    for card in sorted(cards, key=lambda card: -card.first_seen)[:_CARDS_EXAMINED]:
        if len(revisions) < _REVISIONS_ON_OVERVIEW:
            revisions += _revisions(
                store.history(card.url)[:2], _CHANGES_ON_OVERVIEW, _OVERVIEW_BYTES
            )
    return sorted(cards, key=lambda card: card.url), revisions


def history_of(store: Snapshots, url: str) -> CardHistory | None:
    if not (snapshots := store.history(url)):
        return None
    findings = read_card(snapshots[0].raw).findings[:_MAX_FINDINGS]
    return CardHistory(snapshots, findings, _revisions(snapshots, _CHANGES_ON_CARD, _CARD_BYTES))


def _revisions(snapshots: list[Snapshot], limit: int, budget: int) -> list[Revision]:
    revisions = []
    for new, old in pairwise(snapshots):
        budget -= len(new.raw) + len(old.raw)
        if budget < 0:
            revisions.append(Revision(old, new, None))
            continue
        changes = diff_cards(old.raw, new.raw)
        shown = [
            (
                str(change.kind),
                change.path,
                None if change.kind == "added" else _value(change.old, change.new),
                None if change.kind == "removed" else _value(change.new, change.old),
            )
            for change in changes[:limit]
        ]
        revisions.append(Revision(old, new, shown, len(changes) - len(shown)))
    return revisions


def _value(value: object, other: object) -> str:
    """A long value is cut around where it begins to differ, so the cut cannot hide the change."""
    text, other_text = (json.dumps(each, ensure_ascii=False) for each in (value, other))
    start = 0
    if max(len(text), len(other_text)) > _MAX_VALUE:
        pairs = enumerate(zip(text, other_text, strict=False))
        start = max(0, next((index for index, (a, b) in pairs if a != b), 0) - 100)
    end = start + _MAX_VALUE
    return ("..." if start else "") + text[start:end] + ("..." if len(text) > end else "")
