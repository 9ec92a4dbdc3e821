"""Locating, fetching and caching cards and keys, and the record of the cards seen."""

from cardgate.discovery.directory import Directory
from cardgate.discovery.query import Copy, Found, Query, Reviewed
from cardgate.discovery.snapshots import Snapshot, Snapshots
from cardgate.discovery.store import SnapshotError

__all__ = [
    "Copy",
    "Directory",
    "Found",
    "Query",
    "Reviewed",
    "Snapshot",
    "SnapshotError",
    "Snapshots",
]
