"""The proxies under measurement, each a real process with its console in a file."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from cardgate.proxy.authority import Authority
from tests.bench.client import Route, expect
from tests.bench.traffic import DOMAIN
from tests.e2e.harness import Proxy, clean_environment, wait_for

SQUID = shutil.which("squid", path=os.defpath + ":/usr/sbin")
_CERTGEN = Path("/usr/lib/squid/security_file_certgen")
HAS_SQUID = bool(SQUID) and _CERTGEN.exists()
SQUID_HOSTS = 20_000

# Bare mitmdump has no --resolve. This also keeps it from looking up any name.
_MITMDUMP = """
import socket
from mitmproxy.tools.main import mitmdump
resolve = socket.getaddrinfo
socket.getaddrinfo = lambda _host, *rest, **named: resolve("127.0.0.1", *rest, **named)
mitmdump()
"""

# Every name is in the hosts file, so Squid never asks the name server that it insists on having.
_SQUID_CONF = """
http_port 127.0.0.1:{port} ssl-bump tls-cert={home}/ca.pem generate-host-certificates=on
sslcrtd_program {certgen}
sslcrtd_children 1 startup=1
sslproxy_session_cache_size 0
tls_outgoing_options cafile={home}/agents.pem default-ca=off
acl hello at_step SslBump1
ssl_bump peek hello
ssl_bump bump all
acl agents dstdomain -n .{domain}
http_access allow agents
http_access deny all
hosts_file {home}/hosts
ipcache_size 65536
dns_nameservers 127.0.0.1
udp_incoming_address 127.0.0.1
visible_hostname localhost
pinger_enable off
cache deny all
cache_mem 0
access_log daemon:{home}/access.log
cache_log {home}/cache.log
netdb_filename none
pid_filename none
max_filedescriptors 8192
shutdown_lifetime 0 seconds
"""


@dataclass
class Running:
    route: Route
    pid: int | None = None
    audit_log: Path | None = None

    def _tree(self):
        if self.pid is None:
            return []
        root = psutil.Process(self.pid)
        return [root, *root.children(recursive=True)]

    def cpu(self):
        """User and system seconds, from each process's CPU clock: /proc counts only in ticks."""
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in self._tree())

    def memory(self):
        return sum(process.memory_info().rss for process in self._tree())

    def descriptors(self):
        return sum(process.num_fds() for process in self._tree())

    def check_audit_log(self):
        if self.audit_log:
            calls = results = 0
            with self.audit_log.open("rb") as log:
                for line in log:
                    calls += b'"event":"call"' in line
                    results += b'"event":"result"' in line
            sent = self.route.tally["calls"]
            expect(calls == results == sent, f"{sent} calls and results logged", calls, results)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _listening(command, port, console, **how):
    def accepts():
        expect(process.poll() is None, f"{command[0]} to start", console.read_text()[-600:])
        sockets = psutil.Process(process.pid).net_connections("tcp")
        return any(s.status == psutil.CONN_LISTEN and s.laddr.port == port for s in sockets)

    with console.open("wb") as out:
        process = subprocess.Popen(command, stdout=out, stderr=out, env=clean_environment(), **how)
    try:
        wait_for(accepts, lambda: f"{command[0]} to listen", 60, 0.1)
        yield process.pid
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        process.wait()


@contextmanager
def direct(_folder, site, _streaming=False):
    yield Running(Route(site.port, site.ca_file))


@contextmanager
def mitmdump(folder, site, streaming=False):
    port = _free_port()
    options = [f"confdir={folder}", f"ssl_verify_upstream_trusted_ca={site.ca_file}"]
    options += ["stream_large_bodies=1"] * streaming
    command = [sys.executable, "-c", _MITMDUMP, "-q", "--listen-host", "127.0.0.1", f"-p{port}"]
    command += [f"--set={option}" for option in options]
    with _listening(command, port, folder / "console.txt") as pid:
        yield Running(Route(site.port, folder / "mitmproxy-ca-cert.pem", port), pid)


@contextmanager
def squid(_folder, site, _streaming=False):
    # A folder of its own, since Squid will not run as root and must be able to reach it.
    with tempfile.TemporaryDirectory(prefix="bench-squid-") as name:
        home, port, authority = Path(name), _free_port(), Authority.generate("Squid")
        names = ["agent", "tampered", "models", *(f"new-{n}" for n in range(SQUID_HOSTS))]
        (home / "hosts").write_text("".join(f"127.0.0.1 {n}.{DOMAIN}\n" for n in names))
        (home / "ca.pem").write_bytes(authority.cert_pem + authority.key_pem)
        (home / "agents.pem").write_bytes(site.ca_file.read_bytes())
        conf = _SQUID_CONF.format(port=port, home=home, certgen=_CERTGEN, domain=DOMAIN)
        (home / "squid.conf").write_text(conf)
        user = {"user": "proxy", "group": "proxy"} if os.geteuid() == 0 else {}
        for path in [home, *home.iterdir()] if user else ():
            shutil.chown(path, **user)
        command = [SQUID, "-N", "-d1", "-n", f"bench{port}", "-f", home / "squid.conf"]
        with _listening(command, port, home / "console.txt", cwd=home, **user) as pid:
            yield Running(Route(site.port, home / "ca.pem", port, hangs_up=True), pid)


def cardgate(path, *args, policy=lambda _site: "default"):
    @contextmanager
    def start(folder, site, _streaming=False):
        with Proxy(path, folder, site.ca_file, policy(site), args=args) as proxy:
            route = Route(site.port, proxy.ca_file, proxy.port, gated=True)
            running = Running(route, proxy.process.pid, proxy.audit.file)
            yield running
            proxy.stop()
            running.check_audit_log()

    return start


def crowd_member(number):
    """The host and path of one of many agents. Ten make a team, and 32 hosts share the teams."""
    team = number // 10
    return f"host-{team % 32}", f"/team-{team}/agent-{number}/"


def _thousand_rules(site):
    rules = [
        {
            "match": f"https://{crowd_member(team * 10)[0]}.{DOMAIN}:{site.port}/team-{team}",
            "operations": ["SendMessage", "GetTask"],
            "findings": {"signature.missing": "block"},
        }
        for team in range(1000)
    ]
    return {"agents": rules}


SUBJECTS = {
    "direct": direct,
    "mitmdump": mitmdump,
    "cardgate": cardgate("relay"),
    "no-relay": cardgate("no-relay"),
    "addon": cardgate("mitmdump", "--flow-detail=0"),
    "squid": squid,
    "2-workers": cardgate("relay", "--workers=2"),
    "1000-rules": cardgate("relay", policy=_thousand_rules),
}


@contextmanager
def started(names, site, streaming=False):
    """Fresh processes, by name. They start side by side, and each gate's log is checked last."""
    with tempfile.TemporaryDirectory(prefix="bench-") as root, ExitStack() as stack:

        def start(name):
            (folder := Path(root, name)).mkdir()
            return stack.enter_context(SUBJECTS[name](folder, site, streaming))

        with ThreadPoolExecutor() as pool:
            starts = {name: pool.submit(start, name) for name in names}
        yield {name: each.result() for name, each in starts.items()}
