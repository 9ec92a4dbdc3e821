"""Cards that others signed or published."""

import csv
import json
from pathlib import Path

import pytest

from cardgate.card import read_card
from cardgate.model.keys import read_key_set
from tests.card.samples import SAMPLE_KEYS, SIGNED, check, codes, found, sample

PUBLISHED = Path(__file__).parents[3] / "shared" / "published-cards"
needs_published = pytest.mark.skipif(not PUBLISHED.is_dir(), reason="no published cards here")


def index(folder):
    return list(csv.DictReader((folder / "INDEX.tsv").read_text().splitlines(), delimiter="\t"))


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return [reversed_keys(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("row", index(SIGNED), ids=lambda row: row["file"])
def test_each_signed_card_gets_the_trust_in_its_index_however_it_is_laid_out(row):
    raw = (SIGNED / row["file"]).read_bytes()
    resaved = json.dumps(reversed_keys(json.loads(raw)), indent=3).replace("\n", "\r\n")
    first, second = (check(data, keys=SAMPLE_KEYS) for data in (raw, resaved.encode("utf-8-sig")))
    if row["trust"] == "not-trusted":
        assert first.trust not in ("trusted", "domain")
    else:
        assert first.trust == row["trust"]
    assert (second.trust, second.card.digest) == (first.trust, first.card.digest)
    assert ("signature.untrusted" in codes(first)) == (first.trust != "trusted")


@pytest.mark.parametrize(
    ("name", "form", "uncovered"),
    [
        ("py1-basic-es256", "served", []),
        ("js1-typed-defaults", "spec", []),
        ("js1-required-empty", "sdk", []),
        ("js1-empty-capabilities", "sdk", []),
        ("py1-optional-empty-string", "sdk", []),
        ("py113-unicode-numbers", "python-1.1", []),
        ("py03-basic-es256", "python-0.3", []),
        ("js1-unknown-fields", "sdk", ["/skills/0/price", "/x-harbour"]),
        ("py1-security-empty-scopes", "sdk", ["/securitySchemes/mtls", "/securityRequirements/0"]),
    ],
)
def test_the_form_and_what_it_leaves_out_are_reported(name, form, uncovered):
    report = check(sample(name), keys=SAMPLE_KEYS)
    assert report.payload_form == form
    assert [finding.path for finding in found(report, "signature.partial")] == uncovered


@needs_published
def test_published_cards_get_the_structure_in_their_index_and_no_hidden_text():
    suspicious = []
    for row in index(PUBLISHED):
        result = codes(check((PUBLISHED / row["file"]).read_bytes()))
        structure = "invalid" if result & {"card.invalid", "card.malformed"} else "valid"
        assert row["structure"] in (structure, "either"), row["file"]
        assert "text.hidden" not in result, row["file"]
        if "text.suspicious" in result:
            suspicious.append(row["file"])
    assert len(suspicious) <= 3


@needs_published
@pytest.mark.parametrize("name", ["095", "096", "097"])
def test_published_cards_with_a_jws_are_trusted_with_their_key(name):
    keys = read_key_set((PUBLISHED / "095-097.jwks.json").read_bytes())
    assert check((PUBLISHED / f"{name}.json").read_bytes(), keys=keys).trust == "trusted"


def test_a_card_whose_empty_description_and_tags_the_python_server_left_out_is_usable():
    card = read_card((SIGNED / "py1-required-empty.json").read_bytes())
    faults = {(finding.code.value, finding.path) for finding in card.findings}
    assert faults - {("auth.none", None)} == {
        ("card.nonconforming", "/description"),
        ("card.nonconforming", "/skills/0/tags"),
    }
