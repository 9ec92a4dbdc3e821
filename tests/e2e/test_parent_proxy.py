"""A real Squid as the parent proxy."""

import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import psutil
import pytest

from tests.deploy.network import accepts, free_port
from tests.e2e.harness import CARD_PATH, KEYS_PATH, wait_for

PASSWORD = "p@ss:w/rd"
PASSWORD_HELPER = Path("/usr/lib/squid/basic_ncsa_auth")
POLICY = {
    "agents": [{"match": "*.plain.test", "allow_http": True}],
    "other_traffic": {"passthrough": ["*.pinned.test"]},
}
CONFIG = """
http_port 127.0.0.1:{port}
auth_param basic program {helper} {folder}/passwords
auth_param basic children 1
acl known proxy_auth REQUIRED
http_access allow known
http_access deny all
dns_nameservers 127.0.0.1
hosts_file {folder}/hosts
logformat brief %rm %ru %>Hs %un
access_log stdio:{folder}/access.log brief
cache_log {folder}/cache.log
cache deny all
pid_filename none
netdb_filename none
pinger_enable off
visible_hostname parent.test
shutdown_lifetime 0 seconds
max_filedescriptors 1024
"""


@pytest.fixture
def squid():
    program = shutil.which("squid", path=f"{os.environ['PATH']}:/usr/sbin")
    if not (program and PASSWORD_HELPER.exists() and shutil.which("openssl")):
        pytest.skip("needs Debian's Squid and openssl")
    port = free_port()
    plain_host = f"x{secrets.token_hex(5)}.plain.test"
    # Not under tmp_path, which Squid cannot enter once it has dropped root.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if os.geteuid() == 0:
            shutil.chown(folder, "proxy")
        digest = subprocess.check_output(["openssl", "passwd", "-apr1", PASSWORD], text=True)
        (folder / "passwords").write_text(f"gate:{digest}")
        (folder / "hosts").write_text(f"127.0.0.1 {plain_host}\n")
        config = folder / "squid.conf"
        config.write_text(CONFIG.format(port=port, helper=PASSWORD_HELPER, folder=folder))
        with subprocess.Popen([program, "-N", "-n", f"test{port}", "-f", config]) as process:
            try:
                wait_for(lambda: accepts(port), "Squid to listen")
                yield SimpleNamespace(
                    address=f"127.0.0.1:{port}",
                    plain_host=plain_host,
                    log=folder / "access.log",
                    process=process,
                )
            finally:
                process.terminate()


@pytest.fixture
def behind(start_proxy, connect, squid, path):
    def start(password):
        if path == "mitmdump":
            args = [f"--mode=upstream:http://{squid.address}", f"--upstream-auth=gate:{password}"]
            return connect(start_proxy(POLICY, args=args))
        url = f"http://gate:{quote(password, safe='')}@{squid.address}"
        return connect(start_proxy(POLICY, env={"CARDGATE_UPSTREAM_PROXY": url}))

    return start


def ports_dialled(pid):
    return {c.raddr.port for c in psutil.Process(pid).net_connections("tcp") if c.raddr}


@pytest.mark.mitmdump
def test_calls_cards_and_keys_all_go_through_the_parent(behind, squid, server):
    gate = behind(PASSWORD)
    secure, plain = server.agent(), server.agent(squid.plain_host, tls=False)
    for agent in (secure, plain):
        agent.publish()
        for binding in ("JSONRPC", "HTTP+JSON", "GRPC"):
            answer = gate.send(agent.endpoint(binding), binding)
            assert (answer.status, answer.verdict != "block") == (200, True), answer
        assert len(agent.calls) == 3
        assert gate.get(agent.card_url).json()["name"] == "Ledger"
        assert not any("proxy-authorization" in request.headers for request in agent.requests)
    assert gate.passes(gate.call(secure.rpc), secure)["trust"] == "domain"
    assert secure.fetches(KEYS_PATH)

    assert {secure.port, plain.port} <= ports_dialled(squid.process.pid)
    assert not {secure.port, plain.port} & ports_dialled(gate.proxy.process.pid)
    # Many parents allow CONNECT only to TLS ports, so plain HTTP must not need one.
    for line in (f"GET {plain.url(CARD_PATH)} 200 gate", f"POST {plain.rpc} 200 gate"):
        wait_for(lambda line=line: line in squid.log.read_text(), squid.log.read_text)

    tampered = server.agent()
    tampered.serve(CARD_PATH, tampered.card() | {"name": "Another"})
    gate.refuses(gate.call(tampered.rpc), tampered, "signature.invalid")
    assert "p@ss" not in gate.proxy.console + gate.proxy.audit.text


@pytest.mark.paths("relay")
def test_a_parent_that_refuses_or_is_down_is_never_bypassed(behind, squid, server):
    gate = behind("wrong")
    secure, plain = server.agent(), server.agent(squid.plain_host, tls=False)
    later, pinned = server.agent(), server.agent(under="pinned.test")
    for agent in (secure, plain, later):
        agent.publish()
    for agent in (secure, plain):
        record = gate.refuses(gate.call(agent.rpc), agent, "card.unreachable")
        assert "407" in record["details"][0]["message"]
    squid.process.terminate()
    squid.process.wait()
    gate.refuses(gate.call(later.rpc), later, "card.unreachable")
    assert gate.get(later.url("/page")).status == 502
    with pytest.raises((OSError, AssertionError)):
        gate.tunnel(pinned.origin)
    assert [agent.connections for agent in (secure, plain, later, pinned)] == [[]] * 4
