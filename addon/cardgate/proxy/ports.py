"""The ports that `cardgate run` listens on."""

import socket
from dataclasses import dataclass
from typing import Self

from cardgate.dial.dialer import cause
from cardgate.model.endpoint import is_loopback, join_authority, normal_host
from cardgate.policy import Policy
from cardgate.proxy.settings import Settings, SetupError

_BACKLOG = 4096


@dataclass(frozen=True, slots=True)
class Ports:
    """One socket for each worker on each proxy port. They outlive a worker, with their queues."""

    proxy: list[socket.socket]
    transparent: list[list[socket.socket]]
    admin: socket.socket | None
    admin_names: tuple[str, ...]

    @classmethod
    def bind(cls, settings: Settings, policy: Policy) -> Self:
        for flag, address in [
            ("--listen", settings.listen),
            *(("--transparent", address) for address in settings.transparent),
        ]:
            if not is_loopback(_split(flag, address)[0]) and not policy.clients:
                raise SetupError(
                    f"{flag} {address} is beyond loopback, and would be an open proxy. "
                    "Say who may use it under `clients` in the policy."
                )
        admin = settings.admin
        return cls(
            _bind("--listen", settings.listen, settings.workers),
            [_bind("--transparent", address, settings.workers) for address in settings.transparent],
            _bind("--admin", admin, 1)[0] if admin else None,
            (_split("--admin", admin)[0], socket.gethostname().lower()) if admin else (),
        )

    @property
    def for_clients(self) -> list[socket.socket]:
        return [sock for group in (self.proxy, *self.transparent) for sock in group]

    @property
    def addresses(self) -> set[tuple[str, int]]:
        return {sock.getsockname()[:2] for sock in (*self.for_clients, self.admin) if sock}


def address_of_socket(sock: socket.socket) -> str:
    return join_authority(*sock.getsockname()[:2])


def _split(flag: str, address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    try:
        if 0 <= int(port) < 65536:
            return normal_host(host), int(port)
    except ValueError:
        pass
    raise SetupError(f"{flag} takes HOST:PORT, such as 127.0.0.1:8080, not {address!r}.")


def _bind(flag: str, address: str, count: int) -> list[socket.socket]:
    host, port = _split(flag, address)

    def listen(shared: bool) -> socket.socket:
        sock = socket.create_server(
            (host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            backlog=_BACKLOG,
            reuse_port=shared,
        )
        sock.setblocking(False)
        return sock

    try:
        # Alone at first: SO_REUSEPORT would let us share a port with another proxy, unnoticed.
        alone = listen(False)
        if count == 1:
            return [alone]
        port = alone.getsockname()[1]
        alone.close()
        return [listen(True) for _ in range(count)]
    except OSError as error:
        raise SetupError(f"cannot listen on {address} ({flag}): {cause(error)}.") from None
