import time

PATIENCE = 30
"""Seconds. Long enough for a loaded machine; a passing test never waits it out."""


def wait_for(condition, what="the condition", timeout=PATIENCE, pause=0.01):
    """The first true value of `condition()`. `what` may be a function, called on failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited in vain for {what() if callable(what) else what}")
        time.sleep(pause)
    return value
