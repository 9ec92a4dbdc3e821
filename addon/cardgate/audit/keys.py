"""The key that seals the log, and the seals that it makes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import orjson
from jwcrypto.common import JWException, base64url_decode
from jwcrypto.jwk import JWK
from jwcrypto.jws import JWS

from cardgate.model.state import AUDIT_KEY, AUDIT_PUBLIC_KEY, create_secret, publish

_ALGORITHMS = {"Ed25519": "EdDSA", "P-256": "ES256", "P-384": "ES384", "P-521": "ES512"}
_MIN_RSA_BITS = 2048
_PEM = re.compile(rb"-----BEGIN [A-Z ]+ KEY-----[^-]+-----END [A-Z ]+ KEY-----")


@dataclass(frozen=True, eq=False)
class AuditKey:
    jwk: JWK
    algorithm: str
    thumbprint: str

    def seal(self, line: bytes) -> bytes:
        """`line` with a last field, `jws`, whose payload is the line as it was."""
        token = JWS(line)
        header = orjson.dumps({"alg": self.algorithm, "kid": self.thumbprint})
        token.add_signature(self.jwk, protected=header.decode())
        return _with_seal(line, token.serialize(compact=True))


class ForeignSealError(ValueError):
    """A seal names a key that was not given."""


def check_seal(line: bytes, seal: object, keys: Mapping[str, AuditKey]) -> None:
    """Raises ValueError, with the cause, unless one of `keys` signed exactly this line."""
    if not isinstance(seal, str):
        raise ValueError("it has no signature")
    token = JWS()
    try:
        token.deserialize(seal)
        signer = str(token.jose_header["kid"])
        if key := keys.get(signer):
            token.verify(key.jwk, alg=key.algorithm)
    except (JWException, ValueError, KeyError, TypeError):
        raise ValueError("its signature does not verify") from None
    if key is None:
        raise ForeignSealError(signer)
    # Serialising again refuses the other base64 spellings of the same signature.
    if _with_seal(token.payload, token.serialize(compact=True)) != line:
        raise ValueError("it is not what was signed")


def _with_seal(line: bytes, token: str) -> bytes:
    return b'%s,"jws":"%s"}' % (line[:-1], token.encode())


def read_keys(path: Path) -> list[AuditKey]:
    """The public or private keys in a PEM file: at least one. Raises ValueError."""
    try:
        found = [JWK.from_pem(block) for block in _PEM.findall(path.read_bytes())]
    except OSError as error:
        raise ValueError(f"cannot read the audit key {path}: {error.strerror}") from None
    except (JWException, ValueError, TypeError):
        found = []
    if not found:
        raise ValueError(f"the audit key {path} is not an unencrypted key in PEM")
    return [_usable(jwk, path) for jwk in found]


def _usable(jwk: JWK, path: Path) -> AuditKey:
    if jwk["kty"] == "RSA" and len(base64url_decode(jwk["n"])) * 8 >= _MIN_RSA_BITS:
        return AuditKey(jwk, "PS256", jwk.thumbprint())
    if algorithm := _ALGORITHMS.get(jwk.get("crv", "")):
        return AuditKey(jwk, algorithm, jwk.thumbprint())
    raise ValueError(
        f"the audit key {path} must be {', '.join(_ALGORITHMS)}, "
        f"or RSA of {_MIN_RSA_BITS} bits or more"
    )


def load_audit_key(state_dir: Path, path: Path | None) -> AuditKey:
    """The key at `path`, or else the state folder's own, made on first use. Raises ValueError.

    Its public half is added to the state folder's, which so keeps every key that sealed its log.
    """
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path is None:
            path = state_dir / AUDIT_KEY
            fresh = JWK.generate(kty="OKP", crv="Ed25519")
            create_secret(path, fresh.export_to_pem(private_key=True, password=None))
        key = read_keys(path)[0]
        if not key.jwk.has_private:
            raise ValueError(f"the audit key {path} is a public key; sealing needs the private one")
        public, pem = state_dir / AUDIT_PUBLIC_KEY, key.jwk.export_to_pem()
        earlier = public.read_bytes() if public.exists() else b""
        publish(public, pem + earlier.replace(pem, b""))
    except OSError as error:
        raise ValueError(f"cannot keep the audit key in {state_dir}: {error.strerror}") from None
    return key
