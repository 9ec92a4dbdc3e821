import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from cardgate.admin.board import Board
from cardgate.admin.metrics import exposition
from cardgate.model.catalogue import Code
from cardgate.model.finding import Outcome
from tests.admin.scene import report
from tests.audit.records import call, card, egress, result

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yaml"


def values(board):
    families = text_string_to_metric_families(exposition(board).decode())
    return {
        (sample.name.removeprefix("cardgate_"), *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def busy():
    board = Board(2)
    events = [
        ("call", call(0)),
        ("call", call(1, verdict=Outcome.TAG, would_block=True, findings=(Code.TEXT_HIDDEN,))),
        ("result", result(0, duration_ms=10)),
        ("result", result(1, duration_ms=4000, first_byte_ms=None, ended="client_closed")),
        ("egress", egress()),
        ("card", card()),
        ("policy", {"action": "rejected"}),
    ]
    for worker in range(2):
        state = {"cache_hits": 5, "cache_misses": 1, "open_calls": 3, "writable": bool(worker)}
        board.absorb(worker, report(*events, **state))
    return board


def promtool(*arguments, text=None):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool")
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_metrics_are_summed_over_workers():
    expected = {
        ("calls_total", "SendMessage", "allow"): 2,
        ("calls_total", "SendMessage", "tag"): 2,
        ("calls_total", "SendMessage", "block"): 0,
        ("calls_by_trust_total", "trusted"): 4,
        ("would_block_total",): 2,
        ("findings_total", "text.hidden"): 2,
        ("findings_total", "destination.denied"): 2,
        ("results_total", "client_closed"): 2,
        ("card_cache_lookups_total", "hit"): 10,
        ("card_cache_lookups_total", "miss"): 2,
        ("cards_total", "checked"): 2,
        ("egress_total", "refused"): 2,
        ("policy_loads_total", "rejected"): 2,
        ("call_duration_seconds_bucket", "0.005"): 0,
        ("call_duration_seconds_bucket", "0.01"): 2,
        ("call_duration_seconds_bucket", "5.0"): 4,
        ("call_duration_seconds_sum",): 8.02,
        ("first_byte_seconds_count",): 2,
        ("open_calls",): 6,
        ("policy_rejected",): 1,
        ("audit_writable",): 0,
        ("ready",): 0,
    }
    found = values(busy())
    assert {key: found[key] for key in expected} == expected


def test_traffic_adds_no_series():
    board = busy()
    board.absorb(0, report(("call", call(operation="made-up", findings=["x"], trust="y"))))
    assert values(board).keys() == values(Board(1)).keys()


def test_promtool_accepts_the_metrics_and_the_alerts():
    promtool("check", "metrics", text=exposition(busy()))
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", ALERTS.with_suffix(".test.yaml"))


def test_the_alerts_and_the_manual_name_the_metrics_that_exist():
    served = set(re.findall(r"# TYPE (\w+)", exposition(Board(1)).decode()))
    assert set(re.findall(r"cardgate_\w+", ALERTS.read_text())) <= served
    assert set(re.findall(r"cardgate_\w+", (ROOT / "docs/operations.md").read_text())) == served
    for pattern in re.findall(r'finding=~?"([^"]+)"', ALERTS.read_text()):
        assert set(pattern.split("|")) <= set(Code)
