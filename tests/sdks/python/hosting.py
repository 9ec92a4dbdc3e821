"""What the servers of both Python SDKs share: sockets, TLS and the life of the process."""

import asyncio
import json
import os
import socket
import sys
from pathlib import Path

import grpc
import uvicorn

HEADER = {"alg": "ES256", "kid": "test-key", "typ": "JOSE"}


def report(value):
    print(json.dumps(value), flush=True)


async def _start(settings, build):
    bind, tls = settings.get("bind", "127.0.0.1"), settings.get("tls")
    family = socket.AF_INET6 if ":" in bind else socket.AF_INET
    listener = socket.create_server((bind, settings.get("port", 0)), family=family)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    rpc_server = grpc.aio.server()
    address = f"{f'[{bind}]' if ':' in bind else bind}:{settings.get('grpc_port', 0)}"
    if tls:
        pem = Path(tls).read_bytes()
        port = rpc_server.add_secure_port(address, grpc.ssl_server_credentials([(pem, pem)]))
    else:
        port = rpc_server.add_insecure_port(address)
    urls = {
        "url": f"{'https' if tls else 'http'}://{settings['host']}:{listener.getsockname()[1]}",
        "grpc": f"{settings['host']}:{port}",
    }
    app = build(settings | urls, rpc_server)
    await rpc_server.start()
    server = uvicorn.Server(uvicorn.Config(app, ssl_certfile=tls, log_level="error"))
    return urls, rpc_server, asyncio.create_task(server.serve([listener]))


async def host(build):
    """`build(settings, rpc_server)` adds an agent's gRPC service and returns its ASGI app."""
    running = [await _start(settings, build) for settings in json.loads(sys.argv[1])]
    report([urls for urls, *_ in running])
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)
