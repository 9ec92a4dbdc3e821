"""The address guards, as pure functions. Nothing here opens a connection."""

from ipaddress import ip_address

import pytest

from cardgate.dial import Dialer, Reach
from cardgate.policy import load_policy

DEFAULT = load_policy("default")


@pytest.fixture
def policy(tmp_path):
    def load(text):
        (tmp_path / "policy.yaml").write_text(text)
        return load_policy(tmp_path / "policy.yaml")

    return load


def reason(reach, address, host="host.example"):
    return reach.forbids(host, ip_address(address)) or ""


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "169.254.0.1",
        "fe80::1",
        "::ffff:169.254.169.254",
        "64:ff9b::a9fe:a9fe",
        "fd00:ec2::254",
        "fd20:ce::254",
        "100.100.100.200",
    ],
)
@pytest.mark.parametrize(
    "reach", [Reach(DEFAULT), Reach(DEFAULT, listed=True), Reach(load_policy("monitor"))]
)
def test_link_local_and_metadata_addresses_are_out_of_reach(reach, address):
    assert "link-local or cloud metadata" in reason(reach, address)


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "127.9.9.9", "::1", "0.0.0.0", "::", "::ffff:127.0.0.1"]
)
def test_loopback_is_for_local_clients_alone(address):
    assert reason(Reach(DEFAULT), address) == ""
    assert "own loopback" in reason(Reach(DEFAULT, remote=True, listed=True), address)


@pytest.mark.parametrize("address", ["10.0.0.1", "192.0.2.1", "fd12::1", "100.100.100.201"])
def test_other_addresses_are_within_reach(address):
    assert reason(Reach(DEFAULT, remote=True), address) == ""


def test_the_allow_list_opens_a_guarded_address_by_name_or_network(policy):
    reach = Reach(policy("other_traffic: {allow: [sidecar.example, 169.254.7.0/24]}"), remote=True)
    assert reason(reach, "127.0.0.1", "sidecar.example") == reason(reach, "169.254.7.1") == ""
    assert reason(reach, "127.0.0.1") and reason(reach, "169.254.8.1")


@pytest.mark.parametrize("address", ["10.1.2.3", "::ffff:10.1.2.3", "64:ff9b::a01:203"])
def test_a_blocked_network_spares_only_listed_agents_and_monitor_mode(policy, address):
    text = "other_traffic: {block: [10.0.0.0/8]}\n"
    assert "other_traffic.block" in reason(Reach(policy(text)), address)
    assert reason(Reach(policy(text), listed=True), address) == ""
    assert reason(Reach(policy(text + "mode: monitor")), address) == ""


@pytest.mark.parametrize("card", range(3))
@pytest.mark.parametrize("keys", range(3))
def test_keys_may_not_come_from_a_more_private_address_than_their_card(card, keys):
    outwards = ["127.0.0.1", "10.0.0.1", "11.0.0.1"]
    reach = Reach(DEFAULT, no_closer_than=ip_address(outwards[card]))
    assert ("more private" in reason(reach, outwards[keys])) == (keys < card)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "0.0.0.0", "self.test"])
def test_the_proxys_own_port_is_out_of_reach_even_if_allowed(policy, host):
    dialer = Dialer(["self.test=127.0.0.1"])
    dialer.own_ports = {("127.0.0.1", 8080)}
    reach = Reach(policy("other_traffic: {allow: [127.0.0.0/8, localhost, self.test]}"))
    assert "own port" in dialer.forbids(host, 8080, reach)
    assert dialer.forbids(host, 8081, reach) is None


@pytest.mark.parametrize(
    ("host", "address"),
    [("a.b.test", "169.254.0.3"), ("x.b.test", "169.254.0.2"), ("x.test", "169.254.0.1")],
)
def test_the_most_exact_resolve_entry_wins_and_is_guarded_too(host, address):
    dialer = Dialer(["*.test=169.254.0.1", "*.b.test=169.254.0.2", "A.B.test.=169.254.0.3"])
    assert dialer.forbids(host, 80, Reach(DEFAULT)).startswith(f"{address} is")


def test_a_name_that_needs_a_lookup_is_not_judged_before_it():
    assert Dialer().forbids("host.example", 80, Reach(DEFAULT, remote=True)) is None
