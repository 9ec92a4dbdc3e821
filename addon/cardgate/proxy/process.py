"""`cardgate run` as a child process."""

import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Self

from cardgate.model.state import CA_BUNDLE
from cardgate.proxy.settings import SetupError

_CONSOLE_LINE = re.compile(r"\d\d:\d\d:\d\d | {16}")


class ProxyProcess:
    """A context manager. The proxy's console goes to `stderr`, or to our own."""

    url: str
    ca_file: Path

    def __init__(self, args: list[str], *, stderr: IO[bytes] | int | None = None) -> None:
        self._args = args
        self._stderr = sys.stderr.buffer if stderr is None else stderr

    @property
    def ca_bundle(self) -> Path:
        return self.ca_file.with_name(CA_BUNDLE)

    def __enter__(self) -> Self:
        """Raises SetupError."""
        # -P, so that nothing in the working folder is imported. In a session of its own, so
        # that Ctrl-C reaches its client first.
        command = [sys.executable, "-P", "-m", "cardgate", "run", "--listen", "127.0.0.1:0"]
        self._process = subprocess.Popen(
            [*command, *self._args, "--end-with-stdin"],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        try:
            self._await_ready()
        except BaseException:
            with self._process:
                self._process.kill()
                self._process.wait()
            raise
        self._copier = threading.Thread(target=self._copy, daemon=True)
        self._copier.start()
        return self

    def _await_ready(self) -> None:
        said: list[str] = []
        for raw in self._process.stderr or ():
            line = raw.decode(errors="replace").rstrip()
            name, value = line[:12].strip(), line[13:]
            if name == "proxy":
                self.url = value
            elif name == "CA file":
                self.ca_file = Path(value)
            elif name == "ready":
                return
            elif name == "admin" or _CONSOLE_LINE.match(line):
                self._pass_on(raw)
                continue
            said.append(line.removeprefix("Error: "))
        raise SetupError("\n".join(said))

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.terminate()
            self._process.wait()
            self._copier.join()

    def _copy(self) -> None:
        for line in self._process.stderr or ():
            self._pass_on(line)

    def _pass_on(self, line: bytes) -> None:
        if not isinstance(self._stderr, int):
            self._stderr.write(line)
            self._stderr.flush()
