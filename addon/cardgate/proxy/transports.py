"""What asyncio's transports need so that the end of a message is neither lost nor made up."""

import asyncio
import select
import socket
import struct
from contextlib import suppress

_GONE = select.POLLERR | select.POLLHUP


def read_no_further(tls: asyncio.BaseTransport) -> None:
    """While reading is paused uvloop would read ahead, and drop it all on meeting the end."""
    tls.set_read_buffer_limits(high=1, low=0)  # type: ignore[attr-defined]


def is_flushed(transport: asyncio.WriteTransport) -> bool:
    """Whether an abort would lose nothing. TLS does not count the buffer beneath it."""
    state = _poll(transport)
    return bool(state & _GONE or (state & select.POLLOUT and not transport.get_write_buffer_size()))


def is_gone(transport: asyncio.BaseTransport) -> bool:
    """Whether a write would fail, which closes the transport on a response not yet read."""
    return transport.is_closing() or bool(_poll(transport) & _GONE)


def reset_on_abort(transport: asyncio.BaseTransport, reset: bool) -> None:
    """For a body that the connection's end delimits: cut short, it must not look whole."""
    if sock := transport.get_extra_info("socket"):
        with suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


def _poll(transport: asyncio.BaseTransport) -> int:
    sock = transport.get_extra_info("socket")
    if sock is None or sock.fileno() < 0:
        return _GONE
    poll = select.poll()
    poll.register(sock.fileno(), select.POLLOUT)
    return sum(state for _, state in poll.poll(0))
