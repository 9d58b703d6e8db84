"""The advance of the grouper's clock from window to window."""

from streamrcf.grouping.evidence import CENSUS_PERIOD_MS
from streamrcf.grouping.state import GroupingClock
from streamrcf.points import MAX_FUTURE_MS
from streamrcf.time_units import MINUTE_MS

# Every series has a row in each census period, and no producer's clock is further ahead than MAX_FUTURE_MS. A longer
# step, which is also over two intervals, is a gap in the input or a change to another time range.
_MAX_STEP_MS = CENSUS_PERIOD_MS + MAX_FUTURE_MS
# What such a step counts for, so that alternating time ranges do not age the evidence of either.
_RANGE_CHANGE_MS = MINUTE_MS
# After this many windows in a row of an earlier time range, the clock follows that range.
_MAX_LATE_WINDOWS = 6


def advance_clock(clock: GroupingClock, time_ms: int, interval_ms: int) -> None:
    """Advance `clock` to a window at `time_ms`, whose slowest series has a sample every `interval_ms`.

    Within one time range the clock never goes back, so a producer whose clock is ahead advances it only once.
    """
    step_ms = 0 if clock.event_time_ms is None else time_ms - clock.event_time_ms
    is_other_range = abs(step_ms) > max(_MAX_STEP_MS, 2 * interval_ms)
    clock.late_window_count = clock.late_window_count + 1 if step_ms < 0 and is_other_range else 0
    if step_ms < 0 and clock.late_window_count < _MAX_LATE_WINDOWS:
        return
    clock.elapsed_ms += _RANGE_CHANGE_MS if is_other_range else step_ms
    clock.event_time_ms = time_ms
    clock.late_window_count = 0
