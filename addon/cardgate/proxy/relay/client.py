"""The relay's connection to a client: one request at a time, through the gate and back."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

import httptools

from cardgate.gate import FAULTS, Ended, Exchange, Forward, Peer, Reply
from cardgate.model.http import Headers, Response
from cardgate.model.limits import MAX_BACKLOG, MAX_HEAD, PATIENCE
from cardgate.proxy import http1, transports
from cardgate.proxy.engine import BAD_REQUEST, CLOSE, HEAD_TOO_LARGE, LINGER, Engine, postponed
from cardgate.proxy.internals import Mitm
from cardgate.proxy.relay.head import METHODS, Head
from cardgate.proxy.relay.server import Upstream
from cardgate.proxy.relay.spares import Spares

log = logging.getLogger(__name__)


def _closed() -> bool:
    return False


class Relay(asyncio.Protocol):
    """`_step` deals with the client's bytes in the present state, and says whether to go on."""

    _transport: asyncio.Transport
    _head: Head

    def __init__(self, engine: Engine, mitm: Mitm, spares: Spares, peer: Peer) -> None:
        self._engine, self._mitm, self._spares, self._peer = engine, mitm, spares, peer
        self._step: Callable[[], bool] = self._read_head
        self._unread = b""
        self._left = 0
        """How much of the request's body the client has yet to give."""
        self._exchange: Exchange | None = None
        self._reply: Reply | None = None
        self._upstream: Upstream | None = None
        self._unsent = b""
        self._reviewing = self._responded = self._answered = self._last = False
        self._writable = self._reading = self._open = self._stirred = True
        self._quiet_since = monotonic()
        self._due: float | None = self._quiet_since + PATIENCE

    @property
    def busy(self) -> bool:
        return bool(self._exchange or self._unread) or not transports.is_flushed(self._transport)

    def tick(self, now: float) -> None:
        if self._stirred:
            self._stirred, self._quiet_since = False, now
        exchange, idle = self._exchange, self._engine.gate.policy.limits.idle_timeout
        self._due = postponed(self._due, self._transport, now)
        if exchange and exchange.due and exchange.due < now:
            self._answer(exchange.expire())
        elif now - self._quiet_since > idle or (self._due and self._due < now):
            self.abort()

    def abort(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]
        self._engine.connections.add(self)
        if self._peer.tls:
            transports.read_no_further(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        # Not `_wait`: as a cycle, it would keep the TLS buffers until a full collection.
        self._open, self._step, self._unread = False, _closed, b""
        self._engine.connections.discard(self)
        self._release(Ended.CLIENT_CLOSED)
        if self._upstream and self._exchange is None:
            self._spares.keep(self._peer, self._upstream)
            self._upstream = None
        self._drop_upstream()

    def pause_writing(self) -> None:
        self._writable = False
        if self._upstream and self._upstream.open:
            self._upstream.transport.pause_reading()

    def resume_writing(self) -> None:
        self._writable = self._stirred = True
        if self._upstream and self._upstream.open:
            self._upstream.transport.resume_reading()
        asyncio.get_running_loop().call_soon(self.advance)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        self.advance()

    def advance(self) -> None:
        self._stirred = True
        try:
            while self._step():
                pass
        except FAULTS as error:
            self._fault(error)
        if self._open and self._reading != (len(self._unread) <= MAX_BACKLOG):
            self._reading = not self._reading
            (self._transport.resume_reading if self._reading else self._transport.pause_reading)()

    def _wait(self) -> bool:
        return False

    def _ignore(self) -> bool:
        self._unread = b""
        return False

    def _read_head(self) -> bool:
        data = self._unread = self._unread.lstrip(b"\r\n")
        if not data or not self._writable:
            return False
        if not data.startswith(METHODS) and not any(m.startswith(data) for m in METHODS):
            return self._hand_over()
        size = data.find(b"\r\n\r\n", 0, MAX_HEAD) + 4
        if size < 4:
            if b"\n\n" in data or b"\n\r\n" in data[:MAX_HEAD]:
                return self._reject(BAD_REQUEST)
            if len(data) > MAX_HEAD:
                return self._reject(HEAD_TOO_LARGE)
            self._due = self._due or monotonic() + PATIENCE
            return False
        raw = data[:size]
        # curl sends a query as it was typed, which our parser would reject.
        if not (raw.isascii() or raw.partition(b"\r\n")[0].isascii()):
            return self._hand_over()
        try:
            head = Head(raw)
        except httptools.HttpParserError:
            return self._reject(BAD_REQUEST)
        if not head.is_plain:
            return self._hand_over()
        self._head, self._left, self._unread, self._due = head, head.length, data[size:], None
        self._reviewing = self._responded = self._answered = False
        self._last = not head.keep_alive
        gate, peer = self._engine.gate, self._peer
        self._exchange = exchange = Exchange(
            gate,
            peer,
            head.method,
            head.scheme,
            head.authority,
            head.target,
            head.headers,
            head.fields,
        )
        self._step = self._hold
        return self._follow(exchange.receive(self._take(), not self._left))

    def _hand_over(self) -> bool:
        unread = self._unread
        self.connection_lost(None)
        if not self._reading:
            self._transport.resume_reading()
        self._mitm.adopt(self._transport, self._peer, unread)
        return False

    def _write(self, data: bytes) -> None:
        if not self._transport.is_closing():  # uvloop raises, even before `connection_lost`.
            self._transport.write(data)

    def _reject(self, response: Response) -> bool:
        self._write(http1.whole(response))
        return self._hang_up()

    def _hang_up(self) -> bool:
        transport = self._transport
        self._step, self._due = self._ignore, monotonic() + LINGER
        if not transport.is_closing():
            # TLS has no half-close, but goes on reading after a close.
            (transport.write_eof if transport.can_write_eof() else transport.close)()
        return True

    def _take(self) -> bytes:
        data, self._unread = self._unread[: self._left], self._unread[self._left :]
        self._left -= len(data)
        return data

    def _hold(self) -> bool:
        assert self._exchange
        data = self._take()
        return bool(data) and self._follow(self._exchange.receive(data, not self._left))

    def _follow(self, step: Forward | Response | Coroutine[Any, Any, Any] | None) -> bool:
        if isinstance(step, Forward):
            self._reply = step.reply
            target, headers = self._engine.addressed(step.route, self._head.target, step.headers)
            self._unsent = http1.head(b"%b %b HTTP/1.1" % (self._head.method, target), headers)
            upstream = self._upstream
            if not (upstream and upstream.open and upstream.route == step.route):
                self._drop_upstream()
                upstream = self._spares.take(self._peer, step.route) if step.shareable else None
            if upstream:
                self._use(upstream, step)
            else:
                self._await(self._dial(step))
        elif isinstance(step, Response):
            self._give(step, Ended.REFUSED)
        elif step is not None:
            self._await(self._decide(step))
        return True

    def _await(self, work: Coroutine[Any, Any, None]) -> None:
        self._step = self._wait
        self._engine.spawn(self._then_advance(work))

    async def _then_advance(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except FAULTS as error:
            self._fault(error)
        self.advance()

    async def _decide(self, decision: Coroutine[Any, Any, Forward | Response]) -> None:
        ruled = await decision
        if self._open:
            self._follow(ruled)
        elif isinstance(ruled, Forward):
            ruled.reply.close(Ended.CLIENT_CLOSED)

    async def _dial(self, forward: Forward) -> None:
        route = forward.route
        try:
            _, upstream = await self._engine.dial(route, lambda: Upstream(self, route))
            if not upstream.open:
                raise ConnectionResetError
        except OSError as error:
            return self._give(forward.reply.unreachable(error), Ended.UNREACHABLE)
        if not self._open:
            return upstream.close()
        self._use(upstream, forward)

    def _use(self, upstream: Upstream, forward: Forward) -> None:
        upstream.expect(self, self._head.method, forward.shareable and self._head.keep_alive)
        self._upstream, self._step = upstream, self._send

    def _send(self) -> bool:
        upstream, exchange = self._upstream, self._exchange
        assert exchange
        while upstream is None or upstream.writable:
            data, self._unsent = self._unsent + (exchange.take() or self._take()), b""
            if not data:
                if self._left:
                    return False
                self._step = self._wait
                return self._answered and self._finish()
            if upstream:
                upstream.send(data)
        return False

    def _finish(self) -> bool:
        """The request is read and its response is written."""
        self._exchange = self._reply = None
        if self._upstream and not self._upstream.keep_alive:
            self._drop_upstream()
        if self._last:
            return self._hang_up()
        self._step = self._read_head
        return True

    def on_response(self, heads: list[tuple[int, bytes, Headers]], body: bytes, end: bool) -> None:
        """Parts of the server's response: any heads, then body, and whether that was all."""
        self._stirred = True
        try:
            self._relay(heads, body, end)
        except FAULTS as error:
            self._fault(error)

    def _relay(self, heads: list[tuple[int, bytes, Headers]], body: bytes, end: bool) -> None:
        reply, upstream, out = self._reply, self._upstream, b""
        assert reply and upstream
        for status, line, headers in heads:
            if status < 200:
                self._write(http1.head(line, reply.interim(headers)))
            elif isinstance(relayed := reply.head(status, headers), Response):
                return self._answer(relayed)
            elif relayed is None:
                self._reviewing = True
            else:
                draining = self._engine.draining
                self._last = self._last or draining or not upstream.keep_alive
                out = http1.head(line, [*relayed, CLOSE] if draining else relayed)
                if upstream.until_close:
                    transports.reset_on_abort(self._transport, True)
        if body and (refusal := reply.data(body)):
            return self._answer(refusal)
        if self._reviewing:
            if end:
                self._engine.spawn(self._then_advance(self._review(reply, upstream.headers)))
            return None
        out += http1.chunk(body) if upstream.chunked else body
        if end and upstream.chunked:
            out += http1.last_chunk(upstream.headers and reply.trailers(upstream.headers))
        if out:
            self._responded = True
            self._write(out)
        if end:
            reply.close(Ended.COMPLETE)
            self._answered = True
            if upstream.until_close:
                # The client waits for the close, even if its request is unfinished.
                transports.reset_on_abort(self._transport, False)
                self._release(Ended.COMPLETE)
            if self._step == self._wait or upstream.until_close:
                self._finish()
            self.advance()

    async def _review(self, reply: Reply, trailers: Headers) -> None:
        response = await reply.review(trailers)
        if self._reply is reply:
            self._give(response, Ended.COMPLETE)

    def on_failure(self, error: OSError | None) -> None:
        """The server gave no whole response. With no `error`, the client is just cut off too."""
        if error and self._reply and not self._responded:
            return self._answer(self._reply.unreachable(error), Ended.SERVER_CLOSED)
        would_look_whole = self._upstream and self._upstream.until_close
        self._release(Ended.SERVER_CLOSED)
        self._drop_upstream()
        if would_look_whole:
            self._step, self._due = self._ignore, monotonic()
        else:
            self._hang_up()
        self.advance()

    def _fault(self, error: BaseException) -> None:
        culprit = self._reply or self._exchange
        try:
            if culprit is None or self._responded:
                raise error
            self._answer(culprit.fail(error))
        except FAULTS:
            log.exception("A connection is closed after a fault in the proxy.")
            self.abort()

    def _answer(self, response: Response, ended: Ended = Ended.REFUSED) -> None:
        self._give(response, ended)
        self.advance()

    def _give(self, response: Response, ended: Ended) -> None:
        """Write a whole response of our own. What is left of the request is read and dropped."""
        if not self._open:
            return
        # On a connection with half a request on it, the next request would become its body.
        if self._reply and not (ended is Ended.COMPLETE and self._step == self._wait):
            self._drop_upstream()
        self._release(ended)
        self._last = self._last or self._engine.draining or CLOSE in response.headers
        self._responded = self._answered = True
        extra = [CLOSE] if self._last else []
        self._write(http1.whole(response, extra, body=self._head.method != b"HEAD"))
        self._reply, self._unsent, self._step = None, b"", self._discard

    def _discard(self) -> bool:
        self._take()
        return not self._left and self._finish()

    def _release(self, ended: Ended) -> None:
        if self._reply:
            self._reply.close(ended)
        if self._exchange:
            self._exchange.release()

    def _drop_upstream(self) -> None:
        if upstream := self._upstream:
            self._upstream = None
            upstream.close()
