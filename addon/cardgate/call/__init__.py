"""Everything about an A2A call that needs no I/O: recognising, checking, refusing, watching."""

from cardgate.call.check import Checked, check_call
from cardgate.call.content import loggable
from cardgate.call.extended import extended_card, public_card
from cardgate.call.inflate import inflate
from cardgate.call.limits import TooLarge
from cardgate.call.path import is_card_fetch
from cardgate.call.recognise import Recogniser
from cardgate.call.record import Call
from cardgate.call.refusal import refusal
from cardgate.call.watch import ReplyWatcher
from cardgate.model.operation import Operation

__all__ = [
    "Call",
    "Checked",
    "Operation",
    "Recogniser",
    "ReplyWatcher",
    "TooLarge",
    "check_call",
    "extended_card",
    "inflate",
    "is_card_fetch",
    "loggable",
    "public_card",
    "refusal",
]
