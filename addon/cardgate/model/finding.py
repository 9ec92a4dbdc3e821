"""Findings, trust and verdicts. Checks report findings; only the policy gives them an action."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from cardgate.model.catalogue import Action, Code


class Trust(StrEnum):
    TRUSTED = "trusted"
    DOMAIN = "domain"
    UNVERIFIED = "unverified"
    UNSIGNED = "unsigned"
    INVALID = "invalid"
    NONE = "none"
    """There is no card."""


class Outcome(StrEnum):
    ALLOW = "allow"
    TAG = "tag"
    BLOCK = "block"


@dataclass(frozen=True, slots=True)
class Finding:
    code: Code
    message: str
    """The cause and the way out. It may hold remote text, so it never goes into a refusal."""
    path: str | None = None
    """A JSON Pointer into the card."""


@dataclass(frozen=True, slots=True)
class Ruling:
    """A finding with the action that the policy gives it."""

    finding: Finding
    action: Action

    def to_json(self) -> dict[str, str | None]:
        finding = self.finding
        return {
            "code": finding.code.value,
            "action": self.action.value,
            "path": finding.path,
            "message": finding.message,
        }


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    rulings: tuple[Ruling, ...] = ()
    """Worst first, without the findings that the policy ignores."""
    would_block: bool = False
    """Monitor mode turned a block into a tag. The rulings still say `block`."""

    @classmethod
    def refusing(cls, finding: Finding) -> "Verdict":
        """For what no policy can let through."""
        return cls(Outcome.BLOCK, (Ruling(finding, Action.BLOCK),))

    @cached_property
    def codes(self) -> tuple[Code, ...]:
        return tuple(dict.fromkeys(ruling.finding.code for ruling in self.rulings))

    @cached_property
    def blocking_codes(self) -> tuple[Code, ...]:
        return tuple(
            dict.fromkeys(r.finding.code for r in self.rulings if r.action is Action.BLOCK)
        )
