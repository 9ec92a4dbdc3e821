"""The loads. Each is a way to open a client, and a step that the client repeats."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests.bench.client import Channel, Client
from tests.bench.subjects import SQUID_HOSTS, crowd_member
from tests.bench.traffic import KB, MB

CONNECTIONS = 32
GATES = ("cardgate", "no-relay", "addon")
EVERYONE = ("mitmdump", *GATES, "squid")
_EVENTS, _PAUSE = 40, 0.01


async def sdk_client(route, name="agent"):
    client = await Client(route, name).connect()
    await client.fetch_card()
    return client


async def grpc_client(route):
    return await (await sdk_client(route)).connect(Channel)


async def _model_client(route):
    return await Client(route, "models").connect()


def _kept_alive(opener, method, *args, **named):
    async def prepare(route, _index, _plan):
        client = await opener(route)
        return client, partial(method, client, *args, **named)

    return prepare


async def _reconnecting(route, _index, _plan):
    client = await sdk_client(route)

    async def step():
        await client.connect()
        await client.json_rpc()
        client.close()

    return client, step


async def visit(route, name):
    client = await sdk_client(route, name)
    await client.json_rpc()
    client.close()


async def _meeting(route, _index, _plan):
    async def step():
        route.tally["hosts"] += 1
        assert route.tally["hosts"] < SQUID_HOSTS, "the run is too long for Squid's hosts file"
        await visit(route, f"new-{route.tally['hosts']}")

    return await sdk_client(route), step


async def _crowd(route, index, plan, busy=None):
    """Calls each agent of its host once, to cache it. Then `busy` of them, or all, at random."""
    host = f"host-{index}"
    paths = [path for name, path in map(crowd_member, range(plan.agents)) if name == host]
    client = await sdk_client(route, host)
    for path in paths:
        await client.json_rpc(path=path)
    order = itertools.cycle(random.Random(index).sample(paths, busy or len(paths)))
    return client, lambda: client.json_rpc(path=next(order))


@dataclass(frozen=True)
class Case:
    title: str
    prepare: Callable
    """From a route, a connection's number and the plan: a client, and its step."""
    subjects: tuple[str, ...] = EVERYONE
    """The first is the yardstick."""
    connections: int = CONNECTIONS
    units: int = 1
    """How many calls or events one step counts for."""
    streaming: bool = False
    """Whether bare mitmdump is told to stream."""
    timed: Callable | None = None
    """A `prepare` for measuring latency, where the step itself has pauses."""
    special: tuple[str, Callable] | None = None
    """A subject, and the `prepare` that it gets instead."""


def _calls(key, title, opener, method, subjects=EVERYONE):
    sizes = {"1k": ("1 KB", KB, CONNECTIONS), "64k": ("64 KB", 64 * KB, CONNECTIONS)}
    # 32 of these at once would pass the limit on what one process holds for inspection.
    sizes["8m"] = ("8 MB", 8 * MB, 4)
    return {
        f"{key}-{suffix}": Case(
            f"{title}, {label}", _kept_alive(opener, method, size), subjects, connections
        )
        for suffix, (label, size, connections) in sizes.items()
    }


def _events(title, opener, method):
    return Case(
        title,
        _kept_alive(opener, method, _EVENTS, _PAUSE),
        units=_EVENTS,
        streaming=True,
        timed=_kept_alive(opener, method, 1, 0),
    )


_plain = _kept_alive(sdk_client, Client.json_rpc)

CASES = {
    **_calls("jsonrpc", "JSON-RPC", sdk_client, Client.json_rpc),
    **_calls("rest", "HTTP+JSON", sdk_client, Client.rest),
    **_calls("grpc", "gRPC", grpc_client, Client.grpc, ("mitmdump", "cardgate", "addon")),
    "connect": Case("New connection for each call", _reconnecting),
    "sse": _events("SSE, for each event", sdk_client, Client.stream),
    "first-contact": Case("First contact", _meeting),
    "refusal": Case(
        "Refusal (mitmdump forwards it)",
        _kept_alive(partial(sdk_client, name="tampered"), Client.json_rpc),
        ("mitmdump", *GATES),
    ),
    "model": Case("Model API, 4 KB", _kept_alive(_model_client, Client.completion)),
    "model-stream": _events("Model API, for each token", _model_client, Client.completion),
    "download": Case(
        "Download, 16 MB",
        _kept_alive(_model_client, Client.download),
        connections=4,
        streaming=True,
    ),
    "rules": Case(
        "1,000 rules, {agents:,} agents cached, one called on each connection",
        _plain,
        ("cardgate", "1000-rules"),
        special=("1000-rules", partial(_crowd, busy=1)),
    ),
    "rules-spread": Case(
        "1,000 rules, {agents:,} agents cached, all called in turn",
        _plain,
        ("cardgate", "1000-rules"),
        special=("1000-rules", _crowd),
    ),
    "workers": Case("1 and 2 workers", _plain, ("cardgate", "2-workers")),
}
