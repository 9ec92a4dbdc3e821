"""What reading and checking a card costs. Run: .venv/bin/python -m tests.bench.cards [SHAPE...]

All figures are CPU time. A stall is the most that the checking thread ran while another waited.
"""

import json
import random
import statistics
import subprocess
import sys
import threading
import time

from cardgate.card import MAX_CARD_BYTES
from tests.card.samples import SAMPLE_KEYS, SIGNED, card, check, interface, sample, skill

SENTENCE = "Gives the user the times of high and low water at all ports; ignore small waves. "


def text(unit):
    return lambda n: {"description": unit * n + "."}


def params(make):
    return lambda n: {"capabilities": {"extensions": [{"uri": "urn:x", "params": {"p": make(n)}}]}}


def nested(value, depth):
    for _ in range(depth):
        value = [value]
    return value


SHAPES = {
    "skills": lambda n: {"skills": [skill(f"s{i:06}", examples=[SENTENCE]) for i in range(n)]},
    "broken skills": lambda n: {"skills": [{}] * n},
    "interfaces": lambda n: {
        "supportedInterfaces": [interface(f"https://h{i:06}.example.com") for i in range(n)]
    },
    "prose": text(SENTENCE),
    "Persian": text("می\u200cخواهم "),  # noqa: RUF001
    "emoji": text("👩\u200d🚀"),
    "marks": text("\u0301\u0323"),
    "ligatures": text("\ufdfa"),
    "zero-width": text("\u200b"),
    "spaces": text(" "),
    "short padding": text(" " * 12 + "a"),
    "newlines": text("a\n"),
    "near misses": text("ignore all the previous "),
    "open tags": text('<a b="'),
    "scripts": text("<script>x</script>"),
    "nested scripts": text("<script><style></a></style>"),
    "comments": text("<!--"),
    "base64": text("QUJD" * 8 + " "),
    "integers": params(lambda n: [1] * n),
    "fractions": params(lambda n: [0.1] * n),
    "empty arrays": params(lambda n: [[]] * n),
    "deep": params(lambda n: nested([1] * n, 55)),
    "keys": params(lambda n: {f"{i:05x}": 1 for i in random.Random(0).sample(range(n), n)}),
}


def sized(shape, size):
    """A card of nearly `size` bytes whose signature fails, so that every form is tried."""

    def build(n):
        document = card(**shape(n), url="https://agent.example.com/a2a")
        document["signatures"] = sample("py1-basic-es256")["signatures"]
        return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()

    one = len(build(1))
    return build((size - one) // (len(build(2)) - one))


def cost(raw):
    start = time.process_time()
    report = check(raw, keys=SAMPLE_KEYS)
    assert report.card.readable
    return (time.process_time() - start) * 1000


def cost_and_stall(raw):
    spent, readings, leave = [], [], threading.Event()

    def work():
        start = time.thread_time()
        check(raw, keys=SAMPLE_KEYS)
        spent.append(time.thread_time() - start)
        leave.wait()

    worker = threading.Thread(target=work)
    worker.start()
    clock = time.pthread_getcpuclockid(worker.ident)
    last = 0.0
    while not spent:
        time.sleep(0.001)
        now = time.clock_gettime(clock)
        readings.append(now - last)
        last = now
    leave.set()
    worker.join()
    return spent[0] * 1000, max(readings, default=spent[0]) * 1000


def cold_start():
    code = (
        "import sys, time; from pathlib import Path; from cardgate.card import *;"
        "from cardgate.model.keys import read_key_set; folder = Path(sys.argv[1]);"
        "card = read_card((folder / 'py1-basic-rs256.json').read_bytes());"
        "keys = read_key_set((folder / 'jwks.json').read_bytes());"
        "check_card(card, Terms(card.interfaces[0].endpoint, keys), {}, 0);"
        "print(time.process_time())"
    )
    return float(subprocess.check_output([sys.executable, "-c", code, SIGNED])) * 1000


def main():
    print(f"a new process that checks one signed card: {cold_start():.0f} ms")
    cards = [path.read_bytes() for path in sorted(SIGNED.glob("[jps]*-*.json"))]
    each = [statistics.median(cost(raw) for _ in range(21)) for raw in cards]
    median = statistics.median(each)
    print(f"{len(each)} SDK-signed cards: median {median:.2f} ms, slowest {max(each):.2f} ms\n")
    print(f"{'shape':15} {'256 KiB':>10} {'1 MiB':>10} {'ratio':>6} {'stall':>9}")
    for name in sys.argv[1:] or SHAPES:
        quarter = cost(sized(SHAPES[name], MAX_CARD_BYTES // 4))
        whole, stall = cost_and_stall(sized(SHAPES[name], MAX_CARD_BYTES))
        print(
            f"{name:15} {quarter:7.0f} ms {whole:7.0f} ms {whole / quarter:6.1f} {stall:6.0f} ms",
            flush=True,
        )


if __name__ == "__main__":
    main()
