from collections.abc import Callable
from typing import Any

import click

from cardgate.cli import options


def _option(name: str, **details: Any) -> Callable[[Any], Any]:
    variable = "CARDGATE_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, envvar=variable, **details)


def proxy_options(listen: str) -> Callable[[Any], Any]:
    """The flags of `run`, which `exec` takes too."""
    flags = [
        _option(
            "--listen",
            default=listen,
            show_default=True,
            metavar="HOST:PORT",
            help="Where clients reach the proxy. Beyond loopback, the policy must list clients.",
        ),
        _option(
            "--transparent",
            multiple=True,
            metavar="HOST:PORT",
            help="Also take connections that the firewall redirects here. Repeatable.",
        ),
        options.policy,
        options.state_dir,
        _option(
            "--ca-cert", type=options.FILE, help="Sign with this CA (PEM), not a generated one."
        ),
        _option("--ca-key", type=options.FILE, help="The private key of --ca-cert."),
        _option(
            "--audit",
            metavar="FILE|-",
            help="The audit log, or - for standard output.  "
            "[default: audit.jsonl in the state folder]",
        ),
        _option("--audit-key", type=options.FILE, help="The private key (PEM) that seals the log."),
        _option("--admin", metavar="HOST:PORT", help="Serve the status page, health and metrics."),
        _option(
            "--workers",
            type=click.IntRange(1, 256),
            default=1,
            show_default=True,
            metavar="N",
            help="How many processes share the port.",
        ),
        options.upstream_proxy,
        options.upstream_ca,
        options.resolve,
        _option(
            "--no-relay", is_flag=True, help="Carry HTTP/1.1 with mitmproxy's layers. It is slower."
        ),
    ]

    def decorate(function: Any) -> Any:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return decorate


@click.command("run")
@proxy_options("127.0.0.1:8080")
@click.option("--end-with-stdin", is_flag=True, hidden=True)
def command(no_relay: bool, end_with_stdin: bool, **flags: Any) -> None:
    """Run the proxy.

    Each option is also a variable: --state-dir is CARDGATE_STATE_DIR. SIGHUP reloads the policy
    and reopens the audit log. SIGTERM lets calls in flight finish.
    """
    from cardgate.proxy.launcher import run
    from cardgate.proxy.settings import Settings, SetupError

    try:
        run(Settings(**flags, relay=not no_relay, end_with_stdin=end_with_stdin))
    except SetupError as error:
        raise options.InputError(str(error)) from None
