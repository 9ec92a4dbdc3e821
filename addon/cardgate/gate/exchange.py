"""One request, from its head until it is forwarded or refused."""

import asyncio
import re
from collections.abc import Coroutine
from hashlib import sha256
from time import monotonic
from typing import Any

from msgspec import Struct

from cardgate.call import Call, Recogniser, TooLarge, is_card_fetch
from cardgate.discovery import Found, Query
from cardgate.gate import headers as edits
from cardgate.gate.decision import Decision, decide
from cardgate.gate.gate import FAULTS, Gate, failure, refuse
from cardgate.gate.hold import Hold
from cardgate.gate.place import Peer, Place, Route
from cardgate.gate.reply import CallReply, Ended, Reply
from cardgate.gate.review import CardReply, ExtendedCardReply, card_fetch_denials
from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding, Outcome, Verdict
from cardgate.model.http import Fields, Headers, Request, Response, fields_of
from cardgate.model.interface import Binding, Target
from cardgate.model.limits import MIN_RATE, PATIENCE
from cardgate.model.operation import Operation

_SHORT = 64 * 1024
"""A body known to be this short is awaited whole, which costs less than reading it piecemeal."""
_LONG = 256 * 1024
"""A body this long is read off the event loop."""
_GRPC_METHOD = re.compile(r"/(?:\w+\.[\w.]+/\w+|\w+/[A-Z]\w*)")


class Forward(Struct, gc=False):
    """Send the head with these headers, then what `Exchange.take` gives, then the rest."""

    route: Route
    headers: Headers
    reply: Reply
    shareable: bool = False
    """Whether its connection may serve the same client's next one. We know that only of A2A."""


type Ruled = Forward | Response
type Step = Ruled | Coroutine[Any, Any, Ruled] | None
"""None: go on holding. A coroutine: hold, and await it."""


class Exchange:
    """Never raises: a failure of its own is answered with a refusal."""

    __slots__ = (
        "_body",
        "_call",
        "_gate",
        "_head",
        "_headers",
        "_hold",
        "_opened",
        "_place",
        "_recogniser",
        "_released",
        "_request",
        "_since",
        "_working",
        "due",
    )

    _place: Place
    _request: Request

    def __init__(
        self,
        gate: Gate,
        peer: Peer,
        method: bytes,
        scheme: bytes,
        authority: bytes,
        target: bytes,
        headers: Headers,
        fields: Fields | None = None,
    ) -> None:
        """`fields` spares the work where the caller has them already."""
        self._gate = gate
        self._head = (peer, method, scheme, authority, target, fields or fields_of(headers))
        self._headers = headers
        self._recogniser: Recogniser | None = None
        self._call: Call | None = None
        self._hold: Hold | None = None
        self._body = b""
        self._opened = self._working = self._released = False
        self._since = monotonic()
        self.due: float | None = None
        """When to call `expire`, unless more of the body has come."""

    def receive(self, chunk: bytes, last: bool) -> Step:
        """Take the next part of the body. Call it at least once, and only until it gives a step."""
        try:
            recogniser = self._recogniser or self._begin()
            if isinstance(recogniser, Response):
                return recogniser
            if last and self._hold is None and len(chunk) <= _SHORT:
                self._body = chunk
                return self._finish(recogniser, chunk)
            return self._gather(recogniser, chunk, last)
        except FAULTS as error:
            return self.fail(error)

    def take(self) -> bytes:
        """The next slice of what was held. Nothing, once all of it is taken."""
        if self._hold:
            return self._hold.take()
        body, self._body = self._body, b""
        return body

    def held(self) -> bytes:
        return self._hold.content() if self._hold else self._body

    def release(self) -> None:
        """Call when the request is over, however it ended."""
        self.due, self._released = None, True
        # Work in progress keeps the body in memory, so the budget must go on counting it.
        if self._hold and not self._working:
            self._hold.release()

    @property
    def may_open_early(self) -> bool:
        """Whether this is a gRPC stream of another service, whose server may speak first."""
        return bool(
            self._recogniser
            and self._recogniser.may_open_early
            and _GRPC_METHOD.fullmatch(self._request.endpoint.path)
            and b"a2a-version" not in self._request.fields
            and not self.held()
        )

    def open_early(self) -> Ruled:
        """Let the head go with no body seen. The body must still pass `receive`."""
        try:
            ruled = self._other()
        except FAULTS as error:
            return self.fail(error)
        self._opened, self.due = True, None
        return ruled

    def expire(self) -> Response:
        try:
            message = (
                f"The body paused for {PATIENCE:.0f} s, or came at under {MIN_RATE} bytes a "
                "second, while it was held for inspection."
            )
            return self._unread(Finding(Code.CALL_TOO_LARGE, message))
        except FAULTS as error:
            return self.fail(error)

    def fail(self, error: BaseException) -> Response:
        """Refuse because of a fault in the proxy."""
        finding = failure(error)
        self.release()
        try:
            return self._refuse(finding)
        except FAULTS:
            return self._gate.turn_away(finding, None, self._head[0].tunnel)

    def _begin(self) -> Recogniser | Response:
        peer, method, scheme, authority, target, fields = self._head
        place = self._gate.place(peer, scheme, authority, target, fields)
        if isinstance(place, Response):
            return place
        self._place = place
        self._request = request = Request(method, target, place.endpoint, fields)
        known = self._gate.directory.knows(place.rpc_target)
        self._recogniser = Recogniser(request, known, place.policy.limits.max_body)
        return self._recogniser

    def _gather(self, recogniser: Recogniser, chunk: bytes, last: bool) -> Step:
        place, gate = self._place, self._gate
        max_body = place.policy.limits.max_body
        hold = self._hold = self._hold or Hold(gate.budget, max_body)
        first = not hold.size
        affordable = hold.add(chunk)
        declared = int(self._request.fields.get(b"content-length", -1))
        self.due = None
        if not last and not 0 <= declared <= min(_SHORT, max_body):
            try:
                if recogniser.feed(chunk):
                    return self._other()
            except TooLarge:
                return self._too_large(recogniser)
        if hold.size > max_body or (
            first and declared > max_body and self._is_call(recogniser.partial(chunk))
        ):
            return self._too_large(recogniser)
        if not affordable:
            message = "The proxy holds too many large bodies just now. Try again, or add workers."
            return self._unread(Finding(Code.CALL_TOO_LARGE, message))
        if not last:
            if not self._opened or hold.size:
                self.due = min(monotonic(), self._since + hold.size / MIN_RATE) + PATIENCE
            return None
        if hold.size > _LONG:
            return self._later(self._finish_long(recogniser, hold.content()))
        return self._finish(recogniser, hold.content())

    def _finish(self, recogniser: Recogniser, body: bytes) -> Step:
        if len(body) > self._place.policy.limits.max_body:
            return self._too_large(recogniser)
        fields = self._request.fields
        if body and (
            b"content-encoding" in fields or (body[0] == 1 and b"grpc-encoding" in fields)
        ):
            # However short it is, it may inflate to `max_body`.
            return self._later(self._finish_long(recogniser, body))
        try:
            call = recogniser.finish(body)
        except TooLarge:
            return self._too_large(recogniser)
        return self._judge(call, len(body), sha256(body).hexdigest()) if call else self._other()

    async def _finish_long(self, recogniser: Recogniser, body: bytes) -> Ruled:
        def read() -> tuple[Call | None, str]:
            call = recogniser.finish(body)
            return call, sha256(body).hexdigest() if call else ""

        try:
            call, digest = await asyncio.wrap_future(self._gate.reader.submit(read))
        except TooLarge:
            return self._too_large(recogniser)
        step = self._judge(call, len(body), digest) if call else self._other()
        return step if isinstance(step, Forward | Response) else await step

    async def _later(self, work: Coroutine[Any, Any, Ruled]) -> Ruled:
        outermost, self._working = not self._working, True
        try:
            return await work
        except FAULTS as error:
            return self.fail(error)
        finally:
            self._working = not outermost
            if self._released:
                self.release()

    def _is_call(self, call: Call | None) -> bool:
        return call is not None and (
            call.certain or self._place.rule.listed or self._gate.directory.knows(call.target)
        )

    def _judge(self, call: Call, size: int, digest: str) -> Ruled | Coroutine[Any, Any, Ruled]:
        gate, place = self._gate, self._place
        probe = not (call.certain or self._is_call(call))
        if probe and (not call.probe or place.agent_denial):
            return self._other()
        self._call = call
        if self._opened:
            message = "A request that opened as another gRPC service turned out to be a call."
            return self._refuse(Finding(Code.CALL_AMBIGUOUS, message))
        query = self._query(call, probe)
        if found := gate.directory.cached(query):
            gate.cache_hits += 1
            return self._rule(call, query, found, size, digest)
        if not probe:
            decision = decide(place, call, self._request, None)
            if decision.verdict.outcome is Outcome.BLOCK:
                return self._record(call, query, decision, size, digest)
        gate.cache_misses += 1
        return self._later(self._discover(call, query, size, digest))

    def _query(self, call: Call, probe: bool) -> Query:
        place, fields = self._place, self._request.fields
        credentials: tuple[tuple[bytes, bytes], ...] = ()
        if names := place.rule.card_credentials:
            credentials = tuple((name, fields[name]) for name in names if name in fields)
        return Query(call.target, place.rule, place.remote, credentials, call.tenant, probe)

    async def _discover(self, call: Call, query: Query, size: int, digest: str) -> Ruled:
        found = await self._gate.directory.find(query)
        if self._place.policy is self._gate.policy:
            return self._rule(call, query, found, size, digest)
        # The policy changed during the search, and it is the new one that counts.
        step = self._begin()
        ruled = step if isinstance(step, Response) else self._judge(call, size, digest)
        return ruled if isinstance(ruled, Forward | Response) else await ruled

    def _rule(self, call: Call, query: Query, found: Found, size: int, digest: str) -> Ruled:
        if query.probe and not (found.interfaces or found.busy):
            self._call = None
            return self._other()
        decision = self._gate.decision(self._place, call, self._request, found)
        return self._record(call, query, decision, size, digest)

    def _record(
        self, call: Call, query: Query, decision: Decision, size: int, digest: str
    ) -> Ruled:
        """The only place where a call is let through, and it writes the record first."""
        gate, place, request = self._gate, self._place, self._request
        record = decision.record_of(call)
        record["body_size"], record["body_sha256"] = size, digest
        if place.rule.audit_content:
            record["content"] = self.held().decode(errors="backslashreplace")
        audit_id = record["id"]
        if decision.verdict.outcome is Outcome.BLOCK:
            gate.write("call", record)
            return self._refusal(call, decision, audit_id)

        headers = self._outgoing(a2a=True)
        if decision.add_version:
            headers = edits.without(headers, (b"a2a-version",))
            headers.append((b"A2A-Version", decision.add_version))
        headers += decision.request_tags
        gate.write("call", record)
        reply: Reply
        if call.operation is Operation.GET_EXTENDED_AGENT_CARD:
            reply = ExtendedCardReply(gate, place, request, call, decision, audit_id, query)
        else:
            reply = CallReply(gate, place, request, call, decision, audit_id)
        return Forward(place.agent_route, headers, reply, edits.is_stateless(self._request.fields))

    def _other(self) -> Ruled:
        gate, place, request = self._gate, self._place, self._request
        self.due = None
        if request.method == b"GET" and (place.card_rule or is_card_fetch(request)):
            return self._card_fetch()
        denial = place.other_denial
        upgrade = request.fields.get(b"upgrade", b"").lower() == b"websocket"
        if upgrade and self._at_interface():
            message = "A WebSocket to an agent's interface would carry calls that nobody checks."
            denial = Finding(Code.CALL_UNDECLARED, message)
        if (denial or place.policy.monitor) and (
            refusal := gate.judge_other(place, denial, request)
        ):
            return refusal
        headers = self._outgoing(a2a=False, upgrade=upgrade)
        return Forward(place.other_route, headers, Reply(gate, place, request, upgrade))

    def _at_interface(self) -> bool:
        endpoint, knows = self._place.endpoint, self._gate.directory.knows
        targets = (Target(endpoint, binding) for binding in (Binding.JSONRPC, Binding.HTTP_JSON))
        return b"a2a-version" in self._request.fields or any(map(knows, targets))

    def _card_fetch(self) -> Ruled:
        place = self._place
        rule = place.card_rule or place.rule
        reply = CardReply(self._gate, place, self._request)
        if refusal := reply.refuse_outright(card_fetch_denials(place)):
            return refusal
        headers = self._outgoing(a2a=True)
        if not (rule.monitor or rule.card_credentials):
            headers = edits.without(headers, edits.CREDENTIALS)
        return Forward(place.agent_route, headers, reply, edits.is_stateless(self._request.fields))

    def _outgoing(self, *, a2a: bool, upgrade: bool = False) -> Headers:
        headers, fields = self._headers, self._request.fields
        if not edits.FOR_THE_PROXY.isdisjoint(fields):
            headers = edits.without(headers, edits.FOR_THE_PROXY)
        # An offer to upgrade is declined, as any server may. And `Connection` must not tell a
        # later hop to drop a header that the verdict rests on.
        if (b"upgrade" in fields and not upgrade) or (
            a2a and fields.get(b"connection", b"close").lower() not in (b"close", b"keep-alive")
        ):
            headers = edits.without(headers, edits.UPGRADE)
        if b"host" not in fields:
            headers = [
                (b"Host", self._head[3] or self._place.endpoint.authority.encode()),
                *headers,
            ]
        return edits.untagged(headers, fields) if a2a else headers

    def _too_large(self, recogniser: Recogniser) -> Ruled:
        place = self._place
        if place.policy.other_traffic.allows(place.endpoint.host) and not self._is_call(
            recogniser.partial(self.held()[:_SHORT])
        ):
            return self._other()
        message = (
            f"The body is over limits.max_body ({place.policy.limits.max_body} bytes), as sent or "
            "inflated, and may be a call. If this host is no agent, add it to other_traffic.allow."
        )
        return self._unread(Finding(Code.CALL_TOO_LARGE, message))

    def _unread(self, finding: Finding) -> Response:
        """Refuse a request whose body was not read to its end."""
        call = self._recogniser.partial(self.held()[:_SHORT]) if self._recogniser else None
        self._call = call if self._is_call(call) else None
        self.release()
        return self._refuse(finding)

    def _refuse(self, finding: Finding) -> Response:
        gate, place, request, call = self._gate, self._place, self._request, self._call
        if call is None:
            destination = place.endpoint.host, place.endpoint.port
            return gate.turn_away(finding, place.client, destination, request=request)
        decision = Decision.of(place, call, Verdict.refusing(finding))
        record = decision.record_of(call)
        gate.write_refusal("call", record)
        return self._refusal(call, decision, record["id"])

    def _refusal(self, call: Call, decision: Decision, audit_id: str) -> Response:
        gate, request = self._gate, self._request
        response = refuse(call, decision.verdict, decision.trust, audit_id, request)
        CallReply(gate, self._place, request, call, decision, audit_id).close(Ended.REFUSED)
        return response
