"""The address guards, for a client on another host. Every address here is the site's own."""

from types import SimpleNamespace

import pytest

from tests.deploy.network import INSIDE, LINK_LOCAL, OUTSIDE, PRIVATE
from tests.e2e.harness import Gate

POLICY = {
    "clients": [{"name": "remote", "networks": ["10.77.0.0/24"]}],
    "agents": [{"match": "*.listed.example"}],
    "other_traffic": {"block": [f"{PRIVATE}/32"], "allow": ["*.allowed.example"]},
}


@pytest.fixture
def gate(site, new_proxy):
    args = ["--listen=0.0.0.0:8080", "--admin=0.0.0.0:9090"]
    proxy = site.start(new_proxy(POLICY, args=args, prefix=site.proxy_prefix))
    remote = SimpleNamespace(
        url=f"http://{INSIDE[4]}:8080", ca_file=proxy.ca_file, audit=proxy.audit
    )
    with site.outside.entered(), Gate(remote) as gate:
        yield gate


def test_a_remote_client_reaches_no_guarded_address(site, gate):
    servers = {
        "link": site.server(LINK_LOCAL),
        "loopback": site.server("127.0.0.1", site.inside),
        "private": site.server(PRIVATE),
    }
    for label, server in servers.items():
        by_name = server.agent(under=f"{label}.example")
        for agent in (by_name, server.agent(server.address, tls=False)):
            agent.publish()
            for answer in (gate.get(agent.url("/page")), gate.get(agent.card_url)):
                assert (answer.status, answer.findings) == (403, {"destination.denied"}), agent.host
            gate.refuses(gate.call(agent.rpc), agent)
        assert server.connections == []

    port = servers["loopback"].plain_port
    for host in ("localhost", "0.0.0.0", "[::ffff:127.0.0.1]", "127.1", "2130706433"):
        wire = site.dial(INSIDE[4], 8080, host=site.outside)
        wire.send(f"GET http://{host}:{port}/ HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
        answer = wire.answer("GET")
        assert (answer.status, answer.verdict) in {(403, "block"), (421, "block")}, host
    assert servers["loopback"].connections == []

    for host in (INSIDE[4], "inside.example", "inside.allowed.example", "loopback.allowed.example"):
        for port in (8080, 9090):
            assert gate.get(f"http://{host}:{port}/metrics").findings == {"destination.denied"}

    # What the policy names is reached.
    for server, under in (
        (servers["link"], "link.allowed.example"),
        (servers["loopback"], "loopback.allowed.example"),
        (servers["private"], "private.listed.example"),
        (site.server(OUTSIDE[4]), "v4.example"),
    ):
        agent = server.agent(under=under)
        agent.publish()
        assert gate.passes(gate.call(agent.rpc), agent)["client"] == "remote"
