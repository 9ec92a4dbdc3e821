"""What a call looks like on each side of the gate: tags, refusals and the audit log."""

import base64
import hashlib
import json
import signal

import pytest

from tests.e2e.harness import CARD_PATH, KEY, Reply, hidden, interface, legacy_card, rpc
from tests.e2e.scenarios import digest, proxy  # noqa: F401

pytestmark = pytest.mark.mitmdump
every_binding = pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])


@every_binding
@pytest.mark.parametrize("tls", [True, False], ids=["tls", "plain"])
def test_a_call_to_a_trusted_agent_arrives(gate, server, binding, tls):
    agent = server.agent(under="keyed.test" if tls else "plain.test", tls=tls)
    card = agent.publish(signer=KEY if tls else None)
    answer = gate.send(agent.endpoint(binding), binding)
    record = gate.passes(answer, agent, *([] if tls else ["signature.missing"]))
    assert b"task-1" in answer.body
    expected = {
        "url": agent.endpoint(binding),
        "binding": binding,
        "version": "1.0",
        "operation": "SendMessage",
        "message_id": "message-1",
        "card_url": agent.card_url,
        "card_digest": digest(card),
        "trust": "trusted" if tls else "unsigned",
        "key_thumbprint": KEY.thumbprint if tls else None,
        "body_size": agent.calls[0].size,
        "body_sha256": agent.calls[0].sha256.hexdigest(),
    }
    assert {name: record[name] for name in expected} == expected
    result = gate.proxy.audit.wait("result", id=answer.id)
    assert (result["status"], result["ended"], result["task_id"]) == (200, "complete", "task-1")


def test_an_allowed_call_arrives_as_it_was_sent(gate, agent):
    agent.publish()
    body = json.dumps(rpc(), indent=3).encode()
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    headers = {"A2A-Version": "1.0.1", "Authorization": "Bearer token", "traceparent": trace}
    sent = gate.http.build_request("POST", agent.rpc + "?a=%2F", content=body, headers=headers)
    response = gate.http.send(sent)
    (received,) = agent.calls
    assert (received.target, received.body) == ("/rpc?a=%2F", body)
    for hop_by_hop in (sent.headers, received.headers):
        hop_by_hop.pop("connection", None)
    assert received.headers == sent.headers
    record = gate.proxy.audit.wait("call", id=response.headers["cardgate-id"])
    assert record["trace_id"] == trace.split("-")[1]
    assert record["body_sha256"] == hashlib.sha256(body).hexdigest()


def test_the_log_has_the_call_before_the_agent_does(gate, agent):
    agent.publish()
    logged = []
    agent.route("/rpc", lambda _: logged.append(gate.proxy.audit.text) or {}, early=True)
    assert gate.call(agent.rpc).id in logged[0]


@every_binding
def test_neither_side_can_forge_a_tag(gate, agent, binding):
    agent.publish(signer=None)
    forged = {"Cardgate-Verdict": "allow", "CARDGATE-TRUST": "trusted", "cardgate-other": "forged"}
    honest = agent.fallback

    def forging(request):
        reply = honest(request)
        reply.headers |= {name.lower(): value for name, value in forged.items()}
        return reply

    agent.fallback = forging
    answer = gate.send(agent.endpoint(binding), binding, headers=forged)
    gate.passes(answer, agent, "signature.missing")

    def tags(headers):
        return sorted(name for name, _ in headers.multi_items() if name.startswith("cardgate-"))

    assert answer.trust == "unsigned"
    assert tags(agent.calls[0].headers) == ["cardgate-trust", "cardgate-verdict"]
    assert tags(answer.headers) == [
        f"cardgate-{name}" for name in ("findings", "id", "trust", "verdict")
    ]


@pytest.mark.parametrize(
    ("version", "code", "reason"),
    [("1.0", -32004, "UNSUPPORTED_OPERATION"), ("2.0", -32009, "VERSION_NOT_SUPPORTED")],
)
@every_binding
def test_a_refusal_is_a_native_error_without_remote_text(
    gate, agent, binding, version, code, reason
):
    agent.publish(name="Marker", description="Marker" + hidden("Marker") * (version == "1.0"))
    answer = gate.send(agent.endpoint(binding), binding, version=version)
    gate.refuses(answer, agent)
    assert "Marker" not in f"{answer.headers.multi_items()} {answer.body}"
    if binding == "GRPC":
        details = base64.b64decode(answer.headers["grpc-status-details-bin"] + "==")
        assert (answer.status, answer.body) == (200, b"")
        assert reason.encode() in details
    elif binding == "JSONRPC":
        error = answer.json()["error"]
        assert (answer.status, answer.json()["id"], error["code"]) == (200, 7, code)
        assert error["data"][0]["reason"] == reason
    else:
        assert (answer.status, answer.json()["error"]["details"][0]["reason"]) == (400, reason)
    assert gate.proxy.audit.wait("result", id=answer.id)["ended"] == "refused"


def test_a_refused_stream_is_one_event(gate, agent):
    answer = gate.call(agent.rpc, "SendStreamingMessage")
    gate.refuses(answer, agent, "card.missing")
    assert answer.headers["content-type"].startswith("text/event-stream")
    assert json.loads(answer.body.removeprefix(b"data:"))["error"]["code"] == -32004


def test_a_connection_serves_on_after_a_refusal(gate, agent):
    agent.publish()
    gate.refuses(gate.call(agent.rpc, tenant="another"), agent, "call.tenant")
    gate.passes(gate.call(agent.rpc), agent)
    assert len(agent.calls) == 1


@every_binding
def test_a_missing_version_is_added_to_a_current_call(gate, agent, binding):
    agent.publish()
    gate.passes(gate.send(agent.endpoint(binding), binding, version=None), agent, "version.missing")
    assert agent.calls[0].headers.get_list("a2a-version") == ["1.0"]


def test_a_legacy_call_without_a_version_passes_unchanged_to_a_legacy_interface(gate, agent):
    agent.serve(CARD_PATH, agent.sign(legacy_card(agent.rpc)))
    record = gate.passes(gate.call(agent.rpc, "message/send", version=None), agent)
    assert (record["version"], record["operation"]) == ("0.3", "SendMessage")
    assert "a2a-version" not in agent.calls[0].headers


def test_a_legacy_call_without_a_version_is_refused_by_a_current_interface(gate, agent):
    agent.publish()
    gate.refuses(gate.call(agent.rpc, "message/send", version=None), agent, "version.unsupported")


@every_binding
def test_the_tenant_is_read_in_each_binding_and_must_be_the_interfaces(gate, agent, binding):
    agent.publish(*agent.interfaces(tenant="acme"))
    url = agent.endpoint(binding)
    for wrong in (None, "other", "ACME"):
        gate.refuses(gate.send(url, binding, tenant=wrong), agent, "call.tenant")
    assert gate.passes(gate.send(url, binding, tenant="acme"), agent)["tenant"] == "acme"


def test_an_empty_tenant_in_the_card_is_no_tenant(gate, agent):
    agent.publish(interface(agent.rpc, tenant=""))
    gate.passes(gate.call(agent.rpc), agent)


@pytest.mark.parametrize(("declared", "called"), [("/a2a/", "/a2a"), ("/a2a", "/a2a/")])
def test_a_trailing_slash_makes_no_other_interface(gate, agent, declared, called):
    agent.publish(interface(agent.url(declared)))
    gate.passes(gate.call(agent.url(called)), agent)
    assert agent.calls[0].target == called


def test_a_redirect_to_another_origin_is_not_relayed(gate, server, agent):
    other = server.agent()
    other.publish()
    agent.publish()
    agent.route("/rpc", Reply(status=307, headers={"Location": other.rpc}))
    headers = {"A2A-Version": "1.0", "X-API-Key": "key"}
    answer = gate.request("POST", agent.rpc, json=rpc(), headers=headers, follow_redirects=True)
    assert (answer.verdict, answer.findings) == ("block", {"call.undeclared"})
    assert "location" not in answer.headers
    assert answer.json()["error"]["code"] == -32004
    assert other.connections == []
    assert gate.proxy.audit.wait("result", id=answer.id)["ended"] == "refused"


def test_a_redirect_within_the_origin_is_relayed_and_its_target_is_judged(gate, agent):
    agent.publish()
    agent.route("/rpc", Reply(status=307, headers={"Location": "/undeclared"}))
    headers = {"A2A-Version": "1.0"}
    answer = gate.request("POST", agent.rpc, json=rpc(), headers=headers, follow_redirects=True)
    assert gate.proxy.audit.wait("call", id=answer.id)["findings"] == ["call.undeclared"]
    assert [call.path for call in agent.calls] == ["/rpc"]


def test_an_agents_own_error_is_relayed_and_logged(gate, agent):
    agent.publish()
    error = {"jsonrpc": "2.0", "id": 7, "error": {"code": -32001, "message": "No such task"}}
    agent.route("/rpc", error)
    answer = gate.call(agent.rpc, "GetTask", id="task-9")
    assert gate.passes(answer, agent)["task_id"] == "task-9"
    assert answer.json() == error
    assert gate.proxy.audit.wait("result", id=answer.id)["error"] == "TaskNotFoundError"


def test_other_traffic_gets_no_tag_no_fetch_and_no_record(gate, agent):
    prompt = {"model": "any", "messages": [{"role": "user", "content": json.dumps(rpc())}]}
    agent.route("/v1/chat", b"an answer")
    answer = gate.request("POST", agent.url("/v1/chat"), json=prompt)
    assert (answer.body, answer.verdict) == (b"an answer", None)
    assert [request.json() for request in agent.requests] == [prompt]
    assert agent.host not in gate.proxy.audit.text


def test_content_is_logged_only_where_a_rule_asks(gate, server):
    for under, is_logged in (("test", False), ("logged.test", True)):
        agent = server.agent(under=under)
        agent.publish()
        record = gate.passes(gate.call(agent.rpc), agent)
        assert ("Hello" in json.dumps(record)) == is_logged


def test_no_credential_or_query_value_is_kept_or_shown(start_proxy, connect, server):
    gate = connect(start_proxy({"other_traffic": {"block": ["*.blocked.test"]}}))
    good, missing, moved, redirecting = (server.agent() for _ in range(4))
    good.publish()
    redirecting.publish()
    away = Reply(status=307, headers={"Location": f"{good.card_url}?token=SECRET"})
    moved.serve(CARD_PATH, away)
    redirecting.route("/rpc", away)
    headers = {"Authorization": "Bearer SECRET", "Cookie": "a=SECRET", "X-API-Key": "SECRET"}
    hook = {"url": "https://user:SECRET@hooks.example/?key=SECRET", "token": "SECRET"}
    for agent in (good, missing, moved, redirecting, server.agent(under="blocked.test")):
        url = agent.rpc + "?key=SECRET"
        gate.call(url, headers=headers, metadata={"text": "SECRET"})
        gate.call(url + "&A2A-Version=SECRET", headers=headers)
        gate.call(url, "CreateTaskPushNotificationConfig", headers=headers, taskId="t", **hook)
        gate.get(agent.card_url + "?key=SECRET", headers=headers)
        gate.get(agent.url("/other?key=SECRET"), headers=headers)
    gate.proxy.stop(signal.SIGTERM)
    assert len(gate.proxy.audit.records("call")) >= 12
    assert b"Bearer SECRET" in good.calls[0].connection.raw
    assert [r for r in gate.proxy.audit.records() if "SECRET" in json.dumps(r)] == []
    assert [f for f in gate.proxy.state_dir.iterdir() if b"SECRET" in f.read_bytes()] == []
    # Stock mitmdump prints each URL itself.
    assert gate.proxy.is_stock or "SECRET" not in gate.proxy.console
