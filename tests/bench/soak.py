"""Whether memory stays flat and descriptors come back: `python -m tests.bench.soak`.

The warm-up meets every host and runs one lap. Each lap holds all the streams open while it makes
its share of the calls, over old and new connections and one gRPC channel that is never closed.
"""

import asyncio
import itertools
import time
from dataclasses import dataclass, replace
from functools import partial

import click

from tests.bench.cases import CONNECTIONS, grpc_client, sdk_client, visit
from tests.bench.client import Client
from tests.bench.measure import checked, in_parallel, open_streams, run
from tests.bench.traffic import KB, MB

MAX_GROWTH = 8 * MB
"""From the end of the warm-up to the end of the last lap. Over 200,000 calls, 42 bytes each."""
_QUIET_WITHIN = 30


@dataclass(frozen=True)
class Size:
    calls: int
    hosts: int
    streams: int
    laps: int = 4


SIZES = {"cardgate": Size(200_000, 10_000, 1000), "no-relay": Size(20_000, 1000, 250)}

_MIX = [
    *[Client.json_rpc] * 20,
    *[Client.rest] * 10,
    *[Client.completion] * 4,
    partial(Client.json_rpc, size=64 * KB),
    partial(Client.stream, events=3, pause=0),
]


@dataclass(frozen=True)
class Checkpoint:
    label: str
    memory: int
    descriptors: int


async def _lap(running, channel, size, number):
    """Returns the checkpoint at which all the streams were open."""
    route = running.route
    streams = await open_streams(route, size.streams)
    goal = route.tally["calls"] + size.calls // size.laps

    async def keep(step):
        while route.tally["calls"] < goal:
            await step()

    async def mixed(client, steps):
        await keep(lambda: next(steps)(client))
        client.close()

    # A different sample of the known hosts in each lap.
    hosts = range(number, size.hosts, 10 * size.laps)
    await asyncio.gather(
        *[mixed(await sdk_client(route), itertools.cycle(_MIX)) for _ in range(CONNECTIONS - 1)],
        mixed(await sdk_client(route, "tampered"), itertools.repeat(Client.json_rpc)),
        *(keep(channel.grpc) for _ in range(2)),
        in_parallel(lambda n: visit(route, f"new-{n}"), hosts, 4),
    )
    busy = Checkpoint("streams open", running.memory(), running.descriptors())
    for client in streams:
        client.close()
    return busy


async def _at_rest(running, label, descriptors):
    """Waits for the proxy to close its side, until it has no more than `descriptors`."""
    deadline = time.monotonic() + _QUIET_WITHIN
    while running.descriptors() > descriptors and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    return Checkpoint(label, running.memory(), running.descriptors())


def faults(idle, warm, last):
    if last.memory - warm.memory > MAX_GROWTH:
        yield f"memory grew by {(last.memory - warm.memory) / MB:.1f} MiB after the warm-up"
    if last.descriptors > idle.descriptors:
        yield f"{last.descriptors - idle.descriptors} descriptors were never closed"


async def soak(name, site, size, say):
    """Returns what is wrong."""
    async with checked([name], site, patience=3600) as subjects:
        running, start = subjects[name], time.monotonic()
        route = running.route

        def show(point):
            say(
                f"| {name} | {point.label} | {time.monotonic() - start:.0f} "
                f"| {route.tally['calls']:,} | {point.memory / MB:.1f} | {point.descriptors} |"
            )
            return point

        # What the proxy opens once, and the channel's two sockets, belong to the idle count.
        channel = await grpc_client(route)
        await channel.grpc()
        await asyncio.sleep(0.3)
        idle = show(Checkpoint("idle", running.memory(), running.descriptors()))
        for half in (range(0, size.hosts, 2), range(1, size.hosts, 2)):
            await in_parallel(lambda n: visit(route, f"new-{n}"), half)
            met = size.hosts if half.start else len(half)
            show(await _at_rest(running, f"{met:,} hosts met", idle.descriptors))
        rests = []
        for number in range(size.laps + 1):
            show(await _lap(running, channel, size, number))
            label = f"lap {number}" if number else "warm"
            rests.append(show(await _at_rest(running, label, idle.descriptors)))
        channel.close()
    return [f"{name}: {fault}" for fault in faults(idle, rests[0], rests[-1])]


@click.command()
@click.option("--subject", type=click.Choice(list(SIZES)), help="Only this one.")
@click.option("--calls", type=click.IntRange(100), help="After the warm-up.")
@click.option("--hosts", type=click.IntRange(2))
@click.option("--streams", type=click.IntRange(1))
@click.option("--laps", type=click.IntRange(1))
def main(subject, **changes):
    """Soak the relay, and then mitmproxy's path with a smaller load. Exit 1 on a leak."""
    changes = {name: value for name, value in changes.items() if value}
    click.echo("| Subject | Checkpoint | Seconds | Calls | RSS, MiB | Descriptors |")
    click.echo("|---|---|--:|--:|--:|--:|")
    found = []
    for name in [subject] if subject else SIZES:
        found += run(partial(soak, name, size=replace(SIZES[name], **changes), say=click.echo))
    if found:
        raise click.ClickException("; ".join(found))
    click.echo("\nMemory is flat, and no descriptor leaked.")


if __name__ == "__main__":
    main()
