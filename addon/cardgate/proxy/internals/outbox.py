"""What one event has given rise to, so that each connection gets it in a single write."""

from mitmproxy.connection import Connection
from mitmproxy.proxy import commands

from cardgate.model.limits import MAX_BACKLOG
from cardgate.proxy.internals.link import Commands, Link


class Outbox:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._data: dict[Connection, bytearray] = {}
        self._commands: list[commands.Command] = []

    def __bool__(self) -> bool:
        return bool(self._data or self._commands)

    def write(self, connection: Connection, data: bytes) -> None:
        if data:
            self._data.setdefault(connection, bytearray()).extend(data)

    def put(self, command: commands.Command) -> None:
        """It takes effect after the writes."""
        self._commands.append(command)

    def is_full(self, connection: Connection) -> bool:
        return len(self._data.get(connection, b"")) >= MAX_BACKLOG or self._link.backed_up(
            connection
        )

    def flush(self) -> Commands:
        data, others = self._data, self._commands
        self._data, self._commands = {}, []
        for connection, content in data.items():
            if not self._link.is_gone(connection):
                yield commands.SendData(connection, bytes(content))
        yield from others
