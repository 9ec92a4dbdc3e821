"""The benchmarks still run, and still notice a broken run. No figure is judged here."""

import pytest

from tests.bench import measure, proxy, soak
from tests.bench.cases import CASES, sdk_client
from tests.bench.client import BrokenRun
from tests.bench.subjects import HAS_SQUID
from tests.bench.traffic import MB

PLAN = measure.Plan(rounds=1, seconds=0.01, agents=320, streams=4)


@pytest.fixture(scope="module")
def site():
    with measure.agents() as site:
        yield site


@pytest.mark.skipif(not HAS_SQUID, reason="needs Debian's squid-openssl")
async def test_the_report_has_a_row_for_each_subject(site):
    names = ["mitmdump", "cardgate", "squid"]
    table = "\n".join([line async for line in proxy.report(["jsonrpc-1k"], names, site, PLAN)])
    assert [row.split("|")[2].split()[0] for row in table.splitlines()[-3:]] == names
    assert table in proxy.with_table(proxy.PAGE.read_text(), table)


async def test_each_load_gets_its_answers_and_an_unlogged_call_voids_the_run(site):
    with pytest.raises(BrokenRun, match="calls and results logged"):
        async with measure.checked(["1000-rules"], site) as subjects:
            route = subjects["1000-rules"].route
            for key, case in CASES.items():
                if not key.endswith("-8m"):
                    prepare = case.special[1] if case.special else case.timed or case.prepare
                    client, step = await prepare(route, 0, PLAN)
                    await step()
                    client.close()
            route.tally["calls"] += 1


async def test_a_call_that_no_gate_checked_voids_the_run(site):
    async with measure.checked(["direct"], site) as subjects:
        route = subjects["direct"].route
        client = await sdk_client(route)
        route.gated = True
        with pytest.raises(BrokenRun, match="a verified card"):
            await client.json_rpc()
        route.tally["arrived"] += 1
        client.close()


async def test_a_short_soak_leaks_nothing(site):
    lines, size = [], soak.Size(calls=100, hosts=4, streams=4, laps=1)
    assert await soak.soak("cardgate", site, size, lines.append) == []
    assert "lap 1" in lines[-1]


def test_the_soak_reports_growth_and_open_descriptors():
    start, end = soak.Checkpoint("", 100 * MB, 20), soak.Checkpoint("", 120 * MB, 23)
    assert list(soak.faults(start, start, end)) == [
        "memory grew by 20.0 MiB after the warm-up",
        "3 descriptors were never closed",
    ]
