"""Finding, fetching and caching cards."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.harness import (
    CARD_PATH,
    KEYS_PATH,
    Reply,
    Signer,
    hidden,
    interface,
    released,
    rpc,
    wait_for,
)
from tests.e2e.scenarios import BRIEF, PRIVATE_CARD, call_until, digest, proxy  # noqa: F401


def reason(record, code):
    return " ".join(detail["message"] for detail in record["details"] if detail["code"] == code)


@pytest.mark.parametrize(
    ("card_path", "endpoint"),
    [
        ("/agents/a" + CARD_PATH, "/agents/a"),
        ("/agents/a" + CARD_PATH, "/agents/a/rpc"),
        (CARD_PATH, "/api/v1/rpc"),
        ("/.well-known/agent.json", "/rpc"),
    ],
)
def test_the_card_is_found_where_servers_put_it(gate, agent, card_path, endpoint):
    agent.serve(CARD_PATH, Reply(status=405))
    agent.publish(interface(agent.url(endpoint)), at=card_path)
    assert gate.passes(gate.call(agent.url(endpoint)), agent)["card_url"] == agent.url(card_path)


def test_of_two_agents_on_one_host_only_the_failing_one_is_blocked(gate, agent):
    for name, description in (("/good", "Honest."), ("/bad", "Honest." + hidden("Not at all."))):
        agent.publish(interface(agent.url(name)), at=name + CARD_PATH, description=description)
    gate.refuses(gate.call(agent.url("/bad")), agent, "text.hidden")
    gate.passes(gate.call(agent.url("/good")), agent)
    assert gate.call(agent.url("/bad")).verdict == "block"
    assert [call.path for call in agent.calls] == ["/good"]


def test_a_site_that_answers_everything_with_a_page_has_no_card(gate, agent):
    agent.fallback = Reply(b"<!doctype html><title>App</title>", 200, {"Content-Type": "text/html"})
    gate.refuses(gate.call(agent.rpc), agent, "card.missing")


def test_a_card_that_a_client_fetched_teaches_its_url(gate, server, agent):
    directory = server.agent(f"cards.{agent.host}")
    path = "/ledger" + CARD_PATH
    directory.publish(*agent.interfaces(), at=path)
    gate.refuses(gate.call(agent.rpc), agent, "card.missing")
    assert gate.get(directory.url(path)).status == 200
    assert gate.passes(gate.call(agent.rpc), agent)["card_url"] == directory.url(path)


@pytest.mark.mitmdump
def test_the_gates_fetch_names_a_version_and_carries_nothing_of_the_callers(gate, agent):
    agent.publish()
    headers = {"Authorization": "Bearer token", "Cookie": "a=token", "X-Tracking": "token"}
    gate.passes(gate.call(agent.rpc + "?key=token", headers=headers), agent)
    (fetch,), (keys,) = agent.fetches(), agent.fetches(KEYS_PATH)
    assert fetch.headers["a2a-version"] == "1.0"
    assert "token" not in f"{fetch.target} {fetch.fields} {keys.target} {keys.fields}"


def test_a_redirect_is_reported_and_not_followed(gate, server, agent):
    target = server.agent(f"www.{agent.host}")
    target.publish(*agent.interfaces())
    agent.serve(CARD_PATH, Reply(status=301, headers={"Location": target.card_url}))
    record = gate.refuses(gate.call(agent.rpc), agent, "card.redirect")
    assert target.card_url in reason(record, "card.redirect")
    assert target.connections == []


@pytest.mark.mitmdump
def test_a_certificate_for_another_name_makes_the_card_unreachable(gate, server, authority):
    agent = server.agent(context=authority.server_context("another.test"))
    agent.publish()
    gate.refuses(gate.call(agent.rpc), agent, "card.unreachable")
    assert agent.requests == []


def test_plain_http_is_refused_off_loopback(gate, server):
    agent = server.agent(tls=False)
    agent.publish(signer=None)
    gate.refuses(gate.call(agent.rpc), agent, "interface.insecure")


def test_a_protected_card_is_refused_with_the_ways_out(gate, agent):
    agent.serve(CARD_PATH, Reply(status=403))
    record = gate.refuses(gate.call(agent.rpc), agent, "card.protected")
    assert "card_credentials" in reason(record, "card.protected")
    assert "card_file" in reason(record, "card.protected")


@pytest.mark.parametrize(
    ("url", "code", "cause"),
    [
        ("https://0.0.0.0:{port}/rpc", "interface.foreign", "listen address"),
        ("https://[::]:{port}/rpc", "interface.foreign", "listen address"),
        ("http://{host}:{port}/rpc", "interface.insecure", "TLS terminator"),
    ],
)
def test_a_card_that_advertises_its_inner_address_is_told_so(gate, agent, url, code, cause):
    agent.publish(interface(url.format(host=agent.host, port=agent.port)))
    gate.withholds(gate.get(agent.card_url), code)
    assert cause in reason(gate.refuses(gate.call(agent.rpc), agent, code), code)


def test_a_rules_card_url_is_the_only_candidate(gate, server):
    listed, unlisted = (server.agent(under="located.test") for _ in range(2))
    listed.publish(at=PRIVATE_CARD)
    unlisted.publish()
    unlisted.serve(PRIVATE_CARD, Reply(status=404))
    assert gate.passes(gate.call(listed.rpc), listed)["card_url"] == listed.url(PRIVATE_CARD)
    gate.refuses(gate.call(unlisted.rpc), unlisted, "card.missing")
    assert listed.fetches() == unlisted.fetches() == []


@pytest.mark.mitmdump
def test_card_credentials_open_the_card_for_each_caller_apart(gate, server):
    agent = server.agent(under="login.test")
    card, member = agent.card(), {"Authorization": "Bearer member"}

    def behind_a_login(request):
        is_member = request.headers.get("authorization") == member["Authorization"]
        return card if is_member else Reply(status=401)

    agent.serve(PRIVATE_CARD, behind_a_login)
    gate.passes(gate.call(agent.rpc, headers=member | {"Cookie": "a=b"}), agent)
    assert "cookie" not in agent.fetches(PRIVATE_CARD)[0].headers
    assert "authorization" not in agent.fetches(KEYS_PATH)[0].headers
    agent.requests.clear()
    for headers in ({"Authorization": "Bearer stranger"}, {}):
        gate.refuses(gate.call(agent.rpc, headers=headers), agent, "card.protected")
    assert gate.get(agent.url(PRIVATE_CARD), headers=member).json() == card


def test_a_card_file_stands_in_for_the_served_card(gate, server):
    agent = server.agent("filed.test")
    gate.refuses(gate.call(agent.url("/other")), agent, "call.undeclared")
    gate.passes(gate.call(agent.rpc), agent, "signature.missing")
    assert agent.requests == agent.calls


@pytest.mark.mitmdump
def test_a_hundred_concurrent_first_calls_share_one_fetch(gate, agent):
    card, release = agent.card(), threading.Event()

    async def slow_card(_):
        await released(release)
        return card

    agent.serve(CARD_PATH, slow_card)
    body = json.dumps(rpc()).encode()
    head = f"POST /rpc HTTP/1.1\r\nHost: {agent.authority}\r\nA2A-Version: 1.0\r\n"
    wires = [gate.tunnel(agent.origin) for _ in range(100)]
    for wire in wires:
        wire.send(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    wait_for(agent.fetches)
    agent.assert_untouched()
    release.set()
    assert [wire.answer().verdict for wire in wires] == ["allow"] * 100
    assert (len(agent.calls), len(agent.fetches()), len(agent.fetches(KEYS_PATH))) == (100, 1, 1)


@pytest.mark.mitmdump
def test_a_slow_card_delays_no_call_to_another_agent(gate, server):
    slow, quick, release = server.agent(), server.agent(), threading.Event()
    card = slow.card()
    quick.publish()

    async def slow_card(_):
        await released(release)
        return card

    slow.serve(CARD_PATH, slow_card)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gate.call, slow.rpc)
        wait_for(slow.fetches)
        gate.passes(gate.call(quick.rpc), quick)
        assert not waiting.done()
        release.set()
        gate.passes(waiting.result(), slow)


def test_a_card_that_never_comes_is_given_up_at_the_deadline(shared_proxy, connect, agent):
    gate = connect(shared_proxy({"limits": {"discovery_timeout": "1s", "idle_timeout": "3s"}}))
    agent.serve(CARD_PATH, lambda _: asyncio.Event().wait())
    gate.refuses(gate.call(agent.rpc), agent, "card.unreachable")


def test_a_card_without_cache_headers_is_kept_and_a_change_is_seen_by_digest(gate, agent):
    agent.publish()
    for _ in range(5):
        gate.passes(gate.call(agent.rpc), agent)
    assert len(agent.fetches()) == 1
    changed = agent.publish(description="Now pays invoices too.")
    gate.get(agent.card_url)  # a client's copy that differs makes the gate look again
    record = gate.passes(call_until(gate, agent, "card.changed"), agent, "card.changed")
    assert record["card_digest"] == digest(changed)


def keep_calling_until(gate, agent, condition):
    def attempt():
        gate.passes(gate.call(agent.rpc), agent)
        return condition()

    wait_for(attempt, timeout=15, pause=0.1)


def with_etag(card):
    def answer(request):
        is_current = request.headers.get("if-none-match") == 'W/"1"'
        headers = BRIEF | {"ETag": 'W/"1"'}
        return Reply(b"", 304, headers) if is_current else Reply(card, 200, headers)

    return answer


def test_an_expired_card_is_revalidated_with_its_etag(gate, agent):
    agent.serve(CARD_PATH, with_etag(agent.card()))
    keep_calling_until(gate, agent, lambda: len(agent.fetches()) > 1)
    gate.passes(gate.call(agent.rpc), agent)
    assert agent.fetches()[1].headers["if-none-match"] == 'W/"1"'


def test_a_card_signed_afresh_for_each_request_has_not_changed(gate, agent):
    agent.serve(CARD_PATH, lambda _: Reply(agent.card(), headers=BRIEF))
    keep_calling_until(gate, agent, lambda: len(agent.fetches()) > 2)
    assert gate.proxy.audit.records("card", action="changed", url=agent.card_url) == []


@pytest.mark.parametrize("kid", ["test-key", "next-key"])
def test_a_key_that_rotates_behind_an_unchanged_etag_stops_no_call(gate, agent, kid):
    def publish(signer):
        agent.serve(CARD_PATH, with_etag(agent.card(signer=signer)))
        agent.serve(KEYS_PATH, Reply(signer.jwks, headers=BRIEF))

    publish(Signer())
    gate.passes(gate.call(agent.rpc), agent)
    publish(successor := Signer(kid))

    def is_signed_by_the_successor():
        answer = gate.call(agent.rpc)
        assert (answer.trust, answer.findings - {"card.changed"}) == ("domain", set())
        return gate.proxy.audit.wait("call", id=answer.id)["key_thumbprint"] == successor.thumbprint

    wait_for(is_signed_by_the_successor, timeout=15, pause=0.1)


@pytest.mark.parametrize(
    ("under", "status", "code"),
    [("test", 503, "card.unreachable"), ("stale.test", 404, "card.missing")],
    ids=["an outage without stale_if_error", "a withdrawn card despite stale_if_error"],
)
def test_an_expired_card_is_not_used(gate, server, under, status, code):
    agent = server.agent(under=under)
    agent.publish(headers=BRIEF)
    gate.passes(gate.call(agent.rpc), agent)
    agent.serve(CARD_PATH, Reply(status=status))
    gate.refuses(call_until(gate, agent, code), agent, code)


@pytest.mark.mitmdump
def test_after_a_restart_running_clients_work_on_and_drift_is_seen(start_proxy, connect, server):
    gate = connect(start_proxy())
    same, changed, downgraded = agents = [server.agent() for _ in range(3)]
    for agent in agents:
        agent.publish()
        gate.passes(gate.call(agent.rpc), agent)
    changed.publish(description="Now pays invoices too.")
    downgraded.publish(signer=None)
    gate.proxy.restart()
    gate.passes(gate.call(same.rpc), same)
    gate.passes(gate.call(changed.rpc), changed, "card.changed")
    codes = "card.changed", "card.downgraded", "signature.missing"
    gate.passes(gate.call(downgraded.rpc), downgraded, *codes)
