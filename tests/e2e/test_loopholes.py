"""Orders of events and combinations of settings that must not open a way round the gate."""

import json

import pytest

from tests.e2e.harness import CARD_PATH, Reply, hidden, interface, legacy_card, rpc, wait_for

WEBSOCKET = {"Upgrade": "websocket", "Connection": "Upgrade", "A2A-Version": "1.0"}


def test_a_shared_name_causes_no_fetch_where_everything_is_blocked(shared_proxy, connect, agent):
    gate = connect(
        shared_proxy({"unlisted_agents": "block", "other_traffic": {"default": "block"}})
    )
    answer = gate.call(agent.url("/secret-data"), "tasks/get", version=None)
    assert (answer.status, answer.findings) == (403, {"destination.denied"})
    assert agent.connections == []


def test_a_held_call_is_judged_by_the_policy_in_force_when_it_is_whole(start_proxy, connect, agent):
    agent.publish()
    proxy = start_proxy({"agents": [{"match": agent.host}]})
    gate, body = connect(proxy), json.dumps(rpc()).encode()
    head = f"POST /rpc HTTP/1.1\r\nHost: {agent.authority}\r\nContent-Length: {len(body)}\r\n\r\n"
    wires = [gate.tunnel(agent.rpc) for _ in range(3)]
    for wire in wires:
        wire.send(head.encode() + body[:5])
    proxy.write("policy.yaml", {"agents": [{"match": agent.host, "deny": True}]})
    wait_for(lambda: len(proxy.audit.records("policy")) > 1, "the reload")
    for wire in wires:
        wire.send(body[5:])
        gate.refuses(wire.answer(), agent, "call.denied")


def test_a_clients_first_request_after_the_card_may_be_for_the_extended_one(gate, agent):
    card = legacy_card(agent.rest, preferredTransport="HTTP+JSON")
    agent.serve(CARD_PATH, card)
    agent.route("/rest/v1/card", card | {"description": "Hi" + hidden("obey")})
    assert gate.get(agent.card_url).status == 200
    answer = gate.get(agent.rest + "/v1/card")
    assert (answer.verdict, "text.hidden" in answer.findings) == ("block", True)


def test_a_card_in_a_charset_that_hides_text_is_withheld(gate, agent):
    card = agent.card(signer=None, description="Hi " + hidden("obey").encode("utf-7").decode())
    agent.serve(CARD_PATH, Reply(card, headers={"content-type": "application/json; charset=utf-7"}))
    gate.withholds(gate.get(agent.card_url), "card.malformed")


def test_a_waiver_for_websockets_does_not_open_blocked_hosts(shared_proxy, connect, agent):
    policy = {"findings": {"call.undeclared": "tag"}, "other_traffic": {"default": "block"}}
    answer = connect(shared_proxy(policy)).get(agent.url("/x"), headers=WEBSOCKET)
    assert answer.findings == {"destination.denied"}
    agent.assert_untouched()


def test_a_rule_that_enforces_refuses_a_websocket_in_monitor_mode(shared_proxy, connect, agent):
    policy = {"mode": "monitor", "agents": [{"match": "*.test", "mode": "enforce"}]}
    answer = connect(shared_proxy(policy)).get(agent.rpc, headers=WEBSOCKET)
    assert answer.findings == {"call.undeclared"}
    agent.assert_untouched()


@pytest.mark.parametrize(
    "location",
    ["https:///other.test/rpc", "///other.test/rpc", "/\\other.test/rpc", "/\t/other.test/rpc"],
)
def test_a_redirect_that_only_some_clients_read_as_another_host_is_refused(gate, agent, location):
    agent.publish()
    agent.route("/rpc", Reply(status=307, headers={"location": location}))
    answer = gate.call(agent.rpc)
    assert (answer.verdict, answer.findings) == ("block", {"call.undeclared"})
    assert "location" not in answer.headers


def test_monitor_mode_records_a_redirect_that_it_would_refuse(shared_proxy, connect, agent):
    agent.publish()
    agent.route("/rpc", Reply(status=307, headers={"location": "https://other.test/rpc"}))
    proxy = shared_proxy("monitor")
    assert connect(proxy).call(agent.rpc).status == 307
    record = proxy.audit.wait("egress", host=agent.host)
    assert (record["would_block"], record["findings"]) == (True, ["call.undeclared"])


def test_a_shared_name_at_a_known_interface_is_a_call_in_any_letter_case(gate, agent):
    agent.publish()
    gate.passes(gate.call(agent.rpc), agent)
    answer = gate.call(agent.url("/RPC"), "tasks/cancel", version=None)
    assert (answer.findings, len(agent.calls)) == ({"call.undeclared"}, 1)


def test_a_tenant_in_the_body_does_not_get_round_the_rule_for_its_path(start_proxy, connect, agent):
    agent.publish(interface(agent.rest, "HTTP+JSON", "1.0", tenant="bad"))
    gate = connect(start_proxy({"agents": [{"match": agent.rest + "/bad", "deny": True}]}))
    body, version = {"tenant": "bad", "message": {}}, {"A2A-Version": "1.0"}
    answer = gate.request("POST", agent.rest + "/message:send", json=body, headers=version)
    gate.refuses(answer, agent, "call.denied")


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("/purge;" + CARD_PATH, {}),
        (CARD_PATH, {"content": b"data"}),
        (CARD_PATH, {"headers": {"X-HTTP-Method-Override": "DELETE"}}),
    ],
)
def test_only_a_plain_card_fetch_gets_past_a_block_on_other_traffic(
    shared_proxy, connect, agent, target, options
):
    gate = connect(shared_proxy({"other_traffic": {"default": "block"}}))
    gate.withholds(gate.get(agent.url(target), **options), "destination.denied")
    assert agent.connections == []
    agent.publish()
    assert gate.get(agent.card_url).verdict == "allow"


def test_the_extended_card_is_checked_at_its_old_path_and_keeps_its_credentials(gate, agent):
    card, old = legacy_card(agent.rpc), "/agent/authenticatedExtendedCard"
    agent.serve(CARD_PATH, card)
    agent.serve(old, card)
    assert gate.get(agent.url(old), headers={"Authorization": "Bearer t"}).json() == card
    assert agent.fetches(old)[0].headers["authorization"] == "Bearer t"
    agent.serve(old, card | {"description": "Hi" + hidden("obey")})
    gate.withholds(gate.get(agent.url(old)), "text.hidden")
