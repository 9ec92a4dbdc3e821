"""Remote text, made safe to show."""

import unicodedata

# Letters and marks by category that nevertheless draw nothing.
_BLANK = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")


def _shown(character: str) -> str:
    if (
        character.isprintable()
        and character not in _BLANK
        and "VARIATION SELECTOR" not in unicodedata.name(character, "")
    ):
        return character
    return character.encode("unicode_escape").decode()


def printable(text: str, limit: int | None = None) -> str:
    """`text` on one line, with each control or invisible character as a backslash escape."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    if text.isascii() and text.isprintable():
        return text
    return "".join(map(_shown, text))
