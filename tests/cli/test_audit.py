import json
import os
import pty
import subprocess
import sys

import pytest
from click import unstyle
from click.testing import CliRunner

from cardgate.audit import progress
from cardgate.cli import layout, main
from cardgate.model.catalogue import Code
from cardgate.model.keys import read_key_set
from tests.audit.records import (
    THUMBPRINT,
    URL,
    call,
    calls,
    card,
    egress,
    id_of,
    result,
    rotation,
    ruling,
    started,
    write_log,
)
from tests.card.samples import Signer

NASTY = "\x1b[2J\u202e\nforged line"
JWK = json.dumps(Signer().jwk())


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    (state / "leaked.json").write_text(JWK)
    leaked = read_key_set(JWK.encode())[0].thumbprint
    hidden = ruling("text.hidden", f"It spells {NASTY}", path="/description")
    no_auth = ruling("auth.none", "It lists no scheme.", "tag")
    other = {"url": "https://eu.other.example:8443/agents/a", "key_thumbprint": None}
    refused = {"id": id_of(4), "action": "refused", "verdict": "block", "key_thumbprint": None}
    write_log(
        state,
        ("card", card(findings=[no_auth], name=NASTY)),
        ("call", call(0, verdict="tag", findings=["auth.none"])),
        ("call", call(1, task_id="task-0", key_thumbprint=leaked)),
        rotation(state / "audit.jsonl.1"),
        ("result", result(1, task_id=None, state=NASTY)),
        ("result", result(0)),
        ("call", call(2, verdict="block", findings=["text.hidden"], details=[hidden], **other)),
        ("egress", egress(3)),
        ("card", card(findings=[hidden], **refused)),
        ("call", call(5, verdict="tag", would_block=True, **other)),
        ("egress", egress(6, host=None, port=None)),
    )
    return state


def audit(state, *arguments, **more):
    environment = {"CARDGATE_STATE_DIR": str(state)}
    arguments = [str(argument).replace("STATE", str(state)) for argument in arguments]
    return CliRunner().invoke(
        main, ["audit", *arguments], env=environment, catch_exceptions=False, **more
    )


def in_a_process(state, *arguments, **streams):
    command = [sys.executable, "-m", "cardgate", "audit", *arguments, "--state-dir", state]
    return subprocess.Popen(command, stdout=subprocess.PIPE, **streams)


@pytest.mark.parametrize(
    ("arguments", "numbers"),
    [
        ([], range(7)),
        (["STATE/audit.jsonl", "STATE/audit.jsonl.1"], range(7)),
        (["STATE/audit.jsonl.1"], [0, 1]),
        (["--verdict", "BLOCK"], [2, 3, 4, 6]),
        (["--verdict", "would-block", "--verdict", "allow"], [1, 5]),
        (["--agent", "Tides.Example"], [0, 1, 4]),
        (["--agent", "*.other.example"], [2, 5]),
        (["--agent", "other.example"], []),
        (["--agent", "paste.example:443"], [3]),
        (["--agent", "https://eu.other.example:8443/agents/"], [2, 5]),
        (["--agent", "https://eu.other.example:8443/age"], []),
        (["--key", THUMBPRINT], [0]),
        (["--key", "STATE/leaked.json"], [1]),
        (["--task", "task-0"], [0, 1]),
        (["--since", "1h", "--verdict", "tag"], [0, 5]),
        (["--since", "2999-01-01"], []),
        (["--id", id_of(3)], [3]),
    ],
)
def test_show_selects_rows(state, arguments, numbers):
    shown = audit(state, "show", "--json", *arguments)
    assert shown.exit_code == 0
    assert [json.loads(line)["id"] for line in shown.stdout.splitlines()] == [*map(id_of, numbers)]


def test_show_joins_calls_with_results_across_a_rotation(state):
    first = json.loads(audit(state, "show", "--json").stdout.splitlines()[0])
    assert first["result"].items() >= result(0).items()
    heading, *lines = audit(state, "show").stdout.splitlines()
    assert (heading.split()[0], len(lines)) == ("TIME", 7)
    assert " ".join(lines[0].split()[2:]) == (
        f"{id_of(0)} tag trusted SendMessage 200 completed 12 ms {URL} auth.none"
    )


def test_a_narrow_terminal_gets_two_lines_a_call_with_an_id_that_can_be_explained(
    state, monkeypatch
):
    monkeypatch.setattr(layout, "columns", lambda: 80)
    first, second, *rest = unstyle(audit(state, "show").stdout).splitlines()
    assert first.endswith(f"Z  tag  SendMessage {URL}")
    assert second == f"  {id_of(0)[:12]}  200 completed 12 ms, trust trusted, auth.none"
    assert len(rest) == 12
    assert all(line.isprintable() for line in rest)
    assert id_of(0) in audit(state, "show", second.split()[0]).stdout


@pytest.mark.parametrize(
    ("number", "words"),
    [
        (0, ["TAG", "It lists no scheme.", Code.AUTH_NONE.remedy, "payload_form served"]),
        (2, ["BLOCK", "/description: It spells \\x1b[2J\\u202e", Code.TEXT_HIDDEN.remedy]),
        (3, ["other traffic paste.example:443", "paste.example is not allowed."]),
        (4, ["card fetch", "It spells"]),
        (5, ["Monitor mode let it pass"]),
    ],
)
def test_an_id_is_explained(state, number, words):
    text = " ".join(audit(state, "show", id_of(number)[:10].upper()).stdout.split())
    assert [word for word in words if word not in text] == []


@pytest.mark.parametrize("arguments", [[], ["--json"], [id_of(0)], [id_of(1)], [id_of(2)]])
def test_remote_text_stays_text(state, arguments):
    text = audit(state, "show", *arguments, color=True).stdout
    assert "forged line" in text
    assert not any(raw in text for raw in ("\x1b[2", "\u202e", "\nforged"))


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["show", "0" * 32], 1, "no record in"),
        (["show", "--since", "yesterday"], 2, "neither an age"),
        (["show", "--agent", "a b"], 2, "not a host name"),
        (["show", "--key", "my-kid"], 2, "thumbprint"),
        (["show", "--id", "xyz"], 2, "hexadecimal"),
        (["show", id_of(0), "--follow"], 2, "leave out"),
        (["show", "STATE/nothing"], 2, "No such file"),
        (["show", "STATE"], 2, "Is a directory"),
        (["show", "STATE/leaked.json"], 2, "not an audit log"),
        (["show", "--state-dir", "STATE/none"], 2, "holds no audit.jsonl"),
        (["verify", "STATE/nothing"], 2, "No such file"),
        (["verify", "--key", "STATE/leaked.json"], 2, "not an unencrypted key"),
        (["verify", "STATE/audit.jsonl", "--state-dir", "STATE/none"], 2, "--key: cannot read"),
    ],
)
def test_bad_input_is_named(state, arguments, status, words):
    shown = audit(state, *arguments)
    assert (shown.exit_code, words in shown.stderr) == (status, True)


def test_verify_needs_only_the_public_key_and_names_the_line(tmp_path):
    path = write_log(tmp_path, *calls(range(3)))
    (tmp_path / "audit-key.pem").unlink()
    lines = path.read_text().splitlines(True)
    shown = audit(tmp_path, "verify")
    assert (shown.exit_code, shown.stdout) == (0, "OK: 5 records of 1 writer, all sealed\n")

    key = ["--key", tmp_path / "audit-key.pub.pem"]
    shown = audit(tmp_path / "elsewhere", "verify", "-", *key, input="".join(lines[:-1]))
    assert (shown.exit_code, "has no stop" in shown.stdout) == (0, True)
    assert shown.stdout.endswith("3 unsealed\n")

    path.write_text("".join(lines).replace("message-1", "message-9"))
    shown = audit(tmp_path, "verify")
    assert shown.exit_code == 1
    assert shown.stdout.startswith(f"{path}:3: this record was edited")


async def test_follow_goes_on_across_a_rotation(tmp_path):
    log = started(tmp_path)
    with in_a_process(tmp_path, "show", "--follow", "--json") as process:
        try:
            for number in range(3):
                log.write("call", call(number))
                if number:
                    rotation(tmp_path / f"old-{number}")(log)
                log.write("result", result(number))
                while not (row := json.loads(process.stdout.readline()))["result"]:
                    pass
                assert row["id"] == id_of(number)
        finally:
            process.kill()
            log.close()


def test_follow_shows_a_piped_call_without_waiting_for_the_next(tmp_path):
    path = write_log(tmp_path, ("call", call()), ("result", result()))
    with in_a_process(tmp_path, "show", "-", "-f", "--json", stdin=subprocess.PIPE) as process:
        process.stdin.write(path.read_bytes())
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["id"] == id_of(0)


def test_a_closed_pipe_gives_no_traceback(tmp_path):
    write_log(tmp_path, *calls(range(3000)))
    with in_a_process(tmp_path, "show", stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_progress_shows_on_a_terminal_and_is_cleared(state, monkeypatch):
    screen, terminal = pty.openpty()
    monkeypatch.setattr(progress, "DELAY", 0)
    with (
        os.fdopen(terminal, "w") as stderr,
        os.fdopen(screen, "rb"),
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stderr", stderr)
        with progress.ProgressLine([state / "audit.jsonl"]) as line:
            line.advance((state / "audit.jsonl").stat().st_size // 2)
        drawn = b""
        while drawn.count(b"\r\x1b[K") < 2:
            drawn += os.read(screen, 100)
    assert b"reading: 50%" in drawn
