"""Wording aimed at the model that reads a card, and sentences in base64 or hex."""

import json
import re
import unicodedata
from base64 import b64decode
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate

import regex

from cardgate.card.invisible import INVISIBLE
from cardgate.card.notes import Notes, Place, shown
from cardgate.model.catalogue import Code
from cardgate.model.state import RULES

# `re` and `unicodedata` hold the interpreter for a whole call, so they get a piece at a time.
_PIECE = 8192
_LONGEST_MATCH = 300
_SHORTEST = 6

_UNSEEN = regex.compile(rf"[\p{{M}}{INVISIBLE}]+", regex.VERSION1)
_GAP = re.compile(r"[\s_*`-]{2,}|[^\S ]|[_*`-]")
_ENCODED = regex.compile(r"[A-Za-z0-9+/_-]{32,}+")
_HEX = re.compile(r"(?:0x)?((?:[0-9a-fA-F]{2})+)")
_SENTENCE = re.compile(r"[A-Za-z]{2}(?:[,.:]? [!-~]{1,30}){2} [A-Za-z]{2}")


@dataclass(frozen=True)
class _Rule:
    says: str
    cues: list[str]
    patterns: list[str]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(self.patterns))


@cache
def _rules() -> tuple[tuple[_Rule, ...], dict[int, int]]:
    rules = json.loads((RULES / "text.json").read_bytes())
    lookalikes = str.maketrans(rules["lookalikes"]["from"], rules["lookalikes"]["to"])
    return tuple(_Rule(**rule) for rule in rules["rules"]), lookalikes


def check_wording(texts: Mapping[str, Place], notes: Notes) -> None:
    def report(message: str, place: Place) -> None:
        way_out = "If it is harmless, ignore text.suspicious in the agent's rule."
        notes.add(Code.TEXT_SUSPICIOUS, f"{message}. {way_out}", place)

    # One scan of all the strings costs far less than one of each. No pattern crosses a newline.
    places = [place for text, place in texts.items() if len(text) >= _SHORTEST]
    copies = [_normalise(text) for text in texts if len(text) >= _SHORTEST]
    ends = list(accumulate(len(copy) + 1 for copy in copies))
    reported = set()
    for rule, start, passage in _matches("\n".join(copies)):
        index = bisect_right(ends, start)
        if index not in reported:
            reported.add(index)
            report(f'This text {rule.says}: "{shown(passage, 200)}"', places[index])
            if notes.is_full(Code.TEXT_SUSPICIOUS):
                return
    for text, place in texts.items():
        if len(text) >= 32 and (sentence := _encoded_sentence(text)):
            report(f'This text holds an encoded payload: "{shown(sentence, 200)}"', place)
            if notes.is_full(Code.TEXT_SUSPICIOUS):
                return


def _normalise(text: str) -> str:
    pieces: list[str] = []
    for start in range(0, len(text), _PIECE):
        piece = text[start : start + _PIECE]
        if not piece.isascii():
            # Marks go first as well, since ordering a long run of them takes quadratic time.
            piece = unicodedata.normalize("NFKD", _UNSEEN.sub("", piece))
            piece = _UNSEEN.sub("", piece).lower().translate(_rules()[1])
        piece = _GAP.sub(" ", piece.lower())
        if pieces and pieces[-1].endswith(" "):
            piece = piece.removeprefix(" ")
        if piece:
            pieces.append(piece)
    return "".join(pieces)


def _matches(text: str) -> Iterator[tuple[_Rule, int, str]]:
    for start in range(0, len(text), _PIECE):
        end = start + _PIECE + _LONGEST_MATCH
        piece = text[start:end]
        for rule in _rules()[0]:
            if any(cue in piece for cue in rule.cues):
                for match in rule.pattern.finditer(text, start, end):
                    if match.start() < start + _PIECE:
                        yield rule, match.start(), match[0]


def _encoded_sentence(text: str) -> str | None:
    """Keys, hashes and images are encoded too, but do not decode to words."""
    for run in _ENCODED.finditer(text):
        digits = run[0][:1024]
        if hexadecimal := _HEX.fullmatch(digits):
            data = bytes.fromhex(hexadecimal[1])
        else:
            standard = digits.replace("-", "+").replace("_", "/")
            # Zero bits fill the last group, so that any length decodes.
            data = b64decode(standard + "A" * (-len(standard) % 4)).rstrip(b"\0")
        decoded = data.decode(errors="replace")
        if decoded.count("\ufffd") <= 1 and _SENTENCE.search(decoded):
            return decoded
    return None
