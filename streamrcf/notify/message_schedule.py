"""When the next message is due: soon after a single alert, and at growing intervals during an alert storm."""

import math


class MessageSchedule:
    """Collects alerts for `group_wait_s`. While alerts continue, the interval doubles up to `max_interval_s`."""

    def __init__(self, group_wait_s: float, max_interval_s: float) -> None:
        self._group_wait_s = group_wait_s
        self._max_interval_s = max_interval_s
        self._interval_s = group_wait_s
        self._blocked_until_s = -math.inf
        self._due_time_s: float | None = None

    def is_due(self, now_s: float) -> bool:
        """Return True if a message may be sent. Call it only with pending alerts: it starts the group wait."""
        if self._due_time_s is None:
            is_storm = now_s < self._blocked_until_s
            self._interval_s = min(2 * (self._interval_s if is_storm else self._group_wait_s), self._max_interval_s)
            self._due_time_s = max(now_s + self._group_wait_s, self._blocked_until_s)
        return now_s >= self._due_time_s

    def record_message(self, now_s: float) -> None:
        """Start the interval that follows a message sent at `now_s`."""
        self._due_time_s = None
        self._blocked_until_s = now_s + self._interval_s
