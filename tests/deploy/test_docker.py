"""The Dockerfile and the compose file, as far as they can be tried without an engine."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.containers import Container, tool
from tests.deploy.network import DEPLOY, INSIDE, OUTSIDE, PROXY_USER, ROOT
from tests.e2e.harness import BIN, Client, clean_environment, wait_for

BUILD, FINAL = (
    [line.split(" ", 1) for line in stage.splitlines()[1:] if line[:1].isupper()]
    for stage in re.split("(?m)^FROM ", (DEPLOY / "Dockerfile").read_text())[1:]
)


@pytest.fixture(scope="module")
def compose():
    command = [tool("docker-compose"), "-f", DEPLOY / "compose/compose.yaml", "config"]
    return json.loads(subprocess.check_output([*command, "--format=json"]))


def test_the_image_copies_only_what_the_build_context_holds():
    sent = re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text())
    copies = [text.split()[:-1] for word, text in BUILD + FINAL if word == "COPY"]
    assert sorted(sent) == sorted(s for c in copies if "--from" not in c[0] for s in c)
    assert dict(FINAL)["USER"] == f"{PROXY_USER}:{PROXY_USER}"


@pytest.mark.timeout(400)
def test_the_images_commands_install_and_start_the_proxy(site, tmp_path):
    source, prefix, python = tmp_path / "src", tmp_path / "opt", tmp_path / "bin/python"
    source.mkdir()
    python.parent.mkdir()
    python.symlink_to(Path(sys.executable).resolve())
    # Compiling every module would double the test's cost. pip reads this as "compile = no".
    environment = clean_environment(PIP_NO_COMPILE="no", PIP_QUIET="1")
    environment["PATH"] = f"{python.parent}:{environment['PATH']}"
    for word, text in BUILD:
        if word == "COPY":
            *names, target = text.split()
            for name in names:
                if (ROOT / name).is_dir():
                    shutil.copytree(ROOT / name, source / target, symlinks=True)
                else:
                    shutil.copy(ROOT / name, source / target)
        elif word == "RUN":
            command = text.replace("/opt/cardgate", str(prefix))
            subprocess.run(command, shell=True, cwd=source, env=environment, check=True)
    shutil.rmtree(source)

    program, *arguments = json.loads(dict(FINAL)["ENTRYPOINT"]) + json.loads(dict(FINAL)["CMD"])
    container = Container(site, tmp_path / "container", [prefix / "bin" / program, *arguments])
    site.enter_context(container)
    agent = site.server(OUTSIDE[4]).agent(under="v4.example")
    agent.publish()
    with site.inside.entered(), Client(container) as client:
        for binding in ("JSONRPC", "GRPC"):
            assert client.send(agent.endpoint(binding), binding).verdict == "allow"
    assert container.stop() == 0
    shutil.rmtree(prefix)


def test_the_runtime_in_compose_has_no_other_way_out_and_no_key(compose):
    runtime = compose["services"]["runtime"]
    assert [compose["networks"][name].get("internal") for name in runtime["networks"]] == [True]
    assert runtime["cap_drop"] == ["ALL"]
    assert [(v["source"], v["read_only"]) for v in runtime["volumes"]] == [("trust", True)]
    assert not any("ports" in service for service in compose["services"].values())


def test_the_proxy_in_compose_serves_the_inside_network_alone(site, compose, tmp_path):
    service = compose["services"]["cardgate"]
    mounts = {v["target"]: v["source"] for v in service["volumes"] if v["type"] == "bind"}
    command = [BIN / "cardgate", *service["command"]]
    container = site.enter_context(Container(site, tmp_path / "container", command, mounts))
    _, _, *check = service["healthcheck"]["test"]
    probe = [*site.inside.prefix, sys.executable, *check]
    wait_for(lambda: subprocess.run(probe, env=clean_environment()).returncode == 0, "health")

    network = compose["networks"]["inside"]["ipam"]["config"][0]["subnet"].removesuffix("0/24")
    site.inside.ip(f"address add {network}2/24 dev eth0")
    site.outside.ip(f"address add {network}3/24 dev eth0")
    agent = site.server(OUTSIDE[4]).agent(under="v4.example")
    agent.publish()
    with site.outside.entered():
        with Client(container.seen_from(f"{network}2", container.state_dir / "ca-bundle.pem")) as c:
            assert c.call(agent.rpc).verdict == "allow"
        with Client(container.seen_from(INSIDE[4])) as stranger:
            assert stranger.get(f"http://{agent.authority}/").status == 407
