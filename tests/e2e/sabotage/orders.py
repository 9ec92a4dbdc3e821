"""Faults and lowered limits for a proxy process. The product has no switch for either.

A test writes its order to a file, which saboteur.py reads in the proxy.
"""

import json
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.harness import wait_for

FOLDER = Path(__file__).parent
ERRORS = ["RuntimeError", "OptionsError", "CancelledError"]


def with_limits(limits):
    """A proxy's environment. `model.PATIENCE` is PATIENCE in cardgate.model.limits."""
    return {"PYTHONPATH": FOLDER, "SABOTAGE_LIMITS": json.dumps(limits)}


class Orders:
    def __init__(self, folder):
        self._file = folder / "order.json"
        self._receipt = self._file.with_suffix(".done")

    def environment(self, steps=()):
        return with_limits({}) | {"SABOTAGE_ORDER": self._file, "SABOTAGE_STEPS": " ".join(steps)}

    @contextmanager
    def given(self, at, **order):
        """An order that the proxy never came to carry out fails the test."""
        self._receipt.unlink(missing_ok=True)
        draft = self._file.with_suffix(".draft")
        draft.write_text(json.dumps({"at": at} | order))
        draft.replace(self._file)
        try:
            yield
            wait_for(self._receipt.exists, f"the proxy to come to {at}", 5)
        finally:
            self._file.unlink()
