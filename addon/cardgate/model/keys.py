"""Public keys that may vouch for a card, read from a JWK Set (RFC 7517)."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

MAX_KEYS = 256
MAX_KEY_SET_BYTES = 1 << 20
MIN_RSA_BITS = 2048
MAX_RSA_BITS = 8192

_PUBLIC_MEMBERS = {"EC": ("crv", "x", "y"), "RSA": ("n", "e"), "OKP": ("crv", "x")}
_RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_ALGORITHMS_BY_FAMILY = {
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA", "Ed25519"),
    "Ed448": ("EdDSA", "Ed448"),
    "RSA": _RSA_ALGORITHMS,
}
ALGORITHMS = frozenset(name for names in _ALGORITHMS_BY_FAMILY.values() for name in names)


@dataclass(frozen=True, slots=True)
class Key:
    thumbprint: str
    """RFC 7638, of the key's one right spelling, so that no other escapes a revocation."""
    kid: str | None
    algorithms: frozenset[str]
    """What the key may verify, by its type, size, `alg`, `use` and `key_ops`. May be empty."""
    exp: float | None
    jwk: Any = field(compare=False, repr=False)
    """The public part, as a jwcrypto JWK."""

    def verifies(self, alg: str, signing_input: bytes, signature: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature
        from jwcrypto.jwa import JWA

        if alg not in self.algorithms:
            return False
        # RFC 9864's names for EdDSA on one curve; `algorithms` has already matched the curve.
        engine: Any = JWA.signing_alg("EdDSA" if alg.startswith("Ed") else alg)
        try:
            engine.verify(self.jwk, signing_input, signature)
        except (InvalidSignature, ValueError):
            return False
        return True


def read_key_set(raw: bytes) -> tuple[Key, ...]:
    """The keys of a JWK Set or of one JWK. Raises ValueError, with the cause, if there is none.

    Entries that are not understood are passed over (RFC 7517 5).
    """
    if len(raw) > MAX_KEY_SET_BYTES:
        raise ValueError("the key set is over 1 MiB")
    if raw.lstrip().startswith(b"-----BEGIN"):
        raise ValueError('this is PEM; expected a JWK Set, such as {"keys": [{"kty": ...}]}')
    try:
        document = json.loads(raw)
    except RecursionError:
        raise ValueError("the key set is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"the key set is not JSON: {error}") from None
    if not isinstance(document, dict) or not ("keys" in document or "kty" in document):
        raise ValueError('expected a JWK Set, such as {"keys": [{"kty": ...}]}, or one JWK')
    entries = document.get("keys", [document])
    if not isinstance(entries, list) or not entries:
        raise ValueError('"keys" must be a list of one key or more')
    if len(entries) > MAX_KEYS:
        raise ValueError(f"the key set has {len(entries)} keys; the limit is {MAX_KEYS}")
    keys, faults = [], []
    for number, entry in enumerate(entries, 1):
        try:
            keys.append(_read_key(entry))
        except ValueError as error:
            faults.append(f"key {number}: {error}")
    if not keys:
        raise ValueError("the key set has no usable public key: " + "; ".join(faults[:3]))
    return tuple(dict.fromkeys(keys))


def is_time(value: object) -> bool:
    """Whether a JSON value is a NumericDate (RFC 7519 2)."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) < 1e18 and math.isfinite(value)


def _read_key(entry: object) -> Key:
    from jwcrypto.common import JWException
    from jwcrypto.jwk import JWK

    if not isinstance(entry, dict):
        raise ValueError("it is not an object")
    kty, kid, exp = entry.get("kty"), entry.get("kid"), entry.get("exp")
    if not isinstance(kty, str) or kty not in _PUBLIC_MEMBERS:
        raise ValueError("its kty is not EC, RSA or OKP (a shared secret proves nothing)")
    members = {name: entry.get(name) for name in _PUBLIC_MEMBERS[kty]}
    for name, value in members.items():
        if not isinstance(value, str) or not 0 < len(value) <= MAX_RSA_BITS // 5:
            raise ValueError(f"its {name} is missing, not text or too long")
    family = str(members.get("crv", kty))
    if family not in _ALGORITHMS_BY_FAMILY or (family == "RSA" and kty != "RSA"):
        raise ValueError("its crv is not P-256, P-384, P-521, Ed25519 or Ed448")
    if not isinstance(kid, str | None):
        raise ValueError("its kid is not text")
    if exp is not None and not is_time(exp):
        raise ValueError("its exp is not a number of seconds since 1970")
    try:
        public: Any = JWK(kty=kty, **members).get_op_key("verify")
        jwk = JWK.from_pyca(public)
    except (JWException, ValueError, TypeError, KeyError, NotImplementedError):
        raise ValueError(f"its numbers are not a valid {family} public key") from None

    algorithms = frozenset(_ALGORITHMS_BY_FAMILY[family])
    if not _is_for_verifying(entry) or (kty == "RSA" and not _is_sound_rsa(public)):
        algorithms = frozenset()
    elif entry.get("alg") not in (None, "EdDSA", family):
        algorithms = frozenset(name for name in algorithms if name == entry["alg"])
    elif entry.get("alg") is not None and kty != "OKP":
        algorithms = frozenset()
    return Key(jwk.thumbprint(), kid, algorithms, exp, jwk)


def _is_for_verifying(entry: dict[str, Any]) -> bool:
    operations = entry.get("key_ops")
    return entry.get("use") in (None, "sig") and (
        operations is None or (isinstance(operations, list) and "verify" in operations)
    )


def _is_sound_rsa(public: Any) -> bool:
    """Large enough to trust, and cheap enough to try: a long exponent makes verifying slow."""
    return bool(
        MIN_RSA_BITS <= public.key_size <= MAX_RSA_BITS and public.public_numbers().e < 1 << 64
    )
