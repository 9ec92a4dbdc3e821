"""A loaded policy, and the decisions that it makes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardgate.model.catalogue import Action, Code
from cardgate.model.endpoint import Address, Endpoint
from cardgate.model.finding import Finding, Outcome, Ruling, Verdict
from cardgate.model.operation import Operation
from cardgate.policy.card_urls import CardUrls
from cardgate.policy.clients import Admission, Client
from cardgate.policy.hosts import Destinations
from cardgate.policy.matching import RuleIndex
from cardgate.policy.rule import Rule
from cardgate.policy.traffic import OtherTraffic

ALWAYS_BLOCKED = frozenset(
    {Code.INTERNAL_ERROR, Code.DESTINATION_MISMATCH, Code.CALL_TOO_LARGE, Code.CARD_TOO_LARGE}
)
"""Neither an override nor monitor mode relaxes these."""

UNLISTED = "No rule matches this agent, and unlisted_agents is block. Add it to agents."

_ALLOWED = Verdict(Outcome.ALLOW)


@dataclass(frozen=True, slots=True)
class Limits:
    """In bytes and seconds."""

    max_body: int
    discovery_timeout: float
    idle_timeout: float
    drain: float


@dataclass(frozen=True, slots=True, eq=False)
class Policy:
    source: str
    digest: str
    """Of the settings, whatever their layout, and of the files that they name."""
    files: tuple[Path, ...]
    """All that were read. Links are not resolved, since a ConfigMap changes by moving one."""
    warnings: tuple[str, ...]
    monitor: bool
    versions: frozenset[str]
    revoked_keys: frozenset[str]
    clients: tuple[Client, ...]
    limits: Limits
    other_traffic: OtherTraffic
    rules: tuple[Rule, ...] = field(repr=False)
    unlisted: Rule
    _index: RuleIndex
    _card_urls: CardUrls
    _admission: Admission

    def rule_for(self, endpoint: Endpoint) -> Rule:
        """The first rule that matches, or else the rule for unlisted agents."""
        return self._index.rule_for(endpoint)

    def names_host(self, host: str) -> bool:
        """Whether a URL-prefix rule admits an agent somewhere on this normal host."""
        return host in self._index.prefixed_hosts

    def is_card_url(self, endpoint: Endpoint) -> Rule | None:
        """The first rule whose `card_url` this is."""
        return self._card_urls.rule_for(endpoint)

    def identify(self, address: Address, proxy_authorization: bytes | None) -> str | None:
        """The client's name, or None if it is not admitted."""
        return self._admission.identify(address, proxy_authorization)

    def denials(
        self, rule: Rule, client: str, operation: Operation | None, webhooks: Sequence[str]
    ) -> tuple[Finding, ...]:
        """What the rule forbids outright. A card fetch has no `operation`."""
        findings: tuple[Finding, ...] = ()
        if reason := _denial(rule, client, operation):
            findings = (Finding(Code.CALL_DENIED, reason),)
        if rule.webhooks is not None and (stray := _stray(webhooks, rule.webhooks)):
            message = f"A push-notification URL {stray} the webhooks of the rule {rule.match}."
            findings += (Finding(Code.CALL_WEBHOOK, message),)
        return findings

    def decide(self, findings: Iterable[Finding], rule: Rule | None) -> Verdict:
        """With no rule, the policy's own mode and overrides apply."""
        rule = rule or self.unlisted
        blocks: list[Ruling] = []
        tags: list[Ruling] = []
        for finding in dict.fromkeys(findings):
            action = rule.actions[finding.code]
            if action is not Action.IGNORE:
                (blocks if action is Action.BLOCK else tags).append(Ruling(finding, action))
        if not blocks:
            return Verdict(Outcome.TAG, tuple(tags)) if tags else _ALLOWED
        if rule.monitor and ALWAYS_BLOCKED.isdisjoint(ruling.finding.code for ruling in blocks):
            return Verdict(Outcome.TAG, (*blocks, *tags), would_block=True)
        return Verdict(Outcome.BLOCK, (*blocks, *tags))


def _denial(rule: Rule, client: str, operation: Operation | None) -> str | None:
    if rule.deny:
        if rule.respelled:
            return (
                f"A server may read this URL as {rule.match}, which a rule denies or restricts. "
                "Spell the URL as that rule does, or give it a rule of its own."
            )
        if rule.listed:
            return f"The rule {rule.match} denies this agent."
        return UNLISTED
    if rule.clients is not None and client not in rule.clients:
        return f"The client {client} is not among the clients of the rule {rule.match}."
    if operation and rule.operations is not None and operation not in rule.operations:
        return f"{operation} is not among the operations of the rule {rule.match}."
    return None


def _stray(webhooks: Sequence[str], allowed: Destinations) -> str | None:
    """Describes the first URL outside `allowed`. Only its host is told: the rest may be secret."""
    for url in webhooks:
        try:
            host = Endpoint.parse(url).host
        except ValueError:
            return "is not a plain http(s) URL, so it is outside"
        if host not in allowed:
            return f"is on {host}, outside"
    return None
