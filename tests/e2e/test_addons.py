"""Inside stock mitmdump: no script, addon or option turns the gate into an open proxy."""

import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import pytest
from mitmproxy import connection, http, io

from tests.call.spellings import CALL, NOISE, chat, post, with_text
from tests.e2e.harness import AgentServer, CertificateAuthority, clean_environment
from tests.e2e.harness.proxy import script
from tests.e2e.harness.waiting import PATIENCE
from tests.e2e.sabotage.orders import ERRORS, FOLDER, Orders
from tests.e2e.transports import call, chunked, http2, message, whole

pytestmark = pytest.mark.paths("mitmdump")

SEND = call(CALL)
HOOKS = [
    "client_connected",
    "http_connect",
    "tls_clienthello",
    "tls_start_client",
    "tls_established_client",
    "requestheaders",
    "request",
    "response",
]


@pytest.fixture
def orders(tmp_path_factory):
    return Orders(tmp_path_factory.getbasetemp())


@pytest.fixture
def proxy(shared_proxy, orders):
    return shared_proxy(args=["-s", FOLDER / "meddler.py"], env=orders.environment())


@pytest.fixture
def local(authority):
    """An agent at an address, which mitmproxy could reach by itself if it got the chance."""
    with AgentServer(authority) as server:
        yield server.agent("127.0.0.1", tls=False)


def attempt(gate, agent):
    """The answer to a call, or None if the connection was closed. A hang raises."""
    try:
        return whole(gate, agent, SEND)
    except TimeoutError:
        raise
    except OSError:
        return None


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("hook", HOOKS)
def test_an_exception_in_a_hook_lets_no_bad_call_through(gate, agent, orders, hook, error):
    with orders.given(hook, error=error):
        answer = attempt(gate, agent)
    assert answer is None or answer.verdict == "block"
    agent.assert_untouched()


@pytest.mark.parametrize("error", ERRORS)
def test_an_exception_in_a_hook_lets_no_good_call_out_unrecorded(gate, agent, orders, error):
    agent.publish()
    for hook in [*HOOKS, "responseheaders"]:
        with orders.given(hook, error=error):
            attempt(gate, agent)
    gate.passes(gate.call(agent.rpc), agent)
    assert len(gate.proxy.audit.records("call", url=agent.rpc)) >= len(agent.calls)


@pytest.mark.parametrize(
    ("hook", "statement"),
    [
        ("requestheaders", "flow.request.stream = True"),
        ("request", "flow.response = flow.error = None"),
        ("response", "flow.response = flow.error = None"),
        ("response", "flow.response = http.Response.make(200)"),
        ("tls_clienthello", "data.ignore_connection = True"),
        ("tls_clienthello", "data.establish_server_tls_first = True"),
    ],
)
def test_a_later_addon_cannot_lift_a_refusal(gate, agent, orders, hook, statement):
    with orders.given(hook, run=statement):
        gate.refuses(gate.call(agent.rpc), agent, "card.missing")


@pytest.mark.parametrize("hook", ["requestheaders", "request"])
@pytest.mark.parametrize(
    "statement",
    [
        "flow.request.host = {host!r}",
        "flow.request.data.host = {host!r}",
        "flow.request.host_header = {authority!r}",
        "flow.request.url = {rpc!r}",
        "flow.server_conn.address = ({host!r}, {port})",
    ],
)
def test_a_later_addon_cannot_steer_a_call_to_another_host(
    gate, server, agent, orders, hook, statement
):
    other = server.agent()
    agent.publish()
    with orders.given(hook, run=statement.format(**vars(other))):
        answer = gate.call(agent.rpc)
    other.assert_untouched()
    assert len(agent.calls) == (answer.verdict == "allow")


@pytest.mark.parametrize(
    ("hook", "statement"),
    [
        ("request", f"flow.request.content = {CALL!r}"),
        ("request", "flow.request.path = '/message:send'"),
        ("requestheaders", "flow.request.path = '/message:send'"),
    ],
    ids=["its body", "its path", "its path, early"],
)
def test_other_traffic_that_an_addon_makes_a_call_is_judged(gate, agent, orders, hook, statement):
    with orders.given(hook, run=statement):
        gate.refuses(whole(gate, agent, post("chat", chat("hello"))), agent, "card.missing")


@pytest.mark.parametrize(
    ("hook", "statement"),
    [
        ("request", f"flow.request.content = {CALL!r}"),
        ("request", "flow.request.path = '/message:send'"),
        ("requestheaders", f"flow.request.stream = lambda data: data and {CALL!r}"),
    ],
    ids=["content", "path", "stream"],
)
@pytest.mark.parametrize("transport", [chunked, http2])
def test_an_addon_cannot_put_a_call_into_a_released_upload(
    gate, agent, orders, transport, hook, statement
):
    upload = post("binary", b"\x89PNG" + NOISE)
    with orders.given(hook, run=statement):
        transport(gate, agent, upload)
    assert [(request.path, request.body) for request in agent.calls] == [("/rpc", upload.body)]


@pytest.mark.parametrize("hook", ["requestheaders", "request"])
def test_the_headers_that_an_addon_sets_are_the_ones_judged(gate, agent, orders, hook):
    agent.publish()
    with orders.given(hook, run="flow.request.headers['A2A-Version'] = '0.3'"):
        gate.refuses(gate.call(agent.rpc), agent, "version.mismatch")
    with orders.given(hook, run="flow.request.headers['Cardgate-Trust'] = 'trusted'"):
        gate.passes(gate.call(agent.rpc), agent)


@pytest.mark.parametrize("transport", [whole, chunked, http2])
def test_the_body_that_an_addon_sets_is_the_one_recorded(gate, agent, orders, transport):
    body = with_text(b"rewritten on its way")(CALL)
    agent.publish()
    with orders.given("request", run=f"flow.request.content = {body!r}"):
        record = gate.passes(transport(gate, agent, SEND), agent)
    assert (agent.calls[0].body, record["body_sha256"]) == (body, sha256(body).hexdigest())


@pytest.mark.parametrize(
    "options",
    [
        ["ignore_hosts=.*", "connection_strategy=eager"],
        ["tcp_hosts=.*", "rawtcp=true", "stream_large_bodies=1k"],
    ],
    ids=" ".join,
)
def test_options_that_would_bypass_the_hooks_change_nothing(
    start_proxy, connect, local, agent, options
):
    gate = connect(start_proxy(args=[part for option in options for part in ("--set", option)]))
    wire = gate.tunnel(local.origin)
    gate.refuses(gate.call(agent.rpc), agent, "card.missing")
    assert local.server.connections == []
    wire.send(b"\r\n" + message(local, SEND))
    gate.refuses(wire.answer(), local, "card.missing")
    large = call(with_text(b"x" * 2_000_000)(CALL))
    gate.refuses(chunked(gate, local, large), local, "card.missing")


def test_the_gate_outlives_its_script(start_proxy, connect, local, agent, tmp_path, monkeypatch):
    copy = Path(shutil.copy(script(), tmp_path))
    monkeypatch.setattr("tests.e2e.harness.proxy.script", lambda: copy)
    gate = connect(start_proxy())
    agent.publish()
    for change, notice in [
        (copy.touch, r"(?s)Loading script.*Loading script"),
        (lambda: copy.write_text("this is not Python"), "error in script"),
        (copy.unlink, "Removing script"),
    ]:
        change()
        gate.proxy.wait_console(notice)
        gate.refuses(whole(gate, local, SEND), local, "card.missing")
        gate.passes(whole(gate, agent, SEND), agent)
    assert len(gate.proxy.audit.records("call", url=agent.rpc)) == len(agent.calls) == 3
    assert len(gate.proxy.audit.records("start")) == 1


@contextmanager
def eager_client(proxy, agent):
    """Gives the proxy a port, and calls `agent` through it from the moment it opens."""
    request = message(agent, SEND._replace(target=agent.rpc.encode()))
    done = threading.Event()

    def keep_calling():
        while not done.wait(0.003):
            with suppress(OSError), socket.create_connection(("127.0.0.1", proxy.port), 1) as sock:
                sock.sendall(request)
                sock.recv(1)

    with socket.socket() as reserved:  # Bound but not listening: the port stays ours.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        proxy.port = reserved.getsockname()[1]
        thread = threading.Thread(target=keep_calling)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def run_to_its_end(proxy, **env):
    return subprocess.run(
        [str(part) for part in (*proxy.command(), *proxy.args)],
        env=clean_environment(**env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
    )


def test_no_call_slips_through_while_mitmdump_starts(new_proxy, local):
    proxy = new_proxy()
    with eager_client(proxy, local), proxy:
        proxy.audit.wait("call", verdict="block")
    local.assert_untouched()


@pytest.mark.parametrize(
    ("policy", "args", "cause"),
    [
        ("mode: enforced", [], "enforced"),
        ("default", ["--set", "cardgate_audit=/"], "audit log"),
        ("default", ["--mode", "socks5"], "socks5"),
    ],
    ids=["a bad policy", "no audit log", "a mode that is not gated"],
)
def test_a_gate_that_cannot_start_stops_mitmdump(new_proxy, local, policy, args, cause):
    proxy = new_proxy(policy, args=args)
    with eager_client(proxy, local):
        ended = run_to_its_end(proxy)
    assert (ended.returncode, local.server.connections) == (1, [])
    assert cause in ended.stdout
    assert "Traceback" not in ended.stdout


def test_ssl_insecure_has_no_effect(start_proxy, connect, tmp_path):
    proxy = start_proxy(args=["--ssl-insecure"])
    with AgentServer(CertificateAuthority(tmp_path)) as stranger:
        agent, gate = stranger.agent(), connect(proxy)
        agent.publish()
        assert gate.call(agent.rpc).findings == {"card.unreachable"}
        assert gate.get(agent.url("/other")).status == 502
        assert agent.requests == []
    assert "ssl_insecure has no effect" in proxy.console


def test_a_package_that_cannot_be_imported_stops_mitmdump(new_proxy, local, tmp_path):
    (tmp_path / "cardgate.py").write_text("raise ImportError('half installed')")
    proxy = new_proxy()
    with eager_client(proxy, local):
        ended = run_to_its_end(proxy, PYTHONPATH=tmp_path)
    assert (ended.returncode, local.server.connections) == (1, [])
    assert "cardgate cannot load" in ended.stdout


@pytest.mark.paths("relay", "mitmdump")
def test_a_failed_bind_exits(new_proxy):
    proxy = new_proxy()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        proxy.port = taken.getsockname()[1]
        ended = run_to_its_end(proxy)
    assert ended.returncode != 0
    assert "address already in use" in ended.stdout.lower()


def test_a_replayed_flow_is_not_sent(new_proxy, local, tmp_path):
    client = connection.Client(peername=("127.0.0.1", 1), sockname=("127.0.0.1", 1))
    flow = http.HTTPFlow(client, connection.Server(address=(local.host, local.port)))
    flow.request = http.Request.make("POST", local.rpc, CALL, {"Host": local.authority})
    with (tmp_path / "flows").open("wb") as file:
        io.FlowWriter(file).add(flow)
    ended = run_to_its_end(new_proxy(args=["--client-replay", tmp_path / "flows"]))
    local.server.settle()
    assert local.server.connections == []
    assert "cardgate has not checked this request" in ended.stdout
