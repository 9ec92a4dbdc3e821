"""Every command in the README runs, in the order given, and every link leads somewhere."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.e2e.harness import AgentServer, CertificateAuthority
from tests.e2e.harness.clients import rpc
from tests.e2e.harness.proxy import BIN, RESOLVE, clean_environment

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
COMMANDS = [line.partition("#")[0].strip() for block in BLOCKS for line in block.splitlines()]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def shell(command, folder, variables):
    done = subprocess.run(
        ["bash", "-c", command], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


@pytest.mark.parametrize("command", [c for c in COMMANDS if c.startswith("make ")])
def test_the_make_commands_work(command):
    variables = clean_environment(ARGS="-n 0 tests/model/test_display.py", MAKEFLAGS="")
    expected = {"make demo": "in the audit log", "make test": " passed"}[command]
    assert expected in shell(command, ROOT, variables)


def test_the_cardgate_commands_work_in_order(tmp_path):
    authority = CertificateAuthority(tmp_path)
    (tmp_path / ".venv").symlink_to(BIN.parent)
    variables = clean_environment(
        CARDGATE_STATE_DIR=tmp_path / "state",
        CARDGATE_LISTEN="127.0.0.1:0",
        CARDGATE_RESOLVE=RESOLVE,
        CARDGATE_UPSTREAM_CA=authority.file,
    )
    activate, *commands = (c for c in COMMANDS if not c.startswith("make "))
    with AgentServer(authority) as server:
        agent = server.agent()
        (tmp_path / "card.json").write_text(json.dumps(agent.publish()))
        call = f"httpx.post({agent.rpc!r}, json={rpc()}, headers={{'A2A-Version': '1.0'}})"
        (tmp_path / "my_agent.py").write_text(f"import httpx\n{call}")
        said = {}
        for command in commands:
            line = f"{activate} && exec {command}".replace(":9090", ":0")
            run = serve if command.startswith("cardgate run") else shell
            said[command] = run(line, tmp_path, variables)
        assert len(agent.calls) == 2
    assert "1 A2A call: 1 allowed" in said["cardgate exec -- python my_agent.py"]
    assert agent.host in said["cardgate audit show"]
    assert agent.host in said["cardgate cards list"]
    assert agent.host in (tmp_path / "policy.yaml").read_text()


def serve(command, folder, variables):
    with subprocess.Popen(
        ["bash", "-c", command], cwd=folder, env=variables, stderr=subprocess.PIPE, text=True
    ) as proxy:
        assert any(line.startswith("ready") for line in proxy.stderr)
        proxy.send_signal(signal.SIGTERM)
        rest = proxy.stderr.read()
    assert proxy.returncode == 0, rest
    return rest


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
