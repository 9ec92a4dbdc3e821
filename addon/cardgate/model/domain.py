"""What "the same domain" means."""

from functools import cache, lru_cache
from typing import Any

from cardgate.model.endpoint import address_of, is_loopback


@cache
def _public_suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


@lru_cache(4096)
def domain_of(host: str) -> str:
    """The registrable domain of a normal host, or the host itself where no registry applies."""
    if is_loopback(host):
        return "localhost"
    if address_of(host) is not None or host.endswith((".local", ".internal")):
        return host
    return _public_suffixes().privatesuffix(host) or host


def same_domain(host: str, other: str) -> bool:
    return host == other or domain_of(host) == domain_of(other)


def host_matches(pattern: str, host: str) -> bool:
    """Whether a normal host is `pattern`, which is a normal host or `*.suffix` with its apex."""
    if pattern.startswith("*."):
        return host == pattern[2:] or host.endswith(pattern[1:])
    return host == pattern
