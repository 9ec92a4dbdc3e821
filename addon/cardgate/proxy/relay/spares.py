"""Connections to agents that outlast their client by a moment.

Many clients open a connection for each call. The next one is spared a TLS handshake.
"""

import asyncio
from collections import defaultdict
from time import monotonic

from cardgate.gate import Peer, Route
from cardgate.proxy.relay.server import Upstream

_FRESH = 1.0
"""Seconds since its last response. No common server closes an idle connection so soon, which
matters because a call that meets a closing connection cannot be sent again."""


class Spares:
    def __init__(self) -> None:
        # By peer, so that one client never gets another's connection.
        self._idle: defaultdict[tuple[Peer, Route], dict[Upstream, None]] = defaultdict(dict)

    def keep(self, peer: Peer, upstream: Upstream) -> None:
        key, life = (peer, upstream.route), upstream.answered_at + _FRESH - monotonic()
        if not (upstream.open and upstream.keep_alive and upstream.shareable and life > 0):
            return upstream.close()
        upstream.transport.resume_reading()
        self._idle[key][upstream] = None
        asyncio.get_running_loop().call_later(life, self._expire, key, upstream)

    def take(self, peer: Peer, route: Route) -> Upstream | None:
        idle = self._idle.get((peer, route), {})
        while idle:
            upstream, _ = idle.popitem()
            if upstream.open:
                return upstream
        return None

    def _expire(self, key: tuple[Peer, Route], upstream: Upstream) -> None:
        idle = self._idle[key]
        # One that was taken and given back since has a later timer too.
        if upstream in idle and upstream.answered_at + _FRESH <= monotonic() + _FRESH / 10:
            del idle[upstream]
            upstream.close()
        if not idle:
            del self._idle[key]
