"""A fault in any of the gate's own steps ends the call: never forwarded, never left hanging."""

from http.client import IncompleteRead

import pytest

from tests.call.spellings import CALL, get, with_text
from tests.e2e.harness import CARD_PATH, Reply, wait_for
from tests.e2e.sabotage.orders import ERRORS, Orders
from tests.e2e.transports import call, chunked, http2, whole

pytestmark = pytest.mark.mitmdump

SHORT, LONG = call(CALL), call(with_text(b"x" * 400_000)(CALL))

BEFORE_FORWARDING = {
    "gate.exchange:Exchange.__init__": SHORT,
    "gate.exchange:Exchange.receive": SHORT,
    "gate.gate:Gate.place": SHORT,
    "gate.gate.origin_of": SHORT,
    "policy:Policy.rule_for": SHORT,
    "discovery:Directory.knows": SHORT,
    "call:Recogniser.__init__": SHORT,
    "call:Recogniser.feed": LONG,
    "gate.hold:Hold.add": LONG,
    "call:Recogniser.finish": SHORT,
    "call:Recogniser.read": LONG,
    "discovery:Directory.cached": SHORT,
    "discovery:Directory.find": SHORT,
    "discovery.fetch:Fetcher.get": SHORT,
    "discovery.workshop.read_card": SHORT,
    "gate.gate:Gate.decision": SHORT,
    "gate.decision.check_call": SHORT,
    "policy:Policy.decide": SHORT,
    "gate.decision:Decision.record_of": SHORT,
    "gate.headers.untagged": SHORT,
    "gate.gate:Gate.write": SHORT,
    "audit:AuditLog.write": SHORT,
    "gate.reply:CallReply.__init__": SHORT,
    "proxy.engine:Engine.dial": SHORT,
}
NEEDED_TO_REFUSE = {
    "gate.exchange:Exchange.__init__",
    "gate.gate:Gate.write",
    "audit:AuditLog.write",
}
IN_A_REFUSAL = ["gate.gate.refusal", "gate.gate:Gate.write", "gate.reply:CallReply.close"]
IN_A_REVIEW = [
    "gate.review:CardReply.head",
    "gate.review:CardReply.data",
    "gate.review:CardReply.review",
    "gate.review.public_card",
    "discovery:Directory.review",
    "audit:AuditLog.write",
]
IN_A_REPLY = ["gate.reply:CallReply.head", "gate.reply:CallReply.data"]
STEPS = sorted({*BEFORE_FORWARDING, *IN_A_REFUSAL, *IN_A_REVIEW, *IN_A_REPLY})

CLOSED, REFUSED = "closed", "internal.error"


@pytest.fixture
def orders(tmp_path_factory):
    return Orders(tmp_path_factory.getbasetemp())


@pytest.fixture
def proxy(shared_proxy, orders):
    return shared_proxy(env=orders.environment(STEPS))


@pytest.fixture(autouse=True)
def _notice_a_hang_sooner(monkeypatch):
    monkeypatch.setattr("tests.e2e.harness.clients.PATIENCE", 8)


def outcome(transport, gate, agent, request):
    try:
        answer = transport(gate, agent, request)
    except TimeoutError:
        return "left hanging"
    except (OSError, IncompleteRead):
        return CLOSED
    assert b"secret text" not in answer.body
    if answer.verdict == "block":
        return ",".join(sorted(answer.findings))
    return f"answered {answer.status}" if answer.status else CLOSED


def unsafe(outcomes, safe=(REFUSED, CLOSED)):
    return {step: result for step, result in outcomes.items() if result not in safe}


@pytest.mark.parametrize("error", ERRORS)
def test_a_fault_before_forwarding_refuses_a_call_to_a_good_agent(gate, server, orders, error):
    outcomes = {}
    for step, request in BEFORE_FORWARDING.items():
        agent = server.agent()
        agent.publish(signer=None, name=agent.host)
        with orders.given(step, error=error):
            outcomes[step] = outcome(whole, gate, agent, request)
        agent.assert_untouched()
    assert not unsafe(outcomes), str(unsafe(outcomes))
    if error != "CancelledError":
        assert unsafe(outcomes, [REFUSED]).keys() <= NEEDED_TO_REFUSE
    gate.passes(gate.call(agent.rpc), agent, "signature.missing")


@pytest.mark.paths("relay")
@pytest.mark.parametrize("transport", [chunked, http2])
@pytest.mark.parametrize("step", ["call:Recogniser.feed", "discovery:Directory.find"])
def test_the_refusal_is_recorded_without_the_faults_text(gate, agent, orders, transport, step):
    agent.publish()
    with orders.given(step, error="RuntimeError"):
        answer = transport(gate, agent, LONG)
    assert answer.findings == {REFUSED}
    agent.assert_untouched()
    wait_for(lambda: gate.proxy.audit.records(id=answer.id, findings=[REFUSED]), "the record")
    assert "secret text" not in gate.proxy.audit.text


@pytest.mark.parametrize("error", ["RuntimeError", "CancelledError"])
def test_a_fault_while_refusing_does_not_undo_the_refusal(gate, server, orders, error):
    outcomes = {}
    for step in IN_A_REFUSAL:
        agent = server.agent()
        with orders.given(step, error=error):
            outcomes[step] = outcome(whole, gate, agent, SHORT)
        agent.assert_untouched()
    assert unsafe(outcomes, (REFUSED, CLOSED, "card.missing")) == {}


@pytest.mark.parametrize("error", ["RuntimeError", "CancelledError"])
def test_a_fault_while_checking_a_clients_copy_withholds_the_card(gate, agent, orders, error):
    agent.publish()
    outcomes = {}
    for step in IN_A_REVIEW:
        with orders.given(step, error=error):
            outcomes[step] = outcome(whole, gate, agent, get("the card", CARD_PATH.encode()))
    assert not unsafe(outcomes), str(unsafe(outcomes))


@pytest.mark.parametrize("error", ["RuntimeError", "CancelledError"])
@pytest.mark.parametrize("step", IN_A_REPLY)
def test_a_fault_in_a_reply_ends_the_call_with_a_result(gate, agent, orders, step, error):
    agent.publish()
    agent.route("/rpc", Reply({"result": {}}))
    with orders.given(step, error=error):
        assert outcome(whole, gate, agent, SHORT) in (REFUSED, CLOSED)
    record = gate.proxy.audit.wait("call", url=agent.rpc)
    assert gate.proxy.audit.wait("result", id=record["id"])["ended"] != "complete"


@pytest.mark.paths("relay")
def test_monitor_mode_does_not_relax_a_fault(start_proxy, connect, agent, orders):
    gate = connect(start_proxy("monitor", env=orders.environment(["gate.gate:Gate.decision"])))
    with orders.given("gate.gate:Gate.decision", error="RuntimeError"):
        gate.refuses(gate.call(agent.rpc), agent, REFUSED)
