"""What holds for every command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cardgate.cli import main
from cardgate.demo.scenes import honest_card
from tests.e2e.harness import BIN, clean_environment


@pytest.fixture
def card(tmp_path):
    path = tmp_path / "card.json"
    path.write_text(json.dumps(honest_card("\u5929\u6c17", "https://a.test/rpc")))
    return path


def cardgate(*words, stdout=subprocess.PIPE, **variables):
    return subprocess.run(
        [BIN / "cardgate", *words],
        env=clean_environment(**variables),
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_commands_load_nothing_heavy():
    script = "import sys, cardgate.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"asyncio", "ssl", "rich", "mitmproxy", "cardgate.policy"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["chek"], "Did you mean 'check'?"),
        (["audit", "show", "x" * 5000], "File name too long"),
        (["check", "127.0.0.1:1", "--url", "https://a.test"], "no TARGET is a file"),
    ],
)
def test_a_mistake_is_named_with_status_2(words, message):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_letters_that_the_terminal_lacks_are_escaped(card):
    done = cardgate("check", "--offline", card, PYTHONIOENCODING="latin-1")
    assert (done.returncode, done.stderr) == (0, "")
    assert "\\u5929\\u6c17" in done.stdout


def test_output_that_cannot_be_written_is_one_line_of_error(card):
    with Path("/dev/full").open("w") as full:
        done = cardgate("check", "--offline", card, stdout=full)
    assert (done.returncode, done.stderr) == (2, "Error: No space left on device\n")


def test_exec_says_that_it_replaces_a_proxy_variable_but_not_its_password(tmp_path):
    parent = "http://user:hunter2@127.0.0.1:1"
    done = cardgate("exec", "--state-dir", tmp_path, "true", https_proxy=parent)
    assert done.returncode == 0
    assert "--upstream-proxy" in done.stderr
    assert "hunter2" not in done.stderr
