"""docs/findings.md is made from the catalogue. Run this file with Python to write it again."""

from itertools import groupby
from pathlib import Path

from cardgate.model.catalogue import Code
from cardgate.policy import ALWAYS_BLOCKED

PAGE = Path(__file__).parents[2] / "docs/findings.md"
HEAD = """\
# Findings

<!-- Made from addon/cardgate/model/catalogue.py by: python tests/docs/test_findings.py -->

Each check reports findings, and the [policy](policy.md) gives each an action: `block`, `tag` or
`ignore`. The worst action is the verdict. `cardgate explain CODE` prints an entry of this page.

To change an action, for all agents or for one:

```yaml
findings: {signature.missing: block}
agents:
  - match: public.example
    findings: {auth.none: ignore}
```

No policy relaxes a finding marked "always block", and nor does monitor mode.
"""
TITLES = {
    "card": "The card",
    "interface": "Its URLs",
    "provider": "Its URLs",
    "signature": "Its signature",
    "auth": "Authentication",
    "text": "Its text",
    "call": "The call",
    "version": "The call's version",
    "destination": "The destination",
    "internal": "The gate",
}


def page():
    lines = [HEAD]
    for title, codes in groupby(Code, lambda code: TITLES[code.partition(".")[0]]):
        lines += [f"## {title}\n", "| Code | Default | Meaning | Way out |", "|---|---|---|---|"]
        for code in codes:
            default = "always block" if code in ALWAYS_BLOCKED else code.default
            lines.append(f"| `{code}` | {default} | {code.meaning} | {code.remedy} |")
        lines.append("")
    return "\n".join(lines)


def test_the_page_has_not_drifted_from_the_catalogue():
    assert PAGE.read_text() == page(), "run: python tests/docs/test_findings.py"


if __name__ == "__main__":
    PAGE.write_text(page())
