"""The geometry of the chart of verdicts: a stacked bar for each minute."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

from cardgate.admin.board import MINUTES
from cardgate.model.finding import Outcome

STEP, HEIGHT = 19, 110
_THINNEST = 3
"""One refusal among thousands of calls must still show."""


@dataclass(frozen=True, slots=True)
class Bar:
    x: int
    time: int
    verdicts: Mapping[str, int]
    parts: tuple[tuple[Outcome, float, float], ...]
    """Each verdict with its top and height."""


@dataclass(frozen=True, slots=True)
class Chart:
    ceiling: int
    bars: tuple[Bar, ...]
    width: int = STEP * MINUTES
    height: int = HEIGHT
    step: int = STEP


def chart_of(minutes: Mapping[int, Mapping[str, int]], now: float) -> Chart:
    first = int(now // 60) - MINUTES + 1
    shown = [dict(minutes.get(first + index, {})) for index in range(MINUTES)]
    most = max(sum(verdicts.values()) for verdicts in shown)
    # Even numbers, so that the middle line is a whole number of calls.
    ceiling = next(n for power in count() for d in (2, 4, 6, 8, 10) if (n := d * 10**power) >= most)
    bars = []
    for index, verdicts in enumerate(shown):
        top, parts = float(HEIGHT), []
        for outcome in Outcome:
            if number := verdicts.get(outcome):
                height = max(_THINNEST, HEIGHT * number / ceiling)
                top -= height
                parts.append((outcome, round(top, 1), round(height, 1)))
        bars.append(Bar(index * STEP, (first + index) * 60, verdicts, tuple(parts)))
    return Chart(ceiling, tuple(bars))
