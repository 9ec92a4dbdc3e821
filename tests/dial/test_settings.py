import socket
import ssl

import pytest

from cardgate.dial import Dialer, Parent
from cardgate.dial.dialer import cause


@pytest.mark.parametrize("entry", ["a.test", "a.test=", "=127.0.0.1", "a.test=b.test", "*=::1"])
def test_a_bad_resolve_entry_is_named(entry):
    with pytest.raises(ValueError, match="expected NAME=IP"):
        Dialer([entry])


def test_an_upstream_ca_that_is_no_certificate_is_named(tmp_path):
    (tmp_path / "ca.pem").write_text("hello")
    with pytest.raises(ValueError, match=r"ca\.pem holds no PEM certificate"):
        Dialer(upstream_ca=tmp_path / "ca.pem")


def test_a_servers_certificate_and_name_are_checked():
    context = Dialer().tls()
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)


@pytest.mark.parametrize(
    ("url", "parent"),
    [
        ("http://Squid.test:3128/", Parent("squid.test", 3128, None)),
        ("squid.test:3128", Parent("squid.test", 3128, None)),
        ("http://[::1]", Parent("::1", 80, None)),
        ("http://a:p%40ss@squid.test:1", Parent("squid.test", 1, b"Basic YTpwQHNz")),
    ],
)
def test_a_parent_proxy_is_read_from_its_url(url, parent):
    assert Parent.parse(url) == parent


@pytest.mark.parametrize(
    "url", ["https://a:secret@squid.test", "http://a:secret@squid.test:x", "http://a:secret@"]
)
def test_a_bad_parent_is_refused_without_its_password(url):
    with pytest.raises(ValueError, match="must be http://") as caught:
        Parent.parse(url)
    assert "secret" not in str(caught.value)


def test_a_parent_never_shows_its_password():
    parent = Parent.parse("http://a:secret@squid.test:1")
    assert parent.url == "http://squid.test:1"
    assert "Basic" not in repr(parent)


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (TimeoutError(), "timed out"),
        (OSError(111, "Connect call failed ('10.0.0.1', 1)"), "connection refused"),
        (socket.gaierror(-2, "Name or service not known"), "Name or service not known"),
        (OSError(), "the connection was closed"),
    ],
)
def test_each_failure_has_a_plain_cause(error, text):
    assert cause(error) == text
