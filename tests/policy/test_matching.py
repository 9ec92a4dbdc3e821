import posixpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardgate.model.domain import host_matches
from cardgate.model.endpoint import Endpoint
from cardgate.policy import Rule
from cardgate.policy.matching import RuleIndex
from tests.policy.files import load

RULES = """
agents:
  - {match: "https://h.example/banned/agent", deny: true}
  - {match: "https://h.example/billing", operations: [GetTask]}
  - {match: "https://h.example/open", mode: monitor}
  - {match: "https://h.example:8443/banned", deny: true}
  - {match: "http://127.0.0.1:9001", deny: true}
  - {match: exact.example}
  - {match: "*.partner.example"}
  - {match: late.partner.example}
  - {match: "::1"}
"""


@pytest.fixture(scope="module")
def rule_for(tmp_path_factory):
    policy = load(tmp_path_factory.mktemp("policy"), RULES)
    return lambda url: policy.rule_for(Endpoint.parse(url))


@pytest.mark.parametrize(
    ("url", "match"),
    [
        ("https://EXACT.example.:444/x", "exact.example"),
        ("https://sub.exact.example", ""),
        ("https://partner.example", "*.partner.example"),
        ("http://a.b.partner.example", "*.partner.example"),
        ("https://late.partner.example", "*.partner.example"),
        ("https://notpartner.example", ""),
        ("http://[0::1]:1", "::1"),
        ("https://h.example:443/open/", "https://h.example/open"),
        ("https://h.example/%6fpen/a/b/c/d?x", "https://h.example/open"),
        ("https://h.example/opening", ""),
        ("https://h.example/banned", ""),
        ("https://h.example/banned/agents", ""),
        ("https://h.example:9443/banned/agent", ""),
        ("http://127.0.0.1:9002", ""),
    ],
)
def test_the_first_matching_rule_applies(rule_for, url, match):
    rule = rule_for(url)
    assert (rule.match, rule.listed, rule.deny) == (match, bool(match), False)


@pytest.mark.parametrize(
    "url",
    [
        "https://h.example/banned/agent/message:send",
        "https://h.example/Banned/AGENT",
        "https://h.example//banned///agent",
        "https://h.example/./banned/./agent",
        "https://h.example/open/../banned/agent",
        "https://h.example/open/%2e%2E/banned/agent",
        "https://h.example/open/%252e%252e/banned/agent",
        "https://h.example/open/..;/banned/agent",
        "https://h.example/banned//../agent",
        "https://h.example/banned%2Fagent",
        "https://h.example/banned%5Cagent",
        "https://h.example/banned;v=1/agent",
        "http://h.example/banned/agent",
        "http://h.example:443/banned/agent",
        "http://h.example:8443/banned",
        "http://0x7f.1:9001/x/../y",
        "https://h.example/Billing",
        "https://h.example//billing",
    ],
)
def test_no_spelling_escapes_a_denial_or_a_restriction(rule_for, url):
    rule = rule_for(url)
    assert rule.deny and not rule.monitor


@pytest.mark.parametrize(
    "url",
    [
        "https://h.example/OPEN",
        "https://h.example//open",
        "https://h.example/./open",
        "https://h.example/x/../open",
        "https://h.example/open/../x",
        "https://h.example/open/..%5Cx",
        "http://h.example/open",
        "http://h.example:443/open",
    ],
)
def test_no_spelling_gains_a_permissive_rule(tmp_path, url):
    policy = load(tmp_path, "agents: [{match: 'https://h.example/open', mode: monitor}]")
    assert policy.rule_for(Endpoint.parse(url)) is policy.unlisted


def test_a_host_is_named_by_a_prefix_that_admits_an_agent(tmp_path):
    text = "agents: [{match: 'https://a.test/x'}, {match: 'https://b.test/x', deny: true}]"
    policy = load(tmp_path, text)
    assert [policy.names_host(h) for h in ("a.test", "b.test", "c.test")] == [True, False, False]


def test_a_spelling_with_a_rule_of_its_own_is_another_agent(tmp_path):
    text = "agents: [{match: 'https://h.test/a', clients: []}, {match: 'https://h.test/A'}]"
    policy = load(tmp_path, text)
    assert policy.rule_for(Endpoint.parse("https://h.test/A/x")) is policy.rules[1]


@pytest.mark.parametrize(("mode", "monitor"), [("monitor", True), ("enforce", False)])
def test_a_respelled_url_is_monitored_only_if_all_that_it_may_reach_are(tmp_path, mode, monitor):
    policy = load(
        tmp_path,
        f"""
mode: monitor
agents:
  - {{match: "https://h.test/a", deny: true}}
  - {{match: "https://h.test/b", deny: true, mode: {mode}}}
""",
    )
    rule = policy.rule_for(Endpoint.parse("https://h.test/a/../b"))
    assert (rule.deny, rule.monitor) == (True, monitor)
    assert rule is policy.rule_for(Endpoint.parse("https://h.test/a/../b/c"))


@pytest.mark.parametrize(
    ("url", "position"),
    [
        ("https://cards.test/fixed.json?x=1", 0),
        ("https://b.test/c.json", 1),
        ("https://x.c.test/c.json", 2),
        ("https://d.test/c.json", 3),
        ("https://registry.test/x.e.test.json", 4),
        ("https://cards.f.test/f.test", 5),
        ("https://cards.f.test/x.f.test", None),
        ("https://registry.test/x.c.test.json", None),
        ("https://other.test/c.json", None),
        ("https://x.c.test:8443/c.json", None),
    ],
)
def test_a_card_url_is_traced_to_its_rule(tmp_path, url, position):
    policy = load(
        tmp_path,
        """
agents:
  - {match: a.test, card_url: "https://cards.test/fixed.json"}
  - {match: "https://b.test/rpc", card_url: "https://{host}/c.json"}
  - {match: "*.c.test", card_url: "https://{host}/c.json"}
  - {match: "*.d.test", card_url: "https://{host}/c.json"}
  - {match: "*.e.test", card_url: "https://registry.test/{host}.json"}
  - {match: "*.f.test", card_url: "https://cards.{host}/{host}"}
""",
    )
    expected = None if position is None else policy.rules[position]
    assert policy.is_card_url(Endpoint.parse(url)) is expected


def urls(*segments):
    return st.builds(
        Endpoint,
        st.sampled_from(["http", "https"]),
        st.sampled_from(["a.test", "b.a.test"]),
        st.sampled_from([443, 8443]),
        st.lists(st.sampled_from(segments), max_size=3).map(
            lambda names: "".join(f"/{name}" for name in names).rstrip("/")
        ),
    )


MATCHES = st.lists(
    st.sampled_from(["a.test", "*.a.test", "*.b.a.test"]) | urls("a", "b", "ab"), max_size=6
)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def covers(match, url):
    if isinstance(match, str):
        return host_matches(match, url.host)
    return match[:3] == url[:3] and f"{url.path}/".startswith(f"{match.path}/")


@SEEDED
@given(MATCHES, urls("a", "b", "ab"))
def test_the_index_agrees_with_a_scan(matches, url):
    entries = [(match, Rule(False, {}, listed=True)) for match in matches]
    unlisted = Rule(False, {})
    expected = next((rule for match, rule in entries if covers(match, url)), unlisted)
    assert RuleIndex(entries, unlisted).rule_for(url) is expected


@SEEDED
@given(urls("a", "b"), urls("a", "A", "b", "", ".", ".."))
def test_a_denial_holds_wherever_a_normalising_server_would_arrive(denied, url):
    url = denied.at(url.path)
    arrives = url.at(posixpath.normpath("/" + url.path.lower().lstrip("/")).rstrip("/"))
    index = RuleIndex([(denied, Rule(False, {}, listed=True, deny=True))], Rule(False, {}))
    assert index.rule_for(url).deny or not covers(denied, arrives)
