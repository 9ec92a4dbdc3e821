"""What `cardgate check` prints."""

import json
from collections import Counter

from cardgate.card import Report
from cardgate.cli import layout
from cardgate.cli.check_targets import Target
from cardgate.discovery.lookup import Assessment
from cardgate.model.display import printable
from cardgate.model.finding import Outcome, Trust

_TRUST = {
    Trust.TRUSTED: "signed with a listed key",
    Trust.DOMAIN: "signed with a key from the card's own domain",
    Trust.UNVERIFIED: "signed, but that proves nothing",
    Trust.INVALID: "the signature fails",
}


def as_json(name: str, assessment: Assessment) -> str:
    report, verdict = assessment.report, assessment.verdict
    return json.dumps(
        {
            "target": name,
            "verdict": verdict.outcome,
            "trust": report.trust if report else Trust.NONE,
            "key_thumbprint": report and report.key_thumbprint,
            "version": report and report.card.version,
            "digest": report and report.card.digest,
            "findings": [ruling.to_json() for ruling in verdict.rulings],
            "would_block": verdict.would_block,
        }
    )


def as_text(target: Target, assessment: Assessment) -> str:
    report, rule, verdict, needs_card_url = assessment
    outcome = verdict.outcome
    note = " (monitor mode: it would be blocked)" if verdict.would_block else ""
    lines = [f"{layout.coloured(outcome, outcome.upper())}  {printable(target.name)}{note}"]
    if report and report.card.readable:
        lines += layout.facts(_facts(report, "card" if target.sources else "served at"))
    lines += layout.facts([("rule", rule.match)])
    if verdict.rulings:
        lines.append("")
    for ruling in verdict.rulings:
        lines += layout.finding(ruling.action, ruling.finding)
    if report and needs_card_url and outcome is not Outcome.BLOCK:
        advice = (
            "A call to one of this card's interfaces does not lead the proxy here. Give the "
            f"agent's rule `card_url: {report.url.url}`."
        )
        lines += ["", *layout.paragraph(advice, 2)]
    return "\n".join(lines)


def summary(outcomes: Counter[Outcome]) -> str:
    return (
        f"{outcomes.total()} checked: {outcomes[Outcome.ALLOW]} allowed, "
        f"{outcomes[Outcome.TAG]} tagged, {outcomes[Outcome.BLOCK]} blocked."
    )


def _facts(report: Report, url_label: str) -> list[tuple[str, str | None]]:
    card, meaning = report.card, _TRUST.get(report.trust)
    return [
        ("agent", card.name),
        (url_label, None if report.url.host.endswith(".invalid") else report.url.url),
        ("version", card.version),
        *layout.interface_rows(card.interfaces),
        ("trust", f"{report.trust}: {meaning}" if meaning else report.trust),
        ("key", report.key_thumbprint),
        ("digest", card.digest),
    ]
