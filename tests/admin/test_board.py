import pytest

from cardgate.admin.activity import RECENT, Activity
from cardgate.admin.board import MAX_AGENTS, MINUTES, SILENCE, Board
from cardgate.admin.chart import chart_of
from tests.admin.scene import report
from tests.audit.records import URL, call, card, egress, id_of, result, ruling


@pytest.mark.parametrize(
    ("second", "trouble"),
    [
        ({}, None),
        (None, "1 of 2 workers are reporting"),
        ({"ready": False, "writable": False}, "the audit log cannot be written"),
        ({"ready": False, "writable": True}, "draining"),
    ],
)
def test_it_is_ready_only_when_every_worker_is(second, trouble):
    board = Board(2)
    board.absorb(0, report())
    if second is not None:
        board.absorb(1, report(**second))
    assert board.trouble == trouble


def test_a_silent_or_lost_worker_counts_as_down_until_it_reports():
    now = 0
    board = Board(1, steady_clock=lambda: now)
    board.absorb(0, report())
    now += SILENCE
    board.absorb(0, report()[:20])
    assert board.trouble
    board.absorb(0, report(("call", call())))
    assert not board.trouble
    board.lost(0)
    assert board.trouble
    assert board.counts["call", "allow", "SendMessage"] == 1


def test_an_agent_shows_its_latest_verdict_and_all_its_calls():
    board = Board(2)
    board.absorb(0, report(("call", call(0))))
    board.absorb(1, report(*[("call", call(verdict=v)) for v in ("block", "tag", "block")]))
    agent = board.agents[URL]
    assert (agent["verdict"], agent["verdicts"]) == ("block", {"allow": 1, "tag": 1, "block": 2})


def test_a_result_finds_its_call_in_a_later_report():
    board, activity = Board(1), Activity()
    board.absorb(0, report(("call", call()), activity=activity))
    assert board.calls[0]["result"] is None
    board.absorb(0, report(("result", result(status=502)), activity=activity))
    assert board.calls[0]["result"]["status"] == 502


def test_refusals_of_every_kind_outlast_the_calls_around_them():
    refused = card(
        id=id_of(2), action="refused", verdict="block", findings=[ruling("text.hidden", "")]
    )
    events = [
        ("call", call(0, verdict="block")),
        ("egress", egress(1, host=None)),
        ("card", refused),
    ]
    board = Board(1)
    board.absorb(0, report(*events, *[("call", call(number)) for number in range(3, 100)]))
    assert {refusal["id"] for refusal in board.refusals} == {id_of(n) for n in range(3)}


def test_nothing_grows_with_the_number_of_agents_or_with_time():
    now = 0
    board = Board(1, clock=lambda: now)
    for minute in range(70):
        now = minute * 60
        urls = [f"https://a{minute}-{n}.example/\ud800{'x' * 5000}" for n in range(150)]
        calls = [("call", call(url=url, verdict="block", content="secret")) for url in urls]
        line = report(*calls, *[("card", card(url=url)) for url in urls])
        assert (len(line) < 200_000, line.count(b"\n"), b"secret" in line) == (True, 1, False)
        board.absorb(0, line)
    sizes = [len(kept) for kept in (board.agents, board.names, board.calls, board.minutes)]
    assert sizes == [MAX_AGENTS, 2 * MAX_AGENTS, RECENT, MINUTES]
    assert board.counts["call", "block", "SendMessage"] == 70 * 150


def test_the_chart_is_to_scale_but_never_hides_one_refusal():
    chart = chart_of({99: {"allow": 2000}, 100: {"allow": 3500, "block": 1}, 1: {"tag": 9}}, 6000)
    *_, before, last = chart.bars
    assert (chart.ceiling, sum(bool(bar.parts) for bar in chart.bars)) == (4000, 2)
    assert before.parts == (("allow", chart.height / 2, chart.height / 2),)
    assert last.parts[1][2] >= 2
