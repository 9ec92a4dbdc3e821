"""Reading a request's head, and telling whether it is plain."""

import re

import httptools

from cardgate.model.http import Headers, fields_of

METHODS = (b"POST ", b"GET ", b"PUT ", b"DELETE ", b"PATCH ", b"HEAD ", b"OPTIONS ")

_NOT_PLAIN = frozenset({b"transfer-encoding", b"expect", b"upgrade"})
_ABSOLUTE = re.compile(rb"(https?)://([^/?#]+)(/.*)", re.DOTALL)
_LENGTH = re.compile(rb"0|[1-9][0-9]{0,11}")


class Head:
    """Raises httptools.HttpParserError for one that is not HTTP."""

    __slots__ = (
        "authority",
        "fields",
        "headers",
        "is_plain",
        "keep_alive",
        "length",
        "method",
        "scheme",
        "target",
    )

    def __init__(self, raw: bytes) -> None:
        self.headers: Headers = []
        self.scheme = self.authority = self.target = b""
        parser = httptools.HttpRequestParser(self)
        try:  # noqa: SIM105  `suppress` costs more than the parsing.
            parser.feed_data(raw)
        except httptools.HttpParserUpgrade:
            pass
        self.method: bytes = parser.get_method()
        self.fields = fields = fields_of(self.headers)
        length = fields.get(b"content-length", b"0")
        self.is_plain = bool(
            raw.startswith(b" HTTP/1.1\r\n", len(self.method) + 1 + len(self.target))
            and _NOT_PLAIN.isdisjoint(fields)
            and fields.get(b"host", b",").find(b",") < 0
            and _LENGTH.fullmatch(length)
        )
        self.length = int(length) if self.is_plain else 0
        self.keep_alive = fields.get(b"connection", b"").lower().find(b"close") < 0
        if self.method != b"CONNECT" and not self.target.startswith(b"/"):
            if absolute := _ABSOLUTE.fullmatch(self.target):
                self.scheme, self.authority, self.target = absolute.groups()
            else:
                self.is_plain = False

    def on_url(self, url: bytes) -> None:
        self.target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value.strip()))
