"""`cardgate explain`: what a finding means and how to resolve it."""

import click

from cardgate.cli.options import InputError


@click.command("explain")
@click.argument("code", required=False)
def command(code: str | None) -> None:
    """Say what a finding means and how to resolve it.

    CODE is a finding such as card.missing. Without one, list them all.
    """
    from cardgate.cli import layout
    from cardgate.model.catalogue import Action, Code
    from cardgate.policy import ALWAYS_BLOCKED
    from cardgate.policy.mistakes import nearest, quoted

    if code is None:
        width = max(map(len, Code))
        for each in Code:
            click.echo(f"{each:{width}}  {each.default:5}  {each.meaning}")
        return
    word = code.strip().lower()
    if word not in Code:
        close = nearest(word, Code)
        hint = f"Did you mean '{close}'?" if close else "`cardgate explain` lists them all."
        raise InputError(f"no finding is named {quoted(code)}. {hint}")

    found = Code(word)
    other = Action.TAG if found.default is Action.BLOCK else Action.BLOCK
    override = (
        "No policy changes this, and monitor mode does not relax it."
        if found in ALWAYS_BLOCKED
        else f"To change it, in the policy or one agent's rule:\nfindings: {{{found}: {other}}}"
    )
    click.echo(f"{found}\n")
    for label, text in (
        ("Meaning", found.meaning),
        ("Way out", found.remedy),
        ("Default", f"{found.default}. {override}"),
    ):
        for line in text.splitlines():
            click.echo(f"  {label:9}" + "\n".join(layout.paragraph(line, 11)).lstrip())
            label = ""
