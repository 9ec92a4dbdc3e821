"""The ruling on one request, once it is known to be a call or not."""

from collections.abc import Coroutine
from typing import Any

from msgspec import Struct

from cardgate.call import Call, is_card_fetch, loggable
from cardgate.discovery import Found, Query
from cardgate.gate import headers as edits
from cardgate.gate.decision import Decision, decide
from cardgate.gate.gate import Gate, refuse
from cardgate.gate.place import Peer, Place, Route
from cardgate.gate.reply import CallReply, Ended, Reply
from cardgate.gate.review import (
    CardReply,
    ExtendedCardReply,
    card_fetch_denials,
    old_extended_query,
)
from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding, Outcome, Verdict
from cardgate.model.http import Fields, Headers, Request, Response
from cardgate.model.interface import Binding, Target
from cardgate.model.operation import Operation

_WEBSOCKET = Finding(
    Code.CALL_UNDECLARED, "A WebSocket to an agent's interface would carry unchecked calls."
)
# Looking a member up on its enum costs more than reading a global.
_BLOCK, _EXTENDED_CARD = Outcome.BLOCK, Operation.GET_EXTENDED_AGENT_CARD


class Forward(Struct, gc=False):
    """Send the head with these headers, then what `Exchange.take` gives, then the rest."""

    route: Route
    headers: Headers
    reply: Reply
    shareable: bool = False
    """Whether its connection may serve the same client's next one. We know that only of A2A."""


type Ruled = Forward | Response
type Pending = Coroutine[Any, Any, Ruled]


class Case:
    """`locate` must succeed before anything else is asked."""

    __slots__ = ("_gate", "_head", "_headers", "peer", "place", "request")

    place: Place
    request: Request

    def __init__(
        self,
        gate: Gate,
        peer: Peer,
        head: tuple[bytes, bytes, bytes, bytes, Fields],
        headers: Headers,
    ) -> None:
        """`head` is the method, scheme, authority, target and fields."""
        self._gate, self.peer, self._head, self._headers = gate, peer, head, headers

    def locate(self) -> Response | None:
        """Settle the client and the destination under the present policy, or refuse."""
        method, scheme, authority, target, fields = self._head
        place = self._gate.place(self.peer, scheme, authority, target, fields)
        if isinstance(place, Response):
            return place
        self.place = place
        self.request = Request(method, target, place.endpoint, fields)
        return None

    def counts(self, call: Call) -> bool:
        """Whether this is a call for sure, though its name may be one that others use too."""
        return call.certain or self.place.rule.listed or self._gate.directory.knows(call.target)

    def judge(self, call: Call, body: bytes, digest: str) -> Ruled | Pending:
        gate = self._gate
        # The policy may have changed while the body came, or during a search.
        if self.place.policy is not gate.policy and (refusal := self.locate()):
            return refusal
        place = self.place
        probe = not (call.certain or self.counts(call))
        if probe and not self._is_worth_a_search(call):
            return self.other()
        credentials: tuple[tuple[bytes, bytes], ...] = ()
        if names := place.rule.card_credentials:
            fields = self.request.fields
            credentials = tuple((name, fields[name]) for name in names if name in fields)
        query = Query(call.target, place.rule, place.remote, credentials, call.tenant, probe)
        if found := gate.directory.cached(query):
            gate.cache_hits += 1
            return self._rule(call, body, digest, query, found)
        if not probe:
            decision = decide(place, call, self.request, None)
            if decision.verdict.outcome is _BLOCK:
                return self._record(call, body, digest, query, decision)
        gate.cache_misses += 1
        return self._discover(call, body, digest, query)

    def _is_worth_a_search(self, call: Call) -> bool:
        place = self.place
        # Where the request is refused either way, a search would be a way out for its path.
        if place.agent_denial or (
            place.rule.deny and place.other_denial and not place.rule.monitor
        ):
            return False
        return call.probe or self._gate.directory.was_shown(call.target)

    async def _discover(self, call: Call, body: bytes, digest: str, query: Query) -> Ruled:
        found = await self._gate.directory.find(query)
        if self.place.policy is self._gate.policy:
            return self._rule(call, body, digest, query, found)
        ruled = self.judge(call, body, digest)
        return ruled if isinstance(ruled, Forward | Response) else await ruled

    def _rule(self, call: Call, body: bytes, digest: str, query: Query, found: Found) -> Ruled:
        if query.probe and not (found.interfaces or found.busy):
            return self.other()
        decision = self._gate.decision(self.place, call, self.request, found)
        return self._record(call, body, digest, query, decision)

    def _record(
        self, call: Call, body: bytes, digest: str, query: Query, decision: Decision
    ) -> Ruled:
        """The only place where a call is let through, and it writes the record first."""
        gate, place, request = self._gate, self.place, self.request
        record = decision.record_of(call)
        record["body_size"], record["body_sha256"] = len(body), digest
        if place.rule.audit_content:
            record["content"] = loggable(call, request.fields, body)
        audit_id = record["id"]
        if decision.verdict.outcome is _BLOCK:
            gate.write("call", record)
            return self._refusal(call, decision, audit_id)

        headers = self._outgoing(a2a=True)
        if decision.add_version:
            headers = edits.without(headers, (b"a2a-version",))
            headers.append((b"A2A-Version", decision.add_version))
        headers += decision.request_tags
        gate.write("call", record)
        reply: Reply
        if call.operation is _EXTENDED_CARD:
            reply = ExtendedCardReply(gate, place, request, call, decision, audit_id, query)
        else:
            reply = CallReply(gate, place, request, call, decision, audit_id)
        return Forward(place.agent_route, headers, reply, edits.is_stateless(request.fields))

    def other(self) -> Ruled:
        """For a request that is no call: a client's fetch of a card, or other traffic."""
        gate = self._gate
        if self.place.policy is not gate.policy and (refusal := self.locate()):
            return refusal
        place, request = self.place, self.request
        if request.method.upper() == b"GET" and (
            place.card_rule or is_card_fetch(request) or old_extended_query(place)
        ):
            return self._card_fetch()
        upgrade = request.fields.get(b"upgrade", b"").lower() == b"websocket"
        if (place.other_denial or place.policy.monitor) and (
            refusal := gate.judge_other(place, request, place.other_denial, None)
        ):
            return refusal
        at_interface = upgrade and self._at_interface()
        if at_interface and (refusal := gate.judge_other(place, request, _WEBSOCKET, place.rule)):
            return refusal
        headers = self._outgoing(a2a=False, upgrade=upgrade)
        return Forward(place.other_route, headers, Reply(gate, place, request, upgrade))

    def _at_interface(self) -> bool:
        endpoint, directory = self.place.endpoint, self._gate.directory
        targets = (Target(endpoint, binding) for binding in (Binding.JSONRPC, Binding.HTTP_JSON))
        return b"a2a-version" in self.request.fields or any(map(directory.knows, targets))

    def _card_fetch(self) -> Ruled:
        place, request = self.place, self.request
        rule = place.card_rule or place.rule
        reply = CardReply(self._gate, place, request)
        if refusal := reply.refuse_outright(card_fetch_denials(place, request)):
            return refusal
        headers = self._outgoing(a2a=True)
        if not (rule.monitor or rule.card_credentials or old_extended_query(place)):
            headers = edits.without(headers, edits.CREDENTIALS)
        return Forward(place.agent_route, headers, reply, edits.is_stateless(request.fields))

    def _outgoing(self, *, a2a: bool, upgrade: bool = False) -> Headers:
        headers, fields = self._headers, self.request.fields
        if not edits.FOR_THE_PROXY.isdisjoint(fields):
            headers = edits.without(headers, edits.FOR_THE_PROXY)
        # An offer to upgrade is declined, as any server may. And `Connection` must not tell a
        # later hop to drop a header that the verdict rests on.
        if (b"upgrade" in fields and not upgrade) or (
            a2a and fields.get(b"connection", b"close").lower() not in (b"close", b"keep-alive")
        ):
            headers = edits.without(headers, edits.UPGRADE)
        if b"host" not in fields:
            authority = self._head[2] or self.place.endpoint.authority.encode()
            headers = [(b"Host", authority), *headers]
        return edits.untagged(headers, fields) if a2a else headers

    def refuse(self, finding: Finding, call: Call | None) -> Response:
        """Whatever the mode and the overrides."""
        gate, place = self._gate, self.place
        if call is None or not self.counts(call):
            return gate.turn_away(finding, place.client, place.destination, request=self.request)
        decision = Decision.of(place, call, Verdict.refusing(finding))
        record = decision.record_of(call)
        gate.write_refusal("call", record)
        return self._refusal(call, decision, record["id"])

    def _refusal(self, call: Call, decision: Decision, audit_id: str) -> Response:
        gate, request = self._gate, self.request
        response = refuse(call, decision.verdict, decision.trust, audit_id, request)
        CallReply(gate, self.place, request, call, decision, audit_id).close(Ended.REFUSED)
        return response
