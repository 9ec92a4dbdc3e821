"""Runs what a container or a service would, as its user and with a read-only root."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from tests.deploy.network import DEPLOY, PROXY_USER, ROOT, as_user
from tests.e2e.harness import Proxy

STATE = "/var/lib/cardgate"


def tool(name):
    """A program from conda-forge, which .ci/run installs, or else one on the PATH."""
    found = shutil.which(name, path=ROOT / ".tools/conda/bin") or shutil.which(name)
    return found or pytest.skip(f"needs {name}: see .ci/run")


def make_keys(folder):
    tool("openssl")
    subprocess.run([DEPLOY / "make-keys.sh", folder], check=True)
    return folder


class Container(Proxy):
    """`command` on the site's inside host. `mounts` maps its absolute paths to the test's."""

    def __init__(self, site, folder, command, mounts=(), env=()):
        folder.mkdir()
        state = folder / "state"
        state.mkdir()
        os.chown(state, PROXY_USER, PROXY_USER)
        paths = {STATE: state, **dict(mounts)}

        def moved(text):
            for inner in sorted(paths, key=len, reverse=True):
                if inner in text:
                    return text.replace(inner, str(paths[inner]))
            return text

        self._command = [moved(str(part)) for part in command]
        variables = {"CARDGATE_STATE_DIR": STATE, "HOME": STATE, **dict(env)}
        variables["CARDGATE_UPSTREAM_CA"] = str(site.authority.file)
        # Only this mount namespace's view changes: without `bind`, the file system's own would.
        script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro / && exec "$@"'
        confined = ["unshare", "--mount", "sh", "-c", script, state]
        super().__init__(
            "relay",
            folder,
            None,
            env={name: moved(value) for name, value in variables.items()},
            prefix=[*site.inside.prefix, *confined, *as_user(PROXY_USER)],
        )

    def command(self):
        return self._command

    def seen_from(self, address, ca_file=None):
        """What a Client on another host needs."""
        return SimpleNamespace(url=f"http://{address}:{self.port}", ca_file=ca_file or self.ca_file)
