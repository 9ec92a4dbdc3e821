"""Agent cards, with no I/O: bytes, a URL, keys and the time give findings and trust."""

from cardgate.card.check import Report, check_card, check_copy
from cardgate.card.document import MAX_CARD_BYTES
from cardgate.card.read import Card, read_card
from cardgate.card.terms import Terms
from cardgate.card.trust import key_set_urls

__all__ = [
    "MAX_CARD_BYTES",
    "Card",
    "Report",
    "Terms",
    "check_card",
    "check_copy",
    "key_set_urls",
    "read_card",
]
