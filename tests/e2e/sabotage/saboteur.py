"""Carries out a test's order inside the proxy. See orders.py."""

import json
import os
from pathlib import Path
from pkgutil import resolve_name

ERRORS = {
    "RuntimeError": "builtins:RuntimeError",
    "OptionsError": "mitmproxy.exceptions:OptionsError",
    "CancelledError": "asyncio:CancelledError",
}


def strike(at):
    """Raises the error ordered for this step or hook, or returns any other order."""
    file = Path(os.environ["SABOTAGE_ORDER"])
    try:
        order = json.loads(file.read_bytes())
    except FileNotFoundError:
        return None
    if order["at"] != at:
        return None
    file.with_suffix(".done").touch()
    if "error" in order:
        raise resolve_name(ERRORS[order["error"]])("the secret text of an injected fault")
    return order
