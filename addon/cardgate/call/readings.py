"""Every text that a server makes of a body: raw or inflated, in a sniffed or declared charset."""

import codecs
import json
import re
from base64 import b64decode
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from cardgate.call.inflate import Inflater, codings_of, salvage
from cardgate.call.limits import MAX_CACHED_KEY, MAX_INFLATION_AT_ONCE, TooLarge
from cardgate.call.scan import Scanner
from cardgate.model.http import Fields

_WINDOW = 64 * 1024

# Express takes any `utf-*` charset, and its decoder ignores punctuation in the name.
_DECLARED = {
    b"utf7": ("utf-7",),
    b"utf7imap": ("utf-7-imap",),
    b"utf16": ("utf-16-le", "utf-16-be"),
    b"utf32": ("utf-32-le", "utf-32-be"),
}
_NOT_UTF8 = re.compile(rb'charset(?!\s*+=\s*+"?utf-?8"?\s*+(?:[;,]|\Z))')
_NOT_ASCII = re.compile(
    rb'charset(?!\s*+=\s*+"?(?:utf-?8|(?:us-)?ascii|iso-8859-\d+|latin-?1|windows-125\d)\b)'
)


class Labels(NamedTuple):
    """What the headers claim about a body."""

    coding: bytes
    charsets: tuple[str, ...]
    """Declared charsets in which even ASCII reads differently."""
    utf8: bool
    ascii: bool
    """Whether the declared charset, if any, reads UTF-8 as UTF-8, and ASCII as ASCII."""


PLAIN = Labels(b"", (), True, True)


def labels_of(fields: Fields) -> Labels:
    kind, coding = fields.get(b"content-type", b""), fields.get(b"content-encoding", b"")
    if not coding and (kind == b"application/json" or b"charset" not in kind.lower()):
        return PLAIN
    return (_cached_labels if len(kind + coding) <= MAX_CACHED_KEY else _labels)(kind, coding)


def _labels(content_type: bytes, coding: bytes) -> Labels:
    kind = content_type.lower()
    declared = re.sub(rb"[^a-z0-9]", b"", kind.partition(b"charset")[2])
    labels = Labels(
        coding if codings_of(coding) else b"",
        tuple(name for label, names in _DECLARED.items() if label in declared for name in names),
        not _NOT_UTF8.search(kind),
        not _NOT_ASCII.search(kind),
    )
    return PLAIN if labels == PLAIN else labels


_cached_labels = lru_cache(256)(_labels)


class _Utf7:
    """UTF-7 as leniently as Express reads it. Python's codec is stricter, and buffers each run."""

    def __init__(self, shift: bytes, alphabet: bytes) -> None:
        self._run = re.compile(rb"\%b([A-Za-z0-9+%b]*+)(-?)" % (shift, alphabet))
        self._shift, self._carry = shift, b""

    def decode(self, data: bytes) -> str:
        data, self._carry = self._carry + data, b""
        return self._run.sub(self._decoded, data).decode(errors="replace")

    def _decoded(self, run: re.Match[bytes]) -> bytes:
        digits = run[1]
        if run.end() == len(run.string) and not run[2]:
            whole = max(len(digits) - 1, 0) // 8 * 8
            digits, self._carry = digits[:whole], self._shift + digits[whole:]
        elif not digits and run[2]:
            return self._shift
        units = b64decode(digits.replace(b",", b"/") + b"A" * (-len(digits) % 4))
        return units[: len(digits) * 6 // 16 * 2].decode("utf-16-be", "replace").encode()


class _Decoded(Scanner):
    """A scanner behind a charset."""

    def __init__(self, charset: str, errors: str) -> None:
        super().__init__()
        self._charset, self._errors = charset, errors
        self._decode: Callable[[bytes], str]
        if charset.startswith("utf-7"):
            self._decode = (_Utf7(b"+", b"/") if charset == "utf-7" else _Utf7(b"&", b"/,")).decode
        else:
            self._decode = codecs.getincrementaldecoder(charset)(errors).decode

    def feed(self, text: bytes) -> None:
        for at in range(0, len(text), _WINDOW):
            if self.done:
                return
            try:
                super().feed(self._decode(text[at : at + _WINDOW]).encode(errors="replace"))
            except UnicodeDecodeError as error:
                valid = error.object[: error.start].decode(self._charset, self._errors)
                super().feed(valid.encode(errors="replace"))
                self.done = True


class _Texts:
    """The readings of one stream of bytes. The first is UTF-8."""

    def __init__(self, charsets: tuple[str, ...]) -> None:
        self.scanners = [Scanner(), *(_Decoded(charset, "replace") for charset in charsets)]
        self._start: bytes | None = b""

    def feed(self, data: bytes) -> None:
        if self._start is not None:
            data = self._start + data
            if len(data) < 4:
                self._start = data
                return
            self._start = None
            # Python's servers sniff like this, and stop at the first bad byte.
            sniffed: str = json.detect_encoding(data[:4])
            if sniffed in ("utf-16", "utf-32"):
                sniffed += "-le" if data[0] == 0xFF else "-be"
            if not sniffed.startswith("utf-8"):
                self.scanners.append(_Decoded(sniffed, "surrogatepass"))
        for scanner in self.scanners:
            scanner.feed(data)

    @property
    def done(self) -> bool:
        return all(scanner.done for scanner in self.scanners)

    @property
    def methods(self) -> list[str]:
        return [method for scanner in self.scanners for method in scanner.methods]


class Survey(NamedTuple):
    methods: list[str]
    """The A2A methods that any reading names."""
    rival: bool
    """A reading other than the labelled one, as UTF-8, names a method or is an object."""


def survey(body: bytes, labels: Labels, limit: int) -> Survey:
    """Reads no further than each reading's first value. Raises TooLarge if that is undecided."""
    streams = [_Texts(labels.charsets)]
    streams[0].feed(body)
    if labels.coding:
        streams.insert(0, _Texts(labels.charsets))
        try:
            for piece in salvage(body, labels.coding, limit):
                streams[0].feed(piece)
                if streams[0].done:
                    break
        except TooLarge:
            if not streams[0].methods:
                raise
    scanners = [scanner for stream in streams for scanner in stream.scanners]
    for scanner in scanners:
        scanner.close()
    return Survey(
        [method for scanner in scanners for method in scanner.methods],
        any(scanner.methods or scanner.opener == b"{" for scanner in scanners[1:]),
    )


class Lookout:
    """Watches a body arrive, for the moment at which no reading can be a call."""

    def __init__(self, labels: Labels, limit: int) -> None:
        self._streams = [_Texts(labels.charsets)]
        self._inflater: Inflater | None = None
        self._gave_up = False
        if labels.coding:
            if len(codings_of(labels.coding)) > 1:
                # An outer coding can give any amount while the inner one gives nothing.
                limit = MAX_INFLATION_AT_ONCE
            try:
                self._inflater = Inflater(labels.coding, limit)
            except ValueError:
                return  # A coding that no server undoes leaves only the raw reading.
            self._streams.append(_Texts(labels.charsets))

    @property
    def methods(self) -> list[str]:
        """The A2A methods seen so far."""
        return [method for stream in self._streams for method in stream.methods]

    def clears(self, chunk: bytes) -> bool:
        if self._gave_up:
            return False
        self._streams[0].feed(chunk)
        if self._inflater and not self._streams[1].done:
            self._gave_up = not self._inflate(self._inflater, chunk, self._streams[1])
        if self.methods:
            self._gave_up = True
        return not self._gave_up and all(stream.done for stream in self._streams)

    @staticmethod
    def _inflate(inflater: Inflater, chunk: bytes, texts: _Texts) -> bool:
        size = 0
        try:
            for piece in inflater.feed(chunk):
                texts.feed(piece)
                size += len(piece)
                if texts.done or size > MAX_INFLATION_AT_ONCE:
                    return texts.done
        except (ValueError, TooLarge):
            return False
        return True
