"""The audit log through kill -9, a full disk and rotation, and a snapshot store that is damaged."""

import itertools
import json
import random
import shutil
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path
from signal import SIGHUP, SIGKILL

import pytest

from tests.call.spellings import CALL
from tests.e2e.harness import BIN, AgentServer, Wire, clean_environment, wait_for
from tests.e2e.transports import call, message

UNSHARE = ["unshare", "--map-root-user", "--mount"]
NUMBERS = itertools.count()


@pytest.fixture
def local(authority):
    with AgentServer(authority) as server:
        agent = server.agent("127.0.0.1", tls=False)
        agent.publish(signer=None)
        yield agent


def numbered(agent):
    """A call whose head alone tells which it is."""
    number = b"m-%d" % next(NUMBERS)
    request = call(CALL.replace(b"m-1", number), (b"X-Number", number))
    return message(agent, request._replace(target=agent.rpc.encode()))


@contextmanager
def load(proxy, agent, clients=4):
    """Counts the verdicts, and the broken connections as None. A client ends at its first."""
    done, verdicts = threading.Event(), []

    def keep_calling():
        try:
            with Wire(proxy.address, None) as wire:
                while not done.is_set():
                    wire.send(numbered(agent))
                    verdicts.append(wire.answer().verdict)
        except (OSError, HTTPException):
            verdicts.append(None)

    threads = [threading.Thread(target=keep_calling) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield verdicts
    finally:
        done.set()
        for thread in threads:
            thread.join()


def more(verdicts, count):
    goal = len(verdicts) + count
    wait_for(lambda: len(verdicts) >= goal, f"{count} more calls", pause=0.001)


def records_in(state_dir):
    records = []
    for file in state_dir.glob("audit.jsonl*"):
        for line in file.read_bytes().splitlines():
            with suppress(ValueError):  # A full disk tears a line. `verify` judges those.
                records.append(json.loads(line))
    return records


def assert_accounted_for(agent, state_dir):
    """Each call that reached the agent has one record, and the log verifies. Returns the report."""
    agent.server.settle()
    arrived = [request.headers["x-number"] for request in agent.calls]
    logged = Counter(
        r["message_id"]
        for r in records_in(state_dir)
        if r["event"] == "call" and r["verdict"] == "tag"
    )
    assert arrived
    assert [number for number in arrived if logged[number] != 1] == []
    assert len(set(arrived)) == len(arrived)
    command = [BIN / "cardgate", "audit", "verify", "--state-dir", state_dir]
    verify = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert verify.returncode == 0, verify.stdout + verify.stderr
    return verify.stdout


@pytest.mark.paths("relay")
@pytest.mark.timeout(300)
def test_after_twenty_kills_under_load_each_call_that_arrived_has_its_record(start_proxy, local):
    proxy, dice = start_proxy(), random.Random(1)
    for path in ["relay", "no-relay"] * 10:
        with load(proxy, local) as verdicts:
            more(verdicts, dice.randrange(20, 120))
            proxy.stop(SIGKILL)
        assert set(verdicts) <= {"tag", None}
        proxy.path = path
        proxy.start()
    assert proxy.stop() == 0
    print(len(local.calls), "calls;", assert_accounted_for(local, proxy.state_dir))
    events = Counter(record["event"] for record in records_in(proxy.state_dir))
    assert (events["start"], events["stop"]) == (21, 1)


def test_rotation_under_load_fails_no_call_and_loses_no_record(start_proxy, local):
    proxy = start_proxy()
    log = proxy.audit.file
    with load(proxy, local) as verdicts:
        for number in (3, 2, 1):
            more(verdicts, 30)
            log.rename(f"{log}.{number}")
            proxy.signal(SIGHUP)
            wait_for(lambda: log.exists() and b'"call"' in log.read_bytes(), "a call in a new log")
    assert set(verdicts) == {"tag"}
    assert proxy.stop() == 0
    assert_accounted_for(local, proxy.state_dir)
    assert len(local.calls) == len(verdicts)


@pytest.fixture
def cramped(new_proxy):
    """A proxy whose state folder is a 2 MiB disk that only it has mounted."""
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    proxy = new_proxy()
    proxy.state_dir.mkdir(exist_ok=True)
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'
    proxy._prefix = [*UNSHARE, "sh", "-c", mount, proxy.state_dir]
    with proxy:
        proxy.state_dir = Path(f"/proc/{proxy.process.pid}/root{proxy.state_dir}")
        if not proxy.is_stock:
            proxy.ca_file = proxy.state_dir / proxy.ca_file.name
        yield proxy


def fill(disk):
    with pytest.raises(OSError, match="No space left"):
        (disk / "filler").write_bytes(bytes(4 << 20))


@pytest.mark.mitmdump
def test_a_full_disk_stops_calls_and_nothing_else_until_there_is_room(
    cramped, connect, local, server, tmp_path
):
    gate, stranger, model = connect(cramped), server.agent(), server.agent()
    stranger.publish()
    with load(cramped, local) as verdicts:
        more(verdicts, 10)
        fill(cramped.state_dir)
        wait_for(lambda: verdicts.count("block") > 20, "refusals")
    assert set(verdicts) == {"tag", "block"}
    cramped.wait_console("No space left on device; A2A calls are refused")
    assert len(local.calls) == verdicts.count("tag")

    assert gate.call(local.rpc).findings == {"internal.error"}
    assert len(local.calls) == verdicts.count("tag")
    assert gate.request("PUT", model.url("/blob"), content=b"\x89PNG").status == 200
    assert gate.call(stranger.rpc).findings == {"internal.error"}
    stranger.assert_untouched()

    (cramped.state_dir / "filler").unlink()
    cramped.wait_console("can be written again")
    with load(cramped, local) as verdicts:
        more(verdicts, 10)
    assert set(verdicts) == {"tag"}
    assert gate.call(stranger.rpc).verdict == "allow"
    assert_accounted_for(local, shutil.copytree(cramped.state_dir, tmp_path / "copy"))


@pytest.mark.paths("relay", "mitmdump")
def test_a_damaged_snapshot_store_is_set_aside_as_it_was(new_proxy, connect, agent):
    proxy, damaged = new_proxy(), b"SQLite format 3\0" + random.Random(1).randbytes(8000)
    proxy.state_dir.mkdir(exist_ok=True)
    (proxy.state_dir / "snapshots.db").write_bytes(damaged)
    agent.publish()
    with proxy:
        gate = connect(proxy)
        gate.passes(gate.call(agent.rpc), agent)
        aside = Path(proxy.wait_console(r"is damaged .* set aside as (\S+)")[1])
    assert aside.read_bytes() == damaged
    command = [BIN / "cardgate", "cards", "list", "--state-dir", proxy.state_dir]
    assert agent.host in subprocess.check_output(
        command, env=clean_environment(COLUMNS=200), text=True
    )
