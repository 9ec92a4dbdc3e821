"""One request and its response on mitmproxy's path. It stands in for mitmproxy's HttpStream."""

from collections import deque
from dataclasses import dataclass, field
from time import monotonic, time
from typing import TYPE_CHECKING, Any

from mitmproxy import flow as flows
from mitmproxy import http
from mitmproxy.connection import Connection
from mitmproxy.net.http.validate import validate_headers
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import http as stock
from mitmproxy.proxy.layers.http import _events as wire
from mitmproxy.proxy.layers.http import _hooks as hooks
from mitmproxy.proxy.layers.http._base import HttpEvent

from cardgate.gate import Ended, Exchange, Forward, Reply, Route, Step
from cardgate.model.endpoint import DEFAULT_PORTS, normal_host
from cardgate.model.http import Response
from cardgate.model.limits import MAX_BACKLOG
from cardgate.proxy.engine import CLOSE, CONTINUE, ESTABLISHED, protocol_error
from cardgate.proxy.internals import messages
from cardgate.proxy.internals.link import Await, Commands

if TYPE_CHECKING:
    from cardgate.proxy.internals.http import Http

_SERVER_FIRST = 0.25
"""Seconds without a body after which a gRPC client is taken to be waiting for its server."""
_MAX_QUEUED = 8


@dataclass(eq=False)
class GetServer(stock.GetHttpConnection):
    route: Route = field(kw_only=True)

    __hash__ = object.__hash__


class Stream(layer.Layer):
    flow: http.HTTPFlow

    def __init__(self, context: Context, parent: "Http", stream_id: int) -> None:
        super().__init__(context)
        self.id = stream_id
        self.server: Connection | None = None
        self._parent = parent
        self._engine = parent.link.engine
        self._h2 = context.client.alpn == b"h2"
        self._exchange: Exchange | None = None
        self._judged: tuple[object, ...] = ()
        self._reply: Reply | None = None
        self._unsent: deque[bytes] = deque()
        self._owed: int | None = None
        """What Content-Length has promised the server and is yet to be sent."""
        self._shown: bytearray | None = bytearray() if parent.link.shown else None
        self._holding = True
        self._request_ended = self._request_sent = False
        self._reviewing = self._responded = self._response_ended = False
        self._upgraded = self._over = False

    @property
    def behind(self) -> bool:
        return len(self._paused_event_queue) > _MAX_QUEUED

    @property
    def overdue(self) -> bool:
        return bool(self._exchange and self._exchange.due and self._exchange.due < monotonic())

    def abandon(self, ended: Ended = Ended.CLIENT_CLOSED) -> None:
        self._over = True
        if self._reply:
            self._reply.close(ended)
        if self._exchange:
            self._exchange.release()

    def _handle_event(self, event: events.Event) -> Commands:
        if self._over:
            return
        try:
            yield from self._dispatch(event)
        except Exception as error:
            culprit = self._reply or self._exchange
            if culprit is None or self._over:
                raise
            yield from self._answer(culprit.fail(error))

    def _dispatch(self, event: events.Event) -> Commands:
        match event:
            case wire.RequestHeaders():
                return self._request_head(event)
            case wire.RequestData():
                return self._request_data(event.data)
            case wire.RequestEndOfMessage():
                return self._request_end()
            case wire.ResponseHeaders():
                return self._response_head(event)
            case wire.ResponseData():
                return self._response_data(event.data)
            case wire.ResponseEndOfMessage():
                return self._response_end()
            case wire.RequestProtocolError():
                return self._break_off(Ended.CLIENT_CLOSED, event.message, event.code)
            case wire.ResponseProtocolError():
                return self._server_failed(event)
            case wire.RequestTrailers():
                self.flow.request.trailers = event.trailers
            case wire.ResponseTrailers() if self.flow.response:
                self.flow.response.trailers = event.trailers
            case events.Wakeup():
                return self._open_early()
        return (
            self._follow(self._exchange.expire())
            if self._exchange and self.overdue
            else self._pump()
        )

    def _to_client(self, event: HttpEvent) -> stock.SendHttp:
        return stock.SendHttp(event, self.context.client)

    def _to_server(self, event: HttpEvent) -> stock.SendHttp:
        assert self.server
        return stock.SendHttp(event, self.server)

    def _request_head(self, event: wire.RequestHeaders) -> Commands:
        request, peer = event.request, self._parent.peer
        self.flow = http.HTTPFlow(self.context.client, self.context.server, live=True)
        self.flow.request = request
        if fault := messages.fault_in(request):
            return (yield from self._answer(protocol_error(400, fault)))
        if request.data.method == b"CONNECT":
            return (yield from self._connect())
        if peer.tunnel:
            request.data.host, request.data.port = peer.sni or peer.tunnel[0], peer.tunnel[1]
        if peer.tunnel or not request.data.scheme:
            request.data.scheme = b"https" if peer.tls else b"http"
            request.data.port = request.data.port or DEFAULT_PORTS[request.scheme]
        if not (yield from self._ask_addons(hooks.HttpRequestHeadersHook(self.flow))):
            return
        exchange = self._open()
        if event.end_stream:
            return
        step = exchange.receive(b"", False)
        if request.headers.get("expect", "").lower() == "100-continue":
            if isinstance(step, Response):
                step = Response(step.status, [*step.headers, CLOSE], step.body)
            elif self._h2:
                yield self._to_client(
                    wire.ResponseHeaders(self.id, messages.local(Response(100, []), True))
                )
            else:
                yield commands.SendData(self.context.client, CONTINUE)
        if step is None and self._h2 and not self._paused_event_queue and exchange.may_open_early:
            yield commands.RequestWakeup(_SERVER_FIRST)
        yield from self._follow(step)

    def _open(self) -> Exchange:
        request = self.flow.request
        data, headers = request.data, list(request.headers.fields)
        gate, peer = self._engine.gate, self._parent.peer
        self._judged = messages.fingerprint(request)
        self._exchange = Exchange(
            gate, peer, data.method, data.scheme, data.authority, data.path, headers
        )
        return self._exchange

    def _connect(self) -> Commands:
        request, peer, gate = self.flow.request, self._parent.peer, self._engine.gate
        try:
            target = normal_host(request.host), request.port
        except ValueError:
            target = None
        if peer.tunnel or self._h2 or target is None:
            return (yield from self._answer(protocol_error(400, "this CONNECT is not valid here")))
        authorization = request.headers.get("proxy-authorization", "")
        secret = authorization.encode(errors="surrogateescape") or None
        peer = peer._replace(tunnel=target, authorization=secret)
        if not (yield from self._ask_addons(hooks.HttpConnectHook(self.flow))):
            return
        admitted = gate.admit(peer)
        route = admitted if isinstance(admitted, Response) else gate.passthrough(peer)
        if isinstance(route, Response):
            return (yield from self._answer(route))
        self._parent.tunnel = peer, route
        yield commands.SendData(self.context.client, ESTABLISHED)
        yield from self._finish(Ended.COMPLETE)

    def _ask_addons(self, hook: commands.StartHook) -> layer.CommandGenerator[bool]:
        """Whether the request goes on. An addon may answer it or kill it, but not force it out."""
        yield hook
        if self.flow.error or self._client_left():
            yield from self._break_off(Ended.CLIENT_CLOSED, "killed", wire.ErrorCode.KILL)
        elif self.flow.response and not self._reply:
            yield from self._answer(messages.from_addon(self.flow.response))
        return not self._over

    def _client_left(self) -> bool:
        queue = self._paused_event_queue
        return self._over or any(isinstance(e, wire.RequestProtocolError) for e in queue)

    def _request_data(self, data: bytes) -> Commands:
        assert self._exchange
        if self._upgraded:
            yield self._to_server(wire.RequestData(self.id, data))
            yield from self._pump()
        elif self._holding:
            yield from self._follow(self._exchange.receive(data, False))
        elif data:
            self._unsent.append(data)
            yield from self._pump()

    def _request_end(self) -> Commands:
        if self._upgraded:
            return (yield from self._break_off(Ended.COMPLETE, None, wire.ErrorCode.KILL))
        request, exchange = self.flow.request, self._exchange
        assert exchange
        request.timestamp_end = time()
        if self._holding and self._parent.link.shown:
            request.data.content = exchange.held()
            self._judged = (*self._judged[:-1], request.data.content)
        if not (yield from self._ask_addons(hooks.HttpRequestHook(self.flow))):
            return
        self._request_ended = True
        if not self._holding:
            return (yield from self._pump())
        rest = b""
        if messages.fingerprint(request) != self._judged and not self._reply:
            exchange.release()
            exchange, rest = self._open(), request.data.content or b""
        if len(request.data.content or b"") > MAX_BACKLOG:
            request.data.content = None
        yield from self._follow(exchange.receive(rest, True))

    def _open_early(self) -> Commands:
        if self._exchange and self._holding and self._exchange.may_open_early:
            ruled = self._exchange.open_early()
            yield from self._forward(ruled) if isinstance(ruled, Forward) else self._answer(ruled)

    def _follow(self, step: Step) -> Commands:
        if step is None:
            return
        if not isinstance(step, Forward | Response):
            wait = Await(step)
            yield wait
            step = wait.result
        if isinstance(step, Response):
            return (yield from self._answer(step))
        self._holding = False
        if not self._reply:
            yield from self._forward(step)
        yield from self._pump()

    def _forward(self, forward: Forward) -> Commands:
        assert self._exchange
        route, request = forward.route, self.flow.request
        self._reply = reply = forward.reply
        request.data.host, request.data.port = route.host, route.port
        server: Any = None
        error = None
        if not self._client_left():
            server, error = yield GetServer((route.host, route.port), route.tls, None, route=route)
        if self._client_left():
            return (yield from self._break_off(Ended.CLIENT_CLOSED, "killed", wire.ErrorCode.KILL))
        if error:
            return (yield from self._answer(reply.unreachable(error), Ended.UNREACHABLE))
        self.server = self.flow.server_conn = server
        whole = self._request_ended and not request.trailers
        length = len(self._exchange.held()) if whole else None
        head = messages.outgoing(self._engine, request, forward, server.alpn == b"h2", length)
        if "content-length" in head.headers:
            self._owed = int(head.headers["content-length"])
        yield self._to_server(wire.RequestHeaders(self.id, head, end_stream=length == 0))

    def _pump(self) -> Commands:
        """Send what the server can take."""
        parent, server = self._parent, self.server
        if self._over or self._holding or server is None or self._exchange is None:
            return
        codec = parent.codecs.get(server)
        while not (self._request_sent and not self._upgraded):
            if codec and (parent.link.backed_up(server) or codec.buffered(self.id)):
                parent.stalled.add(self)
                return
            parent.stalled.discard(self)
            data = self._exchange.take() or (self._unsent.popleft() if self._unsent else b"")
            if not data and (self._upgraded or not self._request_ended):
                return
            if self._owed is not None:
                self._owed -= len(data)
                if self._owed < 0 or (self._owed and not data):
                    message = "the body's size is not its Content-Length"
                    return (yield from self._answer(protocol_error(400, message)))
            if data:
                yield self._to_server(wire.RequestData(self.id, data))
                continue
            trailers = self.flow.request.trailers
            if trailers and not messages.has_line_break(trailers):
                yield self._to_server(wire.RequestTrailers(self.id, trailers))
            self._request_sent = True
            yield self._to_server(wire.RequestEndOfMessage(self.id))
            if self._response_ended:
                yield from self._finish(Ended.COMPLETE)

    def _response_head(self, event: wire.ResponseHeaders) -> Commands:
        response, reply = event.response, self._reply
        assert reply
        try:
            validate_headers(response)
            if response.status_code == 101 and not reply.upgrade:
                raise ValueError
        except ValueError:
            error = OSError("its response is not valid HTTP")
            return (yield from self._answer(reply.unreachable(error), Ended.SERVER_CLOSED))
        headers = reply.head(response.status_code, list(response.headers.fields))
        if isinstance(headers, Response):
            return (yield from self._answer(headers))
        self.flow.response = response
        if headers is None:
            self._reviewing = True
            return
        if self._parent.link.shown:
            messages.mark(self.flow, headers)
        if self._engine.draining and not self._h2:
            headers = [*headers, CLOSE]
        messages.set_headers(response, headers)
        yield hooks.HttpResponseHeadersHook(self.flow)
        self._responded = True
        yield self._to_client(wire.ResponseHeaders(self.id, response, event.end_stream))

    def _response_data(self, data: bytes) -> Commands:
        assert self._reply
        if refusal := self._reply.data(data):
            yield from self._answer(refusal)
        elif data and not self._reviewing:
            if self._shown is not None:
                self._shown += data
                if len(self._shown) > MAX_BACKLOG:
                    self._shown = None
            yield self._to_client(wire.ResponseData(self.id, data))

    def _response_end(self) -> Commands:
        response, reply = self.flow.response, self._reply
        assert response and reply
        if self._upgraded or self._response_ended:
            return (yield from self._break_off(Ended.COMPLETE, None, wire.ErrorCode.KILL))
        trailers = list(response.trailers.fields) if response.trailers else []
        if self._reviewing:
            self._response_ended = True
            review = Await(reply.review(trailers))
            yield review
            return (yield from self._answer(review.result, Ended.COMPLETE))
        if trailers and (trailers := reply.trailers(trailers)):
            yield self._to_client(wire.ResponseTrailers(self.id, http.Headers(trailers)))
        reply.close(Ended.COMPLETE)
        self._upgraded = response.status_code == 101
        self._response_ended = not self._upgraded
        response.timestamp_end = time()
        response.data.content = None if self._shown is None else bytes(self._shown)
        self._shown = None
        yield hooks.HttpResponseHook(self.flow)
        if self._request_sent and not self._upgraded:
            yield from self._finish(Ended.COMPLETE, wire.ResponseEndOfMessage(self.id))
        else:
            yield self._to_client(wire.ResponseEndOfMessage(self.id))

    def _server_failed(self, event: wire.ResponseProtocolError) -> Commands:
        if self._response_ended:
            yield from self._finish(Ended.COMPLETE)
        elif self._responded or event.code.http_status_code() is None or not self._reply:
            yield from self._break_off(Ended.SERVER_CLOSED, event.message, event.code)
        else:
            error = OSError("the connection was closed, or the response is not valid HTTP")
            yield from self._answer(self._reply.unreachable(error), Ended.SERVER_CLOSED)

    def _answer(self, response: Response, ended: Ended = Ended.REFUSED) -> Commands:
        """Give the client a whole response, and cut the server off if it was reached."""
        if self._responded or self._over:
            return (yield from self._break_off(ended, "refused", wire.ErrorCode.KILL))
        self._responded = True
        self.abandon(ended)
        yield from self._cancel_server(wire.ErrorCode.CANCEL)
        if self._parent.link.shown:
            messages.mark(self.flow, response.headers)
            self.flow.response = messages.local(response, self._h2)
            if self.flow.request.data.method != b"CONNECT":
                yield hooks.HttpResponseHook(self.flow)
        head = messages.local(response, self._h2)
        if self._engine.draining:
            head.headers.add(*CLOSE)
        body = b"" if self.flow.request.data.method == b"HEAD" else response.body
        yield self._to_client(wire.ResponseHeaders(self.id, head, not (body or head.trailers)))
        if body:
            yield self._to_client(wire.ResponseData(self.id, body))
        if head.trailers:
            yield self._to_client(wire.ResponseTrailers(self.id, head.trailers))
        yield from self._finish(ended, wire.ResponseEndOfMessage(self.id))

    def _break_off(self, ended: Ended, message: str | None, code: wire.ErrorCode) -> Commands:
        self.abandon(ended)
        yield from self._cancel_server(code)
        if message and not self._response_ended:
            self.flow.error = self.flow.error or flows.Error(message)
            yield hooks.HttpErrorHook(self.flow)
        if self._h2:
            yield from self._finish(ended, wire.ResponseProtocolError(self.id, "", code))
        else:
            yield commands.CloseConnection(self.context.client)
            yield from self._finish(ended)

    def _cancel_server(self, code: wire.ErrorCode) -> Commands:
        if self.server and not (self._request_sent and self._response_ended):
            yield self._to_server(wire.RequestProtocolError(self.id, "", code))
            self._request_sent = self._response_ended = True

    def _finish(self, ended: Ended, last: HttpEvent | None = None) -> Commands:
        self.abandon(ended)
        parent = self._parent
        self.flow.live = False
        parent.stalled.discard(self)
        if codec := self.server and parent.codecs.get(self.server):
            codec.forget(self.id)
        parent.codec.forget(self.id)
        yield stock.DropStream(self.id)
        if last:
            # On HTTP/1 this starts the next request, so it comes after all else.
            yield self._to_client(last)
