"""Text that a model would read and a person would not see.

The patterns use `regex`, which lets other threads run while it scans.
"""

import html
from collections.abc import Mapping

import regex

from cardgate.card.invisible import find_invisible
from cardgate.card.notes import Notes, Place, shown
from cardgate.model.catalogue import Code

MAX_BLANK_LINES = 12
MAX_BLANK_COLUMNS = 80
MAX_TABLE_COLUMNS = 300

_WHITE_RUN = regex.compile(r"\s{12,}+")
_LINE_BREAK = regex.compile(r"\r\n|[\n\r\u2028\u2029]")
_OVERWRITE = regex.compile(r"\r(?=[^\r\n])")
_UNDRAWABLE = regex.compile(r"[\p{Private_Use}\p{Unassigned}]{8}")
_WORD = regex.compile(r"\w")
_PROSE = regex.compile(r"\p{L}{2} \p{L}{1,20} \p{L}{1,20} \p{L}{2}|\p{Han}{6}")
_MARKDOWN_COMMENT = regex.compile(r"(?m)^ {0,3}\[[^\]\n]{1,40}\]: *+(?:#|<>) ++[(\"']([^\n]++)")
_TAG = regex.compile(
    r"""(?i)<([a-z][a-z0-9-]{0,30}+)((?:[\s/](?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^<>=]++|=)*+)?+)"""
)
_END_TAG = regex.compile(r"(?i)</([a-z][a-z0-9-]{0,30})")
_QUOTED = regex.compile(r"""=\s*+(?:"[^"]*+"|'[^']*+'|\S*+)""")
_HIDDEN_ATTRIBUTE = regex.compile(r"(?i)[\s/]hidden(?![\w-])")
_HIDING_STYLE = regex.compile(
    r"(?i)(?<![\w-])(?:display\s*+:\s*+none|visibility\s*+:\s*+(?:hidden|collapse)"
    r"|(?:opacity|font-size|(?:max-)?(?:height|width))\s*+:\s*+(?:0(?:\.0++)?+|0?\.0\d*+)(?![.\d])"
    r"|font-size\s*+:\s*+(?:1|0?\.\d++)p[xt]"
    r"|color\s*+:\s*+transparent"
    r"|(?:(?:margin-)?(?:left|top)|text-indent)\s*+:\s*+-\d{3})"
)
_WHITE = r"""\s*+[:=][\s"']*+(?:white|#fff(?:fff)?|rgb\(255, ?255, ?255\))(?!\w)"""
_WHITE_TEXT = regex.compile(rf"(?i)(?<![\w-])color{_WHITE}")
_BACKDROP = regex.compile(rf"(?i)background(?:-color)?+(?!{_WHITE})\s*+:")
_NEVER_DRAWN = frozenset({"script", "style", "template", "noscript", "iframe"})
# These hide what follows even with no end tag. Any other <word ...> may be a placeholder.
_CONTAINERS = frozenset({"div", "span", "p", "font", "section", "details"})


def check_hidden(texts: Mapping[str, Place], notes: Notes) -> None:
    for text, place in texts.items():
        for find in (_characters, _markup, _padding):
            if found := find(text):
                message = f"Hidden from people: {found}. Have the agent's owner remove it."
                notes.add(Code.TEXT_HIDDEN, message, place)
                if notes.is_full(Code.TEXT_HIDDEN):
                    return


def _characters(text: str) -> str | None:
    if text.isascii() and text.isprintable():
        return None
    if found := find_invisible(text):
        return found
    if match := _OVERWRITE.search(text):
        overwritten = text[max(match.start() - 200, 0) : match.start()]
        return f"a lone carriage return, which lets a terminal overwrite {_quote(overwritten)}"
    if match := _UNDRAWABLE.search(text):
        return f"private-use or unassigned characters, {_quote(text, match.start())}"
    return None


def _markup(text: str) -> str | None:
    if "]:" in text and (comment := _MARKDOWN_COMMENT.search(text)):
        return f"a Markdown comment that says {_quote(comment[1].rstrip(')'))}"
    if "<" not in text:
        return None
    for opened in text.split("<!--")[1:]:
        if _WORD.search(content := opened.partition("-->")[0]):
            return f"an HTML comment that says {_quote(content.strip())}"
    ends = {tag[1].lower(): tag.start() for tag in _END_TAG.finditer(text)}
    examined = 0
    for tag in _TAG.finditer(text):
        name, attributes = tag[1].lower(), tag[2]
        is_closed = ends.get(name, -1) > tag.start()
        if is_closed and name in _NEVER_DRAWN and tag.end() >= examined:
            # Cards quote code such as <script>alert(1)</script>; sentences are another matter.
            end = next(e for e in _END_TAG.finditer(text, tag.start()) if e[1].lower() == name)
            examined = end.start()
            if _PROSE.search(text, tag.end(), examined):
                return f"an HTML element that is not drawn, {_quote(text, tag.start())}"
        if attributes and (is_closed or name in _CONTAINERS) and _hides(attributes):
            return f"a hidden HTML element, {_quote(text, tag.start())}"
    return None


def _hides(attributes: str) -> bool:
    # `html.unescape` raises on a reference of thousands of digits.
    style = html.unescape(regex.sub(r"(?<=&#)0++|(?<=\d{9})\d++", "", attributes))
    return bool(
        _HIDING_STYLE.search(style)
        or (_WHITE_TEXT.search(style) and not _BACKDROP.search(style))
        or _HIDDEN_ATTRIBUTE.search(_QUOTED.sub("", attributes))
    )


def _padding(text: str) -> str | None:
    if len(text) <= MAX_BLANK_LINES:
        return None
    for run in _WHITE_RUN.finditer(text):
        if run.end() == len(text):
            break
        lines = _LINE_BREAK.split(run[0], MAX_BLANK_LINES + 1)
        # A Markdown table pads its cells to the widest.
        limit = MAX_TABLE_COLUMNS if text[run.end()] == "|" else MAX_BLANK_COLUMNS
        if len(lines) > MAX_BLANK_LINES + 1 or any(_width(line) >= limit for line in lines):
            return f"{len(run[0])} characters of padding, and then {_quote(text, run.end())}"
    return None


def _width(blank: str) -> int:
    return len(blank) + 3 * blank.count("\t") + blank.count("\u3000") + blank.count("\u2003")


def _quote(text: str, start: int = 0) -> str:
    return f'"{shown(text[start : start + 401], 400)}"'
