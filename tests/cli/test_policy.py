import json
import re

import pytest
from click.testing import CliRunner

from cardgate.cli import main
from cardgate.model.catalogue import Code
from cardgate.model.endpoint import Endpoint
from cardgate.policy import sightings
from cardgate.policy.policy import UNLISTED
from tests.policy.files import load

CARD = "/.well-known/agent-card.json"


def run(*words, **options):
    return CliRunner().invoke(main, ["policy", *map(str, words)], catch_exceptions=False, **options)


def test_check_sums_up_a_good_policy_and_passes_on_its_warnings(tmp_path):
    path = tmp_path / "p.yaml"
    policy = load(tmp_path, "extends: monitor\nagents: [{match: a}, {match: a}]", path.name)
    result = run("check", path)
    assert result.exit_code == 0 and "can never match" in result.stderr
    assert policy.digest in result.stdout and re.search(r"mode +monitor", result.stdout)


def test_check_falls_back_on_the_policy_that_the_proxy_would_use():
    assert run("check", env={"CARDGATE_POLICY": "strict"}).stdout.startswith("strict is valid")
    assert run("check", env={"CARDGATE_POLICY": None}).exit_code == 2


def test_check_lists_every_mistake_and_exits_2(tmp_path):
    path = tmp_path / "p.yaml"
    path.write_text("mdoe: monitor\nunlisted_agents: blok\n")
    result = run("check", path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.splitlines()[1:] == [
        f"{path}:1: unknown key 'mdoe' in the policy. Did you mean 'mode'?",
        f"{path}:2: unlisted_agents: found 'blok'. Did you mean 'block'?",
    ]


def call(url, card, *blocking, binding="JSONRPC", message="why"):
    return {
        "event": "call",
        "client": "local",
        "url": url,
        "binding": binding,
        "operation": "SendMessage",
        "card_url": card,
        "trust": "unsigned",
        "verdict": "tag",
        "would_block": bool(blocking),
        "findings": [*blocking, "auth.none"],
        "details": [{"code": code, "action": "block", "message": message} for code in blocking],
    }


def egress(host, action="seen", **fields):
    return {"event": "egress", "action": action, "client": "local", "host": host, **fields}


def fetch(url, **fields):
    return {"event": "card", "action": "delivered", "url": url, "findings": [], **fields}


@pytest.fixture
def suggest(tmp_path):
    """Gives the draft for some records, and the policy that it loads as."""

    def suggest(*records):
        envelope = {"time": "2027-01-01T00:00:00Z", "writer": "w", "seq": 1, "prev": None}
        lines = [json.dumps(record | envelope) + "\n" for record in records]
        (tmp_path / "audit.jsonl").write_text("".join(lines))
        result = run("suggest", "--state-dir", tmp_path)
        assert result.exit_code == 0, result.stderr
        policy = load(tmp_path, result.stdout_bytes)
        assert policy.warnings == ()
        return result.stdout, policy

    return suggest


def rule_for(policy, url):
    return policy.rule_for(Endpoint.parse(url))


def test_a_draft_enforces_and_admits_only_what_was_seen(suggest):
    _, policy = suggest(
        call("https://a.test/rpc", f"https://a.test{CARD}"),
        call("https://a.test:50051", f"https://a.test{CARD}", binding="GRPC"),
        egress("model.test"),
        egress("pinned.test", "tunnelled"),
    )
    assert [(r.match, r.card_url, r.deny) for r in policy.rules] == [("a.test", None, False)]
    assert not policy.monitor and rule_for(policy, "https://new.test").deny
    other = policy.other_traffic
    assert other.allows("model.test") and other.passes_through("pinned.test")
    assert other.denial("new.test") and other.denial("a.test")


def test_a_draft_that_would_cut_off_all_other_traffic_says_so(suggest):
    assert "no other traffic" in suggest(call("https://a.test", None))[0]
    assert "no other traffic" not in suggest(egress("model.test"))[0]


@pytest.mark.parametrize(
    ("card", "needed"),
    [
        (f"https://a.test/x/rpc{CARD}", False),
        ("https://a.test/x/.well-known/agent.json", False),
        (f"https://a.test/y{CARD}", True),
        (f"https://a.test:8443{CARD}", True),
        (f"https://www.a.test{CARD}", True),
        ("https://a.test/cards/x.json", True),
    ],
)
def test_a_card_url_is_given_where_discovery_would_not_look(suggest, card, needed):
    _, policy = suggest(fetch(card), call("https://a.test/x/rpc", card))
    assert [rule.card_url for rule in policy.rules] == [card if needed else None]


def test_agents_on_one_host_get_prefixes_that_take_in_their_cards(suggest):
    _, policy = suggest(
        call("https://h.test/rpc", f"https://h.test{CARD}"),
        call("https://h.test/a/rpc", f"https://h.test/a{CARD}"),
        call("https://h.test/a/rest", f"https://h.test/a{CARD}", binding="HTTP+JSON"),
        call("https://h.test/a/b/rpc", f"https://h.test/a/b{CARD}"),
        call("https://h.test/c/rpc", f"https://h.test/c{CARD}"),
        fetch(f"https://h.test{CARD}"),
        fetch(f"https://idle.test{CARD}"),
    )
    assert {rule.match for rule in policy.rules} == {
        *(f"https://h.test{path}" for path in ("/rpc", "/a/rpc", "/a/rest", "/a/b", "/c")),
        f"https://idle.test{CARD}",
    }
    assert policy.names_host("h.test") and rule_for(policy, "https://h.test/d/rpc").deny


def test_a_host_with_other_uses_is_not_listed_whole(suggest):
    _, policy = suggest(
        call("http://127.0.0.1:9001/rpc", f"http://127.0.0.1:9001{CARD}"),
        call("https://h.test/a/rpc", f"https://h.test/a{CARD}"),
        egress("h.test"),
    )
    assert [rule.match for rule in policy.rules] == ["http://127.0.0.1:9001", "https://h.test/a"]


@pytest.mark.parametrize("code", Code)
def test_whatever_would_have_been_blocked_stays_blocked(suggest, code):
    text, policy = suggest(call("https://a.test", f"https://a.test{CARD}", code))
    (rule,) = policy.rules
    assert f"BLOCKED by {code}" in text
    assert rule.deny or rule.actions[code] == "block"
    # Without its rule's settings, such a finding would not come up again.
    assert rule.deny or code not in ("call.denied", "call.webhook", "signature.untrusted")


def test_an_offered_waiver_works_once_uncommented(suggest, tmp_path):
    card = "http://a.test/card.json"
    text, policy = suggest(call("http://a.test/rpc", card, "text.hidden", "interface.insecure"))
    assert (policy.rules[0].allow_http, policy.rules[0].card_url) == (False, None)
    waived = re.sub(r"# (findings|allow_http|card_url|operations):", r"\1:", text)
    (rule,) = load(tmp_path, waived).rules
    assert (rule.actions[Code.TEXT_HIDDEN], rule.allow_http, rule.card_url) == ("tag", True, card)
    assert rule.operations == {"SendMessage"}


def test_an_agent_refused_only_for_being_unlisted_is_listed(suggest):
    _, policy = suggest(call("https://a.test", None, "call.denied", message=UNLISTED))
    assert not rule_for(policy, "https://a.test").deny


def test_a_refused_or_guarded_host_is_only_offered(suggest):
    text, policy = suggest(
        egress("a.test", would_block=True),
        egress("b.test"),
        egress("b.test", "refused", findings=["destination.denied"]),
        egress("169.254.0.7"),
        egress("localhost", client="planner"),
    )
    for host in ("a.test", "b.test", "169.254.0.7", "localhost"):
        assert f'# - "{host}"' in text and policy.other_traffic.denial(host)


@pytest.mark.parametrize("line_break", ["\n", "\r", "\x85", "\u2028"])
def test_hostile_text_in_the_log_stays_text(suggest, line_break):
    hostile = f'x"{line_break}mode: monitor{line_break}\x1b[2J\u202e'
    card = "https://a.test/%22%0Amode:%20monitor%0A{host}*"
    text, policy = suggest(
        fetch(card, name=hostile, client=hostile, trust=hostile, findings=[hostile, {"code": []}]),
        call("https://a.test/*/%0A", card, hostile) | {"operation": hostile},
        call(hostile, hostile),
        call("https://a.test/x/../y", None),
        *(egress(host) for host in (hostile, "*.test", "0.0.0.0/0", None, "a.test")),
        {"event": "call", "url": {}, "details": 7},
    )
    assert not policy.monitor and policy.other_traffic.denial("any.test")
    assert [Endpoint.parse(rule.card_url) for rule in policy.rules] == [Endpoint.parse(card)]
    assert all(line.isprintable() for line in text.split("\n")) and "Left out: 7 " in text


def test_a_flood_of_hosts_is_cut_off_and_counted(suggest, monkeypatch):
    monkeypatch.setattr(sightings, "MAX_SIGHTINGS", 3)
    text, policy = suggest(*(call(f"https://h{n}.test", None) for n in range(5)))
    assert len(policy.rules) == 3 and "Left out: 2 " in text


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "holds no audit.jsonl"), ("", "shows no calls"), ("hello\n", "not an audit log")],
)
def test_a_log_with_nothing_to_draft_from_is_a_usage_error(tmp_path, content, words):
    if content is not None:
        (tmp_path / "audit.jsonl").write_text(content)
    result = run("suggest", "--state-dir", tmp_path)
    assert (result.exit_code, result.stdout) == (2, "") and words in result.stderr
