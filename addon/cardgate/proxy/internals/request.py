"""A stream's way out: the request is held for the gate, then sent at its server's pace."""

from collections import deque
from time import monotonic, time

from mitmproxy import http

from cardgate.gate import Ended, Exchange, Forward, Step
from cardgate.model.endpoint import DEFAULT_PORTS, normal_host
from cardgate.model.http import Headers, Response, fields_of
from cardgate.model.limits import MAX_BACKLOG
from cardgate.proxy.engine import CLOSE, ESTABLISHED, protocol_error
from cardgate.proxy.internals import flow, messages
from cardgate.proxy.internals.flow import Pausing, Work
from cardgate.proxy.internals.http2 import ClientHttp2, ServerHttp2
from cardgate.proxy.internals.parts import Broken, End, Head, RequestPart
from cardgate.proxy.internals.pool import ServerCodec
from cardgate.proxy.internals.stream import Stream

_WRONG_LENGTH = protocol_error(400, "the body's size is not its Content-Length")


class Outbound:
    _exchange: Exchange
    _judged: messages.Snapshot
    _forward: Forward

    def __init__(self, stream: Stream, stalled: set["Outbound"], silent: list["Outbound"]) -> None:
        """It joins `stalled` while its server can take no more, and `silent` to be woken."""
        self.stream = stream
        self._stalled, self._silent = stalled, silent
        self._unsent: deque[bytes] = deque()
        self._trailers: Headers = []
        self._left: int | None = None
        """What Content-Length has promised and has yet to come."""
        self._holding, self._ended = True, False

    @property
    def wanted(self) -> bool:
        return not (self.stream.over or self.stream.client_left)

    @property
    def congested(self) -> bool:
        return bool(self._unsent) or self.stream.behind

    @property
    def overdue(self) -> bool:
        exchange = self.stream.exchange
        return bool(exchange and exchange.due and exchange.due < monotonic())

    @property
    def may_open_early(self) -> bool:
        return self.wanted and self._holding and not self._ended and self._exchange.may_open_early

    def receive(self, part: RequestPart) -> None:
        stream = self.stream
        if isinstance(part, bytes):
            stream.run(self._data(part))
        elif isinstance(part, Head):
            stream.run(self._head(part.last))
        elif isinstance(part, End):
            stream.run(self._end(part.trailers))
        else:
            stream.client_left = part.code is not None
            stream.run(self._broken(part))

    def expire(self) -> Work:
        yield from self.stream.answer(self._exchange.expire())

    def open_early(self) -> Work:
        """A gRPC client that sends no body may be waiting for its server to speak."""
        if self.may_open_early:
            ruled = self._exchange.open_early()
            yield from self._dial(ruled) if isinstance(ruled, Forward) else self._follow(ruled)

    def _head(self, last: bool) -> Work:
        stream = self.stream
        request, peer = stream.request, stream.channel.peer
        data = request.data
        if fault := messages.fault_in(request):
            return (yield from stream.answer(protocol_error(400, fault)))
        if data.method == b"CONNECT":
            return (yield from self._connect())
        if peer.tunnel:
            data.host, data.port = peer.sni or peer.tunnel[0], peer.tunnel[1]
        if peer.tunnel or not data.scheme:
            data.scheme = b"https" if peer.tls else b"http"
            data.port = data.port or DEFAULT_PORTS[request.scheme]
        if stream.shown:
            before = messages.Snapshot.of(request)
            if not (yield from stream.ask_addons(flow.REQUEST_HEAD)):
                return
            if messages.Snapshot.of(request) != before and (fault := messages.fault_in(request)):
                return (yield from stream.answer(protocol_error(400, fault)))
        expects_continue = self._open()
        if last:
            return
        step = self._exchange.receive(b"", False)
        if expects_continue and isinstance(step, Response):
            # Whether the body will still come is for the client to say, so nothing can follow.
            step = Response(step.status, [*step.headers, CLOSE], step.body)
        elif expects_continue:
            stream.client.interim(stream.id, 100, [])
        if step is None and isinstance(stream.client, ClientHttp2):
            self._silent.append(self)
        yield from self._follow(step)

    def _open(self) -> bool:
        """Put the request, as it is now, to the gate. Returns whether it expects a 100."""
        stream = self.stream
        self._judged = head = messages.Snapshot.of(stream.request)
        gate, peer = stream.channel.link.engine.gate, stream.channel.peer
        headers = list(head.headers)
        fields = fields_of(headers)
        self._exchange = stream.exchange = Exchange(
            gate, peer, head.method, head.scheme, head.authority, head.target, headers, fields
        )
        self._left = int(fields[b"content-length"]) if b"content-length" in fields else None
        return fields.get(b"expect", b"").lower() == b"100-continue"

    def _connect(self) -> Work:
        stream = self.stream
        request, channel = stream.request, stream.channel
        try:
            target = normal_host(request.host), request.port
        except ValueError:
            target = None
        if channel.peer.tunnel or target is None:
            return (yield from stream.answer(protocol_error(400, "this CONNECT is not valid here")))
        secret = fields_of(list(request.headers.fields)).get(b"proxy-authorization") or None
        peer = channel.peer._replace(tunnel=target, authorization=secret)
        if not (yield from stream.ask_addons(flow.CONNECT)):
            return
        gate = channel.link.engine.gate
        admitted = gate.admit(peer)
        route = admitted if isinstance(admitted, Response) else gate.passthrough(peer)
        if isinstance(route, Response):
            return (yield from stream.answer(route))
        # The stream is never released, so that what follows is not read as a request.
        stream.abandon(Ended.COMPLETE)
        channel.tunnel = peer, route
        channel.outbox.write(channel.context.client, ESTABLISHED)

    def _data(self, data: bytes) -> Work:
        if self._left is not None and not self.stream.upgraded:
            self._left -= len(data)
            if self._left < 0:
                return (yield from self.stream.answer(_WRONG_LENGTH))
        if self._holding:
            yield from self._follow(self._exchange.receive(data, False))
        else:
            self._unsent.append(data)
            self.pump()

    def _end(self, trailers: Headers) -> Work:
        stream, rest = self.stream, b""
        # h2 compares the length only in DATA frames. An HTTP/1 server would wait for the rest.
        if self._left:
            return (yield from stream.answer(_WRONG_LENGTH))
        self._trailers = trailers
        if stream.shown:
            rest = yield from self._show()
            if stream.over:
                return
        self._ended = True
        if self._holding:
            yield from self._follow(self._exchange.receive(rest, True))
        else:
            self.pump()

    def _show(self) -> Pausing[bytes]:
        """If an addon changes the request, it is judged anew. Returns the body to judge then."""
        stream = self.stream
        request, data = stream.request, stream.request.data
        data.timestamp_end = time()
        data.trailers = http.Headers(self._trailers) if self._trailers else None
        data.content = held = self._exchange.held() if self._holding else None
        if not (yield from stream.ask_addons(flow.REQUEST)):
            return b""
        body = data.content or b""
        changed = messages.Snapshot.of(request) != self._judged or data.content != held
        if len(body) > MAX_BACKLOG:
            data.content = None
        if stream.reply or not changed:
            return b""
        if fault := messages.fault_in(request):
            yield from stream.answer(protocol_error(400, fault))
            return b""
        self._exchange.release()
        self._open()
        if self._left not in (None, len(body)):
            yield from stream.answer(_WRONG_LENGTH)
        return body

    def _broken(self, part: Broken) -> Work:
        if part.code is None:
            yield from self.stream.answer(protocol_error(400, part.reason), Ended.CLIENT_CLOSED)
        else:
            yield from self.stream.break_off(Ended.CLIENT_CLOSED, part.reason, part.code)

    def _follow(self, step: Step) -> Work:
        if step is None:
            return
        if not isinstance(step, Forward | Response):
            step = yield from self.stream.wait_for(step)
        if isinstance(step, Response):
            return (yield from self.stream.answer(step))
        self._holding = False
        if self.stream.reply:
            self.pump()
        else:
            yield from self._dial(step)

    def _dial(self, forward: Forward) -> Work:
        stream = self.stream
        self._forward, stream.reply = forward, forward.reply
        stream.request.data.host, stream.request.data.port = forward.route[:2]
        if self.wanted:
            stream.channel.pool.acquire(forward.route, self)
        else:
            yield from stream.break_off(Ended.CLIENT_CLOSED, "the client hung up")

    def connected(self, server: ServerCodec | BaseException) -> None:
        stream = self.stream
        if isinstance(server, BaseException):
            return stream.run(self._unreachable(server))
        stream.server = server
        if stream.shown:
            stream.shown.flow.server_conn = server.connection  # type: ignore[assignment]
        self._trailers = messages.request_trailers(self._trailers, self._forward)
        length = None
        if self._ended and not self._trailers:
            length = len(self._exchange.held()) + sum(map(len, self._unsent))
        engine, to_h2 = stream.channel.link.engine, isinstance(server, ServerHttp2)
        head = messages.outgoing(engine, self._judged, self._forward, to_h2, length)
        server.head(stream.id, head, length == 0)
        self.pump()

    def _unreachable(self, error: BaseException) -> Work:
        if not isinstance(error, OSError):
            raise error
        yield from self.stream.answer(self._forward.reply.unreachable(error), Ended.UNREACHABLE)

    def pump(self) -> None:
        """Send what the server can take."""
        stream, server = self.stream, self.stream.server
        self._stalled.discard(self)
        if server is None or self._holding or (stream.sent and not stream.upgraded):
            return
        while not server.is_full(stream.id):
            if data := self._exchange.take() or (self._unsent and self._unsent.popleft()):
                server.data(stream.id, data)
                continue
            if self._ended and not stream.sent:
                stream.sent = True
                server.end(stream.id, messages.request_trailers(self._trailers, self._forward))
                if stream.delivered:
                    stream.finish(Ended.COMPLETE)
            return
        self._stalled.add(self)
