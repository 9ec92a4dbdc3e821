import asyncio
import errno
import json
import os
import resource
import stat
import threading
from contextlib import contextmanager
from hashlib import sha256
from itertools import pairwise
from subprocess import PIPE

import jwt
import pytest

from cardgate.audit import AuditError, AuditLog, read_records, sinks
from cardgate.audit import log as log_module
from cardgate.audit.keys import load_audit_key
from cardgate.model.finding import Trust
from tests.audit.records import (
    call,
    calls,
    id_of,
    result,
    rotation,
    started,
    strictly_read,
    texts,
    verified,
    write_log,
)
from tests.audit.writer import spawn


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name in ("TICK", "SEAL_INTERVAL", "SYNC_INTERVAL"):
        monkeypatch.setattr(log_module, name, 0.02)
    monkeypatch.setattr(log_module, "LOOK_INTERVAL", 0)
    monkeypatch.setattr(sinks, "PATIENCE", 0.1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit.jsonl"


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@contextmanager
def room_for(path, size):
    """The kernel cuts a write short at this limit, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.stat().st_size + size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def events(path):
    return [record["event"] for record in strictly_read(path)]


def call_ids(*paths):
    return [record["id"] for record in read_records(paths) if record["event"] == "call"]


def test_the_chain_and_its_seals_can_be_checked_without_cardgate(tmp_path, path):
    write_log(tmp_path, ("call", call(trust=Trust.TRUSTED)), ("result", result()))
    lines, records = path.read_bytes().splitlines(), strictly_read(path)
    assert events(path) == ["start", "call", "result", "stop"]
    assert (records[0]["format"], records[0]["prev"]) == (1, None)
    assert [record["seq"] for record in records] == [0, 1, 2, 3]
    assert records[1].items() >= call().items()
    for line, following in pairwise(lines):
        assert json.loads(following)["prev"] == sha256(line).hexdigest()
    public = (tmp_path / "audit-key.pub.pem").read_text()
    stop = records[-1]
    assert jwt.decode(stop.pop("jws"), public, ["EdDSA"]) == stop


def test_the_log_and_its_key_are_for_their_owner_alone(tmp_path, path):
    write_log(tmp_path, rotation(tmp_path / "audit.jsonl.1"))
    for file in (path, tmp_path / "audit.jsonl.1", tmp_path / "audit-key.pem"):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("a\ud800b", "a\\ud800b"),
        ("\u202e\u2028\x9b\x1b[2J\n😀", "\u202e\u2028\x9b\x1b[2J\n😀"),
        (2**80, str(2**80)),
        (["é", float("nan"), Trust.NONE], ["é", None, "none"]),
    ],
)
def test_any_value_is_stored_as_one_line_of_ascii(tmp_path, path, value, stored):
    write_log(tmp_path, ("call", call(tenant=value)))
    assert strictly_read(path)[1]["tenant"] == stored
    assert verified(tmp_path).faults.count == 0


async def test_notes_keep_their_order_and_need_no_later_write(tmp_path, path):
    log = started(tmp_path)
    for number in range(100):
        log.note("result", result(number))
    log.write("call", call())
    assert events(path) == ["start", *["result"] * 100, "call"]
    log.note("card", {})
    await until(lambda: "card" in events(path))
    log.close()


async def test_only_new_records_are_sealed_and_synced_off_the_loop(tmp_path, path, monkeypatch):
    log = started(tmp_path)
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((threading.current_thread(), os.fstat(fd).st_size))
    )
    log.write("call", call())
    await until(lambda: "checkpoint" in events(path))
    await until(lambda: synced and synced[-1][1] == path.stat().st_size)
    assert threading.current_thread() not in dict(synced)
    await asyncio.sleep(0.1)
    assert events(path) == ["start", "call", "checkpoint"]
    log.close()
    with pytest.raises(AuditError, match="not open"):
        log.write("call", call())


async def test_calls_are_refused_while_syncing_fails(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    log = started(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        await until(lambda: not log.writable)
        with pytest.raises(AuditError, match="Input/output error"):
            log.write("call", call())
    await until(lambda: log.writable)
    log.close()


@pytest.mark.parametrize("can_blank", [True, False])
@pytest.mark.parametrize("room", [0, 1, 100, 400, -1])
async def test_a_full_disk_harms_no_record_of_any_worker(
    tmp_path, path, monkeypatch, room, can_blank
):
    warnings = []
    log, other = started(tmp_path, warnings), started(tmp_path)
    if not can_blank:
        monkeypatch.setattr(os, "pwrite", lambda *_: 0)
    before = path.stat().st_size
    log.note("result", result(0))
    log.write("call", call(0))
    all_but_the_line_end = path.stat().st_size - before - 1
    with room_for(path, all_but_the_line_end if room < 0 else room):
        log.note("result", result(1))
        for _ in range(2):
            with pytest.raises(AuditError, match="cannot write the audit log"):
                log.write("call", call(1))
        log.note("result", result(2))
        assert not log.writable
    other.write("call", call(2))
    await until(lambda: log.writable)
    log.write("call", call(3))
    log.close()
    other.close()

    outcome = verified(tmp_path)
    assert (texts(outcome.faults), outcome.unsealed) == ([], 0)
    records = strictly_read(path) if can_blank else list(read_records([path]))
    assert [r["id"] for r in records if r["event"] == "result"] == [id_of(n) for n in (0, 1, 2)]
    whole = (0, 1, 2, 3) if room < 0 and not can_blank else (0, 2, 3)
    assert call_ids(path) == [id_of(number) for number in whole]
    assert ["refused" in warnings[0], "again" in warnings[1], len(warnings)] == [True, True, 2]


async def test_notes_beyond_the_bound_are_counted_in_the_log(tmp_path, path, monkeypatch):
    monkeypatch.setattr(log_module, "MAX_WAITING", 5)
    log = started(tmp_path, [])
    with room_for(path, 0):
        for number in range(12):
            log.note("result", result(number))
    await until(lambda: log.writable)
    log.close()
    assert events(path).count("result") == 5
    assert texts(verified(tmp_path).limits)[0].startswith("7 records")


async def test_a_log_that_cannot_be_opened_or_begun_says_why(tmp_path):
    key = load_audit_key(tmp_path, None)
    os.mkfifo(tmp_path / "unread")
    for name, cause in (("no/such", "No such file"), ("", "directory"), ("unread", "No such dev")):
        with pytest.raises(AuditError, match=cause):
            AuditLog(tmp_path / name, key, print).start()


def test_a_moved_log_is_left_without_a_signal(tmp_path, path):
    moved = tmp_path / "moved"
    write_log(tmp_path, *calls([0]), lambda _: path.rename(moved), *calls([1]))
    assert (call_ids(moved), call_ids(path)) == ([id_of(0)], [id_of(1)])
    assert verified(tmp_path, path, moved).faults.count == 0


def test_a_signal_without_a_move_leaves_no_place_to_cut_the_head(tmp_path, path):
    write_log(tmp_path, *calls([0]), AuditLog.reopen, *calls([1]))
    assert not any("resumes" in record for record in strictly_read(path))


@pytest.mark.parametrize(
    ("fate", "act"), [("deleted", os.unlink), ("truncated", lambda path: os.truncate(path, 0))]
)
def test_a_destroyed_log_begins_anew_and_does_not_pass_for_a_rotation(tmp_path, path, fate, act):
    write_log(tmp_path, *calls([0]), lambda _: act(path), *calls([1]))
    assert call_ids(path) == [id_of(1)]
    (fault,) = texts(verified(tmp_path).faults)
    assert f"lacks records 0 to 1: the log was {fate}" in fault


async def test_calls_are_refused_until_a_deleted_folder_is_back(tmp_path):
    path = tmp_path / "logs/audit.jsonl"
    path.parent.mkdir()
    log = AuditLog(path, load_audit_key(tmp_path, None), print)
    log.start()
    path.unlink()
    path.parent.rmdir()
    with pytest.raises(AuditError, match="No such file"):
        log.write("call", call(0))
    path.parent.mkdir()
    log.write("call", call(1))
    log.close()
    assert call_ids(path) == [id_of(1)]


async def test_a_stuck_pipe_refuses_calls_and_recovers_when_read(tmp_path):
    pipe, copy = tmp_path / "pipe", tmp_path / "copy"
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    log = AuditLog(pipe, load_audit_key(tmp_path, None), print)
    log.start()
    for _ in range(2):
        with pytest.raises(AuditError, match="nothing is reading it"):
            log.write("call", call(0, content="x" * 2_000_000))
    received = os.read(reader, 1 << 21)
    await until(lambda: log.writable)
    log.write("call", call(1))
    log.close()
    copy.write_bytes(received + os.read(reader, 1 << 21))
    os.close(reader)
    assert call_ids(copy) == [id_of(1)]
    assert verified(tmp_path, copy).faults.count == 0


def at_once(workers):
    for worker in workers:
        assert worker.stderr.readline() == b"started\n"
    for worker in workers:
        worker.stdin.write(b"\n")
        worker.stdin.flush()


@pytest.mark.parametrize("to_pipe", [False, True])
def test_large_records_of_several_processes_never_interleave(tmp_path, path, to_pipe):
    reader, writer = os.pipe()
    streams = {"stdin": PIPE, "stdout": writer, "stderr": PIPE}
    workers = [spawn(tmp_path, "-" if to_pipe else path, 100, 50_000, **streams) for _ in range(3)]
    os.close(writer)
    at_once(workers)
    with os.fdopen(reader, "rb") as pipe, path.open("ab") as file:
        file.write(pipe.read())
    assert not any(b"refused" in worker.communicate()[1] for worker in workers)
    assert events(path).count("call") == 300
    outcome = verified(tmp_path)
    assert (outcome.faults.count, outcome.limits.count, outcome.writers) == (0, 0, 3)


def test_every_write_that_returned_survives_kill_9(tmp_path, path):
    workers = [spawn(tmp_path, path, 10**9, 20_000, stdin=PIPE, stderr=PIPE) for _ in range(3)]
    at_once(workers)
    written = {}
    for worker in workers:
        seen = [worker.stderr.readline() for _ in range(50)]
        worker.kill()
        written[worker.pid] = len(seen) + len(worker.stderr.read().split())
        worker.communicate()
    write_log(tmp_path)
    records = list(read_records([path]))
    for start in [record for record in records if record["event"] == "start"][:3]:
        own = [r for r in records if r["writer"] == start["writer"] and r["event"] == "call"]
        assert len(own) >= written[start["pid"]]
    outcome = verified(tmp_path)
    assert texts(outcome.faults) == []
    assert sum("has no stop" in text for text in texts(outcome.limits)) == 3
