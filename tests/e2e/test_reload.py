"""Reloading and draining, while calls are in flight."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from signal import SIGHUP, SIGTERM

import grpc
import httpx
import pytest

from tests.deploy.network import accepts
from tests.e2e.harness import KEY, Client, Reply, Signer, grpc_frame, released, rpc, wait_for
from tests.e2e.harness.clients import SERVICE

BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
GRPC = {"Content-Type": "application/grpc"}
VERSION = [("a2a-version", "1.0")]
PAUSE = 0.05
"""Between a caller's calls, which leaves the cores to other tests."""
EVENTS = [b"data: 1\n\n", b"data: 2\n\n"]
FRAMES = [grpc_frame(b""), grpc_frame(b"\n\x03\n\x01t")]


def loads(proxy, action="loaded"):
    return proxy.audit.records("policy", action=action)


def change(proxy, act, action="loaded"):
    """Does `act`, and returns the record of what the proxy made of it."""
    before = len(loads(proxy, action))
    act()
    return wait_for(lambda: loads(proxy, action)[before:], f"a policy to be {action}")[-1]


def channel(proxy, agent):
    """The real library, since the harness's HTTP/2 takes a graceful GOAWAY for the end."""
    credentials = grpc.ssl_channel_credentials(proxy.ca_file.read_bytes())
    return grpc.secure_channel(agent.authority, credentials, [("grpc.http_proxy", proxy.url)])


class OpenCalls:
    """A slow call, an SSE stream and a gRPC stream, which the agent holds until `finish`."""

    def __init__(self, gate, agent, pool):
        self._go = threading.Event()
        path = f"/{SERVICE}/SendStreamingMessage"
        agent.publish()
        agent.route("/rpc", Reply(self._held(EVENTS), 200, {"Content-Type": "text/event-stream"}))
        agent.route(path, Reply(self._held(FRAMES), 200, GRPC, {"grpc-status": "0"}))
        agent.route("/rest/message:send", self._slow)
        self._sse = pool.submit(gate.call, agent.rpc, "SendStreamingMessage")
        self._unary = pool.submit(gate.send, agent.rest, "HTTP+JSON")
        self._grpc = channel(gate.proxy, agent).unary_stream(path)(b"", 100, VERSION)
        wait_for(lambda: len(agent.calls) == 3, "the calls to arrive")

    async def _held(self, parts):
        yield parts[0]
        await released(self._go)
        yield parts[1]

    async def _slow(self, _request):
        await released(self._go)
        return b"done"

    def finish(self):
        self._go.set()
        assert self._sse.result().body == b"".join(EVENTS)
        assert self._unary.result().body == b"done"
        assert list(map(grpc_frame, self._grpc)) == FRAMES


def keep_calling(proxy, agent, binding):
    """Calls until the proxy refuses connections. Returns how many calls were answered."""
    answered = 0
    with Client(proxy) as client:
        while True:
            try:
                answer = client.send(agent.endpoint(binding), binding)
            except httpx.ConnectError:
                return answered
            assert (answer.status, answer.verdict) == (200, "allow"), answer
            answered += 1
            time.sleep(PAUSE)


def keep_calling_grpc(proxy, agent):
    answered = 0
    with channel(proxy, agent) as open_channel:
        send = open_channel.unary_unary(f"/{SERVICE}/SendMessage")
        while True:
            try:
                assert send(b"", 30, VERSION)
            except grpc.RpcError as error:
                assert "Connection refused" in error.details()
                return answered
            answered += 1
            time.sleep(PAUSE)


@pytest.mark.paths("relay")
def test_fifty_reloads_and_a_sigterm_fail_no_call(start_proxy, connect, server):
    proxy = start_proxy({"version": 1})
    busy = server.agent()
    busy.publish()
    for binding in BINDINGS:
        connect(proxy).send(busy.endpoint(binding), binding)
    busy.requests.clear()
    with ThreadPoolExecutor(8) as pool:
        try:
            held = OpenCalls(connect(proxy), server.agent(), pool)
            callers = [pool.submit(keep_calling, proxy, busy, b) for b in BINDINGS[:2]]
            callers.append(pool.submit(keep_calling_grpc, proxy, busy))
            for number in range(50):
                proxy.write("policy.yaml", {"other_traffic": {"block": [f"h{number}.example"]}})
                change(proxy, lambda: proxy.signal(SIGHUP))
            proxy.signal(SIGTERM)
            answered = [caller.result() for caller in callers]
            assert proxy.process.poll() is None
            held.finish()
            assert proxy.process.wait(30) == 0
        finally:
            proxy.__exit__()
    assert min(answered) > 0
    assert len(busy.calls) == sum(answered)
    assert busy.fetches() == []
    assert len({record["policy_digest"] for record in loads(proxy)}) == 51
    assert [r["ended"] for r in proxy.audit.records("result")] == ["complete"] * (sum(answered) + 6)
    assert proxy.audit.records()[-1]["event"] == "stop"


@pytest.mark.paths("no-relay")
def test_without_the_relay_a_sigterm_lets_calls_finish_too(start_proxy, connect, agent):
    proxy = start_proxy()
    with ThreadPoolExecutor(2) as pool:
        try:
            held = OpenCalls(connect(proxy), agent, pool)
            change(proxy, lambda: proxy.signal(SIGHUP))
            proxy.signal(SIGTERM)
            wait_for(lambda: not accepts(proxy.port), "the port to close")
            held.finish()
            assert proxy.process.wait(30) == 0
        finally:
            proxy.__exit__()


@pytest.mark.paths("relay")
def test_a_stream_that_outlasts_the_drain_is_cut_and_logged(start_proxy, connect, agent):
    gate = connect(start_proxy({"limits": {"drain": "200ms"}}))

    async def endless():
        yield EVENTS[0]
        await released(threading.Event())

    agent.publish()
    agent.route("/rpc", Reply(endless(), 200, {"Content-Type": "text/event-stream"}))
    request = {"json": rpc("SendStreamingMessage"), "headers": {"A2A-Version": "1.0"}}
    with gate.http.stream("POST", agent.rpc, **request) as response:
        assert gate.proxy.stop() == 0
        with pytest.raises(httpx.TransportError):
            response.read()
    assert gate.proxy.audit.wait("result")["ended"] != "complete"


@pytest.mark.paths("relay", "mitmdump")
def test_a_broken_policy_changes_nothing(start_proxy, connect, server):
    good, banned = server.agent(), server.agent()
    good.publish()
    banned.publish()
    policy = {"agents": [{"match": banned.host, "deny": True}]}
    gate = connect(start_proxy(policy))
    proxy, file = gate.proxy, gate.proxy.policy
    digest = proxy.audit.wait("policy")["policy_digest"]
    for breakage, cause in [
        (lambda: proxy.write("policy.yaml", "agents: ["), "policy.yaml:"),
        (lambda: proxy.write("policy.yaml", "agent: []"), "Did you mean 'agents'"),
        (lambda: file.write_text(""), "no settings"),
        (file.unlink, "No such file"),
    ]:
        assert cause in change(proxy, breakage, "rejected")["error"]
        assert gate.passes(gate.call(good.rpc), good)["policy_digest"] == digest
        gate.refuses(gate.call(banned.rpc), banned, "call.denied")
    change(proxy, lambda: proxy.write("policy.yaml", {"version": 1}))
    gate.passes(gate.call(banned.rpc), banned)


def project(volume, generation, files):
    """Updates a folder as the kubelet does a ConfigMap's: links through one swapped link."""
    (volume / generation).mkdir(parents=True)
    for name, content in files.items():
        (volume / generation / name).write_text(json.dumps(content))
    (volume / "..next").symlink_to(generation)
    (volume / "..next").replace(volume / "..data")
    for name in files:
        if not (volume / name).is_symlink():
            (volume / name).symlink_to(f"..data/{name}")


@pytest.mark.paths("relay")
def test_a_config_map_swap_applies_to_a_cached_card(start_proxy, connect, agent, tmp_path):
    policy = {"agents": [{"match": agent.host, "keys": "keys.json"}]}
    project(tmp_path, "..1", {"policy.yaml": policy, "keys.json": KEY.jwks})
    gate = connect(start_proxy(args=["--policy", tmp_path / "policy.yaml"]))
    agent.publish()
    for generation, keys in (("..2", Signer("other").jwks), ("..3", KEY.jwks)):
        agent.requests.clear()
        files = {"policy.yaml": policy, "keys.json": keys}
        change(gate.proxy, lambda g=generation, f=files: project(tmp_path, g, f))
        if keys is KEY.jwks:
            assert gate.call(agent.rpc).trust == "trusted"
        else:
            gate.refuses(gate.call(agent.rpc), agent, "signature.untrusted")


def test_a_revoked_key_blocks_on_a_kept_connection(start_proxy, connect, agent, record_property):
    gate = connect(start_proxy({"version": 1}))
    agent.publish()
    gate.passes(gate.call(agent.rpc), agent)
    began = time.monotonic()
    gate.proxy.write("policy.yaml", {"revoked_keys": [KEY.thumbprint]})
    wait_for(lambda: gate.call(agent.rpc).verdict == "block", "the refusal", pause=0.03)
    record_property("seconds_to_block", round(time.monotonic() - began, 2))
    agent.requests.clear()
    gate.refuses(gate.call(agent.rpc), agent, "signature.invalid")
