"""Who is asking, and where the request really goes."""

import sys
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cardgate.dial import Dialer, Reach
from cardgate.dial.dialer import is_own_source
from cardgate.dial.reach import is_own_host
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import DEFAULT_PORTS, Endpoint, normal_host, split_authority
from cardgate.model.finding import Finding
from cardgate.model.interface import Binding, Target
from cardgate.policy import Policy, Rule


class Peer(NamedTuple):
    """What a client's connection says, before any request."""

    address: str
    tunnel: tuple[str, int] | None = None
    """The CONNECT target, or in transparent mode the address that the client dialled."""
    transparent: bool = False
    authorization: bytes | None = None
    """The CONNECT's Proxy-Authorization."""
    tls: bool = False
    sni: str | None = None

    @property
    def remote(self) -> bool:
        """A redirected connection from this machine has the source that its destination gave it."""
        address = ip_address(self.address)
        return not (is_own_host(address) or (self.transparent and is_own_source(address)))


class Route(NamedTuple):
    """How to reach a server. Requests with equal routes may share a connection."""

    host: str
    port: int
    tls: bool
    reach: Reach
    client_cert: Path | None = None


@dataclass(slots=True, eq=False)
class Place:
    """All that follows from a client, a URL and a policy."""

    policy: Policy
    client: str
    remote: bool
    endpoint: Endpoint
    rpc_target: Target
    rule: Rule
    card_rule: Rule | None
    """The rule whose `card_url` this is."""
    agent_route: Route
    agent_denial: Finding | None
    other_route: Route
    other_denial: Finding | None
    is_interface: bool = False
    """Found to be a known JSON-RPC interface, which it then stays."""

    @property
    def destination(self) -> tuple[str, int]:
        return self.endpoint.host, self.endpoint.port

    @classmethod
    def of(
        cls,
        endpoint: Endpoint,
        client: str,
        remote: bool,
        policy: Policy,
        dialer: Dialer,
        routes: dict[Route, Route],
    ) -> "Place":
        scheme, host, port, _ = endpoint
        rule = policy.rule_for(endpoint)
        card_rule = policy.is_card_url(endpoint)
        listed = rule.listed or card_rule is not None
        other = Route(host, port, scheme == "https", Reach(policy, remote))
        agent = Route(host, port, other.tls, Reach(policy, remote, listed), rule.client_cert)
        # Equal routes are then one object, which makes the relay's comparison of them free.
        agent = routes.setdefault(agent, agent)
        by_name = policy.other_traffic.denial(host)
        blocked = by_name if not listed and host in policy.other_traffic.block else None
        return cls(
            policy,
            client,
            remote,
            endpoint,
            Target(endpoint, Binding.JSONRPC),
            rule,
            card_rule,
            agent,
            blocked or out_of_reach(agent, dialer),
            other,
            by_name or out_of_reach(other, dialer),
        )


def out_of_reach(route: Route, dialer: Dialer) -> Finding | None:
    reason = dialer.forbids(route.host, route.port, route.reach)
    return Finding(Code.DESTINATION_DENIED, f"{reason}.") if reason else None


def origin_of(peer: Peer, scheme: bytes, authority: bytes, host_header: bytes | None) -> Endpoint:
    """The one name that a request may go to. Raises ValueError if its names disagree.

    `scheme` and `authority` are those of an absolute URL or of HTTP/2's pseudo-headers.
    """
    claims: dict[str, tuple[str, int | None]] = {}
    if peer.tunnel:
        # Inside a tunnel the connection tells whether there is TLS, whatever the request says.
        scheme = b"https" if peer.tls else b"http"
        if not peer.transparent:
            claims["the CONNECT target"] = peer.tunnel
    if peer.sni:
        claims["the TLS server name"] = normal_host(peer.sni), None
    for source, value in (("the URL", authority or None), ("the Host header", host_header)):
        if value is not None:
            try:
                claims[source] = split_authority(value.decode())
            except ValueError:
                raise ValueError(f"{source} is not one HOST[:PORT]") from None
    if len({host for host, _ in claims.values()}) > 1:
        raise ValueError(", but ".join(f"{source} is {c[0]}" for source, c in claims.items()))

    if peer.tunnel:
        claims.setdefault("the address dialled", peer.tunnel)
    if not claims:
        raise ValueError("the request names no host")
    name = scheme.decode(errors="replace").lower() or "http"
    if name not in DEFAULT_PORTS:
        raise ValueError("the URL is neither http nor https")
    ports = {port for _, port in claims.values() if port}
    if authority and not peer.tunnel:
        ports.add(claims["the URL"][1] or DEFAULT_PORTS[name])
    if len(ports) > 1:
        raise ValueError(f"the request names the ports {' and '.join(map(str, sorted(ports)))}")
    host, _ = next(iter(claims.values()))
    return Endpoint(
        sys.intern(name), sys.intern(host), ports.pop() if ports else DEFAULT_PORTS[name]
    )
