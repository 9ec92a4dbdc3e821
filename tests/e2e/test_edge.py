"""One gateway for several clients, which blocks whatever its policy does not name."""

import base64
import http.client
import json
import ssl
from contextlib import closing

import pytest

from tests.e2e.harness import Reply, rpc

PASSWORD = "s3cret:with/marks"
POLICY = {
    "clients": [
        {"name": "planner", "password_env": "PROXY_PASSWORD"},
        {"name": "auditor", "password_env": "PROXY_PASSWORD", "networks": ["127.0.0.4/32"]},
        {"name": "batch", "networks": ["127.0.0.1/32"]},
    ],
    "unlisted_agents": "block",
    "agents": [
        {"match": "*.payments.test", "clients": ["planner"]},
        {"match": "*.partner.test", "operations": ["SendMessage"], "webhooks": ["hooks.example"]},
        {"match": "*.open.test", "allow_http": True},
    ],
    "other_traffic": {
        "default": "block",
        "allow": ["*.model.test"],
        "block": ["*.beta.model.test"],
        "passthrough": ["*.pinned.test"],
    },
}
BATCH, STRANGER, AUDITOR = "127.0.0.1", "127.0.0.3", "127.0.0.4"


@pytest.fixture
def proxy(shared_proxy):
    return shared_proxy(POLICY, env={"PROXY_PASSWORD": PASSWORD})


def basic(credentials):
    token = credentials and base64.b64encode(credentials.encode()).decode()
    return {"Proxy-Authorization": f"Basic {token}"} if token else {}


def call_from(proxy, source, credentials, agent):
    """The response, or for a refused CONNECT an OSError that holds its status."""
    options = {"source_address": (source, 0), "timeout": 30}
    headers = {"A2A-Version": "1.0"}
    if agent.origin.startswith("https"):
        context = ssl.create_default_context(cafile=proxy.ca_file)
        connection = http.client.HTTPSConnection(*proxy.address, context=context, **options)
        connection.set_tunnel(agent.host, agent.port, basic(credentials))
        target = "/rpc"
    else:
        connection = http.client.HTTPConnection(*proxy.address, **options)
        target, headers = agent.rpc, headers | basic(credentials)
    with closing(connection):
        connection.request("POST", target, json.dumps(rpc()), headers)
        response = connection.getresponse()
        response.read()
        return response


@pytest.mark.parametrize(
    ("source", "credentials", "name"),
    [
        (BATCH, None, "batch"),
        (BATCH, f"planner:{PASSWORD}", "planner"),
        (STRANGER, f"planner:{PASSWORD}", "planner"),
        (AUDITOR, f"auditor:{PASSWORD}", "auditor"),
    ],
)
def test_a_client_is_known_by_network_or_password(proxy, server, source, credentials, name):
    for tls in (True, False):
        agent = server.agent(under="open.test", tls=tls)
        agent.publish()
        response = call_from(proxy, source, credentials, agent)
        assert proxy.audit.wait("call", id=response.headers["cardgate-id"])["client"] == name
        assert len(agent.calls) == 1
        assert not any("proxy-authorization" in request.headers for request in agent.requests)
    assert "s3cret" not in proxy.audit.text + proxy.console


@pytest.mark.parametrize(
    ("source", "credentials"),
    [
        (STRANGER, None),
        (STRANGER, "planner:"),
        (STRANGER, "batch:anything"),
        (BATCH, "planner:wrong"),
        (STRANGER, f"auditor:{PASSWORD}"),
    ],
)
def test_anyone_else_gets_407(proxy, server, source, credentials):
    plain = server.agent(under="open.test", tls=False)
    response = call_from(proxy, source, credentials, plain)
    assert (response.status, response.headers["proxy-authenticate"][:5]) == (407, "Basic")
    assert proxy.audit.wait("egress", id=response.headers["cardgate-id"])["client"] is None
    secure, pinned = server.agent(under="open.test"), server.agent(under="pinned.test")
    for agent in (secure, pinned):
        with pytest.raises(OSError, match="407"):
            call_from(proxy, source, credentials, agent)
    assert plain.connections == secure.connections == pinned.connections == []


def test_a_password_counts_only_for_the_request_that_carries_it(gate, server):
    agent = server.agent(under="open.test", tls=False)
    agent.publish()
    answers = [gate.call(agent.rpc, headers=basic(c)) for c in (f"planner:{PASSWORD}", None)]
    names = [gate.proxy.audit.wait("call", id=answer.id)["client"] for answer in answers]
    assert names == ["planner", "batch"]


def test_a_rule_admits_only_its_clients(gate, server):
    agent = server.agent(under="payments.test")
    agent.publish()
    gate.refuses(gate.call(agent.rpc), agent, "call.denied")
    assert call_from(gate.proxy, BATCH, f"planner:{PASSWORD}", agent).status == 200
    assert len(agent.calls) == 1
    agent.requests.clear()
    gate.refuses(gate.call(agent.rpc), agent, "call.denied")


@pytest.mark.parametrize("under", ["test", "model.test"])
def test_an_unlisted_agent_is_refused_without_a_fetch(gate, server, under):
    agent = server.agent(under=under)
    agent.publish()
    for binding in ("JSONRPC", "HTTP+JSON", "GRPC"):
        answer = gate.send(agent.endpoint(binding), binding)
        assert answer.verdict == "block"
        assert answer.findings & {"call.denied", "destination.denied"}
    assert agent.connections == []


def test_a_rule_limits_operations_and_webhooks(gate, server):
    agent = server.agent(under="partner.test")
    agent.publish()

    def send(webhook):
        return gate.call(agent.rpc, configuration={"taskPushNotificationConfig": {"url": webhook}})

    gate.refuses(gate.call(agent.rpc, "CancelTask", id="t"), agent, "call.denied")
    gate.refuses(send("https://hooks.example.evil.example/"), agent, "call.webhook")
    assert gate.get(agent.card_url).status == 200
    gate.passes(send("https://hooks.example/a2a"), agent)


@pytest.mark.parametrize(
    ("under", "status"),
    [("model.test", 200), ("beta.model.test", 403), ("test", 403), ("partner.test", 403)],
)
def test_other_traffic_goes_only_where_it_is_allowed(gate, server, under, status):
    host = server.agent(under=under)
    host.route("/chat", Reply(b"an answer"))
    answer = gate.request("POST", host.url("/chat"), json={"prompt": "Hello"})
    assert (answer.status, bool(host.connections)) == (status, status == 200)
    if status == 403:
        record = gate.proxy.audit.wait("egress", id=answer.id)
        assert (record["host"], record["findings"]) == (host.host, ["destination.denied"])


def test_a_passthrough_host_is_tunnelled_unread(gate, server, authority):
    host = server.agent(under="pinned.test")
    wire = gate.wire()
    assert wire.connect(host.authority).status == 200
    context = ssl.create_default_context(cafile=authority.file)
    with context.wrap_socket(wire.socket.dup(), server_hostname=host.host) as session:
        session.sendall(f"GET /page HTTP/1.1\r\nHost: {host.authority}\r\n\r\n".encode())
        assert session.recv(12) == b"HTTP/1.1 404"
    record = gate.proxy.audit.wait("egress", host=host.host)
    assert (record["action"], record["client"]) == ("tunnelled", "batch")
