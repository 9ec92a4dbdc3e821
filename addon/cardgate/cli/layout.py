"""Terminal layout for reports. All text is escaped here, since most is remote."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click

from cardgate.model.display import printable
from cardgate.model.finding import Finding
from cardgate.model.interface import Interface

_COLOURS = {"allow": "green", "tag": "yellow", "block": "red", "would-block": "magenta"}
_INTERFACES_SHOWN = 10
_LABEL = 12


def coloured(word: str, text: str | None = None) -> str:
    return click.style(text or word, fg=_COLOURS.get(word), bold=True)


def facts(rows: Iterable[tuple[str, str | None]]) -> list[str]:
    return [f"  {label:{_LABEL}}{printable(value, 400)}" for label, value in rows if value]


def interface_rows(interfaces: Sequence[Interface]) -> list[tuple[str, str | None]]:
    rows: list[tuple[str, str | None]] = []
    for each in interfaces[:_INTERFACES_SHOWN]:
        url = each.endpoint.authority if each.bare else each.endpoint.url
        tenant = f", tenant {each.tenant}" if each.tenant else ""
        rows.append(("interface", f"{url} ({each.binding} {each.version}{tenant})"))
    if len(interfaces) > _INTERFACES_SHOWN:
        rows.append(("", f"and {len(interfaces) - _INTERFACES_SHOWN} more"))
    return rows


def columns() -> int:
    """The terminal's width. Other output has no edge."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def paragraph(text: str, indent: int) -> list[str]:
    width = max(40, min(columns(), 100))
    margin = " " * indent
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=margin,
        subsequent_indent=margin,
        break_long_words=False,
        break_on_hyphens=False,
    )


def finding(action: str, found: Finding) -> list[str]:
    place = f" at {printable(found.path, 200)}" if found.path else ""
    return [
        f"  {coloured(action, f'{action:6}')} {found.code}{place}",
        *paragraph(found.message, 9),
    ]


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """In columns or, where the terminal is too narrow for them, as a block for each row."""
    from rich.cells import cell_len, set_cell_size  # Some scripts take two cells a letter.

    cells = [[printable(cell, 200) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if sum(widths) + 2 * len(widths) <= columns():
        return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]
    labels = [label.lower() for label in cells[0][1:]]
    return [
        line
        for first, *rest in cells[1:]
        for line in (first, *facts(zip(labels, rest, strict=True)))
    ]
