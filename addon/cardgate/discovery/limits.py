"""Discovery's fixed limits. Times are in seconds, and counts are for one process."""

from cardgate.model.limits import MIB

DEFAULT_LIFETIME = 300.0
MIN_LIFETIME = 1.0
MAX_LIFETIME = 3600.0
RENEW_AFTER = 0.8
"""The part of its lifetime after which a card in use is revalidated in the background."""
FAILURE_LIFETIME = 5.0
PROBE_LIFETIME = 300.0
SECOND_CHANCE_INTERVAL = 10.0
"""Between fresh fetches for a signature that keeps failing."""
CHANGE_NOTICE = 86400.0

MAX_CANDIDATES = 10
GRPC_PATIENCE = 1.0
"""How long a gRPC port may keep the search from its other candidates."""

MAX_SEARCHES = 8192
MAX_SEARCHES_PER_HOST = 2048
MAX_FETCHES = 1024
MAX_FETCHES_PER_HOST = 256
MAX_ARRIVING = 32 * MIB
"""Of large bodies being received, and again of those waiting to be read."""
MAX_ARRIVING_PER_HOST = 8 * MIB
MAX_FIELD = 16 * 1024
MAX_FIELDS = 100
MAX_WIRE = 2 * MIB
"""One answer with its heads and framing."""

LARGE = 16 * 1024
"""Cards and key sets over this size are read and checked off the event loop."""
HUGE = 160 * 1024
"""Over this size they queue apart, so that an ordinary large card never waits for one."""

MAX_CARDS, MAX_CARD_MEMORY = 20_000, 64 * MIB
MAX_KEY_SETS, MAX_KEY_MEMORY = 20_000, 48 * MIB
MAX_FAILURES, MAX_FAILURE_MEMORY = 10_000, 8 * MIB
MAX_RESULTS, MAX_RESULT_MEMORY = 50_000, 24 * MIB
MAX_RECENT, MAX_RECENT_MEMORY = 256, 4 * MIB
MAX_TARGETS, MAX_TARGET_MEMORY = 100_000, 16 * MIB
MAX_TARGETS_PER_CARD, MAX_TARGET_BYTES_PER_CARD = 256, 32 * 1024
"""So that a few cards cannot push every other agent's interfaces out of the index."""

MAX_HISTORY = 20
"""Snapshots of one URL."""
MAX_STORE = 256 * MIB
SNAPSHOT_PATIENCE = 2.0
"""How long a call waits for the snapshot store."""
