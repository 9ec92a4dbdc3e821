"""A card, judged under the policy's terms."""

from dataclasses import dataclass, replace

from cardgate.card.links import check_links
from cardgate.card.notes import MAX_PER_CODE, Notes, pointer, shown
from cardgate.card.read import Card
from cardgate.card.terms import Terms
from cardgate.card.trust import KeySets, Proof, prove
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Finding, Trust


@dataclass(frozen=True)
class Report:
    card: Card
    url: Endpoint
    trust: Trust
    key_thumbprint: str | None
    """Of the key that gave `trusted` or `domain`."""
    payload_form: str | None
    findings: tuple[Finding, ...]
    """All of them, the card's own included."""
    valid_until: float | None = None
    """When the key or the signature expires, and the card must be checked again."""


_VIEW = (
    "This copy was fetched without A2A-Version and does not verify, as happens with the JavaScript "
    "server's 0.3 view. Its URLs are all in the verified card. Have the client send "
    "A2A-Version: 1.0."
)
_NEW_KEY = "If the owner has a new key, confirm it with them and add it to the rule's keys."


def check_card(card: Card, terms: Terms, key_sets: KeySets, now: float) -> Report:
    """`key_sets` holds, by URL, those of `key_set_urls` that could be fetched."""
    return _report(card, terms, prove(card, terms, key_sets, now))


def check_copy(
    card: Card,
    terms: Terms,
    key_sets: KeySets,
    now: float,
    *,
    verified: Report | None,
    versionless: bool,
    extended: bool,
) -> Report:
    """Check the copy that a client fetched. `verified` is the gate's own copy of that card."""
    if extended:
        # A pin is the public card's digest, and servers seldom sign the extended card.
        terms = replace(terms, pin=None, keys=terms.keys if card.signed else ())
    proof = prove(card, terms, key_sets, now)
    matched_no_form = proof.trust is Trust.INVALID and proof.form is None
    if matched_no_form and versionless and verified and _is_view_of(card, verified):
        proof = replace(proof, trust=Trust.UNVERIFIED, cause=_VIEW)
    return _report(card, terms, proof)


def _is_view_of(copy: Card, verified: Report) -> bool:
    if verified.payload_form is None or verified.trust is Trust.INVALID:
        return False
    known = {(link.role, link.url) for link in verified.card.links}
    return all((link.role, link.url) in known for link in copy.links)


def _report(card: Card, terms: Terms, proof: Proof) -> Report:
    notes = Notes()
    if card.readable:
        check_links(card.links, terms, notes)
        _note_trust(proof, notes)
    # Even for an unreadable card, so that waiving card.malformed does not waive these too.
    if terms.keys and proof.trust is not Trust.TRUSTED:
        way_out = _VIEW if proof.cause is _VIEW else _NEW_KEY
        notes.add(
            Code.SIGNATURE_UNTRUSTED,
            f"The agent's rule lists keys, and none of them vouches for this card. {way_out}",
        )
    if terms.pin is not None and terms.pin.lower() != card.digest:
        notes.add(
            Code.CARD_PIN_MISMATCH,
            f"The card's digest is {card.digest or 'unknown'}, but its rule pins "
            f"{shown(terms.pin)}. Review the change with `cardgate cards diff`, and update the "
            "pin.",
        )
    return Report(
        card,
        terms.url,
        proof.trust if card.readable else Trust.NONE,
        proof.key.thumbprint if proof.key else None,
        proof.form,
        card.findings + notes.findings,
        proof.valid_until,
    )


def _note_trust(proof: Proof, notes: Notes) -> None:
    if proof.trust is Trust.UNSIGNED:
        message = "The card is not signed. Ask its owner to sign it, and list the key in its rule."
        notes.add(Code.SIGNATURE_MISSING, message)
    elif proof.trust is Trust.UNVERIFIED:
        notes.add(Code.SIGNATURE_UNVERIFIED, proof.cause, proof.place)
    elif proof.trust is Trust.INVALID:
        notes.add(Code.SIGNATURE_INVALID, proof.cause, proof.place)
    for place in proof.uncovered[: MAX_PER_CODE + 1]:
        notes.add(
            Code.SIGNATURE_PARTIAL,
            f"The signature ({proof.form} form) does not cover {pointer(place)}. Treat it as "
            "unsigned. A pin in the rule keeps all but /signatures from changing.",
            place,
        )
