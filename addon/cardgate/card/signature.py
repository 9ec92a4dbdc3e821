"""A card's signature entries, read as detached JWS (A2A 8.4.2, RFC 7515)."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from dataclasses import dataclass

from cardgate.card.document import Json, Object, parse, strings
from cardgate.card.notes import Notes, Place, shown
from cardgate.model.catalogue import Code
from cardgate.model.keys import ALGORITHMS, is_time

MAX_ENTRIES = 32

_BASE64URL = re.compile(r"[A-Za-z0-9_-]{0,32768}={0,2}")
_TOKEN = re.compile(r"[!-~]*")
_MEMBERS = ("protected", "signature", "header")


@dataclass(frozen=True, slots=True)
class Signature:
    """All of it comes from the protected header. Keys in a header (jwk, x5c) are never read."""

    place: Place
    fault: str = ""
    """Why no key could make it prove anything."""
    protected: bytes = b""
    value: bytes = b""
    alg: str = ""
    kid: str | None = None
    jku: str | None = None
    exp: float | None = None


def read_signatures(fields: Object, notes: Notes) -> tuple[Signature, ...]:
    entries, place = fields.get("signatures"), (None, "signatures")
    if not entries:
        return ()
    if not isinstance(entries, list):
        return (Signature(place, "it is not in an array"),)
    if len(entries) > MAX_ENTRIES:
        message = f"Only the first {MAX_ENTRIES} signatures are read. Remove the old ones."
        notes.add(Code.CARD_NONCONFORMING, message, place)
    return tuple(_read(entry, (place, i), notes) for i, entry in enumerate(entries[:MAX_ENTRIES]))


def remarks(fields: Object) -> Iterator[Place]:
    """Where `signatures` holds more than a JWS needs. No signature or pin covers it."""
    for text, place in strings({"signatures": fields.get("signatures")}):
        match place:
            case (((None, _), int()), name) if name not in _MEMBERS:
                yield place
            case _ if not _TOKEN.fullmatch(text):
                yield place


def _read(entry: Json, place: Place, notes: Notes) -> Signature:
    if not isinstance(entry, dict) or not all(
        isinstance(entry.get(name), str) for name in ("protected", "signature")
    ):
        return Signature(place, 'it is not a JWS, with a "protected" and a "signature"')
    try:
        header = parse(_decode(entry["protected"]))
        value = _decode(entry["signature"])
    except ValueError:
        message = "This is not a JWS. Give the JSON header and the signature in base64url."
        notes.add(Code.CARD_NONCONFORMING, message, place)
        return Signature(place, "it is not a JWS in base64url")
    if fault := _header_fault(header, entry.get("header")):
        return Signature(place, fault)
    hints = header.get("kid"), header.get("jku"), header.get("exp")
    return Signature(place, "", entry["protected"].encode(), value, header["alg"], *hints)


def _decode(text: str) -> bytes:
    if not _BASE64URL.fullmatch(text):
        raise ValueError("not base64url")
    return urlsafe_b64decode(text + "==")


def _header_fault(header: Object, unprotected: Json) -> str:
    alg = header.get("alg")
    if not isinstance(alg, str):
        return "its protected header has no alg"
    if alg not in ALGORITHMS:
        return f'its alg "{shown(alg, 30)}" is not one of ES, RS or PS 256/384/512, or EdDSA'
    if not all(isinstance(header.get(name), str | None) for name in ("kid", "jku")):
        return "its kid or jku is not text"
    if "exp" in header and not is_time(header["exp"]):
        return "its exp is not a number of seconds since 1970"
    # RFC 7515 4.1.11: crit must be protected, and `exp` is the one extension understood here.
    if (
        ("crit" in header and (header["crit"] != ["exp"] or "exp" not in header))
        or (isinstance(unprotected, dict) and "crit" in unprotected)
        or header.get("b64", True) is not True
    ):
        return "it needs a JWS extension (crit or b64) that is not supported"
    return ""
