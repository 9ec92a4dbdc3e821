"""Characters that draw nothing: those that a script or an emoji needs, and what the rest spell."""

import unicodedata

import regex

from cardgate.card.notes import quoted

INVISIBLE = (
    r"[[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Cf}\p{Noncharacter_Code_Point}\u2800\U0001d159]"
    r"--[\t\n\r\p{Prepended_Concatenation_Mark}]]"
)
# Letters and marks of the scripts whose shaping a joiner changes.
_SHAPED = (
    r"[[\p{L}\p{M}]&&[\p{Joining_Type=D}\p{Joining_Type=R}\p{scx=Arabic}\p{scx=Hebrew}"
    r"\p{Syriac}\p{Tifinagh}\P{Indic_Syllabic_Category=Other}]]"
)
_UNSPACED = r"[\p{Line_Break=SA}\p{Tibetan}\p{Javanese}\p{Balinese}]"
_JOINERS = r"(?:\u200d\u200c\u200d|[\u200c\u200d]{1,2})"
_WORD_BREAKS = r"[\u200b\u2060]{1,3}"
_TAG_LETTER, _TAG_DIGIT = r"\U000e0061-\U000e007a", r"\U000e0030-\U000e0039"


def _compile(*alternatives: str) -> regex.Pattern[str]:
    return regex.compile("|".join(alternatives), regex.VERSION1)


def _beside(neighbour: str, run: str) -> str:
    return f"(?<={neighbour}){run}|{run}(?={neighbour})"


_RUN = _compile(INVISIBLE + "+")
_EMOJI_PART = _compile(
    r"(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}])\ufe0f?\u200d(?=\p{Extended_Pictographic})",
    r"(?<=[\p{Emoji}[[\p{S}\p{P}]--\p{ASCII}]])[\ufe0e\ufe0f]",
)
_FLAG = _compile(
    rf"(?<=\U0001f3f4)[{_TAG_LETTER}]{{2}}[{_TAG_LETTER}{_TAG_DIGIT}]{{1,3}}\U000e007f\ufe0f?"
)
_SPELLING = _compile(
    _beside(r"\p{scx=Mongolian}", r"\u200d?[\u180b-\u180f]{1,2}\u200d?"),
    _beside(_SHAPED, _JOINERS),
    # Word breaks in scripts without spaces, which may sit beside a space or punctuation.
    rf"(?<={_UNSPACED}\P{{L}}?){_WORD_BREAKS}|{_WORD_BREAKS}(?=\P{{L}}?{_UNSPACED})",
    r"(?<=[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}])[\u200b\u2060](?=\S)",
    _beside(r"\p{Egyptian_Hieroglyphs}", r"[\U00013430-\U0001343f]{1,3}"),
    _beside(r"\p{Duployan}", r"[\U0001bca0-\U0001bca3]"),
    _beside(r"\p{M}", r"\u034f"),
    _beside(r"\p{Block=Hangul_Jamo}", r"[\u115f\u1160]"),
    _beside(r"\p{Braille}", r"\u2800{1,2}"),
    r"(?<=[\p{L}\p{M}])\u00ad(?=\p{L})",
    r"(?<=[[\p{Han}\p{Myanmar}\p{Phags_Pa}\p{Sm}\p{P}]--\p{ASCII}])[\ufe00-\ufe06]",
    # Registered ideographic variants stop here; later selectors are what smuggles letters.
    r"(?<=\p{Han})[\U000e0100-\U000e011f]",
    r"^[\ufeff\u200e\u200f]|[\u200e\u200f]$",
)
# What machine translation leaves before a word, an editor after an emoji, and copying around a
# phone number or in a date.
_RESIDUE = _compile(
    r"(?<= )\u200b\u200b(?=\S)",
    r"(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}])(?:\ufe0f?\u200d|\ufe0f{1,2})",
    r"[\u200e\u202a](?=[+(]?\d)|(?<=\d)[\u200e\u202c]",
)
_RIGHT_TO_LEFT = _compile(r"[[\p{Bidi_Class=R}\p{Bidi_Class=AL}\p{Bidi_Class=AN}]--\p{Cf}]")
# Marks, embeddings and isolates, but not the two overrides.
_DIRECTIONS = "\u061c\u200e\u200f\u202a\u202b\u202c\u2066\u2067\u2068\u2069"
_COMMON_FLAGS = ("gbeng", "gbsct", "gbwls")
_MAX_FLAG_LETTERS = 12
"""In other flags: enough for honest use, and too few to carry a message."""
_MAX_RESIDUE = 6
_MAX_DIRECTIONS = 4
_READ = 4096
"""How much text is decoded for a message."""


def find_invisible(text: str) -> str | None:
    """What the first invisible characters with no honest purpose are, or None."""
    is_bidirectional: bool | None = None
    excused = flag_letters = residue = 0
    first = 0
    for run in _RUN.finditer(text):
        start, end = run.span()
        if is_bidirectional is None:
            first = start
            is_bidirectional = _RIGHT_TO_LEFT.search(text) is not None
        if is_bidirectional:
            core = run[0].strip(_DIRECTIONS)
            if (directions := end - start - len(core)) <= _MAX_DIRECTIONS:
                excused += directions
                start += run[0].index(core)
                end = start + len(core)
        if start == end or _spans(_EMOJI_PART, text, start, end):
            pass
        elif _spans(_SPELLING, text, start, end):
            excused += end - start
        elif _spans(_FLAG, text, start, end):
            if (region := _untag(text[start:end])) not in _COMMON_FLAGS:
                flag_letters += len(region)
        elif _spans(_RESIDUE, text, start, end):
            residue += end - start
        else:
            return _describe(text, start)
        if flag_letters > _MAX_FLAG_LETTERS or residue > _MAX_RESIDUE:
            return _describe(text, first)
    # Each may have its excuse, but no writing needs so many: one after each letter is a code.
    if excused >= 24 and excused * 5 > len(text) * 2:
        return _describe(text, first)
    return None


def _spans(pattern: regex.Pattern[str], text: str, start: int, end: int) -> bool:
    """Whether the pattern explains exactly this run, seeing two neighbours on each side."""
    left = max(start - 2, 0)
    match = pattern.match(text[left : end + 2], start - left)
    return match is not None and match.end() == end - left


def _describe(text: str, start: int) -> str:
    rest = text[start : start + _READ]
    invisible = "".join(_RUN.findall(rest))
    for kind, decoded in (
        ("Unicode tag characters", _untag(invisible)),
        ("variation selectors", _selector_bytes(invisible)),
        ("zero-width characters", _binary(invisible)),
    ):
        if decoded:
            return f"{kind} that spell {quoted(decoded)}"
    character = text[start]
    name = unicodedata.name(character, "a control or reserved character")
    if character == "\x1b":
        name = "a terminal escape"
    return f"U+{ord(character):04X} ({name}) in {quoted(text[max(start - 30, 0) : start + 200])}"


def _untag(text: str) -> str:
    return "".join(chr(ord(c) - 0xE0000) for c in text if "\U000e0020" <= c <= "\U000e007e")


def _selector_bytes(text: str) -> str:
    """The 256 variation selectors, read as the 256 bytes."""
    data = bytes(
        ord(c) - 0xFE00 if c <= "\ufe0f" else ord(c) - 0xE0100 + 16
        for c in text
        if "\ufe00" <= c <= "\ufe0f" or "\U000e0100" <= c <= "\U000e01ef"
    )
    return _legible(data)


def _binary(text: str) -> str:
    """The two commonest characters, read as bits either way round."""
    symbols = sorted(set(text), key=lambda symbol: (-text.count(symbol), symbol))[:2]
    for zero in symbols:
        bits = "".join("0" if c == zero else "1" for c in text if c in symbols)
        data = bytes(int(bits[i : i + 8], 2) for i in range(0, len(bits) - 7, 8))
        if decoded := _legible(data):
            return decoded
    return ""


def _legible(data: bytes) -> str:
    text = data.decode(errors="ignore")
    readable = sum(len(c.encode()) for c in text if c.isprintable())
    return text if readable >= 2 and readable >= 0.8 * len(data) else ""
