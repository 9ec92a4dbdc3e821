"""The policy's small notations. Each reader raises ValueError with the cause and the way out."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network

from cardgate.model.endpoint import Endpoint, address_of, normal_host
from cardgate.policy.hosts import Network
from cardgate.policy.mistakes import quoted
from cardgate.policy.paths import climbs

_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
_SIZE = re.compile(rf"({_NUMBER}) ?(?:([kmg])(i?))?b?")
_SPAN = re.compile(rf"({_NUMBER}) ?(ms|s|m|h|d) ?")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NOT_CREDENTIALS = frozenset(
    {"host", "connection", "content-length", "transfer-encoding", "proxy-authorization"}
)


def size(value: str | int) -> int:
    parts = _SIZE.fullmatch(str(value).lower())
    if parts is None:
        raise ValueError(f"{quoted(value)} is not a size such as 512KiB or 64MiB")
    power = "kmg".index(parts[2]) + 1 if parts[2] else 0
    count = int(float(parts[1]) * (1024 if parts[3] else 1000) ** power)
    if count < 1:
        raise ValueError("the size must be more than zero")
    return count


def duration(value: str | float) -> float:
    text = f"{value}s" if re.fullmatch(_NUMBER, str(value)) else str(value)
    if not text or _SPAN.sub("", text):
        raise ValueError(f"{quoted(value)} is not a duration such as 10s, 15m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text))


def timeout(value: str | float) -> float:
    if seconds := duration(value):
        return seconds
    raise ValueError("the duration must be more than zero")


def host_pattern(text: str) -> str:
    """A normal host, or `*.` and a normal name."""
    name = text.strip().removeprefix("*.")
    wild = name != text.strip()
    try:
        host = normal_host(name)
    except ValueError:
        raise ValueError(
            f"{quoted(text)} is not a host or *.suffix. Give no scheme, port or path"
        ) from None
    if wild and address_of(host) is not None:
        raise ValueError(f"{quoted(text)} puts *. before an address")
    return f"*.{host}" if wild else host


def network(text: str) -> Network:
    try:
        wide = ip_network(text.strip(), strict=False)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a network such as 10.1.0.0/16") from None
    try:
        ip_network(text.strip())
    except ValueError:
        raise ValueError(
            f"{quoted(text)} has bits set beyond its prefix. Did you mean '{wide}'?"
        ) from None
    if isinstance(wide, IPv6Network) and (mapped := wide.network_address.ipv4_mapped):
        return IPv4Network((mapped, wide.prefixlen - 96))
    return wide


def destination(text: str) -> str | Network:
    """A host pattern or a network. An address is a network of one."""
    if re.fullmatch(r"[0-9a-fA-F.:]+/[0-9.]+", text.strip()):
        return network(text)
    pattern = host_pattern(text)
    return pattern if address_of(pattern) is None else ip_network(pattern)


def url(text: str) -> Endpoint:
    try:
        return Endpoint.parse(text)
    except ValueError as error:
        # The text is not repeated: it may hold a password.
        raise ValueError(f"the URL is unusable: {error}") from None


def match(text: str) -> str | Endpoint:
    """A host pattern or a URL prefix."""
    text = text.strip()
    if "://" not in text:
        try:
            return host_pattern(text)
        except ValueError:
            raise ValueError(
                f"{quoted(text)} is not a host, *.suffix or URL prefix. To name a port or a path, "
                "begin with https:// or http://"
            ) from None
    if re.search(r"[*?#]", text):
        raise ValueError("a URL prefix takes no *, query or fragment. It covers all below its path")
    prefix = url(text)
    if climbs(prefix.path):
        raise ValueError("a URL prefix cannot hold a .. segment")
    return prefix


def header_name(text: str) -> bytes:
    name = text.strip().lower()
    if name in _NOT_CREDENTIALS:
        raise ValueError(f"{quoted(text)} cannot be passed on to a card's URL")
    return name.encode()
