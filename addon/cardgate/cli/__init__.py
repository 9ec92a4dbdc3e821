"""The `cardgate` command. Each subcommand is the `command` of the module that bears its name."""

from importlib import import_module

import click

COMMANDS = ("run", "exec", "check", "demo", "explain", "policy", "cards", "audit", "script")


class _Commands(click.Group):
    """Imports a subcommand only when it is asked for, which keeps start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="cardgate")
def main() -> None:
    """Let an agent call another over A2A only after that agent's card has been verified.

    Start with `cardgate demo`, then `cardgate exec -- YOUR-AGENT`.
    """
