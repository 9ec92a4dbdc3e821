"""A real proxy process, seen from outside."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from signal import SIGKILL, SIGTERM

from tests.e2e.harness.waiting import PATIENCE, wait_for

BIN = Path(sys.executable).parent
RESOLVE = "*.test=127.0.0.1"


def clean_environment(**more):
    """This process's variables, without those that would steer a proxy or a client."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("CARDGATE_") and not name.lower().endswith("_proxy")
    }
    return kept | {"PYTHONUNBUFFERED": "1"} | {name: str(value) for name, value in more.items()}


@cache
def script():
    return subprocess.check_output([BIN / "cardgate", "script"], text=True).strip()


class Audit:
    def __init__(self, file):
        self.file = file
        self._records, self._offset = [], 0

    @property
    def text(self):
        return self.file.read_text()

    def records(self, event=None, **fields):
        """Those written so far that have these values."""
        if self.file.exists():
            with self.file.open("rb") as log:
                log.seek(self._offset)
                lines = log.read()
            lines = lines[: lines.rfind(b"\n") + 1]
            self._offset += len(lines)
            self._records += map(json.loads, lines.splitlines())
        wanted = (fields | {"event": event} if event else fields).items()
        return [r for r in self._records if all(r.get(name) == value for name, value in wanted)]

    def wait(self, event, **fields):
        """The last such record, as soon as there is one."""
        return wait_for(
            lambda: self.records(event, **fields),
            lambda: f"a {event} record with {fields}; the last are {self.records(event)[-3:]}",
        )[-1]


class Proxy:
    """A context manager.

    `path` is relay, no-relay, mitmdump or mitmweb. `policy` is a preset's name, YAML text or a
    dict; `files` (name to bytes, text or a dict) are put beside it. `args` go last on the command
    line, and `prefix` first, as for prlimit.
    """

    def __init__(
        self, path, folder, upstream_ca, policy="default", *, files=(), args=(), env=(), prefix=()
    ):
        self.path, self.folder, self._upstream_ca = path, folder, upstream_ca
        self.args, self._env, self._prefix = list(args), dict(env), list(prefix)
        self.state_dir = folder / "state"
        self.audit = Audit(self.state_dir / "audit.jsonl")
        self.is_stock = path in ("mitmdump", "mitmweb")
        self.ca_file = (
            folder / "mitmproxy/mitmproxy-ca-cert.pem"
            if self.is_stock
            else self.state_dir / "ca.pem"
        )
        self.port, self.process = 0, None
        self._console = folder / "console.txt"
        for name, content in dict(files).items():
            self.write(name, content)
        is_preset = policy in ("default", "strict", "monitor")
        self.policy = policy if is_preset else self.write("policy.yaml", policy)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(SIGKILL)

    def write(self, name, content):
        """Replaces a file beside the policy (or `policy.yaml` itself) in one step."""
        content = json.dumps(content) if isinstance(content, dict) else content
        draft = self.folder / f".{name}.draft"
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        return draft.replace(self.folder / name)

    def command(self):
        if not self.is_stock:
            return [
                *(BIN / "cardgate", "run", "--listen", f"127.0.0.1:{self.port}"),
                *("--policy", self.policy, "--state-dir", self.state_dir),
                *("--upstream-ca", self._upstream_ca, "--resolve", RESOLVE),
                *(["--no-relay"] if self.path == "no-relay" else []),
            ]
        options = {
            "confdir": self.ca_file.parent,
            "ssl_verify_upstream_trusted_ca": self._upstream_ca,
            "cardgate_policy": self.policy,
            "cardgate_state_dir": self.state_dir,
            "cardgate_resolve": RESOLVE,
        }
        return [
            *(BIN / self.path, "--listen-host", "127.0.0.1", "-p", self.port, "-s", script()),
            *(part for name, value in options.items() for part in ("--set", f"{name}={value}")),
        ]

    def start(self):
        with self._console.open("wb") as console:
            self.process = subprocess.Popen(
                [str(part) for part in (*self._prefix, *self.command(), *self.args)],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                env=clean_environment(**self._env),
                start_new_session=True,
            )
        # If the test run is killed, this pipe closes and the proxy does not outlive it.
        self._reaper = subprocess.Popen(
            ["sh", "-c", f"read _; kill -KILL -{self.process.pid}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            if self.is_stock:
                port = self.wait_console(r"proxy.* listening at 127\.0\.0\.1:(\d+)")[1]
            else:
                port = self.wait_console(r"(?s)^proxy +http://[^\n]+:(\d+)$.*^ready")[1]
        except BaseException:
            self.stop(SIGKILL)
            raise
        self.port = int(port)
        self.address, self.url = ("127.0.0.1", self.port), f"http://127.0.0.1:{port}"
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self, number=SIGTERM):
        """Returns the exit status. SIGKILL goes to the workers too."""
        if self.process.poll() is None:
            (os.killpg if number == SIGKILL else os.kill)(self.process.pid, number)
        status = self.process.wait(PATIENCE)
        self._reaper.kill()
        self._reaper.wait()
        self._reaper.stdin.close()
        return status

    def restart(self, number=SIGTERM):
        """On the same port, with the same state. The console starts afresh."""
        self.stop(number)
        self.start()

    @property
    def console(self):
        return self._console.read_text(errors="replace")

    def wait_console(self, pattern):
        def printed():
            status = self.process.poll()
            found = re.search(pattern, self.console, re.MULTILINE)
            assert found or status is None, f"the proxy exited with {status}:\n{self.console}"
            return found

        return wait_for(printed, lambda: f"{pattern!r} in:\n{self.console}", 2 * PATIENCE, 0.03)

    @property
    def admin_url(self):
        return self.wait_console(r"^admin +(http://\S+)")[1]

    def client_environment(self):
        """What sends an unmodified Python or gRPC client through this proxy."""
        proxies = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        roots = ("SSL_CERT_FILE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NODE_EXTRA_CA_CERTS")
        return clean_environment(
            **dict.fromkeys(proxies, self.url), **dict.fromkeys(roots, self.ca_file)
        )
