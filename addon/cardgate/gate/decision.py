"""From a call and its card to a verdict."""

from dataclasses import dataclass, replace
from random import getrandbits
from sys import intern
from typing import Any

from cardgate.call import Call, Checked, check_call
from cardgate.card import Report
from cardgate.discovery import Found
from cardgate.gate.headers import Tags, request_tags, response_tags
from cardgate.gate.place import Place
from cardgate.model.catalogue import Code
from cardgate.model.finding import Finding, Outcome, Trust, Verdict
from cardgate.model.http import Request

MAX_LOGGED_URL = 2048


@dataclass(frozen=True, slots=True)
class Decision:
    """The same for all calls of one shape to one card, so it is made once."""

    verdict: Verdict
    trust: Trust
    add_version: bytes | None
    request_tags: Tags
    response_tags: Tags
    record: dict[str, Any]
    """The `call` record, with a gap for each field that differs from call to call."""

    @classmethod
    def of(
        cls,
        place: Place,
        call: Call,
        verdict: Verdict,
        report: Report | None = None,
        checked: Checked | None = None,
    ) -> "Decision":
        trust = report.trust if report else Trust.NONE
        record = {
            "id": None,
            "client": place.client,
            "url": call.target.endpoint.url[:MAX_LOGGED_URL],
            "binding": call.target.binding.value,
            "version": (checked and checked.version) or call.version,
            "operation": call.operation.value,
            "tenant": (checked and checked.tenant) or call.tenant,
            "message_id": None,
            "task_id": None,
            "context_id": None,
            "trace_id": None,
            "body_size": None,
            "body_sha256": None,
            "card_url": report and report.url.url,
            "card_digest": report and report.card.digest,
            "trust": trust.value,
            "key_thumbprint": report and report.key_thumbprint and intern(report.key_thumbprint),
            **verdict_fields(verdict),
            "policy_digest": place.policy.digest,
        }
        add_version = checked.add_version if checked and not place.rule.monitor else None
        tags = request_tags(verdict, trust) if verdict.outcome is Outcome.TAG else ()
        return cls(verdict, trust, add_version, tags, response_tags(verdict, trust), record)

    def amended(self, verdict: Verdict) -> "Decision":
        """With the response tagged for a verdict that was reached after forwarding."""
        return replace(self, verdict=verdict, response_tags=response_tags(verdict, self.trust))

    def record_of(self, call: Call) -> dict[str, Any]:
        record = self.record.copy()
        record["id"] = new_id()
        record["message_id"] = call.message_id
        record["task_id"] = call.task_id
        record["context_id"] = call.context_id
        record["trace_id"] = call.trace_id
        return record


def new_id() -> str:
    return getrandbits(128).to_bytes(16).hex()


def decide(place: Place, call: Call, request: Request, found: Found | None) -> Decision:
    """With no `found`, the call is judged by what is wrong with it whatever its card says."""
    policy, rule = place.policy, place.rule
    findings = [
        *policy.denials(rule, place.client, call.operation, call.webhooks),
        *filter(None, [place.agent_denial, _tenant_denial(place, call)]),
        *call.findings,
    ]
    report = checked = None
    if found:
        report = found.report
        findings += found.findings
        if report and found.interfaces:
            checked = check_call(
                call,
                request,
                found.interfaces,
                report.card.authenticated,
                policy.versions,
                bool(rule.card_credentials),
            )
            findings += checked.findings
    return Decision.of(place, call, policy.decide(findings, rule), report, checked)


def _tenant_denial(place: Place, call: Call) -> Finding | None:
    """A rule may single out a tenant by its path, and the body can name that tenant instead."""
    if not call.tenant:
        return None
    called = call.target.endpoint
    rule = place.policy.rule_for(called.at(f"{called.path}/{call.tenant}"))
    if rule is place.rule or not (rule.listed and rule.restricts(place.rule)):
        return None
    message = (
        f"The call's tenant falls under the rule {rule.match}, and its URL does not. "
        "Put the tenant in the path, or match the interface's own URL."
    )
    return Finding(Code.CALL_DENIED, message)


def verdict_fields(verdict: Verdict) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "verdict": verdict.outcome.value,
        "would_block": verdict.would_block,
        "findings": [code.value for code in verdict.codes],
    }
    if verdict.blocking_codes:
        fields["details"] = [ruling.to_json() for ruling in verdict.rulings]
    return fields
