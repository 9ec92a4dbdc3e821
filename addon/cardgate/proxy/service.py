"""A gate at work in one process: put together, kept up to date, and shut down."""

import asyncio
import ctypes
import gc
import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from cardgate.audit import AuditError, AuditLog
from cardgate.audit.keys import AuditKey, load_audit_key
from cardgate.dial import Dialer
from cardgate.discovery import Snapshots
from cardgate.gate import Gate, Observer
from cardgate.model.domain import domain_of
from cardgate.model.state import SNAPSHOTS
from cardgate.policy import Policy, PolicyError
from cardgate.proxy.console import Console
from cardgate.proxy.engine import Engine
from cardgate.proxy.reload import PolicyWatch
from cardgate.proxy.settings import Settings, SetupError

log = logging.getLogger(__name__)

INTERVAL = 0.25

# glibc keeps the TLS buffers of closed connections, so each burst would leave the process larger.
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


@dataclass(frozen=True, slots=True)
class Groundwork:
    """What can be read and checked before any worker starts."""

    settings: Settings
    watch: PolicyWatch
    dialer: Dialer
    audit_key: AuditKey

    @classmethod
    def lay(cls, settings: Settings) -> Self:
        try:
            return cls(
                settings,
                PolicyWatch(settings.policy),
                Dialer(settings.resolve, settings.upstream_proxy, settings.upstream_ca),
                load_audit_key(settings.state_dir, settings.audit_key),
            )
        except (PolicyError, ValueError) as error:
            raise SetupError(str(error)) from None


class Service:
    def __init__(
        self, groundwork: Groundwork, write: Callable[[str], object], *observers: Observer
    ) -> None:
        """Needs a running event loop. Raises SetupError."""
        settings, self._watch = groundwork.settings, groundwork.watch
        self.console = Console(write)
        self._audit = AuditLog(settings.audit_file, groundwork.audit_key, self.console.say)
        try:
            self._audit.start()
        except AuditError as error:
            raise SetupError(str(error)) from None
        self._snapshots = Snapshots.open(settings.state_dir / SNAPSHOTS, self.console.say)
        self.gate = Gate(self._watch.policy, groundwork.dialer, self._snapshots, self._audit)
        self.gate.observers += [self.console.observe, *observers]
        self.engine = Engine(self.gate)
        self._announce(self.gate.policy)
        # No call should wait for the suffix list to be read, for a thread that checks a large
        # card, or for the collector to walk all that was imported.
        domain_of("cardgate.example")
        sys.setswitchinterval(0.0005)
        gc.freeze()
        self._upkeep = [asyncio.create_task(work) for work in (self._time(), self._reload())]

    def hang_up(self) -> None:
        """What SIGHUP asks for."""
        self._audit.reopen()
        self._watch.force()

    def close(self) -> None:
        for task in self._upkeep:
            task.cancel()
        self.engine.cut()
        self._audit.close()
        self.console.close()

    async def _time(self) -> None:
        most = 0
        while True:
            await asyncio.sleep(2 * INTERVAL)
            self.engine.tick()
            count = len(self.engine.connections)
            most = max(most, count)
            if count < most / 2 and _malloc_trim:
                most = count
                _malloc_trim(0)

    async def _reload(self) -> None:
        while True:
            await asyncio.sleep(INTERVAL)
            if not self._watch.is_due():
                continue
            try:
                news = await asyncio.to_thread(self._watch.reload)
                if isinstance(news, Policy):
                    self.gate.use(news)
                if news:
                    self._announce(news)
            except Exception:
                log.exception("The policy could not be reloaded.")

    def _announce(self, news: Policy | PolicyError) -> None:
        policy, error = self.gate.policy, None if isinstance(news, Policy) else str(news)
        action = "rejected" if error else "loaded"
        record = {"source": policy.source, "policy_digest": policy.digest, "error": error}
        self.gate.note("policy", {"action": action, **record})
        for warning in () if error else policy.warnings:
            self.console.say(f"warning: {warning}")
