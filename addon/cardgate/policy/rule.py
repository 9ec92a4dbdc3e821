"""What the policy says of one agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cardgate.model.catalogue import Action, Code
from cardgate.model.endpoint import join_authority
from cardgate.model.keys import Key
from cardgate.model.operation import Operation
from cardgate.policy.hosts import Destinations


def fill_in(card_url: str, host: str) -> str:
    return card_url.replace("{host}", join_authority(host))


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    monitor: bool
    actions: Mapping[Code, Action] = field(repr=False)
    """For every code: the rule's override, else the policy's, else the default."""
    listed: bool = False
    """False for the rule of agents that no entry of `agents` matches."""
    match: str = ""
    deny: bool = False
    """Also true of the unlisted rule under `unlisted_agents: block`."""
    respelled: bool = False
    """This denial stands in for the rule `match`, whose URL was spelled another way."""
    keys: tuple[Key, ...] = ()
    card_url: str | None = None
    card_file: bytes | None = field(default=None, repr=False)
    card_credentials: tuple[bytes, ...] = ()
    """Lower-case header names."""
    pin: str | None = None
    extra_hosts: tuple[str, ...] = ()
    allow_http: bool = False
    operations: frozenset[Operation] | None = None
    """None allows all, here and in `clients` and `webhooks`. Empty allows none."""
    clients: frozenset[str] | None = None
    webhooks: Destinations | None = None
    stale_if_error: float = 0
    client_cert: Path | None = None
    audit_content: bool = False

    def card_url_for(self, host: str) -> str | None:
        return self.card_url and fill_in(self.card_url, host)

    def restricts(self, other: "Rule") -> bool:
        """Whether this rule may refuse something that `other` would let through."""
        limits = (self.pin, self.card_url, self.card_file)
        lists = (self.operations, self.clients, self.webhooks)
        return (
            self.deny
            or bool(self.keys)
            or any(limit is not None for limit in limits + lists)
            or (other.monitor and not self.monitor)
            or (
                self.actions is not other.actions
                and any(
                    action is Action.BLOCK and other.actions[code] is not Action.BLOCK
                    for code, action in self.actions.items()
                )
            )
        )
