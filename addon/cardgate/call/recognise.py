"""Telling an A2A call from other traffic."""

import re
from contextlib import suppress

from cardgate.call.body import JsonBody
from cardgate.call.grpc import grpc_content, is_grpc
from cardgate.call.limits import MAX_ID, MAX_INFLATION_AT_ONCE, MAX_TENANT, TooLarge
from cardgate.call.operations import OTHER, RPC_METHODS, V03, Method, most_certain
from cardgate.call.path import Route, place_of
from cardgate.call.quick import MAX_QUICK, lacks_method, quick_rest, quick_rpc
from cardgate.call.readings import PLAIN, Lookout, labels_of
from cardgate.call.record import Ambiguous, Call, Content, ambiguity
from cardgate.call.text import check_text
from cardgate.call.version import stated_version
from cardgate.model.http import Request
from cardgate.model.interface import Binding, Target
from cardgate.model.operation import Operation

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_CREDENTIALS = frozenset((b"authorization", b"x-api-key", b"api-key"))
_PARTIAL = 256 * 1024

# Looking a member up on its enum costs more than reading a global.
_JSONRPC, _GRPC = Binding.JSONRPC, Binding.GRPC
_CREATE_PUSH_CONFIG = Operation.CREATE_PUSH_CONFIG


class Recogniser:
    """One request. `known_rpc` says that its URL is a known JSON-RPC interface."""

    __slots__ = ("_known_rpc", "_lookout", "_max_body", "_place", "_request", "_seen")

    def __init__(self, request: Request, known_rpc: bool, max_body: int) -> None:
        self._request, self._max_body = request, max_body
        self._place = place = place_of(request)
        self._known_rpc = known_rpc and place.verb == "POST"
        self._lookout: Lookout | None = None
        self._seen: Method | None = None

    @property
    def may_open_early(self) -> bool:
        """Whether this is another service's gRPC stream, whose client may wait for the server."""
        fields = self._request.fields
        return (
            self._place.route is None
            and not self._known_rpc
            and is_grpc(fields)
            and b"trailers" in fields.get(b"te", b"").lower()
        )

    def feed(self, chunk: bytes) -> bool:
        """Take a chunk of a body that is still arriving. True: it is other traffic for sure."""
        if not chunk and self._lookout is None:
            return False
        if self._known_rpc or self._place.route:
            return False
        if self._lookout is None:
            self._lookout = Lookout(labels_of(self._request.fields), self._max_body)
        return self._lookout.clears(chunk)

    def finish(self, body: bytes) -> Call | None:
        """The call in a whole body, or None for other traffic. Raises TooLarge."""
        route = self._place.route
        if route is not None and route.target.binding is _GRPC:
            try:
                content = grpc_content(body, self._request.fields, route.method, self._max_body)
            except Ambiguous as doubt:
                return self._routed(route, Content(), str(doubt))
            return self._routed(route, content)
        if not body and not self._known_rpc:
            return route and self._routed(route, Content())
        if len(body) > MAX_QUICK or labels_of(self._request.fields) is not PLAIN:
            return self.read(body)
        try:
            if route is not None:
                if route.method.operation is not _CREATE_PUSH_CONFIG and (rest := quick_rest(body)):
                    check_text(body)
                    return self._routed(route, rest)
            elif rpc := quick_rpc(body):
                method = RPC_METHODS.get(rpc[0])
                if method is not None and method.operation is not _CREATE_PUSH_CONFIG:
                    check_text(body)
                    return self._call(self._place.rpc_target, method, rpc[1], None)
            elif not self._known_rpc and lacks_method(body):
                return None
        except Ambiguous:
            pass
        return self.read(body)

    def partial(self, start: bytes) -> Call | None:
        """A best guess for an oversized body, from its first bytes and whatever was read of it."""
        route, rpc_id = self._place.route, None
        if route:
            return self._routed(route, Content())
        method = self._seen or (most_certain(self._lookout.methods) if self._lookout else None)
        with suppress(TooLarge):
            body = JsonBody(
                start[:_PARTIAL], labels_of(self._request.fields), MAX_INFLATION_AT_ONCE
            )
            method, rpc_id = method or body.method, body.rpc_id
        if not (method or self._known_rpc):
            return None
        return self._call(self._place.rpc_target, method or OTHER, Content(rpc_id=rpc_id), None)

    def read(self, raw: bytes) -> Call | None:
        """`finish` for any body but gRPC's, without the short cuts."""
        route, rpc_target = self._place.route, self._place.rpc_target
        body = JsonBody(raw, labels_of(self._request.fields), self._max_body)
        self._seen = body.method
        if route and body.method:
            cause = "The path names an HTTP+JSON operation, and the body a JSON-RPC method."
            if not route.method.shared:
                return self._routed(route, Content(), cause)
            # Were this left uncertain, one reading could be waved through as other traffic.
            method = body.method._replace(shared=False)
            return self._call(rpc_target, method, Content(rpc_id=body.rpc_id), cause)
        if not (route or body.method or self._known_rpc):
            return None
        method, doubt = route.method if route else body.method or OTHER, None
        try:
            content = body.content(method.operation, is_rpc=route is None)
        except Ambiguous as error:
            content, doubt = Content(), str(error)
        if route:
            return self._routed(route, content, doubt)
        content.rpc_id = body.rpc_id
        return self._call(rpc_target, method, content, doubt)

    def _routed(self, route: Route, content: Content, doubt: str | None = None) -> Call:
        place, stray = self._place, None
        if route.task_id:
            content.task_id = route.task_id
        if route.target.binding is not _GRPC and (place.tenants or place.verb != "POST"):
            if len(place.tenants) > 1:
                doubt = "The query gives the tenant twice, or in another spelling."
            stray = min(place.tenants, default=None)
            if place.verb in ("GET", "DELETE"):
                content.tenant, stray = stray, content.tenant
        call = self._call(route.target, route.method, content, doubt)
        if stray:
            call.stray_tenant = stray[: MAX_TENANT + 1]
        return call

    def _call(self, target: Target, method: Method, content: Content, doubt: str | None) -> Call:
        fields, place = self._request.fields, self._place
        operation, dialect, streaming, shared = method
        implied = dialect or V03
        version, source, present, findings = stated_version(
            fields, place.versions, dialect, implied
        )
        tenant = content.tenant or None
        if tenant and len(tenant) > MAX_TENANT:
            tenant, doubt = tenant[:MAX_TENANT], f"The tenant is over {MAX_TENANT} characters."
        if doubt := doubt or place.doubt:
            findings = (ambiguity(doubt), *findings)
        certain = not shared or present or self._known_rpc
        trace = fields.get(b"traceparent")
        traced = _TRACEPARENT.match(trace) if trace else None
        message_id, task_id, context_id = content.message_id, content.task_id, content.context_id
        return Call(
            target,
            operation,
            streaming,
            dialect,
            certain,
            not certain and target.binding is _JSONRPC and b"mcp-protocol-version" not in fields,
            version,
            tenant,
            message_id[:MAX_ID] if message_id else None,
            task_id[:MAX_ID] if task_id else None,
            context_id[:MAX_ID] if context_id else None,
            traced[1].decode() if traced else None,
            content.webhooks,
            content.rpc_id,
            findings,
            source,
            None,
            not _CREDENTIALS.isdisjoint(fields),
        )
