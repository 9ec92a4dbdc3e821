"""`cardgate policy`: checking a policy, and drafting one."""

from pathlib import Path

import click

from cardgate.cli import options
from cardgate.cli.options import InputError

_LOG = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


@click.group("policy")
def command() -> None:
    """Check a policy, or draft one from a monitor-mode log."""


@command.command()
@click.argument("source", metavar="[FILE|NAME]", required=False)
@options.policy
def check(source: str | None, policy: str) -> None:
    """Report each mistake in a policy, with its line.

    Loads it as the proxy would, with the files and environment variables that it names, and warns
    of rules that can never match. Exits 0 if the policy can be used, and 2 if not.
    """
    from cardgate.policy import PolicyError, load_policy

    given = click.get_current_context().get_parameter_source("policy")
    if source is None and given is click.core.ParameterSource.DEFAULT:
        # Calling the default preset valid would pass for a verdict on the user's own file.
        raise click.UsageError("Name the policy to check, or set CARDGATE_POLICY.")
    try:
        loaded = load_policy(policy if source is None else source)
    except PolicyError as error:
        raise InputError(f"the policy cannot be used.\n{error}") from None
    for warning in loaded.warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(f"{click.format_filename(loaded.source)} is valid.")
    for label, value in (
        ("mode", "monitor" if loaded.monitor else "enforce"),
        ("versions", ", ".join(sorted(loaded.versions, reverse=True))),
        ("agent rules", len(loaded.rules)),
        ("listed keys", len({key.thumbprint for rule in loaded.rules for key in rule.keys})),
        ("unlisted agents", "block" if loaded.unlisted.deny else "verify"),
        ("other traffic", "block" if loaded.other_traffic.block_by_default else "allow"),
        ("clients", ", ".join(client.name for client in loaded.clients) or "loopback only"),
        ("digest", loaded.digest),
    ):
        click.echo(f"  {label:16} {value}")


@command.command()
@click.argument("logs", metavar="[LOG]...", nargs=-1, type=_LOG)
@options.state_dir
def suggest(logs: tuple[Path, ...], state_dir: Path) -> None:
    """Print a policy that enforces what a monitor-mode log shows.

    It lists the agents and other hosts seen, and blocks the rest. What would have been blocked
    stays blocked, with the waiver offered as a comment. LOG defaults to the state folder's.
    """
    from cardgate.audit import AuditError, default_logs, read_records
    from cardgate.audit.progress import ProgressLine
    from cardgate.discovery import Query
    from cardgate.discovery.candidates import candidates
    from cardgate.policy import load_policy
    from cardgate.policy.draft import draft_policy
    from cardgate.policy.sightings import gather

    try:
        paths = logs or default_logs(state_dir)
        with ProgressLine(paths) as progress:
            seen = gather(read_records(paths, progress.advance))
    except AuditError as error:
        raise InputError(str(error)) from None
    if not seen:
        raise InputError(
            "the log shows no calls and no other traffic. Send some through "
            "`cardgate run --policy monitor` first."
        )
    no_rule = load_policy("default").unlisted
    draft = draft_policy(
        seen, lambda target: [s.endpoint for s in candidates(Query(target, no_rule, remote=False))]
    )
    # A policy is UTF-8, whatever the terminal's encoding.
    click.echo(draft.encode(), nl=False)
