"""Which addresses a connection may go to."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from pathlib import Path

from cardgate.model.endpoint import Address
from cardgate.policy import Policy

_NAT64 = IPv6Network("64:ff9b::/96")
# Cloud metadata services that are not on a link-local address.
_METADATA = frozenset(map(ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")))


def _unwrapped(address: Address) -> Address:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return IPv4Address(address.packed[-4:])
        return address.ipv4_mapped or address
    return address


def is_own_host(address: Address) -> bool:
    """A connection to 0.0.0.0 or :: ends on loopback too."""
    address = _unwrapped(address)
    return address.is_loopback or address.is_unspecified


def _distance(address: Address) -> int:
    return 0 if is_own_host(address) else 2 if _unwrapped(address).is_global else 1


@dataclass(frozen=True, slots=True)
class Reach:
    """On whose behalf a connection is made."""

    policy: Policy
    remote: bool = False
    """The client is not on loopback."""
    listed: bool = False
    """It is for an agent that a rule names, which `other_traffic.block` does not concern."""
    no_closer_than: Address | None = None
    """A card's address. Its keys may not come from a more private one."""
    client_certs: tuple[tuple[str, Path], ...] = ()
    """For a card fetch: the agent's host, with the certificate to show if it insists on one."""

    def forbids(self, host: str, address: Address) -> str | None:
        """Why `host` may not be dialled at `address`, if it may not."""
        address = _unwrapped(address)
        other = self.policy.other_traffic
        if not (self.listed or self.policy.monitor) and other.blocks_address(address):
            return f"{address} is in a network of other_traffic.block"
        if self.no_closer_than and _distance(address) < _distance(self.no_closer_than):
            return f"{address} is more private than the address that served the card"
        if address.is_link_local or address in _METADATA:
            kind = "a link-local or cloud metadata address"
        elif self.remote and is_own_host(address):
            kind = "the proxy's own loopback"
        else:
            return None
        if other.allows(host) or other.allows_address(address):
            return None
        return f"{address} is {kind}, reachable only if listed in other_traffic.allow"
