import pytest

from tests.card.samples import ABSENT, HOME, URL, card, check, codes, found, interface, read

FOREIGN, INSECURE = "interface.foreign", "interface.insecure"


def at(url, binding="JSONRPC"):
    return card(supportedInterfaces=[interface(url, binding)])


def test_the_interfaces_of_both_shapes_are_read_even_from_an_invalid_card():
    document = card(
        name=ABSENT,
        supportedInterfaces=[
            interface(URL + "/", protocolVersion="1.0.1", tenant=""),
            interface("agent.example.com:50051", "GRPC", tenant="a"),
            interface("wss://agent.example.com", "WEBSOCKET"),
            interface(protocolVersion="latest"),
            5,
        ],
        URL=URL,
        protocolVersion="1.0",
        additional_interfaces=[{"url": URL, "Transport": "http+json"}],
    )
    assert [
        (i.endpoint.url, i.binding, i.version, i.tenant, i.bare) for i in read(document).interfaces
    ] == [
        (URL, "JSONRPC", "1.0", "", False),
        ("https://agent.example.com:50051", "GRPC", "1.0", "a", True),
        (URL, "JSONRPC", "0.3", "", False),
        (URL, "HTTP+JSON", "0.3", "", False),
    ]


@pytest.mark.parametrize(
    ("home", "document", "terms", "expected"),
    [
        (HOME, at("https://API.example.com.:8443/x"), {}, set()),
        (HOME, at("dns:///agent.example.com:443", "GRPC"), {}, set()),
        (HOME, at("wss://agent.example.com", "WS"), {}, {"card.nonconforming"}),
        (HOME, at("ws://example.net", "WS"), {}, {"card.nonconforming", FOREIGN, INSECURE}),
        (HOME, at("example.net:443", "GRPC"), {}, {FOREIGN}),
        (HOME, at("https://example.net"), {}, {FOREIGN}),
        (HOME, at("https://a.example.net"), {"extra_hosts": ("*.example.net",)}, set()),
        (HOME, at("https://agent.example.com@example.net"), {}, {FOREIGN}),
        (HOME, at("/a2a"), {}, {FOREIGN}),
        (HOME, at("http://localhost:9"), {}, {FOREIGN}),
        (HOME, card(Url="https://example.net"), {}, {FOREIGN, "card.nonconforming"}),
        ("https://a.github.io", at("https://b.github.io"), {}, {FOREIGN}),
        ("http://127.0.0.1:9", at("http://localhost:9"), {}, set()),
        ("http://agent.example.com", card(), {}, {INSECURE}),
        ("http://billing", at("http://billing"), {"allow_http": True}, set()),
        (HOME, card(provider={"organization": "A", "url": "https://example.com"}), {}, set()),
        (
            HOME,
            card(provider={"organization": "A", "url": "https://example.net"}),
            {},
            {"provider.mismatch"},
        ),
    ],
)
def test_a_card_may_point_only_at_its_own_domain_over_https(home, document, terms, expected):
    assert codes(check(document, home, **terms)) == expected


@pytest.mark.parametrize(
    ("url", "code", "cause"),
    [
        ("http://0.0.0.0:8000", FOREIGN, "published its listen address"),
        ("https://[::]:8000", FOREIGN, "published its listen address"),
        ("http://agent.example.com/a2a", INSECURE, "TLS terminator"),
    ],
)
def test_a_common_mistake_is_named(url, code, cause):
    report = check(at(url))
    assert codes(report) == {code}
    assert cause in found(report, code)[0].message


@pytest.mark.parametrize(
    ("url", "is_insecure"),
    [
        ("https://login.example.net/token", False),
        ("https://{tenant}.example.net/token", False),
        ("/oauth/token", False),
        ("http://localhost/token", False),
        ("http://login.example.net/token", True),
        (" http://login.example.net/token", True),
        ("//login.example.net/token", True),
    ],
)
@pytest.mark.parametrize("key", ["tokenUrl", "TOKEN_URL", "openIdConnectUrl"])
def test_a_credential_url_must_be_https_wherever_it_sits(key, url, is_insecure):
    document = card(securitySchemes={"a": {"scheme": {"value": [{key: url}]}}})
    assert (INSECURE in codes(check(document))) == is_insecure


def test_a_message_holds_no_password_or_query():
    (finding,) = found(check(at("https://me:hunter2@example.net/a?key=hunter2")), FOREIGN)
    assert "example.net/a" in finding.message
    assert "hunter2" not in finding.message
