import pytest

from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Finding
from cardgate.model.operation import Operation
from cardgate.policy import load_policy
from tests.policy.files import load


def decide(policy, *codes, rule=None):
    return policy.decide([Finding(Code(code), "why") for code in codes], rule)


def test_the_verdict_is_the_worst_action_and_lists_blocks_first():
    policy = load_policy("default")
    assert decide(policy).outcome == "allow"
    assert decide(policy, "auth.none").outcome == "tag"
    verdict = decide(policy, "auth.none", "text.hidden", "auth.none")
    assert (verdict.outcome, verdict.would_block) == ("block", False)
    assert [ruling.finding.code for ruling in verdict.rulings] == ["text.hidden", "auth.none"]


def test_a_rules_overrides_lie_over_the_policys(tmp_path):
    policy = load(
        tmp_path,
        """
findings: {auth.none: block, signature.missing: ignore}
agents: [{match: a.test, findings: {auth.none: ignore}}]
""",
    )
    assert decide(policy, "auth.none", "signature.missing").codes == ("auth.none",)
    assert decide(policy, "auth.none").outcome == "block"
    verdict = decide(policy, "auth.none", "signature.missing", rule=policy.rules[0])
    assert (verdict.outcome, verdict.rulings) == ("allow", ())


def test_monitor_mode_relaxes_every_block_but_four():
    policy = load_policy("monitor")
    verdicts = {code: decide(policy, code, "text.hidden") for code in Code}
    assert {code for code, verdict in verdicts.items() if verdict.outcome == "block"} == {
        "internal.error",
        "destination.mismatch",
        "call.too_large",
        "card.too_large",
    }
    assert all(v.would_block == (v.outcome == "tag") for v in verdicts.values())
    assert verdicts[Code.AUTH_NONE].blocking_codes == ("text.hidden",)
    assert not decide(policy, "auth.none").would_block


@pytest.mark.parametrize(
    ("top", "own", "outcome"), [("monitor", "enforce", "block"), ("enforce", "monitor", "tag")]
)
def test_a_rules_mode_beats_the_policys(tmp_path, top, own, outcome):
    policy = load(tmp_path, f"mode: {top}\nagents: [{{match: a.test, mode: {own}}}]")
    assert decide(policy, "card.missing", rule=policy.rules[0]).outcome == outcome


@pytest.fixture(scope="module")
def edge(tmp_path_factory):
    return load(
        tmp_path_factory.mktemp("policy"),
        """
unlisted_agents: block
clients: [{name: planner, networks: [10.0.0.0/8]}, {name: other, networks: [192.0.2.0/24]}]
agents:
  - {match: banned.test, deny: true}
  - {match: open.test}
  - {match: none.test, operations: [], webhooks: []}
  - {match: a.test, clients: [planner], operations: [GetTask], webhooks: ["*.hooks.test"]}
""",
    )


def denials(policy, host, client="planner", operation=Operation.GET_TASK, webhooks=()):
    rule = policy.rule_for(Endpoint("https", host, 443))
    return policy.denials(rule, client, operation, webhooks)


@pytest.mark.parametrize(
    ("host", "client", "operation", "reason"),
    [
        ("a.test", "planner", "GetTask", None),
        ("a.test", "planner", None, None),
        ("open.test", "other", "Other", None),
        ("a.test", "other", "GetTask", "The client other"),
        ("a.test", "other", None, "The client other"),
        ("a.test", "planner", "SendMessage", "SendMessage is not among"),
        ("a.test", "planner", "Other", "Other is not among"),
        ("none.test", "planner", "GetTask", "GetTask is not among"),
        ("banned.test", "planner", None, "denies this agent"),
        ("new.test", "planner", "GetTask", "unlisted_agents"),
    ],
)
def test_a_rule_denies_agents_clients_and_operations(edge, host, client, operation, reason):
    found = denials(edge, host, client, operation and Operation(operation))
    assert [(f.code, reason in f.message) for f in found] == [("call.denied", True)] * bool(reason)


@pytest.mark.parametrize(
    "url",
    [
        "https://evil.test/secret?token=secret",
        "https://hooks.test.evil.test",
        "https://hooks.test:secret@evil.test",
        "https://evil.test\\@hooks.test",
        "https://evil.test#.hooks.test",
        "https://evil.test\t.hooks.test",
        "//hooks.test",
        "ftp://hooks.test",
        "",
    ],
)
def test_a_webhook_that_is_elsewhere_or_unreadable_is_outside(edge, url):
    (finding,) = denials(edge, "a.test", webhooks=["https://hooks.test", url])
    assert finding.code == "call.webhook" and "secret" not in finding.message


def test_webhooks_are_free_without_a_list_and_closed_by_an_empty_one(edge):
    assert denials(edge, "a.test", webhooks=["HTTPS://A.Hooks.Test:8443/x?y"]) == ()
    assert denials(edge, "open.test", webhooks=["anything"]) == ()
    assert denials(edge, "none.test", operation=None, webhooks=["https://hooks.test"])
