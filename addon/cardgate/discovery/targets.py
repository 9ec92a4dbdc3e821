"""Looking a call's target up among many interfaces."""

from collections.abc import Iterable, Iterator
from itertools import islice

from cardgate.discovery import limits
from cardgate.discovery.bounded import Bounded
from cardgate.model.endpoint import Endpoint
from cardgate.model.interface import Binding, Interface, Target

_ENTRY = 64
_GRPC, _JSONRPC = Binding.GRPC, Binding.JSONRPC


class Targets[V]:
    """A value for each interface. Finds what `Target.declared_by` would, in a few lookups.

    Letter case makes no difference here, as it makes none to Express: `/RPC` reaches `/rpc`.
    """

    def __init__(self, by_tenant: bool = False) -> None:
        self._by_tenant = by_tenant
        self._values = Bounded[Target | tuple[Target, str], V](
            limits.MAX_TARGETS, limits.MAX_TARGET_MEMORY
        )

    def add(self, interfaces: Iterable[Interface], value: V, size: int = 0) -> None:
        for interface in islice(interfaces, limits.MAX_TARGETS_PER_CARD):
            endpoint, tenant = interface.endpoint, interface.tenant
            weight = _ENTRY + size + len(endpoint.host) + len(endpoint.path) + len(tenant)
            for target in _spellings(interface):
                self._values.put(target, value, weight)
                if self._by_tenant:
                    self._values.put((target, tenant), value, weight)

    def get(self, target: Target, tenant: str | None = None) -> V | None:
        """Among interfaces that share a URL, an index `by_tenant` prefers `tenant`'s."""
        endpoint, binding = target
        get = self._values.get
        path = "" if binding is _GRPC else endpoint.path.lower()
        if path != endpoint.path:
            target = Target(endpoint.at(path), binding)
        value = (tenant is not None and get((target, tenant))) or get(target)
        if value or binding is _JSONRPC or binding is _GRPC:
            return value
        parent, _, last = path.rpartition("/")
        if last and not (value := get(Target(endpoint.at(parent), binding))) and last == "v1":
            parent, _, last = parent.rpartition("/")
            return get(Target(endpoint.at(parent), binding)) if last else None
        return value


def _spellings(interface: Interface) -> Iterator[Target]:
    scheme, host, port, path = interface.endpoint
    paths = [path, f"{path}/{interface.tenant}"] if interface.tenant else [path]
    for each_scheme in ("https", "http") if interface.bare else (scheme,):
        for each_path in [""] if interface.binding is _GRPC else paths:
            yield Target(Endpoint(each_scheme, host, port, each_path.lower()), interface.binding)
