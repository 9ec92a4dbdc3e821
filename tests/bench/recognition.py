"""CPU time and memory of recognition and reply watching: python -m tests.bench.recognition

Each figure is the best of several rounds, beside a yardstick on the same bytes in the same run.
"""

import gzip
import json
import sys
import time
import tracemalloc

import orjson

from cardgate.call import Recogniser, ReplyWatcher
from tests.call.spellings import GRPC, frame, request_of, send_protobuf

KB, MB = 1024, 1024 * 1024
LIMIT = 64 * MB
HEADERS = [
    (b"host", b"agent.example"),
    (b"accept", b"*/*"),
    (b"accept-encoding", b"gzip, deflate"),
    (b"user-agent", b"python-httpx"),
    (b"a2a-version", b"1.0"),
    (b"content-type", b"application/json"),
]


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def prose(size):
    sentence = 'Please look at "the report", and say what changed since May.\n'
    return (sentence * (size // len(sentence) + 1))[: size - size // 20]


def params(size):
    message = {"messageId": "m" * 36, "role": "ROLE_USER", "parts": [{"text": prose(size - 180)}]}
    return {"message": message, "configuration": {}}


def rpc(size):
    return {"method": "SendMessage", "params": params(size), "id": "i" * 36, "jsonrpc": "2.0"}


def micros(work):
    count, best = 1, float("inf")
    for _ in range(12):
        start = time.process_time()
        for _ in range(count):
            work()
        spent = time.process_time() - start
        best = min(best, spent / count) if spent > 0.002 else best
        count = count if spent > 0.01 else count * 4
    return best * 1e6


def row(name, spent, yardstick=None):
    ratio = f"{spent / yardstick:8.1f} x orjson.loads" if yardstick else ""
    print(f"{name:44}{spent:12.1f} us{ratio}")


def requests():
    chat = {"model": "m", "stream": True, "messages": [{"role": "user", "content": prose(900)}]}
    tool = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"text": prose(900)}}
    hooked = rpc(KB)
    hooked["params"]["configuration"] = {"taskPushNotificationConfig": {"url": "https://h.example"}}
    cases = [
        (f"{binding} {label}", path, compact(build(size)))
        for label, size in (("1 KB", KB), ("64 KB", 64 * KB), ("8 MB", 8 * MB))
        for binding, path, build in (("JSON-RPC", b"/", rpc), ("REST", b"/message:send", params))
    ]
    cases += [
        ("JSON-RPC 1 KB, with spaces", b"/", json.dumps(rpc(KB)).encode()),
        ("JSON-RPC 1 KB, with a webhook", b"/", compact(hooked)),
        ("other: model-style JSON 1 KB", b"/v1/chat/completions", compact(chat)),
        ("other: MCP 1 KB", b"/mcp", compact(tool)),
    ]
    for name, path, body in cases:
        request = request_of(b"POST", path, HEADERS)
        assert (Recogniser(request, False, LIMIT).finish(body) is None) == name.startswith("other")
        spent = micros(lambda r=request, b=body: Recogniser(r, False, LIMIT).finish(b))
        row(name, spent, micros(lambda b=body: orjson.loads(b)))
    request = request_of(b"POST", b"/lf.a2a.v1.A2AService/SendMessage", GRPC)
    body = frame(send_protobuf(text=b"x" * 900))
    row("gRPC 1 KB", micros(lambda: Recogniser(request, False, LIMIT).finish(body)))


def replies():
    call = Recogniser(request_of(b"POST", b"/", HEADERS), False, LIMIT).finish(compact(rpc(KB)))
    status = {"state": "TASK_STATE_COMPLETED"}
    task = {"id": "t", "status": status, "artifacts": [{"parts": [{"text": prose(850)}]}]}
    reply = compact({"result": {"task": task}, "id": 1, "jsonrpc": "2.0"})
    update = {"taskId": "t", "artifact": {"parts": [{"text": prose(100)}]}}
    event = b"data: %b\r\n\r\n" % compact({"result": {"artifactUpdate": update}, "id": 1})

    def watch(kind, chunks):
        watcher = ReplyWatcher(call, 200, kind)
        for chunk in chunks:
            watcher.feed(chunk)
        watcher.finish({})
        assert watcher.task_id == "t"

    unary, stream = {b"content-type": b"application/json"}, {b"content-type": b"text/event-stream"}
    spent = micros(lambda: watch(unary, (reply,)))
    row("reply 1 KB", spent, micros(lambda: orjson.loads(reply)))
    row("SSE, an event a chunk", micros(lambda: watch(stream, [event] * 1000)) / 1000)
    row("SSE, ten events a chunk", micros(lambda: watch(stream, [event * 10] * 100)) / 1000)


def shapes(size):
    def late(value):
        return b'{"params":{"metadata":%b},"method":"SendMessage"}' % value

    yield "one string", late(b'"%b"' % (b"x" * size))
    yield "escapes", late(b'"%b"' % (b'\\"\\\\' * (size // 4)))
    yield "tiny values", late(b"[%b0]" % (b"0," * (size // 2)))
    yield "tiny objects", late(b"[%b0]" % (b'{"a":1},' * (size // 8)))
    yield "top-level keys", b'{%b"method":"SendMessage"}' % (b'"a":1,' * (size // 6))
    yield "deep nesting", late(b"[" * (size // 2) + b"]" * (size // 2))
    yield "white space", b" " * size + late(b"0")
    yield "nested methods", late(b"[%b0]" % (b'{"method":"GetTask"},' * (size // 21)))
    yield "gzip of white space", gzip.compress(b" " * size + late(b"0"), 1)


def large(size):
    print(f"\n{size // MB} MiB bodies{'finish':>23}{'feed':>12}{'peak beyond the body':>24}")
    for name, body in shapes(size):
        coding = [(b"content-encoding", b"gzip")] if name.startswith("gzip") else []
        request = request_of(b"POST", b"/", HEADERS + coding)
        start = time.process_time()
        recogniser = Recogniser(request, False, LIMIT)
        for at in range(0, len(body), 64 * KB):
            assert not recogniser.feed(body[at : at + 64 * KB])
        fed = time.process_time()
        assert recogniser.finish(body)
        finished = time.process_time()
        peak = ""
        if "--memory" in sys.argv:
            tracemalloc.start()
            recogniser.finish(body)
            peak = f"{tracemalloc.get_traced_memory()[1] / MB:20.1f} MiB"
            tracemalloc.stop()
        print(f"{name:24}{finished - fed:10.2f} s{fed - start:10.2f} s{peak}")


if __name__ == "__main__":
    requests()
    replies()
    large(next((int(word) for word in sys.argv[1:] if word.isdigit()), 60) * MB)
