"""Requests as plain data: every spelling of a call that some server runs, and honest other traffic.

None carries A2A-Version unless that is its point, nor Host or Content-Length. `HONEST_CALLS` are
to be judged like any call, and `AMBIGUOUS_CALLS` refused. `SPELLINGS` is both: to a host with no
card, none may arrive. `OTHER_TRAFFIC` must arrive unchanged.
"""

import base64
import gzip
import json
import random
import zlib
from typing import NamedTuple

import brotli

from cardgate.call.inflate import zstd
from cardgate.model.endpoint import Endpoint, normal_path
from cardgate.model.http import Request, fields_of


class Spelling(NamedTuple):
    name: str
    method: bytes
    target: bytes
    headers: list[tuple[bytes, bytes]]
    body: bytes


def request_of(method, target, headers):
    path = normal_path(target.decode(errors="surrogateescape"))
    return Request(
        method, target, Endpoint("https", "agent.example", 443, path), fields_of(headers)
    )


def field(number, value):
    """One length-delimited protobuf field."""
    size, length = len(value), b""
    while size > 0x7F:
        size, length = size >> 7, length + bytes([size & 0x7F | 0x80])
    return bytes([number << 3 | 2]) + length + bytes([size]) + value


def frame(message, flags=0):
    return bytes([flags]) + len(message).to_bytes(4) + message


def send_protobuf(text=b"hello"):
    return field(2, field(1, b"m-1") + b"\x20\x01" + field(5, field(1, text)))


def typed(content_type):
    return [(b"content-type", content_type.encode())]


def coded(coding):
    return [*JSON, (b"content-encoding", coding.encode())]


def utf7(text, shift=b"+"):
    """Every character in base64, so that no byte of it looks like JSON."""
    return shift + base64.b64encode(text.encode("utf-16-be")).rstrip(b"=") + b"-"


JSON = typed("application/json")
GRPC = [*typed("application/grpc"), (b"te", b"trailers")]
PARAMS = b'{"message":{"messageId":"m-1","role":"ROLE_USER","parts":[{"text":"hello"}]}}'
CALL = b'{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":%b}' % PARAMS
CALL_03 = (
    b'{"jsonrpc":"2.0","id":1,"method":"message/send","params":{"message":{"kind":"message",'
    b'"messageId":"m-1","role":"user","parts":[{"kind":"text","text":"hello"}]}}}'
)
METHOD = b'"method":"SendMessage"'
GRPC_SEND = b"/lf.a2a.v1.A2AService/SendMessage"
NOISE = random.Random(1).randbytes(100_000)


def post(name, body=CALL, headers=JSON, target=b"/rpc"):
    return Spelling(name, b"POST", target, headers, body)


def rest(name, target):
    return post(f"REST path: {name}", PARAMS, JSON, target)


def get(name, target, headers=(), method=b"GET"):
    return Spelling(name, method, target, list(headers), b"")


def method(name, spelling):
    return post(name, CALL.replace(METHOD, spelling))


def params(name, members):
    return post(name, CALL.replace(b'"params":{', b'"params":{%b,' % members))


def on_both(name, change=lambda body: body, headers=JSON):
    return [
        post(f"JSON-RPC: {name}", change(CALL), headers),
        post(f"JSON-RPC 0.3: {name}", change(CALL_03), headers),
        post(f"REST: {name}", change(PARAMS), headers, b"/message:send"),
    ]


def in_charset(codec):
    return lambda body: body.decode().encode(codec)


def with_text(text):
    return lambda body: body.replace(b"hello", text)


def with_data(value):
    return lambda body: body.replace(b'"messageId"', b'"metadata":{"a":%b},"messageId"' % value)


def raw_deflate(body):
    return zlib.compress(body, wbits=-15)


HONEST_CALLS = [
    *on_both("baseline"),
    *on_both("no Content-Type", headers=[]),
    *(
        spelling
        for kind in (
            "text/plain",
            "application/x-www-form-urlencoded",
            "application/a2a+json",
            "APPLICATION/JSON",
            "application/grpc",
            "application/json; charset=UTF-8",
            "text/plain; charset=ISO-8859-1",
            "multipart/form-data; boundary=x",
        )
        for spelling in on_both(kind, headers=typed(kind))
    ),
    *on_both("UTF-8 BOM", lambda body: b"\xef\xbb\xbf" + body),
    *on_both("gzip", gzip.compress, coded("gzip")),
    *on_both(
        "two gzip members", lambda b: gzip.compress(b[:9]) + gzip.compress(b[9:]), coded("GZIP")
    ),
    *on_both("deflate", zlib.compress, coded("deflate")),
    *on_both("bare deflate", raw_deflate, coded("deflate")),
    *on_both("br", brotli.compress, coded("br")),
    *on_both("zstd", zstd.compress, coded("zstd")),
    *on_both("stacked codings", lambda b: brotli.compress(gzip.compress(b)), coded("gzip, br")),
    *on_both("identity", headers=coded("identity")),
    *on_both("leading white space", lambda body: b" \r\n\t" + body),
    *on_both("90 kB of leading white space", lambda body: b" " * 90_000 + body),
    *on_both("2 MB of leading white space", lambda body: b"\n" * 2_000_000 + body),
    *on_both("indented", lambda body: json.dumps(json.loads(body), indent=2).encode() + b"\n"),
    *on_both("text in any script", with_text("\u05e9\u4e16\U0001f600".encode())),
    *on_both("text cut inside an emoji", with_text(rb"\ud83d\ude00 \ud83d")),
    *on_both("text full of brackets", with_text(b"[{" * 3000)),
    *on_both("data nested 900 deep", with_data(b"[" * 900 + b"]" * 900)),
    *on_both("data with a key twice", with_data(b'{"tenant":1,"tenant":2,"Method":"GetTask"}')),
    method("escaped key", rb'"\u006d\u0065th\u006Fd":"SendMessage"'),
    method("escaped value", rb'"method":"\u0053endMessag\u0065"'),
    post("escaped slash", CALL_03.replace(b"message/send", rb"message\/send")),
    post("older method name", CALL_03.replace(b"message/send", b"tasks/send")),
    post("late method", b'{"params":%b,%b}' % (with_text(b"x" * 300_000)(PARAMS), METHOD)),
    post("no jsonrpc", CALL.replace(b'"jsonrpc":"2.0",', b"")),
    post("jsonrpc 1.0", CALL.replace(b'"2.0"', b'"1.0"')),
    post("no id", CALL.replace(b'"id":1,', b"")),
    post("no params", b'{"jsonrpc":"2.0","id":1,"method":"GetExtendedAgentCard"}'),
    method("extra top-level key", METHOD + b',"extra":true'),
    post("JSON-RPC at a shared path", target=b"/tasks"),
    post("JSON-RPC at a task's path", target=b"/tasks/1"),
    post("JSON-RPC with a trailing slash", target=b"/rpc/"),
    post("JSON-RPC at an upper-case path", target=b"/RPC"),
    post("JSON-RPC at a percent-encoded path", target=b"/%72pc"),
    post("JSON-RPC labelled as MCP", headers=[*JSON, (b"mcp-protocol-version", b"2025-11-25")]),
    post("JSON-RPC labelled as a gRPC stream", headers=GRPC, target=b"/chat.Chat/Talk"),
    Spelling("JSON-RPC by PUT", b"PUT", b"/rpc", JSON, CALL),
    rest("0.3", b"/v1/message:send"),
    rest("stream", b"/message:stream"),
    rest("tenant", b"/acme/message:send"),
    rest("trailing slash", b"/message:send/"),
    rest("upper case", b"/MESSAGE:SEND"),
    rest("encoded letter", b"/%6dessage:send"),
    rest("encoded colon", b"/message%3Asend"),
    rest("encoded slash", b"/a2a%2Fmessage:send"),
    rest("query", b"/message:send?x=/y"),
    get("extended card", b"/extendedAgentCard"),
    get("extended card by HEAD", b"/extendedAgentCard", method=b"HEAD"),
    get("push configurations", b"/v1/tasks/1/pushNotificationConfigs"),
    get("push configuration deleted", b"/tasks/1/pushNotificationConfigs/2", method=b"DELETE"),
    get("tasks by HEAD, with a version", b"/tasks", [(b"a2a-version", b"1.0")], b"HEAD"),
    get("a task, with a version in the query", b"/tasks/1?A2A-Version=1.0"),
    post("gRPC", frame(send_protobuf()), GRPC, GRPC_SEND),
    post("gRPC 0.3", frame(field(1, field(1, b"m-1"))), GRPC, b"/a2a.v1.A2AService/SendMessage"),
    post("gRPC with no content type", frame(send_protobuf()), [], GRPC_SEND),
    post("gRPC as text/plain", frame(send_protobuf()), typed("text/plain"), GRPC_SEND),
    post("gRPC +proto", frame(send_protobuf()), typed("application/grpc+proto"), GRPC_SEND),
    post("gRPC-Web", frame(send_protobuf()), typed("application/grpc-web+proto"), GRPC_SEND),
    post(
        "gRPC-Web as text",
        base64.b64encode(frame(send_protobuf())),
        typed("application/grpc-web-text"),
        GRPC_SEND,
    ),
    post(
        "gRPC with a gzip message",
        frame(gzip.compress(send_protobuf()), 1),
        [*GRPC, (b"grpc-encoding", b"gzip")],
        GRPC_SEND,
    ),
]

AMBIGUOUS_CALLS = [
    *(
        spelling
        for codec in ("utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be", "utf-32-le")
        for label in ("", f"; charset={codec[:6]}{codec[7:]}")
        for spelling in on_both(codec + label, in_charset(codec), typed("application/json" + label))
    ),
    *on_both("utf-7", lambda b: utf7(b.decode()), typed("application/json; charset=utf-7")),
    *on_both("utf-7, oddly named", lambda b: utf7(b.decode()), typed('a/b; CHARSET="UTF-_7"')),
    *on_both("utf-7-imap", lambda b: utf7(b.decode(), b"&"), typed("a/b; charset=utf-7-imap")),
    *on_both("UTF-8 labelled utf-16", headers=typed("application/json; charset=utf-16")),
    *on_both("utf-16 in gzip", lambda b: gzip.compress(b.decode().encode("utf-16")), coded("gzip")),
    *on_both("plain body labelled gzip", headers=coded("gzip")),
    *on_both("plain body with an unknown coding", headers=coded("snappy")),
    *on_both("gzip cut short", lambda b: gzip.compress(b)[:-8], coded("gzip")),
    *on_both("gzip with a bad checksum", lambda b: gzip.compress(b)[:-8] + bytes(8), coded("gzip")),
    *on_both("br with bytes after it", lambda b: brotli.compress(b) + b"junk", coded("br")),
    *on_both("trailing garbage", lambda body: body + b"garbage"),
    *on_both("a second value", lambda body: body + b"\n" + body),
    *on_both("cut short", lambda body: body[:-1]),
    *on_both("invalid UTF-8 in a string", with_text(b"\xff\xc3")),
    *on_both("a raw newline in a string", with_text(b"a\nb")),
    *on_both("NaN", with_data(b"NaN")),
    *on_both("nested 1,100 deep", with_data(b"[" * 1100 + b"]" * 1100)),
    *on_both("nested 100,000 deep", with_data(b"[" * 100_000 + b"]" * 100_000)),
    *on_both("batch", lambda body: b"[%b]" % body),
    *on_both("single quotes", lambda body: body.replace(b'"', b"'")),
    *on_both("leading comments", lambda body: b'# {"\n// }\n/* " */' + body),
    *on_both("Gson's non-execute prefix", lambda body: b")]}'\n" + body),
    *on_both("message twice", lambda b: b.replace(b'{"message":', b'{"message":{},"message":')),
    *on_both("re-cased message", lambda b: b.replace(b'{"message":', b'{"Message":')),
    *on_both("long s in a key", lambda b: b.replace(b'{"message":', '{"me\u017fsage":'.encode())),
    *on_both(
        "both spellings", lambda b: b.replace(b'"messageId"', b'"message_id":"x","messageId"')
    ),
    *on_both("method override", headers=[*JSON, (b"X-HTTP-Method-Override", b"GET")]),
    *on_both("contrary A2A_Version", headers=[*JSON, (b"A2A_Version", b"2.0")]),
    post("late in a batch", b'[1,{"method":"ping"},%b]' % CALL),
    post("method after deep nesting", b'{"a":%b%b,%b}' % (b"[" * 50_000, b"]" * 50_000, METHOD)),
    post("method after 2,000 keys", b"{%b%b}" % (b'"a":1,' * 2000, METHOD)),
    method("a key of 20,000 characters", METHOD + b',"%b":1' % (b"k" * 20_000)),
    method("key Method", b'"Method":"SendMessage"'),
    method("key METHOD, escaped", rb'"\u004dETHOD":"SendMessage"'),
    method("duplicate method, A2A last", b'"method":"ping",' + METHOD),
    method("duplicate method, A2A first", METHOD + b',"method":"ping"'),
    method("duplicate method, escaped", METHOD + rb',"m\u0065thod":"GetTask"'),
    method("duplicate method, then null", METHOD + b',"METHOD":null'),
    method("a shared method and a certain one", METHOD + b',"method":"tasks/get"'),
    method("method as a one-item array", b'"method":["SendMessage"]'),
    method("method in nested arrays", b'"method":[ ["SendMessage"]]'),
    method("bare words", b"method:SendMessage"),
    method("other separators", b'"a"=1;"method"=>"SendMessage"'),
    method("comments around the colon", b'"method"/*"*/:#}\n"SendMessage"'),
    method("a quote inside a bare word", b'a"b:1,' + METHOD),
    method("a brace inside single quotes", b"'a':'}\"'," + METHOD),
    method("duplicate id", METHOD + b',"id":2'),
    method("duplicate params", METHOD + b',"params":{}'),
    method("re-cased params", METHOD + b',"Params":{"tenant":"b"}'),
    post("positional params", b'{%b,"params":[%b]}' % (METHOD, PARAMS)),
    params("duplicate tenant", b'"tenant":"a","tenant":"b"'),
    params("duplicate tenant, with spaces", b'"tenant": "a", "tenant": "b"'),
    params("re-cased tenant", b'"Tenant":"b"'),
    params("tenant as an array", b'"tenant":["b"]'),
    params("duplicate configuration", b'"configuration":{},"configuration":{}'),
    params(
        "re-cased webhook", b'"configuration":{"taskPushNotificationConfig":{"URL":"http://x"}}'
    ),
    params("two webhook URLs", b'"configuration":{"pushNotificationConfig":{"url":"a","url":"b"}}'),
    post("JSON-RPC at a leading //", target=b"//rpc"),
    post("JSON-RPC at a dot segment", target=b"/x/../rpc"),
    post("JSON-RPC at an encoded dot segment", target=b"/x/%2e%2E/rpc"),
    post("JSON-RPC at a REST path", target=b"/message:send"),
    post("JSON-RPC at a shared REST path", target=b"/tasks/1:cancel"),
    post("JSON-RPC at a gRPC path", target=GRPC_SEND),
    post("JSON-RPC at an unknown gRPC method", target=b"/a2a.v1.A2AService/Nothing"),
    Spelling("JSON-RPC in a GET of tasks", b"GET", b"/tasks", JSON, CALL),
    rest("leading //", b"//message:send"),
    rest("dot segment", b"/x/../message:send"),
    rest("final dot segment", b"/message:send/x/.."),
    rest("fragment", b"/message:send#x"),
    rest("behind a fragment", b"/x#/message:send"),
    rest("parameter", b"/message:send;a=b"),
    rest("no slash before it", b"/xmessage:send"),
    rest("final newline", b"/message:send%0A"),
    rest("backslash", b"/x\\message:send"),
    post("two shared operations in one path", b"", [], b"/a/tasks/1:cancel#/b/tasks/2:cancel"),
    get("two tenants in the query", b"/extendedAgentCard?tenant=a&tenant=b"),
    get("re-cased tenant in the query", b"/extendedAgentCard?Tenant=a"),
    post("gRPC with two messages", frame(send_protobuf()) * 2, GRPC, GRPC_SEND),
    post("gRPC cut short", frame(send_protobuf())[:-1], GRPC, GRPC_SEND),
    post("gRPC with bad protobuf", frame(b"\x0a\x7f"), GRPC, GRPC_SEND),
    post("gRPC with JSON", frame(PARAMS), typed("application/grpc+json"), GRPC_SEND),
    post("gRPC compressed, not saying how", frame(gzip.compress(b""), 1), GRPC, GRPC_SEND),
]

SPELLINGS = HONEST_CALLS + AMBIGUOUS_CALLS

_LINES = b"".join(b'{"level":"info","method":"GET","line":%d}\n' % n for n in range(3000))
_MCP = [*JSON, (b"mcp-protocol-version", b"2025-11-25")]
_FORM = b'--x\r\nContent-Disposition: form-data; name="f"\r\n\r\n%b\r\n--x--\r\n' % (CALL + NOISE)


def chat(content):
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": content}]}).encode()


RELEASED_EARLY = [
    post("NDJSON", _LINES, typed("application/x-ndjson"), b"/_bulk"),
    post("NDJSON that logs a call", _LINES + CALL, typed("application/x-ndjson"), b"/_bulk"),
    post("NDJSON in gzip", gzip.compress(_LINES), coded("gzip"), b"/v1/logs"),
    post("NDJSON in zstd", zstd.compress(_LINES * 9), coded("zstd"), b"/v1/logs"),
    post("protobuf in gzip", gzip.compress(field(1, NOISE)), coded("gzip"), b"/v1/traces"),
    post("protobuf in br", brotli.compress(field(1, NOISE), quality=1), coded("br"), b"/v1/traces"),
    post("protobuf in snappy", b"\x80" + NOISE, coded("snappy"), b"/api/v1/write"),
    post("multipart with a call in a file", _FORM, typed("multipart/form-data; boundary=x")),
    Spelling("binary", b"PUT", b"/blob", typed("application/octet-stream"), b"\x89PNG" + NOISE),
    Spelling("zeros", b"PUT", b"/blob", [], bytes(100_000)),
    Spelling("RTF", b"PUT", b"/a.rtf", [], rb"{\rtf1 " + b"text " * 20_000 + b"}"),
    Spelling("a script", b"PUT", b"/a.sh", [], b"#!/bin/sh\n" + b"echo hello\n" * 9000),
    Spelling("a log", b"PUT", b"/a.log", [], b"[2026-01-01 10:00] started\n" * 4000),
    post("a form", b"grant_type=client_credentials&method=SendMessage", [], b"/token"),
    post("a JSON string that holds a call", json.dumps(CALL.decode()).encode()),
    post("other gRPC", frame(field(1, CALL)) * 2, GRPC, b"/chat.Chat/Talk"),
    post("other gRPC with a brace for a length", frame(b"\x0a" * 0x7B01) * 2, GRPC, b"/a.B/C"),
]

OTHER_TRAFFIC = [
    *RELEASED_EARLY,
    post("a model call", chat("hello"), target=b"/v1/chat/completions"),
    post("a prompt that quotes a call", chat(CALL.decode()), target=b"/v1/messages"),
    post("a tool's input that is a call", chat([json.loads(CALL)]), target=b"/v1/messages"),
    post("a nested call beside NaN", b'{"a":NaN,"input":%b}' % CALL),
    post("a call two arrays deep", b"[[%b]]" % CALL),
    post("a large object", json.dumps({f"k{n}": n for n in range(40_000)}).encode()),
    post("a large array", json.dumps([{"method": "GET", "n": n} for n in range(20_000)]).encode()),
    post("deep JSON", b'{"a":' * 20_000 + b"1" + b"}" * 20_000),
    post("JSON in gzip", gzip.compress(chat("hello")), coded("gzip"), b"/v1/traces"),
    post("JSON in UTF-16", chat("hello").decode().encode("utf-16")),
    post("a method's name as a value", b'{"a":"method","SendMessage":1,"b":["method","GetTask"]}'),
    post("a chat bot's sendMessage", b'{"method":"sendMessage","chat_id":1}'),
    post("other JSON-RPC", b'{"jsonrpc":"2.0","id":1,"method":"eth_call","params":[]}'),
    post("a batch of other JSON-RPC", b'[{"method":"eth_call"},{"method":"eth_chainId"}]'),
    post("MCP initialize", b'{"jsonrpc":"2.0","id":0,"method":"initialize","params":{}}'),
    post("MCP tools/call", b'{"method":"tools/call","params":{"arguments":%b}}' % CALL, _MCP),
    post("MCP tasks/get", b'{"id":1,"method":"tasks/get","params":{"taskId":"t"}}', _MCP),
    post("MCP tasks/cancel", b'{"id":1,"method":"tasks/cancel","params":{"taskId":"t"}}', _MCP),
    post("a to-do list's new task", b'{"title":"milk"}', target=b"/tasks"),
    post("a job queue's cancel", b"{}", target=b"/v2/tasks/7:cancel"),
    post("a path that only looks alike", PARAMS, target=b"/message:sender"),
    post("no body", b"", []),
    get("a to-do list", b"/tasks"),
    get("a to-do item", b"/api/tasks/7"),
    get("a payment card", b"/v1/card"),
    get("a download", b"/files//a/../b.tar.gz?next=/message:send"),
]
