"""The demo's output."""

from collections.abc import Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from cardgate.demo.tour import Visit
from cardgate.model.display import printable
from cardgate.model.finding import Outcome

_WIDTH = 92
_COLOURS: dict[str, str] = {Outcome.ALLOW: "green", Outcome.TAG: "yellow", Outcome.BLOCK: "red"}
_NEXT = (
    ("cardgate exec -- YOUR-AGENT", "run your own agent behind the gate"),
    ("cardgate check HOST", "check an agent's card"),
    ("cardgate run --policy monitor", "see what would be blocked, and block nothing"),
    ("cardgate explain text.hidden", "read what a finding means"),
)


class Report:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._console.width = min(self._console.width, _WIDTH)

    def opening(self, count: int) -> None:
        self._console.print()
        self._show(Text("cardgate demo", "bold"))
        self._show(
            f"One client sends the same A2A message to {count} sample agents on this machine, "
            "over TLS, through a real cardgate proxy. Each agent would run whatever reaches it."
        )

    def visits(self, visits: Sequence[Visit]) -> None:
        for visit in visits:
            self._console.print()
            self._show(_describe(visit))

    def closing(self, visits: Sequence[Visit]) -> None:
        refused = [visit for visit in visits if visit.answer.verdict == Outcome.BLOCK]
        arrived = sum(visit.received for visit in visits)
        logged = sum(visit.logged_verdict is not None for visit in visits)
        self._heading(
            f"{arrived} calls arrived, {len(refused)} were refused, "
            f"and {logged} are in the audit log."
        )
        self._show("A refusal is an ordinary A2A error, with no text from the card. The last was:")
        self._show(Text(printable(refused[-1].answer.error or ""), "dim"), indent=3)
        self._heading("Try next")
        table = Table.grid(padding=(0, 3))
        for command, purpose in _NEXT:
            table.add_row(Text(command, "cyan"), purpose)
        self._show(table, indent=3)
        self._console.print()

    def _heading(self, text: str) -> None:
        self._console.print()
        self._show(Text(text, "bold"))

    def _show(self, content: RenderableType, indent: int = 1) -> None:
        self._console.print(Padding.indent(content, indent))


def _describe(visit: Visit) -> Table:
    scene, answer = visit.scene, visit.answer
    colour = _COLOURS.get(answer.verdict, "magenta")
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim", width=8)
    facts.add_column(overflow="fold")
    findings = Text(", ".join(answer.findings), colour) or Text("none")
    facts.add_row("findings", Text.assemble(findings, ("   trust  ", "dim"), answer.trust))
    if visit.reason:
        facts.add_row("why", Text(printable(visit.reason)))
    facts.add_row("agent", "received the call" if visit.received else "never saw the call")
    if not visit.as_expected:
        expected = f"{scene.verdict}, trust {scene.trust}, {scene.finding or 'no findings'}"
        facts.add_row("EXPECTED", Text(expected, "bold red"))
    table = Table.grid(padding=(0, 2))
    table.add_column(width=7)
    table.add_row(
        Text(f" {answer.verdict.upper():^5} ", f"bold reverse {colour}"),
        Text.assemble((scene.host, "bold"), "  ", scene.story),
    )
    table.add_row("", facts)
    return table
