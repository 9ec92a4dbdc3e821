"""What all requests share: the policy, the cards, the log, and what was decided before."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from typing import Any
from weakref import WeakKeyDictionary

from cardgate.audit import AuditError, AuditLog
from cardgate.call import Call, refusal
from cardgate.dial import Dialer, Reach
from cardgate.discovery import Directory, Found, Snapshots
from cardgate.gate.decision import Decision, decide, new_id, verdict_fields
from cardgate.gate.headers import id_tag, response_tags
from cardgate.gate.hold import Budget
from cardgate.gate.place import Peer, Place, Route, origin_of, out_of_reach
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import normal_host, normal_path
from cardgate.model.finding import Finding, Outcome, Trust, Verdict
from cardgate.model.http import Fields, Request, Response
from cardgate.policy import Policy, Rule

log = logging.getLogger(__name__)

type Observer = Callable[[str, dict[str, Any]], None]
"""Is told each audit record: its event and fields."""

FAULTS = (Exception, asyncio.CancelledError)
"""What a guard must catch. Shared work that is cancelled raises the latter in all who wait."""

_MAX_PLACES = 16384
_MAX_KEY = 512
_MAX_DECISIONS = 32768
_MAX_SEEN = 100_000


def refuse(
    call: Call | None, verdict: Verdict, trust: Trust, audit_id: str, request: Request | None
) -> Response:
    native = refusal(call, verdict, audit_id, request)
    tags = [*response_tags(verdict, trust), id_tag(audit_id)]
    return Response(native.status, [*native.headers, *tags], native.body)


class Gate:
    def __init__(
        self, policy: Policy, dialer: Dialer, snapshots: Snapshots | None, audit: AuditLog
    ) -> None:
        self.policy = policy
        self.dialer = dialer
        self.audit = audit
        self.directory = Directory(policy, dialer, snapshots, lambda f: self.note("card", f))
        self.observers: list[Observer] = []
        self.budget = Budget()
        self.reader = ThreadPoolExecutor(1, "cardgate-body")
        self.bulk_reader = ThreadPoolExecutor(1, "cardgate-bulk")
        """Long bodies are read off the loop. Those that may be huge take turns, to bound memory."""
        self.in_flight = self.cache_hits = self.cache_misses = 0
        self._places: dict[Hashable, Place] = {}
        self._routes: dict[Route, Route] = {}
        self._decisions = WeakKeyDictionary[Found, dict[Hashable, Decision]]()
        self._decided = 0
        self._seen: set[Hashable] = set()

    def use(self, policy: Policy) -> None:
        self.policy = policy
        self._places.clear()
        self._routes.clear()
        self._decisions.clear()
        self._seen.clear()
        self.dialer.forget_client_certs()
        self.directory.use(policy)

    def write(self, event: str, fields: dict[str, Any]) -> None:
        """Record what must be on file before bytes move. Raises AuditError."""
        self.audit.write(event, fields)
        for observer in self.observers:
            observer(event, fields)

    def note(self, event: str, fields: dict[str, Any]) -> None:
        self.audit.note(event, fields)
        for observer in self.observers:
            observer(event, fields)

    def write_refusal(self, event: str, fields: dict[str, Any]) -> None:
        """A refusal stands with or without its record, which can wait for the log to recover."""
        try:
            self.write(event, fields)
        except AuditError:
            self.note(event, fields)

    def place(
        self, peer: Peer, scheme: bytes, authority: bytes, target: bytes, fields: Fields
    ) -> Place | Response:
        """Settle who asks and where to, or refuse."""
        path = target.partition(b"?")[0]
        host = fields.get(b"host")
        authorization = peer.authorization if peer.tunnel else fields.get(b"proxy-authorization")
        key = (peer, scheme, authority, host, path, authorization)
        if place := self._places.get(key):
            return place

        client = self.admit(peer._replace(authorization=authorization))
        if isinstance(client, Response):
            return client
        try:
            origin = origin_of(peer, scheme, authority, host)
        except ValueError as error:
            return self.turn_away(_mismatch(error), client, peer.tunnel)
        endpoint = origin.at(normal_path(path.decode(errors="surrogateescape")))
        place = Place.of(endpoint, client, peer.remote, self.policy, self.dialer, self._routes)
        if len(path) + len(authorization or b"") <= _MAX_KEY:
            self._places[key] = place
        for cache in (self._places, self._routes):
            if len(cache) > _MAX_PLACES:
                cache.clear()
        return place

    def decision(self, place: Place, call: Call, request: Request, found: Found) -> Decision:
        if call.webhooks or len(request.target) > _MAX_KEY:
            return decide(place, call, request, found)
        key = (call.shape, place.rule, place.client, place.agent_denial)
        decisions = self._decisions.get(found)
        if decisions and (decision := decisions.get(key)):
            return decision
        self._decided += 1
        if self._decided > _MAX_DECISIONS:
            self._decisions.clear()
            self._decided = 0
        decision = decide(place, call, request, found)
        self._decisions.setdefault(found, {})[key] = decision
        return decision

    def client_of(self, peer: Peer) -> str | None:
        client = self.policy.identify(ip_address(peer.address), peer.authorization)
        if client is None and peer.transparent and not peer.remote:
            return self.policy.identify(ip_address("127.0.0.1"), None)
        return client

    def admit(self, peer: Peer) -> str | Response:
        """The client's name, or its refusal."""
        client = self.client_of(peer)
        if client is not None:
            return client
        message = f"{peer.address} is not among the policy's clients, or its password is wrong."
        response = self.turn_away(Finding(Code.CALL_DENIED, message), None, peer.tunnel)
        if peer.transparent or not self.policy.clients:
            return response
        challenge = (b"Proxy-Authenticate", b'Basic realm="cardgate"')
        return Response(407, [*response.headers, challenge], response.body)

    def passthrough(self, peer: Peer) -> Route | Response | None:
        """The route of a tunnel that is not to be decrypted; None for one that is."""
        assert peer.tunnel
        host, port = peer.tunnel
        if peer.transparent and peer.sni:
            host = normal_host(peer.sni)
        if not self.policy.other_traffic.passes_through(host):
            return None
        client = self.admit(peer)
        if isinstance(client, Response):
            return client
        route = Route(host, port, False, Reach(self.policy, peer.remote))
        if denial := out_of_reach(route, self.dialer):
            return self.turn_away(denial, client, (host, port))
        try:
            self.write("egress", _egress("tunnelled", Verdict(Outcome.ALLOW), client, (host, port)))
        except AuditError as error:
            return self.turn_away(failure(error), client, (host, port))
        return route

    def check_tunnel(self, peer: Peer) -> bool:
        """Whether the names of a tunnel that is not decrypted agree. If not, that is recorded."""
        try:
            origin_of(peer, b"", b"", None)
        except ValueError as error:
            self.cut_off(peer, _mismatch(error))
            return False
        return True

    def cut_off(self, peer: Peer, finding: Finding) -> None:
        """Record that a connection is closed with no answer."""
        self.turn_away(finding, self.client_of(peer), peer.tunnel)

    def turn_away(
        self,
        finding: Finding,
        client: str | None,
        destination: tuple[str, int] | None,
        *,
        call: Call | None = None,
        request: Request | None = None,
        audit_id: str | None = None,
    ) -> Response:
        """Refuse, whatever the mode and the overrides, and record it as `egress`."""
        verdict = Verdict.refusing(finding)
        record = _egress("refused", verdict, client, destination, audit_id)
        self.write_refusal("egress", record)
        return refuse(call, verdict, Trust.NONE, record["id"], request)

    def judge_other(
        self, place: Place, request: Request, denial: Finding | None, rule: Rule | None
    ) -> Response | None:
        """The refusal of a request that is no call, if the policy refuses it."""
        verdict = place.policy.decide(filter(None, [denial]), rule)
        if denial and verdict.outcome is Outcome.BLOCK:
            return self.turn_away(denial, place.client, place.destination, request=request)
        self.saw(place.client, place.destination, verdict)
        return None

    def saw(self, client: str | None, destination: tuple[str, int], verdict: Verdict) -> None:
        """Record what was let through, once for each host and verdict."""
        seen = destination[0], verdict.blocking_codes
        if seen not in self._seen:
            if len(self._seen) >= _MAX_SEEN:
                self._seen.clear()
            self._seen.add(seen)
            self.note("egress", _egress("seen", verdict, client, destination))


def failure(error: BaseException) -> Finding:
    if isinstance(error, AuditError):
        return Finding(Code.INTERNAL_ERROR, f"The proxy {error}.")
    log.error("The gate failed, so the request is refused.", exc_info=error)
    # The exception's text may quote the request, which does not belong in the audit log.
    return Finding(Code.INTERNAL_ERROR, f"The gate failed with {type(error).__name__}.")


def _mismatch(error: ValueError) -> Finding:
    return Finding(Code.DESTINATION_MISMATCH, f"The destination is not one name: {error}.")


def _egress(
    action: str,
    verdict: Verdict,
    client: str | None,
    destination: tuple[str, int] | None,
    audit_id: str | None = None,
) -> dict[str, Any]:
    host, port = destination or (None, None)
    head = {"id": audit_id or new_id(), "action": action, "client": client}
    return {**head, "host": host, "port": port, **verdict_fields(verdict)}
