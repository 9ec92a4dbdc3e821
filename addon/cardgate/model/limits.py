"""The proxy's fixed limits. The policy's `limits` hold those that an operator may change."""

MIB = 1 << 20

MAX_HEAD = 64 * 1024
"""A request's or response's start line and headers."""

MAX_HELD = 192 * MIB
"""Bodies that one process holds for inspection at a time, unless `max_body` asks for more."""

MAX_BACKLOG = 256 * 1024
"""Bytes that may wait on one stream before its sender is paused."""

PATIENCE = 30.0
"""Seconds for a head to arrive once begun, for a held body to go on, and for a dial."""

MIN_RATE = 1024
"""Bytes a second that a held body must average, after `PATIENCE`."""

MAX_STREAMS = 1024
"""Concurrent streams on one HTTP/2 connection."""
