"""What the policy says of traffic that is not A2A. `block` beats the other lists."""

from dataclasses import dataclass

from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Address
from cardgate.model.finding import Finding
from cardgate.policy.hosts import Destinations


@dataclass(frozen=True, slots=True, eq=False)
class OtherTraffic:
    block_by_default: bool
    allow: Destinations
    block: Destinations
    passthrough: Destinations

    @property
    def has_passthrough(self) -> bool:
        return bool(self.passthrough)

    def denial(self, host: str) -> Finding | None:
        """Why a normal host is refused, as far as is known before DNS."""
        if host in self.block:
            return Finding(Code.DESTINATION_DENIED, f"{host} is in other_traffic.block.")
        if self.block_by_default and host not in self.allow and host not in self.passthrough:
            return Finding(
                Code.DESTINATION_DENIED,
                f"other_traffic.default is block. To reach {host}, add it to other_traffic.allow.",
            )
        return None

    def allows(self, host: str) -> bool:
        """Whether the host is listed in `allow`. The default plays no part."""
        return host in self.allow and host not in self.block

    def passes_through(self, host: str) -> bool:
        return host in self.passthrough and host not in self.block

    def allows_address(self, address: Address) -> bool:
        return address in self.allow.networks and address not in self.block.networks

    def blocks_address(self, address: Address) -> bool:
        return address in self.block.networks
