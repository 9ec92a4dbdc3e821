"""Both ends of a connection in the test's own hands, for what no HTTP library would do."""

import json
import select
import socket
import ssl
import struct
from pathlib import Path

import h2.config
import h2.connection
import h2.events

from tests.e2e.harness import rpc
from tests.e2e.harness.waiting import PATIENCE

MIB = 1 << 20
CALL = json.dumps(rpc()).encode()
VERSION = b"A2A-Version: 1.0"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
PINNED = "pinned.test"
POLICY = {
    "agents": [{"match": "*.cleartext.test", "allow_http": True}],
    "other_traffic": {"passthrough": [PINNED]},
}
"""One for all tests of the wire that need more than the default, so that they share a proxy."""


def request(authority, *lines, method=b"POST", target=b"/rpc", body=CALL, version=b"1.1"):
    """By default a call. It gets a Content-Length unless one of `lines` frames it."""
    is_framed = any(line.lower().startswith((b"content-length", b"transfer-enc")) for line in lines)
    length = [] if is_framed or not body else [b"Content-Length: %d" % len(body)]
    start = b"%b %b HTTP/%b" % (method, target, version)
    return b"\r\n".join([start, b"Host: " + authority.encode(), *lines, *length, b"", body])


def get(authority, *lines, target=b"/page", **more):
    return request(authority, *lines, **{"method": b"GET", "target": target, "body": b""} | more)


def chunked(*parts, trailers=b""):
    return b"".join(b"%x\r\n%b\r\n" % (len(p), p) for p in parts) + b"0\r\n%b\r\n" % trailers


def reset(end):
    end.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()


def flood(end, limit=128 * MIB):
    """Writes zeros until the peer takes no more, and returns how many it took."""
    block, sent = bytes(1 << 16), 0
    end.socket.setblocking(False)
    while sent < limit and select.select([], [end.socket], [], 0.3)[1]:
        sent += end.socket.send(block)
    end.socket.settimeout(PATIENCE)
    return sent


def drain(end, size):
    """Reads exactly this many zeros."""
    while size:
        data = end.receive()
        assert 0 < len(data) <= size
        assert not data.strip(b"\0")
        size -= len(data)


def descriptors(proxy):
    return len(list(Path(f"/proc/{proxy.process.pid}/fd").iterdir()))


class End:
    """The server's end of a connection."""

    def __init__(self, sock):
        self.socket = sock
        sock.settimeout(PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send, self.close = sock.sendall, sock.close

    def receive(self, size=1 << 18):
        try:
            return self.socket.recv(size)
        except (ConnectionError, ssl.SSLError):
            return b""

    def receive_until(self, marker=None):
        """Up to `marker` and no further, or else until the connection ends."""
        data = b""
        while not (marker and data.endswith(marker)):
            if not (more := self.receive(1 if marker else 1 << 18)):
                break
            data += more
        return data

    def head(self):
        return self.receive_until(b"\r\n\r\n")


class Listener:
    """A server that does only what the test says. It refuses connections until `listen`."""

    def __init__(self, host="plain.test", tls=None):
        self._socket, self._tls, self._ends = socket.socket(), tls, []
        self._socket.bind(("127.0.0.1", 0))
        self._socket.settimeout(PATIENCE)
        self.host, self.port = host, self._socket.getsockname()[1]
        self.authority = f"{host}:{self.port}"
        self.origin = f"{'https' if tls else 'http'}://{self.authority}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for end in (*self._ends, self._socket):
            end.close()

    def fileno(self):
        return self._socket.fileno()

    def listen(self):
        self._socket.listen(128)
        return self

    def accept(self):
        sock, _ = self._socket.accept()
        sock.settimeout(PATIENCE)
        self._ends.append(End(self._tls.wrap_socket(sock, server_side=True) if self._tls else sock))
        return self._ends[-1]

    @property
    def is_dialled(self):
        """Whether a connection waits to be accepted."""
        return bool(select.select([self._socket], [], [], 0.02)[0])


class Frames:
    """HTTP/2 on either end. No window opens unless the test says so."""

    def __init__(self, end, *, client, settings=None):
        self.end, self.events = end, []
        config = h2.config.H2Configuration(
            client_side=client, validate_outbound_headers=False, normalize_outbound_headers=False
        )
        self.h2 = h2.connection.H2Connection(config)
        self.h2.local_settings.update(settings or {})
        self.h2.local_settings.acknowledge()
        self.h2.initiate_connection()
        self.flush()

    def flush(self):
        self.end.send(self.h2.data_to_send())

    def pump(self):
        self.flush()
        data = self.end.receive()
        assert data, f"the connection was closed after {self.events[-3:]}"
        self.events += self.h2.receive_data(data)
        self.flush()

    def seen(self, kind, stream=None):
        return [e for e in self.events if type(e) is kind and stream in (None, _stream_of(e))]

    def next(self, kind, stream=None):
        """Takes the first such event, waiting for it if need be."""
        self.flush()
        while not (found := self.seen(kind, stream)):
            self.pump()
        self.events = [event for event in self.events if event is not found[0]]
        return found[0]

    def sync(self):
        """Returns once the proxy has dealt with all that was sent."""
        self.h2.ping(b"12345678")
        self.next(h2.events.PingAckReceived)

    def body(self, stream):
        return b"".join(event.data for event in self.seen(h2.events.DataReceived, stream))

    def open(self, authority, *fields, method="POST", path="/upload", end=False):
        stream = self.h2.get_next_available_stream_id()
        line = {":method": method, ":scheme": "http", ":authority": authority, ":path": path}
        self.h2.send_headers(stream, [*line.items(), *fields], end)
        return stream

    def fill(self, stream, limit):
        """Sends zeros until the stream's window is spent, and returns how many."""
        sent = 0
        while (room := min(self.h2.local_flow_control_window(stream), 1 << 14, limit - sent)) > 0:
            self.h2.send_data(stream, bytes(room))
            sent += room
        self.flush()
        return sent


def _stream_of(event):
    return getattr(event, "stream_id", None)
