"""Drafts a policy that enforces what a log shows. A waiver is only ever offered, as a comment."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from cardgate.model.catalogue import Action, Code
from cardgate.model.display import printable
from cardgate.model.endpoint import Endpoint, is_loopback
from cardgate.model.interface import Target
from cardgate.policy.clients import LOCAL
from cardgate.policy.matching import Match
from cardgate.policy.policy import ALWAYS_BLOCKED
from cardgate.policy.sightings import Sighting, Sightings

type Candidates = Callable[[Target], Iterable[Endpoint]]
"""The URLs at which discovery looks for a target's card by itself."""

# These arise only from a rule, so a draft without that rule would waive them.
_FROM_A_RULE = frozenset(
    {Code.CALL_DENIED, Code.CALL_WEBHOOK, Code.CARD_PIN_MISMATCH, Code.SIGNATURE_UNTRUSTED}
)
_HEAD = """\
# Drafted by `cardgate policy suggest`. Read it, then run `cardgate policy check` on it.
# It allows what the log shows, except what would have been blocked. Remove what you do not know.
# It holds nothing of the policy that was in force: copy over its keys, clients and other settings.
version: 1
extends: default
mode: enforce
unlisted_agents: block
"""
_NO_HOSTS = """\
# The log shows no other traffic, which only monitor mode records. List your model's API, and any
# other host that the runtime needs, under allow: all the rest is blocked."""


@dataclass(slots=True)
class _Entry:
    """One rule of the draft."""

    interfaces: dict[Endpoint, Sighting] = field(default_factory=dict)
    fetched: dict[Endpoint, Sighting] = field(default_factory=dict)
    cards: set[Endpoint] = field(default_factory=set)
    card_url: Endpoint | None = None
    card_advice: str | None = None


def draft_policy(seen: Sightings, candidates: Candidates) -> str:
    entries = _entries(seen, candidates)
    lines = [_HEAD]
    if seen.left_out:
        lines += [f"# Left out: {seen.left_out} of the log's records, unusable or too many.", ""]
    if clients := sorted(seen.clients - {LOCAL}):
        lines += [f"# Clients seen: {printable(', '.join(clients), 400)}", ""]
    lines.append("agents:" if entries else "agents: []")
    for match in sorted(entries, key=_narrowest_first):
        lines += [*_rule(match, entries[match], seen), ""]
    if not seen.hosts:
        lines.append(_NO_HOSTS)
    lines += ["other_traffic:", "  default: block", *_hosts("allow", seen.hosts)]
    if seen.tunnels:
        lines += _hosts("passthrough", seen.tunnels)
    return "\n".join(lines) + "\n"


def _entries(seen: Sightings, candidates: Candidates) -> dict[Match, _Entry]:
    by_host: dict[str, dict[Endpoint, Sighting]] = defaultdict(dict)
    for url, sighting in seen.interfaces.items():
        by_host[url.host][url] = sighting
    entries: dict[Match, _Entry] = defaultdict(_Entry)
    for host, interfaces in by_host.items():
        shared = host in seen.hosts or is_loopback(host)
        for url, match in _matches(interfaces, shared).items():
            entries[match].interfaces[url] = interfaces[url]
            entries[match].cards |= interfaces[url].cards
    for entry in entries.values():
        _locate_card(entry, candidates)

    # The gate lets a client fetch the card of a listed agent. Any other card needs a rule.
    owners = {card: entry for entry in entries.values() for card in entry.cards}
    for card, sighting in sorted(seen.fetched.items()):
        covering = (entries[match] for match in (*_prefixes(card), card.host) if match in entries)
        entry = next(covering, None) or owners.get(card) or entries[card]
        entry.fetched[card] = sighting
        if not entry.interfaces:
            entry.cards.add(card)
    return dict(entries)


def _matches(interfaces: dict[Endpoint, Sighting], shared: bool) -> dict[Endpoint, Match]:
    """For each interface of a host, the widest match that takes in no other agent."""
    agents_below: dict[Endpoint, set[object]] = defaultdict(set)
    agents: set[object] = set()
    for url, sighting in interfaces.items():
        agent = frozenset(sighting.cards) or url
        agents.add(agent)
        for prefix in _prefixes(url):
            agents_below[prefix].add(agent)
    if len(agents) == 1 and not shared:
        return {url: url.host for url in interfaces}
    matches: dict[Endpoint, Match] = {}
    for url, sighting in interfaces.items():
        folders = {_folder(card) for card in sighting.cards}
        own = (p for p in _prefixes(url) if p in folders and len(agents_below[p]) == 1)
        matches[url] = next(own, url)
    return matches


def _locate_card(entry: _Entry, candidates: Candidates) -> None:
    elsewhere = {
        card
        for url, sighting in entry.interfaces.items()
        for binding in sighting.bindings
        for card in sighting.cards.difference(candidates(Target(url, binding)))
    }
    if not elsewhere:
        return
    card = min(elsewhere)
    if card in entry.interfaces:
        entry.card_advice = "The card came from the old rule's card_file or card_url: copy it."
    elif len(entry.cards) > 1:
        entry.card_advice = "Several cards were used here, and a rule can name only one."
    else:
        entry.card_url = card


def _prefixes(url: Endpoint) -> Iterator[Endpoint]:
    """The URL and its parents, longest first."""
    yield url
    while url.path:
        url = url.at(url.path.rpartition("/")[0])
        yield url


def _folder(card: Endpoint) -> Endpoint | None:
    """What a well-known card URL stands under."""
    folder, found, _ = card.path.rpartition("/.well-known/")
    return card.at(folder.rstrip("/")) if found else None


def _narrowest_first(match: Match) -> tuple[str, int, str]:
    if isinstance(match, str):
        return match, 1, ""
    return match.host, -match.path.count("/"), match.url


def _scalar(value: Match) -> str:
    """A JSON string is a YAML one, and hosts and URLs in normal form are ASCII."""
    return json.dumps(value if isinstance(value, str) else value.url.replace("*", "%2A"))


def _rule(match: Match, entry: _Entry, seen: Sightings) -> Iterator[str]:
    sightings = [*entry.interfaces.values(), *entry.fetched.values()]
    blocking = sorted({code for sighting in sightings for code in sighting.blocking})
    tags = {code for s in sightings for code in s.tags if code.default is not Action.BLOCK}
    name = next((seen.names[card] for card in sorted(entry.cards) if card in seen.names), None)
    facts = [f'"{name}"'] if name else []
    if calls := sum(sighting.count for sighting in entry.interfaces.values()):
        facts.append(f"{calls:,} call{'s' * (calls != 1)}")
    else:
        facts.append("the card was fetched, and the agent never called")
    if trust := sorted({sighting.trust for sighting in sightings if sighting.trust}):
        facts.append(f"trust {', '.join(trust)}")
    if tagged := sorted(tags.difference(blocking)):
        facts.append(f"tagged {', '.join(tagged)}")
    yield f"  # Seen: {'; '.join(facts)}"
    yield f"  - match: {_scalar(match)}"
    for line in (*_card_lines(entry), *_blocking_lines(blocking)):
        yield f"    {line}"
    if operations := sorted({name for s in sightings for name in s.operations}):
        yield f"    # operations: [{', '.join(operations)}]  # to allow only those seen"


def _card_lines(entry: _Entry) -> Iterator[str]:
    def is_plain(url: Endpoint) -> bool:
        return url.scheme == "http" and not is_loopback(url.host)

    if entry.card_url:
        yield f"{'# ' * is_plain(entry.card_url)}card_url: {_scalar(entry.card_url)}"
    elif entry.card_advice:
        yield f"# {entry.card_advice}"
        yield from (f"# card_url: {_scalar(card)}" for card in sorted(entry.cards))
    if any(map(is_plain, (*entry.cards, *entry.interfaces))):
        yield "# allow_http: true  # plain HTTP is blocked without this"


def _blocking_lines(blocking: list[Code]) -> Iterator[str]:
    for code in blocking:
        yield f"# BLOCKED by {code}: {code.meaning}"
    if _FROM_A_RULE.intersection(blocking):
        yield "deny: true  # a rule of the old policy refused calls here: put it in place of this"
    elif raised := [code for code in blocking if code.default is not Action.BLOCK]:
        yield f"findings: {{{', '.join(f'{code}: block' for code in raised)}}}  # as it was"
    elif waivable := [code for code in blocking if code not in ALWAYS_BLOCKED]:
        yield f"# Read `cardgate explain {waivable[0]}` first. To let it pass all the same:"
        yield f"# findings: {{{', '.join(f'{code}: tag' for code in waivable)}}}"


def _hosts(key: str, hosts: dict[str, bool]) -> Iterator[str]:
    yield f"  {key}:" if hosts else f"  {key}: []"
    yield from (f"    - {_scalar(host)}" for host in sorted(hosts) if not hosts[host])
    if refused := sorted(filter(hosts.get, hosts)):
        yield "    # Refused, or guarded addresses. One that does not speak HTTP needs passthrough."
        yield from (f"    # - {_scalar(host)}" for host in refused)
