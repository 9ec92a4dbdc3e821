"""Several workers on one port."""

import subprocess
from signal import SIGHUP, SIGKILL

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.harness import BIN, Client, wait_for

pytestmark = pytest.mark.paths("relay")


@pytest.fixture
def proxy(start_proxy):
    return start_proxy({"version": 1}, args=["--workers=2", "--admin=127.0.0.1:0"])


@pytest.fixture
def admin(proxy):
    with httpx.Client(base_url=proxy.admin_url, trust_env=False, verify=False) as client:
        yield client


def metric(admin, name):
    families = text_string_to_metric_families(admin.get("/metrics").text)
    return sum(s.value for family in families for s in family.samples if s.name == name)


def call_every_worker(proxy, agent):
    """Each new connection goes to either one. Returns the calls' records."""
    records = []

    def both_have_answered():
        with Client(proxy) as client:
            records.append(proxy.audit.wait("call", id=client.call(agent.rpc).id))
        return len({record["writer"] for record in records}) == 2

    wait_for(both_have_answered, "both workers to take a call")
    return records


def verify(proxy):
    command = [BIN / "cardgate", "audit", "verify", "--state-dir", proxy.state_dir]
    return subprocess.run(command, capture_output=True, text=True)


def workers(proxy):
    def listens(process):
        return any(c.laddr.port == proxy.port for c in process.net_connections("tcp"))

    return list(filter(listens, psutil.Process(proxy.process.pid).children()))


def test_two_workers_write_one_log_and_one_set_of_metrics(proxy, admin, agent):
    agent.publish()
    wait_for(lambda: admin.get("/readyz").status_code == 200, "readiness")
    records = call_every_worker(proxy, agent)
    assert len(agent.calls) == len(records)
    wait_for(lambda: metric(admin, "cardgate_calls_total") == len(records), "the sum")
    assert (metric(admin, "cardgate_workers"), admin.get("/healthz").status_code) == (2, 200)

    proxy.write("policy.yaml", {"unlisted_agents": "block"})
    proxy.signal(SIGHUP)
    wait_for(lambda: len(proxy.audit.records("policy")) >= 4, "both workers to reload")
    assert {record["verdict"] for record in call_every_worker(proxy, agent)} == {"block"}

    assert proxy.stop() == 0
    assert len(proxy.audit.records("stop")) == 2
    result = verify(proxy)
    assert result.returncode == 0, result


def test_a_killed_worker_is_replaced_under_the_last_good_policy(proxy, admin, agent):
    agent.publish()
    proxy.write("policy.yaml", {"unlisted_agents": "block"})
    wait_for(lambda: len(proxy.audit.records("policy")) >= 4, "both workers to reload")
    before = call_every_worker(proxy, agent)
    proxy.write("policy.yaml", "agents: [")
    proxy.audit.wait("policy", action="rejected")
    wait_for(lambda: metric(admin, "cardgate_calls_total") == len(before), "the sum")

    victim = workers(proxy)[0]
    victim.kill()
    proxy.wait_console(rf"process {victim.pid} ended")
    after = call_every_worker(proxy, agent)
    assert {record["verdict"] for record in after} == {"block"}
    assert len({record["writer"] for record in before + after}) == 3
    agent.assert_untouched()
    wait_for(lambda: metric(admin, "cardgate_calls_total") == len(before + after), "the sum")
    assert metric(admin, "cardgate_workers_lost_total") == 1
    wait_for(lambda: admin.get("/readyz").status_code == 200, "readiness")
    assert proxy.stop() == 0
    result = verify(proxy)
    assert result.returncode == 0, result


def test_no_process_outlives_a_killed_supervisor(proxy):
    children = psutil.Process(proxy.process.pid).children()
    assert len(workers(proxy)) == 2
    proxy.signal(SIGKILL)

    def has_ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(has_ended, children)), "the children to end")
    assert len(proxy.audit.records("stop")) == 2


def test_it_is_not_ready_while_the_log_cannot_be_written(proxy, admin, server):
    agent = server.agent(tls=False)
    wait_for(lambda: admin.get("/readyz").status_code == 200, "readiness")
    worker = workers(proxy)[0]
    limits = worker.rlimit(psutil.RLIMIT_FSIZE)
    worker.rlimit(psutil.RLIMIT_FSIZE, (1, limits[1]))

    def is_refused():
        with Client(proxy) as client:
            return "internal.error" in client.call(agent.rpc).findings

    wait_for(is_refused, "that worker to refuse a call")
    wait_for(lambda: admin.get("/readyz").status_code == 503, "/readyz to fail")
    assert admin.get("/healthz").status_code == 200
    worker.rlimit(psutil.RLIMIT_FSIZE, limits)
    wait_for(lambda: admin.get("/readyz").status_code == 200, "/readyz to recover")
