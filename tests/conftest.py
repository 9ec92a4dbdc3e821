"""In CI every tool is installed, so a skipped test there is a test that was lost."""

import os
import re
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_configure(config):
    config.addinivalue_line("markers", "mitmdump: also run with the addon inside stock mitmdump")
    config.addinivalue_line("markers", "paths(*names): run on these proxy paths only")


def _without_skip(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        # Other people's cards are kept beside the checkout, and cannot be installed.
        if SHARED.is_dir() or not re.search("shared|published cards", reason):
            report.outcome = "failed"
            report.longrepr = f"CI allows no skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _without_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _without_skip((yield))
