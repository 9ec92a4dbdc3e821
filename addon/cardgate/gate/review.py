"""Cards on their way to a client, which sees no byte of one until it is checked."""

import re
from collections.abc import Iterable, Sequence

from cardgate.call import Call, TooLarge, extended_card, public_card
from cardgate.card import MAX_CARD_BYTES, Report
from cardgate.discovery import Copy, Query
from cardgate.gate.decision import MAX_LOGGED_URL, Decision, new_id
from cardgate.gate.gate import FAULTS, Gate, failure, refuse
from cardgate.gate.headers import id_tag, response_tags, untagged, without
from cardgate.gate.hold import Hold
from cardgate.gate.place import Place
from cardgate.gate.reply import CallReply, Ended, Reply, is_redirect
from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding, Outcome, Trust, Verdict
from cardgate.model.http import Headers, Request, Response, fields_of
from cardgate.model.interface import Binding, Target
from cardgate.policy import Rule

_ENVELOPE = 4096
_OLD_EXTENDED = "/agent/authenticatedextendedcard"
_ODD_PATH = re.compile(r"[;#?\\]|/\.\.")
_FRAMING = (b"content-length", b"transfer-encoding")
_TOO_LARGE = Finding(Code.CARD_TOO_LARGE, "The card is over 1 MiB, as sent or inflated.")
_REDIRECT = Finding(Code.CARD_REDIRECT, "The client's fetch of the card was redirected.")


def card_fetch_denials(place: Place, request: Request) -> list[Finding]:
    """Why a client may not even ask for this card."""
    policy, rule = place.policy, place.card_rule or place.rule
    findings = list(filter(None, [place.agent_denial]))
    # A request that only looks like a card fetch must not get past other_traffic as one.
    if place.other_denial and not _is_plain_fetch(place, request):
        findings.append(place.other_denial)
    # The card of a listed agent may lie outside its rule's prefix. Its interfaces will tell.
    if rule.listed or not policy.names_host(place.endpoint.host):
        findings += policy.denials(rule, place.client, None, ())
    return findings


def old_extended_query(place: Place) -> Query | None:
    """For the path at which 0.3 servers still serve the extended card, as 0.2 specified."""
    endpoint = place.endpoint
    if not endpoint.path.lower().endswith(_OLD_EXTENDED):
        return None
    agent = Target(endpoint.at(endpoint.path[: -len(_OLD_EXTENDED)]), Binding.JSONRPC)
    return Query(agent, place.rule, place.remote)


def _is_plain_fetch(place: Place, request: Request) -> bool:
    fields = request.fields
    return (
        fields.get(b"content-length", b"0") == b"0"
        and b"transfer-encoding" not in fields
        and not any(b"method" in name for name in fields)
        and not _ODD_PATH.search(place.endpoint.path)
        and b"#" not in request.target
    )


class _Review:
    """A held card, and the verdict on it."""

    def __init__(
        self, gate: Gate, place: Place, request: Request, call: Call | None, audit_id: str
    ) -> None:
        self.gate, self.place, self.request, self.call = gate, place, request, call
        self.audit_id = audit_id
        self.rule: Rule = place.rule if call else place.card_rule or place.rule
        self.status = 0
        self.headers: Headers = []
        self.hold = Hold(gate.budget, 0)
        self.earlier: Sequence[Finding] = ()
        self.trust = Trust.NONE
        self.refused = False

    def add(self, chunk: bytes) -> Response | None:
        if not self.hold.add(chunk):
            message = "The proxy holds too many bodies just now to check this card. Try again."
            return self.refusal(Verdict.refusing(Finding(Code.CALL_TOO_LARGE, message)))
        if self.hold.size > MAX_CARD_BYTES + _ENVELOPE:
            return self.refusal(Verdict.refusing(_TOO_LARGE))
        return None

    def judge(
        self, findings: Iterable[Finding], report: Report | None = None
    ) -> Response | Verdict:
        """A refusal, or the verdict under which the response may go on. It is recorded."""
        verdict = self.place.policy.decide([*findings, *self.earlier], self.rule)
        if verdict.outcome is Outcome.BLOCK:
            return self.refusal(verdict, report)
        self.gate.write("card", self._record("delivered", verdict, report))
        return verdict

    def refusal(self, verdict: Verdict, report: Report | None = None) -> Response:
        self.refused = True
        self.hold.release()
        self.gate.write_refusal("card", self._record("refused", verdict, report))
        return refuse(self.call, verdict, self.trust, self.audit_id, self.request)

    def tagged(self, headers: Headers, verdict: Verdict) -> Headers:
        tags = [*response_tags(verdict, self.trust), id_tag(self.audit_id)]
        return untagged(headers, fields_of(headers)) + tags

    def redirected(self, headers: Headers) -> Headers | Response:
        judged = self.judge([_REDIRECT])
        return judged if isinstance(judged, Response) else self.tagged(headers, judged)

    async def conclude(self, trailers: Headers, extended_for: Query | None) -> Response:
        try:
            body = self.hold.content()
            judged = await self._check(body, trailers, extended_for)
        except FAULTS as error:
            return self.refusal(Verdict.refusing(failure(error)))
        if isinstance(judged, Response):
            return judged
        headers = self.tagged(without(self.headers, _FRAMING), judged)
        return Response(self.status, headers, body, untagged(trailers, fields_of(trailers)))

    async def _check(
        self, body: bytes, trailers: Headers, extended_for: Query | None
    ) -> Response | Verdict:
        place, fields = self.place, fields_of(self.headers)
        try:
            if self.call:
                card = extended_card(self.call, self.status, fields, body, fields_of(trailers))
            else:
                card = public_card(fields, body)
        except TooLarge:
            return self.judge([_TOO_LARGE])
        except ValueError as error:
            return self.judge([Finding(Code.CARD_MALFORMED, f"The card cannot be read: {error}")])
        if card is None:
            return place.policy.decide(self.earlier, self.rule)

        versionless = not self.request.fields.get(b"a2a-version")
        copy = Copy(place.endpoint, card, place.remote, versionless, extended_for)
        report, self.rule = await self.gate.directory.review(copy)
        self.trust = report.trust
        denials = place.policy.denials(self.rule, place.client, None, ())
        return self.judge([*denials, *report.findings], report)

    def _record(self, action: str, verdict: Verdict, report: Report | None) -> dict[str, object]:
        return {
            "id": self.audit_id,
            "action": action,
            "client": self.place.client,
            "url": self.place.endpoint.url[:MAX_LOGGED_URL],
            "digest": report and report.card.digest,
            "name": report and report.card.name,
            "trust": self.trust.value,
            "key_thumbprint": report and report.key_thumbprint,
            "payload_form": report and report.payload_form,
            "verdict": verdict.outcome.value,
            "would_block": verdict.would_block,
            "findings": [ruling.to_json() for ruling in verdict.rulings],
        }


class CardReply(Reply):
    """The answer to a client's own fetch of a public card."""

    __slots__ = ("_review",)

    def __init__(self, gate: Gate, place: Place, request: Request) -> None:
        super().__init__(gate, place, request)
        self._review = _Review(gate, place, request, None, new_id())

    def refuse_outright(self, findings: Sequence[Finding]) -> Response | None:
        review = self._review
        review.earlier = findings
        verdict = self._place.policy.decide(findings, review.rule)
        return review.refusal(verdict) if verdict.outcome is Outcome.BLOCK else None

    def head(self, status: int, headers: Headers) -> Headers | Response | None:
        review = self._review
        if status < 300:
            review.status, review.headers = status, headers
            return None
        if not is_redirect(status):
            return untagged(headers, fields_of(headers))
        return review.redirected(headers)

    def data(self, chunk: bytes) -> Response | None:
        return self._review.add(chunk) if self._review.status else None

    async def review(self, trailers: Headers) -> Response:
        return await self._review.conclude(trailers, old_extended_query(self._place))

    def close(self, ended: Ended) -> None:
        self._review.hold.release()


class ExtendedCardReply(CallReply):
    """The answer to GetExtendedAgentCard: a call's result and a card at once."""

    __slots__ = ("_query", "_review")

    def __init__(
        self,
        gate: Gate,
        place: Place,
        request: Request,
        call: Call,
        decision: Decision,
        audit_id: str,
        query: Query,
    ) -> None:
        super().__init__(gate, place, request, call, decision, audit_id)
        self._query = query
        self._review = review = _Review(gate, place, request, call, audit_id)
        review.earlier = [ruling.finding for ruling in decision.verdict.rulings]
        review.trust = decision.trust

    def head(self, status: int, headers: Headers) -> Headers | Response | None:
        relayed = super().head(status, headers)
        if isinstance(relayed, Response) or status == 304 or self._request.method == b"HEAD":
            return relayed
        review = self._review
        if is_redirect(status):
            return review.redirected(headers)
        review.status, review.headers = status, headers
        return None

    def data(self, chunk: bytes) -> Response | None:
        super().data(chunk)
        return self._review.add(chunk) if self._review.status else None

    async def review(self, trailers: Headers) -> Response:
        response = await self._review.conclude(self.trailers(trailers), self._query)
        if self._review.refused:
            self.close(Ended.REFUSED)
        return response

    def close(self, ended: Ended) -> None:
        self._review.hold.release()
        super().close(ended)
