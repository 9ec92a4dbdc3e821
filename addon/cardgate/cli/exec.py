import os
from pathlib import Path
from typing import Any

import click

from cardgate.cli.options import InputError
from cardgate.cli.run import proxy_options

_PROXY = ("http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_BYPASS = ("no_proxy", "no_grpc_proxy", "all_proxy", "NO_PROXY", "ALL_PROXY")
_ROOTS = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
)
_NODE_PRELOAD = Path(__file__).with_name("node-proxy.cjs")


@click.command("exec", context_settings={"allow_interspersed_args": False})
@proxy_options("127.0.0.1:0")
@click.argument("program", nargs=-1, required=True, metavar="-- COMMAND...")
def command(program: tuple[str, ...], **flags: Any) -> None:
    """Run one command behind a private proxy.

    Sets the proxy and CA variables that Python, Node, Go and gRPC read, also for agents on
    localhost. Ends with a summary and the command's exit status.
    """
    from cardgate.proxy.process import ProxyProcess
    from cardgate.proxy.settings import SetupError

    if not flags["upstream_proxy"] and (name := _own_proxy_variable()):
        click.echo(
            f"Warning: {name} is replaced for the command, and cardgate connects directly. "
            "To go through that proxy, give it as --upstream-proxy.",
            err=True,
        )
    try:
        with ProxyProcess(_arguments(flags)) as proxy:
            status = _run(program, _environment(proxy.url, proxy.ca_bundle))
    except SetupError as error:
        raise InputError(str(error)) from None
    raise SystemExit(status)


def _own_proxy_variable() -> str | None:
    return next((name for name in _PROXY if os.environ.get(name)), None)


def _arguments(flags: dict[str, Any]) -> list[str]:
    """Only what was typed: a variable may hold a password, which `ps` would show."""
    context, arguments = click.get_current_context(), []
    for name, value in flags.items():
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            flag = "--" + name.replace("_", "-")
            values = value if isinstance(value, tuple) else [value]
            arguments += [flag if each is True else f"{flag}={each}" for each in values]
    return arguments


def _environment(proxy: str, roots: Path) -> dict[str, str]:
    import json

    variables = {name: value for name, value in os.environ.items() if name not in _BYPASS}
    preload = f"--require {json.dumps(str(_NODE_PRELOAD), ensure_ascii=False)}"
    return variables | {
        **dict.fromkeys(_PROXY, proxy),
        **dict.fromkeys(_ROOTS, str(roots)),
        "NODE_USE_ENV_PROXY": "1",
        "NODE_OPTIONS": f"{preload} {variables.get('NODE_OPTIONS', '')}".strip(),
    }


def _run(program: tuple[str, ...], environment: dict[str, str]) -> int:
    """The exit status, as a shell gives it."""
    import signal
    import subprocess

    # In place before the command starts, so that no signal can end us and leave it running.
    early: list[int] = []
    signal.signal(signal.SIGINT, lambda *_: None)  # The terminal sends it to the command too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: early.append(received))
    try:
        child = subprocess.Popen(program, env=environment)
    except OSError as error:
        click.echo(f"Error: cannot run {program[0]}: {error.strerror}", err=True)
        return 127 if isinstance(error, FileNotFoundError) else 126
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: child.send_signal(received))
    for received in early:
        child.send_signal(received)
    status = child.wait()
    return 128 - status if status < 0 else status
