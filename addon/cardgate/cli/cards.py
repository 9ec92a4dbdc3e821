"""`cardgate cards`: the cards that the proxy has seen."""

from pathlib import Path

import click

from cardgate.cli import options

_json = click.option("--json", "as_json", is_flag=True, help="Print lines of JSON.")


@click.group("cards")
def command() -> None:
    """List the cards that the proxy has fetched, and see what changed."""


@command.command("list")
@options.state_dir
@_json
def list_(state_dir: Path, as_json: bool) -> None:
    """List the newest snapshot of each card."""
    from cardgate.cli import cards_report, cards_store

    snapshots = cards_store.latest(state_dir)
    if not snapshots:
        click.echo(cards_store.nothing_in(state_dir), err=True)
    elif as_json:
        for snapshot in snapshots:
            click.echo(cards_report.json_line(cards_report.summary(snapshot)))
    else:
        click.echo(cards_report.listing(snapshots))


@command.command()
@click.argument("url")
@options.state_dir
@_json
def show(url: str, state_dir: Path, as_json: bool) -> None:
    """Show a card and its history.

    URL is the card's, one of its interfaces', or a host.
    """
    from cardgate.cli import cards_report, cards_store

    write = cards_report.card_as_json if as_json else cards_report.card_as_text
    for number, history in enumerate(cards_store.histories(state_dir, url)):
        click.echo("\n" * (number > 0 and not as_json) + write(history))


@command.command()
@click.argument("url")
@click.option("--all", "every", is_flag=True, help="Every change on record, newest first.")
@options.state_dir
@_json
def diff(url: str, every: bool, state_dir: Path, as_json: bool) -> None:
    """Show a card's last change, field by field.

    Changes to interfaces and security come first. URL is the card's, one of its interfaces', or a
    host.
    """
    from cardgate.cli import cards_report, cards_store

    write = cards_report.diff_as_json if as_json else cards_report.diff_as_text
    gap = ""
    for history in cards_store.histories(state_dir, url):
        older = history[1:] if every else history[1:2]
        for new, old in zip(history, [*older] if older else [None], strict=False):
            click.echo(gap + write(old, new))
            gap = "" if as_json else "\n"
