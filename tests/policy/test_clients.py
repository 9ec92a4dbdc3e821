from base64 import b64encode
from ipaddress import ip_address

import pytest

from cardgate.policy import load_policy
from tests.policy.files import load, mistakes

CLIENTS = """
clients:
  - {name: both, networks: [10.1.0.0/16], password_env: BOTH}
  - {name: roaming, password_env: ROAMING}
  - {name: narrow, networks: [10.2.3.4, "::ffff:10.3.0.0/112"]}
  - {name: wide, networks: [10.2.0.0/16, "fd00::/8"]}
"""


def basic(text):
    return b"Basic " + b64encode(text.encode())


@pytest.fixture
def policy(tmp_path, monkeypatch):
    monkeypatch.setenv("BOTH", "one")
    monkeypatch.setenv("ROAMING", "twö:2\n")
    return load(tmp_path, CLIENTS)


@pytest.mark.parametrize(
    ("address", "name"),
    [("127.0.0.9", "local"), ("::1", "local"), ("::ffff:127.0.0.1", "local"), ("10.0.0.1", None)],
)
def test_with_no_clients_only_loopback_is_admitted(address, name):
    assert load_policy("monitor").identify(ip_address(address), basic("any:thing")) == name


@pytest.mark.parametrize(
    ("address", "header", "name"),
    [
        ("10.1.0.1", basic("both:one"), "both"),
        ("::ffff:10.1.0.1", basic("both:one").replace(b"Basic", b"bASIC "), "both"),
        ("10.1.0.1", None, None),
        ("10.1.0.1", basic("both:on"), None),
        ("10.1.0.1", basic("both"), None),
        ("10.9.0.1", basic("both:one"), None),
        ("192.0.2.1", basic("roaming:twö:2"), "roaming"),
        ("192.0.2.1", basic("roaming:one"), None),
        ("192.0.2.1", basic("wide:"), None),
        ("192.0.2.1", b"Basic \xff!", None),
        ("192.0.2.1", basic("roaming:twö:2").replace(b"Basic", b"Bearer"), None),
        ("10.2.3.4", None, "narrow"),
        ("10.3.0.1", None, "narrow"),
        ("10.2.3.5", basic("narrow:"), "wide"),
        ("fd00::1", None, "wide"),
        ("10.2.3.5", basic("roaming:twö:2"), "roaming"),
        ("10.2.3.5", basic("roaming:wrong"), None),
        ("127.0.0.1", None, None),
    ],
)
def test_a_client_must_meet_all_that_is_listed_for_it(policy, address, header, name):
    assert policy.identify(ip_address(address), header) == name


def test_a_password_is_not_kept(policy):
    assert "twö" not in repr(policy) and "password" not in repr(policy.clients)


def test_an_empty_password_is_a_mistake(tmp_path, monkeypatch):
    monkeypatch.setenv("EMPTY", "\n")
    assert "unset or empty" in mistakes(tmp_path, "clients: [{name: a, password_env: EMPTY}]")[0]
