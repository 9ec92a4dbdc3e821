"""What a card declares, and what a call is aimed at."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from cardgate.model.endpoint import Endpoint

_VERSION = re.compile(r"([0-9]{1,4})\.([0-9]{1,4})(?:\.[0-9]{1,6})?")


class Binding(StrEnum):
    JSONRPC = "JSONRPC"
    HTTP_JSON = "HTTP+JSON"
    GRPC = "GRPC"


def major_minor(version: str) -> str | None:
    """`1.0` for `1.0.1`; None for text that is not a version (A2A 3.6)."""
    parts = _VERSION.fullmatch(version)
    return f"{int(parts[1])}.{int(parts[2])}" if parts else None


@dataclass(frozen=True, slots=True)
class Interface:
    endpoint: Endpoint
    binding: Binding
    version: str
    """Major.Minor."""
    tenant: str = ""
    bare: bool = False
    """Written as gRPC's `host:port`, which leaves open whether TLS is used."""


class Target(NamedTuple):
    """Where a call goes: its URL without the operation's own path, and its binding."""

    endpoint: Endpoint
    binding: Binding

    def declared_by(self, interface: Interface) -> bool:
        return self.extra_segments(interface) is not None

    def extra_segments(self, interface: Interface) -> tuple[str, ...] | None:
        """What the path holds beyond the interface's own, or None if it is another interface.

        HTTP+JSON may add a tenant, the `v1` of 0.3, or both. The Java SDK adds the tenant to a
        JSON-RPC URL too.
        """
        called, declared = self.endpoint, interface.endpoint
        if (
            self.binding is not interface.binding
            or (called.host, called.port) != (declared.host, declared.port)
            or (called.scheme != declared.scheme and not interface.bare)
        ):
            return None
        if self.binding is Binding.GRPC or called.path == declared.path:
            return ()
        if not called.path.startswith(declared.path + "/"):
            return None
        rest = called.path[len(declared.path) + 1 :]
        if interface.tenant and rest == interface.tenant:
            return (rest,)
        if self.binding is Binding.HTTP_JSON:
            segments = tuple(rest.split("/"))
            if all(segments) and segments[1:] in ((), ("v1",)):
                return segments
        return None
