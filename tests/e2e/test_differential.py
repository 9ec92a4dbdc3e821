"""Down both paths an agent receives the same requests, or the relay is the stricter."""

import json
import random
import time
from collections import Counter
from contextlib import suppress

import pytest

from tests.e2e.harness import CARD_PATH, rpc
from tests.e2e.sockets import CALL, POLICY, VERSION, chunked, get, request

ROUNDS = 120

METHODS = [b"POST"] * 8 + [b"GET", b"PUT", b"HEAD", b"OPTIONS", b"QUERY", b"post", b"CONNECT"]
TARGETS = [b"/rpc"] * 8 + [
    *(b"/rpc?a=1", b"/rpc#a", b"/%72pc", b"//rpc", b"/r%c3%a9", b"*", b"rpc", CARD_PATH.encode()),
    *(b"/rest/message:send", b"/other", b"http://HOST/rpc", b"HTTP://HOST/rpc", b"http://HOST"),
]
BODIES = [CALL] * 6 + [b"", b"{}", b"\0" * 100, CALL[:-1], json.dumps(rpc("GetTask")).encode()]
LINES = [
    *(b"Accept: */*", b"X-Empty:", b"X-Space: \t a \t", b"x-byte: \xff", b"Cookie: a=1"),
    *(b"Connection: keep-alive", b"Connection: A2A-Version", b"Proxy-Connection: keep-alive"),
    *(b"Expect: 100-continue", b"Upgrade: h2c", b"Cardgate-Trust: trusted", b"A2A-Version: 0.3"),
]
BAD_LINES = [
    *(b"Content-Length: 3", b"Content-Length: 03", b"Content-Length: 3, 3", b"Content-Length:"),
    *(b"Transfer-Encoding: chunked", b"Transfer-Encoding: identity", b"Transfer-Encoding:"),
    *(b"Transfer-Encoding : chunked", b"Transfer-Encoding: \x0bchunked", b"Content_Length: 3"),
    *(b"Host: other.test", b"Host: HOST", b" folded", b"no colon", b": nameless", b"X: a\x7fb"),
]
STRAY = [b"", b" ", b"\t", b"\r", b"\n", b"\r\n", b"\0", b"\x0b", b":", b",", b"\xa0"]


def generate(rng, authority, is_hostile):
    lines = [VERSION, *rng.sample(LINES, rng.choice([0, 0, 1, 2]))]
    if is_hostile and rng.random() < 0.25:
        lines.append(rng.choice(BAD_LINES))
    body = rng.choice(BODIES)
    if rng.random() < 0.1:
        body = request(authority, VERSION)
    if body and rng.random() < 0.15:
        cut = rng.randrange(1, len(body))
        lines.append(b"Transfer-Encoding: chunked")
        body = chunked(body[:cut], body[cut:], trailers=rng.choice([b"", b"X: 1\r\n"]))
    rng.shuffle(lines)
    method, target = rng.choice(METHODS), rng.choice(TARGETS)
    version = rng.choice([b"1.1"] * 19 + [b"1.0"])
    data = request(authority, *lines, method=method, target=target, body=body, version=version)
    data = data.replace(b"HOST", authority.encode())
    if is_hostile and rng.random() < 0.35:
        # Where parsers differ is at the delimiters.
        at = rng.choice([i for i, byte in enumerate(data) if byte in b" :\r\n"])
        data = data[:at] + rng.choice(STRAY) + data[at + rng.randrange(2) :]
    return data


def deliver(gate, agent, data, rng):
    """What the agent has received whole, once the proxy has ended the connection."""
    before, logged = len(agent.requests), len(gate.proxy.audit.records("call"))
    # Whatever is left unfinished, this completes it or breaks it.
    data += get(agent.authority, b"Connection: close") + bytes(1000) + b"\r\n\r\n"
    cuts = sorted(rng.sample(range(len(data) - 1000), rng.randrange(4)))
    with gate.tunnel(agent.origin) as wire:
        with suppress(ConnectionError):
            for start, end in zip([0, *cuts], [*cuts, None], strict=True):
                wire.send(data[start:end])
                time.sleep(0.001)
        wire.receive_until()
    agent.server.settle()
    received = [r for r in agent.requests[before:] if r.headers.get("user-agent") != "cardgate"]
    records = gate.proxy.audit.records("call")[logged:]
    allowed = Counter(record["body_sha256"] for record in records if record["verdict"] != "block")
    assert Counter(r.sha256.hexdigest() for r in received if is_call(r)) <= allowed, data
    return [(r.method, r.target, r.fields, r.body) for r in received if r.complete]


def is_call(received):
    if received.method != "POST":
        return False
    with suppress(ValueError, LookupError):
        return received.json()["method"] == "SendMessage"
    return received.path in ("/rpc", "/rest/message:send")


@pytest.mark.paths("relay")
@pytest.mark.parametrize("is_hostile", [False, True], ids=["well-formed", "malformed"])
def test_both_paths_deliver_the_same_and_no_call_without_its_record(
    shared_proxy, connect, server, is_hostile
):
    gates = [connect(shared_proxy(POLICY, **options)) for options in ({}, {"args": ["--no-relay"]})]
    agent = server.agent(under="cleartext.test", tls=False)
    agent.publish(signer=None)
    for gate in gates:
        gate.passes(gate.call(agent.rpc), agent, "signature.missing")
    outcomes = Counter()
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        data = b"".join(
            generate(rng, agent.authority, is_hostile) for _ in range(rng.randint(1, 4))
        )
        relayed, proxied = (deliver(gate, agent, data, rng) for gate in gates)
        assert relayed == proxied[: len(relayed)], (seed, data)
        outcomes["stricter" if relayed != proxied else "same" if relayed else "nothing"] += 1
    assert outcomes["same"] > ROUNDS // 5, outcomes
