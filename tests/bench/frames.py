"""Just enough HTTP/2 for unary gRPC, at either end. The h2 package would cost what a proxy does."""

import asyncio
import struct
from dataclasses import dataclass, field

import hpack

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_INITIAL_WINDOW_SIZE, _MAX_FRAME_SIZE = 4, 5
_DEFAULT_WINDOW, _WINDOW = 65535, 1 << 30
_HEAD = struct.Struct(">IBI")


def _frame(kind, flags, stream, payload=b""):
    return _HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


@dataclass(slots=True)
class _Outgoing:
    body: memoryview
    trailers: list | None
    credit: int = 0
    """Beyond the initial window: what was granted, less what was sent."""


@dataclass(slots=True)
class _Incoming:
    fields: dict = field(default_factory=dict)
    chunks: list = field(default_factory=list)


class Http2(asyncio.Protocol):
    greeting = b""
    expected = b""

    def connection_made(self, transport):
        self.transport = transport
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._buffer, self._skip = b"", len(self.expected)
        self._incoming, self._outgoing, self._writes = {}, {}, []
        self._window = self._initial_window = _DEFAULT_WINDOW
        self._frame_size, self._received = 16384, 0
        # As gRPC does, ask for large frames.
        settings = struct.pack(">HIHI", _INITIAL_WINDOW_SIZE, _WINDOW, _MAX_FRAME_SIZE, 1 << 22)
        transport.write(
            self.greeting
            + _frame(_SETTINGS, 0, 0, settings)
            + _frame(_WINDOW_UPDATE, 0, 0, _WINDOW.to_bytes(4))
        )

    def message_received(self, stream, fields, body):
        """`fields` holds the trailers too. After a reset it is empty."""
        raise NotImplementedError

    def send(self, stream, headers, body, trailers=None):
        self._write_headers(stream, headers, 0)
        self._outgoing[stream] = _Outgoing(memoryview(body), trailers)
        self._flush()

    def data_received(self, data):
        buffer, at = self._buffer + data, self._skip
        while len(buffer) - at >= 9:
            word, flags, stream = _HEAD.unpack_from(buffer, at)
            end = at + 9 + (word >> 8)
            if end > len(buffer):
                break
            self._on_frame(word & 255, flags, stream, buffer[at + 9 : end])
            at = end
        self._buffer, self._skip = buffer[at:], max(at - len(buffer), 0)
        self._flush()

    def _on_frame(self, kind, flags, stream, payload):
        if kind in (_DATA, _HEADERS):
            self._on_message_frame(kind, flags, stream, payload)
        elif kind == _WINDOW_UPDATE:
            if stream == 0:
                self._window += int.from_bytes(payload)
            elif stream in self._outgoing:
                self._outgoing[stream].credit += int.from_bytes(payload)
        elif kind == _SETTINGS and not flags & _ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._initial_window = settings.get(_INITIAL_WINDOW_SIZE, self._initial_window)
            self._frame_size = settings.get(_MAX_FRAME_SIZE, self._frame_size)
            self._writes.append(_frame(_SETTINGS, _ACK, 0))
        elif kind == _PING and not flags & _ACK:
            self._writes.append(_frame(_PING, _ACK, 0, payload))
        elif kind == _RESET:
            self._incoming.pop(stream, None)
            self._outgoing.pop(stream, None)
            self.message_received(stream, {}, b"")

    def _on_message_frame(self, kind, flags, stream, payload):
        assert not flags & ~(_END_STREAM | _END_HEADERS), "padding and priority are not read"
        message = self._incoming.setdefault(stream, _Incoming())
        if kind == _HEADERS:
            message.fields.update(self._decoder.decode(payload, raw=True))
        else:
            message.chunks.append(payload)
            self._received += len(payload)
            if self._received > _WINDOW // 2:
                self._writes.append(_frame(_WINDOW_UPDATE, 0, 0, self._received.to_bytes(4)))
                self._received = 0
        if flags & _END_STREAM:
            del self._incoming[stream]
            self.message_received(stream, message.fields, b"".join(message.chunks))

    def _write_headers(self, stream, fields, flags):
        block = self._encoder.encode(fields, huffman=False)
        self._writes.append(_frame(_HEADERS, flags | _END_HEADERS, stream, block))

    def _flush(self):
        for stream, out in list(self._outgoing.items()):
            while out.body:
                room = min(self._window, self._initial_window + out.credit, self._frame_size)
                if room <= 0:
                    break
                piece, out.body = out.body[:room], out.body[room:]
                self._window -= len(piece)
                out.credit -= len(piece)
                last = not out.body and not out.trailers
                self._writes.append(_frame(_DATA, _END_STREAM * last, stream, piece))
            if not out.body:
                del self._outgoing[stream]
                if out.trailers:
                    self._write_headers(stream, out.trailers, _END_STREAM)
        if self._writes:
            self.transport.write(b"".join(self._writes))
            self._writes.clear()
