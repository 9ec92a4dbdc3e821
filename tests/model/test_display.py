import pytest
import regex

from cardgate.model.display import printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Grüße 你好 <b>", "Grüße 你好 <b>"),
        ("a\r\nb\t", "a\\r\\nb\\t"),
        ("\x1b[2J\x9b", "\\x1b[2J\\x9b"),
        ("a\u202eb\u2028", "a\\u202eb\\u2028"),
        ("\U000e0041\ufe0f\u3164", "\\U000e0041\\ufe0f\\u3164"),
        ("\ud800", "\\ud800"),
    ],
)
def test_controls_and_invisible_characters_become_escapes(text, shown):
    assert printable(text) == shown


def test_long_text_is_cut_with_a_mark():
    assert (printable("abc", 3), printable("abcd", 3)) == ("abc", "abc...")


def test_no_character_that_unicode_calls_ignorable_stays_unseen():
    everything = "".join(map(chr, range(0xF0000)))
    unseen = regex.findall(r"[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Zl}\p{Zp}]", everything)
    assert [hex(ord(c)) for c in unseen if printable(c) == c] == []
