"""What the policy has to say about a card."""

from collections.abc import Iterable

from cardgate.card import Card, Terms
from cardgate.dial import Reach
from cardgate.discovery.limits import MAX_TARGET_BYTES_PER_CARD, MAX_TARGETS_PER_CARD
from cardgate.model.domain import host_matches, same_domain
from cardgate.model.endpoint import Endpoint
from cardgate.model.interface import Interface
from cardgate.policy import Policy, Rule


def terms_for(url: Endpoint, rule: Rule, policy: Policy) -> Terms:
    return Terms(url, rule.keys, policy.revoked_keys, rule.pin, rule.extra_hosts, rule.allow_http)


def _is_at_home(host: str, other: str, rule: Rule) -> bool:
    return same_domain(host, other) or any(host_matches(p, other) for p in rule.extra_hosts)


def own_interfaces(card: Card, url: Endpoint, rule: Rule) -> list[Interface]:
    """Only these become known: else any card could have another site's API treated as A2A."""
    own, room = [], MAX_TARGET_BYTES_PER_CARD
    for interface in card.interfaces[:MAX_TARGETS_PER_CARD]:
        size = len(interface.endpoint.path) + len(interface.tenant)
        if size <= room and _is_at_home(url.host, interface.endpoint.host, rule):
            own.append(interface)
            room -= size
    return own


def rule_for_card(interfaces: Iterable[Endpoint], url: Endpoint, policy: Policy) -> Rule:
    """The rule of the card's URL, or else of its interfaces."""
    rule = policy.is_card_url(url) or policy.rule_for(url)
    if rule.listed:
        return rule
    for endpoint in interfaces:
        theirs = policy.rule_for(endpoint)
        # A card must not earn another party's waivers by naming that party's URL.
        if theirs.listed and _is_at_home(endpoint.host, url.host, theirs):
            # Nor escape its keys or pin by naming a neighbour's first.
            if theirs.keys or theirs.pin:
                return theirs
            rule = rule if rule.listed else theirs
    return rule


def reach_for(policy: Policy, rule: Rule, remote: bool, agent: Endpoint) -> Reach:
    client_certs = ((agent.host, rule.client_cert),) if rule.client_cert else ()
    return Reach(policy, remote, rule.listed, client_certs=client_certs)
