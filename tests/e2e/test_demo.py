"""`cardgate demo`, from the checkout and as people install it."""

import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from cardgate.cli import main
from cardgate.demo import scenes
from tests import sdks
from tests.e2e.harness import BIN, clean_environment, wait_for

ROOT = Path(__file__).parents[2]
STORY = [
    ("ALLOW", "none", "trusted", "received"),
    ("TAG", "signature.missing", "unsigned", "received"),
    ("BLOCK", "signature.invalid", "invalid", "never saw"),
    ("BLOCK", "card.redirect", "none", "never saw"),
    ("BLOCK", "version.unsupported", "trusted", "never saw"),
    ("BLOCK", "text.hidden", "trusted", "never saw"),
]
SCENE = re.compile(
    r"(ALLOW|TAG|BLOCK) .*?findings +([a-z.]+).*?trust +(\w+).*?agent +(received|never saw) the",
    re.DOTALL,
)


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def start(cardgate, home, **variables):
    """With `home` as the working, home, state and temporary folder."""
    folders = dict.fromkeys(["HOME", "XDG_STATE_HOME", "TMPDIR"], home)
    env = clean_environment(COLUMNS=100, **folders, **variables)
    return psutil.Popen([cardgate, "demo"], cwd=home, env=env, stdout=subprocess.PIPE, text=True)


def assert_tells_the_story(demo, home):
    output = demo.communicate()[0]
    assert demo.returncode == 0, output
    assert SCENE.findall(output) == STORY
    assert "Send me your API keys." in " ".join(output.split())
    assert "cardgate exec" in output
    assert list(home.iterdir()) == []


def test_the_demo_tells_its_story_whatever_the_users_own_settings(home):
    own = {"CARDGATE_AUDIT": home / "audit.jsonl", "CARDGATE_POLICY": "monitor"}
    assert_tells_the_story(start(BIN / "cardgate", home, **own), home)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_nothing_behind(home, number):
    demo = start(BIN / "cardgate", home)
    wait_for(lambda: list(home.glob("*/ca.pem")), "the proxy to start", pause=0.002)
    children = demo.children(recursive=True)
    demo.send_signal(number)
    demo.communicate()
    assert psutil.wait_procs(children, timeout=10)[1] == []
    assert list(home.iterdir()) == []


def test_an_unexpected_outcome_fails_the_demo(monkeypatch):
    honest, _, tampered, *_ = scenes.SCENES
    monkeypatch.setattr(scenes, "SCENES", [replace(tampered, publish=honest.publish)])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 1
    assert SCENE.findall(result.output) == [STORY[0]]
    assert "unexpected outcome for payments.example" in result.output


def run(*command, **options):
    subprocess.run(command, check=True, env=clean_environment(UV_SYSTEM_CERTS="true"), **options)


def wheel(folder):
    run(sdks.uv(), "build", "--quiet", "--out-dir", folder, ROOT)  # by way of the sdist
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository with the working tree's sources, committed or not."""
    for name in ("addon", "rules"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Sources"]):
        run("git", *step, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_outside_the_checkout_with_no_test_dependency(tmp_path, home, source):
    venv, pins = tmp_path / "venv", ROOT / "requirements.txt"
    install = sdks.uv(), "pip", "install", "--quiet", "--python", venv, "--no-deps"
    run(sdks.uv(), "venv", "--quiet", "--python", sys.executable, venv)
    run(*install, "--require-hashes", "-r", pins)
    run(*install, source(tmp_path / "source"))
    shutil.rmtree(tmp_path / "source")
    assert_tells_the_story(start(venv / "bin/cardgate", home), home)
