"""Rate limiting for log messages that repeat for as long as a condition lasts."""

import logging
import math
import time
from collections.abc import Callable, Hashable

# Long enough to keep an outage readable, and short enough to show that it continues.
DEFAULT_LOG_INTERVAL_S = 30.0


class LogThrottle:
    """Allows one message for each key in each `interval_s`. With an infinite interval, a key is logged once."""

    def __init__(self, interval_s: float = DEFAULT_LOG_INTERVAL_S, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval_s = interval_s
        self._clock = clock
        self._next_log_time_by_key: dict[Hashable, float] = {}

    def should_log(self, key: Hashable = None) -> bool:
        """Return True, and start a new interval for `key`, if its previous interval has ended."""
        now = self._clock()
        if now < self._next_log_time_by_key.get(key, -math.inf):
            return False
        self._next_log_time_by_key[key] = now + self._interval_s
        return True

    def should_log_record(self, record: logging.LogRecord) -> bool:
        """Act as a logging filter whose key is the source line that emitted `record`."""
        return self.should_log((record.pathname, record.lineno))
