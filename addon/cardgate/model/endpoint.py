"""Hosts and URLs, normalised in one place."""

import re
import socket
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple
from urllib.parse import quote, unquote

type Address = IPv4Address | IPv6Address

DEFAULT_PORTS = {"http": 80, "https": 443}

_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMERIC = re.compile(r"(?:.*\.)?(?:0x[0-9a-f]*|[0-9]+)")
_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::([0-9]{0,5}))?")
_URL = re.compile(r"(https?)://([^/?#]*)([^?#]*)", re.IGNORECASE | re.ASCII)
# URL parsers disagree about these: some drop them, and some read a backslash as a slash.
_CONTESTED = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")


def normal_host(name: str) -> str:
    """One spelling for each host: lower case, ASCII, no final dot, addresses in short form.

    Raises ValueError if `name` is not a host.
    """
    if ":" in name:
        address = IPv6Address(name.removeprefix("[").removesuffix("]"))
        if address.scope_id:
            raise ValueError(f"{name!r} has a zone, which means nothing to another machine")
        return str(address.ipv4_mapped or address)
    if not name.isascii():
        import idna

        name = idna.encode(name, uts46=True).decode()
    host = name.lower().removesuffix(".")
    if len(host) > 253 or not _NAME.fullmatch(host):
        raise ValueError(f"{name[:80]!r} is not a host name")
    if _NUMERIC.fullmatch(host):
        # Resolvers read 2130706433 and 0x7f.1 as 127.0.0.1.
        try:
            return socket.inet_ntoa(socket.inet_aton(host))
        except OSError:
            raise ValueError(f"{name!r} is not an IPv4 address") from None
    return host


def split_authority(authority: str) -> tuple[str, int | None]:
    """The normal host and the port, if any, of `host[:port]`. Raises ValueError."""
    parts = _AUTHORITY.fullmatch(authority)
    if parts is None:
        raise ValueError("expected HOST or HOST:PORT")
    port = int(parts[2]) if parts[2] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError(f"{port} is not a port")
    return normal_host(parts[1]), port


def join_authority(host: str, port: int | None = None) -> str:
    name = f"[{host}]" if ":" in host else host
    return name if port is None else f"{name}:{port}"


def normal_path(target: str) -> str:
    """A path as paths compare: percent-decoded, without query, fragment or trailing slash."""
    path = target.partition("?")[0].partition("#")[0]
    return unquote(path, errors="surrogateescape").rstrip("/")


@lru_cache(4096)
def address_of(host: str) -> Address | None:
    """The address that a normal host spells, or None for a name."""
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    """Whether a normal host is `localhost` or a loopback literal."""
    address = address_of(host)
    return host == "localhost" if address is None else address.is_loopback


class Endpoint(NamedTuple):
    """An HTTP URL in normal form. It never holds credentials or a query, so it is safe to log."""

    scheme: str
    host: str
    port: int
    path: str = ""

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        """Raises ValueError, with the cause, for a URL that is unusable or has two readings."""
        parts = _URL.match(url)
        if parts is None:
            raise ValueError("it does not begin with https:// or http://")
        if _CONTESTED.search(url):
            raise ValueError("it holds a backslash, a control character or half a character")
        if "@" in parts[2]:
            raise ValueError("it holds a user name or password")
        scheme = parts[1].lower()
        host, port = split_authority(parts[2])
        return cls(scheme, host, port or DEFAULT_PORTS[scheme], normal_path(parts[3]))

    def at(self, path: str) -> "Endpoint":
        """The same origin with another normal path."""
        return Endpoint(self.scheme, self.host, self.port, path)

    @property
    def authority(self) -> str:
        is_default = self.port == DEFAULT_PORTS[self.scheme]
        return join_authority(self.host, None if is_default else self.port)

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def url(self) -> str:
        path = self.path.encode(errors="surrogateescape")
        return self.origin + quote(path, safe="/:@!$&'()*+,;=")
