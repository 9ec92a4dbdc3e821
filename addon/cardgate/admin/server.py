"""The admin port's HTTP server. It only ever reads."""

import asyncio
import logging
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from cardgate.admin import metrics, page
from cardgate.admin.board import Board
from cardgate.discovery import Snapshots
from cardgate.model.endpoint import address_of, normal_host, split_authority
from cardgate.model.state import SNAPSHOTS

MAX_WAITING_PAGES = 8

_HEADERS = {
    "Content-Security-Policy": page.CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "cardgate",
}

# Bytes that are not HTTP get their 400; they are no reason for a traceback on the console.
_LOGGER = logging.getLogger(__name__)
_LOGGER.addFilter(lambda r: not (r.exc_info and isinstance(r.exc_info[1], HttpProcessingError)))


def is_own_host(header: str, names: Collection[str]) -> bool:
    """A web page can point a name of its own at this port and read the answer (DNS rebinding).

    It cannot do that with an address, or with a name that the operator chose.
    """
    try:
        host, _ = split_authority(header)
    except ValueError:
        return False
    return host == "localhost" or address_of(host) is not None or host in names


class _Admin:
    def __init__(self, board: Board, names: Collection[str], state_dir: Path) -> None:
        self._board = board
        self._names: set[str] = set()
        for name in names:
            with suppress(ValueError):
                self._names.add(normal_host(name))
        self._store = Snapshots.read(state_dir / SNAPSHOTS)
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(self, _: web.Request) -> web.Response:
        trouble = self._board.trouble
        return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ready'}\n")

    async def scrape(self, _: web.Request) -> web.Response:
        headers = {"Content-Type": metrics.CONTENT_TYPE}
        return web.Response(body=metrics.exposition(self._board), headers=headers)

    async def status(self, request: web.Request) -> web.Response:
        seen = page.glance(self._board)
        return await self._page(request, lambda: (200, page.status_page(seen, self._store)))

    async def card(self, request: web.Request) -> web.Response:
        url = request.query.get("url", "").encode(errors="replace").decode()
        return await self._page(request, lambda: page.card_page(url, self._store))

    async def _page(
        self, request: web.Request, render: Callable[[], tuple[int, str]]
    ) -> web.Response:
        """One at a time and in a thread, so that pages never hold up a probe."""
        if not is_own_host(request.headers.get("Host", ""), self._names):
            text = "Ask for the status page by IP address, localhost or the host in --admin.\n"
            return web.Response(status=421, text=text)
        if self._waiting >= MAX_WAITING_PAGES:
            return web.Response(status=503, text="Busy.\n", headers={"Retry-After": "1"})
        self._waiting += 1
        try:
            async with self._turn:
                status, html = await asyncio.to_thread(render)
        finally:
            self._waiting -= 1
        return web.Response(status=status, text=html, content_type="text/html")


async def _harden(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def serve(
    board: Board, sock: socket.socket, names: Collection[str], state_dir: Path
) -> web.AppRunner:
    """Answer on `sock` until `cleanup()`. Probes and scrapes may come by any host name."""
    admin = _Admin(board, names, state_dir)
    app = web.Application()
    app.on_response_prepare.append(_harden)
    app.router.add_get("/healthz", admin.health)
    app.router.add_get("/readyz", admin.readiness)
    app.router.add_get("/metrics", admin.scrape)
    app.router.add_get("/", admin.status)
    app.router.add_get("/card", admin.card)
    runner = web.AppRunner(
        app, access_log=None, logger=_LOGGER, shutdown_timeout=1, keepalive_timeout=75
    )
    await runner.setup()
    await web.SockSite(runner, sock).start()
    return runner
