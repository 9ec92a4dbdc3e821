"""The addon inside mitmproxy's own interface."""

import socket

import httpx
import pytest

from tests.e2e.harness import wait_for


@pytest.mark.paths("mitmweb")
def test_mitmweb_loads_the_script_and_marks_flows(start_proxy, connect, server):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    args = ["--no-web-open-browser", "--web-port", port, "--set", "web_password=test"]
    gate = connect(start_proxy(args=args))
    gate.proxy.wait_console("Web server listening")
    tagged, refused, other = (server.agent() for _ in range(3))
    tagged.publish(signer=None)
    gate.passes(gate.call(tagged.rpc), tagged, "signature.missing")
    gate.refuses(gate.call(refused.rpc), refused, "card.missing")
    gate.get(other.url("/page"))

    def flows():
        listed = httpx.get(f"http://127.0.0.1:{port}/flows?token=test", trust_env=False).json()
        by_host = {flow["request"]["pretty_host"]: flow for flow in listed}
        return len(by_host) == 3 and by_host

    shown = wait_for(flows, "three flows in mitmweb")
    marks = [shown[agent.host]["marked"] for agent in (tagged, refused, other)]
    assert [bool(mark) for mark in marks] == [True, True, False]
    assert marks[0] != marks[1]
    assert "signature.missing" in shown[tagged.host]["comment"]
    assert "card.missing" in shown[refused.host]["comment"]
