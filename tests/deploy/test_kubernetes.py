"""The manifests, against a real API server, and the commands that they would run."""

import json
import subprocess
from contextlib import ExitStack

import httpx
import pytest
from ruamel.yaml import YAML

from tests.deploy.containers import Container, make_keys, tool
from tests.deploy.network import DEPLOY, INSIDE, OUTSIDE, PRIVATE, PROXY_USER, ROOT, post
from tests.docs.test_policies import BLOCK
from tests.e2e.harness import BIN, Client, clean_environment, wait_for

KUBERNETES = DEPLOY / "kubernetes"


def build(name):
    return subprocess.check_output([tool("kustomize"), "build", KUBERNETES / name], text=True)


def pod_of(name):
    documents = YAML(typ="safe").load_all(build(name))
    return next(d for d in documents if d["kind"] == "Deployment")["spec"]["template"]["spec"]


@pytest.fixture
def kubectl(site, authority, tmp_path):
    """An API server on the loopback of a namespace."""
    pem = authority.issue("127.0.0.1")
    (tmp_path / "tokens").write_text("token,admin,admin,system:masters\n")
    etcd = [tool("etcd"), f"--data-dir={tmp_path}/etcd", "--unsafe-no-fsync"]
    server = [
        tool("kube-apiserver"),
        *("--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1"),
        *(f"--advertise-address={INSIDE[4]}", "--service-cluster-ip-range=10.96.0.0/24"),
        *(f"--tls-cert-file={pem}", f"--tls-private-key-file={pem}"),
        *(f"--service-account-key-file={pem}", f"--service-account-signing-key-file={pem}"),
        *("--service-account-issuer=https://127.0.0.1", f"--token-auth-file={tmp_path}/tokens"),
        "--authorization-mode=RBAC",
    ]
    client = [
        *(*site.inside.prefix, tool("kubectl"), "--kubeconfig=/dev/null", "--token=token"),
        *("--server=https://127.0.0.1:6443", f"--certificate-authority={authority.file}"),
        f"--cache-dir={tmp_path}/cache",
    ]

    def kubectl(*arguments, **options):
        options |= {"capture_output": True, "text": True, "env": clean_environment()}
        return subprocess.run([*client, *arguments], **options)

    log = tmp_path / "servers.log"
    with ExitStack() as stack, log.open("wb") as output:
        for command in (etcd, server):
            process = subprocess.Popen(
                [*site.inside.prefix, *command], stderr=output, env=clean_environment()
            )
            stack.enter_context(process)
            stack.callback(process.kill)
        wait_for(
            lambda: kubectl("get", "--raw=/readyz").returncode == 0,
            lambda: f"the API server:\n{log.read_text()[-3000:]}",
            timeout=90,
            pause=1,
        )
        yield kubectl


def test_a_real_api_server_accepts_the_manifests(kubectl, tmp_path):
    def apply(manifests):
        flags = ("--dry-run=server", "--validate=strict", "--warnings-as-errors", "-o=name")
        return kubectl("apply", *flags, "-f", "-", input=manifests)

    keys = make_keys(tmp_path / "keys")
    assert not kubectl("create", "secret", "generic", "cardgate-keys", f"--from-file={keys}").stderr
    sidecar, gateway = build("sidecar"), build("gateway")
    result = apply(sidecar)
    assert (result.returncode, len(result.stdout.split())) == (0, 2), result
    (example,) = BLOCK.findall((ROOT / "docs/deploy/kubernetes.md").read_text())
    assert kubectl("create", "serviceaccount", "default").returncode == 0
    assert apply(example).stdout == "pod/planner\n"

    level = "pod-security.kubernetes.io/warn=restricted"
    assert kubectl("label", "namespace", "default", level).returncode == 0
    result = apply(gateway)
    assert result.returncode == 0, result
    assert {name.split("/")[0].split(".")[0] for name in result.stdout.split()} == {
        *("configmap", "service", "deployment"),
        *("horizontalpodautoscaler", "poddisruptionbudget", "networkpolicy"),
    }
    assert "unknown field" in apply(gateway.replace("minReplicas", "minReplica")).stderr


def start(site, folder, name, spec, keys):
    assert spec["args"][0] == "run"
    mounts = {"/etc/cardgate": KUBERNETES / name, "/etc/cardgate-keys": keys}
    assert {mount["mountPath"] for mount in spec["volumeMounts"]} > set(mounts)
    pod = site.enter_context(Container(site, folder, [BIN / "cardgate", *spec["args"]], mounts))
    ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
    with site.outside.entered(), httpx.Client(trust_env=False, verify=False) as kubelet:
        for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
            probe = spec[kind]["httpGet"]
            url = f"http://{INSIDE[4]}:{ports[probe['port']]}{probe['path']}"
            wait_for(lambda url=url: kubelet.get(url).status_code == 200, kind)
    return pod


def calls_in(pod):
    records = [json.loads(line) for line in pod.console.splitlines() if line.startswith("{")]
    return [
        (record["client"], record["verdict"]) for record in records if record["event"] == "call"
    ]


def test_the_sidecar_gates_its_pod_and_keeps_its_ca_when_it_restarts(site, tmp_path):
    pod, keys = pod_of("sidecar"), make_keys(tmp_path / "keys")
    firewall, sidecar = pod["initContainers"]
    (runtime,) = pod["containers"]
    assert sidecar["securityContext"]["runAsUser"] == PROXY_USER
    assert runtime["securityContext"]["runAsUser"] != PROXY_USER
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    (trust,) = (volumes[mount["name"]] for mount in runtime["volumeMounts"])
    assert [item["key"] for item in trust["secret"]["items"]] == ["ca.pem"]

    assert firewall["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["NET_ADMIN"]}
    command = " ".join(firewall["command"]).replace("/opt/cardgate", str(DEPLOY))
    command = command.replace("/etc/cardgate", str(KUBERNETES / "sidecar"))
    site.inside.run("setpriv", "--bounding-set=-all,+net_admin", *command.split())

    server = site.server(OUTSIDE[4])
    good, bad = (server.agent(under="v4.example") for _ in range(2))
    good.publish()
    for life in ("first", "second"):
        container = start(site, tmp_path / life, "sidecar", sidecar, keys)
        for agent in (good, bad):
            wire = site.dial(OUTSIDE[4], agent.port, keys / "ca.pem")
            wire.start_tls(agent.host)
            post(wire, agent.authority)
        assert container.stop() == 0
        assert calls_in(container) == [("local", "allow"), ("local", "block")]
    assert (len(good.calls), bad.calls) == (2, [])


def test_the_gateway_serves_pods_and_is_no_way_into_the_cluster(site, tmp_path):
    keys = make_keys(tmp_path / "keys")
    (spec,) = pod_of("gateway")["containers"]
    gateway = start(site, tmp_path / "pod", "gateway", spec, keys)
    agent, neighbour = site.server(OUTSIDE[4]).agent(under="v4.example"), site.server(PRIVATE)
    agent.publish()
    with site.outside.entered(), Client(gateway.seen_from(INSIDE[4], keys / "ca.pem")) as client:
        assert client.call(agent.rpc).verdict == "allow"
        assert client.get(neighbour.agent(under="private.example").origin).status == 403
    assert neighbour.connections == []
    assert gateway.stop() == 0
    assert calls_in(gateway) == [("cluster", "allow")]

    log = tmp_path / "pod.jsonl"
    log.write_text("".join(x for x in gateway.console.splitlines(True) if x.startswith("{")))
    verify = [BIN / "cardgate", "audit", "verify", "--key", keys / "audit-key.pub.pem", log]
    assert subprocess.run(verify).returncode == 0
