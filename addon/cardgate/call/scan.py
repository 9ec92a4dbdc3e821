"""Finding A2A methods in text that is JSON only to a lenient parser, a piece at a time.

The grammar is the union of what servers take: Gson's comments, single quotes, bare words and
other separators; Go's keys in any case, and its disregard of whatever follows the first value.
Regular expressions consume whole runs of tokens, so Python takes a step only at a `method` key.
"""

import re
from itertools import accumulate

from cardgate.call.operations import RPC_METHODS
from cardgate.call.text import STEPS

_WINDOW = 32 * 1024
_LONGEST_NAME = 2 + len(r"\u0000") * max(map(len, RPC_METHODS))

_SPACE = r" \t\r\n\f"
_BREAK = _SPACE + r"/\\;#={}\[\]:,"
# The first form is several times faster, and holds unless a quote follows two backslashes.
_STRING = (
    r'"[^"]*+(?:(?<=[^\\]\\)"[^"]*+)*+(?<!\\)"'
    r'|"(?=[^"]*+")(?:[^"\\]++|\\.)*+"'
    r"|'(?:[^'\\]++|\\.)*+'"
)
_BARE = rf"""[^{_BREAK}"'][^{_BREAK}]*+"""
_WORD = rf"(?:{_STRING}|{_BARE}(?=.))"
_COMMENT = r"/\*.*?\*/|(?:#|//)[^\r\n]*+[\r\n]"
_EQUALS = r"=(?:>|(?=.))"

_METHOD = "".join(rf"(?:{c}|\\u00(?:{ord(c):x}|{ord(c.upper()):x}))" for c in "method")
_NAMES = "|".join(map(re.escape, RPC_METHODS))
_HARMLESS = rf'[{_SPACE}]*+(?:[,\]}}]|:[{_SPACE}]*+"(?!(?:{_NAMES})")[^"\\]*+")'
_KEY = rf"""(?i:"{_METHOD}"|'{_METHOD}'|method(?=[{_BREAK}]))(?!{_HARMLESS})"""


def _compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode(), re.DOTALL)


_LEAD_IN = _compiled(rf"(?:[{_SPACE}]++|\xef\xbb\xbf|\)\]\}}'|{_COMMENT})*+")
_LEAD_IN_CUT = _compiled(r"#|/[/*]|(?:/|\xef\xbb?|\)(?:\]\}?)?)?\Z")
_TO_KEY = _compiled(
    rf"(?:[{_SPACE}{{}}\[\]:,;]++|(?!{_KEY}){_WORD}|{_COMMENT}|{_EQUALS}|/(?=[^/*]))*+"
)
_TO_VALUE = _compiled(rf"(?:[{_SPACE}:\[]++|{_COMMENT}|{_EQUALS})*+")
_NOT_BRACKETS = _compiled(rf"(?:[{_SPACE}:,;]++|{_STRING}|{_BARE}|{_COMMENT}|=>?|/)++")
_ONE_WORD = _compiled(_WORD)
_PUNCTUATION = _compiled(r"[{}\],;\\]|/[^/*]")
_ESCAPE = _compiled(r"\\(?:u00([0-7][0-9a-fA-F])|(.))")


class Scanner:
    """Reads the first value of UTF-8 text. The result does not depend on how it is cut up."""

    def __init__(self) -> None:
        self.methods: list[str] = []
        """The A2A methods named by the top-level object, or by objects in a top-level array."""
        self.opener = b""
        self.done = False
        self._depth = 0
        self._after_key = False
        self._carry = b""

    def feed(self, text: bytes) -> None:
        for at in range(0, len(text), _WINDOW):
            if self.done:
                return
            self._scan(self._carry + text[at : at + _WINDOW])

    def close(self) -> None:
        self.feed(b"\n")
        self.done = True

    def _scan(self, text: bytes) -> None:
        at = 0
        if not self.opener:
            at = _end(_LEAD_IN, text, 0)
            if text[at : at + 1] not in (b"{", b"["):
                self.done = not _LEAD_IN_CUT.match(text, at)
                self._carry = _stub(text[at:])
                return
            self.opener, self._depth = text[at : at + 1], 1
            at += 1
        elif text.startswith(b'"') and text.find(b'"', 1) < 0:
            self._carry = _stub(text)
            return

        while True:
            start, at = at, _end(_TO_VALUE if self._after_key else _TO_KEY, text, at)
            if at > start:
                self._descend(_NOT_BRACKETS.sub(b"", text[start:at]))
                if self.done:
                    return
            word = _ONE_WORD.match(text, at)
            if self._after_key and (word or _PUNCTUATION.match(text, at)):
                self._after_key = False
                if word:
                    self._note(word[0])
            elif word:
                self._after_key = self._depth == (1 if self.opener == b"{" else 2)
                at = word.end()
            else:
                # No parser takes a backslash outside a string.
                self.done = text.startswith(b"\\", at)
                self._carry = _stub(text[at:])
                return

    def _descend(self, brackets: bytes) -> None:
        steps = brackets.translate(STEPS)
        closed = steps.count(0xFF)
        if closed >= self._depth:
            self.done = 0 in accumulate(memoryview(steps).cast("b"), initial=self._depth)
        self._depth += len(steps) - 2 * closed

    def _note(self, word: bytes) -> None:
        if len(word) <= _LONGEST_NAME:
            if word.startswith((b'"', b"'")):
                word = _ESCAPE.sub(_unescaped, word[1:-1])
            name = word.decode("latin-1")
            if name in RPC_METHODS and name not in self.methods:
                self.methods.append(name)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if escape[1]:
        return bytes.fromhex(escape[1].decode())
    return b"/" if escape[2] == b"/" else b"?"


def _end(run: re.Pattern[bytes], text: bytes, at: int) -> int:
    match = run.match(text, at)
    assert match is not None, "a run may be empty"
    return match.end()


def _stub(token: bytes) -> bytes:
    """An unfinished token or, if it is too long for a name, a short one that ends alike."""
    if len(token) <= _LONGEST_NAME:
        return token
    if token.startswith((b'"', b"'")):
        backslashes = len(token) - len(token.rstrip(b"\\"))
        return token[:1] + b"?" + b"\\" * (backslashes % 2)
    if token.startswith(b"/*"):
        return b"/*" + token[-1:]
    return b"#" if token.startswith((b"#", b"//")) else b"?"
