"""What an audit log shows of agents and other hosts. Nothing in a record is taken on trust."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from cardgate.model.catalogue import Action, Code
from cardgate.model.display import printable
from cardgate.model.endpoint import Endpoint, address_of, is_loopback, normal_host
from cardgate.model.finding import Trust
from cardgate.model.interface import Binding
from cardgate.model.operation import Operation
from cardgate.policy.clients import LOCAL
from cardgate.policy.paths import climbs
from cardgate.policy.policy import UNLISTED

MAX_SIGHTINGS = 5_000
"""Of each kind: interfaces, cards, hosts and clients."""
_MAX_URL = 500
_MAX_CARDS = 8

type Record = Mapping[str, Any]


@dataclass(slots=True)
class Sighting:
    """The calls to one interface, or the fetches of one card."""

    count: int = 0
    trust: Trust | None = None
    bindings: set[Binding] = field(default_factory=set)
    operations: set[Operation] = field(default_factory=set)
    cards: set[Endpoint] = field(default_factory=set)
    blocking: set[Code] = field(default_factory=set)
    tags: set[Code] = field(default_factory=set)


@dataclass(slots=True)
class Sightings:
    interfaces: dict[Endpoint, Sighting] = field(default_factory=dict)
    fetched: dict[Endpoint, Sighting] = field(default_factory=dict)
    """Cards that clients fetched."""
    names: dict[Endpoint, str] = field(default_factory=dict)
    """By card URL, already made printable."""
    hosts: dict[str, bool] = field(default_factory=dict)
    """Hosts of other traffic, each with whether allowing it would lift a refusal."""
    tunnels: dict[str, bool] = field(default_factory=dict)
    clients: set[str] = field(default_factory=set)
    left_out: int = 0
    """Records that were unusable or past MAX_SIGHTINGS."""

    def __bool__(self) -> bool:
        return bool(self.interfaces or self.fetched or self.hosts or self.tunnels)


def gather(records: Iterable[Record]) -> Sightings:
    seen = Sightings()
    urls: dict[str, Endpoint] = {}
    for record in records:
        event = record.get("event")
        try:
            if event == "call":
                _call(seen, record, urls)
            elif event == "card":
                _card(seen, record, urls)
            elif event == "egress":
                _egress(seen, record)
        except ValueError:
            seen.left_out += 1
        client = record.get("client")
        if isinstance(client, str) and len(seen.clients) < MAX_SIGHTINGS:
            seen.clients.add(client[:64])
    return seen


def _call(seen: Sightings, record: Record, urls: dict[str, Endpoint]) -> None:
    sighting = _slot(seen.interfaces, _url(record.get("url"), urls), Sighting())
    sighting.bindings.update(_members(Binding, [record.get("binding")]))
    sighting.operations.update(_members(Operation, [record.get("operation")]))
    if len(sighting.cards) < _MAX_CARDS:
        with suppress(ValueError):
            sighting.cards.add(_url(record.get("card_url"), urls))
    _count(sighting, record, record.get("details"))
    codes = _members(Code, record.get("findings"))
    sighting.tags.update(codes)
    if not record.get("details") and _was_blocked(record):
        sighting.blocking.update(code for code in codes if code.default is Action.BLOCK)


def _card(seen: Sightings, record: Record, urls: dict[str, Endpoint]) -> None:
    url = _url(record.get("url"), urls)
    if record.get("action") in ("delivered", "refused"):
        _count(_slot(seen.fetched, url, Sighting()), record, record.get("findings"))
    if isinstance(name := record.get("name"), str) and name and len(seen.names) < MAX_SIGHTINGS:
        seen.names[url] = printable(name, 50)


def _egress(seen: Sightings, record: Record) -> None:
    if not isinstance(record.get("host"), str):
        raise ValueError("no host")
    host, action = normal_host(record["host"]), record.get("action")
    if action == "refused" and Code.DESTINATION_DENIED not in _members(
        Code, record.get("findings")
    ):
        return
    address = address_of(host)
    # Listing such a host lifts the address guards, which monitor mode leaves in place.
    guarded = (address is not None and (address.is_link_local or address.is_unspecified)) or (
        is_loopback(host) and record.get("client") != LOCAL
    )
    hosts = seen.tunnels if action == "tunnelled" else seen.hosts
    refused = action == "refused" or _was_blocked(record)
    hosts[host] = _slot(hosts, host, False) or refused or guarded


def _count(sighting: Sighting, record: Record, rulings: object) -> None:
    sighting.count += 1
    sighting.trust = next(iter(_members(Trust, [record.get("trust")])), sighting.trust)
    for ruling in rulings if isinstance(rulings, list) else ():
        # That an agent was unlisted is what a draft is there to change.
        if isinstance(ruling, dict) and ruling.get("message") != UNLISTED:
            codes = sighting.blocking if ruling.get("action") == "block" else sighting.tags
            codes.update(_members(Code, [ruling.get("code")]))


def _was_blocked(record: Record) -> bool:
    return bool(record.get("would_block")) or record.get("verdict") == "block"


def _members[E: StrEnum](kind: type[E], words: object) -> list[E]:
    if not isinstance(words, list):
        return []
    return [kind(word) for word in words if isinstance(word, str) and word in kind]


def _slot[K, V](table: dict[K, V], key: K, new: V) -> V:
    if key not in table and len(table) >= MAX_SIGHTINGS:
        raise ValueError("too many")
    return table.setdefault(key, new)


def _url(text: object, parsed: dict[str, Endpoint]) -> Endpoint:
    if not isinstance(text, str) or len(text) > _MAX_URL:
        raise ValueError("no URL")
    url = parsed.get(text)
    if url is None:
        url = Endpoint.parse(text)
        # Writing it out also raises for a lone surrogate, which no URL can spell.
        if climbs(url.path) or len(url.url) > _MAX_URL:
            raise ValueError("no rule can name this URL")
        if len(parsed) < 2 * MAX_SIGHTINGS:
            parsed[text] = url
    return url
