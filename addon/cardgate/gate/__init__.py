"""The one decision, shared by every entry point.

An engine carries bytes and nothing more. For each request it makes an `Exchange`, gives it what
arrives from either side, and does what the exchange answers.
"""

from cardgate.gate.case import Forward
from cardgate.gate.exchange import Exchange, Step
from cardgate.gate.gate import FAULTS, Gate, Observer
from cardgate.gate.place import Peer, Route
from cardgate.gate.reply import Ended, Reply

__all__ = [
    "FAULTS",
    "Ended",
    "Exchange",
    "Forward",
    "Gate",
    "Observer",
    "Peer",
    "Reply",
    "Route",
    "Step",
]
