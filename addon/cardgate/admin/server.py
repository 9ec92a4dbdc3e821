"""The admin port's HTTP server. It only ever reads."""

import socket
from collections.abc import Collection
from pathlib import Path

from aiohttp import web

from cardgate.admin import metrics
from cardgate.admin.board import Board


async def serve(
    board: Board, sock: socket.socket, names: Collection[str], state_dir: Path
) -> web.AppRunner:
    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        trouble = board.trouble
        return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ready'}\n")

    async def scrape(_: web.Request) -> web.Response:
        headers = {"Content-Type": metrics.CONTENT_TYPE}
        return web.Response(body=metrics.exposition(board), headers=headers)

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", scrape)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    await web.SockSite(runner, sock).start()
    return runner
