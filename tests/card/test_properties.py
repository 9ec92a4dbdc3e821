import json
from copy import deepcopy

from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from cardgate.card.diff import diff_cards
from cardgate.card.shape import card_shape, either_shape
from tests.card.samples import SAMPLE_KEYS, SIGNED, URL, check, encode, interface, read, sample

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

NAMES = sorted({name for name, _ in either_shape().descendants()})
SAMPLES = sorted(path.stem for path in SIGNED.glob("*-*.json"))
TRUSTED = [name for name in SAMPLES if check(sample(name), keys=SAMPLE_KEYS).trust == "trusted"]
PIECES = [
    *'<>"=/:@[]#% \r\n\x1b\u200b\u200d\u200f\ufe0f\U000e0041\ud800\u0628',
    *("https://", "grpc://", "<!--", "<div ", "<script>", "</script>", "&#" + "9" * 5000),
    *("xn--", "0x", "::", "1.0", "GRPC", "A" * 33, " " * 90),
]

texts = st.text(max_size=8) | st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
keys = st.sampled_from(NAMES) | st.sampled_from(NAMES).map(str.upper) | texts
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=6,
)


def slots(value):
    """Each container and step within a value."""
    if isinstance(value, dict | list):
        for step in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, step
            yield from slots(value[step])


@st.composite
def mutants(draw):
    document = sample(draw(st.sampled_from(SAMPLES)))
    for _ in range(draw(st.integers(1, 3))):
        container, step = draw(st.sampled_from(list(slots(document))))
        if isinstance(container, dict) and draw(st.booleans()):
            step = draw(keys)
        container[step] = deepcopy(draw(values))
    return document


@seeded
@given(mutants())
def test_no_json_makes_reading_checking_or_comparing_raise(document):
    report = check(document, keys=SAMPLE_KEYS)
    assert all(finding.message.isprintable() for finding in report.findings)
    assert diff_cards(report.card.raw, report.card.raw) == []
    diff_cards((SIGNED / "py03-security.json").read_bytes(), report.card.raw)


@seeded
@given(st.sampled_from(SAMPLES), st.integers(0, 900), st.integers(0, 9), st.binary(max_size=6))
def test_no_bytes_make_reading_or_checking_raise(name, start, cut, noise):
    raw = (SIGNED / f"{name}.json").read_bytes()
    report = check(raw[:start] + noise + raw[start + cut :], keys=SAMPLE_KEYS)
    assert report.card.readable == (report.trust != "none")


@seeded
@given(st.dictionaries(st.sampled_from(["alg", "kid", "jku", "exp", "crit", "b64"]), values))
def test_no_forged_header_raises_or_earns_trust(header):
    document = sample("py1-basic-es256")
    document["signatures"][0]["protected"] = encode(json.dumps({"alg": "ES256"} | header).encode())
    assert check(document, keys=SAMPLE_KEYS).trust in ("invalid", "unverified")


@seeded
@given(mutants(), st.sampled_from(["1.0", "0.3"]))
def test_the_quick_test_agrees_with_the_validator(document, version):
    shape = card_shape(version)
    assert shape.fits(document) == Draft202012Validator(shape.schema).is_valid(document)


@seeded
@given(st.sampled_from(TRUSTED), st.data())
def test_no_change_to_a_signed_value_keeps_a_card_trusted(name, data):
    document = sample(name)
    signed = json.loads((SIGNED / f"{name}.payload").read_bytes())

    def leaves(served, payload):
        for step in payload if isinstance(payload, dict) else range(len(payload)):
            if not isinstance(payload[step], dict | list):
                yield served, step
            elif isinstance(payload[step], dict) or len(payload[step]) == len(served[step]):
                yield from leaves(served[step], payload[step])

    container, step = data.draw(st.sampled_from(list(leaves(document, signed))))
    before = container[step]
    container[step] = data.draw(values.filter(lambda value: value != before))
    assert check(document, keys=SAMPLE_KEYS).trust != "trusted"


@seeded
@given(
    st.sampled_from(TRUSTED),
    st.sampled_from(["url", "supportedInterfaces", "additionalInterfaces"]),
    st.sampled_from([str, str.upper, str.title, lambda key: key.replace("I", "_i")]),
    st.text(min_size=1, max_size=4).map(lambda tail: URL + tail) | st.just("https://example.net"),
    st.booleans(),
)
def test_no_new_or_changed_interface_url_keeps_a_card_trusted(name, key, spell, url, keep):
    document = sample(name)
    if url in {link.url for link in read(document).links}:
        url += "/other"
    old = document.get(key, []) if keep else document.pop(key, [])
    document[spell(key)] = url if key == "url" else [*old, interface(url, transport="JSONRPC")]
    assert check(document, keys=SAMPLE_KEYS).trust != "trusted"
