"""Who may use the proxy."""

import base64
import hashlib
import hmac
from collections.abc import Sequence
from dataclasses import dataclass, field

from cardgate.model.endpoint import Address
from cardgate.policy.hosts import Networks

LOCAL = "local"
"""The client on loopback, where the policy lists none."""


@dataclass(frozen=True, slots=True, eq=False)
class Client:
    name: str
    networks: Networks | None
    """None admits any address."""
    password_digest: bytes | None = field(default=None, repr=False)


def password_digest(password: bytes) -> bytes:
    """Digests have one length, so comparing them does not give away the password's."""
    return hashlib.sha256(password).digest()


class Admission:
    def __init__(self, clients: Sequence[Client]) -> None:
        self._by_user = {c.name.encode(): c for c in clients if c.password_digest is not None}
        self._by_network = [
            (c.networks, c.name) for c in clients if c.password_digest is None and c.networks
        ]

    def identify(self, address: Address, proxy_authorization: bytes | None) -> str | None:
        if proxy_authorization and self._by_user:
            user, password = _basic(proxy_authorization)
            offered = password_digest(password)
            if client := self._by_user.get(user):
                # A failed claim to a name is refused, not quietly given another client's rights.
                proven = hmac.compare_digest(offered, client.password_digest or b"")
                in_place = client.networks is None or address in client.networks
                return client.name if proven and in_place else None
        for networks, name in self._by_network:
            if address in networks:
                return name
        return None


def _basic(header: bytes) -> tuple[bytes, bytes]:
    """The user and password of RFC 7617; both empty for anything else."""
    scheme, _, token = header.strip().partition(b" ")
    if scheme.lower() != b"basic":
        return b"", b""
    try:
        user, _, password = base64.b64decode(token.strip(), validate=True).partition(b":")
    except ValueError:
        return b"", b""
    return user, password
