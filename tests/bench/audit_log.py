"""The cost of writing, showing and verifying the log: `python -m tests.bench.audit_log [CALLS]`."""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from cardgate.admin.activity import Activity
from tests.audit.records import call, id_of, result, started

BATCH = 1000
MEMORY_GOAL_MIB = 150


async def write(state, calls):
    """CPU seconds in the log, in the bare writes of as many bytes, and in the admin's sums."""
    log, activity = started(state), Activity()
    spent = dict.fromkeys(("call and result, logged", "a bare write", "both, counted"), 0.0)
    bare = os.open(state / "bare", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for first in range(0, calls, BATCH):
        # One call in 20 never ends, which is the hard case for `show`.
        pairs = [(call(n), result(n if n % 20 else -1)) for n in range(first, first + BATCH)]
        size = (state / "audit.jsonl").stat().st_size
        marks = [time.thread_time()]
        for made, ended in pairs:
            log.write("call", made)
            log.note("result", ended)
        marks.append(time.thread_time())
        line = bytes(((state / "audit.jsonl").stat().st_size - size) // BATCH)
        for _ in pairs:
            os.write(bare, line)
        marks.append(time.thread_time())
        for made, ended in pairs:
            activity.observe("call", made)
            activity.observe("result", ended)
        activity.drain(ready=True, cache_hits=BATCH, cache_misses=0, open_calls=0)
        marks.append(time.thread_time())
        for name, start, end in zip(spent, marks, marks[1:], strict=False):
            spent[name] += end - start
        os.ftruncate(bare, 0)
        await asyncio.sleep(0)
    os.close(bare)
    log.close()
    return spent


def run(state, *arguments):
    """CPU seconds and peak MiB of one command."""
    command = [sys.executable, "-m", "cardgate", "audit", *arguments, "--state-dir", str(state)]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(
        os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0
    )
    if status:
        sys.exit(f"{' '.join(arguments)} failed")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return usage.ru_utime + usage.ru_stime, peak


def main(most):
    highest = 0
    for calls in (most // 10, most):
        with tempfile.TemporaryDirectory() as folder:
            state = Path(folder)
            spent = asyncio.run(write(state, calls))
            print(f"\n{calls:,} calls, {(state / 'audit.jsonl').stat().st_size / 2**20:,.0f} MiB")
            for name, seconds in spent.items():
                print(f"  {name:24} {seconds / calls * 1e6:6.1f} µs a call")
            for name, arguments in {
                "verify": ["verify"],
                "show": ["show"],
                "show --json": ["show", "--json"],
                "show ID": ["show", id_of(calls - 1)],
            }.items():
                seconds, peak = run(state, *arguments)
                highest = max(highest, peak)
                each = seconds / calls * 1e6
                print(f"  {name:24} {each:6.1f} µs a call {seconds:6.1f} s {peak:5.0f} MiB")
    if highest >= MEMORY_GOAL_MIB:
        sys.exit(f"over {MEMORY_GOAL_MIB} MiB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
