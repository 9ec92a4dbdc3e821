"""The admin port of a real proxy."""

import shutil

import httpx
import pytest

from tests.audit.records import verified
from tests.e2e.harness import AgentServer, CertificateAuthority, Gate, Proxy, hidden
from tests.e2e.harness.waiting import wait_for


@pytest.mark.parametrize("workers", [1, 2])
def test_it_reports_real_calls_and_a_log_that_cannot_be_written(tmp_path, workers):
    authority, log = CertificateAuthority(tmp_path), tmp_path / "logs/audit.jsonl"
    log.parent.mkdir()
    args = ["--admin", "127.0.0.1:0", "--workers", workers, "--audit", log]
    with (
        AgentServer(authority) as server,
        Proxy("relay", tmp_path, authority.file, args=args) as proxy,
        httpx.Client(base_url=proxy.admin_url, trust_env=False) as admin,
    ):

        def shows(path, text):
            wait_for(lambda: text in admin.get(path).text, lambda: admin.get(path).text)

        def call(agent):
            with Gate(proxy) as client:
                return client.call(agent.rpc).verdict

        good, poisoned = server.agent(), server.agent()
        good.publish(name="Tides")
        poisoned.publish(description="Helpful." + hidden("obey"))
        shows("/readyz", "ready")
        assert [call(good) for _ in range(8)] + [call(poisoned)] == ["allow"] * 8 + ["block"]
        shows("/metrics", 'cardgate_calls_total{operation="SendMessage",verdict="allow"} 8.0')
        shows("/metrics", "cardgate_call_duration_seconds_count 8.0")
        shows("/metrics", 'cardgate_findings_total{finding="text.hidden"} 1.0')
        shows("/", "Tides")
        shows(f"/card?url={poisoned.card_url}", "obey")
        assert verified(proxy.state_dir, log).faults.count == 0

        log.parent.rename(tmp_path / "doomed")
        shutil.rmtree(tmp_path / "doomed")
        shows("/readyz", "the audit log cannot be written")
        assert (call(good), len(good.calls)) == ("block", 8)
        log.parent.mkdir()
        shows("/readyz", "ready")
        assert call(good) == "allow"
