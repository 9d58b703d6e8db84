"""Events that recur by the clock or the calendar, and whose exact time or size varies.

A job is an abrupt event that came within JOB_TOLERANCE_MS of this time on several earlier days or weeks. Around its
time, any value between its usual low and high is normal. Once its time has passed without it, it is missing. The last
and first day of a month tolerate the median excess of their last three occurrences.
"""

from typing import Annotated

import numpy as np

from streamrcf.detect.calendar import MONTH_BOUNDARY_COUNT, NO_MONTH_BOUNDARY
from streamrcf.detect.model.arithmetic import clamp, get_median, insert_sorted
from streamrcf.detect.model.constants import JOB_RECURRENCES, JOB_TOLERANCE_MS, MAX_ABRUPT_SHARE, SIZE_TOLERANCE
from streamrcf.detect.model.history import (
    BIN_MS,
    BINS_PER_DAY,
    BINS_PER_WEEK,
    History,
    find_abrupt_range,
    find_range,
    get_mean,
    is_excluded,
)
from streamrcf.detect.model.seasons import (
    DAILY_LAG_END,
    LAG_BINS,
    LAG_COUNT,
    WEEKLY_LAG_START,
    Seasons,
    Workspace,
    apply_alignment,
)
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import FieldShape, Float64, Float64Array, Int64, KernelRecord

# The directions in `Schedule.month_excesses`.
UP, DOWN = range(2)
_REMEMBERED_MONTHS = 3
# With points further apart than this many bins, no step counts as abrupt: the seasons hold all that is known.
_MAX_JOB_STRIDE = 8


class Schedule(KernelRecord):
    """What is tolerated in the open bin, and the excesses at the month boundaries."""

    # The range of the jobs that are due; `low` is above `high` if there is none.
    low: Float64
    high: Float64
    # The month boundary of the current day, and its largest residual beyond the normal range in each direction.
    month_boundary: Int64
    excesses: Annotated[Float64Array, FieldShape(2)]
    # By boundary, direction and month, the newest first.
    month_excesses: Annotated[Float64Array, FieldShape(MONTH_BOUNDARY_COUNT, 2, _REMEMBERED_MONTHS)]


@jit_helper
def update_job_range(schedule: Schedule, seasons: Seasons, history: History, workspace: Workspace, stride: int) -> None:
    """Set the range of the jobs that are due in the open bin. Points are `stride` bins apart."""
    schedule.low = np.inf
    schedule.high = -np.inf
    if not _can_have_jobs(history, stride):
        return
    reach = max(int(JOB_TOLERANCE_MS / BIN_MS), stride)
    for first_lag, end_lag in ((0, DAILY_LAG_END), (WEEKLY_LAG_START, LAG_COUNT)):
        count = 0
        for lag in range(first_lag, end_lag):
            lagged_bin = history.open_bin - LAG_BINS[lag]
            low, high = find_abrupt_range(history, lagged_bin - reach, lagged_bin + reach)
            if high > low:
                insert_sorted(workspace.first, count, apply_alignment(seasons, lag, low))
                count = insert_sorted(workspace.second, count, apply_alignment(seasons, lag, high))
        # On its third day, a series can have seen a job only twice.
        rank = int(JOB_RECURRENCES if first_lag else min(JOB_RECURRENCES, max(seasons.daily.lag_count, 2)))
        if count >= rank:
            schedule.low = min(schedule.low, workspace.first[rank - 1])
            schedule.high = max(schedule.high, workspace.second[count - rank])


@jit_helper
def find_missing_job(seasons: Seasons, history: History, stride: int) -> float:
    """Return the size of a job that every daily or every weekly lag had by now and that has not come, or else 0."""
    reach = int(JOB_TOLERANCE_MS / BIN_MS)
    last_bin = history.open_bin - reach
    first_bin = last_bin - 2 * stride
    size = 0.0
    for first_lag, end_lag in ((0, DAILY_LAG_END), (WEEKLY_LAG_START, LAG_COUNT)):
        count = 0
        smallest = np.inf
        largest = 0.0
        for lag in range(first_lag, end_lag):
            if smallest > 0 and not np.isnan(get_mean(history, last_bin - LAG_BINS[lag])):
                low, high = find_abrupt_range(history, first_bin - LAG_BINS[lag], last_bin - LAG_BINS[lag])
                lag_size = max(high - low, 0.0) * (1 + seasons.growths[lag])
                smallest = min(smallest, lag_size)
                largest = max(largest, lag_size)
                count += 1
        if count >= JOB_RECURRENCES and smallest > (1 - 2 * SIZE_TOLERANCE) * largest:
            size = max(size, smallest)
    if not size or not _can_have_jobs(history, stride):
        return 0.0
    for bin_number in range(first_bin - reach, history.open_bin):
        if np.isnan(get_mean(history, bin_number)) or is_excluded(history, bin_number):
            return 0.0
    low, high = find_range(history, first_bin - reach, history.open_bin - 1)
    return size if high - low < SIZE_TOLERANCE * size else 0.0


@jit_helper
def forecast_holiday(seasons: Seasons, history: History, workspace: Workspace, days_since_rest_day: int) -> float:
    """Return the median of the last three weekly rest days at the time of the open bin, or NaN if there was none."""
    count = 0
    for week in range(LAG_COUNT - WEEKLY_LAG_START):
        value = get_mean(history, history.open_bin - days_since_rest_day * BINS_PER_DAY - week * BINS_PER_WEEK)
        if not np.isnan(value):
            count = insert_sorted(workspace.first, count, apply_alignment(seasons, WEEKLY_LAG_START + week, value))
    return get_median(workspace.first, count)


@jit_helper
def change_month_boundary(schedule: Schedule, month_boundary: int) -> None:
    """Store the excesses of the boundary that has ended, if any, and begin `month_boundary`."""
    for direction in (UP, DOWN):
        if schedule.month_boundary != NO_MONTH_BOUNDARY:
            excesses = schedule.month_excesses[schedule.month_boundary - 1, direction]
            excesses[2] = excesses[1]
            excesses[1] = excesses[0]
            excesses[0] = schedule.excesses[direction]
        schedule.excesses[direction] = 0.0
    schedule.month_boundary = month_boundary


@jit_inline
def update_month_tolerance(schedule: Schedule, direction: int, residual: float, half_width: float) -> float:
    """Return the residual in `direction` that this month boundary tolerates, or 0, and record `residual`."""
    if schedule.month_boundary == NO_MONTH_BOUNDARY:
        return 0.0
    schedule.excesses[direction] = max(schedule.excesses[direction], residual - half_width)
    excesses = schedule.month_excesses[schedule.month_boundary - 1, direction]
    excess = clamp(excesses[0], excesses[1], excesses[2])
    return (excess + half_width) * (1 + SIZE_TOLERANCE) if excess > 0 else 0.0


@jit_inline
def _can_have_jobs(history: History, stride: int) -> bool:
    """Return False if points are too far apart to show a job, or abrupt steps recur by chance."""
    return stride <= _MAX_JOB_STRIDE and history.abrupt_share <= MAX_ABRUPT_SHARE
