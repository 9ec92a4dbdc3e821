"""Two hosts in namespaces of their own, joined only to each other."""

import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from pathlib import Path

import pytest

from tests.e2e.harness import AgentServer, Wire, rpc

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PROXY_USER, RUNTIME_USER = 18080, 1000
INSIDE = {4: "10.77.0.1", 6: "fd77::1"}
OUTSIDE = {4: "192.0.2.2", 6: "2001:db8::2"}
RESOLVER, PRIVATE, LINK_LOCAL = "10.77.0.53", "10.77.0.9", "169.254.7.7"
ADDRESSES = {
    "v4": OUTSIDE[4],
    "v6": OUTSIDE[6],
    "private": PRIVATE,
    "link": LINK_LOCAL,
    "loopback": "127.0.0.1",
    "inside": INSIDE[4],
}
"""What the site's DNS answers for a name that has such a label."""


def needs(*programs, root=True):
    if root and os.geteuid() != 0:
        pytest.skip("needs root")
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def as_user(uid):
    """A command prefix. It may read any file, since Python may be installed in root's home."""
    return [
        *("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"),
        "--securebits=+no_setuid_fixup",
        *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
    ]


class Host:
    """A network and a mount namespace, which end with the test's process at the latest."""

    def __init__(self, stack):
        holder = ["unshare", "--net", "--mount", "sh", "-c", "ip link set lo up && echo up && cat"]
        process = subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        stack.enter_context(process)
        if not process.stdout.readline():
            pytest.skip("needs network namespaces")
        self.pid = process.pid
        self.prefix = ["nsenter", "--net", "--mount", f"--target={self.pid}"]

    def run(self, *command, **options):
        return subprocess.run([*self.prefix, *map(str, command)], check=True, **options)

    @contextmanager
    def entered(self):
        """Sockets and threads that are made meanwhile belong to this host."""
        with (
            Path("/proc/thread-self/ns/net").open() as home,
            Path(f"/proc/{self.pid}/ns/net").open() as there,
        ):
            os.setns(there.fileno(), os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(home.fileno(), os.CLONE_NEWNET)

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands), text=True)


class Site(ExitStack):
    """`inside` is for the runtime and its proxy, `outside` for agents and DNS."""

    def __init__(self, authority, folder):
        super().__init__()
        self.authority = authority
        self.inside, self.outside = Host(self), Host(self)
        self.inside.ip(f"link add eth0 type veth peer name eth0 netns {self.outside.pid}")
        self.outside.ip(
            *(f"address add {a}/24 dev eth0" for a in (RESOLVER, PRIVATE, LINK_LOCAL, OUTSIDE[4])),
            *(f"address add {a}/64 dev eth0 nodad" for a in ("fd77::2", OUTSIDE[6])),
            "link set eth0 up",
        )
        self.inside.ip(
            f"address add {INSIDE[4]}/24 dev eth0",
            f"address add {INSIDE[6]}/64 dev eth0 nodad",
            "link set eth0 up",
            f"route add default via {RESOLVER}",
            "route add default via fd77::2",
        )
        resolv_conf = folder / "resolv.conf"
        resolv_conf.write_text(f"nameserver {RESOLVER}\n")
        self.inside.run("mount", "--bind", resolv_conf, "/etc/resolv.conf")
        self._serve_dns()

    def load_rules(self, *arguments):
        self.inside.run(DEPLOY / "nftables/load.sh", *(arguments or ["--all-users"]))

    def start(self, proxy):
        """Starts a proxy that has `proxy_prefix`."""
        os.chown(proxy.folder, PROXY_USER, PROXY_USER)
        return self.enter_context(proxy)

    @property
    def proxy_prefix(self):
        return [*self.inside.prefix, *as_user(PROXY_USER)]

    @property
    def runtime_prefix(self):
        return [*self.inside.prefix, *as_user(RUNTIME_USER)]

    def server(self, address, host=None):
        with (host or self.outside).entered():
            return self.enter_context(AgentServer(self.authority, address))

    def dial(self, address, port, ca_file=None, host=None):
        with (host or self.inside).entered():
            return self.enter_context(Wire((address, port), ca_file))

    def udp(self, host, address):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with host.entered():
            return self.enter_context(socket.socket(family, socket.SOCK_DGRAM))

    def _serve_dns(self):
        listener, done = self.udp(self.outside, RESOLVER), threading.Event()
        listener.bind((RESOLVER, 53))
        listener.settimeout(0.05)

        def serve():
            while not done.is_set():
                try:
                    query, client = listener.recvfrom(4096)
                except TimeoutError:
                    continue
                listener.sendto(_answer(query), client)

        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(done.set)


def _answer(query):
    """RFC 1035 4.1."""
    labels, at = [], 12
    while size := query[at]:
        labels.append(query[at + 1 : at + 1 + size].decode().lower())
        at += size + 1
    question, kind = query[12 : at + 5], query[at + 1 : at + 3]
    addresses = [ip_address(ADDRESSES[label]) for label in labels if label in ADDRESSES]
    records = [
        b"\xc0\x0c" + kind + b"\0\1\0\0\0\0" + len(address.packed).to_bytes(2) + address.packed
        for address in addresses
        if int.from_bytes(kind) == {4: 1, 6: 28}[address.version]
    ]
    head = query[:2] + b"\x81\x80\0\1" + len(records).to_bytes(2) + bytes(4)
    return head + question + b"".join(records)


def post(wire, authority):
    """A JSON-RPC call on a socket that has reached, or believes it has reached, an agent."""
    body = json.dumps(rpc())
    head = f"POST /rpc HTTP/1.1\r\nHost: {authority}\r\nA2A-Version: 1.0\r\n"
    wire.send(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    return wire.answer()
