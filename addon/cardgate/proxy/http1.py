"""Writing HTTP/1.1."""

from http import HTTPStatus

from cardgate.model.http import Headers, Response

_REASONS = {status.value: status.phrase.encode() for status in HTTPStatus}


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
