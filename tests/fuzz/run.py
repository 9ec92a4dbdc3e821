"""Coverage-guided fuzzing of cardgate's own parsers: python -m tests.fuzz.run SECONDS

Needs atheris. The corpus is kept in .tools/fuzz-corpus. A fault does not stop the run: the first
input for each place that raises is saved in .tools/fuzz-faults, and the exit status is then 1.
`python -m tests.fuzz.run FILE` replays one.
"""

import hashlib
import os
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cardgate"]):
    from tests.fuzz import targets

CORPUS, FAULTS = Path(".tools/fuzz-corpus"), Path(".tools/fuzz-faults")


def save(folder, data):
    path = folder / hashlib.sha256(data).hexdigest()[:16]
    path.write_bytes(data)
    return path


def fuzz(seconds):
    for folder in CORPUS, FAULTS:
        folder.mkdir(parents=True, exist_ok=True)
    for seed in targets.seeds():
        save(CORPUS, seed)
    runs, faults, deadline = Counter(), set(), time.monotonic() + seconds

    def run_one(data):
        if time.monotonic() > deadline:
            print(f"{runs.total()} executions {dict(runs)}, {len(faults)} faults", flush=True)
            targets.SCRATCH.cleanup()
            # libFuzzer never returns, and takes SystemExit for a crash.
            os._exit(bool(faults))
        runs[targets.TARGETS[sum(data[:1]) % len(targets.TARGETS)].__name__] += 1
        try:
            targets.run_one(data)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), last.filename, last.lineno)) not in faults:
                faults.add(place)
                print(f"FAULT {save(FAULTS, data)}\n{traceback.format_exc(-4)}", flush=True)

    options = ["-max_len=4096", "-timeout=60", "-verbosity=0", f"-artifact_prefix={FAULTS}/"]
    atheris.Setup([sys.argv[0], *options, str(CORPUS)], run_one)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if sys.argv[1].isdigit():
        fuzz(int(sys.argv[1]))
    else:
        targets.run_one(Path(sys.argv[1]).read_bytes())
