"""What `cardgate cards` prints."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import click

from cardgate.card import read_card
from cardgate.card.diff import Change, Kind, diff_cards
from cardgate.cli import layout
from cardgate.discovery import Snapshot
from cardgate.discovery.drift import moment, signer_name
from cardgate.model.catalogue import Code
from cardgate.model.display import printable
from cardgate.model.finding import Finding

_SHORT_DIGEST = len("sha256:") + 12


def json_line(value: dict[str, Any]) -> str:
    return json.dumps(value)  # ASCII, so hidden characters show as escapes.


def summary(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "url": snapshot.url,
        "name": snapshot.name,
        "digest": snapshot.digest,
        "trust": snapshot.trust,
        "key_thumbprint": snapshot.key_thumbprint,
        "findings": snapshot.findings,
        "first_seen": _iso(snapshot.first_seen),
        "last_seen": _iso(snapshot.last_seen),
    }


def listing(snapshots: Sequence[Snapshot]) -> str:
    rows = [
        (s.url, printable(s.name, 30), s.trust, moment(s.last_seen), ", ".join(s.findings))
        for s in snapshots
    ]
    return "\n".join(layout.table([("CARD", "NAME", "TRUST", "LAST SEEN", "FINDINGS"), *rows]))


def card_as_json(history: Sequence[Snapshot]) -> str:
    newest = history[0]
    more = {"card": json.loads(newest.raw), "history": list(map(summary, history))}
    return json_line(summary(newest) | more)


def card_as_text(history: Sequence[Snapshot]) -> str:
    newest = history[0]
    card = read_card(newest.raw)
    lines = [click.style(printable(newest.url), bold=True)]
    lines += layout.facts(
        [
            ("agent", newest.name),
            *layout.interface_rows(card.interfaces),
            ("trust", newest.trust),
            ("key", newest.key_thumbprint),
            ("digest", newest.digest),
            ("findings", ", ".join(newest.findings)),
        ]
    )
    lines += _text_lines(_text_findings(newest))
    rows = [
        (moment(s.first_seen), moment(s.last_seen), s.trust, s.digest[:_SHORT_DIGEST])
        for s in history
    ]
    table = layout.table([("FIRST SEEN", "LAST SEEN", "TRUST", "DIGEST"), *rows])
    lines += ["", *(f"  {line}" for line in table), ""]
    document = json.dumps(json.loads(newest.raw), indent=2, ensure_ascii=False)
    return "\n".join([*lines, *map(printable, document.split("\n"))])


def diff_as_json(old: Snapshot | None, new: Snapshot) -> str:
    changes = diff_cards(old.raw, new.raw) if old else []
    return json_line(
        {
            "url": new.url,
            "old": old and summary(old),
            "new": summary(new),
            "changes": [
                {"path": c.path, "kind": c.kind, "old": c.old, "new": c.new} for c in changes
            ],
        }
    )


def diff_as_text(old: Snapshot | None, new: Snapshot) -> str:
    lines = [click.style(printable(new.url), bold=True)]
    if old is None:
        return f"{lines[0]}\n  No change since it was first seen at {moment(new.first_seen)}."
    signers = signer_name(old), signer_name(new)
    lines += layout.facts(
        [
            ("from", f"{old.digest[:_SHORT_DIGEST]}, {old.trust}, until {moment(old.last_seen)}"),
            ("to", f"{new.digest[:_SHORT_DIGEST]}, {new.trust}, since {moment(new.first_seen)}"),
            ("signer", " -> ".join(signers) if old.signer != new.signer else None),
        ]
    )
    for change in diff_cards(old.raw, new.raw):
        lines += ["", *_change_lines(change)]
    before = _text_findings(old)
    lines += _text_lines([finding for finding in _text_findings(new) if finding not in before])
    return "\n".join(lines)


def _change_lines(change: Change) -> list[str]:
    lines = [f"  {change.kind} {printable(change.path)}"]
    for sign, value, colour, absent in (
        ("-", change.old, "red", Kind.ADDED),
        ("+", change.new, "green", Kind.REMOVED),
    ):
        if change.kind is not absent:
            text = printable(json.dumps(value, ensure_ascii=False))
            lines.append(click.style(f"    {sign} {text}", fg=colour))
    return lines


def _text_findings(snapshot: Snapshot) -> list[Finding]:
    """Their messages hold the decoded text, which escapes alone do not make readable."""
    codes = Code.TEXT_HIDDEN, Code.TEXT_SUSPICIOUS
    return [finding for finding in read_card(snapshot.raw).findings if finding.code in codes]


def _text_lines(findings: Sequence[Finding]) -> list[str]:
    lines = [line for finding in findings for line in layout.finding("note", finding)]
    return ["", *lines] if lines else []


def _iso(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
