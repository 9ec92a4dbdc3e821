"""What parsing lets by in the values that it skips: bad UTF-8, and depth."""

import codecs
from collections.abc import Iterator
from itertools import accumulate

from cardgate.call.limits import MAX_DEPTH
from cardgate.call.record import Ambiguous

TOO_DEEP = f"The body is nested more than {MAX_DEPTH} deep."
STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
"""Turns brackets into changes of depth, as signed bytes."""

_WINDOW = 64 * 1024
_NOT_MARKS = bytes(range(256)).translate(None, b'"[]{}')
_ROUNDS = 8


def check_text(text: bytes) -> None:
    """For JSON that has been parsed strictly. Raises Ambiguous."""
    if not text.isascii():
        try:
            at = 0
            while at < len(text):  # A window at a time, so that no copy of the whole is made.
                end = at + _WINDOW
                at += codecs.utf_8_decode(text[at:end], "strict", end >= len(text))[1]
        except UnicodeDecodeError:
            raise Ambiguous("The body is not valid UTF-8.") from None
    if len(text) > 2 * MAX_DEPTH and _has_many_brackets(text) and _is_too_deep(text):
        raise Ambiguous(TOO_DEEP)


def _has_many_brackets(text: bytes) -> bool:
    # `find` runs at memory speed and `count` does not, so count only if there are more than a few.
    total = 0
    for bracket in b"[{":
        at = -1
        for _ in range(16):
            at = text.find(bracket, at + 1)
            if at < 0:
                break
            total += 1
        else:
            total += text.count(bracket, at + 1, text.rfind(bracket) + 1)
    return total > MAX_DEPTH


def _is_too_deep(text: bytes) -> bool:
    depth = 0
    for steps in _steps(text):
        # Each round strips the innermost level, which usually leaves too little to matter.
        outer = steps
        for _ in range(_ROUNDS):
            outer = outer.replace(b"\x01\xff", b"")
        opened = outer.count(1)
        may_be = depth + opened + _ROUNDS > MAX_DEPTH
        if may_be and max(accumulate(memoryview(steps).cast("b"), initial=depth)) > MAX_DEPTH:
            return True
        depth += 2 * opened - len(outer)
    return False


def _steps(text: bytes) -> Iterator[bytes]:
    """The brackets outside strings, a window at a time."""
    in_string = escaped = False
    for at in range(0, len(text), _WINDOW):
        window = text[at + escaped : at + _WINDOW]
        if b"\\" in window:
            window = window.replace(b"\\\\", b"").replace(b'\\"', b"")
        escaped = window.endswith(b"\\")
        parts = window.translate(STEPS, _NOT_MARKS).replace(b'""', b"").split(b'"')
        yield b"".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
