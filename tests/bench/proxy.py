"""cardgate against bare mitmdump and Squid: `python -m tests.bench.proxy`.

docs/performance.md gives the method.
"""

import os
import platform
import re
import shutil
import subprocess
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from statistics import median, quantiles

import click

from tests.bench import measure
from tests.bench.cases import CASES, EVERYONE, GATES
from tests.bench.measure import Plan
from tests.bench.subjects import HAS_SQUID, SQUID, SUBJECTS
from tests.bench.traffic import KB, MB

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
FULL = Plan(rounds=3, seconds=0.4, agents=10_000, streams=400)
QUICK = Plan(rounds=1, seconds=0.4, agents=1000, streams=100)
ALL_CASES = [*CASES, "open-streams", "large-card"]
QUICK_CASES = ["jsonrpc-1k", "rest-1k", "jsonrpc-64k", "grpc-1k", "connect", "sse", "model"]
PROXIES = [name for name in SUBJECTS if name != "direct"]


def _row(*cells):
    return "| " + " | ".join(cells) + " |"


def _heading(labels, *numbers):
    return "\n".join(
        ["", _row(*labels, *numbers), "|" + "---|" * len(labels) + "--:|" * len(numbers)]
    )


def _added(latencies, direct, percentile):
    if percentile == 50:
        added = median(latencies) - median(direct)
    elif min(len(latencies), len(direct)) >= 100:
        added = quantiles(latencies, n=100)[98] - quantiles(direct, n=100)[98]
    else:
        return "-"
    return f"{added * 1000:,.2f}"


def _throughput_rows(case, figures, plan):
    direct, yardstick = figures.pop("direct").latencies, figures.get(case.subjects[0])
    title = case.title.format(agents=plan.agents)
    for name, own in figures.items():
        ratio = "-"
        if yardstick and own is not yardstick:
            ratios = [theirs / ours for theirs, ours in zip(yardstick.cpu, own.cpu, strict=True)]
            ratio = f"**{median(ratios):.2f}**"
            if len(ratios) > 1:
                ratio += f" ({min(ratios):.2f} to {max(ratios):.2f})"
        yield _row(
            title,
            f"{name} (reconnected {own.hang_ups}x)" if own.hang_ups else name,
            f"{median(own.cpu) * 1e6:,.0f}",
            "1" if own is yardstick else ratio,
            f"{median(own.rate):,.0f}",
            _added(own.latencies, direct, 50),
            _added(own.latencies, direct, 99),
            f"{own.memory / MB:.0f}",
        )
        title = ""


def _key_exchange(site):
    """As the system's OpenSSL settings choose it. The ssl module does not tell."""
    command = ["openssl", "s_client", "-brief", "-connect", f"127.0.0.1:{site.port}"]
    said = subprocess.run(command, input="", capture_output=True, text=True).stderr
    return re.search(r"(?:Temp Key|TLS1.3 group): (?:ECDH, )?(\w+)", said)[1]


def _machine(site, plan):
    versions = [f"Python {platform.python_version()}", f"mitmproxy {version('mitmproxy')}"]
    if HAS_SQUID:
        versions.append("Squid " + subprocess.check_output([SQUID, "-v"], text=True).split()[3])
    if shutil.which("openssl"):
        versions.append(f"TLS key exchange {_key_exchange(site)}")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}; "
        f"{', '.join(versions)}. Rounds: {plan.rounds} of {plan.seconds:g} s."
    )


async def report(cases, subjects, site, plan):
    """Lines of Markdown, each as soon as it is measured."""

    def among(names):
        return [name for name in names if name in subjects]

    yield _machine(site, plan)
    loads = [CASES[key] for key in cases if key in CASES and among(CASES[key].subjects)]
    if loads:
        numbers = ("CPU, µs", "Ratio", "Per second", "p50, +ms", "p99, +ms", "RSS, MiB")
        yield _heading(("Case", "Subject"), *numbers)
    for case in loads:
        figures = await measure.throughput(case, among(case.subjects), site, plan)
        yield "\n".join(_throughput_rows(case, figures, plan))
    if "open-streams" in cases and among(EVERYONE):
        yield _heading([f"With {plan.streams} more open streams"], "KiB for each")
        for name, cost in (await measure.stream_memory(among(EVERYONE), site, plan)).items():
            yield _row(name, f"{cost / KB:.0f}")
    if "large-card" in cases and among(GATES):
        numbers = ("First call, ms", "Longest other call, ms", "With no card to check, ms")
        yield _heading(("A 1 MiB card of", "Subject"), *numbers)
        for (name, shape), times in (await measure.card_delays(among(GATES), site, plan)).items():
            yield _row(shape, name, *(f"{seconds * 1000:,.0f}" for seconds in times))


def with_table(page, table):
    before, opening, rest = page.partition("<!-- table -->\n")
    _, closing, after = rest.partition("<!-- /table -->")
    if not closing:
        raise click.ClickException(f"{PAGE} lacks its table markers")
    return f"{before}{opening}{table}\n{closing}{after}"


def _names(flag, known):
    def split(_context, _parameter, text):
        names = text.split(",") if text else []
        if unknown := set(names) - set(known):
            raise click.BadParameter(f"{', '.join(unknown)} is not one of {', '.join(known)}")
        return names

    return click.option(flag, callback=split, metavar="A,B", help=f"Of {', '.join(known)}.")


@click.command()
@_names("--cases", ALL_CASES)
@_names("--subjects", PROXIES)
@click.option("--rounds", type=click.IntRange(1), help="For each subject of each case.")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), help="Of load in each round.")
@click.option("--agents", type=click.IntRange(320, 10_000), help="Cached, in the `rules` cases.")
@click.option("--quick", is_flag=True, help="The main cases, in one short round.")
@click.option("--write-docs", is_flag=True, help="Put the tables in docs/performance.md.")
def main(cases, subjects, quick, write_docs, **changes):
    """Measure cardgate against bare mitmdump and Squid, on loopback."""
    plan = replace(QUICK if quick else FULL, **{k: v for k, v in changes.items() if v})
    if not HAS_SQUID:
        if "squid" in subjects:
            raise click.UsageError("Squid with ssl-bump is missing: install squid-openssl.")
        click.echo("Squid is left out: install squid-openssl to include it.", err=True)
    subjects = subjects or [name for name in PROXIES if HAS_SQUID or name != "squid"]
    cases = cases or (QUICK_CASES if quick else ALL_CASES)
    lines, start = [], time.monotonic()

    async def run(site):
        async for line in report(cases, subjects, site, plan):
            click.echo(line)
            lines.append(line)

    measure.run(run)
    click.echo(f"\nMeasured in {time.monotonic() - start:.0f} s.", err=True)
    if write_docs:
        PAGE.write_text(with_table(PAGE.read_text(), "\n".join(lines)))


if __name__ == "__main__":
    main()
