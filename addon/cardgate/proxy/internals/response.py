"""A stream's way back: the response is relayed as it comes, or held if it is a card."""

from h2.errors import ErrorCodes
from mitmproxy import http

from cardgate.gate import Ended, Reply
from cardgate.model.http import Headers, Response
from cardgate.proxy.engine import CLOSE
from cardgate.proxy.internals.flow import Work
from cardgate.proxy.internals.parts import Broken, End, Head, Interim, ResponsePart
from cardgate.proxy.internals.stream import Stream


class Inbound:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._reviewing = False

    @property
    def congested(self) -> bool:
        stream = self._stream
        return stream.behind or stream.client.is_full(stream.id)

    def receive(self, part: ResponsePart) -> None:
        stream, reply = self._stream, self._stream.reply
        assert reply
        if isinstance(part, bytes):
            stream.run(self._data(reply, part))
        elif isinstance(part, Head):
            stream.run(self._head(reply, part.message, part.last))
        elif isinstance(part, End):
            stream.run(self._end(reply, part.trailers))
        elif isinstance(part, Interim):
            # The client had its 100 from us. Hints are dropped sooner than piled up.
            if part.status != 100 and not self.congested:
                stream.client.interim(stream.id, part.status, reply.interim(part.headers))
        else:
            stream.run(self._broken(reply, part))

    def _head(self, reply: Reply, response: http.Response, last: bool) -> Work:
        stream, status = self._stream, response.data.status_code
        if status == 101:
            is_websocket = response.headers.get("upgrade", "").lower() == "websocket"
            if not (reply.upgrade and is_websocket and stream.sent):
                return (yield from self._broken(reply, Broken("it switched protocols unasked")))
        headers = reply.head(status, list(response.headers.fields))
        if isinstance(headers, Response):
            return (yield from stream.answer(headers))
        if headers is None:
            self._reviewing = True
            return
        if stream.channel.link.engine.draining and status != 101:
            headers = [*headers, CLOSE]
        response.headers.fields = tuple(headers)
        if stream.shown:
            yield from stream.shown.response_head(response)
            if stream.shown.flow.error:
                return (yield from stream.break_off(Ended.CLIENT_CLOSED, "killed"))
        stream.responded, stream.upgraded = True, status == 101
        stream.client.head(stream.id, response, last)
        if stream.upgraded and stream.shown:
            yield from stream.shown.response_end([])

    def _data(self, reply: Reply, data: bytes) -> Work:
        stream = self._stream
        if refusal := reply.data(data):
            yield from stream.answer(refusal)
        elif not self._reviewing:
            if stream.shown:
                stream.shown.response_data(data)
            stream.client.data(stream.id, data)

    def _end(self, reply: Reply, trailers: Headers) -> Work:
        stream = self._stream
        if self._reviewing:
            reviewed = yield from stream.wait_for(reply.review(trailers))
            return (yield from stream.answer(reviewed, Ended.COMPLETE))
        trailers = trailers and reply.trailers(trailers)
        reply.close(Ended.COMPLETE)
        if stream.shown:
            yield from stream.shown.response_end(trailers)
        stream.client.end(stream.id, trailers)
        stream.delivered = True
        # Otherwise the response came early, and the server may still want the rest.
        if stream.sent:
            stream.finish(Ended.COMPLETE)

    def _broken(self, reply: Reply, part: Broken) -> Work:
        stream = self._stream
        if stream.responded or part.code is not None:
            code = part.code or ErrorCodes.INTERNAL_ERROR
            yield from stream.break_off(Ended.SERVER_CLOSED, part.reason, code)
        else:
            yield from stream.answer(reply.unreachable(OSError(part.reason)), Ended.SERVER_CLOSED)
