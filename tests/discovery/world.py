"""Scriptable sites on loopback, a clock that tests turn, and a directory that looks at them."""

import asyncio
import inspect
import json
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from cardgate.dial import Dialer, DialError, Dialled, Forbidden, Reach
from cardgate.discovery import Copy, Directory, Query, Snapshots
from cardgate.model.endpoint import Endpoint
from cardgate.model.interface import Binding, Target
from cardgate.policy import load_policy
from tests.e2e.harness.cards import KEY, build_card, interface

CARD = "/.well-known/agent-card.json"
OLDER = "/.well-known/agent.json"
KEYS = "/keys.json"
HOST = "agent.one.test"
RESOLVE = "*.test=127.0.0.1"


def reply(body=b"", status=200, **headers):
    """The bytes of an answer. `cache_control="x"` stands for a header; a dict body for JSON."""
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    headers = {"content_type": "application/json", "content_length": len(body)} | headers
    lines = [f"{k.replace('_', '-')}: {v}\r\n" for k, v in headers.items() if v is not None]
    return f"HTTP/1.1 {status} X\r\n{''.join(lines)}\r\n".encode() + body


def codes(result):
    return sorted({finding.code.value for finding in result.findings})


def message(result, code):
    return next(finding.message for finding in result.findings if finding.code == code)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def hang(request):
    await request.reader.read()


class Request(NamedTuple):
    target: str
    headers: dict
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class Site:
    """A route is the bytes of an answer, or a function from a request to them."""

    def __init__(self, host, scheme):
        self.host, self.scheme = host, scheme
        self.routes = {KEYS: reply(KEY.jwks)}
        self.otherwise = reply(status=404)
        self.requests = []
        self.connections = set()

    async def start(self, tls):
        self.server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls, backlog=512)
        self.port = self.server.sockets[0].getsockname()[1]
        self.origin = f"{self.scheme}://{self.host}:{self.port}"

    async def stop(self):
        self.server.close()
        for task in self.connections:
            task.cancel()
        await asyncio.gather(*self.connections, return_exceptions=True)

    def card(self, *interfaces, signer=KEY, **changes):
        """An interface may be given as the path of a JSON-RPC one."""
        interfaces = [
            interface(self.origin + i) if isinstance(i, str) else i for i in interfaces or ["/rpc"]
        ]
        card = build_card(*interfaces, **changes)
        return signer.sign(card, self.origin + KEYS) if signer else card

    def publish(self, *interfaces, at=CARD, headers=None, **changes):
        card = self.card(*interfaces, **changes)
        self.routes[at] = reply(card, **headers or {})
        return card

    def asked(self, path=CARD):
        return [request for request in self.requests if request.target == path]

    async def _serve(self, reader, writer):
        self.connections.add(task := asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (x.split(": ", 1) for x in lines)}
            request = Request(first.split()[1], headers, reader, writer)
            self.requests.append(request)
            answer = self.routes.get(request.target, self.otherwise)
            answer = answer(request) if callable(answer) else answer
            writer.write((await answer if inspect.isawaitable(answer) else answer) or b"")
            writer.close()
            await writer.wait_closed()
        writer.transport.abort()
        self.connections.discard(task)


class FencedDialer(Dialer):
    """Connects to the test's own sites only, even for a candidate on a default port."""

    def __init__(self, ca, upstream_proxy=None):
        super().__init__([RESOLVE], upstream_proxy, ca.file)
        self.ports = {}
        self.pretended = {}
        """The address that a host is said to have. Nothing is dialled there."""

    async def connect(self, host, port, reach, *, tunnel=True):
        if port not in self.ports:
            raise DialError(f"cannot reach {host}:{port}: connection refused")
        if host not in self.pretended:
            return await super().connect(host, self.ports[port], reach, tunnel=tunnel)
        address = ip_address(self.pretended[host])
        if reason := reach.forbids(host, address):
            raise Forbidden(reason)
        sock, _ = await super().connect(host, self.ports[port], Reach(reach.policy))
        return Dialled(sock, address)


class World:
    def __init__(self, folder, ca):
        self.folder, self.ca = folder, ca
        self.now = 1_800_000_000.0
        self.dialer = FencedDialer(ca)
        self.policy = load_policy("default")
        self.sites, self.records, self.warnings = [], [], []
        self.store = folder / "snapshots.db"
        self.directory = self.new_directory()

    def new_directory(self):
        snapshots = Snapshots.open(self.store, self.warnings.append)
        return Directory(self.policy, self.dialer, snapshots, self.records.append, lambda: self.now)

    async def restart(self):
        await self.directory.close()
        self.directory = self.new_directory()

    async def close(self):
        await self.directory.close()
        for site in self.sites:
            await site.stop()

    async def site(self, host=HOST, scheme="https", certified_as=None):
        site = Site(host, scheme)
        tls = self.ca.server_context(certified_as or host, alpn=["http/1.1"])
        await site.start(tls if scheme == "https" else None)
        self.dialer.ports[site.port] = site.port
        self.sites.append(site)
        return site

    def write(self, name, content):
        path = self.folder / name
        path.write_text(json.dumps(content))
        return str(path)

    def use(self, **policy):
        self.policy = load_policy(self.write("policy.yaml", policy))
        self.directory.use(self.policy)

    def rule(self, match=HOST, **settings):
        self.use(agents=[{"match": match, **settings}])

    def query(self, url, binding="JSONRPC", remote=False, **more):
        endpoint = Endpoint.parse(url.origin + "/rpc" if isinstance(url, Site) else url)
        rule = self.policy.rule_for(endpoint)
        return Query(Target(endpoint, Binding(binding)), rule, remote, **more)

    async def find(self, *where, **more):
        return await self.directory.find(self.query(*where, **more))

    async def review(self, url, card, versionless=False, extended_for=None, remote=False):
        body = json.dumps(card).encode() if isinstance(card, dict) else card
        copy = Copy(Endpoint.parse(url), body, remote, versionless, extended_for)
        return await self.directory.review(copy)

    def knows(self, url, binding="JSONRPC"):
        return self.directory.knows(Target(Endpoint.parse(url), Binding(binding)))

    def snapshots(self):
        return Snapshots.read(self.store)
