"""A worker process: `writer.py STATE_DIR DESTINATION CALLS CONTENT_BYTES`.

It waits for a line of input. Then it prints to standard error the number of each call whose write
returned, or `refused`.
"""

import asyncio
import subprocess
import sys
from pathlib import Path

from cardgate.audit import AuditError, AuditLog
from cardgate.audit.keys import load_audit_key
from tests.audit.records import call, result


def spawn(state_dir, destination, calls, content=0, **streams):
    command = [sys.executable, "-m", "tests.audit.writer", state_dir, destination, calls, content]
    root = Path(__file__).parents[2]
    return subprocess.Popen(list(map(str, command)), cwd=root, **streams)


async def _work(state_dir, destination, calls, content):
    key = load_audit_key(Path(state_dir), None)
    log = AuditLog(None if destination == "-" else Path(destination), key, lambda _: None)
    log.start()
    print("started", file=sys.stderr)
    sys.stdin.readline()
    for number in range(int(calls)):
        try:
            log.write("call", call(number, content="x" * (int(content) * (number % 3))))
            log.note("result", result(number))
            sys.stderr.write(f"{number}\n")
        except AuditError:
            sys.stderr.write("refused\n")
        await asyncio.sleep(0)
    log.close()


if __name__ == "__main__":
    asyncio.run(_work(*sys.argv[1:]))
