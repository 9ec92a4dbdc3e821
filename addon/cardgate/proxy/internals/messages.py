"""Between mitmproxy's messages and the gate's."""

import re
import time
from collections.abc import Iterable
from typing import NamedTuple, Self

from mitmproxy import http
from mitmproxy.net.http.validate import validate_headers

from cardgate.gate import Forward, Reply
from cardgate.gate.headers import CREDENTIALS, without
from cardgate.model.http import Headers, Response, fields_of
from cardgate.proxy import http1
from cardgate.proxy.engine import Engine
from cardgate.proxy.internals.parts import Outgoing

_METHOD = re.compile(rb"[A-Za-z_-]+")
_TARGET = re.compile(rb"/[^\x00-\x20\x7f]*")
_LINE_BREAK = re.compile(rb"[\0\r\n]")
_NEVER_TRAILERS = CREDENTIALS | {  # RFC 9110 6.5.1
    *(b"host", b"a2a-version", b"proxy-authorization", b"x-http-method-override"),
    *(b"content-length", b"transfer-encoding", b"content-encoding", b"content-type"),
}


def fault_in(request: http.Request) -> str | None:
    """Why a server might frame or read this head otherwise than we do."""
    data = request.data
    try:
        validate_headers(request)
    except ValueError:
        return "a header's name, Content-Length or Transfer-Encoding is not valid"
    if request.headers.get("transfer-encoding", "chunked").lower() != "chunked":
        return "the only Transfer-Encoding that can be inspected is chunked"
    if _has_line_break(request.headers.fields):
        return "a header's value holds a line break"
    if data.method == b"CONNECT":
        return None
    is_asterisk = data.method == b"OPTIONS" and data.path == b"*"  # RFC 9112 3.2.4
    if not _METHOD.fullmatch(data.method) or not (is_asterisk or _TARGET.fullmatch(data.path)):
        return "the method or the path is not valid"
    # mitmproxy frames these two by their upper-case names, and servers do not.
    if data.method.upper() in (b"CONNECT", b"HEAD") and not data.method.isupper():
        return "methods are case-sensitive"
    return None


def _has_line_break(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    return _LINE_BREAK.search(b"".join([value for _, value in headers])) is not None


class Snapshot(NamedTuple):
    """A request's head at one moment. Addons may alter the request itself at any time."""

    method: bytes
    scheme: bytes
    authority: bytes
    target: bytes
    version: bytes
    headers: tuple[tuple[bytes, bytes], ...]

    @classmethod
    def of(cls, request: http.Request) -> Self:
        d = request.data
        return cls(d.method, d.scheme, d.authority, d.path, d.http_version, d.headers.fields)


def outgoing(
    engine: Engine, judged: Snapshot, forward: Forward, to_h2: bool, length: int | None
) -> Outgoing:
    """`length` is the body's, if all of it is here."""
    route, headers, target = forward.route, forward.headers, judged.target
    if not to_h2:
        if judged.version == b"HTTP/2.0":
            headers = _with_one_cookie(headers)
        target, headers = engine.addressed(route, target, _framed(headers, length))
    version = b"HTTP/1.0" if judged.version == b"HTTP/1.0" else b"HTTP/1.1"
    return Outgoing(judged.method, b"https" if route.tls else b"http", target, version, headers)


def _with_one_cookie(headers: Headers) -> Headers:
    cookies = [value for name, value in headers if name.lower() == b"cookie"]
    if len(cookies) > 1:  # RFC 9113 8.2.3
        headers = [*without(headers, (b"cookie",)), (b"cookie", b"; ".join(cookies))]
    return headers


def _framed(headers: Headers, length: int | None) -> Headers:
    """mitmproxy sends HTTP/2's bodies unframed, and the server runs them as further requests."""
    fields = fields_of(headers)
    if b"content-length" in fields or b"transfer-encoding" in fields or length == 0:
        return headers
    if length is None:
        return [*headers, (b"transfer-encoding", b"chunked")]
    return [*headers, (b"content-length", b"%d" % length)]


def request_trailers(trailers: Headers, forward: Forward) -> Headers:
    """Some servers merge trailers into the headers, on which the verdict rests."""
    if not trailers or type(forward.reply) is not Reply or _has_line_break(trailers):
        return []
    return without(trailers, _NEVER_TRAILERS)


def local(response: Response, h2: bool) -> http.Response:
    """A response that the proxy gives whole."""
    now = time.time()
    headers = http.Headers(response.headers if h2 else http1.with_length(response))
    status, reason = response.status, http1.reason(response.status)
    return http.Response(b"HTTP/1.1", status, reason, headers, response.body, None, now, now)
