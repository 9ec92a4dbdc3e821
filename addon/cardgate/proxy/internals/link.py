"""What our layers and their connection handler say to each other."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, Protocol

from mitmproxy.connection import Connection, Server
from mitmproxy.proxy import commands, events, layer

from cardgate.gate import Route
from cardgate.proxy.engine import Engine

type Commands = layer.CommandGenerator[None]


class Nudge(events.Event):
    """Time has passed, or a write buffer has emptied."""


@dataclass(eq=False)
class Await(commands.StartHook):
    """Blocks its layer until `work` is done. No addon sees it."""

    name = "cardgate_await"
    work: Awaitable[Any]
    result: Any = None
    error: BaseException | None = None


class Dial(commands.OpenConnection):
    """The only way to a server. Its reply is None or what was raised."""

    def __init__(self, server: Server, route: Route, *, h2: bool = False, raw: bool = False):
        super().__init__(server)
        self.route, self.h2, self.raw = route, h2, raw


class Carrier(Protocol):
    """The layer that moves a connection's payload."""

    @property
    def busy(self) -> bool: ...

    @property
    def overdue(self) -> bool:
        """Whether a deadline has passed that a `Nudge` would enforce."""

    def handle_event(self, event: events.Event) -> Commands: ...

    def blocks(self, connection: Connection) -> bool:
        """Whether reading from `connection` must wait."""

    def abandon(self) -> None:
        """The client is gone."""


class Link(Protocol):
    """The connection handler, as layers see it."""

    engine: Engine
    shown: bool
    """Whether there are addons that display flows."""
    carrier: Carrier | None
    due: float | None
    """When to close the connection, unless a request's head has come by then."""

    def backed_up(self, connection: Connection) -> bool:
        """Whether writes to `connection` pile up. If so, a `Nudge` follows when they have gone."""

    def call_addons(self, hook: commands.StartHook) -> Awaitable[None] | None:
        """Nearly all hooks are done at once. For one that is not, this is what to wait for."""

    def is_gone(self, connection: Connection) -> bool:
        """Whether this is a server that has hung up, though we may not have read all it sent."""

    def reset_on_abort(self, reset: bool) -> None:
        """Whether the client, if it is cut off, is to see a reset in place of an orderly close."""


class Switch(layer.Layer):
    """A layer that can give its place to another."""

    _successor: layer.Layer | None = None

    def handle_event(self, event: events.Event) -> Commands:
        if self._successor:
            return self._successor.handle_event(event)
        return super().handle_event(event)

    def become(self, successor: layer.Layer, unread: bytes) -> Commands:
        self._successor = successor
        yield from successor.handle_event(events.Start())
        if unread:
            yield from successor.handle_event(events.DataReceived(self.context.client, unread))
