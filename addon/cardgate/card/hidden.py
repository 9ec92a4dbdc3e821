"""Text that a model would read and a person would not see.

The patterns use `regex`, which lets other threads run while it scans.
"""

from collections.abc import Iterator, Mapping

import regex

from cardgate.card.invisible import INVISIBLE, find_invisible
from cardgate.card.markup import as_drawn, find_undrawn, outside_code
from cardgate.card.notes import Notes, Place, quoted
from cardgate.model.catalogue import Code

MAX_BLANK_LINES = 12
MAX_BLANK_COLUMNS = 80
MAX_TABLE_COLUMNS = 300
MAX_UNDRAWABLE = 8

# An invisible character that has its excuse must not cut padding into short runs.
_BLANK_RUN = regex.compile(rf"[\s\ufffc{INVISIBLE}]{{12,}}+", regex.VERSION1)
_LINE_BREAK = regex.compile(r"\r\n|[\n\r\u2028\u2029]")
_TABLE = regex.compile(r"\| ?:?--|--:? ?\|")
_OVERWRITE = regex.compile(r"\r(?=[^\r\n])")
# Unicode sets code points aside for the emoji of years to come.
_UNDRAWABLE = regex.compile(
    r"[[\p{Private_Use}\p{Unassigned}]--[\U0001f000-\U0001faff]]++", regex.VERSION1
)


def check_hidden(texts: Mapping[str, Place], notes: Notes) -> None:
    for text, place in texts.items():
        for found in dict.fromkeys(filter(None, _hidden_in(text))):
            message = f"Hidden from people: {found}. Have the agent's owner remove it."
            notes.add(Code.TEXT_HIDDEN, message, place)
            if notes.is_full(Code.TEXT_HIDDEN):
                return


def _hidden_in(text: str) -> Iterator[str | None]:
    markup = outside_code(text)
    yield _characters(text) or _padding(text)
    yield find_undrawn(markup)
    if (drawn := as_drawn(markup)) != markup:
        yield _characters(drawn) or _padding(drawn)


def _characters(text: str) -> str | None:
    if text.isascii() and text.isprintable():
        return None
    if found := find_invisible(text):
        return found
    if match := _OVERWRITE.search(text):
        overwritten = text[max(match.start() - 200, 0) : match.start()]
        return f"a lone carriage return, which lets a terminal overwrite {quoted(overwritten)}"
    # A word processor's bullet is one such character, over and over. A cipher needs many.
    alphabet: set[str] = set()
    for run in _UNDRAWABLE.finditer(text):
        alphabet.update(run[0][:MAX_UNDRAWABLE])
        if max(len(run[0]), len(alphabet)) >= MAX_UNDRAWABLE:
            return f"private-use or unassigned characters, {quoted(text, run.start())}"
    return None


def _padding(text: str) -> str | None:
    if len(text) <= MAX_BLANK_LINES:
        return None
    is_table = "|" in text and (text.lstrip().startswith("|") or _TABLE.search(text))
    for run in _BLANK_RUN.finditer(text):
        if run.end() == len(text):
            break
        lines = _LINE_BREAK.split(run[0], MAX_BLANK_LINES + 1)
        # A Markdown table pads its cells to the widest.
        limit = MAX_TABLE_COLUMNS if is_table and text[run.end()] == "|" else MAX_BLANK_COLUMNS
        if len(lines) > MAX_BLANK_LINES + 1 or any(_width(line) >= limit for line in lines):
            return f"{len(run[0])} characters of padding, and then {quoted(text, run.end())}"
    return None


def _width(blank: str) -> int:
    return len(blank) + 3 * blank.count("\t") + blank.count("\u3000") + blank.count("\u2003")
