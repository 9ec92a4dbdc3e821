"""What `cardgate run` makes, accepts and refuses when it starts."""

import json
import socket
import stat
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from cardgate.cli import main
from tests.e2e.harness import BIN, Gate, Proxy, clean_environment
from tests.e2e.harness.proxy import RESOLVE

PEM = serialization.Encoding.PEM
PUBLIC = {"ca.pem", "ca-bundle.pem", "audit-key.pub.pem"}


def make_ca(folder, name, key=None, parent=None, *, days=30, ca=True):
    """Writes NAME.pem and NAME.key. Returns what a CA below it needs as `parent`."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer, signer = parent or (subject, key)
    now = datetime.now(UTC)
    period = now - timedelta(days=9), now + timedelta(days=days)
    link = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), 1, *period)
        .add_extension(x509.BasicConstraints(ca, None), True)
        .add_extension(x509.KeyUsage(*[False] * 5, True, True, False, False), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(link, False)
        .sign(signer, hashes.SHA256())
    )
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(PEM))
    traditional = serialization.PrivateFormat.TraditionalOpenSSL
    secret = key.private_bytes(PEM, traditional, serialization.NoEncryption())
    (folder / f"{name}.key").write_bytes(secret)
    return subject, key


def test_a_supplied_rsa_intermediate_is_enough_for_clients_of_its_root(
    start_proxy, connect, agent, tmp_path
):
    make_ca(tmp_path, "team", rsa.generate_private_key(65537, 2048), make_ca(tmp_path, "root"))
    proxy = start_proxy(args=[f"--ca-cert={tmp_path}/team.pem", f"--ca-key={tmp_path}/team.key"])
    assert proxy.ca_file.read_bytes() == (tmp_path / "team.pem").read_bytes()
    assert not (proxy.state_dir / "ca-key.pem").exists()
    proxy.ca_file = tmp_path / "root.pem"
    gate = connect(proxy)
    agent.publish()
    for binding in ("JSONRPC", "GRPC"):
        gate.passes(gate.send(agent.endpoint(binding), binding), agent)


@pytest.mark.paths("relay")
def test_keys_are_private_and_survive_a_restart(start_proxy, connect, agent):
    proxy = start_proxy(prefix=["sh", "-c", 'umask 0 && exec "$@"', "sh"])
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in proxy.state_dir.iterdir()}
    assert stat.S_IMODE(proxy.state_dir.stat().st_mode) == 0o700
    assert modes["ca-key.pem"] == modes["audit-key.pem"] == 0o600
    assert not any(b"PRIVATE" in (proxy.state_dir / name).read_bytes() for name in PUBLIC)
    gate = connect(proxy)
    proxy.restart()
    agent.publish()
    gate.passes(gate.call(agent.rpc), agent)


class FromVariables(Proxy):
    def command(self):
        return [BIN / "cardgate", "run"]


def test_every_flag_is_also_a_variable(authority, agent, tmp_path):
    flags = main.get_command(None, "run").params
    assert [flag.envvar for flag in flags if not flag.hidden] == [
        "CARDGATE_" + flag.name.upper() for flag in flags if not flag.hidden
    ]
    variables = {
        "CARDGATE_LISTEN": "127.0.0.1:0",
        "CARDGATE_POLICY": "strict",
        "CARDGATE_STATE_DIR": tmp_path / "state",
        "CARDGATE_AUDIT": "-",
        "CARDGATE_UPSTREAM_CA": authority.file,
        "CARDGATE_RESOLVE": f"other.example=127.0.0.2 {RESOLVE}",
    }
    log = tmp_path / "stdout.jsonl"
    prefix = ["sh", "-c", f'exec "$@" >{log}', "sh"]
    agent.publish(signer=None)
    with FromVariables("relay", tmp_path, None, env=variables, prefix=prefix) as proxy:
        with Gate(proxy) as gate:
            answer = gate.call(agent.rpc)
        assert proxy.stop() == 0
    assert (answer.verdict, answer.findings) == ("block", {"signature.missing"})
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [record["id"] for record in records if record["event"] == "call"] == [answer.id]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    make_ca(tmp_path, "good")
    make_ca(tmp_path, "expired", days=-1)
    make_ca(tmp_path, "leaf", ca=False)
    (tmp_path / "typo.yaml").write_text("\nmode: moniter\n")
    (tmp_path / "secret.yaml").write_text("clients: [{name: a, password_env: UNSET_PASSWORD}]")
    monkeypatch.chdir(tmp_path)

    def serve(work):
        work.close()
        raise AssertionError("the proxy started")

    monkeypatch.setattr("uvloop.run", serve)
    return tmp_path


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--listen 0.0.0.0:0", "open proxy"),
        ("--listen [::]:0", "open proxy"),
        ("--listen 0.0.0.0:0 --policy monitor", "open proxy"),
        ("--transparent 0.0.0.0:0", "open proxy"),
        ("--listen 8080", "HOST:PORT"),
        ("--listen 127.0.0.1:99999", "HOST:PORT"),
        ("--listen 127.0.0.1:{taken}", "already in use"),
        ("--admin 127.0.0.1:{taken}", "already in use"),
        ("--policy absent.yaml", "absent.yaml"),
        ("--policy typo.yaml", "typo.yaml:2"),
        ("--policy secret.yaml", "UNSET_PASSWORD"),
        ("--state-dir typo.yaml/below", "Not a directory"),
        ("--ca-cert good.pem", "go together"),
        ("--ca-cert good.key --ca-key good.pem", "no PEM certificate"),
        ("--ca-cert good.pem --ca-key leaf.key", "not the key"),
        ("--ca-cert leaf.pem --ca-key leaf.key", "not a CA"),
        ("--ca-cert expired.pem --ca-key expired.key", "expired"),
        ("--audit-key good.pem", "not an unencrypted key"),
        ("--upstream-ca typo.yaml", "no PEM certificate"),
        ("--upstream-proxy socks5://user:hunter2@127.0.0.1:1", "must be http://"),
        ("--upstream-proxy http://user:hunter2@[127.0.0.1:1", "must be http://"),
        ("--resolve agent.test", "NAME=IP"),
        ("--workers 0", "--workers"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_starts(folder, flags, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = flags.format(taken=taken.getsockname()[1]).split()
        result = CliRunner().invoke(
            main, ["run", "--state-dir=state", "--listen=127.0.0.1:0", *flags]
        )
    assert result.exit_code == 2, result
    assert cause in result.output
    assert "hunter2" not in result.output


@pytest.mark.parametrize("workers", [1, 2])
def test_it_does_not_start_without_a_log(tmp_path, workers):
    flags = [f"--state-dir={tmp_path}", f"--audit={tmp_path}", f"--workers={workers}"]
    result = subprocess.run(
        [BIN / "cardgate", "run", "--listen=127.0.0.1:0", *flags],
        env=clean_environment(),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert result.returncode == 2
    assert "Is a directory" in result.stderr
    assert "Traceback" not in result.stderr
