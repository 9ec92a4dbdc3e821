"""Opening connections: the one way out, for calls, other traffic, cards and keys alike."""

from cardgate.dial.dialer import Dialer, DialError, Dialled, Forbidden
from cardgate.dial.parent import Parent
from cardgate.dial.reach import Reach

__all__ = ["DialError", "Dialer", "Dialled", "Forbidden", "Parent", "Reach"]
