"""The `cardgate` command. Each subcommand is the `command` of the module that bears its name.

Those modules import what is heavy only inside their functions, which keeps start-up short.
"""

import io
import sys
from importlib import import_module
from typing import Any

import click

COMMANDS = ("run", "exec", "check", "demo", "explain", "policy", "cards", "audit", "script")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # A card may be in any script, and the terminal's encoding may lack it.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            click.echo(f"Error: {place}{error.strerror or error}", err=True)
            try:
                sys.stdout.flush()
            except OSError:
                sys.stdout = None  # Or Python would try the failed write again as it exits.
            sys.exit(2)


@click.group(
    cls=_Commands,
    commands={name: import_module(f"{__name__}.{name}").command for name in COMMANDS},
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="cardgate")
def main() -> None:
    """Let an agent call another over A2A only after that agent's card has been verified.

    Start with `cardgate demo`, then `cardgate exec -- YOUR-AGENT`.
    """
