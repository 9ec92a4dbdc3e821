import pytest

from cardgate.gate.place import Peer, origin_of

DIRECT = Peer("127.0.0.1")
PLAIN = DIRECT._replace(tunnel=("a.test", 8080))
TLS = DIRECT._replace(tunnel=("a.test", 443), tls=True, sni="a.test")
REDIRECTED = DIRECT._replace(tunnel=("10.0.0.1", 8443), transparent=True, tls=True, sni="a.test")


@pytest.mark.parametrize(
    ("peer", "scheme", "authority", "host", "origin"),
    [
        (DIRECT, b"http", b"a.test", b"a.test", "http://a.test"),
        (DIRECT, b"HTTPS", b"A.Test.", b"a.test:443", "https://a.test"),
        (DIRECT, b"http", b"a.test:81", b"a.test", "http://a.test:81"),
        (DIRECT, b"http", b"2130706433:81", b"127.0.0.1:81", "http://127.0.0.1:81"),
        (DIRECT, b"http", b"[::1]:81", None, "http://[::1]:81"),
        (DIRECT, b"", b"", b"a.test:81", "http://a.test:81"),
        (PLAIN, b"", b"", b"a.test", "http://a.test:8080"),
        (PLAIN, b"https", b"a.test:8080", None, "http://a.test:8080"),
        (TLS, b"", b"", None, "https://a.test"),
        (TLS, b"http", b"a.test", None, "https://a.test"),
        (TLS._replace(sni=None), b"", b"", b"A.TEST", "https://a.test"),
        (REDIRECTED, b"", b"", b"a.test:8443", "https://a.test:8443"),
        (REDIRECTED._replace(sni=None), b"", b"", b"b.test", "https://b.test:8443"),
        (REDIRECTED._replace(sni=None), b"", b"", None, "https://10.0.0.1:8443"),
    ],
)
def test_names_that_agree_give_one_origin(peer, scheme, authority, host, origin):
    assert origin_of(peer, scheme, authority, host).origin == origin


@pytest.mark.parametrize(
    ("peer", "scheme", "authority", "host", "cause"),
    [
        (DIRECT, b"http", b"a.test", b"b.test", "URL is a.test, but the Host header is b.test"),
        (TLS, b"", b"", b"b.test", "Host header is b.test"),
        (TLS, b"https", b"b.test", b"a.test", "URL is b.test"),
        (TLS._replace(sni="b.test"), b"", b"", b"a.test", "TLS server name is b.test"),
        (REDIRECTED, b"", b"", b"b.test", "Host header is b.test"),
        (DIRECT, b"http", b"a.test", b"a.test:81", "ports 80 and 81"),
        (TLS, b"", b"", b"a.test:444", "ports 443 and 444"),
        (REDIRECTED, b"", b"", b"a.test:443", "ports 443 and 8443"),
        (DIRECT, b"", b"", None, "names no host"),
        (DIRECT, b"ftp", b"a.test", None, "neither http nor https"),
        (DIRECT, b"http", b"b.test@a.test", None, "URL is not one HOST"),
        *(
            (TLS, b"", b"", host, "Host header is not one HOST")
            for host in (b"", b"a.test, a.test", b"a.test/x", b"a.test:0", b"a.test:65536", b"\xff")
        ),
    ],
)
def test_names_that_disagree_are_refused_with_the_cause(peer, scheme, authority, host, cause):
    with pytest.raises(ValueError, match=cause):
        origin_of(peer, scheme, authority, host)


@pytest.mark.parametrize(
    ("address", "remote"),
    [("127.0.0.1", False), ("::1", False), ("::ffff:127.0.0.1", False), ("10.0.0.1", True)],
)
def test_a_client_is_remote_unless_on_loopback(address, remote):
    assert Peer(address).remote is remote
