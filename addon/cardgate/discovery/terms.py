"""What the policy has to say about a card."""

from cardgate.card import Card, Terms
from cardgate.dial import Reach
from cardgate.discovery.limits import MAX_TARGETS_PER_CARD
from cardgate.model.domain import host_matches, same_domain
from cardgate.model.endpoint import Endpoint
from cardgate.model.interface import Interface
from cardgate.policy import Policy, Rule


def terms_for(url: Endpoint, rule: Rule, policy: Policy) -> Terms:
    return Terms(url, rule.keys, policy.revoked_keys, rule.pin, rule.extra_hosts, rule.allow_http)


def is_at_home(host: str, other: str, rule: Rule) -> bool:
    return same_domain(host, other) or any(host_matches(p, other) for p in rule.extra_hosts)


def own_interfaces(card: Card, url: Endpoint, rule: Rule) -> list[Interface]:
    """Only these become known: else any card could have another site's API treated as A2A."""
    first = card.interfaces[:MAX_TARGETS_PER_CARD]
    return [i for i in first if is_at_home(url.host, i.endpoint.host, rule)]


def rule_for_card(card: Card, url: Endpoint, policy: Policy) -> Rule:
    """The rule of the card's URL, or else of its interfaces."""
    rule = policy.is_card_url(url) or policy.rule_for(url)
    if rule.listed:
        return rule
    for interface in card.interfaces[:MAX_TARGETS_PER_CARD]:
        theirs = policy.rule_for(interface.endpoint)
        # A card must not earn another party's waivers by naming that party's URL.
        if theirs.listed and is_at_home(interface.endpoint.host, url.host, theirs):
            return theirs
    return rule


def reach_for(policy: Policy, rule: Rule, remote: bool, agent: Endpoint) -> Reach:
    client_certs = ((agent.host, rule.client_cert),) if rule.client_cert else ()
    return Reach(policy, remote, rule.listed, client_certs=client_certs)
