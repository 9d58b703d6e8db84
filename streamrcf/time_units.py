"""Units of time, and the conversion and formatting of durations."""

from datetime import timedelta

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
WEEK_MS = 7 * DAY_MS
# The unit suffixes of durations in settings, largest first.
SECONDS_BY_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
# Each unit's label, its length, and the shortest duration that uses it. Below two days, hours are easier to read.
_DISPLAY_UNITS = (
    ("days", DAY_MS, 2 * DAY_MS),
    ("h", HOUR_MS, HOUR_MS),
    ("min", MINUTE_MS, MINUTE_MS),
    ("s", SECOND_MS, SECOND_MS),
)


def to_milliseconds(duration: timedelta) -> int:
    """Return `duration` in whole milliseconds, rounded down."""
    return duration // timedelta(milliseconds=1)


def format_duration(duration_ms: int) -> str:
    """Return `duration_ms` in its largest suitable unit, as in "1.5 h"."""
    for label, unit_ms, min_duration_ms in _DISPLAY_UNITS:
        if duration_ms >= min_duration_ms:
            return f"{round(duration_ms / unit_ms, 1):g} {label}"
    return f"{duration_ms} ms"
