"""Cards that raise no finding until a test changes them."""

import json

import rfc8785
from jwcrypto import jwk, jws

_COMMON = {
    "name": "Ledger",
    "description": "Answers questions about invoices.",
    "version": "1.2.0",
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [
        {"id": "find", "name": "Find", "description": "Finds an invoice.", "tags": ["invoices"]}
    ],
}


def _changed(card, changes):
    return {key: value for key, value in (card | changes).items() if value is not None}


def interface(url, binding="JSONRPC", version="1.0", **more):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version, **more}


def build_card(*interfaces, **changes):
    """A 1.0 card. A change of None removes the field."""
    card = _COMMON | {
        "supportedInterfaces": list(interfaces),
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
    }
    return _changed(card, changes)


def legacy_card(url, **changes):
    """A 0.3 card."""
    card = _COMMON | {
        "url": url,
        "protocolVersion": "0.3.0",
        "preferredTransport": "JSONRPC",
        "securitySchemes": {"bearer": {"type": "http", "scheme": "Bearer"}},
    }
    return _changed(card, changes)


def hidden(text):
    """`text` in Unicode tag characters, which a model reads and a person does not see."""
    return "".join(chr(0xE0000 + ord(character)) for character in text)


class Signer:
    """A fresh ES256 key."""

    def __init__(self, kid="test-key"):
        self.kid = kid
        self.key = jwk.JWK.generate(kty="EC", crv="P-256", kid=kid)
        self.thumbprint = self.key.thumbprint()
        self.jwks = {"keys": [self.key.export_public(as_dict=True)]}

    def sign(self, card, jku=None):
        """`card` with one detached JWS over its RFC 8785 form (A2A 8.4)."""
        content = {key: value for key, value in card.items() if key != "signatures"}
        header = {"alg": "ES256", "typ": "JOSE", "kid": self.kid} | ({"jku": jku} if jku else {})
        token = jws.JWS(rfc8785.dumps(content))
        token.add_signature(self.key, protected=json.dumps(header))
        protected, _, signature = token.serialize(compact=True).split(".")
        return content | {"signatures": [{"protected": protected, "signature": signature}]}


KEY = Signer()
"""The key with which agents sign unless a test gives another."""
