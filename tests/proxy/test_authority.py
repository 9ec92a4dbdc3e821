import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from cardgate.proxy.authority import Authority

PEM = serialization.Encoding.PEM


def handshake(server_context, roots, host, alpn=("http/1.1",)):
    """In memory, with Python's strict checks. Returns the protocol agreed."""
    context = ssl.create_default_context(cadata=roots.decode())
    context.set_alpn_protocols(alpn)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = context.wrap_bio(down, up, server_hostname=host)
    for side in (client, server_context.wrap_bio(up, down, server_side=True)):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return client.selected_alpn_protocol()


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def certificate(name, key, issuer=None, *, ca=True, days=9):
    def named(text):
        return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

    issuer_name, signer = issuer or (name, key)
    now = datetime.now(UTC)
    span = now - timedelta(days=9), now + timedelta(days=days)
    link = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    return (
        x509.CertificateBuilder(named(issuer_name), named(name), key.public_key(), 1, *span)
        .add_extension(x509.BasicConstraints(ca, None), True)
        .add_extension(x509.KeyUsage(*[False] * 5, True, True, False, False), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(link, False)
        .sign(signer, hashes.SHA256())
        .public_bytes(PEM)
    )


def pem(key, password=None):
    lock = serialization.BestAvailableEncryption(password) if password else None
    return key.private_bytes(
        PEM, serialization.PrivateFormat.PKCS8, lock or serialization.NoEncryption()
    )


def supplied(folder, cert, key):
    (folder / "my.crt").write_bytes(cert)
    (folder / "my.key").write_bytes(key)
    return Authority.open(folder, folder / "my.crt", folder / "my.key")


@pytest.mark.parametrize("host", ["a.test", "127.0.0.1", "::1", f"{'a' * 63}.{'b' * 63}.test"])
def test_a_leaf_is_good_for_its_host_and_no_other(host):
    authority = Authority.generate()
    context = authority.server_context((host,))
    assert handshake(context, authority.cert_pem, host) == "http/1.1"
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(context, authority.cert_pem, "other.test")


@pytest.mark.parametrize(("offer", "agreed"), [(["h2", "http/1.1"], "http/1.1"), (["h2"], "h2")])
def test_http2_is_agreed_only_with_a_client_that_has_nothing_else(offer, agreed):
    authority = Authority.generate()
    context = authority.server_context(("a.test",), h2=True)
    assert handshake(context, authority.cert_pem, "a.test", offer) == agreed


def test_the_generated_ca_is_kept_and_its_key_is_in_one_private_file(tmp_path):
    first, second = Authority.open(tmp_path), Authority.open(tmp_path)
    second.server_context(("a.test",))
    assert first.cert_pem == second.cert_pem == (tmp_path / "ca.pem").read_bytes()
    assert (tmp_path / "ca-bundle.pem").read_bytes().count(first.cert_pem) == 1
    secrets = [file for file in tmp_path.iterdir() if b"PRIVATE KEY" in file.read_bytes()]
    assert [(file.name, file.stat().st_mode & 0o777) for file in secrets] == [("ca-key.pem", 0o600)]


def test_a_supplied_intermediate_goes_out_with_each_leaf(tmp_path):
    root_key, key = new_key(), rsa.generate_private_key(65537, 2048)
    root = certificate("root", root_key)
    authority = supplied(tmp_path, certificate("ours", key, ("root", root_key)) + root, pem(key))
    assert handshake(authority.server_context(("a.test",)), root, "a.test") == "http/1.1"
    assert not (tmp_path / "ca-key.pem").exists()


KEY = new_key()
UNUSABLE = {
    "holds no PEM certificate": (b"hello", pem(KEY)),
    "no unencrypted PEM private key": (certificate("ca", KEY), pem(KEY, b"password")),
    "RSA or ECDSA": (certificate("ca", KEY), pem(ed25519.Ed25519PrivateKey.generate())),
    "is not the key of": (certificate("ca", KEY), pem(new_key())),
    "not a CA certificate": (certificate("ca", KEY, ca=False), pem(KEY)),
    "expired on": (certificate("ca", KEY, days=-1), pem(KEY)),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_ca_is_refused_with_the_cause(tmp_path, cause):
    with pytest.raises(ValueError, match=cause):
        supplied(tmp_path, *UNUSABLE[cause])
