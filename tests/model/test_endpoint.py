from urllib.parse import quote, urlsplit

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cardgate.model.endpoint import Endpoint, is_loopback, normal_host, split_authority

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("Agent.Example.", "agent.example"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("\uff41\u3002example", "a.example"),
        ("my_service", "my_service"),
        ("2130706433", "127.0.0.1"),
        ("0x7F.1", "127.0.0.1"),
        ("0177.0.0.1.", "127.0.0.1"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
        ("::ffff:10.0.0.1", "10.0.0.1"),
    ],
)
def test_a_host_has_one_spelling(name, host):
    assert normal_host(name) == normal_host(host) == host


@pytest.mark.parametrize(
    "name",
    ["", ".", "a..b", "a b", "a\n", "a%2eb", "*.a", "a" * 64, "1.2.3.256", "a.1", "fe80::1%eth0"],
)
def test_what_is_no_host_is_refused(name):
    with pytest.raises(ValueError):
        normal_host(name)


@pytest.mark.parametrize(
    ("text", "parts"), [("A:1", ("a", 1)), ("a:", ("a", None)), ("[::1]:0443", ("::1", 443))]
)
def test_an_authority_splits_into_host_and_port(text, parts):
    assert split_authority(text) == parts


@pytest.mark.parametrize(
    "url",
    [
        "a.example/x",
        "ftp://a.example",
        " https://a.example",
        "https:///x",
        "https://me@a.example",
        "https://a.example\\@b.example",
        "https://a.example/\tx",
        "https://a.example:0",
        "https://a.example:65536",
        "https://a.example:+1",
        "https://::1/",
        "https://[a.example]/",
    ],
)
def test_a_url_that_is_unusable_or_has_two_readings_is_refused(url):
    with pytest.raises(ValueError):
        Endpoint.parse(url)


@pytest.mark.parametrize(
    ("host", "loopback"),
    [
        ("localhost", True),
        ("127.9.9.9", True),
        ("::1", True),
        ("localhost.a", False),
        ("::", False),
    ],
)
def test_loopback_is_localhost_or_a_literal(host, loopback):
    assert is_loopback(host) == loopback


ENDPOINTS = st.builds(
    Endpoint,
    st.sampled_from(["http", "https"]),
    st.sampled_from(["a.example", "b.a.example", "10.0.0.1", "2001:db8::1"]),
    st.sampled_from([80, 443, 8443]),
    st.lists(st.text("aA.%2?#:; é\\", min_size=1, max_size=4), max_size=3).map(
        lambda names: "".join(f"/{name}" for name in names)
    ),
)


@SEEDED
@given(ENDPOINTS, st.booleans(), st.sampled_from(["", "/", "?a=/b", "/?a", "#/b"]))
def test_every_spelling_of_a_url_gives_one_endpoint(endpoint, escape_all, ending):
    host = f"[{endpoint.host}]" if ":" in endpoint.host else f"{endpoint.host}."
    path = quote(endpoint.path)
    if escape_all:
        path = "".join("/" if byte == 47 else f"%{byte:02x}" for byte in endpoint.path.encode())
    origin = f"{endpoint.scheme}://{host}:{endpoint.port}".upper()
    assert Endpoint.parse(origin + path + ending) == Endpoint.parse(endpoint.url) == endpoint


@SEEDED
@given(st.lists(st.sampled_from(["a", "b.test", "a", *"./:@?#\\[] ", "81", "%40"]), max_size=6))
def test_an_accepted_url_has_the_host_and_port_that_the_standard_library_reads(pieces):
    url = "https://h" + "".join(pieces)
    try:
        endpoint = Endpoint.parse(url)
    except ValueError:
        assume(False)
    theirs = urlsplit(url)
    assert (endpoint.host, endpoint.port) == (theirs.hostname.rstrip("."), theirs.port or 443)


@pytest.mark.parametrize("path", ["/%ff", "/%00", "/é"])
def test_any_accepted_path_can_be_written_out_again(path):
    endpoint = Endpoint.parse(f"https://a.example{path}")
    assert endpoint.url.isascii() and Endpoint.parse(endpoint.url) == endpoint
