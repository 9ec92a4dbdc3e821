"""Loading a policy; then, with no I/O, matching a rule and turning findings into a verdict."""

from cardgate.policy.clients import Client
from cardgate.policy.loading import PRESETS, load_policy
from cardgate.policy.mistakes import PolicyError
from cardgate.policy.policy import ALWAYS_BLOCKED, Limits, Policy
from cardgate.policy.rule import Rule
from cardgate.policy.traffic import OtherTraffic

__all__ = [
    "ALWAYS_BLOCKED",
    "PRESETS",
    "Client",
    "Limits",
    "OtherTraffic",
    "Policy",
    "PolicyError",
    "Rule",
    "load_policy",
]
