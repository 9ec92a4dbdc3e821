"""A stream as other addons, and mitmproxy's own interfaces, see it."""

from collections.abc import Callable, Generator
from time import time

from mitmproxy import flow, http
from mitmproxy.proxy import commands
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import _hooks as hooks

from cardgate.gate.headers import without
from cardgate.model.http import Headers, Response
from cardgate.model.limits import MAX_BACKLOG

type Pausing[T] = Generator[commands.StartHook, None, T]
"""It stands still at each hook that it yields."""

type Work = Pausing[None]
"""What a stream does about one event."""

type Hook = Callable[[http.HTTPFlow], commands.StartHook]

CONNECT: Hook = hooks.HttpConnectHook
REQUEST_HEAD: Hook = hooks.HttpRequestHeadersHook
REQUEST: Hook = hooks.HttpRequestHook

_MARKS = {"block": ":no_entry:", "tag": ":warning:"}
_TAGS = (b"Cardgate-Verdict", b"Cardgate-Trust", b"Cardgate-Findings", b"Cardgate-Id")


class Shown:
    def __init__(self, context: Context, request: http.Request) -> None:
        self.flow = http.HTTPFlow(context.client, context.server, live=True)
        self.flow.request = request
        self._body: bytearray | None = bytearray()
        self._done = request.data.method == b"CONNECT"

    def answer_of_addon(self) -> Response | None:
        if (response := self.flow.response) is None:
            return None
        headers = without(list(response.headers.fields), (b"content-length", b"transfer-encoding"))
        return Response(response.status_code, headers, response.raw_content or b"")

    def response_head(self, response: http.Response) -> Work:
        self._set(response)
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            self._body = None  # It may stay open for hours, as may thousands of others.
        yield hooks.HttpResponseHeadersHook(self.flow)

    def response_data(self, data: bytes) -> None:
        """Only a short body is kept to be looked at."""
        if self._body is not None:
            self._body += data
            if len(self._body) > MAX_BACKLOG:
                self._body = None

    def response_end(self, trailers: Headers) -> Work:
        response = self.flow.response
        assert response
        response.timestamp_end = time()
        response.trailers = http.Headers(trailers) if trailers else None
        response.data.content = None if self._body is None else bytes(self._body)
        self._body = None
        yield from self._last(hooks.HttpResponseHook)

    def answered(self, response: http.Response) -> Work:
        self._set(response)
        yield from self._last(hooks.HttpResponseHook)

    def failed(self, reason: str) -> Work:
        if not self._done:
            self.flow.error = self.flow.error or flow.Error(reason)
        yield from self._last(hooks.HttpErrorHook)

    def _last(self, hook: Hook) -> Work:
        if not self._done:
            self._done = True
            yield hook(self.flow)

    def _set(self, response: http.Response) -> None:
        """Mark the flow with its verdict. The tags are the last headers."""
        self.flow.response = response
        last = response.headers.fields[-6:]
        tags = {name: value.decode(errors="replace") for name, value in last if name in _TAGS}
        if len(tags) == len(_TAGS):
            verdict, trust, findings, audit_id = (tags[name] for name in _TAGS)
            self.flow.marked = _MARKS.get(verdict, self.flow.marked)
            findings = findings or "no findings"
            self.flow.comment = f"cardgate: {verdict}, trust {trust}, {findings}, id {audit_id}"
