"""The agents' CA. It shares no code with the proxy's, so that each checks the other."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _alternative_name(host):
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class CertificateAuthority:
    def __init__(self, folder, name="Test agents CA"):
        self._folder, self._name = folder, _name(name)
        self._key = ec.generate_private_key(ec.SECP256R1())
        signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
        self.file = folder / "ca.pem"
        self.file.write_bytes(
            self._sign(self._name, self._key, x509.BasicConstraints(True, None), signs_certificates)
        )

    def _sign(self, subject, key, *critical, names=()):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=7),
        )
        for extension in critical:
            builder = builder.add_extension(extension, True)
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *([x509.SubjectAlternativeName(map(_alternative_name, names))] if names else []),
        ):
            builder = builder.add_extension(extension, False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, *hosts):
        """A file with a key and a certificate for `hosts`, good for a server or a client."""
        key = ec.generate_private_key(ec.SECP256R1())
        path = self._folder / f"{x509.random_serial_number():x}.pem"
        path.write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            + self._sign(_name(hosts[0][:64]), key, names=hosts)
        )
        return path

    def server_context(self, *hosts, alpn=("h2", "http/1.1")):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*hosts))
        context.set_alpn_protocols(alpn)
        return context
