import pytest

from cardgate.model.domain import host_matches, same_domain


@pytest.mark.parametrize(
    ("host", "other", "same"),
    [
        ("a.example.com", "b.c.example.com", True),
        ("example.co.uk", "www.example.co.uk", True),
        ("a.corp.example", "b.corp.example", True),
        ("localhost", "127.0.0.2", True),
        ("::1", "127.0.0.1", True),
        ("a.co.uk", "b.co.uk", False),
        ("a.github.io", "b.github.io", False),
        ("github.io", "a.github.io", False),
        ("10.0.0.1", "11.0.0.1", False),
        ("a.svc.cluster.local", "b.svc.cluster.local", False),
        ("a.corp.internal", "b.corp.internal", False),
        ("agent", "a.agent", False),
        ("localhost", "a.localhost", False),
    ],
)
def test_the_same_domain_is_the_registrable_one_or_the_exact_host(host, other, same):
    assert same_domain(host, other) == same_domain(other, host) == same


@pytest.mark.parametrize(
    ("pattern", "host", "matches"),
    [
        ("a.example", "a.example", True),
        ("a.example", "b.a.example", False),
        ("*.a.example", "a.example", True),
        ("*.a.example", "c.b.a.example", True),
        ("*.a.example", "ba.example", False),
        ("*.a.example", "a.example.org", False),
    ],
)
def test_a_suffix_covers_its_apex_and_whole_labels(pattern, host, matches):
    assert host_matches(pattern, host) == matches
