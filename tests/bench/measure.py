"""Puts a load on several subjects in turn, and takes their figures."""

import asyncio
import itertools
import resource
import signal
import statistics
import tempfile
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter

import click
import uvloop

from tests.bench import agent
from tests.bench.cases import CONNECTIONS, sdk_client, visit
from tests.bench.client import BrokenRun, Client, Route, expect
from tests.bench.subjects import started

_SETTLE = 0.06
"""Seconds for what a proxy puts off, such as its console, to be charged to the round."""


@dataclass(frozen=True)
class Plan:
    rounds: int
    seconds: float
    agents: int
    streams: int


@dataclass
class Figures:
    """`cpu` and `rate` have a value for each round."""

    cpu: list[float] = field(default_factory=list)
    rate: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    memory: int = 0
    hang_ups: int = 0


@contextmanager
def agents():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    with tempfile.TemporaryDirectory(prefix="bench-") as name, agent.serving(Path(name)) as site:
        yield site


def run(job):
    """What `job` gives for a running agent. SIGTERM, like Ctrl-C, stops every process first."""
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with agents() as site:
            return uvloop.run(job(site))
    except BrokenRun as error:
        raise click.ClickException(f"the run is void: {error}") from None


async def _received(site):
    client = await Client(Route(site.port, site.ca_file), "agent").connect()
    count = int(await client.get(agent.COUNT_PATH))
    client.close()
    return count


@asynccontextmanager
async def checked(names, site, streaming=False, patience=900):
    """Started subjects. Afterwards the agent must have had each allowed call, and no other."""
    before = await _received(site)
    with started(names, site, streaming) as subjects:
        async with asyncio.timeout(patience):
            yield subjects
        await asyncio.sleep(_SETTLE)  # Lets the clients' connections close.
    allowed = sum(running.route.tally["arrived"] for running in subjects.values())
    arrived = await _received(site) - before
    expect(arrived == allowed, f"{allowed} requests at the agent", arrived)


async def in_parallel(job, items, width=CONNECTIONS):
    items, results = iter(items), []

    async def work():
        for item in items:
            results.append(await job(item))

    await asyncio.gather(*(work() for _ in range(width)))
    return results


async def _repeat(step, seconds):
    """How long each step took. There is at least one."""
    times, now = [], perf_counter()
    end = now + seconds
    while not times or now < end:
        await step()
        times.append(-now + (now := perf_counter()))
    return times


async def _round(case, running, steps, seconds, figures):
    cpu, start = running.cpu(), perf_counter()
    done = await asyncio.gather(*(_repeat(step, seconds) for step in steps))
    elapsed, count = perf_counter() - start, sum(map(len, done)) * case.units
    await asyncio.sleep(_SETTLE)
    figures.cpu.append((running.cpu() - cpu) / count)
    figures.rate.append(count / elapsed)
    figures.hang_ups = running.route.tally["hang-ups"]
    figures.memory = max(figures.memory, running.memory())


async def throughput(case, names, site, plan):
    """Figures by subject, with those of a direct connection."""
    names = ["direct", *names]
    figures = {name: Figures() for name in names}
    async with checked(names, site, case.streaming) as subjects:
        clients, steps, timed = [], {}, {}
        # A special load may take long to prepare, and the others' connections would idle.
        special, special_prepare = case.special or (None, None)
        for name in sorted(names, key=lambda name: name != special):
            route = subjects[name].route
            prepare = special_prepare if name == special else case.prepare
            width = 1 if name == "direct" else case.connections
            pairs = await asyncio.gather(*(prepare(route, n, plan) for n in range(width)))
            steps[name] = [step for _, step in pairs]
            pairs += [await case.timed(route, 0, plan)] if case.timed else []
            timed[name] = pairs[-1][1]
            clients += [client for client, _ in pairs]
            await asyncio.gather(*(_repeat(step, plan.seconds / 8) for step in steps[name]))
        for number in range(plan.rounds):
            for name in names[:: -1 if number % 2 else 1]:
                if name != "direct":
                    await _round(case, subjects[name], steps[name], plan.seconds, figures[name])
                figures[name].latencies += await _repeat(timed[name], plan.seconds / 4)
        for client in clients:
            client.close()
    return figures


async def open_streams(route, count):
    async def open_one(_number):
        client = await sdk_client(route)
        await client.stream(2, 3600, leave_open=True)
        return client

    return await in_parallel(open_one, range(count), 8)


async def stream_memory(names, site, plan):
    """Bytes for each open stream, by subject. The first fifth fill what was already allocated."""
    costs = {}
    async with checked(names, site, streaming=True) as subjects:
        for name, running in subjects.items():
            clients = await open_streams(running.route, plan.streams // 4)
            before = running.memory()
            clients += await open_streams(running.route, plan.streams)
            costs[name] = (running.memory() - before) / plan.streams
            for client in clients:
                client.close()
    return costs


async def _delays(route, site, name):
    """Seconds to meet the agent `name`, and the longest other call meanwhile and afterwards."""
    # The test agent signs the card now, so that its own pause is not measured.
    (await sdk_client(Route(site.port, site.ca_file), name)).close()
    bystander = await sdk_client(route)
    await bystander.json_rpc()
    start, meeting, during = perf_counter(), asyncio.create_task(visit(route, name)), []
    while not meeting.done():
        during += await _repeat(bystander.json_rpc, 0)
    await meeting
    elapsed = perf_counter() - start
    after = await _repeat(bystander.json_rpc, min(elapsed, 0.2))
    bystander.close()
    return elapsed, max(during), max(after)


async def card_delays(names, site, plan):
    """By subject and shape of card: the median time to meet it, and the two longest calls."""
    rows = {}
    async with checked(names, site) as subjects:
        for name, shape in itertools.product(names, ("skills", "numbers")):
            route = subjects[name].route
            rounds = [await _delays(route, site, f"{shape}-{n}") for n in range(plan.rounds)]
            elapsed, during, after = zip(*rounds, strict=True)
            rows[name, shape] = statistics.median(elapsed), max(during), max(after)
    return rows
