"""Fresh cards from the installed Python SDK, so that a change in its recipe shows."""

import pytest
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer
from google.protobuf.json_format import ParseDict

from cardgate.card.shape import card_shape
from tests.card.samples import Signer, card, check, interface, skill

FLOW = {"tokenUrl": "https://auth.example.net/t", "scopes": {"read": "", "write": "Write"}}
PARAMS = {"é": [1, 1e21, 1e-7, 2**60, "", None, {}], "😀": False, "\ufb33": {"a": []}}
CARDS = {
    "plain": card(),
    "defaults": card(
        documentationUrl="",
        capabilities={"streaming": False, "extensions": [{"uri": "urn:a", "required": False}]},
    ),
    "params": card(capabilities={"extensions": [{"uri": "urn:a", "params": PARAMS}]}),
    "both versions": card(
        supportedInterfaces=[
            interface(tenant="a"),
            interface(protocolVersion="0.3"),
            interface("agent.example.com:443", "GRPC", protocolVersion="0.3"),
        ],
        securitySchemes={
            "oauth": {"oauth2SecurityScheme": {"flows": {"clientCredentials": FLOW}}},
            "oidc": {"openIdConnectSecurityScheme": {"openIdConnectUrl": "https://id.example.net"}},
            "key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}},
            "mtls": {"mtlsSecurityScheme": {}},
        },
        securityRequirements=[{"schemes": {"oauth": {"list": ["read"]}, "mtls": {}}}],
        skills=[skill(securityRequirements=[{"schemes": {"key": {}}}])],
    ),
}


@pytest.mark.parametrize("name", CARDS)
@pytest.mark.parametrize("kind", [("ES256", "P-256"), ("RS256", "RSA2048"), ("EdDSA", "Ed25519")])
def test_a_card_that_the_sdk_signs_and_serves_is_trusted(name, kind):
    signer = Signer(*kind)
    sign = create_agent_card_signer(signer.private, {"alg": signer.alg, "kid": "one"})
    served = agent_card_to_dict(sign(ParseDict(CARDS[name], AgentCard())))
    report = check(served, keys=signer.keys())
    assert report.trust == "trusted"
    assert {finding.code for finding in report.findings} <= {"signature.partial"}
    assert check({**served, "version": "2"}, keys=signer.keys()).trust == "invalid"


def test_the_schema_has_exactly_the_fields_of_the_sdks_proto():
    def compare(message, shape):
        assert set(shape.fields) == {field.json_name for field in message.fields}, message.name
        for field in message.fields:
            inner, kind = shape.fields[field.json_name], field.message_type
            if kind is None:
                assert bool(inner.says("x-presence")) == field.has_presence, field.full_name
                continue
            if kind.GetOptions().map_entry:
                kind = kind.fields_by_name["value"].message_type
            if kind is not None and kind.name != "Struct":
                compare(kind, inner.each or inner)

    compare(AgentCard.DESCRIPTOR, card_shape("1.0"))
