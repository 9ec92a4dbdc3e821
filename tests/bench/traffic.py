"""What the clients send and what the agent answers.

Each answer is a function of its request and repeats its text, so a client that compares the answer
with its own copy has checked both directions, byte for byte.
"""

import base64
import itertools
import random
from functools import cache
from typing import NamedTuple

import orjson
from a2a.types import a2a_pb2 as pb

KB, MB = 1024, 1024 * 1024
DOMAIN = "agents.test"
CARD_PATH = "/.well-known/agent-card.json"
GRPC_PATH = "/lf.a2a.v1.A2AService/SendMessage"
MODEL_PATH = "/v1/chat/completions"
DOWNLOAD_PATH = "/files/archive.tar"

_ENVELOPE = 250
_WORDS = (
    "the of and to in invoice total please summarise method message task send report 2026 41.50 "
    'customer quarterly delivery, schedule. "quoted" {"id":7} café größer 请求 line\n path/to/file'
)
_random = random.Random(0)
_serials = itertools.count(1)


class Sdk(NamedTuple):
    """The headers of an official client, before and after those of the call, and its key order."""

    head: str
    tail: str
    numbers_its_calls: bool


PYTHON = Sdk(
    "Host: {host}\r\nAccept: {accept}\r\nAccept-Encoding: gzip, deflate\r\n"
    "Connection: keep-alive\r\nUser-Agent: python-httpx/0.29.0\r\n",
    "Content-Length: {length}\r\nContent-Type: application/json\r\n",
    False,
)
JAVASCRIPT = Sdk(
    "host: {host}\r\nconnection: keep-alive\r\nAccept: {accept}\r\naccept-language: *\r\n"
    "sec-fetch-mode: cors\r\nuser-agent: node\r\naccept-encoding: br, gzip, deflate\r\n",
    "Content-Type: application/json\r\ncontent-length: {length}\r\n",
    True,
)
VERSION = "A2A-Version: 1.0\r\n"


def http_request(sdk, host, path, headers="", document=None, streaming=False):
    accept = "text/event-stream" if streaming else "*/*"
    head = sdk.head.format(host=host, accept=accept) + headers
    if document is None:
        return f"GET {path} HTTP/1.1\r\n{head}\r\n".encode()
    body = orjson.dumps(document)
    return f"POST {path} HTTP/1.1\r\n{head}{sdk.tail.format(length=len(body))}\r\n".encode() + body


@cache
def _prose():
    return " ".join(random.Random(1).choices(_WORDS.split(" "), k=60_000))


@cache
def archive():
    return random.Random(2).randbytes(16 * MB)


@cache
def _encoded_archive():
    return base64.b64encode(archive()[: 12 * MB]).decode()


def _slice(source, size):
    """Within a quarter of `size`, and a multiple of four so that base64 stays whole."""
    length = int(size * (0.75 + _random.random() / 2)) & ~3
    start = int(_random.random() * (len(source) - length)) & ~3
    return source[start : start + length]


def text(size):
    return _slice(_prose(), size * 0.9)  # Escapes and UTF-8 add the last tenth.


def new_id():
    h = f"{_random.getrandbits(128):032x}"
    return f"{h[:8]}-{h[8:12]}-4{h[13:16]}-a{h[17:20]}-{h[20:]}"


def token():
    return "Bearer " + _slice(_encoded_archive(), 120)


def trace_header():
    """On one call in four."""
    if _random.getrandbits(2):
        return ""
    return f"traceparent: 00-{_random.getrandbits(128):032x}-{_random.getrandbits(64):016x}-01\r\n"


def send_message(size, pace=None):
    """A SendMessageRequest. From 1 MB up, its part is a file."""
    if size < MB:
        part = {"text": text(size - _ENVELOPE)}
    else:
        part = {"raw": _slice(_encoded_archive(), size), "mediaType": "application/pdf"}
    message = {"messageId": new_id(), "role": "ROLE_USER", "parts": [part]}
    if _random.getrandbits(1):
        message["contextId"] = new_id()
    params = {"message": message, "configuration": {}}
    return params | {"metadata": pace} if pace else params


def json_rpc(sdk, method, params):
    if sdk.numbers_its_calls:
        return {"jsonrpc": "2.0", "method": method, "params": params, "id": next(_serials)}
    return {"method": method, "params": params, "id": new_id(), "jsonrpc": "2.0"}


def completion_request(size, pace=None):
    messages = [
        {"role": "system", "content": text(size // 2)},
        {"role": "assistant", "content": text(size // 4)},
        {"role": "user", "content": text(size // 4)},
    ]
    request = {"messages": messages, "model": "large-2", "max_tokens": 1024, "user": new_id()}
    return request | {"stream": True, "metadata": pace} if pace else request


def _ids(message):
    return message["messageId"][::-1], message.get("contextId") or message["messageId"]


def _result(request, result):
    if "jsonrpc" in request:
        return {"result": result, "id": request["id"], "jsonrpc": "2.0"}
    return result


def pace_of(request):
    """For a stream: how many `events`, and the `pause` between them in seconds."""
    return request.get("params", request).get("metadata")


def answer(request):
    if "model" in request:
        message = {"role": "assistant", "content": request["messages"][-1]["content"]}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return orjson.dumps({"id": request["user"], "model": "large-2", "choices": [choice]})
    message = request.get("params", request)["message"]
    task_id, context_id = _ids(message)
    task = {
        "id": task_id,
        "contextId": context_id,
        "status": {"state": "TASK_STATE_COMPLETED", "timestamp": "2026-01-01T00:00:00.000Z"},
        "artifacts": [{"artifactId": "answer", "parts": message["parts"]}],
    }
    return orjson.dumps(_result(request, {"task": task}))


def events(request):
    count = pace_of(request)["events"]
    for number in range(count):
        if "model" in request:
            word = request["messages"][-1]["content"][number * 4 : number * 5 + 4][:12]
            choice = {"index": 0, "delta": {"content": word}, "finish_reason": None}
            event = {"id": request["user"], "model": "large-2", "choices": [choice]}
        else:
            event = _result(request, _update(request["params"]["message"], number, count))
        yield b"data: %b\n\n" % orjson.dumps(event)


def _update(message, number, count):
    task_id, context_id = _ids(message)
    ids = {"taskId": task_id, "contextId": context_id}
    if number == count - 1:
        return {"statusUpdate": ids | {"status": {"state": "TASK_STATE_COMPLETED"}}}
    if number == 0:
        status = {"state": "TASK_STATE_WORKING"}
        return {"task": {"id": task_id, "contextId": context_id, "status": status}}
    part = {"text": message["parts"][0]["text"][number * 10 : number * 11 + 20]}
    artifact = {"artifactId": "answer", "parts": [part]}
    return {"artifactUpdate": ids | {"artifact": artifact, "append": number > 1}}


def _framed(message):
    payload = message.SerializeToString()
    return b"\0" + len(payload).to_bytes(4) + payload


def grpc_request(size):
    part = pb.Part(text=text(size)) if size < MB else pb.Part(raw=_slice(archive(), size))
    message = pb.Message(message_id=new_id(), role=pb.ROLE_USER, parts=[part])
    if _random.getrandbits(1):
        message.context_id = new_id()
    return _framed(pb.SendMessageRequest(message=message, configuration={}))


def grpc_answer(request):
    message = pb.SendMessageRequest.FromString(memoryview(request)[5:]).message
    response = pb.SendMessageResponse()
    task = response.task
    task.id, task.context_id = message.message_id[::-1], message.context_id or message.message_id
    task.status.state = pb.TASK_STATE_COMPLETED
    task.artifacts.add(artifact_id="answer", parts=message.parts)
    return _framed(response)
