"""A request goes to one name, and nothing is dialled before its verdict."""

import itertools
import socket
import ssl

import pytest
from h2.events import ResponseReceived

from tests.e2e.harness import Reply, wait_for
from tests.e2e.sockets import (
    CALL,
    MIB,
    OK,
    PINNED,
    POLICY,
    VERSION,
    Frames,
    Listener,
    drain,
    flood,
    get,
    request,
)

pytestmark = pytest.mark.mitmdump


@pytest.fixture
def listener():
    with Listener() as listener:
        yield listener.listen()


@pytest.fixture
def pinned():
    with Listener(PINNED) as listener:
        yield listener.listen()


@pytest.fixture
def passing(shared_proxy, connect):
    return connect(shared_proxy(POLICY))


@pytest.mark.parametrize("alpn", ["http/1.1", "h2"])
def test_a_call_passes_only_if_target_server_name_and_host_agree(gate, server, alpn):
    good, other, third = agents = [server.agent() for _ in range(3)]
    for agent in agents:
        agent.publish()
    for sni, host in itertools.product([*agents, None], agents):
        wire = gate.tunnel(good.origin, sni=sni and sni.host, alpn=(alpn,))
        if alpn == "h2":
            client = Frames(wire, client=True)
            stream = client.open(host.authority, ("a2a-version", "1.0"), path="/rpc")
            client.h2.send_data(stream, CALL, end_stream=True)
            status = int(dict(client.next(ResponseReceived).headers)[b":status"])
        else:
            wire.send(request(host.authority, VERSION))
            status = wire.answer().status
        assert status == (200 if host is good and sni in (good, None) else 421)
    assert len(good.calls) == 2
    assert other.connections == third.connections == []


@pytest.mark.parametrize("in_tunnel", [False, True], ids=["proxied", "tunnelled"])
@pytest.mark.parametrize(
    ("url", "host"),
    [("{good}", "{other}"), ("{other}", "{good}"), ("{good}", "{name}:1"), ("{good}", "a@{good}")],
)
def test_a_url_and_a_host_header_that_disagree_are_refused(gate, listener, in_tunnel, url, host):
    names = {"good": listener.authority, "other": f"x.test:{listener.port}", "name": listener.host}
    wire = gate.tunnel(listener.origin) if in_tunnel else gate.wire()
    wire.send(get(host.format(**names), target=f"http://{url.format(**names)}/".encode()))
    answer = wire.answer()
    assert (answer.status, answer.findings) == (421, {"destination.mismatch"})
    assert gate.proxy.audit.wait("egress", id=answer.id)["action"] == "refused"
    assert not listener.is_dialled


def test_each_request_of_a_connection_is_held_to_its_name(gate, server, agent):
    other, wire = server.agent(), gate.tunnel(agent.origin)
    agent.route("/page", Reply(b"page"))
    for lines, host, status in [
        ((), agent.authority, 200),
        ((), other.authority, 421),
        ((b"Host: " + other.authority.encode(),), agent.authority, 421),
        ((), f"{agent.host.upper()}.:{agent.port}", 200),
    ]:
        wire.send(get(host, *lines))
        assert wire.answer().status == status
    assert (len(agent.calls), other.connections) == (2, [])


def test_the_certificate_is_checked_against_the_name_called(gate, server, authority):
    agent = server.agent(context=authority.server_context("another.test"))
    assert gate.get(agent.url("/page")).status == 502
    agent.assert_untouched()


def test_nothing_is_dialled_until_the_whole_request_is_judged(gate, authority):
    with Listener("tls.test", authority.server_context("tls.test")) as listener:
        wire = gate.tunnel(listener.listen().origin)
        data = request(listener.authority, b"Authorization: Bearer secret", body=b'{"a": 1}')
        wire.send(data[:-1])
        assert not listener.is_dialled
        wire.send(data[-1:])
        assert listener.accept().receive_until(b"}") == data


def test_a_failed_dial_is_not_remembered(gate):
    with Listener() as listener:
        wire = gate.tunnel(listener.origin)
        wire.send(get(listener.authority))
        assert wire.answer().status == 502
        listener.listen()
        wire.send(get(listener.authority))
        end = listener.accept()
        end.head()
        end.send(OK)
        assert wire.answer().body == b"ok"


def test_one_connection_to_the_proxy_serves_several_hosts(gate, server):
    agents, wire = [server.agent(tls=False) for _ in range(2)], gate.wire()
    for agent in agents * 2:
        agent.route("/page", Reply(agent.host.encode()))
        wire.send(get(agent.authority, target=agent.url("/page").encode()))
        assert wire.answer().body == agent.host.encode()


def test_port_53_gets_no_dns_layer(gate):
    """A query over TCP is turned away as what is not HTTP, so that port is never dialled."""
    wire = gate.wire()
    assert wire.connect("dns.test:53").status == 200
    query = b"\x12\x34\x01\x00\x00\x01" + bytes(6) + b"\x01a\x04test\x00\x00\x01\x00\x01"
    wire.send(len(query).to_bytes(2) + query)
    assert wire.receive_until() == b""
    record = gate.proxy.audit.wait("egress", host="dns.test", port=53)
    assert (record["action"], record["findings"]) == ("refused", ["destination.denied"])


def test_a_tunnel_inside_a_tunnel_is_refused(gate, listener):
    wire = gate.tunnel(listener.origin)
    assert wire.connect(listener.authority).status == 400
    assert not listener.is_dialled


def test_a_server_may_speak_first_in_a_passthrough(passing, pinned):
    wire = passing.tunnel(pinned.origin)
    end = pinned.accept()
    end.send(b"220 ready\r\n")
    assert wire.receive() == b"220 ready\r\n"
    wire.send(b"QUIT\r\n")
    assert end.receive() == b"QUIT\r\n"
    assert passing.proxy.audit.wait("egress", port=pinned.port)["action"] == "tunnelled"


@pytest.mark.parametrize("first", ["client", "server"])
def test_a_passthrough_can_be_half_closed(passing, pinned, first):
    ends = [passing.tunnel(pinned.origin), pinned.accept()]
    one, two = ends if first == "client" else reversed(ends)
    one.send(b"question")
    one.socket.shutdown(socket.SHUT_WR)
    assert two.receive_until() == b"question"
    two.send(b"answer")
    two.close()
    assert one.receive_until() == b"answer"


def test_a_passthrough_paces_both_directions(passing, pinned):
    wire, end = passing.tunnel(pinned.origin), pinned.accept()
    up, down = flood(wire), flood(end)
    assert max(up, down) < 48 * MIB
    drain(end, up)
    drain(wire, down)


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    session = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, False, name)
    with pytest.raises(ssl.SSLWantReadError):
        session.do_handshake()
    return outgoing.read()


def test_a_passthrough_is_not_decrypted(passing, pinned):
    wire, hello = passing.wire(), client_hello(PINNED)
    wire.send(f"CONNECT {pinned.authority} HTTP/1.1\r\n\r\n".encode() + hello)
    assert pinned.accept().receive_until(hello) == hello


def test_a_passthrough_carries_no_other_server_name(passing, pinned):
    wire, end = passing.tunnel(pinned.origin), pinned.accept()
    hello = client_hello("agent.test")
    wire.send(hello[:1])
    wire.send(hello[1:])
    assert wire.receive_until() == end.receive_until() == b""
    records = passing.proxy.audit.records
    wait_for(lambda: records("egress", port=pinned.port, findings=["destination.mismatch"]))


def test_naming_a_passthrough_host_opens_no_other(passing, agent):
    wire = passing.tunnel(agent.origin, sni=PINNED)
    wire.send(request(f"{PINNED}:{agent.port}", VERSION))
    assert wire.answer().status == 421
    assert agent.connections == []
