"""What is asked of the directory, and what it answers."""

from dataclasses import dataclass
from typing import NamedTuple

from cardgate.card import Report
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Finding
from cardgate.model.interface import Interface, Target
from cardgate.policy import Rule

type Credentials = tuple[tuple[bytes, bytes], ...]


class Query(NamedTuple):
    target: Target
    rule: Rule
    remote: bool
    """The client is not on loopback."""
    credentials: Credentials = ()
    """The caller's headers that the rule's `card_credentials` names."""
    tenant: str | None = None
    probe: bool = False
    """The request may be no call at all, so "nobody declares this" is remembered for longer."""

    def __repr__(self) -> str:
        # Without the credentials, which a traceback would otherwise show.
        return f"Query({self.target.endpoint.url}, {self.target.binding})"


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Found:
    """The same object for as long as nothing has changed, so verdicts can be cached by it."""

    report: Report | None
    """None if no card speaks for the call."""
    interfaces: tuple[Interface, ...]
    """The card's interfaces that declare the target."""
    findings: tuple[Finding, ...]
    busy: bool = False
    """No search was made, so this is no evidence that the target is not an agent."""


class Copy(NamedTuple):
    """A card on its way to a client."""

    url: Endpoint
    body: bytes
    """Inflated."""
    remote: bool
    versionless: bool
    """It was asked for without `A2A-Version`."""
    extended_for: Query | None = None
    """For an extended card, the call that it answers."""


class Reviewed(NamedTuple):
    report: Report
    rule: Rule
