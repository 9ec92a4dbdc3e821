"""What a card's history adds to its findings."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from cardgate.card import Report
from cardgate.card.diff import diff_cards
from cardgate.discovery import limits
from cardgate.discovery.answer import Source
from cardgate.discovery.snapshots import VERIFIED, Sighting, Snapshot, Snapshots
from cardgate.discovery.workshop import Workshop
from cardgate.model.catalogue import Code
from cardgate.model.display import printable
from cardgate.model.finding import Finding
from cardgate.model.interface import Interface

_PATHS_SHOWN = 6


class Drift(NamedTuple):
    changed: Finding | None = None
    changed_at: float = 0
    downgraded: Finding | None = None

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(filter(None, (self.changed, self.downgraded)))


def snapshot_url(source: Source) -> str:
    """Cards that differ only by their query are told apart without recording its values."""
    if query := source.url.partition("?")[2]:
        mark = hashlib.sha256(query.encode(errors="replace")).hexdigest()[:8]
        return f"{source.endpoint.url}#{mark}"
    return source.endpoint.url


class History:
    def __init__(self, snapshots: Snapshots, workshop: Workshop) -> None:
        self._snapshots, self._workshop = snapshots, workshop
        # Not the workshop's, or a large card would hold up every other agent's first call.
        self._thread = ThreadPoolExecutor(1, "cardgate-snapshots")

    async def note(
        self,
        source: Source,
        report: Report,
        interfaces: Sequence[Interface],
        seen: float,
        now: float,
        before: Drift,
    ) -> Drift | None:
        """Record a card. None if the store gave no answer in time."""
        url = snapshot_url(source)
        writing = asyncio.get_running_loop().run_in_executor(
            self._thread, self._snapshots.record, url, report, interfaces, seen
        )
        try:
            sighting = await asyncio.wait_for(writing, limits.SNAPSHOT_PATIENCE + 0.5)
        except TimeoutError:
            return None
        if sighting is None:
            return Drift()
        current, previous = sighting
        changed = None
        if previous and now < current.first_seen + limits.CHANGE_NOTICE:
            changed = before.changed if before.changed_at == current.first_seen else None
            if changed is None or not current.id:
                size = len(previous.raw) + len(current.raw)
                changed = await self._workshop.run(
                    source.endpoint.host, size // 2, lambda: _changed(previous, current)
                )
        return Drift(changed, current.first_seen, _downgraded(sighting))

    def inherit(
        self, source: Source, elsewhere: Sequence[Source], is_meant: Callable[[Interface], bool]
    ) -> None:
        """So that a card cannot shed its history by moving. It is done before the next `note`."""
        others = [snapshot_url(other) for other in elsewhere if other != source]
        self._thread.submit(self._snapshots.inherit, snapshot_url(source), others, is_meant)

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._snapshots.close)
        self._thread.shutdown()


def moment(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(when))


def signer_name(snapshot: Snapshot) -> str:
    return "nobody" if snapshot.signer == "" else snapshot.signer or "an unverified key"


def _changed(previous: Snapshot, current: Snapshot) -> Finding:
    changes = diff_cards(previous.raw, current.raw) if previous.digest != current.digest else []
    told = [f"{printable(c.path, 100)} {c.kind}" for c in changes[:_PATHS_SHOWN]]
    if len(changes) > _PATHS_SHOWN:
        told.append(f"{len(changes) - _PATHS_SHOWN} more")
    if previous.signer != current.signer:
        told.append(f"the signer was {signer_name(previous)} and is {signer_name(current)}")
    return Finding(
        Code.CARD_CHANGED,
        f"The card changed at {moment(current.first_seen)}: {', '.join(told) or 'its digest'}. "
        f"Review it with `cardgate cards diff {printable(current.url, 300)}`.",
        changes[0].path if changes else None,
    )


def _downgraded(sighting: Sighting) -> Finding | None:
    current = sighting.current
    if current.verified_at is None or current.trust in VERIFIED:
        return None
    return Finding(
        Code.CARD_DOWNGRADED,
        f"This card last verified at {moment(current.verified_at)}, and is now {current.trust}. "
        + Code.CARD_DOWNGRADED.remedy,
    )
