"""One request and its response: what both directions share, and the ways in which it ends."""

from collections import deque
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import cast

from h2.errors import ErrorCodes
from mitmproxy import http
from mitmproxy.proxy.context import Context

from cardgate.gate import FAULTS, Ended, Exchange, Peer, Reply, Route
from cardgate.model.http import Response
from cardgate.proxy.engine import CLOSE
from cardgate.proxy.internals import messages
from cardgate.proxy.internals.flow import Hook, Pausing, Shown, Work
from cardgate.proxy.internals.http1_client import ClientHttp1
from cardgate.proxy.internals.http2 import ClientHttp2
from cardgate.proxy.internals.link import Await, Link
from cardgate.proxy.internals.outbox import Outbox
from cardgate.proxy.internals.pool import Pool, ServerCodec

_MAX_QUEUED = 8


@dataclass(slots=True, eq=False)
class Channel:
    """What the streams of one client's connection have in common."""

    context: Context
    link: Link
    peer: Peer
    outbox: Outbox
    client: ClientHttp1 | ClientHttp2
    pool: Pool
    paused: dict[int, "Stream"] = field(default_factory=dict)
    """Streams by the `id` of the hook that each waits for."""
    finished: list[int] = field(default_factory=list)
    tunnel: tuple[Peer, Route | None] | None = None
    """Set by the stream that accepts a CONNECT."""


class Stream:
    def __init__(self, channel: Channel, stream_id: int, request: http.Request) -> None:
        self.channel, self.id, self.request = channel, stream_id, request
        self.client = channel.client
        self.shown = Shown(channel.context, request) if channel.link.shown else None
        self.server: ServerCodec | None = None
        self.exchange: Exchange | None = None
        self.reply: Reply | None = None
        self.sent = False
        """The whole request has gone to the server."""
        self.responded = self.delivered = False
        """The client has the response's head; it has all of it."""
        self.upgraded = self.client_left = self.over = False
        self._work: deque[Work] = deque()

    @property
    def paused(self) -> bool:
        return bool(self._work)

    @property
    def behind(self) -> bool:
        return len(self._work) > _MAX_QUEUED

    def run(self, work: Work) -> None:
        """Do this once all earlier work is done."""
        if not self.over:
            self._work.append(work)
            if len(self._work) == 1:
                self.resume()

    def resume(self) -> None:
        queue = self._work
        while queue:
            try:
                hook = next(queue[0], None)
            except FAULTS as error:
                culprit = self.reply or self.exchange
                if culprit is None or self.over:
                    raise
                queue[0] = self.answer(culprit.fail(error))
                continue
            if hook and not isinstance(hook, Await):
                if (unfinished := self.channel.link.call_addons(hook)) is None:
                    continue
                hook = Await(unfinished)
            if hook:
                hook.blocking = self  # type: ignore[assignment]  # Or the TLS layer would pause.
                self.channel.paused[id(hook)] = self
                return self.channel.outbox.put(hook)
            queue.popleft()
            if self.over:
                queue.clear()

    def wait_for[T](self, work: Awaitable[T]) -> Pausing[T]:
        wait = Await(work)
        yield wait
        if wait.error:
            raise wait.error
        return cast(T, wait.result)

    def ask_addons(self, hook: Hook) -> Pausing[bool]:
        """Whether the request goes on. An addon may answer it or kill it, but not force it out."""
        if shown := self.shown:
            yield hook(shown.flow)
            if shown.flow.error or self.client_left:
                yield from self.break_off(Ended.CLIENT_CLOSED, "killed")
            elif not self.reply and (response := shown.answer_of_addon()):
                yield from self.answer(response)
        return not self.over

    def answer(self, response: Response, ended: Ended = Ended.REFUSED) -> Work:
        """Give the client a whole response, and cut the server off if it was reached."""
        if self.responded or self.over:
            return (yield from self.break_off(ended, "refused"))
        self.responded = True
        self.abandon(ended)
        is_h2 = isinstance(self.client, ClientHttp2)
        if self.shown:
            yield from self.shown.answered(messages.local(response, is_h2))
        head = messages.local(response, is_h2)  # Afresh, since no addon may alter a refusal.
        if self.channel.link.engine.draining:
            head.headers.add(*CLOSE)
        body = b"" if self.request.data.method == b"HEAD" else response.body
        self.client.head(self.id, head, not (body or response.trailers))
        if body:
            self.client.data(self.id, body)
        self.client.end(self.id, response.trailers)
        self.finish(ended)

    def break_off(self, ended: Ended, reason: str, code: int = ErrorCodes.INTERNAL_ERROR) -> Work:
        """End with no more than the client already has."""
        if not self.delivered:
            self.client.reset(self.id, code)
        self.finish(ended)
        if self.shown:
            yield from self.shown.failed(reason)

    def finish(self, ended: Ended) -> None:
        self.abandon(ended)
        self.client.release(self.id)
        self.channel.finished.append(self.id)
        if self.shown:
            self.shown.flow.live = False

    def abandon(self, ended: Ended) -> None:
        """Write the result, and let go of the server and of what was held."""
        self.over = True
        if self.reply:
            self.reply.close(ended)
        if self.exchange:
            self.exchange.release()
        if server := self.server:
            self.server = None
            server.release(self.id)
