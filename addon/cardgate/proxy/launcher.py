"""`cardgate run`: from settings to one worker, or to several under a supervisor."""

import resource
from contextlib import AsyncExitStack, suppress
from shlex import quote

import uvloop

from cardgate.admin.board import Board
from cardgate.model.state import CA_BUNDLE, CA_CERT
from cardgate.proxy.authority import Authority
from cardgate.proxy.ports import Ports, address_of_socket
from cardgate.proxy.service import Groundwork
from cardgate.proxy.settings import Settings, SetupError
from cardgate.proxy.supervisor import Supervisor
from cardgate.proxy.worker import Worker, print_line, when_closed


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. Raises SetupError."""
    if (settings.ca_cert is None) != (settings.ca_key is None):
        raise SetupError("--ca-cert and --ca-key go together.")
    groundwork = Groundwork.lay(settings)
    try:
        authority = Authority.open(settings.state_dir, settings.ca_cert, settings.ca_key)
    except (ValueError, OSError) as error:
        raise SetupError(f"cannot use the CA: {error}") from None
    ports = Ports.bind(settings, groundwork.watch.policy)
    groundwork.dialer.own_ports = ports.addresses
    # Each open stream takes two descriptors, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 1 << 20), hard))

    banner = _banner(settings, ports)
    if settings.workers > 1:
        Supervisor(groundwork, authority, ports).run(lambda: print_line(banner))
    else:
        uvloop.run(_alone(groundwork, authority, ports, banner))


async def _alone(groundwork: Groundwork, authority: Authority, ports: Ports, banner: str) -> None:
    board = Board(1)
    report = (lambda news: board.absorb(0, news)) if ports.admin else None
    worker = Worker(groundwork, authority, report)
    if groundwork.settings.end_with_stdin:
        when_closed(0, worker.drain)
    async with AsyncExitStack() as stack:
        if ports.admin:
            from cardgate.admin.server import serve

            admin = await serve(
                board, ports.admin, ports.admin_names, groundwork.settings.state_dir
            )
            stack.push_async_callback(admin.cleanup)
        await worker.serve(ports, 0, lambda: print_line(banner))


def _banner(settings: Settings, ports: Ports) -> str:
    proxy, state_dir = f"http://{address_of_socket(ports.proxy[0])}", settings.state_dir.absolute()
    rows = [
        ("proxy", proxy),
        *(("transparent", address_of_socket(group[0])) for group in ports.transparent),
        *([("admin", f"http://{address_of_socket(ports.admin)}")] if ports.admin else []),
        ("CA file", state_dir / CA_CERT),
        ("audit log", settings.audit_file or "standard output"),
        ("next", f"export https_proxy={proxy} http_proxy={proxy} no_proxy="),
        ("", f"export SSL_CERT_FILE={quote(str(state_dir / CA_BUNDLE))}"),
        ("", "or, for Node and gRPC too: cardgate exec -- YOUR-AGENT"),
        ("ready", "Ctrl-C stops it"),
    ]
    return "\n".join(f"{name:12} {value}" for name, value in rows)
