"""cardgate inside stock mitmdump, mitmweb or mitmproxy."""

import logging
import os
import sys
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

from mitmproxy import ctx, exceptions
from mitmproxy.addonmanager import Loader

from cardgate.model.state import default_state_dir
from cardgate.proxy.internals import Mitm
from cardgate.proxy.service import Groundwork, Service
from cardgate.proxy.settings import Settings, SetupError

log = logging.getLogger("cardgate")

_UNSAFE = {
    "emudhra": "it signs with a leaked public CA's key, and cardgate signs only with your own",
    "emudhra_old": "it signs with a leaked public CA's key, and cardgate signs only with your own",
}
_IGNORED = {
    "ssl_insecure": "certificates are always checked; use ssl_verify_upstream_trusted_ca",
    "ssl_verify_upstream_trusted_confdir": "use ssl_verify_upstream_trusted_ca",
    "client_certs": "use client_cert in the agent's rule",
    "ignore_hosts": "use other_traffic.passthrough",
    "allow_hosts": "use other_traffic.passthrough",
    "tcp_hosts": "use other_traffic.passthrough",
}


def halt(reason: object) -> NoReturn:
    """mitmproxy carries on after a script fails, as an open proxy."""
    print(f"cardgate cannot start, so mitmproxy stops: {reason}", file=sys.stderr, flush=True)
    os._exit(1)


def install() -> None:
    """Join mitmproxy's own addons, which stay when a script is reloaded, broken or deleted."""
    if ctx.master.addons.get(Cardgate.name) is None:
        addon = Cardgate()
        ctx.master.addons.add(addon)
        addon.start()


class Cardgate:
    name = "cardgate"
    _service: Service | None = None

    def load(self, loader: Loader) -> None:
        state_dir = str(default_state_dir())
        loader.add_option("cardgate_policy", str, "default", "A preset's name or a policy file.")
        loader.add_option("cardgate_state_dir", str, state_dir, "For keys, snapshots and the log.")
        loader.add_option("cardgate_audit", str, "", "The audit log's file, or - for stdout.")
        loader.add_option("cardgate_resolve", Sequence[str], [], "NAME=IP, to dial a name there.")

    def start(self) -> None:
        options = ctx.options
        try:
            _check_options(options.keys())
            upstream_ca = options.ssl_verify_upstream_trusted_ca
            settings = Settings(
                options.cardgate_policy,
                Path(options.cardgate_state_dir).expanduser(),
                audit=options.cardgate_audit or None,
                upstream_proxy=_parent(options),
                upstream_ca=Path(upstream_ca).expanduser() if upstream_ca else None,
                resolve=tuple(options.cardgate_resolve),
            )
            self._service = Service(Groundwork.lay(settings), log.info)
        except (SetupError, exceptions.OptionsError) as error:
            halt(error)
        Mitm(self._service.engine, ctx.master).take_over()
        ctx.master.addons.get("proxyserver").servers.changed.connect(self._learn_ports)
        self._learn_ports()

    def _learn_ports(self) -> None:
        ports = {address[:2] for address in ctx.master.addons.get("proxyserver").listen_addrs()}
        if "web_port" in ctx.options:
            ports.add(("0.0.0.0", ctx.options.web_port))
        if self._service:
            self._service.gate.dialer.own_ports = ports

    def configure(self, updated: set[str]) -> None:
        if self._service and any(name.startswith("cardgate_") for name in updated):
            raise exceptions.OptionsError("cardgate's options are read at start. Restart it.")
        _check_options(updated)

    def server_connect(self, data: Any) -> None:
        """The gate's own connections never come here. A replayed flow's would."""
        data.server.error = "cardgate has not checked this request. Send it through the proxy."

    def done(self) -> None:
        if service := self._service:
            self._service = None
            service.close()


def _check_options(updated: Container[str]) -> None:
    for name, reason in _UNSAFE.items():
        if getattr(ctx.options, name, False):
            raise exceptions.OptionsError(f"cardgate does not run with {name}: {reason}.")
    for name, advice in _IGNORED.items():
        if name in updated and getattr(ctx.options, name):
            log.warning("With cardgate, %s has no effect: %s.", name, advice)
    _parent(ctx.options)


def _parent(options: Any) -> str | None:
    try:
        url = Mitm.parent_of(options.mode)
    except ValueError as error:
        raise exceptions.OptionsError(f"with cardgate, {error}.") from None
    if url and options.upstream_auth:
        return f"http://{quote(options.upstream_auth, safe=':')}@{url.removeprefix('http://')}"
    return url
