import pytest
from jwcrypto.jwk import JWK

from cardgate.audit.keys import check_seal, load_audit_key, read_keys


def pem(private=True, password=None, **kind):
    return JWK.generate(**kind).export_to_pem(private, password if private else False)


@pytest.mark.parametrize(
    "kind",
    [
        {"kty": "OKP", "crv": "Ed25519"},
        {"kty": "EC", "crv": "P-256"},
        {"kty": "EC", "crv": "P-521"},
        {"kty": "RSA", "size": 2048},
    ],
)
def test_a_supplied_key_seals_and_earlier_public_keys_are_kept(tmp_path, kind):
    earlier = load_audit_key(tmp_path, None)
    (tmp_path / "own.pem").write_bytes(b"\xef\xbb\xbf" + pem(**kind).replace(b"\n", b"\r\n"))
    for _ in range(2):
        key = load_audit_key(tmp_path, tmp_path / "own.pem")
    public = read_keys(tmp_path / "audit-key.pub.pem")
    assert [each.thumbprint for each in public] == [key.thumbprint, earlier.thumbprint]
    assert not any(each.jwk.has_private for each in public)
    line, keys = key.seal(b'{"seq":1}'), {each.thumbprint: each for each in public}
    seal = line.split(b'"')[-2].decode()
    check_seal(line, seal, keys)
    with pytest.raises(ValueError, match="not what was signed"):
        check_seal(line.replace(b'"seq":1', b'"seq":2'), seal, keys)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: b"hello", "not an unencrypted key"),
        (lambda: pem(password=b"secret", kty="EC", crv="P-256"), "not an unencrypted key"),
        (lambda: pem(private=False, kty="EC", crv="P-256"), "is a public key"),
        (lambda: pem(kty="RSA", size=1024), "2048 bits"),
        (lambda: pem(kty="OKP", crv="X25519"), "must be Ed25519"),
    ],
)
def test_an_unusable_key_is_refused_and_left_alone(tmp_path, content, words):
    (tmp_path / "audit-key.pem").write_bytes(written := content())
    with pytest.raises(ValueError, match=words):
        load_audit_key(tmp_path, None)
    assert (tmp_path / "audit-key.pem").read_bytes() == written
