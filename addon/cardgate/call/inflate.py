"""Undoing Content-Encoding within a limit, a piece at a time."""

import sys
import zlib
from collections.abc import Buffer, Iterable, Iterator
from io import BytesIO
from typing import Any

import brotli

from cardgate.call.limits import MAX_CODINGS, MAX_STREAMS, TooLarge

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE = 64 * 1024
_SLICE = 4096


class _Layer:
    """One coding. `ended` says whether the input so far is a whole stream."""

    def __init__(self, coding: str, limit: int) -> None:
        self.ended = False
        self._coding, self._limit, self._size = coding, limit, 0
        self._stream: Any = None
        self._streams = 0

    def undo(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        step = self._brotli if self._coding == "br" else self._members
        try:
            for piece in filter(None, pieces):
                for output in step(piece):
                    self._size += len(output)
                    if self._size > self._limit:
                        raise TooLarge(f"it inflates past {self._limit} bytes")
                    yield output
        except (zlib.error, brotli.error, zstd.ZstdError):
            raise ValueError(f"it is not valid {self._coding}") from None

    def _brotli(self, data: bytes) -> Iterator[bytes]:
        stream = self._stream = self._stream or brotli.Decompressor()
        yield stream.process(data, output_buffer_limit=_PIECE)
        while not stream.is_finished():
            output = stream.process(b"", output_buffer_limit=_PIECE)
            if not output and stream.can_accept_more_data():
                break
            yield output
        self.ended = stream.is_finished()

    def _members(self, data: bytes) -> Iterator[bytes]:
        """gzip and zstd may be several streams, one after another."""
        while data:
            if self._stream is None or self.ended:
                self._stream = self._open(data[0])
            stream = self._stream
            while True:
                output = stream.decompress(data, _PIECE)
                yield output
                data = getattr(stream, "unconsumed_tail", b"")
                if stream.eof or not (output or data):
                    break
            self.ended, data = stream.eof, stream.unused_data

    def _open(self, first: int) -> Any:
        # An empty stream takes two bytes, and costs as much to open as a full one.
        self._streams += 1
        if self._streams > MAX_STREAMS + self._size // 1024:
            raise TooLarge(f"it is over {MAX_STREAMS} compressed streams")
        if self._coding == "zstd":
            return zstd.ZstdDecompressor()
        if self._coding != "deflate":
            return zlib.decompressobj(31)
        # Some senders leave out the zlib header (RFC 9110 8.4.1.2).
        return zlib.decompressobj(15 if first & 0x0F == 8 else -15)


class Inflater:
    """Raises ValueError for an unknown coding or a broken stream, and TooLarge past `limit`."""

    def __init__(self, content_encoding: bytes, limit: int) -> None:
        codings = codings_of(content_encoding)
        if len(codings) > MAX_CODINGS:
            raise ValueError(f"it has more than {MAX_CODINGS} content codings")
        if not {"gzip", "x-gzip", "deflate", "br", "zstd"}.issuperset(codings):
            raise ValueError("its content coding is not gzip, deflate, br or zstd")
        self._layers = [_Layer(coding, limit) for coding in reversed(codings)]

    def feed(self, data: Buffer, step: int = _SLICE) -> Iterator[bytes]:
        view = memoryview(data)
        pieces: Iterator[bytes] = (bytes(view[at : at + step]) for at in range(0, len(view), step))
        for layer in self._layers:
            pieces = layer.undo(pieces)
        return filter(None, pieces)

    @property
    def ended(self) -> bool:
        return all(layer.ended for layer in self._layers)


def codings_of(content_encoding: bytes) -> list[str]:
    names = (name.strip() for name in content_encoding.decode("latin-1").lower().split(","))
    return [name for name in names if name not in ("", "identity")]


def inflate(body: bytes, content_encoding: bytes, limit: int) -> bytes:
    """`body` with its codings undone. Raises TooLarge past `limit`, or ValueError."""
    if len(body) > limit:
        raise TooLarge(f"it is over {limit} bytes")
    if not body or not codings_of(content_encoding):
        return body
    inflater, output = Inflater(content_encoding, limit), BytesIO()
    output.writelines(inflater.feed(body))
    if not inflater.ended:
        raise ValueError("its compressed stream is cut short")
    return output.getvalue()


def salvage(body: bytes, content_encoding: bytes, limit: int) -> Iterator[bytes]:
    """All that a streaming server gets out of `body` before it meets a fault, if there is one."""
    view, given, at = memoryview(body), 0, 0
    try:
        inflater = Inflater(content_encoding, limit)
        for at in range(0, len(view), _SLICE):
            for piece in inflater.feed(view[at : at + _SLICE]):
                given += len(piece)
                yield piece
        return
    except ValueError:
        pass
    # A decompressor that fails drops that step's output, so take the last step a byte at a time.
    rest = bytearray()
    try:
        inflater = Inflater(content_encoding, limit)
        given -= sum(map(len, inflater.feed(view[:at])))
        for piece in inflater.feed(view[at : at + _SLICE], step=1):
            rest += piece[max(given, 0) :]
            given -= len(piece)
    except ValueError:
        pass
    yield bytes(rest)
