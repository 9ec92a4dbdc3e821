from ipaddress import ip_address

import pytest

from cardgate.policy import load_policy
from tests.policy.files import load


@pytest.fixture(scope="module")
def traffic(tmp_path_factory):
    text = """
other_traffic:
  default: block
  allow: ["*.Model.Test", 10.0.0.0/8, "[2001:db8::1]"]
  block: [bad.model.test, 10.9.0.0/16, bad.pinned.test]
  passthrough: ["*.pinned.test", 192.0.2.0/24]
"""
    return load(tmp_path_factory.mktemp("policy"), text).other_traffic


@pytest.mark.parametrize(
    ("host", "treatment"),
    [
        ("model.test", "allowed"),
        ("api.model.test", "allowed"),
        ("10.1.1.1", "allowed"),
        ("2001:db8::1", "allowed"),
        ("a.pinned.test", "tunnelled"),
        ("192.0.2.7", "tunnelled"),
        ("bad.model.test", "denied"),
        ("bad.pinned.test", "denied"),
        ("10.9.0.1", "denied"),
        ("other.test", "denied"),
    ],
)
def test_block_beats_the_other_lists_and_they_beat_the_default(traffic, host, treatment):
    denial = traffic.denial(host)
    assert (denial and denial.code) == ("destination.denied" if treatment == "denied" else None)
    assert traffic.allows(host) == (treatment == "allowed")
    assert traffic.passes_through(host) == (treatment == "tunnelled")
    assert traffic.has_passthrough


@pytest.mark.parametrize(
    ("address", "allowed", "blocked"),
    [
        ("10.1.1.1", True, False),
        ("10.9.0.1", False, True),
        ("::ffff:10.9.0.1", False, True),
        ("::a09:1", False, False),
    ],
)
def test_addresses_are_judged_by_the_listed_networks(traffic, address, allowed, blocked):
    assert traffic.allows_address(ip_address(address)) == allowed
    assert traffic.blocks_address(ip_address(address)) == blocked


def test_by_default_nothing_is_denied_and_nothing_is_listed():
    traffic = load_policy("default").other_traffic
    assert traffic.denial("any.test") is None
    assert not traffic.allows("any.test") and not traffic.has_passthrough
