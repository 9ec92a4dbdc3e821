"""The policies in deploy/ and its how-tos, and the reference of flags."""

import re

import pytest

from cardgate.cli import main
from cardgate.policy import load_policy
from tests.deploy.network import DEPLOY, ROOT
from tests.docs import test_policies as docs

PAGES = sorted(ROOT.glob("docs/deploy/*.md"))


@pytest.mark.parametrize(
    "file", sorted(DEPLOY.rglob("policy.yaml")), ids=lambda file: str(file.relative_to(DEPLOY))
)
def test_a_shipped_policy_loads_without_a_warning(file):
    assert load_policy(str(file)).warnings == ()


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=page.name)
        for page in PAGES
        for text in docs.BLOCK.findall(page.read_text())
        if not docs.NOT_A_POLICY.search(text)
    ],
)
def test_a_policy_in_a_how_to_loads_without_a_warning(tmp_path, monkeypatch, text):
    docs.test_a_policy_in_the_docs_loads_without_a_warning(tmp_path, monkeypatch, text)


def test_the_table_of_flags_is_complete():
    flags = [flag.opts[0] for flag in main.get_command(None, "run").params if not flag.hidden]
    assert re.findall(r"(?m)^\| `(--[a-z-]+)", (ROOT / "docs/deploy.md").read_text()) == flags


def test_each_file_that_the_how_tos_name_exists():
    for page in [ROOT / "docs/deploy.md", *PAGES]:
        text = page.read_text()
        named = [ROOT / path for path in re.findall(r"(?<![\w/(])deploy/[\w/@.-]*\w", text)]
        linked = [page.parent / path for path in re.findall(r"\]\(([^)#]+)", text)]
        assert [path for path in named + linked if not path.exists()] == []
