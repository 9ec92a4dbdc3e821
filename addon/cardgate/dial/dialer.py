"""From a host name to a connected socket."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

from cardgate.dial.parent import Parent
from cardgate.dial.reach import Reach, is_own_host
from cardgate.model.domain import host_matches
from cardgate.model.endpoint import Address, address_of, join_authority, normal_host
from cardgate.model.limits import PATIENCE

_RESOLVERS = 128


class DialError(OSError):
    """The server cannot be reached."""


class Forbidden(DialError):
    """The server may not be reached."""


class Dialled(NamedTuple):
    sock: socket.socket
    address: Address | None
    """None if only the parent proxy can resolve the name."""


class Dialer:
    def __init__(
        self,
        resolve: Sequence[str] = (),
        upstream_proxy: str | None = None,
        upstream_ca: Path | None = None,
    ) -> None:
        self.parent = Parent.parse(upstream_proxy) if upstream_proxy else None
        self.own_ports: set[tuple[str, int]] = set()
        """Where this proxy listens."""
        # Exact names come first, then the longest suffix.
        self._overrides = sorted(map(_override, resolve), key=lambda o: ("*" in o[0], -len(o[0])))
        self._upstream_ca = upstream_ca
        self._contexts: dict[tuple[Path | None, bool], ssl.SSLContext] = {}
        # The event loop's own pool is so small that a few slow names would hold up all others.
        self._resolvers = ThreadPoolExecutor(_RESOLVERS, "cardgate-dns")
        self._lookups: dict[str, asyncio.Future[list[Any]]] = {}
        if upstream_ca:
            try:
                self.tls()
            except OSError as error:
                raise ValueError(f"{upstream_ca} holds no PEM certificate: {error}") from None

    def tls(self, client_cert: Path | None = None, h2: bool = False) -> ssl.SSLContext:
        if (context := self._contexts.get((client_cert, h2))) is None:
            context = ssl.create_default_context()
            # Many private CAs fail Python's strict profile, yet other runtimes accept them.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if self._upstream_ca:
                context.load_verify_locations(self._upstream_ca)
            if client_cert:
                context.load_cert_chain(client_cert)
                context.post_handshake_auth = not h2  # RFC 8740
            # As the client offered: it gets HTTP/2 only if it can do nothing else.
            context.set_alpn_protocols(["h2" if h2 else "http/1.1"])
            self._contexts[client_cert, h2] = context
        return context

    def forget_client_certs(self) -> None:
        self._contexts = {key: tls for key, tls in self._contexts.items() if key[0] is None}

    def forbids(self, host: str, port: int, reach: Reach) -> str | None:
        """What can be said against a destination with no lookup."""
        address = self._given_address(host) or (_LOOPBACK if host == "localhost" else None)
        return self._forbids(host, address, port, reach) if address else None

    async def connect(self, host: str, port: int, reach: Reach, *, tunnel: bool = True) -> Dialled:
        """Raises DialError. With a parent proxy and no `tunnel`, the socket ends at the parent."""
        try:
            async with asyncio.timeout(PATIENCE):
                if self.parent:
                    return await self._through(self.parent, host, port, reach, tunnel)
                addresses = await self._addresses(host)
                reasons = {a: self._forbids(host, a, port, reach) for a in addresses}
                if all(reasons.values()):
                    raise Forbidden(reasons[addresses[0]])
                return await _open([a for a in addresses if not reasons[a]], port)
        except Forbidden:
            raise
        except OSError as error:
            raise DialError(f"cannot reach {join_authority(host, port)}: {cause(error)}") from None

    async def _through(
        self, parent: Parent, host: str, port: int, reach: Reach, tunnel: bool
    ) -> Dialled:
        try:
            addresses = await self._addresses(host)
        except socket.gaierror:
            addresses = []  # Often only the parent has outside DNS.
        # The parent picks the address, so each one must be acceptable.
        for address in addresses:
            if reason := self._forbids(host, address, port, reach):
                raise Forbidden(reason)
        sock, _ = await _open(await self._addresses(parent.host), parent.port)
        try:
            if tunnel:
                await parent.tunnel(sock, str(self._given_address(host) or host), port)
        except BaseException:
            sock.close()
            raise
        return Dialled(sock, addresses[0] if addresses else None)

    def _given_address(self, host: str) -> Address | None:
        overrides = (address for name, address in self._overrides if host_matches(name, host))
        return address_of(host) or next(overrides, None)

    async def _addresses(self, host: str) -> list[Address]:
        if address := self._given_address(host):
            return [address]
        if (lookup := self._lookups.get(host)) is None:
            work = self._resolvers.submit(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
            lookup = self._lookups[host] = asyncio.wrap_future(work)
            # Taking the exception keeps asyncio quiet about one that nobody waited for.
            lookup.add_done_callback(lambda done: (self._lookups.pop(host), done.exception()))
        found = await asyncio.shield(lookup)
        return list(dict.fromkeys(ip_address(info[4][0]) for info in found))

    def _forbids(self, host: str, address: Address, port: int, reach: Reach) -> str | None:
        for own_host, own_port in self.own_ports:
            if port == own_port and _ends_at(address, ip_address(own_host)):
                return f"{join_authority(str(address), port)} is this proxy's own port"
        return reach.forbids(host, address)


_LOOPBACK = ip_address("127.0.0.1")


def cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, TimeoutError):
        return "timed out"
    if error.errno in errno.errorcode and not isinstance(error, ssl.SSLError | socket.gaierror):
        return os.strerror(error.errno or 0).lower()
    return str(error.strerror or error) or "the connection was closed"


def _override(text: str) -> tuple[str, Address]:
    name, _, address = text.partition("=")
    wildcard = "*." if name.startswith("*.") else ""
    try:
        host = normal_host(name.removeprefix(wildcard))
        return wildcard + host, ip_address(normal_host(address))
    except ValueError:
        raise ValueError(f"cannot resolve by {text!r}: expected NAME=IP or *.suffix=IP") from None


def _family(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def _ends_at(address: Address, listener: Address) -> bool:
    """Whether a connection to `address` could arrive at a socket bound to `listener`."""
    if not listener.is_unspecified:
        return address == listener or (is_own_host(address) and listener.is_loopback)
    try:
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.bind((str(address), 0))  # Only this machine's addresses can be bound.
    except OSError:
        return is_own_host(address)
    return True


def is_own_source(address: Address) -> bool:
    """Whether this machine sends from `address`. It asks the routing table, and sends nothing."""
    try:
        with socket.socket(_family(address), socket.SOCK_DGRAM) as probe:
            probe.connect((str(address), 9))
            return ip_address(probe.getsockname()[0]) == address
    except OSError:
        return False


async def _open(addresses: list[Address], port: int) -> Dialled:
    from aiohappyeyeballs import start_connection

    sock = await start_connection(
        [
            (_family(a), socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (str(a), port))
            for a in addresses
        ],
        happy_eyeballs_delay=0.25,
    )
    try:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return Dialled(sock, address_of(sock.getpeername()[0]))
    except OSError:
        sock.close()
        raise
