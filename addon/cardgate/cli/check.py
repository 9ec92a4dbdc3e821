"""`cardgate check`: the proxy's verdict on a card, without a call."""

from pathlib import Path

import click

from cardgate.cli import options
from cardgate.cli.options import InputError


@click.command("check")
@click.argument("targets", metavar="TARGET...", nargs=-1, required=True)
@click.option(
    "--url",
    metavar="URL",
    help="Where a file is served.  [default: its first interface's origin]",
)
@click.option(
    "--keys",
    type=options.FILE,
    multiple=True,
    metavar="JWKS",
    help="Public keys, one of which must have signed the card. Repeatable.",
)
@options.policy
@click.option("--offline", is_flag=True, help="Make no connection, not even for a card's keys.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each target.")
@options.upstream_ca
@options.upstream_proxy
@options.resolve
def command(
    targets: tuple[str, ...],
    url: str | None,
    keys: tuple[Path, ...],
    policy: str,
    offline: bool,
    as_json: bool,
    upstream_ca: Path | None,
    upstream_proxy: str | None,
    resolve: tuple[str, ...],
) -> None:
    """Check agent cards as the proxy would.

    A TARGET is a file, a host, or the URL of a card, of an agent or of one of its endpoints.
    Exits 0 if every card is allowed or tagged, 1 if any is blocked, and 2 for a mistake in usage.
    """
    import asyncio
    from collections import Counter

    from cardgate.cli import check_report, check_targets
    from cardgate.dial import Dialer
    from cardgate.discovery.lookup import Lookup
    from cardgate.model.finding import Outcome
    from cardgate.policy import PolicyError, load_policy

    try:
        loaded = load_policy(policy)
    except PolicyError as error:
        raise InputError(f"the policy cannot be used.\n{error}") from None
    try:
        dialer = None if offline else Dialer(resolve, upstream_proxy, upstream_ca)
    except ValueError as error:
        raise InputError(str(error)) from None
    served_at = check_targets.parse_url(url, "--url").endpoint if url else None
    lookup = Lookup(loaded, dialer, [key for path in keys for key in check_targets.keys_in(path)])
    parsed = [check_targets.parse(target, offline) for target in targets]
    if url and all(target.sources for target in parsed):
        raise InputError("--url says where a file is served, and no TARGET is a file.")
    outcomes: Counter[Outcome] = Counter()

    async def check_all() -> None:
        try:
            for target in parsed:
                assessment = await check_targets.assess(target, lookup, served_at)
                if as_json:
                    click.echo(check_report.as_json(target.name, assessment))
                else:
                    click.echo("\n" * bool(outcomes) + check_report.as_text(target, assessment))
                outcomes[assessment.verdict.outcome] += 1
        finally:
            await lookup.close()

    asyncio.run(check_all())
    if len(parsed) > 1 and not as_json:
        click.echo("\n" + check_report.summary(outcomes))
    if outcomes[Outcome.BLOCK]:
        raise click.exceptions.Exit(1)
