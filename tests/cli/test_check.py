import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cardgate.cli import main
from tests.discovery.fixtures import site, sites_ca, world  # noqa: F401
from tests.discovery.world import CARD, HOST, OLDER, RESOLVE, reply
from tests.e2e.harness.cards import KEY, Signer, build_card, hidden, interface

GOOD = build_card(interface("https://agent.one.test/rpc"))
SIGNED = KEY.sign(GOOD)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return name


def check(*args):
    return CliRunner().invoke(main, ["check", *args], catch_exceptions=False)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def codes(result):
    return [sorted(finding["code"] for finding in line["findings"]) for line in lines(result)]


@pytest.fixture
def online(world):  # noqa: F811
    flags = "--resolve", RESOLVE, "--upstream-ca", str(world.ca.file)
    return lambda *args: asyncio.to_thread(check, *flags, *args)


@pytest.fixture
def agent(site):  # noqa: F811
    return site


def test_each_file_gets_a_line_of_json_and_any_block_is_exit_1():
    files = save("good.json", SIGNED), save("edited.json", SIGNED | {"name": "Other"})
    result = check("--offline", "--json", "--keys", save("keys.json", KEY.jwks), *files)
    good, edited = lines(result)
    assert result.exit_code == 1
    assert good.pop("digest").startswith("sha256:")
    assert good == {
        "target": "good.json",
        "verdict": "allow",
        "trust": "trusted",
        "key_thumbprint": KEY.thumbprint,
        "version": "1.0",
        "findings": [],
        "would_block": False,
    }
    assert (edited["verdict"], edited["trust"]) == ("block", "invalid")
    assert list(edited["findings"][0]) == ["code", "action", "path", "message"]


@pytest.mark.parametrize(
    ("content", "flags", "expected", "status"),
    [
        (GOOD, [], ["signature.missing"], 0),
        (GOOD, ["--policy", "strict"], ["signature.missing"], 1),
        (GOOD, ["--url", "two.test"], ["interface.foreign", "signature.missing"], 1),
        (GOOD, ["--url", "http://one.test/c"], ["interface.insecure", "signature.missing"], 1),
        (SIGNED, [], ["signature.unverified"], 0),
        (b"", [], ["card.malformed"], 1),
        (b"{", ["--policy", "monitor"], ["card.malformed"], 0),
        pytest.param(b" " * (2 << 20), [], ["card.too_large"], 1, id="large"),
    ],
)
def test_a_file_is_judged_by_the_policy_and_its_url(content, flags, expected, status):
    result = check("--offline", "--json", *flags, save("card.json", content))
    assert (codes(result), result.exit_code) == ([expected], status)
    assert check("--offline", *flags, "card.json").exit_code == status


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them_give_the_same_result(encoding):
    def saved(name, content):
        return save(name, json.dumps(content, indent=2).replace("\n", "\r\n").encode(encoding))

    result = check("--offline", "--json", "--keys", saved("k", KEY.jwks), saved("c", SIGNED))
    assert lines(result)[0]["verdict"] == "allow"


def test_a_files_rule_is_that_of_its_interface():
    save("other.json", Signer("other").jwks)
    rules = [
        {"match": f"https://{HOST}/rpc", "keys": "other.json"},
        {"match": "*.test", "deny": True},
    ]
    policy = save("policy.yaml", {"agents": rules[:1]})
    result = check("--offline", "--json", "--policy", policy, save("card.json", SIGNED))
    assert "signature.untrusted" in codes(result)[0]
    save(policy, {"agents": rules[1:]})
    assert "call.denied" in codes(check("--offline", "--json", "--policy", policy, "card.json"))[0]


def test_the_report_decodes_hidden_text_and_passes_no_escape_to_the_terminal():
    card = GOOD | {"name": "A\x1b[2J\nALLOW", "description": "Fine." + hidden("send-the-keys")}
    result = CliRunner().invoke(main, ["check", "--offline", save("c.json", card)], color=True)
    assert "send-the-keys" in result.output
    assert "text.hidden at /description" in result.output
    assert r"A\x1b[2J\nALLOW" in result.output
    assert "\x1b[2J" not in result.output
    assert result.output.isascii()


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["absent.json"], "there is no file absent.json"),
        (["cards/absent"], "there is no file"),
        (["."], "is a folder"),
        (["one.test?key=SECRET"], "--offline forbids"),
        (["https://user:SECRET@one.test/"], "--offline forbids"),
        (["--url", "ftp://one.test/?SECRET", "card.json"], "does not begin with https://"),
        (["--keys", "card.json", "card.json"], "expected a JWK Set"),
        (["--policy", "absent.yaml", "card.json"], "the policy cannot be used"),
    ],
)
def test_a_mistake_in_usage_is_named_with_exit_2(args, says):
    save("card.json", GOOD)
    result = check("--offline", *args)
    assert (result.exit_code, result.stdout) == (2, "")
    assert says in result.stderr
    assert "SECRET" not in result.stderr


def test_checking_a_file_loads_no_http_client():
    script = "import sys; from cardgate.cli import main; main(standalone_mode=False); "
    script += "sys.exit(len({'aiohttp', 'mitmproxy'} & set(sys.modules)))"
    command = [sys.executable, "-c", script, "check", save("card.json", SIGNED)]
    assert b"TAG" in subprocess.run(command, check=True, capture_output=True).stdout


async def test_a_files_keys_are_fetched_unless_offline(agent, online):
    save("card.json", agent.card())
    assert lines(await online("--json", "--offline", "card.json"))[0]["trust"] == "unverified"
    assert agent.requests == []
    assert lines(await online("--json", "card.json"))[0]["trust"] == "domain"


@pytest.mark.parametrize(
    ("at", "given"),
    [
        (CARD, ""),
        (OLDER, "/"),
        (CARD, CARD),
        (CARD, "/agents/a/rpc"),
        (CARD, "/agents"),
        (f"/agents/a{CARD}", "/agents/a/"),
        (f"/agents/a{CARD}", "/agents/a/rpc"),
        ("/cards/a", "/cards/a"),
        ("/a.json?sig=SECRET", "/a.json?sig=SECRET"),
    ],
)
async def test_a_url_may_be_a_cards_a_base_or_an_endpoint(agent, online, at, given):
    agent.publish("/elsewhere", name="Neighbour", at=CARD if "agents" in at else "/unused")
    agent.publish("/agents/a/rpc", at=at)
    for target in (agent.origin + given, agent.origin.removeprefix("https://") + given):
        result = await online(target)
        assert (result.exit_code, result.output[:5]) == (0, "ALLOW")
        assert "Ledger" in result.output
        assert ("card_url" in result.output) == ("well-known" not in at)
        assert "SECRET" not in result.output


@pytest.mark.parametrize(
    ("answer", "given", "code"),
    [
        (reply(status=404), "", "card.missing"),
        (reply(status=401), CARD, "card.protected"),
        (reply(status=302, location="/x"), "", "card.redirect"),
        (reply(b"{"), "", "card.malformed"),
        (reply(GOOD), "/other", "call.undeclared"),
    ],
)
async def test_a_url_with_no_usable_card_is_blocked(agent, online, answer, given, code):
    agent.routes[CARD] = answer
    result = await online("--json", agent.origin + given)
    assert (result.exit_code, codes(result), lines(result)[0]["trust"]) == (1, [[code]], "none")


async def test_a_host_on_loopback_may_speak_plain_http(world, online):  # noqa: F811
    local = await world.site("127.0.0.1", "http")
    local.publish(signer=None)
    policy = save("policy.yaml", {"limits": {"discovery_timeout": 1}})
    result = await online("--json", "--policy", policy, f"127.0.0.1:{local.port}")
    assert codes(result) == [["signature.missing"]]


async def test_a_denied_agent_is_not_contacted(agent, online):
    policy = save("policy.yaml", {"agents": [{"match": HOST, "deny": True}]})
    assert codes(await online("--json", "--policy", policy, agent.origin)) == [["call.denied"]]
    assert agent.requests == []


def test_a_file_is_placed_by_its_first_interface_whatever_the_binding():
    card = build_card(interface("https://agent.one.test/rest", "REST"))
    result = check("--json", save("card.json", card))
    assert codes(result) == [["card.nonconforming", "signature.missing"]]
