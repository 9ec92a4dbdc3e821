"""One process that accepts clients and serves them until it is told to stop."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from mitmproxy import platform

from cardgate.admin.activity import Activity
from cardgate.dial.dialer import cause
from cardgate.gate import Peer
from cardgate.model.endpoint import normal_host
from cardgate.proxy.authority import Authority
from cardgate.proxy.internals import Mitm
from cardgate.proxy.ports import Ports
from cardgate.proxy.relay import Door
from cardgate.proxy.service import INTERVAL, Groundwork, Service

log = logging.getLogger(__name__)


def print_line(text: str) -> None:
    """In one write, so that the lines of several workers do not mix."""
    data = memoryview(text.encode(errors="backslashreplace") + b"\n")
    while data:
        data = data[os.write(2, data) :]


def when_closed(pipe: int, action: Callable[[], object]) -> None:
    """For a pipe that nobody writes to: its end tells that the process which held it is gone."""
    loop = asyncio.get_running_loop()

    def closed() -> None:
        loop.remove_reader(pipe)
        action()

    loop.add_reader(pipe, closed)


class _ToConsole(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        self._say(self.format(record))


class Worker:
    def __init__(
        self, groundwork: Groundwork, authority: Authority, report: Callable[[bytes], None] | None
    ) -> None:
        """`report` takes what the admin port shows. Raises SetupError."""
        self._report = report
        self._activity = Activity()
        observers = [self._activity.observe] if report else []
        self._service = service = Service(groundwork, print_line, *observers)
        logging.getLogger().addHandler(_ToConsole(service.console.say))
        # Its warnings repeat ours, and can quote a client's bytes.
        logging.getLogger("mitmproxy").setLevel(logging.ERROR)
        self._engine = service.engine
        mitm = Mitm.embedded(service.engine, authority)
        door = Door(service.engine, mitm, authority)
        self._enter = door.enter if groundwork.settings.relay else mitm.accept
        self._stopping = asyncio.Event()
        self._interrupted = 0.0

    def drain(self) -> None:
        self._stopping.set()

    def _interrupt(self) -> None:
        """Ctrl-C drains, and a later one does not wait. Workers get each twice, a moment apart."""
        self._interrupted = self._interrupted or monotonic()
        if monotonic() - self._interrupted > INTERVAL:
            self._engine.cut()
        self.drain()

    async def serve(self, ports: Ports, index: int, on_ready: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._service.hang_up)
        loop.add_signal_handler(signal.SIGTERM, self.drain)
        loop.add_signal_handler(signal.SIGINT, self._interrupt)
        listeners = {ports.proxy[index]: False} | {t[index]: True for t in ports.transparent}
        for sock in ports.for_clients:
            if sock in listeners:
                loop.add_reader(sock.fileno(), self._accept, sock, listeners[sock])
            else:
                sock.close()
        reporter = asyncio.create_task(self._keep_reporting())
        await asyncio.sleep(0)
        on_ready()

        await self._stopping.wait()
        for sock, transparent in listeners.items():
            while self._accept(sock, transparent):
                pass
            loop.remove_reader(sock.fileno())
            sock.close()
        await self._engine.drain()
        reporter.cancel()
        await self._service.gate.directory.close()
        self._service.close()

    def _accept(self, listener: socket.socket, transparent: bool) -> bool:
        try:
            sock, address = listener.accept()
        except (BlockingIOError, ConnectionError):
            return False
        except OSError as error:
            # Out of descriptors. The listener stays readable, so look away for a moment.
            log.warning("Cannot accept a connection: %s.", cause(error))
            loop, number = asyncio.get_running_loop(), listener.fileno()
            loop.remove_reader(number)
            loop.call_later(1, self._listen_again, listener, transparent)
            return False
        self._engine.spawn(self._admit(sock, address[0], transparent))
        return True

    def _listen_again(self, listener: socket.socket, transparent: bool) -> None:
        if not self._stopping.is_set():
            loop = asyncio.get_running_loop()
            loop.add_reader(listener.fileno(), self._accept, listener, transparent)

    async def _admit(self, sock: socket.socket, address: str, transparent: bool) -> None:
        try:
            sock.setblocking(False)
            peer = Peer(address)
            if transparent:
                assert platform.original_addr
                host, port = platform.original_addr(sock)
                peer = Peer(address, (normal_host(host), port), transparent=True)
            await self._enter(sock, peer)
        except Exception as error:
            with suppress(OSError):
                sock.close()
            if not isinstance(error, OSError):
                log.exception("A connection is closed after a fault in the proxy.")

    async def _keep_reporting(self) -> None:
        gate = self._service.gate
        while self._report:
            hits, misses = gate.cache_hits, gate.cache_misses
            gate.cache_hits = gate.cache_misses = 0
            self._report(
                self._activity.drain(
                    ready=gate.audit.writable and not self._stopping.is_set(),
                    writable=gate.audit.writable,
                    cache_hits=hits,
                    cache_misses=misses,
                    open_calls=gate.in_flight,
                )
            )
            await asyncio.sleep(INTERVAL)
