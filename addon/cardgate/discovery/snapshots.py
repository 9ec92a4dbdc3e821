"""The record of each distinct public card that the gate has fetched."""

import heapq
import json
import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from cardgate.card import Report
from cardgate.discovery import limits, store
from cardgate.model.domain import domain_of
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Trust
from cardgate.model.interface import Binding, Interface

VERIFIED = (Trust.TRUSTED, Trust.DOMAIN)

_SELECT = (
    "SELECT url, digest, raw, name, trust, key_thumbprint, first_seen, last_seen, findings, "
    "interfaces, signer, verified_at, id FROM snapshots"
)
_LATEST = "id IN (SELECT max(id) FROM snapshots GROUP BY url)"


@dataclass(frozen=True, slots=True)
class Snapshot:
    url: str
    digest: str
    raw: bytes
    name: str
    trust: Trust
    key_thumbprint: str | None
    first_seen: float
    last_seen: float
    findings: tuple[str, ...]
    interfaces: tuple[Interface, ...] = ()
    """Those on the card's own domain."""
    signer: str | None = None
    """The last key that verified it. Empty if it is unsigned, None if that is not known."""
    verified_at: float | None = None
    """When this or an earlier card at its URL last verified."""
    id: int = 0


class Sighting(NamedTuple):
    current: Snapshot
    previous: Snapshot | None


class Snapshots:
    """Several processes may share one file. Reading raises SnapshotError; writing never does."""

    def __init__(self, path: Path, warn: Callable[[str], None] | None = None) -> None:
        self._path = path
        self._store = store.Store(path, warn) if warn else None

    @classmethod
    def open(cls, path: Path, warn: Callable[[str], None]) -> Self:
        """For the proxy. `warn` may be called from any thread."""
        snapshots = cls(path, warn)
        snapshots._run(lambda _: None)
        return snapshots

    @classmethod
    def read(cls, path: Path) -> Self:
        """Changes nothing. A file that is not there holds no snapshots."""
        return cls(path)

    def latest(self, limit: int = -1) -> list[Snapshot]:
        """The newest snapshot of each URL, the most recently seen first."""
        where = f"{_LATEST} ORDER BY last_seen DESC, id DESC LIMIT ?"
        return store.read(self._path, lambda db: _select(db, where, limit))

    def history(self, url: str) -> list[Snapshot]:
        """Newest first."""
        return store.read(self._path, lambda db: _select(db, "url = ? ORDER BY id DESC", url))

    def interfaces(self) -> list[Interface]:
        """Of every URL's newest snapshot."""
        query = f"SELECT interfaces FROM snapshots WHERE {_LATEST} ORDER BY last_seen"
        found = self._run(lambda db: [i for (t,) in db.execute(query) for i in _interfaces(t)])
        return found or []

    def record(
        self, url: str, report: Report, interfaces: Sequence[Interface], seen: float
    ) -> Sighting | None:
        """Note a card as fetched at `seen`. None if the store cannot even be read."""
        sighting = None

        def work(db: sqlite3.Connection) -> None:
            nonlocal sighting
            with db:
                try:
                    db.execute("BEGIN IMMEDIATE")
                finally:
                    # Even if nothing can be written, what is there still shows a change.
                    sighting = _compare(db, url, report, tuple(interfaces), seen)
                _write(db, sighting.current)

        self._run(work)
        return sighting

    def inherit(
        self, url: str, elsewhere: Sequence[str], is_meant: Callable[[Interface], bool]
    ) -> None:
        """Begin the history of a new URL with the card that its agent last had elsewhere."""

        def work(db: sqlite3.Connection) -> None:
            def has_history() -> bool:
                return bool(db.execute("SELECT 1 FROM snapshots WHERE url = ?", (url,)).fetchone())

            if has_history():
                return
            where = "url = ? ORDER BY id DESC LIMIT 1"
            latest = (snapshot for other in elsewhere for snapshot in _select(db, where, other))
            if own := [s for s in latest if any(map(is_meant, s.interfaces))]:
                last = max(own, key=lambda snapshot: snapshot.last_seen)
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    if not has_history():  # Another worker may have been quicker.
                        _write(db, replace(last, url=url, id=0))

        self._run(work)

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _run[T](self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        return self._store.run(work) if self._store else None


def _compare(
    db: sqlite3.Connection, url: str, report: Report, interfaces: tuple[Interface, ...], seen: float
) -> Sighting:
    card, verified = report.card, report.trust in VERIFIED
    signer = report.key_thumbprint if verified else None if card.signed else ""
    current = Snapshot(
        url,
        card.digest or "",
        card.raw,
        card.name,
        report.trust,
        report.key_thumbprint,
        first_seen=seen,
        last_seen=seen,
        findings=tuple(dict.fromkeys(finding.code.value for finding in report.findings)),
        interfaces=interfaces,
        signer=signer,
        verified_at=seen if verified else None,
    )
    # A worker may check its cached card again after another has recorded the next one.
    (own,) = db.execute(
        "SELECT max(id) FROM snapshots WHERE url = :url AND digest = :digest "
        "AND :seen BETWEEN first_seen AND last_seen "
        "AND :seen < (SELECT max(first_seen) FROM snapshots WHERE url = :url)",
        {"url": url, "digest": current.digest, "seen": seen},
    ).fetchone()
    where = "url = ? AND id <= coalesce(?, id) ORDER BY id DESC LIMIT 2"
    last, before, *_ = *_select(db, where, url, own), None, None
    if last is None:
        return Sighting(current, None)
    current = replace(current, verified_at=current.verified_at or last.verified_at)
    same_signer = signer == last.signer or None in (signer, last.signer) or card.raw == last.raw
    if current.digest != last.digest or not same_signer:
        return Sighting(current, last)
    current = replace(
        current,
        id=last.id,
        first_seen=last.first_seen,
        last_seen=max(seen, last.last_seen),
        signer=last.signer if signer is None else signer,
    )
    return Sighting(current, before)


def _write(db: sqlite3.Connection, snapshot: Snapshot) -> None:
    interfaces = json.dumps(
        [[i.endpoint.url, i.binding, i.version, i.tenant, i.bare] for i in snapshot.interfaces]
    )
    row = {name: getattr(snapshot, name) for name in Snapshot.__slots__} | {
        "id": snapshot.id or None,
        "domain": domain_of(Endpoint.parse(snapshot.url).host),
        "size": len(snapshot.raw) + len(interfaces) + 3 * len(snapshot.url) + 512,
        "findings": json.dumps(snapshot.findings),
        "interfaces": interfaces,
    }
    marks = ", ".join("?" * len(row))
    db.execute(f"REPLACE INTO snapshots ({', '.join(row)}) VALUES ({marks})", list(row.values()))
    db.execute(
        "DELETE FROM snapshots WHERE id IN "
        "(SELECT id FROM snapshots WHERE url = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
        (snapshot.url, limits.MAX_HISTORY),
    )
    if _bytes_used(db) > limits.MAX_STORE:
        _make_room(db)


def _bytes_used(db: sqlite3.Connection) -> int:
    (used,) = db.execute(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()
    return int(used)


def _make_room(db: sqlite3.Connection) -> None:
    """At the cost of the domains that hold most, so that none can push out another's history."""
    shares = db.execute("SELECT -sum(size), domain FROM snapshots GROUP BY domain").fetchall()
    heapq.heapify(shares)
    while shares and _bytes_used(db) > limits.MAX_STORE * 0.98:
        share, domain = heapq.heappop(shares)
        # What has been superseded goes first, then what was seen longest ago.
        rows = db.execute(
            "SELECT id, size FROM snapshots AS s WHERE domain = ? ORDER BY "
            "id = (SELECT max(id) FROM snapshots WHERE url = s.url), last_seen, id",
            (domain,),
        ).fetchall()
        for number, size in rows[: 1 + len(rows) // 50]:
            db.execute("DELETE FROM snapshots WHERE id = ?", (number,))
            share += size
        if len(rows) > 1:
            heapq.heappush(shares, (share, domain))


def _select(db: sqlite3.Connection, where: str, *values: object) -> list[Snapshot]:
    return [_snapshot(*row) for row in db.execute(f"{_SELECT} WHERE {where}", values)]


def _snapshot(*row: Any) -> Snapshot:
    url, digest, raw, name, trust, key, first, last, findings, interfaces, *rest = row
    try:
        codes, trust = tuple(json.loads(findings)), Trust(trust)
    except (ValueError, TypeError):
        raise store.Damaged("a snapshot is garbled") from None
    return Snapshot(
        url, digest, raw, name, trust, key, first, last, codes, _interfaces(interfaces), *rest
    )


def _interfaces(text: str) -> tuple[Interface, ...]:
    try:
        return tuple(
            Interface(Endpoint.parse(url), Binding(binding), *rest)
            for url, binding, *rest in json.loads(text)
        )
    except (ValueError, TypeError):
        raise store.Damaged("a snapshot is garbled") from None
