"""The ways in which one request can travel to the proxy."""

import time
from itertools import pairwise

from tests.call.spellings import post

CHUNKED = (b"Transfer-Encoding", b"chunked")
LAST_CHUNK = b"0\r\n\r\n"


def head(agent, request, *extra):
    fields = [(b"Host", agent.authority.encode()), *request.headers, *extra]
    lines = [b"%b %b HTTP/1.1" % (request.method, request.target), *map(b": ".join, fields)]
    return b"\r\n".join([*lines, b"", b""])


def length(size):
    return b"Content-Length", b"%d" % size


def message(agent, request):
    return head(agent, request, length(len(request.body))) + request.body


def call(body, *headers):
    return post("a call", body, [(b"A2A-Version", b"1.0"), *headers])


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def pieces(body):
    """Cut inside a byte order mark, a code unit, the first key and the method's name."""
    cuts = sorted({min(cut, len(body)) for cut in (0, 1, 2, 5, 28, 37, len(body) // 2, len(body))})
    return [body[start:end] for start, end in pairwise(cuts)]


def whole(gate, agent, request):
    with gate.tunnel(agent.origin) as wire:
        wire.send(message(agent, request))
        return wire.answer(request.method.decode())


def split(gate, agent, request):
    start = head(agent, request, length(len(request.body)))
    with gate.tunnel(agent.origin) as wire:
        for piece in [start[:2], start[2:-1], start[-1:], *pieces(request.body)]:
            wire.send(piece)
            time.sleep(0.0005)  # Or the proxy would read them as one.
        return wire.answer(request.method.decode())


def chunked(gate, agent, request):
    body = b"".join(map(chunk, pieces(request.body))) + LAST_CHUNK
    with gate.tunnel(agent.origin) as wire:
        wire.send(head(agent, request, CHUNKED) + body)
        return wire.answer(request.method.decode())


def expecting(gate, agent, request):
    if not request.body:
        return whole(gate, agent, request)
    with gate.tunnel(agent.origin) as wire:
        wire.send(head(agent, request, length(len(request.body)), (b"Expect", b"100-continue")))
        assert wire.receive_until(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        wire.send(request.body)
        return wire.answer(request.method.decode())


def http2(gate, agent, request):
    """With no Content-Length."""
    connection = gate.http2(agent.origin)
    with connection.wire:
        stream = connection.request(
            request.method, request.target, request.headers, end=not request.body
        )
        if request.body:
            for piece in pieces(request.body):
                connection.send(stream, piece)
            connection.send(stream, b"", end=True)
        return connection.answer(stream)
