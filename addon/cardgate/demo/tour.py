"""Calls each sample agent through a real proxy, and gathers what every party saw."""

import json
import ssl
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jwcrypto.jwk import JWK

from cardgate.demo.agents import RPC_PATH, Agents
from cardgate.demo.scenes import DOMAIN, Scene
from cardgate.model.finding import Outcome
from cardgate.model.state import AUDIT_LOG
from cardgate.proxy.authority import Authority
from cardgate.proxy.process import ProxyProcess

_CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "SendMessage",
    "params": {
        "message": {"messageId": "hello", "role": "ROLE_USER", "parts": [{"text": "Hello."}]}
    },
}


@dataclass(frozen=True)
class Answer:
    """What the client got."""

    id: str
    verdict: str
    trust: str
    findings: tuple[str, ...]
    error: str | None


@dataclass(frozen=True)
class Visit:
    scene: Scene
    answer: Answer
    received: bool
    """By the agent's own account."""
    logged_verdict: str | None
    reason: str | None
    """The audit log's message for the scene's finding, if the call was refused for it."""

    @property
    def as_expected(self) -> bool:
        scene, answer = self.scene, self.answer
        should_pass = scene.verdict is not Outcome.BLOCK
        return (
            answer.verdict == self.logged_verdict == scene.verdict
            and answer.trust == scene.trust
            and (scene.finding in answer.findings if scene.finding else not answer.findings)
            and self.received == (answer.error is None) == should_pass
        )


def tour(scenes: Sequence[Scene]) -> list[Visit]:
    key = JWK.generate(kty="EC", crv="P-256", kid="partner")
    authority = Authority.generate("cardgate demo agents")
    tls = authority.server_context(tuple(scene.host for scene in scenes))
    with (
        tempfile.TemporaryDirectory(prefix="cardgate-demo-") as temporary,
        Agents(scenes, key, tls) as agents,
        agents.serving(),
    ):
        folder = Path(temporary)
        arguments = _configure(folder, scenes, key, authority)
        with ProxyProcess(arguments, stderr=subprocess.DEVNULL) as proxy:
            answers = [_call(proxy, scene.host, agents.port) for scene in scenes]
        records = map(json.loads, (folder / AUDIT_LOG).read_bytes().splitlines())
        calls = {record["id"]: record for record in records if record["event"] == "call"}
    return [
        _visit(scene, answer, scene.host in agents.called, calls.get(answer.id, {}))
        for scene, answer in zip(scenes, answers, strict=True)
    ]


def _configure(folder: Path, scenes: Sequence[Scene], key: JWK, authority: Authority) -> list[str]:
    """The default policy, plus the partner's key. Returns the arguments of `cardgate run`."""
    keys, policy, ca = (folder / name for name in ("partner.json", "policy.yaml", "agents-ca.pem"))
    rules = [{"match": scene.host, "keys": keys.name} for scene in scenes if scene.has_listed_key]
    keys.write_text(key.export_public())
    policy.write_text(json.dumps({"agents": rules}))
    ca.write_bytes(authority.cert_pem)
    return [
        f"--state-dir={folder}",
        f"--policy={policy}",
        f"--upstream-ca={ca}",
        f"--resolve=*.{DOMAIN}=127.0.0.1",
    ]


def _call(proxy: ProxyProcess, host: str, port: int) -> Answer:
    tls = ssl.create_default_context(cafile=proxy.ca_file)
    with closing(HTTPSConnection(urlsplit(proxy.url).netloc, context=tls, timeout=30)) as client:
        client.set_tunnel(host, port)
        headers = {"Content-Type": "application/json", "A2A-Version": "1.0"}
        client.request("POST", RPC_PATH, json.dumps(_CALL), headers)
        response = client.getresponse()
        body = response.read()
    if response.status == 200:
        error = json.loads(body).get("error", {}).get("message")
    else:
        error = f"HTTP {response.status} {response.reason}"
    return Answer(
        id=response.getheader("Cardgate-Id", ""),
        verdict=response.getheader("Cardgate-Verdict", "none"),
        trust=response.getheader("Cardgate-Trust", "none"),
        findings=tuple(response.getheader("Cardgate-Findings", "").replace(",", " ").split()),
        error=error,
    )


def _visit(scene: Scene, answer: Answer, received: bool, record: dict[str, Any]) -> Visit:
    reasons = (d["message"] for d in record.get("details", ()) if d["code"] == scene.finding)
    return Visit(scene, answer, received, record.get("verdict"), next(reasons, None))
