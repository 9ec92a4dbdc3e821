"""Turns settings of the right shape into a policy, reporting what the schema cannot see."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cardgate.model.catalogue import Action, Code
from cardgate.model.endpoint import is_loopback
from cardgate.model.keys import Key
from cardgate.model.operation import Operation
from cardgate.policy import words
from cardgate.policy.card_urls import CardUrls
from cardgate.policy.clients import LOCAL, Admission, Client, password_digest
from cardgate.policy.document import Value
from cardgate.policy.hosts import Destinations, Network, Networks
from cardgate.policy.matching import Match, RuleIndex
from cardgate.policy.mistakes import Place, Remarks, advice, quoted
from cardgate.policy.policy import Limits, Policy
from cardgate.policy.rule import Rule, fill_in
from cardgate.policy.section import Section
from cardgate.policy.sources import Sources
from cardgate.policy.traffic import OtherTraffic

_LOOPBACK = Client(LOCAL, Networks(map(words.network, ("127.0.0.0/8", "::1"))))
_DEFAULT_ACTIONS = {code: code.default for code in Code}
_LIMITS = {
    "max_body": words.size,
    "discovery_timeout": words.timeout,
    "idle_timeout": words.timeout,
    "drain": words.duration,
}


def build_policy(source: str, settings: Value, sources: Sources, remarks: Remarks) -> Policy:
    """`settings` already holds the default preset's values. Raises PolicyError."""
    top = Section(settings, remarks)
    unlisted = Rule(
        monitor=top.get("mode") == "monitor",
        actions=_actions(top, _DEFAULT_ACTIONS),
        deny=top.get("unlisted_agents") == "block",
    )
    clients = _clients(top.sections("clients"), remarks)
    names = [client.name for client in clients] or [LOCAL]
    revoked = frozenset(top.each("revoked_keys", str.strip))
    traffic = _other_traffic(Section(top.values["other_traffic"], remarks), remarks)
    limits = Section(top.values["limits"], remarks)
    amounts: dict[str, Any] = {key: limits.one(key, read) for key, read in _LIMITS.items()}

    entries: list[tuple[Match, Rule]] = []
    places: list[Place] = []
    for section in top.sections("agents"):
        match = section.one("match", words.match)
        rule = _rule(section, match, unlisted, names, sources, remarks)
        if match is not None:
            entries.append((match, rule))
            places.append(section.place)
            _warn_of_idle_settings(section, match, rule, revoked, traffic, remarks)
    index = RuleIndex(entries, unlisted)
    for position, (_, rule) in enumerate(entries):
        if (shadow := index.shadow_of(position)) is not None:
            remarks.warn(
                places[position],
                f"the rule {rule.match} can never match: {entries[shadow][1].match} "
                f"({places[shadow]}) comes first and covers it. Put the narrower rule first.",
            )

    warnings = remarks.conclude()
    return Policy(
        source=source,
        digest=sources.digest,
        files=sources.files,
        warnings=warnings,
        monitor=unlisted.monitor,
        versions=frozenset(top.each("versions", lambda version: str(float(version)))),
        revoked_keys=revoked,
        clients=clients,
        limits=Limits(**amounts),
        other_traffic=traffic,
        rules=tuple(rule for _, rule in entries),
        unlisted=unlisted,
        _index=index,
        _card_urls=CardUrls(entries),
        _admission=Admission(clients or [_LOOPBACK]),
    )


def _actions(section: Section, base: Mapping[Code, Action]) -> Mapping[Code, Action]:
    if "findings" not in section.values:
        return base
    overrides = section.values["findings"].fields()
    return {**base, **{Code(code): Action(action.content) for code, action in overrides.items()}}


def _rule(
    section: Section,
    match: Match | None,
    unlisted: Rule,
    client_names: list[str],
    sources: Sources,
    remarks: Remarks,
) -> Rule:
    def known_client(name: str) -> str:
        if name not in client_names:
            raise ValueError(f"no client is named {quoted(name)}. {advice(name, client_names)}")
        return name

    def card_url(text: str) -> str:
        text = text.strip()
        host = (match if isinstance(match, str) else match.host) if match else "localhost"
        sample = fill_in(text, host.replace("*", "any"))
        if "{" in sample or "}" in sample:
            raise ValueError("the only placeholder is {host}")
        url = words.url(sample)
        if url.scheme == "http" and not is_loopback(url.host) and not section.get("allow_http"):
            raise ValueError("the URL is plain HTTP. Use https://, or add allow_http: true")
        return text

    def keys(path: Path) -> tuple[Key, ...]:
        return sources.keys(path, lambda cause: remarks.warn(given["keys"].place, f"keys: {cause}"))

    given = section.values
    if "card_url" in given and "card_file" in given:
        remarks.mistake(given["card_file"].place, "give card_url or card_file, not both.")
    operations = frozenset(section.each("operations", Operation))
    clients = frozenset(section.each("clients", known_client))
    webhooks = section.each("webhooks", words.destination)
    return Rule(
        monitor=section.get("mode") == "monitor" if "mode" in given else unlisted.monitor,
        actions=_actions(section, unlisted.actions),
        listed=True,
        match=(match if isinstance(match, str) else match.url) if match else "",
        deny=section.get("deny", False),
        keys=section.file("keys", keys) or (),
        card_url=section.one("card_url", card_url),
        card_file=section.file("card_file", sources.content),
        card_credentials=tuple(dict.fromkeys(section.each("card_credentials", words.header_name))),
        pin=section.one("pin", lambda pin: pin.strip().lower()),
        extra_hosts=tuple(section.each("extra_hosts", words.host_pattern)),
        allow_http=section.get("allow_http", False),
        operations=operations if "operations" in given else None,
        clients=clients if "clients" in given else None,
        webhooks=Destinations(webhooks) if "webhooks" in given else None,
        stale_if_error=section.one("stale_if_error", words.duration) or 0,
        client_cert=section.file("client_cert", sources.certificate),
        audit_content=section.get("audit_content", False),
    )


def _warn_of_idle_settings(
    section: Section,
    match: Match,
    rule: Rule,
    revoked: frozenset[str],
    traffic: OtherTraffic,
    remarks: Remarks,
) -> None:
    if traffic.passes_through(match if isinstance(match, str) else match.host):
        remarks.warn(
            section.place,
            f"the rule {rule.match} can never match a call over TLS: other_traffic.passthrough "
            "tunnels its host unread.",
        )
    if rule.deny and (idle := sorted(section.values.keys() & {"clients", "operations"})):
        remarks.warn(
            section.place,
            f"deny refuses every call, whatever is in {' and '.join(idle)}. To allow only those "
            "listed, remove deny.",
        )
    if rule.keys and all(key.thumbprint in revoked for key in rule.keys):
        remarks.warn(section.values["keys"].place, "every key in this file is revoked.")


def _clients(sections: list[Section], remarks: Remarks) -> tuple[Client, ...]:
    clients: dict[str, Client] = {}
    places: dict[str, Place] = {}
    for section in sections:
        networks = Networks(section.each("networks", words.network))
        password = section.one("password_env", _password)
        if section.written.keys() <= {"name"}:
            remarks.mistake(section.place, "a client needs networks, password_env or both.")
        if (name := section.one("name", str.strip)) is None:
            continue
        if name in clients:
            remarks.mistake(section.place, f"the client {name} is also defined at {places[name]}.")
        clients[name], places[name] = Client(name, networks or None, password), section.place
    return tuple(clients.values())


def _password(variable: str) -> bytes:
    # A secret made from a file often keeps the file's last line break.
    if password := os.environ.get(variable, "").rstrip("\r\n"):
        return password_digest(os.fsencode(password))
    raise ValueError(f"the environment variable {variable} is unset or empty")


def _other_traffic(section: Section, remarks: Remarks) -> OtherTraffic:
    block = Destinations(section.each("block", words.destination))

    def unless_blocked(key: str) -> Destinations:
        entries = section.placed(key, words.destination)
        for entry, place in entries:
            if _is_covered(entry, block):
                remarks.warn(place, f"{entry} in {key} has no effect: block covers it, and wins.")
        return Destinations(entry for entry, _ in entries)

    return OtherTraffic(
        block_by_default=section.get("default") == "block",
        allow=unless_blocked("allow"),
        block=block,
        passthrough=unless_blocked("passthrough"),
    )


def _is_covered(entry: str | Network, block: Destinations) -> bool:
    return entry in block if isinstance(entry, str) else block.networks.covers(entry)
