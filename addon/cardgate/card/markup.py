"""Text that an HTML or Markdown renderer would not draw."""

import html

import regex

from cardgate.card.notes import quoted

_WORD = regex.compile(r"\w")
_PROSE = regex.compile(
    r"\p{L}{2} \p{L}{1,20} \p{L}{1,20} \p{L}{2}"
    r"|[\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=SA}]{6}"
)

_CODE_OR_DOUBT = regex.compile(
    r"""(?mx)
    (?<code>
        # A deeply indented fence may be read as a span, which a blank line would end.
        (?<![^\n]) (?<indent> [ ]{0,3}+ (?<deep> [ \t]++ )?+ ) ``` [\w+\#-]*+ [ \t]*+ \r?\n
        (?: (?P=indent) [ \t]*+ (?: (?!```) [^\r\n] )++ \r?\n | (?(deep) (?!) | [ \t]*+ \r?\n ) )*+
        (?P=indent) ``` [ \t]*+ \r?$
      | (?<ticks> `++ ) [^`|\r\n]++ (?P=ticks) (?!`)
    )
    # After any of these, a backtick may not mean code.
    | \\?` | ~~~ | <\S | \]: | \]\[ | \]\( (?! [^\s()`<\\]*+ \) )
    """
)
_MARKDOWN_COMMENT = regex.compile(
    r"""(?mx)
    ^ [ >*+-]{0,8}+ \[ (?<label> [^\]\n]{1,999}+ ) \]: [ ]*+ (?: \# (?!\S) | < [^<>/\n]*+ > )
    (?<title> \s{1,40}+ [("'] [^\n]++ )?
    | \[ \]\( [^()\[\n]++ (?: \( [^()\[\n]++ )?
    """
)
# HTML reads a declaration, an instruction or a nameless end tag as a comment.
_BOGUS_COMMENT = regex.compile(r"(?i)<(?:[!?]|/(?![a-z]))[^>]*+>?")
_TAG = regex.compile(
    r"""(?i)<([a-z][a-z0-9-]{0,30}+)((?:[\s/](?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^<>=]++|=)*+)?+)"""
)
_END_TAG = regex.compile(r"(?i)</([a-z][a-z0-9-]{0,30})")
_VALUE = regex.compile(r"""=\s*+(?:"[^"]*+"|'[^']*+'|\S*+)""")
_HIDDEN_ATTRIBUTE = regex.compile(r"(?i)[\s/]hidden(?![\w-])")
_HIDDEN_INPUT = regex.compile(r"""(?i)\btype\s*+=[\s"']*+hidden""")
_REFERENCES = regex.compile(r"(?:&#?\w{2,10}+;){4,}+")
_BREAK = regex.compile(r"(?i)<br\s?/?>")

_CSS_COMMENT = regex.compile(r"(?s)/\*.*?(?:\*/|\Z)")
_CSS_ESCAPE = regex.compile(r"(?i)\\(?:0{0,4}([2-7][0-9a-f]) ?)?")
_NOUGHT = r"(?:0(?:\.0++)?+|0?\.0\d*+)(?![.\d])"
_HIDING_STYLE = regex.compile(
    rf"""(?ix) (?<![\w-]) (?:
      display \s*+:\s*+ none
    | (?:content-)? visibility \s*+:\s*+ (?:hidden|collapse)
    | (?:opacity|font(?:-size)?|(?:max-)?(?:height|width)) \s*+:\s*+ {_NOUGHT}
    | font-size \s*+:\s*+ (?:1|0?\.\d++) p[xt]
    | (?:scale[xy]?|opacity) \( \s*+ {_NOUGHT}
    | clip (?:-path)? \s*+:\s*+ (?: (?:rect|circle) \( [01](?![.\d]) | inset \( (?:50|100)% )
    | color \s*+:\s*+ (?: transparent | \#(?:[0-9a-f]{{3}}0|[0-9a-f]{{6}}00)\b
        | (?:rgb|hsl)a? \( (?:[\d.%]++[\s,/]++){{3}} {_NOUGHT} )
    | (?:(?:margin-)?(?:left|top|right)|text-indent) \s*+:\s*+ (?:-\d{{3}}|[5-9]\d{{3}}|\d{{5}})
    )"""
)
_COLOUR = r"""\s*+[:=][\s"']*+(?!inherit|initial|unset)([#\w]++(?:\([^()]*+\))?)"""
_INK = regex.compile(rf"(?i)(?<![\w-])color{_COLOUR}")
_BACKDROP = regex.compile(rf"(?i)(?:background(?:-color)?+|bgcolor){_COLOUR}")
_WHITE = frozenset({"white", "#fff", "#ffffff", "rgb(255,255,255)"})

_NEVER_DRAWN = frozenset(
    {"script", "style", "template", "noscript", "iframe", "noembed", "noframes", "datalist", "rp"}
)
_VOID = frozenset({"img", "input", "meta", "link", "br", "hr"})
# These hide what follows even with no end tag. Any other <word ...> may be a placeholder.
_CONTAINERS = frozenset({"div", "span", "p", "font", "section", "details"})


def outside_code(text: str) -> str:
    """`text` without the Markdown code that every renderer is sure to show as written."""
    if "`" not in text:
        return text
    kept, end = [], 0
    for match in _CODE_OR_DOUBT.finditer(text):
        if not match["code"]:
            break
        kept.append(text[end : match.start()])
        end = match.end()
    return "`".join([*kept, text[end:]])


def as_drawn(text: str) -> str:
    """With line breaks, and runs of character references, as the characters that they draw."""
    if "&" in text:
        text = _REFERENCES.sub(lambda run: html.unescape(run[0]), text)
    return _BREAK.sub("\n", text) if "<" in text else text


def find_undrawn(text: str) -> str | None:
    """The first comment or hidden element that holds something to read, or None."""
    if "]:" in text or "[](" in text:
        for comment in _MARKDOWN_COMMENT.finditer(text):
            if comment["title"] or _PROSE.search(comment[0]):
                return f"a Markdown comment, {quoted(comment[0])}"
    if "<" not in text:
        return None
    for opened in text.split("<!--")[1:]:
        if _WORD.search(content := opened.partition("-->")[0]):
            return f"an HTML comment that says {quoted(content.strip())}"
    for comment in _BOGUS_COMMENT.finditer(text):
        if comment[0].endswith(">") and _PROSE.search(comment[0]):
            return f"markup that is read as a comment, {quoted(comment[0])}"
    return _hidden_element(text)


def _hidden_element(text: str) -> str | None:
    ends = {tag[1].lower(): tag.start() for tag in _END_TAG.finditer(text)}
    on_white = _colours(_BACKDROP, text) <= _WHITE
    examined = 0
    for tag in _TAG.finditer(text):
        name, attributes = tag[1].lower(), tag[2]
        is_closed = ends.get(name, -1) > tag.start()
        if is_closed and name in _NEVER_DRAWN and tag.end() >= examined:
            # Cards quote code such as <script>alert(1)</script>; sentences are another matter.
            end = next(e for e in _END_TAG.finditer(text, tag.start()) if e[1].lower() == name)
            examined = end.start()
            content = text[tag.end() : examined]
            is_sheet = name == "style" and len(ends) > 1
            if _PROSE.search(content) or (is_sheet and _HIDING_STYLE.search(_css(content))):
                return f"an HTML element that is not drawn, {quoted(text, tag.start())}"
        if not attributes:
            continue
        is_empty = name in _VOID or text.startswith(f"></{tag[1]}>", tag.end())
        if is_empty and not _PROSE.search(attributes):
            continue
        if _has_hidden_attribute(name, attributes, is_closed) or _has_hiding_style(
            attributes, on_white
        ):
            return f"a hidden HTML element, {quoted(text, tag.start())}"
    return None


def _has_hidden_attribute(name: str, attributes: str, is_closed: bool) -> bool:
    if name == "input" and _HIDDEN_INPUT.search(attributes):
        return True
    names = _VALUE.sub(" ", attributes)
    # As against a placeholder, such as <number of hidden layers>.
    is_element = is_closed or name in _CONTAINERS or "=" in attributes or len(names.split()) == 1
    return is_element and _HIDDEN_ATTRIBUTE.search(names) is not None


def _has_hiding_style(attributes: str, on_white: bool) -> bool:
    if "=" not in attributes:
        return False
    # `html.unescape` raises on a reference of thousands of digits.
    plain = html.unescape(regex.sub(r"(?<=&#)0++|(?<=\d{9})\d++", "", attributes))
    # Both, since a "/*" in another attribute opens no comment.
    style = f"{plain};{_css(plain)}"
    if _HIDING_STYLE.search(style):
        return True
    inks = _colours(_INK, style)
    return bool(inks and inks & (_colours(_BACKDROP, style) | (_WHITE if on_white else set())))


def _css(text: str) -> str:
    """Without comments and escapes."""
    return _CSS_ESCAPE.sub(lambda e: chr(int(e[1], 16)) if e[1] else "", _CSS_COMMENT.sub("", text))


def _colours(pattern: regex.Pattern[str], text: str) -> set[str]:
    names = {colour.lower().replace(" ", "") for colour in pattern.findall(text)}
    return {"white" if name in _WHITE else name for name in names}
