"""What both paths know of HTTP/1.1."""

from http import HTTPStatus

from cardgate.model.http import Fields, Headers, Response

_REASONS = {status.value: status.phrase.encode() for status in HTTPStatus}


def persists(version: bytes, fields: Fields) -> bool:
    options = fields.get(b"connection", b"").lower()
    return b"close" not in options and (version == b"HTTP/1.1" or b"keep-alive" in options)


def check_interim(fields: Fields) -> None:
    """Parsers differ on whether a 1xx can have a body, in which a whole response could hide."""
    if b"transfer-encoding" in fields or fields.get(b"content-length", b"0").strip() != b"0":
        raise ValueError("an interim response with a body")


def head(start_line: bytes, headers: Headers) -> bytes:
    return b"\r\n".join([start_line, *map(b": ".join, headers), b"\r\n"])


def chunk(data: bytes) -> bytes:
    """Nothing for no data, since an empty chunk would end the body."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def last_chunk(trailers: Headers) -> bytes:
    return head(b"0", trailers)


def reason(status: int) -> bytes:
    return _REASONS.get(status, b"")


def with_length(response: Response) -> Headers:
    return [*response.headers, (b"Content-Length", b"%d" % len(response.body))]


def whole(response: Response, extra: Headers | None = None, *, body: bool = True) -> bytes:
    start_line = b"HTTP/1.1 %d %b" % (response.status, reason(response.status))
    return head(start_line, with_length(response) + (extra or [])) + (
        response.body if body else b""
    )
