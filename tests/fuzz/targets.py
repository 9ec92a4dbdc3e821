"""What the fuzzer runs. Each target takes any bytes, and raises only if it has found a fault."""

import gzip
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from cardgate.call import (
    Call,
    Operation,
    Recogniser,
    ReplyWatcher,
    TooLarge,
    check_call,
    extended_card,
    is_card_fetch,
    refusal,
)
from cardgate.call.operations import RPC_METHODS
from cardgate.card import Terms, check_card, key_set_urls, read_card
from cardgate.model.endpoint import Endpoint
from cardgate.model.finding import Outcome, Verdict
from cardgate.model.http import fields_of
from cardgate.model.interface import Binding, Interface, Target
from cardgate.model.keys import read_key_set
from cardgate.model.state import RULES
from cardgate.policy import PolicyError, load_policy
from tests.call.spellings import OTHER_TRAFFIC, SPELLINGS, field, frame, request_of

LIMIT = 1 << 18
AGENT = Endpoint.parse("https://agent.example/")
TESTS = Path(__file__).parent.parent
SCRATCH = tempfile.TemporaryDirectory()
KEYS = next((read_key_set(path.read_bytes()) for path in TESTS.rglob("jwks.json")), ())
CALLS = [
    Call(Target(AGENT, binding), operation, True, dialect)
    for binding in Binding
    for operation in (Operation.SEND_STREAMING_MESSAGE, Operation.GET_TASK)
    for dialect in ("1.0", "0.3")
]


def message_of(data):
    """A first line, headers and a body, from text that is laid out like HTTP."""
    head, _, body = data.partition(b"\n\n")
    line, *lines = head.split(b"\n")
    return line, [tuple(header.partition(b":")[::2]) for header in lines], body


def laid_out(line, headers, body):
    return b"\n".join([line, *(b":".join(header) for header in headers), b"", body])


def pieces(body):
    step = len(body) // 5 + 1
    return [body[at : at + step] for at in range(0, len(body), step)]


def request(data):
    line, headers, body = message_of(data)
    method, _, target = line.partition(b" ")
    head, known = request_of(method, b"/" + target, headers), b"known" in dict(headers)
    if b"squeeze" in head.fields:
        body, head.fields[b"content-encoding"] = gzip.compress(body, 1, mtime=0), b"gzip"
    is_card_fetch(head)
    recogniser = Recogniser(head, known, LIMIT)
    released = any(map(recogniser.feed, pieces(body)))
    recogniser.partial(body)
    try:
        call = recogniser.finish(body)
    except TooLarge:
        return
    assert not (released and call), "a call was released"
    if body and (call is None or call.target.binding is not Binding.GRPC):
        assert call == recogniser.read(body), "the short cut differs"
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        assert call or json.loads(body).get("method") not in RPC_METHODS, "Python would run it"
    if call:
        hash(call.shape)
        interface = Interface(AGENT, call.target.binding, "1.0", "acme")
        check_call(call, head, [interface], False, ["1.0"], False)
        refusal(call, Verdict(Outcome.BLOCK), "0" * 32, head)


def reply(data):
    line, headers, body = message_of(data)
    call, fields = CALLS[sum(line) % len(CALLS)], fields_of(headers)
    seen = set()
    for chunks in [body], pieces(body):
        watcher = ReplyWatcher(call, 200, fields)
        for chunk in chunks:
            watcher.feed(chunk)
        watcher.finish({})
        seen.add((watcher.error, watcher.task_id, watcher.state, watcher.events))
    assert len(seen) == 1 or b"content-encoding" in fields, "chunking matters"
    with suppress(ValueError, TooLarge):
        extended_card(call, 200, fields, body, {})


def url(data):
    try:
        endpoint = Endpoint.parse(data.decode(errors="surrogateescape"))
    except ValueError:
        return
    assert Endpoint.parse(endpoint.url) == endpoint, "the normal form is not stable"


def card(data):
    read, terms = read_card(data), Terms(AGENT, KEYS)
    check_card(read, terms, dict.fromkeys(key_set_urls(read, terms), KEYS), 1.8e9)


def policy(data):
    # A policy names files to read, and these must stay inside the scratch folder.
    if any(mark in data for mark in (b" /", b'"/', b"'/", b"..", b"~", b"\\")):
        return
    path = Path(SCRATCH.name) / "policy.yaml"
    path.write_bytes(data)
    with suppress(PolicyError):
        load_policy(str(path)).rule_for(AGENT)


TARGETS = (request, reply, url, card, policy)

POLICY = b"""\
extends: default
findings: {signature.missing: block}
versions: [1.0, "0.3"]
agents:
  - match: "*.partner.example"
    card_url: https://{host}/card.json
    operations: [SendMessage]
    webhooks: [hooks.example]
    stale_if_error: 15m
  - {match: "https://b.example/a", deny: true}
other_traffic: {allow: [a.example], block: [10.0.0.0/8]}
clients: [{name: planner, networks: [10.1.0.0/16]}]
limits: {max_body: 64MiB, drain: 25s}
"""


def seeds():
    """Inputs to start from. The first byte of each picks the target."""
    task = b'{"result":{"task":{"id":"t","status":{"state":"working"}}},"error":null}'
    scheme = field(8, field(1, b"k") + field(2, field(3, field(2, field(1, field(2, b"u"))))))
    replies = [
        (b"application/json", task),
        (b"application/json", b'{"error":{"code":-32001,"details":[{"reason":"x"}]}}'),
        (b"text/event-stream", b": hi\r\n\r\ndata: %b\r\n\r\nid: 1\ndata:{}\n\n" % task),
        (b"application/grpc", frame(field(1, field(1, b"t") + field(3, b"\x08\x02")))),
        (b"application/grpc", frame(field(1, b"name") + scheme + field(12, field(1, b"s")))),
    ]
    cards = [path for path in sorted(TESTS.rglob("*.json")) if "node_modules" not in path.parts]
    inputs = {
        request: [
            laid_out(each.method + b" " + each.target[1:], each.headers + extra, each.body)
            for each in SPELLINGS + OTHER_TRAFFIC
            for extra in ([], [(b"squeeze", b""), (b"known", b""), (b"a2a-version", b"1.0")])
        ],
        reply: [
            laid_out(bytes([65 + n]), [(b"content-type", kind)], body)
            for kind, body in replies
            for n in range(len(CALLS))
        ],
        url: [b"https://a.example:443/a%2Fb/?q#f", b"http://[::ffff:1.2.3.4]", b"http://0x7f.1:8"],
        card: [path.read_bytes() for path in cards] or [b"{}"],
        policy: [POLICY, *(path.read_bytes() for path in RULES.rglob("*.yaml"))],
    }
    return [
        bytes([TARGETS.index(target)]) + data
        for target, samples in inputs.items()
        for data in samples
        if len(data) < 4096
    ]


def run_one(data):
    if data:
        TARGETS[data[0] % len(TARGETS)](data[1:])
