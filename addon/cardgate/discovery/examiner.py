"""From a fetched card to its standing: signature, second chance, history, audit record."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from cardgate.card import Card, Report, Terms, check_card
from cardgate.dial import Reach
from cardgate.discovery import limits
from cardgate.discovery.answer import Failure, Fault, Source
from cardgate.discovery.drift import Drift, History
from cardgate.discovery.failures import shown
from cardgate.discovery.keyring import Keyring, KeySets, is_failing
from cardgate.discovery.sharing import Flights
from cardgate.discovery.shelf import Held, Need, Shelf
from cardgate.discovery.terms import own_interfaces, terms_for
from cardgate.discovery.workshop import Workshop
from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding, Trust
from cardgate.policy import Rule

_TERMS_KEPT = 8


class Errand(NamedTuple):
    """On whose behalf, and by when."""

    rule: Rule
    reach: Reach
    need: Need
    deadline: float
    """By the event loop's clock."""

    @classmethod
    def begin(cls, rule: Rule, reach: Reach, need: Need = Need.LIVE) -> "Errand":
        patience = reach.policy.limits.discovery_timeout
        return cls(rule, reach, need, asyncio.get_running_loop().time() + patience)

    @property
    def patience(self) -> float:
        return self.deadline - asyncio.get_running_loop().time()


class Standing(NamedTuple):
    held: Held[Card]
    report: Report
    findings: tuple[Finding, ...]
    expires: float
    renew_at: float


@dataclass(slots=True)
class Notes:
    """What is remembered of one source, from card to card."""

    checks: dict[Terms, tuple[object, Report]] = field(default_factory=dict)
    """The last report under each set of terms, and what it knew of the keys."""
    next_chance: float = -math.inf
    drift: Drift = field(default_factory=Drift)
    recorded: tuple[object, ...] = ()
    """What the audit log was last told."""
    copy_seen: object = None
    next_revalidation: float = -math.inf


def notes_on(held: Held[Card]) -> Notes:
    notes: Notes = held.notes or Notes()
    held.notes = notes
    return notes


def is_checked(held: Held[Card]) -> bool:
    return any(report.card is held.content for _, report in notes_on(held).checks.values())


def is_card(card: Card) -> bool:
    """As against any other JSON that a server answers with."""
    return card.readable and (
        bool(card.interfaces) or all(f.code is not Code.CARD_INVALID for f in card.findings)
    )


class Examiner:
    def __init__(
        self,
        cards: Shelf[Card],
        keyring: Keyring,
        workshop: Workshop,
        history: History | None,
        record: Callable[[dict[str, Any]], None],
        clock: Callable[[], float],
    ) -> None:
        self._cards, self._keyring, self._workshop = cards, keyring, workshop
        self._history, self._record, self._clock = history, record, clock
        self._flights = Flights[Standing](
            "concurrent card checks", limits.MAX_SEARCHES, limits.MAX_SEARCHES_PER_HOST
        )

    def examine(
        self, held: Held[Card], outage: Failure | None, errand: Errand
    ) -> asyncio.Task[Standing]:
        """The standing of this card, or of a fresher one from its source. Raises Busy."""
        key = held, held.fetched, outage is None, errand.rule, errand.reach, errand.need
        host = held.source.endpoint.host
        return self._flights.start(key, host, lambda: self._examine(held, outage, errand))

    async def verify(self, held: Held[Card], errand: Errand) -> tuple[Held[Card], Report, KeySets]:
        """Check a card and leave no record. Keys rotate behind an unchanged ETag, so before a
        signature is reported as failing, card and keys are fetched afresh."""
        terms = terms_for(held.source.endpoint, errand.rule, errand.reach.policy)
        notes = notes_on(held)
        report, keys = await self._check(held, terms, errand)
        if is_failing(report, terms) and self._clock() >= notes.next_chance:
            if errand.rule.card_file is None:
                got = await self._cards.get(held.source, errand.reach, Need.AFRESH, errand.patience)
                held = got.held or held
            report, keys = await self._check(held, terms, errand._replace(need=Need.AFRESH))
            # Only now, so that callers who come in the meantime share the chance.
            if is_failing(report, terms):
                notes.next_chance = self._clock() + limits.SECOND_CHANCE_INTERVAL
        if is_failing(report, terms):
            keys.expires = min(keys.expires, notes.next_chance)
        return held, report, keys

    async def _check(
        self, held: Held[Card], terms: Terms, errand: Errand
    ) -> tuple[Report, KeySets]:
        card, keys = held.content, KeySets()
        checks = notes_on(held).checks
        last = checks.get(terms)

        async def under(keys: KeySets) -> Report:
            now = self._clock()
            if last and last[1].card is card and last[0] == (keys.serials, keys.problems):
                report = last[1]
                if report.valid_until is None or now < report.valid_until:
                    return report
            report = await self._workshop.run(
                terms.url.host, keys.effort(card), lambda: check_card(card, terms, keys.by_url, now)
            )
            return keys.explain(report)

        # A card that a listed key vouches for does not depend on its jku being up.
        report = await under(keys) if terms.keys else None
        if report is None or report.trust is not Trust.TRUSTED:
            reach = replace(errand.reach, no_closer_than=held.address)
            keys = await self._keyring.gather(
                card, terms, reach, errand.need, errand.patience, errand.rule.stale_if_error
            )
            if report is None or keys.by_url or keys.problems:
                report = await under(keys)
        if len(checks) >= _TERMS_KEPT or not is_checked(held):
            checks.clear()
        checks[terms] = (keys.serials, keys.problems), report
        return report, keys

    async def _examine(self, held: Held[Card], outage: Failure | None, errand: Errand) -> Standing:
        fetched = held.fetched
        held, report, keys = await self.verify(held, errand)
        outage = outage if held.fetched == fetched else None
        drift = await self._note(held, report, errand.rule)
        findings = report.findings + (drift or notes_on(held).drift).findings
        if stale := (held.source, outage) if outage else keys.stale:
            findings += (_stale(*stale),)
        self._tell(held, report, findings, errand)

        now = self._clock()
        ends = [held.expires + (errand.rule.stale_if_error if outage else 0), keys.expires]
        if report.valid_until is not None:
            ends.append(report.valid_until)
        if drift is None:
            ends.append(now + limits.FAILURE_LIFETIME)
        elif drift.changed:
            ends.append(drift.changed_at + limits.CHANGE_NOTICE)
        renew_at = min(held.renew_at, keys.renew_at)
        retry_at = now + limits.FAILURE_LIFETIME
        for failure in filter(None, (outage, *keys.failures)):
            # A host that hangs is asked again in the background, or every call would wait for it.
            hangs = failure.fault is Fault.TIMEOUT
            ends.append(retry_at + (errand.reach.policy.limits.discovery_timeout if hangs else 0))
            renew_at = min(renew_at, retry_at)
        expires = min(ends)
        return Standing(
            held, report, findings, expires, min(expires, renew_at if renew_at > now else retry_at)
        )

    async def _note(self, held: Held[Card], report: Report, rule: Rule) -> Drift | None:
        source, notes = held.source, notes_on(held)
        is_public = rule.card_file is None and not source.credentials
        if not (self._history and is_public and is_card(report.card)):
            return Drift()
        interfaces = own_interfaces(report.card, source.endpoint, rule)
        drift = await self._history.note(
            source, report, interfaces, held.fetched, self._clock(), notes.drift
        )
        notes.drift = drift or notes.drift
        return drift

    def _tell(
        self, held: Held[Card], report: Report, findings: tuple[Finding, ...], errand: Errand
    ) -> None:
        """Write a `card` record, unless it would say what the last one did."""
        card, notes = report.card, notes_on(held)
        verdict = errand.reach.policy.decide(findings, errand.rule)
        news = card.digest, report.key_thumbprint, report.trust, verdict.outcome, verdict.codes
        if news == notes.recorded:
            return
        if notes.recorded:
            changed = news[0] != notes.recorded[0] or (
                news[1] != notes.recorded[1] and notes.drift.changed_at == held.fetched
            )
        else:
            changed = bool(notes.drift.changed) and notes.drift.changed_at == held.fetched
        self._record(
            {
                "action": "changed" if changed else "checked",
                "url": report.url.url,
                "digest": card.digest,
                "name": card.name,
                "trust": report.trust,
                "key_thumbprint": report.key_thumbprint,
                "payload_form": report.payload_form,
                "verdict": verdict.outcome,
                "findings": [ruling.to_json() for ruling in verdict.rulings],
            }
        )
        notes.recorded = news

    async def close(self) -> None:
        await self._flights.close()


def _stale(source: Source, failure: Failure) -> Finding:
    return Finding(
        Code.CARD_STALE,
        f"{shown(source.endpoint)} {failure.what}, so its expired copy is used under "
        f"stale_if_error. {Code.CARD_STALE.remedy}",
    )
