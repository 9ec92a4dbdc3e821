"""`cardgate audit`: query and verify the audit log."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cardgate.cli import options

if TYPE_CHECKING:
    from cardgate.audit.query import Filter

_ID = re.compile(r"[0-9a-f]{6,32}", re.IGNORECASE)
_THUMBPRINT = re.compile(r"[A-Za-z0-9_-]{43}")
_REMARKS_SHOWN = 50


@click.group()
def command() -> None:
    """Query and verify the audit log."""


@contextmanager
def _opened(names: Iterable[str], state_dir: Path) -> Iterator[list[Path]]:
    from cardgate.audit import AuditError, default_logs

    try:
        yield [Path(name) for name in names] or default_logs(state_dir)
    except AuditError as error:
        raise options.InputError(str(error)) from None


@contextmanager
def _option(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise options.InputError(f"{name}: {error}") from None


def _thumbprints(key: str) -> list[str]:
    from cardgate.model.keys import read_key_set

    if os.path.isfile(key):  # noqa: PTH113 (Path raises for a name that is too long)
        return [each.thumbprint for each in read_key_set(Path(key).read_bytes())]
    if not _THUMBPRINT.fullmatch(key):
        raise ValueError(f"{key!r} is neither a key's thumbprint (43 characters) nor a JWKS file")
    return [key]


@command.command()
@click.argument("arguments", nargs=-1, metavar="[ID] [LOG]...")
@click.option("--id", "audit_id", metavar="ID", help="Explain this call; the same as giving ID.")
@click.option("--since", metavar="AGE|TIME", help="From 15m, 2h or 7d ago, or an ISO time (UTC).")
@click.option("--agent", metavar="HOST|URL", help="A host, *.suffix or URL prefix.")
@click.option(
    "--key",
    "keys",
    multiple=True,
    metavar="THUMBPRINT|JWKS",
    help="Calls that relied on this card-signing key. Repeatable.",
)
@click.option(
    "--verdict",
    "verdicts",
    multiple=True,
    type=click.Choice(["allow", "tag", "block", "would-block"], case_sensitive=False),
    metavar="VERDICT",
    help="allow, tag, block, or would-block for what monitor mode let pass. Repeatable.",
)
@click.option("--task", metavar="ID", help="Calls that named or returned this task.")
@click.option("--follow", "-f", is_flag=True, help="Keep showing calls as they happen.")
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")
@options.state_dir
def show(
    arguments: tuple[str, ...],
    audit_id: str | None,
    since: str | None,
    agent: str | None,
    keys: tuple[str, ...],
    verdicts: tuple[str, ...],
    task: str | None,
    follow: bool,
    as_json: bool,
    state_dir: Path,
) -> None:
    """List calls with their results, or explain one.

    ID is the id in a refusal or in Cardgate-Id. Without LOG, the state folder's log and its
    rotated files are read; - is standard input. Refused cards and other traffic are listed too.
    """
    from cardgate.audit import query

    names = list(arguments)
    if audit_id is None:
        audit_id = next((a for a in names if _ID.fullmatch(a) and not Path(a).exists()), None)
        names = [name for name in names if name != audit_id]
    if audit_id is not None:
        if not _ID.fullmatch(audit_id):
            raise options.InputError(f"--id: {audit_id!r} is not 6 to 32 hexadecimal digits")
        if since or agent or keys or verdicts or task or follow:
            raise options.InputError("an ID names one call; leave out --follow and the filters")
        with _opened(names, state_dir) as paths:
            _explain(paths, audit_id.lower(), as_json)
        return

    with _option("--since"):
        start = "" if since is None else query.parse_since(since, time.time())
    with _option("--agent"):
        pattern = None if agent is None else query.Agent.parse(agent)
    with _option("--key"):
        thumbprints = tuple(thumbprint for key in keys for thumbprint in _thumbprints(key))
    wanted = query.Filter(start, pattern, thumbprints, verdicts, task)
    with _opened(names, state_dir) as paths:
        _list(paths, wanted, follow, as_json)


def _list(paths: list[Path], wanted: "Filter", follow: bool, as_json: bool) -> None:
    from cardgate.audit import query, reader
    from cardgate.audit.progress import ProgressLine
    from cardgate.cli import audit_report as report
    from cardgate.cli import layout

    warnings: list[str] = []
    out, is_terminal, is_empty = sys.stdout, sys.stdout.isatty(), True
    if as_json:
        heading, line_of = "", report.json_row
    elif layout.columns() < report.TABLE_WIDTH:
        heading, line_of = "", report.narrow_row
    else:
        heading, line_of = report.HEADING + "\n", partial(report.table_row, colour=is_terminal)
    with ProgressLine(paths) as progress, suppress(KeyboardInterrupt) if follow else nullcontext():
        read = reader.follow if follow else reader.read_sized
        for row in query.rows(read(paths, progress.advance, warnings.append), wanted):
            if is_terminal:
                progress.clear()
            out.write(f"{heading if is_empty else ''}{line_of(row)}\n")
            is_empty = False
            if follow:
                out.flush()
    out.flush()
    if is_empty and not follow:
        warnings.append("No call matches." if wanted != query.Filter() else "The log has no calls.")
    for warning in warnings:
        click.echo(warning, err=True)


def _explain(paths: list[Path], audit_id: str, as_json: bool) -> None:
    from cardgate.audit import query, reader
    from cardgate.audit.progress import ProgressLine
    from cardgate.cli import audit_report as report

    with ProgressLine(paths) as progress:
        found = query.explain(reader.read_sized(paths, progress.advance), audit_id)
    if not found:
        raise click.ClickException(
            f"no record in {', '.join(map(str, paths))} has the id {audit_id}. Each replica has "
            "its own log, and a call refused because the log could not be written may have none."
        )
    if len({str(row["id"]) for row in found}) > 1:
        raise options.InputError(f"several ids begin with {audit_id}; give more of it")
    if as_json:
        click.echo("\n".join(map(report.json_row, found)))
    else:
        click.echo("\n\n".join("\n".join(report.explanation(row)) for row in found))


@command.command()
@click.argument("logs", nargs=-1, metavar="[LOG]...")
@click.option(
    "--key",
    "key_files",
    multiple=True,
    type=options.FILE,
    help="The public key, in PEM. Repeatable.  [default: audit-key.pub.pem in the state folder]",
)
@options.state_dir
def verify(logs: tuple[str, ...], key_files: tuple[Path, ...], state_dir: Path) -> None:
    """Check that a log is as it was written.

    Give rotated files together, in any order. Without LOG, the state folder's are read.

    Exit status 1: a record was edited, removed, reordered or inserted, or the key is wrong.
    Records after a writer's last seal cannot be proven; they are reported, with status 0.
    """
    from cardgate.audit.keys import read_keys
    from cardgate.audit.progress import ProgressLine
    from cardgate.audit.verify import verify as verify_files
    from cardgate.model.display import printable
    from cardgate.model.state import AUDIT_PUBLIC_KEY

    with _opened(logs, state_dir) as paths:
        with _option("--key"):
            files = key_files or [state_dir / AUDIT_PUBLIC_KEY]
            keys = [key for file in files for key in read_keys(file)]
        with ProgressLine(paths) as progress:
            result = verify_files(paths, keys, progress.advance)

    # Beside a fault, what is merely unproven would only distract.
    remarks, label = (result.faults, "") if result.faults.count else (result.limits, "note: ")
    shown = remarks.kept[:_REMARKS_SHOWN] if result.faults.count else remarks.kept
    for path, line, text in shown:
        click.echo(printable(f"{path}:{line}: {label}{text}", 1000))
    if remarks.count > len(shown):
        click.echo(f"... and {remarks.count - len(shown):,} more")
    read = f"{_count(result.records, 'record')} of {_count(result.writers, 'writer')}"
    if result.faults.count:
        click.secho(f"FAILED: {_count(result.faults.count, 'fault')} in {read}", fg="red")
        sys.exit(1)
    sealed = f"{result.unsealed:,} unsealed" if result.unsealed else "all sealed"
    click.secho(f"OK: {read}, {sealed}", fg="green")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
