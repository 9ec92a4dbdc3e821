"""The status page. Every value is made printable and then escaped on its way into a template."""

import time
from base64 import b64encode
from collections import Counter
from hashlib import sha256
from itertools import groupby
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cardgate.admin.board import Board
from cardgate.admin.chart import chart_of
from cardgate.admin.history import MAX_CARDS, history_of, overview
from cardgate.discovery import SnapshotError, Snapshots
from cardgate.model.catalogue import Code
from cardgate.model.display import printable

MAX_AGENTS_SHOWN = 100
_UNTAG = {0xE0000 + code: code for code in range(0x20, 0x7F)}
_SEVERITY = {"block": 0, "tag": 2, "allow": 3}


def _finalize(value: object) -> object:
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _spelled(hidden: str) -> str:
    """Tag characters mirror ASCII, and a model reads them as such."""
    plain = hidden.translate(_UNTAG)
    return printable(hidden) if plain == hidden else f"hidden: {printable(plain)}"


def _visible(text: str | None, limit: int = 2000) -> Markup:
    """Remote text with what a person would not see spelled out and highlighted."""
    text = text or ""
    text = text if len(text) <= limit else text[:limit] + "..."
    runs = groupby(text, key=lambda character: printable(character) != character)
    return Markup("<bdi>{}</bdi>").format(
        Markup().join(
            Markup("<mark>{}</mark>").format(_spelled("".join(run))) if is_hidden else "".join(run)
            for is_hidden, run in runs
        )
    )


_LOADER = PackageLoader("cardgate.admin")
_TEMPLATES = Environment(
    loader=_LOADER,
    autoescape=True,
    finalize=_finalize,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_STYLE = _LOADER.get_source(_TEMPLATES, "style.css")[0]
_TEMPLATES.globals.update(style=Markup(_STYLE), codes={code.value: code for code in Code})
_TEMPLATES.filters.update(
    visible=_visible,
    utc=lambda when, form="%Y-%m-%d %H:%M:%S": time.strftime(form, time.gmtime(when)),
    number="{:,}".format,
    card_link=lambda url: "card?url=" + quote(url, safe="", errors="backslashreplace"),
)

_STYLE_HASH = b64encode(sha256(_STYLE.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def glance(board: Board) -> dict[str, Any]:
    """What the page needs of the board, copied so that a thread can render it."""
    now = board.clock()
    verdicts: Counter[str] = Counter()
    for key, number in board.counts.items():
        if key[0] == "call":
            verdicts[key[1]] += number
    agents = sorted(
        board.agents.values(),
        key=lambda a: (1 if a["would_block"] else _SEVERITY[a["verdict"]], -a["verdicts"].total()),
    )
    return {
        "now": now,
        "started": board.started,
        "trouble": board.trouble,
        "workers": len(board.live_workers),
        "open_calls": sum(worker.open_calls for worker in board.live_workers),
        "policy": board.policy,
        "policy_rejected": board.policy_rejected,
        "verdicts": verdicts,
        "would_block": board.counts["would_block",],
        "chart": chart_of(board.minutes, now),
        "agent_count": len(agents),
        "agents": [a | {"name": board.names.get(a["card_url"])} for a in agents[:MAX_AGENTS_SHOWN]],
        "calls": [dict(call) for call in reversed(board.calls)],
        "refusals": list(reversed(board.refusals)),
    }


def status_page(seen: dict[str, Any], store: Snapshots) -> str:
    try:
        (cards, revisions), failure = overview(store), None
    except SnapshotError as error:
        cards, revisions, failure = [], [], str(error)
    return _TEMPLATES.get_template("status.html").render(
        seen, cards=cards, revisions=revisions, store_failure=failure, max_cards=MAX_CARDS
    )


def card_page(url: str, store: Snapshots) -> tuple[int, str]:
    """The HTTP status and the page."""
    try:
        history, failure = history_of(store, url), None
    except SnapshotError as error:
        history, failure = None, str(error)
    page = _TEMPLATES.get_template("card.html").render(
        url=url, history=history, store_failure=failure
    )
    return 200 if history else 503 if failure else 404, page
