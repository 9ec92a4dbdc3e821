"""What the policy says about one card."""

from dataclasses import dataclass

from cardgate.model.domain import host_matches, same_domain
from cardgate.model.endpoint import Endpoint, is_loopback
from cardgate.model.keys import Key


@dataclass(frozen=True)
class Terms:
    url: Endpoint
    """The URL that served the card; for a card_file, the URL called."""
    keys: tuple[Key, ...] = ()
    revoked: frozenset[str] = frozenset()
    pin: str | None = None
    extra_hosts: tuple[str, ...] = ()
    allow_http: bool = False

    def owns(self, host: str) -> bool:
        """Whether `host` counts as the card's own domain."""
        return same_domain(host, self.url.host) or any(
            host_matches(pattern, host) for pattern in self.extra_hosts
        )

    def is_secure(self, endpoint: Endpoint) -> bool:
        return endpoint.scheme == "https" or self.allow_http or is_loopback(endpoint.host)
