import json
from hashlib import sha256

import pytest
import rfc8785
from jsonschema import Draft202012Validator

from cardgate.card import MAX_CARD_BYTES
from cardgate.card.notes import MAX_MESSAGE, MAX_PER_CODE, MAX_POINTER
from cardgate.card.shape import card_shape
from tests.card.samples import ABSENT, URL, card, check, codes, interface, old_card, read, skill

IMPLICIT = {"implicit": {"authorizationUrl": URL, "scopes": {}}}


@pytest.mark.parametrize("version", ["1.0", "0.3"])
def test_the_schemas_use_only_keywords_that_the_quick_test_knows(version):
    known = {"type", "required", "enum", "anyOf", "properties", "items", "additionalProperties"}
    notes = {"$schema", "$comment", "$defs", "title", "description", "default", "deprecated"}

    def visit(shape):
        assert {key for key in shape.schema if not key.startswith("x-")} <= known | notes
        for inner in filter(None, (*shape.fields.values(), *shape.choices, shape.each)):
            visit(inner)

    Draft202012Validator.check_schema(card_shape(version).schema)
    visit(card_shape(version))


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "not JSON"),
        (b'{"a": 1,\n}', "line"),
        (b"{} {}", "not JSON"),
        (b"[]", "not an object"),
        (b'{"a": "\xff"}', "byte 7"),
        (b'{"a": {"b": 1, "\\u0062": 1}}', '"b" appears twice'),
        (b'{"url": "a", "URL": "b"}', "two spellings"),
        (b'{"iconUrl": "a", "icon_url": "a", "ICONURL": "b"}', "two spellings"),
        (b'{"capabilities": {"streaming": true, "Streaming": 1}}', "two spellings"),
        ('{"skills": [], "\u017fkills": [{}]}'.encode(), "two spellings"),
        (b'{"a": "\\ud800"}', "surrogate"),
        (b'{"\xed\xb0\x80": 1}', "surrogate"),
        (b'{"a": NaN}', "NaN"),
        (b'{"a": -Infinity}', "Infinity"),
        (b'{"a": 1e999}', "too large"),
        (b'{"a": ' + b"9" * 5000 + b"}", "too large"),
        (b'{"a": ' + b"[" * 64 + b"]" * 64 + b"}", "nested"),
        (b'{"a":' * 100_000, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_card_without_one_reading_is_malformed(raw, cause):
    report = check(raw)
    (finding,) = report.findings
    assert (finding.code, report.trust, report.card.readable) == ("card.malformed", "none", False)
    assert cause in finding.message


def test_the_limits_of_size_and_depth_are_exact():
    raw = json.dumps(card(deep=json.loads("[" * 63 + "]" * 63))).encode().ljust(MAX_CARD_BYTES)
    assert codes(check(raw)) == set()
    assert codes(check(raw + b" ")) == {"card.too_large"}


def test_the_digest_is_of_the_canonical_form_with_numbers_as_doubles():
    keys = {str(number): 0 for number in range(5000, 0, -1)}
    expected = sha256(rfc8785.dumps(card(n=float(2**63), keys=keys))).hexdigest()
    assert read(card(n=2**63, keys=keys, signatures=[{}])).digest == f"sha256:{expected}"


@pytest.mark.parametrize(
    ("document", "version"),
    [
        (card(), "1.0"),
        (card(provider=None, iconUrl=None, url=None, skills=[skill(examples=None)]), "1.0"),
        (card(unknown={"Name": 1}), "1.0"),
        (old_card(), "0.3"),
        (old_card(protocolVersion="1.0", supportedInterfaces=None), "0.3"),
        (old_card(supportedInterfaces=[interface()]), "1.0"),
    ],
)
def test_a_sound_card_has_no_finding_and_its_shape_gives_its_version(document, version):
    assert (codes(check(document)), read(document).version) == (set(), version)


@pytest.mark.parametrize(
    ("document", "code", "path"),
    [
        (card(name=ABSENT), "invalid", "/name"),
        (card(name=None), "invalid", "/name"),
        (card(skills={}), "invalid", "/skills"),
        (card(skills=[skill(tags=[1])]), "invalid", "/skills/0/tags/0"),
        (card(supportedInterfaces=ABSENT), "invalid", "/supportedInterfaces"),
        (card(url=5), "invalid", "/url"),
        (old_card(capabilities={"streaming": "yes"}), "invalid", "/capabilities/streaming"),
        (old_card(protocolVersion=ABSENT), "nonconforming", "/protocolVersion"),
        (old_card(preferredTransport="MCP"), "nonconforming", "/preferredTransport"),
        (old_card(security={"a": []}), "nonconforming", "/security"),
        (
            old_card(securitySchemes={"a/b": {"type": "x"}}),
            "nonconforming",
            "/securitySchemes/a~1b",
        ),
        (card(description=""), "nonconforming", "/description"),
        (card(skills=ABSENT), "invalid", "/skills"),
        (card(skills=None), "nonconforming", "/skills"),
        (old_card(skills=[skill(tags=None)]), "nonconforming", "/skills/0/tags"),
        (card(supportedInterfaces=None), "invalid", "/supportedInterfaces"),
        (card(name=ABSENT, Name="A"), "nonconforming", "/Name"),
        (card(default_input_modes=["text/plain"]), "nonconforming", "/default_input_modes"),
        (
            card(securityRequirements=[{"schemes": {"a": ["read"]}}]),
            "nonconforming",
            "/securityRequirements/0/schemes/a",
        ),
        (
            old_card(securitySchemes={"a": {"type": "oauth2", "flows": IMPLICIT}}),
            "nonconforming",
            "/securitySchemes/a/flows/implicit",
        ),
    ],
)
def test_a_fault_is_reported_at_its_place(document, code, path):
    assert [(f.code, f.path) for f in read(document).findings] == [(f"card.{code}", path)]


@pytest.mark.parametrize(
    ("fields", "authenticated"),
    [
        ({}, False),
        ({"securitySchemes": [], "security": {}, "authentication": None}, False),
        ({"security": [{}], "securityRequirements": [{"schemes": {}}]}, False),
        ({"authentication": {"schemes": [], "credentials": None}}, False),
        ({"authentication": {"schemes": ["Bearer"]}}, True),
        ({"security": [{"bearer": []}]}, True),
        ({"security_schemes": {"m": {"mtlsSecurityScheme": {}}}}, True),
    ],
)
def test_authentication_counts_in_any_shape(fields, authenticated):
    result = read(card(**{"securitySchemes": ABSENT} | fields))
    assert result.authenticated == authenticated
    assert ("auth.none" in codes(result)) != authenticated


def test_findings_are_few_short_and_safe_whatever_the_card_holds():
    nasty = "\x1b[2J\U000e0041" * 300
    hostile = card(
        skills=[{f"{nasty}{n}": nasty} for n in range(50)],
        supportedInterfaces=[interface(f"http://{nasty}", nasty)] * 30,
    )
    findings = check(hostile).findings
    assert len(findings) <= 4 * (MAX_PER_CODE + 1) + 1
    for finding in findings:
        assert len(finding.message) <= MAX_MESSAGE + 3
        assert len(finding.path or "") <= MAX_POINTER + 3
        assert (finding.message + (finding.path or "")).isprintable()
