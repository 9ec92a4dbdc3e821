"""Terminal layout for `check` and `cards`. All text is escaped here, since most is remote."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence

import click

from cardgate.model.display import printable
from cardgate.model.finding import Finding
from cardgate.model.interface import Interface

_COLOURS = {"allow": "green", "tag": "yellow", "block": "red"}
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


def paragraph(text: str, indent: int) -> list[str]:
    width = max(60, min(shutil.get_terminal_size((100, 24)).columns, 120))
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
    cells = [[printable(cell, 200) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
