import threading

import pytest

from cardgate.model.endpoint import Endpoint
from cardgate.proxy.console import Console

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b\r\u202e\U000e0041\ud800\n12:00:00 allow  forged"
RULINGS = [{"code": "text.hidden", "action": "block", "message": HOSTILE}]
VERDICT = {"id": "1f", "verdict": "block", "would_block": False, "trust": "none"}
CALL = VERDICT | {"operation": "SendMessage", "url": "https://a.test", "findings": ["text.hidden"]}


def printed(*records):
    """The lines, without the closing summary."""
    texts = []
    console = Console(texts.append)
    for event, fields in records:
        console.observe(event, fields)
    console.close()
    return "\n".join(texts).split("\n")[:-1]


@pytest.mark.parametrize(
    ("event", "fields"),
    [
        ("call", CALL | {"details": RULINGS}),
        ("call", CALL | {"url": Endpoint("https", "a.test", 443, "/\x1b[2J\n\u202e").url}),
        (
            "card",
            VERDICT | {"action": "checked", "name": HOSTILE, "url": HOSTILE, "findings": RULINGS},
        ),
        (
            "egress",
            VERDICT | {"action": "refused", "host": "a.test", "port": 1, "details": RULINGS},
        ),
        ("policy", {"action": "rejected", "error": HOSTILE}),
        ("text", {"text": HOSTILE}),
    ],
)
def test_remote_text_can_neither_steer_the_terminal_nor_forge_a_line(event, fields):
    first, *rest = lines = printed((event, fields))
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert all(line.startswith(" " * 8) for line in rest)
    assert first[2] == ":"
    assert "[2J" in "".join(lines).replace("%5B", "[")


def test_a_call_is_one_line_and_its_result_none():
    (line,) = printed(("call", CALL), ("result", {"id": "1f"}))
    assert line[9:] == "block  SendMessage https://a.test  trust=none  text.hidden  id=1f"


def test_the_summary_counts_what_was_refused_or_spared_besides_calls():
    card = VERDICT | {"action": "refused", "url": "https://a.test/card", "findings": RULINGS}
    texts = []
    console = Console(texts.append)
    console.observe("card", card)
    console.observe("card", card | {"action": "delivered", "verdict": "tag", "would_block": True})
    console.observe("card", card | {"action": "delivered", "verdict": "allow"})
    for _ in range(2):
        console.observe("egress", VERDICT | {"action": "refused", "host": "b.test", "port": 1})
    console.close()
    text = "\n".join(texts)
    assert text.count("card   delivered") == text.count("(would block)") == 1
    assert text.endswith(
        "0 blocked; 1 card refused; 2 other requests refused; 1 request passed only by monitor mode"
    )


def test_a_stalled_terminal_drops_lines_says_so_and_still_counts():
    texts, stalled, go = [], threading.Event(), threading.Event()

    def write(text):
        stalled.set()
        go.wait()
        texts.append(text)

    console = Console(write)
    console.say("first")
    stalled.wait()
    for _ in range(25_000):
        console.observe("call", CALL)
    go.set()
    console.close()
    text = "\n".join(texts)
    assert "lines were dropped" in text
    assert text.count("SendMessage") <= 20_000
    assert text.endswith("stopped after 25000 A2A calls: 0 allowed, 0 tagged, 25000 blocked")


def test_a_closed_pipe_does_not_end_the_printing():
    texts, broken = [], threading.Event()

    def write(text):
        if not broken.is_set():
            broken.set()
            raise BrokenPipeError
        texts.append(text)

    console = Console(write)
    console.say("lost")
    broken.wait()
    console.close()
    assert "stopped after 0 A2A calls" in texts[0]
