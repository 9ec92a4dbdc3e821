"""mitmproxy's buffered HTTP/2 state machine, with the flow control that it lacks."""

from collections import defaultdict
from typing import Any

import h2.config
import h2.events
import hpack
from h2.connection import ConnectionState
from h2.errors import ErrorCodes
from h2.stream import StreamState
from hyperframe.frame import GoAwayFrame, HeadersFrame
from mitmproxy.proxy.layers.http._http_h2 import BufferedH2Connection, SendH2Data

from cardgate.model.limits import MAX_BACKLOG, MAX_HEAD, MAX_STREAMS

_NARROW, _WIDE = 64 * 1024, 2 * MAX_BACKLOG
_MAX_WIDE = 64
"""Only this many streams, of those seen to flow, get the wide window. That bounds what stalled
streams can hold at 92 MiB. A window for the whole connection would let them stop all others."""

_WRITABLE = (StreamState.OPEN, StreamState.HALF_CLOSED_REMOTE)
_READABLE = (StreamState.OPEN, StreamState.HALF_CLOSED_LOCAL)


class _Encoder(hpack.Encoder):
    def encode(self, headers: Any, huffman: bool = False) -> bytes:
        """Huffman coding in Python costs much CPU, and saves a few bytes."""
        return super().encode(headers, huffman)


class Paced(BufferedH2Connection):
    """Grants a stream more window only once its data has moved on."""

    MAX_CLOSED_STREAMS = 2 * MAX_STREAMS
    """h2 would remember 65,536 on each long-lived connection."""

    def __init__(self, client_side: bool) -> None:
        config = h2.config.H2Configuration(
            client_side=client_side,
            validate_outbound_headers=False,
            normalize_outbound_headers=False,
            normalize_inbound_headers=False,
        )
        super().__init__(config)
        self.encoder = _Encoder()
        self.local_settings.initial_window_size = _NARROW
        self.local_settings.max_concurrent_streams = MAX_STREAMS
        self.local_settings.enable_push = 0
        self.local_settings.acknowledge()
        self.owed: defaultdict[int, int] = defaultdict(int)
        """For each stream, the bytes received and not yet acknowledged."""
        self.wide: set[int] = set()
        self.leaving = False
        self.initiate_connection()  # type: ignore[no-untyped-call]

    @property
    def in_head(self) -> bool:
        """Whether a block of headers has begun to arrive, and not ended."""
        frames = self.incoming_buffer
        return bool(frames._headers_buffer) or frames._data[3:4] == bytes([HeadersFrame.type])

    @property
    def overfed(self) -> bool:
        """h2 would gather 16 MiB of a frame, or 64 frames of a head, before it objects."""
        frames = self.incoming_buffer
        gathered = len(frames._data) + sum(len(frame.data) for frame in frames._headers_buffer)
        return gathered > self.max_inbound_frame_size + MAX_HEAD

    def repay(self, stream_id: int, in_use: bool) -> None:
        self.acknowledge_received_data(self.owed.pop(stream_id), stream_id)
        stream = self.streams.get(stream_id)
        if (
            in_use
            and stream
            and stream.state_machine.state in _READABLE
            and stream._actual_content_length >= _NARROW // 2
            and stream_id not in self.wide
            and len(self.wide) < _MAX_WIDE
        ):
            self.wide.add(stream_id)
            self.increment_flow_control_window(_WIDE - _NARROW, stream_id)

    def can_send(self, stream_id: int) -> bool:
        stream = self.streams.get(stream_id)
        return (
            stream is not None
            and stream.state_machine.state in _WRITABLE
            and self.state_machine.state is not ConnectionState.CLOSED
        )

    def cancel(self, stream_id: int, code: int) -> None:
        stream = self.streams.get(stream_id)
        if stream and stream.open and self.state_machine.state is not ConnectionState.CLOSED:
            self.reset_stream(stream_id, code)
        self.stream_trailers.pop(stream_id, None)  # mitmproxy keeps those of a reset stream.

    def send_data(
        self, stream_id: int, data: Any, end_stream: bool = False, pad_length: None = None
    ) -> None:
        waiting = self.stream_buffers.get(stream_id)
        if waiting and not data:
            # mitmproxy would hold a bare END_STREAM back for window that it does not need.
            waiting[-1] = SendH2Data(waiting[-1].data, end_stream)
        elif not waiting and self.local_flow_control_window(stream_id) < 0:
            # SETTINGS can make a window negative (RFC 9113 6.9.2), on which mitmproxy raises.
            size = self.max_outbound_frame_size
            self.stream_buffers[stream_id].append(SendH2Data(data[:size], end_stream))
            if rest := data[size:]:
                super().send_data(stream_id, rest)
        else:
            super().send_data(stream_id, data, end_stream)

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> Any:
        """h2 ends all streams on GOAWAY, where RFC 9113 6.8 lets the accepted ones finish."""
        if frame.error_code:
            return super()._receive_goaway_frame(frame)
        self.leaving = True
        refused = [
            h2.events.StreamReset(stream_id=number, error_code=ErrorCodes.REFUSED_STREAM)
            for number, stream in self.streams.items()
            if self.config.client_side and number > frame.last_stream_id and stream.open
        ]
        return [], refused
