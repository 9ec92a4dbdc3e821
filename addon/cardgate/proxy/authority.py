"""The certificate authority that signs what clients see."""

import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cardgate.model import state
from cardgate.model.endpoint import address_of

type SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

_PEM = serialization.Encoding.PEM
_DAY = 86400


def _key_pem(key: SigningKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _builder(name: str, key: SigningKey, days: int, *, ca: bool) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(True, False, False, False, False, ca, ca, False, False)
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=ca, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """The ssl module loads only files. A pipe needs no disk, which may be full."""
    reading, writing = os.pipe()
    try:
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(content)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name[-64:])])


class Authority:
    def __init__(self, chain: list[x509.Certificate], key: SigningKey) -> None:
        self.chain = chain
        self.cert_pem = b"".join(cert.public_bytes(_PEM) for cert in chain)
        self.leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._key = key
        # The day is part of each key, so that a long run renews its certificates.
        self._leaves = lru_cache(512)(self._sign)
        self._contexts = lru_cache(512)(self._context)

    @classmethod
    def generate(cls, name: str = "cardgate CA") -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        builder = _builder(name, key, days=3650, ca=True).issuer_name(_name(name))
        return cls([builder.sign(key, hashes.SHA256())], key)

    @classmethod
    def open(cls, state_dir: Path, cert: Path | None = None, key: Path | None = None) -> Self:
        """The supplied CA, or else the state folder's own. Raises ValueError with the cause."""
        if cert is None or key is None:
            cert = key = state_dir / state.CA_KEY
            # Two CAs of one name confuse a client that trusts both.
            fresh = cls.generate(f"cardgate CA {x509.random_serial_number():x}"[:20])
            state.create_secret(key, fresh.key_pem + fresh.cert_pem)
        authority = cls(*_read(cert, key))
        roots = ssl.get_default_verify_paths().cafile
        if roots is None:
            import certifi

            roots = certifi.where()
        state.publish(state_dir / state.CA_CERT, authority.cert_pem)
        # SSL_CERT_FILE may name this very bundle.
        others = Path(roots).read_bytes().replace(authority.cert_pem, b"").rstrip()
        state.publish(state_dir / state.CA_BUNDLE, others + b"\n" + authority.cert_pem)
        return authority

    @property
    def key_pem(self) -> bytes:
        return _key_pem(self._key)

    def leaf(self, hosts: tuple[str, ...]) -> x509.Certificate:
        """A certificate for `leaf_key`."""
        return self._leaves(hosts, time.time() // _DAY)

    def server_context(self, hosts: tuple[str, ...], h2: bool = False) -> ssl.SSLContext:
        """With `h2`, a client that offers nothing else gets HTTP/2."""
        return self._contexts(hosts, h2, time.time() // _DAY)

    def _sign(self, hosts: tuple[str, ...], _day: float) -> x509.Certificate:
        issuer = self.chain[0]
        names = [x509.IPAddress(a) if (a := address_of(h)) else x509.DNSName(h) for h in hosts]
        builder = (
            _builder(hosts[0], self.leaf_key, days=30, ca=False)
            .issuer_name(issuer.subject)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        for extension in issuer.extensions:
            if isinstance(extension.value, x509.SubjectKeyIdentifier):
                link = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier
                builder = builder.add_extension(link(extension.value), critical=False)
        return builder.sign(self._key, hashes.SHA256())

    def _context(self, hosts: tuple[str, ...], h2: bool, _day: float) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0
        context.set_alpn_protocols(["http/1.1", "h2"] if h2 else ["http/1.1"])
        chain = b"".join(cert.public_bytes(_PEM) for cert in [self.leaf(hosts), *self.links])
        with _as_file(chain) as cert_file, _as_file(_key_pem(self.leaf_key)) as key_file:
            context.load_cert_chain(cert_file, key_file)
        return context

    @property
    def links(self) -> list[x509.Certificate]:
        """The intermediate certificates, which go out with each leaf."""
        return [cert for cert in self.chain if cert.issuer != cert.subject]


def _read(cert_file: Path, key_file: Path) -> tuple[list[x509.Certificate], SigningKey]:
    try:
        chain = x509.load_pem_x509_certificates(cert_file.read_bytes())
    except ValueError:
        raise ValueError(f"{cert_file} holds no PEM certificate") from None
    try:
        key = serialization.load_pem_private_key(key_file.read_bytes(), None)
    except (ValueError, TypeError):
        raise ValueError(f"{key_file} holds no unencrypted PEM private key") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        raise ValueError(f"{key_file} must hold an RSA or ECDSA key")
    ca = chain[0]
    if ca.public_key() != key.public_key():
        raise ValueError(f"{key_file} is not the key of the first certificate in {cert_file}")
    if not any(isinstance(e.value, x509.BasicConstraints) and e.value.ca for e in ca.extensions):
        raise ValueError(f"{cert_file} is not a CA certificate: it lacks basicConstraints CA:TRUE")
    if ca.not_valid_after_utc < datetime.now(UTC):
        raise ValueError(f"the CA in {cert_file} expired on {ca.not_valid_after_utc:%Y-%m-%d}")
    return chain, key
