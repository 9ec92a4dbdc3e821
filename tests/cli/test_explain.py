import pytest
from click.testing import CliRunner

from cardgate.cli import main
from cardgate.model.catalogue import Code
from cardgate.policy import ALWAYS_BLOCKED
from tests.policy.files import load


def explain(*words):
    return CliRunner().invoke(main, ["explain", *words])


def test_without_a_code_every_finding_is_listed_with_its_default():
    rows = [line.split()[:2] for line in explain().stdout.splitlines()]
    assert rows == [[code, code.default] for code in Code]


@pytest.mark.parametrize("code", Code)
def test_each_code_is_explained_with_an_override_that_works(tmp_path, code):
    text = explain(code.upper()).stdout
    squeezed = "".join(text.split())
    assert all("".join(part.split()) in squeezed for part in (code.meaning, code.remedy))
    if code in ALWAYS_BLOCKED:
        assert "findings:" not in text
    else:
        assert load(tmp_path, text.splitlines()[-1]).unlisted.actions[code] is not code.default


@pytest.mark.parametrize(
    ("word", "hint"), [("card.mising", "Did you mean 'card.missing'?"), ("zzz", "lists them all")]
)
def test_an_unknown_code_is_a_usage_error_with_a_hint(word, hint):
    result = explain(word)
    assert result.exit_code == 2 and hint in result.stderr
