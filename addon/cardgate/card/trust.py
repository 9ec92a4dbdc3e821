"""What a card's signatures prove (A2A 8.4.3)."""

from base64 import urlsafe_b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice

from cardgate.card.document import parse
from cardgate.card.links import Link, read_links
from cardgate.card.notes import Notes, Place, shown
from cardgate.card.payload import Form, Payload, payloads
from cardgate.card.read import Card
from cardgate.card.signature import Signature
from cardgate.card.structure import normalise
from cardgate.card.terms import Terms
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Trust
from cardgate.model.keys import Key

MAX_SIGNATURES = 8
MAX_KEY_SETS = 3
MAX_GUESSES = 4
"""For one signature: the keys tried from its jku, and the listed keys tried despite their kid."""

type KeySets = Mapping[str, tuple[Key, ...]]

_BEST_FIRST = (Trust.TRUSTED, Trust.DOMAIN, Trust.UNVERIFIED, Trust.INVALID)


@dataclass(frozen=True, slots=True)
class Proof:
    trust: Trust
    cause: str = ""
    """Why the trust is no higher, and the way out."""
    place: Place = None
    form: str | None = None
    """The payload form that verified, even if that proves nothing."""
    key: Key | None = None
    uncovered: tuple[Place, ...] = ()
    valid_until: float | None = None


@dataclass(frozen=True, slots=True)
class _Attempt:
    signature: Signature
    key: Key
    trust: Trust
    """What success would give."""

    @property
    def is_named(self) -> bool:
        """Whether the signature points at this key, so that a failure is evidence."""
        return None in (self.signature.kid, self.key.kid) or self.signature.kid == self.key.kid


def key_set_urls(card: Card, terms: Terms) -> tuple[str, ...]:
    """The jku URLs worth fetching."""
    urls = dict.fromkeys(
        signature.jku
        for signature in card.signatures
        if signature.jku
        and not _jku_fault(signature.jku, terms)
        and not _is_listed(signature, terms)
    )
    return tuple(islice(urls, MAX_KEY_SETS))


def _is_listed(signature: Signature, terms: Terms) -> bool:
    """The operator's word on a kid is final: a jku may not swap the key or lift its exp."""
    return signature.kid is not None and any(key.kid == signature.kid for key in terms.keys)


def _jku_fault(jku: str, terms: Terms) -> str:
    try:
        endpoint = Endpoint.parse(jku)
    except ValueError:
        return "its jku is not a usable URL"
    if endpoint.scheme != "https":
        return "its jku is not HTTPS"
    return "" if terms.owns(endpoint.host) else f"its jku is on another domain, at {endpoint.host}"


def prove(card: Card, terms: Terms, key_sets: KeySets, now: float) -> Proof:
    """The best that any one signature proves."""
    if not card.signed:
        return Proof(Trust.UNSIGNED)
    fetched = {url: key_sets[url] for url in key_set_urls(card, terms) if url in key_sets}
    each = (list(_attempts(signature, terms, fetched)) for signature in card.signatures)
    attempts = [attempt for some in islice(filter(None, each), MAX_SIGNATURES) for attempt in some]

    proofs = []
    for attempt, payload, unsigned in _successes(card, attempts):
        uncovered = (*payload.uncovered, *card.remarks)
        proofs.append(_weigh(attempt, payload.form, uncovered, unsigned, terms, now))
        if proofs[-1].trust is Trust.TRUSTED and proofs[-1].valid_until is None:
            break
    if proofs:
        return min(proofs, key=_rank)
    for attempt in attempts:
        if attempt.is_named:
            return Proof(
                Trust.INVALID,
                f"The signature does not verify with {_name(attempt.key)}. The card changed after "
                "it was signed, as when a gateway rewrites its URL, or the key is wrong. Have the "
                "owner sign the card as it is served.",
                attempt.signature.place,
            )
    signature = min(card.signatures, key=lambda signature: bool(signature.fault))
    return Proof(
        Trust.UNVERIFIED,
        f"The signature proves nothing: {_why_no_key(signature, terms, fetched)}. It takes a JWS "
        "whose public key is in the rule's keys, or at an HTTPS jku on the card's own domain.",
        signature.place,
    )


def _rank(proof: Proof) -> tuple[int, int, float]:
    lifetime = float("inf") if proof.valid_until is None else proof.valid_until
    return _BEST_FIRST.index(proof.trust), len(proof.uncovered), -lifetime


def _attempts(signature: Signature, terms: Terms, fetched: KeySets) -> Iterator[_Attempt]:
    def fitting(keys: tuple[Key, ...], trust: Trust) -> list[_Attempt]:
        return [_Attempt(signature, key, trust) for key in keys if signature.alg in key.algorithms]

    listed = fitting(terms.keys, Trust.TRUSTED)
    yield from (attempt for attempt in listed if attempt.is_named)
    # A kid is only a hint (RFC 7515 4.1.4), and the operator may have labelled the key otherwise.
    yield from islice((attempt for attempt in listed if not attempt.is_named), MAX_GUESSES)
    if signature.jku and signature.jku in fetched and not _is_listed(signature, terms):
        known = {key.thumbprint for key in terms.keys}
        published = fitting(fetched[signature.jku], Trust.DOMAIN)
        yield from islice(
            (a for a in published if a.is_named and a.key.thumbprint not in known), MAX_GUESSES
        )


def _successes(
    card: Card, attempts: list[_Attempt]
) -> Iterator[tuple[_Attempt, Payload, Link | None]]:
    """Each attempt that verifies, with its payload and a URL that the payload leaves out."""
    if not attempts:
        return
    pending, tried = attempts, set()
    for payload in payloads(parse(card.raw)):
        if payload.data in tried:
            continue
        tried.add(payload.data)
        tail = b"." + urlsafe_b64encode(payload.data).rstrip(b"=")
        verified = [
            a
            for a in pending
            if a.key.verifies(a.signature.alg, a.signature.protected + tail, a.signature.value)
        ]
        if verified:
            unsigned = _unsigned_link(card, payload)
            yield from ((attempt, payload, unsigned) for attempt in verified)
            settled = {attempt.signature for attempt in verified}
            pending = [attempt for attempt in pending if attempt.signature not in settled]
            if not pending:
                return


def _unsigned_link(card: Card, payload: Payload) -> Link | None:
    if not payload.uncovered:
        return None
    links, _ = read_links(normalise(payload.content, Notes()), Notes())
    signed = {(link.role, link.url) for link in links}
    return next(
        (link for link in card.links if link.is_followed and (link.role, link.url) not in signed),
        None,
    )


def _weigh(
    attempt: _Attempt,
    form: Form,
    uncovered: tuple[Place, ...],
    unsigned: Link | None,
    terms: Terms,
    now: float,
) -> Proof:
    """What a signature that verifies is worth."""
    key, signature = attempt.key, attempt.signature
    until = min((exp for exp in (key.exp, signature.exp) if exp is not None), default=None)
    proof = Proof(Trust.INVALID, place=signature.place, form=form.value)
    way_out = "Have the owner sign the card again with a current key."
    if key.thumbprint in terms.revoked:
        return replace(
            proof, cause=f"The card is signed with {_name(key)}, which is revoked. {way_out}"
        )
    if until is not None and until <= now:
        what = _name(key) if until == key.exp else "the signature"
        when = datetime.fromtimestamp(max(until, 0), UTC).isoformat(timespec="seconds")
        return replace(
            proof, cause=f"The signature verifies, but {what} expired at {when}. {way_out}"
        )
    proof = replace(proof, uncovered=uncovered, valid_until=until)
    if unsigned is None:
        return replace(proof, trust=attempt.trust, key=key)
    cause = (
        f"The signature verifies, but this {unsigned.role} is in no signed field of "
        "that role, so anyone could have put it there. Have the owner sign the card as served."
    )
    return replace(proof, trust=Trust.UNVERIFIED, cause=cause, place=unsigned.place)


def _why_no_key(signature: Signature, terms: Terms, fetched: KeySets) -> str:
    if signature.fault:
        return signature.fault
    keys = (*terms.keys, *fetched.get(signature.jku or "", ()))
    if named := next((key for key in keys if signature.kid in (None, key.kid)), None):
        return (
            f"{_name(named)} is not fit for {signature.alg}, by its type, its size (RSA needs 2048 "
            "bits), or its alg, use or key_ops"
        )
    unknown = (
        f'no key "{shown(signature.kid, 60)}" is known' if signature.kid else "no key is known"
    )
    if signature.jku is None:
        return f"{unknown}, and it names no jku"
    if signature.jku in fetched:
        return f"{unknown}, even at its jku"
    return f"{unknown}, and {_jku_fault(signature.jku, terms) or 'its jku was not fetched'}"


def _name(key: Key) -> str:
    label = f' "{shown(key.kid, 60)}"' if key.kid else ""
    return f"the key{label} ({key.thumbprint})"
