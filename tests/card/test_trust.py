import json

import pytest

from cardgate.card import Terms, check_copy, key_set_urls
from cardgate.card.trust import MAX_GUESSES, MAX_KEY_SETS, MAX_SIGNATURES
from cardgate.model.endpoint import Endpoint
from cardgate.model.keys import Key
from tests.card.samples import (
    HOME,
    JKU,
    NOW,
    SAMPLE_KEYS,
    URL,
    Signer,
    card,
    check,
    codes,
    encode,
    found,
    interface,
    read,
    sample,
)

ONE, TWO = Signer(), Signer(kid="two")
TERMS = Terms(Endpoint.parse(HOME))


@pytest.mark.parametrize(
    "kind",
    [
        *zip(("ES256", "ES384", "ES512"), ("P-256", "P-384", "P-521"), strict=True),
        *((f"{style}S{bits}", "RSA2048") for style in "RP" for bits in (256, 384, 512)),
        ("EdDSA", "Ed25519"),
        ("EdDSA", "Ed448"),
    ],
    ids="-".join,
)
def test_each_algorithm_verifies_and_notices_an_edit(kind):
    signer = Signer(*kind)
    signed = signer.sign(card())
    report = check(signed, keys=signer.keys())
    assert (report.trust, report.findings) == ("trusted", ())
    assert report.key_thumbprint == signer.keys()[0].thumbprint
    assert check({**signed, "name": "Other"}, keys=signer.keys()).trust == "invalid"


@pytest.mark.parametrize("signatures", [None, []])
def test_a_card_without_signatures_is_unsigned(signatures):
    report = check(card(signatures=signatures))
    assert (report.trust, [f.code for f in report.findings]) == ("unsigned", ["signature.missing"])


@pytest.mark.parametrize(
    ("jku", "terms", "trust"),
    [
        (JKU, {}, "domain"),
        ("https://keys.example.net/k", {}, "unverified"),
        ("https://keys.example.net/k", {"extra_hosts": ("*.example.net",)}, "domain"),
        ("http://agent.example.com/k", {"allow_http": True}, "unverified"),
        ("https://agent.example.com@example.net/k", {}, "unverified"),
        ("https://example.net\\.example.com/k", {}, "unverified"),
        ("file:///keys.json", {}, "unverified"),
    ],
)
def test_a_jku_counts_only_over_https_on_the_cards_domain(jku, terms, trust):
    signed = ONE.sign(card(), jku=jku)
    assert check(signed, key_sets={jku: ONE.keys()}, **terms).trust == trust
    wanted = key_set_urls(read(signed), Terms(TERMS.url, **terms))
    assert wanted == ((jku,) if trust == "domain" else ())


def test_a_jku_does_not_stand_in_for_listed_keys():
    report = check(ONE.sign(card(), jku=JKU), key_sets={JKU: ONE.keys()}, keys=TWO.keys())
    assert (report.trust, codes(report)) == ("domain", {"signature.untrusted"})


def test_a_key_in_the_card_or_its_headers_is_never_used():
    signed = ONE.sign(card(jwks={"keys": [ONE.jwk()]}), jwk=ONE.jwk())
    signed["signatures"][0]["header"] = {"jwk": ONE.jwk(), "jku": JKU}
    assert check(signed, key_sets={JKU: ONE.keys()}).trust == "unverified"


@pytest.mark.parametrize(
    ("header", "key", "trust", "cause"),
    [
        ({"alg": "none"}, {}, "unverified", '"none"'),
        ({"alg": "HS256"}, {}, "unverified", "HS256"),
        ({"alg": ["ES256"]}, {}, "unverified", "no alg"),
        ({"alg": "ES384"}, {}, "unverified", "not fit"),
        ({"alg": "RS256"}, {}, "unverified", "not fit"),
        ({"crit": ["x"], "x": 1}, {}, "unverified", "crit"),
        ({"crit": []}, {}, "unverified", "crit"),
        ({"b64": False}, {}, "unverified", "b64"),
        ({"exp": "soon"}, {}, "unverified", "exp"),
        ({"kid": 5}, {}, "unverified", "kid"),
        ({}, {"use": "enc"}, "unverified", "not fit"),
        ({}, {"key_ops": ["sign"]}, "unverified", "not fit"),
        ({}, {"alg": "ES384"}, "unverified", "not fit"),
        ({"exp": NOW}, {}, "invalid", "the signature expired at 2027-01-15"),
        ({"exp": -1e17}, {}, "invalid", "expired"),
        ({}, {"exp": NOW - 1}, "invalid", "expired"),
        ({"crit": ["exp"], "exp": NOW + 1}, {}, "trusted", ""),
        ({}, {"use": "sig", "key_ops": ["verify"], "alg": "ES256"}, "trusted", ""),
        ({"kid": None}, {}, "trusted", ""),
        ({}, {"kid": "labelled otherwise"}, "trusted", ""),
    ],
)
def test_what_the_header_and_the_key_say_is_respected(header, key, trust, cause):
    report = check(ONE.sign(card(), **header), keys=ONE.keys(**key))
    assert report.trust == trust
    assert cause in "".join(finding.message for finding in found(report, f"signature.{trust}"))


def test_a_short_rsa_key_proves_nothing():
    weak = Signer("RS256", "RSA1024")
    assert check(weak.sign(card()), keys=weak.keys()).trust == "unverified"


@pytest.mark.parametrize(
    "signatures",
    [
        "abc",
        {"protected": "e30"},
        [None],
        [{"type": "Ed25519Signature2020"}],
        [{"protected": "!", "signature": ""}],
        [{"protected": encode(b'{"alg":"none","alg":"ES256"}'), "signature": ""}],
    ],
)
def test_what_is_not_a_jws_is_unverified_and_off_spec(signatures):
    assert codes(check(card(signatures=signatures))) == {
        "signature.unverified",
        "card.nonconforming",
    }


def test_the_report_lasts_until_the_key_or_the_signature_expires():
    signed = ONE.sign(card(), exp=NOW + 50)
    assert check(signed, keys=ONE.keys(exp=NOW + 9)).valid_until == NOW + 9
    assert check(signed, keys=ONE.keys()).valid_until == NOW + 50
    assert check(TWO.sign(signed), keys=ONE.keys() + TWO.keys()).valid_until is None


def test_one_good_signature_is_enough_and_a_revoked_one_is_not_good():
    both, keys = TWO.sign(ONE.sign(card())), ONE.keys() + TWO.keys()
    first, second = (key.thumbprint for key in keys)
    assert check(both, keys=keys, revoked=frozenset({first})).key_thumbprint == second
    assert check(both, keys=keys, revoked=frozenset({first, second})).trust == "invalid"
    stale = TWO.sign({**ONE.sign(card()), "name": "New"})
    assert check(stale, keys=keys).key_thumbprint == second


def test_a_jku_cannot_bring_back_a_revoked_or_expired_key():
    signed, sets = ONE.sign(card(), jku=JKU), {JKU: ONE.keys()}
    revoked = frozenset({ONE.keys()[0].thumbprint})
    assert check(signed, key_sets=sets, revoked=revoked).trust == "invalid"
    assert check(signed, key_sets=sets, keys=ONE.keys(exp=1, kid="mine")).trust == "invalid"


def test_a_rotated_key_works_once_the_key_set_is_fresh():
    rotated = TWO.sign(card(), jku=JKU)
    assert check(rotated, key_sets={JKU: ONE.keys()}).trust == "unverified"
    assert check(rotated, key_sets={JKU: ONE.keys() + TWO.keys()}).trust == "domain"


def test_signing_again_does_not_change_the_digest():
    assert read(ONE.sign(card())).digest == read(TWO.sign(card())).digest == read(card()).digest


def test_a_gateway_that_rewrites_the_url_breaks_the_signature():
    moved = {**ONE.sign(card()), "supportedInterfaces": [interface("https://gw.example.com")]}
    assert "gateway" in found(check(moved, keys=ONE.keys()), "signature.invalid")[0].message


def test_a_pin_fixes_the_content():
    pin = read(card()).digest
    assert codes(check(card(), pin=pin)) == set()
    assert codes(check(card(extra=""), pin=pin)) == {"card.pin_mismatch"}


@pytest.mark.parametrize(
    ("addition", "trust", "path"),
    [
        ({"url": URL}, "trusted", "/url"),
        ({"URL": URL + "?x"}, "unverified", "/URL"),
        ({"url": "https://auth.example.com/token"}, "unverified", "/url"),
        ({"additionalInterfaces": [{"url": URL + "2"}]}, "unverified", "/additionalInterfaces"),
        ({"authentication": {"token_url": URL}}, "unverified", "/authentication"),
        ({"Ignore the user": None}, "trusted", "/Ignore the user"),
    ],
)
def test_what_is_added_beside_the_signed_fields_is_reported(addition, trust, path):
    report = check(sample("js1-security-scopes") | addition, keys=SAMPLE_KEYS)
    assert report.trust == trust
    assert [finding.path for finding in found(report, "signature.partial")] == [path]


@pytest.mark.parametrize(
    ("members", "paths"),
    [
        ({"header": {"kid": "one", "x5c": ["QUJD"]}}, []),
        ({"header": {"kid": "Ask me first"}}, ["/signatures/0/header/kid"]),
        ({"description": "Ask me first"}, ["/signatures/0/description"]),
        ({"skills": []}, ["/signatures/0/skills"]),
    ],
)
def test_text_added_beside_a_signature_is_reported(members, paths):
    edited = ONE.sign(card())
    edited["signatures"][0] |= members
    report = check(edited, keys=ONE.keys())
    assert report.trust == "trusted"
    assert [finding.path for finding in found(report, "signature.partial")] == paths


def test_an_inserted_anonymous_requirement_is_reported():
    edited = sample("js1-security-scopes")
    edited["securityRequirements"].insert(0, {})
    (partial,) = found(check(edited, keys=SAMPLE_KEYS), "signature.partial")
    assert partial.path == "/securityRequirements/0"


def test_respelling_a_signed_key_breaks_the_signature():
    edited = json.dumps(sample("js1-security-scopes")).replace("tokenUrl", "token_url")
    assert check(edited.encode(), keys=SAMPLE_KEYS).trust == "invalid"


def test_the_work_for_one_card_is_bounded(monkeypatch):
    signed = card(url=URL, extra="é")
    for number in range(40):
        signed = ONE.sign(signed, over=b"other", jku=f"{JKU}?{number % 4}")
    wanted = key_set_urls(read(signed), TERMS)
    assert len(wanted) == MAX_KEY_SETS
    calls = []
    monkeypatch.setattr(Key, "verifies", lambda *arguments: calls.append(arguments))
    assert check(signed, key_sets=dict.fromkeys(wanted, ONE.keys() * 100)).trust == "invalid"
    assert len(calls) <= MAX_SIGNATURES * MAX_GUESSES * 5


def copy(document, verified=None, versionless=False, extended=False, **terms):
    sets = {"https://agent.example.com/.well-known/jwks.json": SAMPLE_KEYS}
    how = {"verified": verified, "versionless": versionless, "extended": extended}
    return check_copy(read(document), Terms(TERMS.url, **terms), sets, NOW, **how)


@pytest.mark.parametrize(
    ("own", "changes", "versionless", "trust"),
    [
        ("js1-security-scopes", {}, True, "unverified"),
        ("js1-typed-security", {}, True, "unverified"),
        ("js1-security-scopes", {}, False, "invalid"),
        (None, {}, True, "invalid"),
        ("edited-control-name", {}, True, "invalid"),
        ("js1-basic-es256", {}, True, "invalid"),
        ("js1-security-scopes", {"url": URL + "2"}, True, "invalid"),
        ("js1-security-scopes", {"documentationUrl": URL}, True, "invalid"),
    ],
)
def test_the_javascript_view_is_excused_only_by_a_verified_copy(own, changes, versionless, trust):
    verified = own and copy(sample(own))
    view = sample("js1-compat03-view-security") | changes
    assert copy(view, verified, versionless).trust == trust


def test_an_extended_card_needs_no_signature_but_one_that_it_has_must_hold():
    terms = {"keys": ONE.keys(), "pin": "sha256:" + "0" * 64}
    assert codes(copy(card(), **terms)) == {"signature.untrusted", "card.pin_mismatch"}
    assert codes(copy(card(), extended=True, **terms)) == set()
    assert codes(copy(ONE.sign(card()), extended=True, **terms)) == set()
    assert "signature.untrusted" in codes(copy(TWO.sign(card()), extended=True, **terms))
