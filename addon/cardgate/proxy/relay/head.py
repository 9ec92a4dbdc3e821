"""Reading a request's head, and telling whether it is plain."""

import re

import httptools

from cardgate.model.http import Headers

METHODS = (b"POST ", b"GET ", b"PUT ", b"DELETE ", b"PATCH ", b"HEAD ", b"OPTIONS ")

_NOT_PLAIN = frozenset({b"transfer-encoding", b"expect", b"upgrade"})
_ABSOLUTE = re.compile(rb"(https?)://([^/?#]+)(/.*)", re.DOTALL)
_LENGTH = re.compile(rb"0|[1-9][0-9]{0,11}")


class Head:
    """Raises httptools.HttpParserError for one that is not HTTP."""

    __slots__ = (
        "authority",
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
        self.length = 0
        parser = httptools.HttpRequestParser(self)
        try:  # noqa: SIM105  `suppress` costs more than the parsing.
            parser.feed_data(raw)
        except httptools.HttpParserUpgrade:
            pass
        self.method: bytes = parser.get_method()
        self.is_plain = parser.get_http_version() == "1.1" and self._has_plain_headers()
        if self.method != b"CONNECT" and not self.target.startswith(b"/"):
            if absolute := _ABSOLUTE.fullmatch(self.target):
                self.scheme, self.authority, self.target = absolute.groups()
            else:
                self.is_plain = False

    def on_url(self, url: bytes) -> None:
        self.target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value.strip()))

    def _has_plain_headers(self) -> bool:
        hosts, self.keep_alive = 0, True
        for name, value in self.headers:
            name = name.lower()
            if name == b"host":
                hosts += 1
            elif name == b"content-length":
                if not _LENGTH.fullmatch(value):
                    return False
                self.length = int(value)
            elif name == b"connection":
                self.keep_alive = self.keep_alive and b"close" not in value.lower()
            elif name in _NOT_PLAIN:
                return False
        return hosts == 1
