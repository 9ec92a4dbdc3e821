"""mitmproxy's path, and the only code that touches its private API.

Hooks cannot be made to fail closed: an exception in one forwards the request, and a later addon
can undo a refusal. So the gate sits in the layers beneath the hooks, where it has the last word.
"""

from cardgate.proxy.internals.handler import Mitm
from cardgate.proxy.internals.layers import Incomplete, server_name

__all__ = ["Incomplete", "Mitm", "server_name"]
