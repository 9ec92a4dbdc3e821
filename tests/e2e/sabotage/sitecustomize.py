"""Runs inside a proxy under test, found through PYTHONPATH. See orders.py."""

import json
import os
from functools import wraps
from inspect import iscoroutinefunction
from pkgutil import resolve_name

from saboteur import strike

# Before anything imports them by name.
for name, value in json.loads(os.environ.get("SABOTAGE_LIMITS", "{}")).items():
    module, _, constant = name.rpartition(".")
    limits = resolve_name(f"cardgate.{module}.limits")
    assert hasattr(limits, constant), name
    setattr(limits, constant, value)


def mined(function, step):
    @wraps(function)
    def plain(*args, **options):
        strike(step)
        return function(*args, **options)

    @wraps(function)
    async def awaited(*args, **options):
        strike(step)
        return await function(*args, **options)

    return awaited if iscoroutinefunction(function) else plain


for step in os.environ.get("SABOTAGE_STEPS", "").split():
    path, _, attribute = step.rpartition(".")
    owner = resolve_name(f"cardgate.{path}")
    setattr(owner, attribute, mined(getattr(owner, attribute), step))
