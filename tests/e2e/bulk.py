"""Both ends of a very large transfer, on plain sockets, so that the cost is the proxy's."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import hpack

from tests.e2e.harness.waiting import PATIENCE

_PERIOD = 1_000_003
_PATTERN = (b"\x89" + random.Random(1).randbytes(_PERIOD - 1)) * 2
_PIECE = 256 * 1024
_QUIET = 0.25

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _GOAWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW, _MAX_FRAME = 4, 5
_DEFAULT_WINDOW, _WIDEST_WINDOW = 65535, 2**31 - 1


class Payload:
    def __init__(self, size):
        self.size, self.sent, self.received = size, 0, 0
        self.backlog = None
        """What had been sent when the sender came to a halt, with nothing being read."""

    def take(self, room=_PIECE):
        start, size = self.sent % _PERIOD, min(room, _PIECE, self.size - self.sent)
        self.sent += size
        return memoryview(_PATTERN)[start : start + size]

    def check(self, data):
        assert data, f"the body ended after {self.received} bytes"
        assert _PATTERN.startswith(data, self.received % _PERIOD), f"changed at {self.received}"
        self.received += len(data)

    def wait_for_the_sender_to_halt(self):
        while self.backlog != self.sent:
            self.backlog = self.sent
            time.sleep(_QUIET)


class Http1:
    def __init__(self, sock):
        sock.settimeout(PATIENCE)
        self.sock, self.file = sock, sock.makefile("rb")

    def greet(self, *, as_client):
        pass

    def send_head(self, head, size):
        if ":status" in head:
            start = "HTTP/1.1 200 OK"
        else:
            start = f"{head[':method']} / HTTP/1.1\r\nHost: {head[':authority']}"
        self.sock.sendall(f"{start}\r\nContent-Length: {size}\r\n\r\n".encode())

    def read_head(self):
        while (line := self.file.readline()) != b"\r\n":
            assert line, "the connection was closed"

    def send_body(self, payload):
        while piece := payload.take():
            self.sock.sendall(piece)

    def read_body(self, payload):
        while payload.received < payload.size:
            payload.check(self.file.read1(_PIECE))


class Http2(Http1):
    """One stream. As a reader it grants all the window there is, so only TCP holds a sender."""

    granted = _WIDEST_WINDOW

    def greet(self, *, as_client):
        self._initial, self._frame_size = _DEFAULT_WINDOW, 16384
        self._updates = {0: 0, 1: 0}
        if as_client:
            self.sock.sendall(_PREFACE)
        else:
            assert self.file.read(len(_PREFACE)) == _PREFACE
        self._grant(self.granted)
        self._send(_WINDOW_UPDATE, 0, 0, (_WIDEST_WINDOW - _DEFAULT_WINDOW).to_bytes(4))

    def _grant(self, window):
        settings = {_INITIAL_WINDOW: window, _MAX_FRAME: _PIECE}
        self._send(
            _SETTINGS, 0, 0, b"".join(k.to_bytes(2) + v.to_bytes(4) for k, v in settings.items())
        )

    def _send(self, kind, flags, stream, data):
        self.sock.sendall(len(data).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + data)

    def _read(self):
        head = self.file.read(9)
        assert head, "the connection was closed"
        kind, flags, stream = head[3], head[4], int.from_bytes(head[5:])
        data = self.file.read(int.from_bytes(head[:3]))
        assert kind not in (_RESET, _GOAWAY), data
        if kind == _WINDOW_UPDATE:
            self._updates[stream] += int.from_bytes(data)
        elif kind == _SETTINGS and not flags & _ACK:
            settings = {
                data[i + 1]: int.from_bytes(data[i + 2 : i + 6]) for i in range(0, len(data), 6)
            }
            self._initial = settings.get(_INITIAL_WINDOW, self._initial)
            self._frame_size = settings.get(_MAX_FRAME, self._frame_size)
            self._send(_SETTINGS, _ACK, 0, b"")
        return kind, data

    def send_head(self, head, size):
        flags = _END_HEADERS | (0 if size else _END_STREAM)
        self._send(_HEADERS, flags, 1, hpack.Encoder().encode(list(head.items())))

    def read_head(self):
        while self._read()[0] != _HEADERS:
            pass

    def send_body(self, payload):
        while payload.sent < payload.size:
            window = min(_DEFAULT_WINDOW + self._updates[0], self._initial + self._updates[1])
            if window > payload.sent:
                piece = payload.take(min(window - payload.sent, self._frame_size))
                self._send(_DATA, _END_STREAM * (payload.sent == payload.size), 1, piece)
            else:
                self._read()

    def read_body(self, payload):
        self._grant(_WIDEST_WINDOW)
        while payload.received < payload.size:
            kind, data = self._read()
            if kind == _DATA and data:
                payload.check(data)


class Http2WithNoWindow(Http2):
    """As a reader it holds a sender by flow control instead."""

    granted = 0


def transfer(gate, protocol, direction, size):
    """Moves `size` bytes through the proxy. The reader begins only when the sender is held up."""
    payload = Payload(size)

    def speak(end, head, sends):
        end.send_head(head, size if sends else 0)
        if sends:
            end.send_body(payload)

    def listen(end, reads):
        end.read_head()
        if reads:
            payload.wait_for_the_sender_to_halt()
            end.read_body(payload)

    def serve():
        end = protocol(listener.accept()[0])
        with end.sock, end.file:
            end.greet(as_client=False)
            listen(end, direction == "upload")
            speak(end, {":status": "200"}, direction == "download")
            # Closing on unread frames would reset the connection.
            while end.file.read1(_PIECE):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(PATIENCE)
        authority = f"bulk.test:{listener.getsockname()[1]}"
        served = pool.submit(serve)
        with gate.tunnel(f"http://{authority}") as wire:
            end = protocol(wire.socket)
            with end.file:
                end.greet(as_client=True)
                method = "PUT" if direction == "upload" else "GET"
                head = {":method": method, ":scheme": "http", ":authority": authority, ":path": "/"}
                speak(end, head, direction == "upload")
                listen(end, direction == "download")
        served.result()
    return payload
