"""What a codec makes of a connection's bytes, whichever version of HTTP they are."""

from collections.abc import Iterator
from typing import NamedTuple

from mitmproxy import http

from cardgate.model.http import Headers


class Head[M: http.Message](NamedTuple):
    message: M
    last: bool
    """No body follows. An `End` still does."""


class Interim(NamedTuple):
    """A 1xx response other than 101."""

    status: int
    headers: Headers


class End(NamedTuple):
    trailers: Headers


class Broken(NamedTuple):
    """The peer gave up on a stream, or sent what is not HTTP."""

    reason: str
    code: int | None = None
    """The HTTP/2 error with which to cut the client off. With none it is owed an answer."""


class Outgoing(NamedTuple):
    """A request's head as its server is to get it."""

    method: bytes
    scheme: bytes
    target: bytes
    version: bytes
    headers: Headers


type RequestPart = Head[http.Request] | bytes | End | Broken
type ResponsePart = Interim | Head[http.Response] | bytes | End | Broken
type Parts[P] = Iterator[tuple[int, P]]
"""Each with the number of its stream on the client's connection."""
