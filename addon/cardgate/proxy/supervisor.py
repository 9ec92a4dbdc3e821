"""Several workers on one port, and the admin port in a process beside them.

The supervisor has no threads and no event loop, so it can fork a replacement safely at any time.
That one inherits the last good policy, whatever the file holds by then.
"""

import asyncio
import os
import select
import signal
import socket
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import uvloop

from cardgate.admin.board import Board
from cardgate.proxy.authority import Authority
from cardgate.proxy.ports import Ports
from cardgate.proxy.service import INTERVAL, Groundwork
from cardgate.proxy.settings import SetupError
from cardgate.proxy.worker import Worker, print_line, when_closed

_ADMIN = -1
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_MAX_REPORT = 1 << 22
_LOST = b"lost\n"


class Supervisor:
    def __init__(self, groundwork: Groundwork, authority: Authority, ports: Ports) -> None:
        self._groundwork, self._authority, self._ports = groundwork, authority, ports
        self._count = groundwork.settings.workers
        self._reports = [socket.socketpair() for _ in range(self._count)]
        self._ready_out, self._ready_in = os.pipe()
        self._lifeline_out, self._lifeline_in = os.pipe()
        """Only the supervisor can write to it, so it ends for the children when that dies."""
        self._children: dict[int, int] = {}
        self._started: dict[int, float] = {}
        self._stopping = False

    def run(self, on_ready: Callable[[], None]) -> None:
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)
        slots = [*range(self._count), *([_ADMIN] if self._ports.admin else [])]
        for slot in slots:
            self._fork(slot)
        waiting = len(slots)
        watch = self._groundwork.watch
        stdin = [0] if self._groundwork.settings.end_with_stdin else []
        while not self._stopping or any(slot != _ADMIN for slot in self._children.values()):
            readable, _, _ = select.select([self._ready_out, *stdin], [], [], INTERVAL)
            if 0 in readable:
                stdin = []
                self._on_signal(signal.SIGTERM, None)
            if self._ready_out in readable:
                os.read(self._ready_out, 1)
                if (waiting := waiting - 1) == 0:
                    on_ready()
            if self._reap() and waiting > 0 and not self._stopping:
                self._signal_children(signal.SIGKILL, admin=True)
                raise SetupError("a worker could not start.")
            if watch.is_due():
                watch.reload()
            for slot in set(slots) - set(self._children.values()):
                if not self._stopping and time.monotonic() - self._started[slot] > 1:
                    self._fork(slot)
        self._signal_children(signal.SIGKILL, admin=True)

    def _on_signal(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self._groundwork.watch.force()
        else:
            self._stopping = True
            for sock in self._ports.for_clients:
                sock.close()
        self._signal_children(number)

    def _signal_children(self, number: int, admin: bool = False) -> None:
        for pid, slot in list(self._children.items()):
            if admin or slot != _ADMIN:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

    def _reap(self) -> bool:
        """Whether any child has ended."""
        ended = False
        for pid, slot in list(self._children.items()):
            done, status = os.waitpid(pid, os.WNOHANG)
            if done:
                ended = True
                del self._children[pid]
                if not self._stopping:
                    code = os.waitstatus_to_exitcode(status)
                    print_line(f"process {pid} ended with status {code}, and is replaced")
                    if slot != _ADMIN:
                        with suppress(OSError):
                            self._reports[slot][0].send(b"\n" + _LOST, socket.MSG_DONTWAIT)
        return ended

    def _fork(self, slot: int) -> None:
        self._started[slot] = time.monotonic()
        # Until a child has handlers of its own, its signals wait.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        if pid := os.fork():
            self._children[pid] = slot
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
            return
        status = 1
        try:
            os.close(self._lifeline_in)
            work: Coroutine[Any, Any, None] = self._admin() if slot == _ADMIN else self._work(slot)
            uvloop.run(work)
            status = 0
        except SetupError as error:
            print_line(f"Error: {error}")
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    async def _work(self, slot: int) -> None:
        report = None
        if self._ports.admin:
            self._ports.admin.close()
            _, writer = await asyncio.open_connection(sock=self._reports[slot][0])

            def report(news: bytes) -> None:
                if writer.transport.get_write_buffer_size() < _MAX_REPORT:
                    writer.write(news)

        worker = Worker(self._groundwork, self._authority, report)
        when_closed(self._lifeline_out, worker.drain)

        def on_ready() -> None:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
            os.write(self._ready_in, b".")

        await worker.serve(self._ports, slot, on_ready)

    async def _admin(self) -> None:
        from cardgate.admin.server import serve

        ports, board = self._ports, Board(self._count)
        assert ports.admin
        for sock in ports.for_clients:
            sock.close()

        async def listen(slot: int) -> None:
            reader, _writer = await asyncio.open_connection(
                sock=self._reports[slot][1], limit=_MAX_REPORT
            )
            async for line in reader:
                if line == _LOST:
                    board.lost(slot)
                else:
                    board.absorb(slot, line)

        await serve(board, ports.admin, ports.admin_names, self._groundwork.settings.state_dir)
        when_closed(self._lifeline_out, partial(os._exit, 0))
        os.write(self._ready_in, b".")
        await asyncio.gather(*map(listen, range(self._count)))
