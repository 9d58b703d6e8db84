"""Polling with a timeout."""

import time

DEFAULT_TIMEOUT_S = 120
_POLL_INTERVAL_S = 0.1


def wait_until(condition, timeout_s=DEFAULT_TIMEOUT_S, description=None):
    """Call `condition` until it returns a true value, and return that value. Raise TimeoutError after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout_s} s waiting for {description or condition}")
        time.sleep(_POLL_INTERVAL_S)
    return result
