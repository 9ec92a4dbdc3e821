"""Finding the snapshots that `cardgate cards` is asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cardgate.cli.check_targets import parse_url
from cardgate.cli.options import InputError
from cardgate.discovery import Snapshot, SnapshotError, Snapshots
from cardgate.discovery.answer import Source
from cardgate.discovery.drift import snapshot_url
from cardgate.model.display import printable
from cardgate.model.endpoint import Endpoint, split_authority
from cardgate.model.interface import Target
from cardgate.model.state import SNAPSHOTS


@contextmanager
def _reading(state_dir: Path) -> Iterator[Snapshots]:
    try:
        yield Snapshots.read(state_dir / SNAPSHOTS)
    except SnapshotError as error:
        raise InputError(printable(f"{error}.")) from None


def nothing_in(state_dir: Path) -> str:
    return (
        f"There are no snapshots in {printable(str(state_dir))}. The proxy keeps one of each card "
        "that it fetches; give this command the same --state-dir."
    )


def latest(state_dir: Path) -> list[Snapshot]:
    with _reading(state_dir) as store:
        return sorted(store.latest(), key=lambda snapshot: snapshot.url)


def histories(state_dir: Path, wanted: str) -> Iterator[list[Snapshot]]:
    """Of each card that `wanted` names, newest first."""
    source = parse_url(wanted, "the card")
    snapshots = latest(state_dir)
    if not snapshots:
        raise InputError(nothing_in(state_dir))
    matches = _matches(snapshots, wanted, source)
    if not matches:
        shown = printable(source.endpoint.url if "://" in wanted else wanted.partition("?")[0])
        raise InputError(f"no snapshot is of {shown}. `cardgate cards list` shows what there is.")
    with _reading(state_dir) as store:
        yield from filter(None, (store.history(snapshot.url) for snapshot in matches))


def _matches(snapshots: list[Snapshot], wanted: str, source: Source) -> list[Snapshot]:
    """By the first reading that fits: a card's URL, an interface's, then all that lies beneath."""
    asked = source.endpoint
    if exact := [s for s in snapshots if s.url in (wanted, snapshot_url(source))]:
        return exact
    places = [(s, [Endpoint.parse(s.url), *(i.endpoint for i in s.interfaces)]) for s in snapshots]
    has_scheme = "://" in wanted
    port = asked.port if has_scheme else split_authority(wanted.split("/")[0].split("?")[0])[1]

    def is_on_host(place: Endpoint) -> bool:
        return place.host == asked.host and port in (None, place.port)

    def is_it(place: Endpoint) -> bool:
        return is_on_host(place) and place.path == asked.path and bool(has_scheme or asked.path)

    def is_beneath(place: Endpoint) -> bool:
        return is_on_host(place) and f"{place.path}/".startswith(f"{asked.path}/")

    for reading in (is_it, is_beneath):
        if found := [snapshot for snapshot, own in places if any(map(reading, own))]:
            return found
    # The URL of a call, which may hold a tenant.
    return [
        s for s in snapshots if any(Target(asked, i.binding).declared_by(i) for i in s.interfaces)
    ]
