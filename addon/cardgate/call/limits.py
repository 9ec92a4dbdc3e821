"""The limits on what is read of a call and its reply."""

# A call past one of these is `call.ambiguous`.
MAX_DEPTH = 1000
MAX_MEMBERS = 1000
"""In each object that the gate reads. Parts, data and metadata are not counted."""
MAX_TENANT = 1024
MAX_VALUE = 16 * 1024
"""Bytes of JSON in a method, tenant or webhook URL, and characters in a key that is read."""
MAX_CODINGS = 4
MAX_STREAMS = 1024
"""Compressed streams one after another in a body, and one more for each KiB that they give."""

MAX_ID = 256
"""Longer ids are cut short in the audit log, and a longer JSON-RPC id is not echoed."""
MAX_CACHED_KEY = 512
"""Work on a longer path or header is not cached, so that the caches stay small."""

MAX_EXTENDED_CARD = 1024 * 1024
MAX_WATCHED = 256 * 1024
"""Bytes kept of one reply or event, to find its task and state."""
MAX_WATCHED_INFLATION = 4 * 1024 * 1024
MAX_INFLATION_AT_ONCE = 256 * 1024
"""A chunk that inflates past this is left until the whole body can be read off the event loop."""


class TooLarge(Exception):
    """A body is over its limit, before or after inflation."""
