"""mitmproxy's path, and the only code that touches its private API.

Hooks cannot be made to fail closed: an exception in one forwards the request, and a later addon
can undo a refusal. So the gate sits in the layers beneath the hooks, where it has the last word.

From the socket inwards: `host` and `handler` own a connection, `layers` tell what it carries, and
`http` runs its streams. The codecs (`http1_*`, `http2`) turn bytes into `parts`. Each `stream`
takes a `request` out through the `pool` and a `response` back, and shows addons a `flow`.
"""

from cardgate.proxy.internals.host import Mitm
from cardgate.proxy.internals.layers import Incomplete, server_name

__all__ = ["Incomplete", "Mitm", "server_name"]
