"""Options that several commands share."""

from pathlib import Path

import click

from cardgate.model.state import default_state_dir

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class InputError(click.ClickException):
    """Something that the user supplied cannot be used."""

    exit_code = 2


policy = click.option(
    "--policy",
    default="default",
    show_default=True,
    envvar="CARDGATE_POLICY",
    metavar="NAME|FILE",
    help="A preset (default, strict, monitor) or a policy file.",
)
state_dir = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_state_dir,
    envvar="CARDGATE_STATE_DIR",
    metavar="DIR",
    help="The folder for the CA, keys, card snapshots and audit log.  "
    "[default: ~/.local/state/cardgate]",
)
upstream_proxy = click.option(
    "--upstream-proxy",
    envvar="CARDGATE_UPSTREAM_PROXY",
    metavar="URL",
    help="A parent proxy for all connections: http://[USER:PASSWORD@]HOST:PORT.",
)
upstream_ca = click.option(
    "--upstream-ca",
    type=FILE,
    envvar="CARDGATE_UPSTREAM_CA",
    help="CA certificates (PEM) to trust for servers, beside the system's.",
)
resolve = click.option(
    "--resolve",
    multiple=True,
    envvar="CARDGATE_RESOLVE",
    metavar="NAME=IP",
    help="Dial NAME, or *.suffix, at this address. Repeatable.",
)
