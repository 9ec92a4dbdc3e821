"""Between mitmproxy's messages and the gate's."""

import re
import time

from mitmproxy import http
from mitmproxy.net.http.validate import validate_headers

from cardgate.gate import Forward
from cardgate.gate.headers import without
from cardgate.model.http import Headers, Response, fields_of
from cardgate.proxy import http1
from cardgate.proxy.engine import Engine

_METHOD = re.compile(rb"[A-Za-z_-]+")
_TARGET = re.compile(rb"\*|/[^\x00-\x20\x7f]*")
_LINE_BREAK = re.compile(rb"[\0\r\n]")
_MARKS = {"block": ":no_entry:", "tag": ":warning:"}


def fault_in(request: http.Request) -> str | None:
    """Why a server might frame or read this head otherwise than we do."""
    data = request.data
    try:
        validate_headers(request)
    except ValueError:
        return "a header's name, Content-Length or Transfer-Encoding is not valid"
    if request.headers.get("transfer-encoding", "chunked").lower() != "chunked":
        return "the only Transfer-Encoding that can be inspected is chunked"
    if has_line_break(request.headers):
        return "a header's value holds a line break"
    if data.method == b"CONNECT":
        return None
    if not _METHOD.fullmatch(data.method) or not _TARGET.fullmatch(data.path):
        return "the method or the path is not valid"
    # mitmproxy frames these two by their upper-case names, and servers do not.
    if data.method.upper() in (b"CONNECT", b"HEAD") and not data.method.isupper():
        return "methods are case-sensitive"
    return None


def has_line_break(headers: http.Headers) -> bool:
    return _LINE_BREAK.search(b"".join([value for _, value in headers.fields])) is not None


def fingerprint(request: http.Request) -> tuple[object, ...]:
    """Differs if an addon has changed the request."""
    d = request.data
    return d.method, d.scheme, d.authority, d.path, d.headers.fields, d.content


def outgoing(
    engine: Engine, request: http.Request, forward: Forward, to_h2: bool, length: int | None
) -> http.Request:
    """The head for the server. `length` is the body's, if all of it is here."""
    data, route, headers = request.data, forward.route, forward.headers
    target, version, authority = data.path, data.http_version, b""
    if to_h2:
        authority = fields_of(headers)[b"host"]
        headers = _lower(without(headers, (b"host",)))
    else:
        if request.is_http2:
            version, headers = b"HTTP/1.1", _for_http1(headers, length)
        target, headers = engine.addressed(route, target, headers)
    scheme = b"https" if route.tls else b"http"
    return http.Request(
        *(route.host, route.port, data.method, scheme, authority, target, version),
        *(http.Headers(headers), None, None, data.timestamp_start, None),
    )


def _for_http1(headers: Headers, length: int | None) -> Headers:
    cookies = [value for name, value in headers if name.lower() == b"cookie"]
    if len(cookies) > 1:  # RFC 9113 8.2.3
        headers = [*without(headers, (b"cookie",)), (b"cookie", b"; ".join(cookies))]
    # mitmproxy would send the body unframed, and the server would run it as another request.
    if b"content-length" in fields_of(headers) or length == 0:
        return headers
    if length is None:
        return [*headers, (b"transfer-encoding", b"chunked")]
    return [*headers, (b"content-length", b"%d" % length)]


def _lower(headers: Headers) -> Headers:
    return [(name.lower(), value) for name, value in headers]


def set_headers(response: http.Response, headers: Headers) -> None:
    response.headers.fields = tuple(_lower(headers) if response.is_http2 else headers)


def local(response: Response, h2: bool) -> http.Response:
    """A response that the proxy gives whole."""
    now = time.time()
    headers = http.Headers(response.headers if h2 else http1.with_length(response))
    trailers = http.Headers(response.trailers) if response.trailers and h2 else None
    status, reason = response.status, http1.reason(response.status)
    return http.Response(b"HTTP/1.1", status, reason, headers, response.body, trailers, now, now)


def from_addon(response: http.Response) -> Response:
    headers = without(list(response.headers.fields), (b"content-length", b"transfer-encoding"))
    return Response(response.status_code, headers, response.raw_content or b"")


def mark(flow: http.HTTPFlow, headers: Headers) -> None:
    """Show the verdict in mitmproxy's own interfaces. The tags are the last headers."""
    tags = {name: value.decode() for name, value in headers[-5:] if name.startswith(b"Cardgate-")}
    if verdict := tags.get(b"Cardgate-Verdict"):
        flow.marked = _MARKS.get(verdict, flow.marked)
        findings = tags[b"Cardgate-Findings"] or "no findings"
        trust, audit_id = tags[b"Cardgate-Trust"], tags[b"Cardgate-Id"]
        flow.comment = f"cardgate: {verdict}, trust {trust}, {findings}, id {audit_id}"
