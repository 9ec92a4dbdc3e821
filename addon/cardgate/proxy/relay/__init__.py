"""A short way for plain HTTP/1.1, past mitmproxy's layers, where nearly all the CPU would go.

It holds no rules. Whatever is not plain it hands to mitmproxy's path, between two messages.
"""

from cardgate.proxy.relay.door import Door

__all__ = ["Door"]
