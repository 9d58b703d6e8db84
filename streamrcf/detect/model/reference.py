"""The slow reference of a column: its seasons and cycle, what its schedule tolerates, and changes of its level."""

import numpy as np

from streamrcf.detect.model.arithmetic import MAX_MAGNITUDE, clip, get_median, insert_sorted
from streamrcf.detect.model.clock import Clock, get_level_memory
from streamrcf.detect.model.constants import HOLD_SCALES, LEVEL_MEMORY_POINTS, MAX_GAP_INTERVALS, SIZE_TOLERANCE
from streamrcf.detect.model.cycle import Cycle, forecast_cycle, learn_cycle
from streamrcf.detect.model.history import (
    BIN_COUNT,
    BIN_MS,
    BINS_PER_DAY,
    BINS_PER_WEEK,
    History,
    close_bin,
    get_mean,
    include_bin,
    start_history,
)
from streamrcf.detect.model.schedule import Schedule, find_missing_job, forecast_holiday, update_job_range
from streamrcf.detect.model.seasons import (
    LAG_COUNT,
    Seasons,
    Workspace,
    align_lag,
    forecast_bin,
    update_reference,
    vote_on_seasons,
)
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import Bool, Float64, Int64, KernelRecord
from streamrcf.time_units import DAY_MS, HOUR_MS, WEEK_MS

_BINS_PER_HOUR = HOUR_MS // BIN_MS
# The errors of a shifted clock are averaged over three hours.
_CLOCK_ERROR_WEIGHT = 1 / (3 * _BINS_PER_HOUR)
# A job that is absent looks late for an hour, so a shift must hold for longer.
_CLOCK_CONFIRMATION_BINS = 2 * _BINS_PER_HOUR
# Earlier than any bin or time.
_DISTANT_PAST = -(2**60)


class ClockShift(KernelRecord):
    """A change to or from summer time that the `time_zone` setting does not know, inferred from the values."""

    shift_ms: Int64
    # The references of the open bin if the clocks have gone back or forward an hour; NaN on a day when they do not.
    back_reference: Float64
    forward_reference: Float64
    # The recent errors of the bins under each hypothesis.
    error: Float64
    back_error: Float64
    forward_error: Float64
    supporting_bin_count: Int64


class Reference(KernelRecord):
    """All values are relative to `origin`, so that a float32 holds small changes of a large value."""

    origin: Float64
    minimum: Float64  # of all values so far; not relative to `origin`
    # For the current point: its position in the open bin, and the parts of its reference.
    position: Float64
    seasonal: Float64
    cyclic: Float64
    # The size of a job that was found missing at the current point, or 0.
    missing_job_size: Float64
    # The level before the last new normal, and when that was adopted.
    previous_level: Float64
    adopted_ms: Int64
    is_holiday: Bool
    workday_reference: Float64  # of the open bin, if it is on a holiday
    clock_shift: ClockShift
    seasons: Seasons
    schedule: Schedule
    cycle: Cycle
    history: History


@jit_helper
def start_reference(reference: Reference, origin: float, minimum: float, local_ms: int) -> None:
    """Start a zeroed `reference` at the level `origin`."""
    reference.origin = origin
    reference.minimum = minimum
    reference.adopted_ms = reference.seasons.first_level_bin = _DISTANT_PAST
    reference.seasons.daily.forecast = reference.seasons.weekly.forecast = np.nan
    reference.clock_shift.back_reference = reference.clock_shift.forward_reference = np.nan
    reference.schedule.low = np.inf
    reference.schedule.high = -np.inf
    start_history(reference.history, local_ms // BIN_MS)


@jit_inline
def advance_reference(
    reference: Reference, workspace: Workspace, clock: Clock, value: float, scale: float, is_frozen: bool
) -> float:
    """Compute the reference of the current point, and return by how much a new alignment has revised it.

    `value` only interpolates the bins since the previous point. If `is_frozen`, no lag is aligned.
    """
    local_ms = clock.local_ms + reference.clock_shift.shift_ms
    bin_number = local_ms // BIN_MS
    reference.missing_job_size = revision = 0.0
    if bin_number != reference.history.open_bin:
        revision = _change_bin(reference, workspace, clock, bin_number, value, scale, is_frozen)
    seasons = reference.seasons
    reference.position = (local_ms - bin_number * BIN_MS) / BIN_MS
    slope_offset = seasons.slope * (reference.position - reference.history.mean_position)
    reference.seasonal = seasons.level + seasons.seasonal_offset + slope_offset
    reference.cyclic = forecast_cycle(reference.cycle, clock.time_ms)
    return revision


@jit_inline
def learn_reference(
    reference: Reference, clock: Clock, count: int, residual: float, scale: float, limit: float
) -> None:
    """Learn the `residual` of the column's point number `count`, which counts for at most `limit`."""
    seasons = reference.seasons
    if reference.is_holiday:
        return
    target = reference.seasonal + reference.cyclic + clip(residual, limit)
    change = clip(target - seasons.level, MAX_MAGNITUDE) * max(1 / count, clock.interval_ms / get_level_memory(clock))
    seasons.level += change
    if seasons.daily.lag_count > 1:
        seasons.seasonal_offset -= change
    if reference.cycle.period_ms:
        learn_cycle(reference.cycle, clock, residual + reference.cyclic, scale, 2 * limit)


@jit_helper
def adopt_new_normal(reference: Reference, workspace: Workspace, clock: Clock, first_bin: int, value: float) -> float:
    """Make the level since `first_bin` the normal one, and return its change. `value` is that of the current point."""
    history = reference.history
    count = 0
    for bin_number in range(history.open_bin - 1, history.open_bin - 1 - BINS_PER_DAY, -_BINS_PER_HOUR):
        if not np.isnan(get_mean(history, bin_number)):
            count = insert_sorted(workspace.first, count, get_mean(history, bin_number))
    shift = (get_median(workspace.first, count) if count else value) - reference.seasons.level
    reference.previous_level = reference.seasons.level
    reference.adopted_ms = clock.time_ms
    _shift_level(reference, workspace, clock, first_bin, shift)
    return shift


@jit_inline
def is_previous_normal(reference: Reference, clock: Clock, value: float, residual: float) -> bool:
    """Return True if `value` is much nearer to the normal before a recent new normal than to the reference."""
    if clock.time_ms - reference.adopted_ms > max(WEEK_MS - DAY_MS, LEVEL_MEMORY_POINTS * clock.interval_ms):
        return False
    last_week = get_mean(reference.history, reference.history.open_bin - BINS_PER_WEEK)
    return abs(value - reference.previous_level) < abs(residual) / 2 or abs(value - last_week) < abs(residual) / 2


@jit_helper
def restore_previous_normal(
    reference: Reference, workspace: Workspace, clock: Clock, value: float, shift: float
) -> None:
    """Undo the last new normal at the current point, whose `value` is `shift` from the reference."""
    reference.adopted_ms = _DISTANT_PAST
    reference.history.total = value * reference.history.point_count
    _shift_level(reference, workspace, clock, reference.history.open_bin, shift)


@jit_inline
def is_explained_by_clock_change(reference: Reference, value: float, tolerance: float) -> bool:
    """Return True if clocks can change today, and `value` is within `tolerance` of the reference an hour away."""
    shift = reference.clock_shift
    return abs(value - shift.back_reference) < tolerance or abs(value - shift.forward_reference) < tolerance


@jit_helper
def refresh_reference(reference: Reference, workspace: Workspace, clock: Clock) -> None:
    """Compute all that holds for the open bin."""
    seasons = reference.seasons
    history = reference.history
    shift = reference.clock_shift
    shift.back_reference = shift.forward_reference = np.nan
    if clock.day.can_change_clocks:
        shift.back_reference = forecast_bin(seasons, history, workspace, history.open_bin - _BINS_PER_HOUR)
        shift.forward_reference = forecast_bin(seasons, history, workspace, history.open_bin + _BINS_PER_HOUR)
    update_reference(seasons, history, workspace)
    update_job_range(reference.schedule, seasons, history, workspace, _get_stride(clock))
    reference.is_holiday = False
    if clock.day.is_holiday:
        _apply_holiday(reference, forecast_holiday(seasons, history, workspace, clock.day.days_since_rest_day))


@jit_inline
def _apply_holiday(reference: Reference, rest_day_reference: float) -> None:
    """Expect a rest day, and tolerate anything between that and a workday."""
    if np.isnan(rest_day_reference):
        return
    seasons = reference.seasons
    schedule = reference.schedule
    reference.is_holiday = reference.history.is_excluded = True
    reference.workday_reference = seasons.level + seasons.seasonal_offset
    schedule.low = min(schedule.low, reference.workday_reference, rest_day_reference)
    schedule.high = max(schedule.high, reference.workday_reference, rest_day_reference)
    seasons.seasonal_offset = rest_day_reference - seasons.level
    seasons.slope = 0.0


@jit_helper
def _change_bin(
    reference: Reference,
    workspace: Workspace,
    clock: Clock,
    bin_number: int,
    value: float,
    scale: float,
    is_frozen: bool,
) -> float:
    """Close the open bin and open `bin_number`. Return the reference minus what the previous bin predicted of it."""
    seasons = reference.seasons
    history = reference.history
    gap = bin_number - history.open_bin
    max_gap = MAX_GAP_INTERVALS * clock.interval_ms / BIN_MS + 1
    mean = history.total / history.point_count if history.point_count else seasons.level + seasons.seasonal_offset
    was_holiday = reference.is_holiday
    if was_holiday:
        # Later days and weeks must not take a holiday for a workday.
        mean = reference.workday_reference
    else:
        vote_on_seasons(seasons, mean, scale, min(max(gap, 1), max_gap))
        _infer_clock_change(reference.clock_shift, mean, seasons.level + seasons.seasonal_offset, scale, gap)
    close_bin(history, mean, bin_number, mean if was_holiday else value, gap <= max_gap)
    for _ in range(0 if is_frozen else min(max(gap, 1), LAG_COUNT)):
        seasons.last_aligned_lag = (seasons.last_aligned_lag + 1) % LAG_COUNT
        align_lag(seasons, history, workspace, clock, seasons.last_aligned_lag, _get_zero(reference))
    predicted = seasons.next_reference
    refresh_reference(reference, workspace, clock)
    reference.missing_job_size = find_missing_job(seasons, history, _get_stride(clock))
    is_comparable = gap == 1 and seasons.daily.lag_count > 1 and not reference.is_holiday
    return seasons.level + seasons.seasonal_offset - predicted if is_comparable else 0.0


@jit_inline
def _infer_clock_change(shift: ClockShift, bin_mean: float, reference: float, scale: float, bin_count: int) -> None:
    """Shift the column's clock by an hour once that has explained most of a large error for long enough.

    The closed bin with `bin_mean` stands for `bin_count` bins.
    """
    if not np.isnan(shift.back_reference):
        shift.error += (abs(bin_mean - reference) - shift.error) * _CLOCK_ERROR_WEIGHT
        shift.back_error += (abs(bin_mean - shift.back_reference) - shift.back_error) * _CLOCK_ERROR_WEIGHT
        shift.forward_error += (abs(bin_mean - shift.forward_reference) - shift.forward_error) * _CLOCK_ERROR_WEIGHT
        is_explained = min(shift.back_error, shift.forward_error) < SIZE_TOLERANCE * shift.error
        is_supported = is_explained and shift.error > HOLD_SCALES * scale
        shift.supporting_bin_count = shift.supporting_bin_count + bin_count if is_supported else 0
        if shift.supporting_bin_count <= _CLOCK_CONFIRMATION_BINS:
            return
        change_ms = HOUR_MS if shift.forward_error < shift.back_error else -HOUR_MS
        shift.shift_ms = min(max(shift.shift_ms + change_ms, -HOUR_MS), HOUR_MS)
    shift.error = shift.back_error = shift.forward_error = 0.0
    shift.supporting_bin_count = 0


@jit_helper
def _shift_level(reference: Reference, workspace: Workspace, clock: Clock, first_bin: int, shift: float) -> None:
    """Move the level by `shift`, and align all lags with the bins from `first_bin` on."""
    seasons = reference.seasons
    history = reference.history
    seasons.level += shift
    seasons.first_level_bin = first_bin
    history.is_excluded = False
    for bin_number in range(max(first_bin, history.open_bin - BIN_COUNT + 1), history.open_bin):
        include_bin(history, bin_number)
    for lag in range(LAG_COUNT):
        seasons.offsets[lag] += shift
        align_lag(seasons, history, workspace, clock, lag, _get_zero(reference))
    refresh_reference(reference, workspace, clock)


@jit_inline
def _get_zero(reference: Reference) -> float:
    """Return the value 0 relative to the origin, or infinity if the column has had a negative value."""
    return -reference.origin if reference.minimum >= 0 and reference.origin < MAX_MAGNITUDE else np.inf


@jit_inline
def _get_stride(clock: Clock) -> int:
    """Return the typical number of bins from one point to the next, at least 1."""
    return max(int(np.rint(clock.interval_ms / BIN_MS)), 1)
