import json

import pytest

from cardgate.model.keys import MAX_KEYS, read_key_set
from tests.card.samples import SIGNED, Signer, encode

JWK = Signer().jwk()


def read(document):
    return read_key_set(json.dumps(document).encode())


def test_the_thumbprint_is_that_of_rfc_8037_appendix_a3():
    key = {"kty": "OKP", "crv": "Ed25519", "x": "11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"}
    assert read(key)[0].thumbprint == "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k"


def test_respelling_a_key_does_not_change_its_thumbprint():
    signer = Signer("RS256", "RSA2048")
    padded = encode(signer.private.public_key().public_numbers().n.to_bytes(259))
    assert signer.keys(n=padded, e="AAEAAQ")[0].thumbprint == signer.keys()[0].thumbprint


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_with_a_bom_and_crlf_gives_the_same_keys(encoding):
    clean = (SIGNED / "jwks.json").read_bytes()
    saved = clean.decode().replace("\n", "\r\n").encode(encoding)
    assert set(read_key_set(saved)) == set(read_key_set(clean))
    assert len(read_key_set(saved)) == 3


def test_only_the_public_part_is_kept():
    signer = Signer()
    (key,) = read(signer.engine.to_jwk(signer.private, as_dict=True))
    assert not key.jwk.has_private
    assert key.thumbprint == signer.keys()[0].thumbprint


def test_entries_that_are_not_understood_are_passed_over():
    assert read({"keys": [{"kty": "oct", "k": "AA"}, 5, {"kty": "AKP"}, JWK]}) == read(JWK)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "not JSON"),
        (b"\xff\xff\xff", "not JSON"),
        (b"[" * 100_000, "nested"),
        (b" " * (2 << 20), "1 MiB"),
        (b"-----BEGIN PUBLIC KEY-----", "PEM"),
        ([], "expected a JWK Set"),
        ({"keys": []}, "one key or more"),
        ({"keys": [JWK] * (MAX_KEYS + 1)}, "limit"),
        ({"kty": "oct", "k": "AA"}, "shared secret"),
        ({**JWK, "kty": []}, "kty"),
        ({**JWK, "y": None}, "its y"),
        ({**JWK, "y": JWK["x"]}, "not a valid P-256 public key"),
        ({**JWK, "x": "é"}, "not a valid P-256 public key"),
        ({**JWK, "crv": "Ed25519"}, "not a valid Ed25519"),
        ({**JWK, "kty": "OKP"}, "not a valid P-256"),
        ({**JWK, "crv": "secp256k1"}, "crv"),
        ({"kty": "RSA", "n": "AA", "e": "AA"}, "not a valid RSA"),
        ({**JWK, "exp": "tomorrow"}, "exp"),
        ({**JWK, "exp": float("nan")}, "exp"),
        ({**JWK, "kid": 1}, "kid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_key_set_is_refused_with_its_cause(raw, cause):
    with pytest.raises(ValueError, match=cause):
        read_key_set(raw) if isinstance(raw, bytes) else read(raw)
