"""Policies, and the files that they name, for tests."""

import datetime
import json

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from jwcrypto.jwk import JWK

from cardgate.policy import PolicyError, load_policy


def load(folder, text, name="policy.yaml"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return load_policy(str(path))


def mistakes(folder, text):
    """The lines of the error, with paths relative to `folder`."""
    with pytest.raises(PolicyError) as caught:
        load(folder, text)
    return str(caught.value).replace(f"{folder}/", "").splitlines()


def new_key(private=False, **members):
    key = JWK.generate(kty="EC", crv="P-256")
    return key.export(private_key=private, as_dict=True) | members


def key_set(*keys):
    return json.dumps({"keys": list(keys or [new_key()])}, indent=1).encode()


def certificate_and_key(passphrase=None):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=caller")
    start = datetime.datetime(2020, 1, 1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, start.replace(2049))
    encryption = (
        serialization.BestAvailableEncryption(passphrase)
        if passphrase
        else serialization.NoEncryption()
    )
    return (
        builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM),
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
        ),
    )
