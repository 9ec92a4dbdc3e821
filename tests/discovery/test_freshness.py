import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardgate.discovery.freshness import lifetime

NOON, NOW = "Mon, 01 Jan 2024 12:00:00 GMT", 1704110400


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({}, 300),
        ({"cache-control": "public", "age": "900"}, 300),
        ({"cache-control": "public, max-age=60"}, 60),
        ({"cache-control": 'MAX-AGE="60"'}, 60),
        ({"cache-control": "max-age=60", "age": "45"}, 15),
        ({"cache-control": "max-age=60", "age": "90"}, 1),
        ({"cache-control": "max-age=60", "age": "-5"}, 60),
        ({"cache-control": "max-age=86400", "age": "86000"}, 400),
        ({"cache-control": "max-age=60, s-maxage=20"}, 20),
        ({"cache-control": "max-age=60, max-age=10"}, 10),
        ({"cache-control": "max-age=0"}, 1),
        ({"cache-control": "max-age=soon"}, 1),
        ({"cache-control": "max-age=" + "9" * 9000}, 3600),
        ({"cache-control": "no-store"}, 1),
        ({"cache-control": "max-age=60, no-cache"}, 1),
        ({"cache-control": 'no-cache="set-cookie, no-store", max-age=60'}, 60),
        ({"expires": "Mon, 01 Jan 2024 12:02:00 GMT"}, 120),
        ({"expires": NOON, "date": "Mon, 01 Jan 2024 11:59:30 GMT"}, 30),
        ({"expires": NOON, "cache-control": "max-age=60"}, 60),
        ({"expires": "0"}, 1),
    ],
)
def test_a_lifetime_follows_the_headers(fields, seconds):
    assert lifetime(fields, NOW) == seconds


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(["cache-control", "age", "expires", "date"]),
        st.text() | st.from_regex(r"(max-age=|1 Jan )-?[0-9]+( [0-9]+:[0-9]+ [+-][0-9]+)?"),
    )
)
def test_any_lifetime_is_within_bounds(fields):
    assert 1 <= lifetime(fields, NOW) <= 3600
