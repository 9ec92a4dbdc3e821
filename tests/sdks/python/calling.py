"""What the clients of both Python SDKs share: the command line and the report."""

import asyncio
import json
import sys
from itertools import batched

import grpc
import httpx

WEBHOOK = "https://hooks.example/a2a"


def channels(interface_urls):
    """gRPC's bare host:port does not say whether to use TLS, so follow the other interfaces."""
    if any(url.startswith("https:") for url in interface_urls):
        return lambda url: grpc.aio.secure_channel(url, grpc.ssl_channel_credentials())
    return grpc.aio.insecure_channel


async def run_cases(run):
    async with httpx.AsyncClient(timeout=20) as http:
        for target, binding, mode in batched(sys.argv[1:], 3):
            try:
                report = {"result": await asyncio.wait_for(run(http, target, binding, mode), 20)}
            except Exception as error:
                report = {"error": type(error).__name__, "message": str(error)}
            print(json.dumps(report), flush=True)
