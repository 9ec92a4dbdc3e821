"""Sets of hosts and of networks whose look-up cost does not grow with their size."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network, IPv6Address, IPv6Network

from cardgate.model.endpoint import Address, address_of

type Network = IPv4Network | IPv6Network


def patterns_of(host: str) -> Iterator[str]:
    """Every pattern that covers a normal host, or that covers all of a `*.suffix`."""
    yield host
    suffix = host.removeprefix("*.")
    while suffix:
        yield "*." + suffix
        suffix = suffix.partition(".")[2]


class Networks:
    def __init__(self, networks: Iterable[Network] = ()) -> None:
        self._prefixes: dict[tuple[int, int], set[int]] = {}
        for network in networks:
            spare = network.max_prefixlen - network.prefixlen
            group = self._prefixes.setdefault((network.version, spare), set())
            group.add(int(network.network_address) >> spare)

    def __bool__(self) -> bool:
        return bool(self._prefixes)

    def __contains__(self, address: Address) -> bool:
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        for (version, spare), prefixes in self._prefixes.items():
            if version == address.version and int(address) >> spare in prefixes:
                return True
        return False

    def covers(self, network: Network) -> bool:
        """Whether one of these networks holds all of `network`."""
        return any(
            version == network.version
            and spare >= network.max_prefixlen - network.prefixlen
            and int(network.network_address) >> spare in prefixes
            for (version, spare), prefixes in self._prefixes.items()
        )


class Destinations:
    """Host patterns and networks. A host is in a network only if it is an address."""

    def __init__(self, entries: Iterable[str | Network] = ()) -> None:
        listed = list(entries)
        self._patterns = frozenset(entry for entry in listed if isinstance(entry, str))
        self.networks = Networks(entry for entry in listed if not isinstance(entry, str))

    def __bool__(self) -> bool:
        return bool(self._patterns or self.networks)

    def __contains__(self, host: str) -> bool:
        if self._patterns and not self._patterns.isdisjoint(patterns_of(host)):
            return True
        if not self.networks:
            return False
        address = address_of(host)
        return address is not None and address in self.networks
