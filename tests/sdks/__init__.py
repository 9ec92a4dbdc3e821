"""Servers and clients made with the official A2A SDKs, each a script that runs by itself.

server SETTINGS
    SETTINGS is a JSON list with an object for each agent: `host` (as advertised), and at will
    `bind` (127.0.0.1), `port` and `grpc_port` (0), `tls` (a PEM file with key and certificate),
    `key` (an ES256 key in PEM that signs the cards, as `test-key`), `extended` (the extended
    card's description), `compat` (a 1.x server also speaks 0.3, in JavaScript not over gRPC,
    and its card requires a token). It prints one line with the `url` and `grpc` of each, then
    a line for each message that it executes, and runs until its standard input closes.

client (TARGET BINDING MODE)...
    TARGET is an agent's base URL or a card file. BINDING is JSONRPC, HTTP+JSON or GRPC. MODE
    is send, stream, extended, or others (every task and push operation, during a stream). It
    prints a line of JSON for each case, with `result`, or else `error` and `message`. Proxy
    and CA come from the usual variables, and none is needed.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TOOLS = HERE.parents[1] / ".tools"
SDKS = ("python-1", "python-0.3", "javascript-1")


def _install(lock_file, folder, *commands):
    """Runs `commands` unless `folder` was made from this lock file. Safe across processes."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{lock_file.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp = folder / ".installed-from"
        if not stamp.exists() or stamp.read_bytes() != lock_file.read_bytes():
            for command in commands:
                subprocess.run(command, check=True, env=os.environ | {"UV_SYSTEM_CERTS": "true"})
            stamp.write_bytes(lock_file.read_bytes())


def uv():
    return shutil.which("uv", path=TOOLS / "uv/bin") or pytest.skip("needs uv: run `make install`")


def command(sdk, role):
    """The command line of an SDK's `server` or `client`, which is installed if need be."""
    if sdk == "python-1":
        return [sys.executable, str(HERE / f"python/{role}_v1.py")]
    if sdk == "python-0.3":
        pins, venv = HERE / "python/requirements-0.3.txt", TOOLS / "a2a-0.3"
        install = ("pip", "install", "-q", "--compile-bytecode", "--no-deps", "--require-hashes")
        _install(
            pins,
            venv,
            [uv(), "venv", "-q", "--clear", "--python", sys.executable, venv],
            [uv(), *install, "--python", venv, "-r", pins],
        )
        return [str(venv / "bin/python"), str(HERE / f"python/{role}_v03.py")]
    node, npm, project = shutil.which("node"), shutil.which("npm"), HERE / "js"
    if not (node and npm):
        pytest.skip("needs Node.js and npm")
    install = ("ci", "--silent", "--no-audit", "--no-fund", "--ignore-scripts")
    _install(
        project / "package-lock.json",
        project / "node_modules",
        [npm, "--prefix", project, *install],
    )
    return [node, str(project / f"{role}.js")]


@contextmanager
def serve(sdk, *settings, prefix=()):
    """Runs a server. Gives the `url` and `grpc` of each agent."""
    arguments = [*prefix, *command(sdk, "server"), json.dumps(settings, default=str)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            line = process.stdout.readline()
            assert line, f"the {sdk} server did not start"
            yield json.loads(line)
        finally:
            process.kill()


def call(sdk, cases, env=None, prefix=()):
    """Runs a client once for all (target, binding, mode) cases. Returns its report on each."""
    arguments = [*prefix, *command(sdk, "client"), *(str(part) for case in cases for part in case)]
    output = subprocess.run(arguments, env=env, stdout=subprocess.PIPE, check=True, timeout=100)
    return [json.loads(line) for line in output.stdout.splitlines()]
