import json

import pytest

from cardgate.card.diff import MAX_CHANGES, Change, diff_cards
from tests.card.samples import ABSENT, URL, card, interface, skill


def diff(old, new):
    return diff_cards(json.dumps(old).encode(), json.dumps(new).encode())


def test_interfaces_come_first_and_then_security():
    new = card(name="B", securitySchemes=ABSENT, supportedInterfaces=[interface(URL + "2")])
    assert diff(card(), new) == [
        Change("/supportedInterfaces/0/url", "changed", URL, URL + "2"),
        Change("/securitySchemes", "removed", card()["securitySchemes"], None),
        Change("/name", "changed", "Harbour", "B"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([skill("a")], [skill("new"), skill("a")], [("/x/0", "added")]),
        ([skill("a"), skill("b")], [skill("b", tags=[])], ["/x/0/tags/0", "/x/0"]),
        ([skill("a")], [skill("b")], [("/x/0", "added"), ("/x/0", "removed")]),
        ([interface()], [interface(URL + "2"), interface()], [("/x/0", "added")]),
        (["a", "b"], ["b", "a"], [("/x", "changed")]),
        (1, True, [("/x", "changed")]),
        ({"a": 1, "b": 2}, {"b": 2.0, "a": 1}, []),
        ({}, {"\x1b": None}, [("/x/\\x1b", "added")]),
    ],
)
def test_one_edit_is_one_change(old, new, expected):
    expected = [(item, "removed") if isinstance(item, str) else item for item in expected]
    assert [(change.path, change.kind) for change in diff({"x": old}, {"x": new})] == expected


def test_a_new_signature_is_no_change():
    assert diff(card(signatures=[1]), card(signatures=[2])) == []


def test_an_unreadable_card_changes_as_a_whole():
    assert diff_cards(b"{}", b"<p>") == [Change("", "changed", "{}", "<p>")]


def test_noise_cannot_push_an_interface_change_out_of_the_list():
    changes = diff({}, {**dict.fromkeys(map(str, range(2 * MAX_CHANGES))), "url": URL})
    assert (len(changes), changes[0].path) == (MAX_CHANGES, "/url")
