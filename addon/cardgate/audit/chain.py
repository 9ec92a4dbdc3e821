"""One writer's hash chain, as a structlog logger."""

import secrets
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from structlog import BoundLoggerBase

from cardgate.audit.keys import AuditKey
from cardgate.audit.record import SEALS, Record, to_line
from cardgate.audit.sinks import FileSink, ShortWriteError, StreamSink

type Entry = tuple[str, str, Record]
"""An event, its time and its fields: a record that has no place in the chain yet."""


class Chain(BoundLoggerBase):
    """Advances only over lines that were written, so a failed write leaves no gap."""

    def __init__(self, sink: FileSink | StreamSink, key: AuditKey) -> None:
        # These come first in every line, which is how a reader finds a record after a torn one.
        head = {"event": None, "time": None, "writer": secrets.token_hex(8), "seq": 0, "prev": None}
        super().__init__(sink, [self._render], head)
        self._key = key
        self._time = ""
        self._fields: Record = {}
        self.seq = 0
        self._prev: str | None = None

    def _render(self, _logger: object, _method: str, record: Any) -> bytes:
        record["time"] = self._time
        record["seq"] = self.seq
        record["prev"] = self._prev
        record |= self._fields  # Given to structlog as keywords, they would be copied twice.
        return to_line(record)

    def append(self, entries: Sequence[Entry]) -> None:
        """Write `entries` in one piece. After an OSError, `seq` tells how many were written."""
        seq, prev = self.seq, self._prev
        lines = []
        try:
            for event, self._time, self._fields in entries:
                (line,), _ = self._process_event("write", event, {})
                if event in SEALS:
                    line = self._key.seal(line)
                lines.append(line)
                self._prev = sha256(line).hexdigest()
                self.seq += 1
            lines.append(b"")
            self._logger.write(b"\n".join(lines))
        except BaseException as error:
            kept = error.lines if isinstance(error, ShortWriteError) else 0
            self.seq = seq + kept
            self._prev = sha256(lines[kept - 1]).hexdigest() if kept else prev
            raise
