"""Cards, keys and short cuts for the card tests and the card benchmark."""

import json
from base64 import urlsafe_b64encode
from functools import cache
from pathlib import Path

import jwt
import rfc8785
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from cardgate.card import Terms, check_card, read_card
from cardgate.model.endpoint import Endpoint
from cardgate.model.keys import read_key_set

SIGNED = Path(__file__).parent / "signed-cards"
SAMPLE_KEYS = read_key_set((SIGNED / "jwks.json").read_bytes())
HOME = "https://agent.example.com/.well-known/agent-card.json"
URL = "https://agent.example.com/a2a"
JKU = "https://keys.example.com/jwks.json"
NOW = 1_800_000_000
ABSENT = object()


def interface(url=URL, binding="JSONRPC", **more):
    return {"url": url, "protocolBinding": binding, "protocolVersion": "1.0", **more}


def skill(name="tides", **more):
    return {"id": name, "name": name, "description": "Gives the tides.", "tags": ["sea"], **more}


def card(**changes):
    """A 1.0 card whose one finding is that it is unsigned."""
    fields = {
        "name": "Harbour",
        "description": "Answers questions about a harbour.",
        "version": "1.2.0",
        "supportedInterfaces": [interface()],
        "capabilities": {"streaming": True},
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}}},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [skill()],
        **changes,
    }
    return {key: value for key, value in fields.items() if value is not ABSENT}


def old_card(**changes):
    shape = {
        "supportedInterfaces": ABSENT,
        "url": URL,
        "protocolVersion": "0.3.0",
        "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
    }
    return card(**shape | changes)


def sample(name):
    return json.loads((SIGNED / f"{name}.json").read_bytes())


def read(document):
    return read_card(document if isinstance(document, bytes) else json.dumps(document).encode())


def check(document, url=HOME, key_sets=None, now=NOW, **terms):
    return check_card(read(document), Terms(Endpoint.parse(url), **terms), key_sets or {}, now)


def codes(result):
    return {finding.code for finding in result.findings} - {"signature.missing"}


def found(result, code):
    return [finding for finding in result.findings if finding.code == code]


def encode(data):
    return urlsafe_b64encode(data).rstrip(b"=").decode()


@cache
def private_key(family, number=0):
    if family.startswith("RSA"):
        return rsa.generate_private_key(65537, int(family[3:]))
    if family.startswith("Ed"):
        kind = ed448.Ed448PrivateKey if family == "Ed448" else ed25519.Ed25519PrivateKey
        return kind.generate()
    curves = {"P-256": ec.SECP256R1, "P-384": ec.SECP384R1, "P-521": ec.SECP521R1}
    return ec.generate_private_key(curves[family]())


class Signer:
    """Signs with PyJWT, which shares no JOSE code with the product."""

    def __init__(self, alg="ES256", family="P-256", kid="one"):
        self.alg, self.kid = alg, kid
        self.private = private_key(family, 0 if kid == "one" else kid)
        self.engine = jwt.get_algorithm_by_name(alg)

    def jwk(self, **more):
        public = self.engine.to_jwk(self.private.public_key(), as_dict=True)
        return {**public, "kid": self.kid, **more}

    def keys(self, **more):
        return read_key_set(json.dumps(self.jwk(**more)).encode())

    def sign(self, document, over=None, **header):
        content = {k: v for k, v in document.items() if k != "signatures"}
        protected = encode(json.dumps({"alg": self.alg, "kid": self.kid, **header}).encode())
        message = f"{protected}.{encode(over or rfc8785.dumps(content))}".encode()
        entry = {
            "protected": protected,
            "signature": encode(self.engine.sign(message, self.private)),
        }
        return {**content, "signatures": [*document.get("signatures", []), entry]}
