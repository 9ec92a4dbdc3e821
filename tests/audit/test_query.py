import pytest

from cardgate.audit import query
from cardgate.audit.query import Filter, parse_since, rows
from tests.audit.records import call, id_of, result


def sized(event, fields):
    return {"event": event, "time": "2027-01-01T00:00:00.000Z"} | fields, 1000


def joined(records):
    return [(row["id"], bool(row["result"])) for row in rows(records, Filter())]


def test_calls_keep_their_order_whichever_ends_first():
    records = [sized("call", call(n)) for n in range(3)] + [
        sized("result", result(n)) for n in (2, 0)
    ]
    assert joined(records) == [(id_of(0), True), (id_of(1), False), (id_of(2), True)]


def test_a_long_stream_holds_nothing_up_and_still_gets_its_result(monkeypatch):
    monkeypatch.setattr(query, "WINDOW_BYTES", 5000)
    short = [sized(*r) for n in range(1, 30) for r in (("call", call(n)), ("result", result(n)))]
    found = joined([sized("call", call(0)), *short, sized("result", result(0))])
    assert sorted(found) == sorted((id_of(n), True) for n in range(30))
    assert found[0][0] == id_of(1)


def test_calls_that_never_end_are_not_held_without_bound():
    source = (sized("call", call(number)) for number in range(30_000))
    assert next(rows(source, Filter()))["id"] == id_of(0)
    assert len(list(source)) > 15_000


def test_a_followed_call_shows_while_open_and_again_when_it_ends(monkeypatch):
    monkeypatch.setattr(query, "OPEN_SECONDS", 0)
    records = [sized("call", call()), None, None, sized("result", result()), None]
    assert joined(records) == [(id_of(0), False), (id_of(0), True)]


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("90s", "2027-01-15T07:58:30.000Z"),
        ("1.5H", "2027-01-15T06:30:00.000Z"),
        ("999999w", "1970-01-01T00:00:00.000Z"),
        ("2027-01-02", "2027-01-02T00:00:00.000Z"),
        ("2027-01-02 09:30", "2027-01-02T09:30:00.000Z"),
        ("2027-01-02T09:30:00.123+02:00", "2027-01-02T07:30:00.123Z"),
    ],
)
def test_since_is_an_age_or_a_time_in_utc(text, time):
    assert parse_since(text, 1_800_000_000) == time
