"""In CI a skip is a failure (tests/conftest.py)."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.harness import clean_environment

TESTS = {
    "test_tool.py": "import pytest\ndef test_it(): pytest.skip('needs a tool')",
    "test_module.py": "import pytest\npytest.importorskip('no_such_module')",
    "test_cards.py": "import pytest\ndef test_it(): pytest.skip('../shared is absent')",
}


@pytest.mark.parametrize(
    ("ci", "summary"), [("", "3 skipped"), ("true", "1 failed, 1 skipped, 1 error")]
)
def test_ci_allows_a_skip_only_for_the_absent_shared_folder(tmp_path, ci, summary):
    folder = tmp_path / "checkout/tests"
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[1] / "conftest.py", folder)
    for name, source in TESTS.items():
        (folder / name).write_text(source)
    output = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"],
        cwd=folder,
        env=clean_environment(CI=ci, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1),
        capture_output=True,
        text=True,
    ).stdout
    assert output.splitlines()[-1].startswith(summary), output
