from pathlib import Path

import click


@click.command("script")
def command() -> None:
    """Print the addon's path, for stock mitmproxy.

    \b
        mitmdump -s "$(cardgate script)" --set cardgate_policy=strict

    Its options are cardgate_policy, cardgate_state_dir, cardgate_audit and cardgate_resolve.
    """
    click.echo(Path(__file__).parent.parent / "proxy" / "script" / "cardgate_addon.py")
