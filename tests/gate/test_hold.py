import random

import pytest

from cardgate.gate.hold import Budget, Hold
from cardgate.model.limits import MAX_BACKLOG, MAX_HELD, MIB


@pytest.fixture
def budget():
    return Budget()


@pytest.mark.parametrize("size", [0, 1, MAX_BACKLOG, MAX_BACKLOG + 1, 3 * MAX_BACKLOG])
def test_a_body_comes_out_in_slices_and_then_costs_nothing(budget, size):
    body, hold = random.Random(1).randbytes(size), Hold(budget, MIB)
    assert hold.add(body[:7]) and hold.add(body[7:])
    assert (hold.content(), budget.held) == (body, size)
    slices = list(iter(hold.take, b""))
    assert b"".join(slices) == body
    assert all(len(piece) <= MAX_BACKLOG for piece in slices)
    assert budget.held == 0


def test_a_body_is_given_back_once_however_often_it_is_released(budget):
    first, second = Hold(budget, MIB), Hold(budget, MIB)
    first.add(bytes(MIB)), second.add(b"abc")
    first.take(), first.release(), first.release()
    assert (budget.held, first.take(), second.content()) == (3, b"", b"abc")


@pytest.mark.parametrize(
    ("held", "size", "max_body", "affordable"),
    [
        (MAX_HELD - 2 * MIB, 2 * MIB, 64 * MIB, True),
        (MAX_HELD - 2 * MIB, 2 * MIB + 1, 64 * MIB, False),
        (MAX_HELD, MIB, 64 * MIB, True),
        (MAX_HELD, MIB + 1, 64 * MIB, False),
        (MAX_HELD + 32 * MIB, 1, 64 * MIB, False),
        (MAX_HELD, 2 * MIB, 2 * MAX_HELD, True),
    ],
)
def test_bodies_share_one_budget_with_a_reserve_for_small_ones(
    budget, held, size, max_body, affordable
):
    budget.held = held
    hold = Hold(budget, max_body)
    assert hold.add(bytes(size)) is affordable
    hold.release()
    assert budget.held == held
