"""The model of one column, and the order in which its components see a value."""

from typing import Annotated

import numpy as np

from streamrcf.detect.model import evidence as evidence_module
from streamrcf.detect.model import history, noise, reference, schedule, tracker
from streamrcf.detect.model.arithmetic import EPSILON, MAX_MAGNITUDE, clamp, clip, insert_sorted
from streamrcf.detect.model.clock import Clock, get_level_memory
from streamrcf.detect.model.constants import (
    DRIFT_WINDOW_MS,
    HOLD_SCALES,
    JOB_RECURRENCES,
    MAX_GAP_INTERVALS,
    MIN_RELATIVE_SCALE,
    RANGE_SCALES,
    RECORD_THRESHOLD,
    SHIFT_POINTS,
    SIZE_TOLERANCE,
    VOTE_SCALES,
)
from streamrcf.detect.model.excursion import (
    Excursion,
    close_excursion,
    has_jump_remained,
    open_excursion,
    update_recovery_step,
)
from streamrcf.detect.model.extrema import Extrema, update_extrema
from streamrcf.detect.model.observation import Observation
from streamrcf.detect.model.peaks import (
    JUMP_DOWN,
    JUMP_UP,
    Peaks,
    advance_peaks,
    get_second_largest_jump,
    scale_jump_peaks,
)
from streamrcf.detect.model.seasons import Workspace, is_established
from streamrcf.detect.model.shingles import Shingle
from streamrcf.detect.structs import COMPONENT_COUNT, NOVELTY, RECORD, advance_recovery
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import Bool, FieldShape, Float64, Float64Array, Int64, KernelRecord

# The origin is the median of this many first values, so that two wild ones do not affect it.
OPENING_COUNT = 5
# In half widths of the normal range: the largest error that the forest sees, within the 16 bits of a feature.
_MAX_FEATURE_WIDTHS = 50.0


class Column(KernelRecord):
    """All that the model holds for one column, apart from its ring buffers."""

    count: Int64
    age_ms: Float64  # in clock time, without gaps
    maximum: Float64
    season_count: Int64  # how many of the day and the week have come into use
    previous_normal_count: Int64  # consecutive points at the normal level before a new normal
    # For the current point.
    feature_value: Float64  # what enters the shingle
    score: Float64  # the largest of `evidence.scores`
    attribution: Float64
    is_new_normal: Bool
    point: Observation
    noise: noise.Noise
    tracker: tracker.Tracker
    evidence: evidence_module.Evidence
    excursion: Excursion
    extrema: Extrema
    shingle: Shingle
    opening_values: Annotated[Float64Array, FieldShape(OPENING_COUNT)]
    peaks: Peaks
    reference: reference.Reference


@jit_inline
def is_started(column: Column) -> bool:
    """Return True if the current point of `column` has been compared with a forecast."""
    return column.count > OPENING_COUNT


@jit_inline
def skip_value(column: Column) -> None:
    """Pass over a point that has no value for `column`. The column keeps its recent residual in the shingle."""
    for component in range(COMPONENT_COUNT):
        column.evidence.scores[component] = 0.0
    column.point.error = 0.0
    column.feature_value = column.tracker.recent_offset
    column.is_new_normal = False


@jit_helper
def observe_value(column: Column, workspace: Workspace, clock: Clock, value: float, standard_error: float) -> None:
    """Compare `value` with what `column` expects, and set its evidence. `learn_value` must follow."""
    column.is_new_normal = False
    column.evidence.scores[NOVELTY] = 0.0
    column.count += 1
    if not is_started(column):
        _add_opening_value(column, clock, value)
        return
    column.age_ms += min(clock.elapsed_ms, MAX_GAP_INTERVALS * clock.interval_ms)
    point = column.point
    relative_value = clip(value - column.reference.origin, MAX_MAGNITUDE)
    point.step = relative_value - point.value
    point.value = relative_value
    point.is_zero = value == 0
    _update_forecast(column, workspace, clock, value, standard_error)
    _update_tolerances(column, clock)
    _update_errors(column, clock)
    evidence = column.evidence
    activity = point.reference + column.reference.origin
    min_activity = max(column.noise.floor, 0.0 if evidence.zero_count else point.lower_tolerance)
    point.is_activity_expected = column.reference.minimum >= 0 and activity > min_activity
    point.relative_size = np.nan
    if column.reference.minimum >= 0:
        point.relative_size = abs(point.residual) / max(abs(value), abs(activity), EPSILON)
    evidence_module.update_evidence(evidence, column.peaks, column.noise, point, clock, column.excursion.is_open)
    missing_job_size = column.reference.missing_job_size
    evidence_module.update_activity(evidence, column.peaks, column.noise, point, activity, missing_job_size)
    is_volatile = evidence_module.is_volatile(evidence, column.peaks)
    update_recovery_step(column.excursion, evidence, column.noise, point, clock, is_volatile)
    record_size = update_extrema(column.extrema, clock, relative_value, column.noise.error_scale)
    evidence.scores[RECORD] = record_size / RECORD_THRESHOLD if point.error else 0.0
    error = clip(point.error, _MAX_FEATURE_WIDTHS * point.half_width) / column.noise.gap_factor
    feature_value = column.tracker.recent_offset + error
    column.feature_value = clip(feature_value - clip(feature_value, column.noise.floor), MAX_MAGNITUDE)


@jit_inline
def start_excursion(column: Column, clock: Clock) -> None:
    """Open an excursion at the observed point, unless one is open."""
    if is_started(column) and not column.excursion.is_open:
        open_excursion(
            column.excursion, column.evidence, column.point, clock.time_ms, column.reference.history.open_bin
        )


@jit_helper
def learn_value(column: Column, workspace: Workspace, clock: Clock, value: float, is_anomalous: bool) -> None:
    """Learn the `value` that `observe_value` has compared. If `is_anomalous`, it prolongs the open excursion."""
    if not is_started(column):
        return
    point = column.point
    excursion = column.excursion
    _learn_scales(column, clock, excursion.is_open)
    anchor = excursion.anchor if excursion.is_open else column.tracker.offset
    tracker.update_tracker(
        column.tracker, clock, point.value, point.error, point.half_width, column.noise.gap_factor, anchor
    )
    if excursion.is_open:
        column.tracker.recent_offset -= column.tracker.recent_offset / SHIFT_POINTS
    column.reference.minimum = min(column.reference.minimum, value)
    column.maximum = max(column.maximum, value)
    if column.previous_normal_count >= JOB_RECURRENCES:
        reference.restore_previous_normal(column.reference, workspace, clock, point.value, point.full_residual)
        noise.restore_noise(column.noise, point.full_residual)
        _restart_at_reference(column)
    elif excursion.is_open:
        _advance_excursion(column, workspace, clock, is_anomalous)
    advance_peaks(column.peaks, clock, excursion.is_open)


@jit_inline
def _add_opening_value(column: Column, clock: Clock, value: float) -> None:
    """Collect one of the first values, and after the last of them start the components."""
    values = column.opening_values
    insert_sorted(values, column.count - 1, value)
    column.noise.has_fractions |= value != np.floor(value)
    column.reference.origin = values[(column.count - 1) // 2]
    if column.count == OPENING_COUNT:
        start_column(column, clock.local_ms, min(values[-2] - values[1], MAX_MAGNITUDE))


@jit_helper
def start_column(column: Column, local_ms: int, scale: float) -> None:
    """Start the components of `column` from its `opening_values`, and a first estimate of its `scale`."""
    values = column.opening_values
    reference.start_reference(column.reference, values[OPENING_COUNT // 2], values[0], local_ms)
    noise.start_noise(column.noise, scale)
    evidence_module.reset_evidence(column.evidence)
    column.maximum = values[-1]
    column.tracker.gain = SIZE_TOLERANCE


@jit_inline
def _update_forecast(column: Column, workspace: Workspace, clock: Clock, value: float, standard_error: float) -> None:
    """Set the reference, the scales and the widths of the normal range."""
    point = column.point
    column_noise = column.noise
    column_reference = column.reference
    scale = max(column_noise.mean_residual, column_noise.floor)
    previous_cyclic = column_reference.cyclic
    revision = reference.advance_reference(
        column_reference, workspace, clock, point.value, scale, column.excursion.is_open
    )
    # A new alignment is no news about the next value, so the forecast stays where it was.
    column.tracker.offset -= revision
    point.residual -= revision
    seasons = column_reference.seasons
    season_count = 2 if seasons.weekly.lag_count > 1 else int(seasons.daily.lag_count > 1)
    if season_count > column.season_count:
        column.season_count = season_count
        if is_established(seasons.daily) or is_established(seasons.weekly):
            # The residuals so far included the season, so they count for little from here on.
            column_noise.residual_count = max(column_noise.residual_count / VOTE_SCALES, VOTE_SCALES)
    point.reference = column_reference.seasonal + column_reference.cyclic
    gain = column.tracker.gain
    noise.update_floor(
        column_noise,
        value,
        seasons.level + column_reference.origin,
        point.reference,
        gain,
        get_second_largest_jump(column.peaks),
    )
    zero = -column_reference.origin if column_reference.minimum >= 0 else np.inf
    noise.update_scales(column_noise, clock, point.reference, zero, gain, standard_error)
    min_width = RANGE_SCALES * column_noise.error_scale
    factor = column_noise.factor * column_noise.gap_factor
    point.upper_width = max(min_width, column.peaks.typical[JUMP_UP] * factor)
    point.lower_width = max(min_width, column.peaks.typical[JUMP_DOWN] * factor)
    acyclic_step = point.step - (column_reference.cyclic - previous_cyclic)
    # A job raises the factor many times over, which must not hide its steps.
    step_scale = max(column_noise.mean_step * clamp(column_noise.factor, 1.0, 2.0), column_noise.floor)
    is_abrupt = min(abs(point.step), abs(acyclic_step)) > RANGE_SCALES * step_scale
    # The seasons must not learn the cycle a second time.
    acyclic_value = point.value - column_reference.cyclic
    history.add_point(column_reference.history, acyclic_value, column_reference.position, is_abrupt)


@jit_inline
def _update_tolerances(column: Column, clock: Clock) -> None:
    """Set the residuals that jobs, holidays and month boundaries tolerate at the current point."""
    point = column.point
    column_schedule = column.reference.schedule
    point.full_residual = point.value - point.reference
    if clock.day.month_boundary != column_schedule.month_boundary:
        schedule.change_month_boundary(column_schedule, clock.day.month_boundary)
    upper = schedule.update_month_tolerance(column_schedule, schedule.UP, point.full_residual, point.upper_width)
    lower = schedule.update_month_tolerance(column_schedule, schedule.DOWN, -point.full_residual, point.lower_width)
    job_upper = column_schedule.high - point.reference
    job_lower = point.reference - column_schedule.low
    min_width = RANGE_SCALES * column.noise.error_scale / max(column.noise.factor, 1.0)
    if max(job_upper, job_lower) > min_width:
        margin = SIZE_TOLERANCE * (column_schedule.high - column_schedule.low)
        # The size of a job varies at the end of its range that is further from the level.
        is_rise = column_schedule.high + column_schedule.low > 2 * column.reference.seasons.level
        upper = max(upper, job_upper + (margin if is_rise or job_upper > min_width else 0.0))
        lower = max(lower, job_lower + (margin if not is_rise or job_lower > min_width else 0.0))
    point.upper_tolerance = upper
    point.lower_tolerance = lower


@jit_inline
def _update_errors(column: Column, clock: Clock) -> None:
    """Set the residual and the error of the current point. A tolerated event and a recovery have no error."""
    point = column.point
    column_tracker = column.tracker
    residual = _remove_tolerated_part(column)
    point.residual_step = residual - point.residual
    error = residual - column_tracker.offset
    half_width = point.upper_width if error > 0 else point.lower_width
    if abs(error) > half_width and _is_recovery(column, clock, residual, error):
        tracker.reset_tracker(column_tracker, point.value, residual)
        column.evidence.short_mean = clip(residual / column.noise.residual_scale, column.evidence.open_deviation)
    is_away = abs(residual) > HOLD_SCALES * column.noise.residual_scale
    if is_away and reference.is_previous_normal(column.reference, clock, point.value, residual):
        column.previous_normal_count += 1
        residual = column_tracker.offset
    else:
        column.previous_normal_count = 0
    point.offset = column_tracker.offset
    point.residual = residual
    point.error = residual - point.offset
    point.min_error = min(abs(point.error), abs(point.value - column_tracker.smoothed_value))
    point.half_width = half_width
    point.is_outlier = abs(point.error) > half_width
    point.deviation = residual / column.noise.residual_scale


@jit_inline
def _remove_tolerated_part(column: Column) -> float:
    """Return the residual of the current point, moved towards the offset of the tracker by what is tolerated."""
    point = column.point
    residual = point.full_residual
    if not point.upper_tolerance and not point.lower_tolerance:
        return residual
    # A job raises the reference and so the scales, which must not hide it from this test.
    excess_factor = max(column.noise.factor, 1.0)
    offset = column.tracker.offset
    if not column.excursion.is_open:
        offset = clip(offset, HOLD_SCALES * column.noise.residual_scale / excess_factor)
    elif abs(residual) < min(point.upper_width, point.lower_width):
        return residual
    if abs(residual - offset) * excess_factor < RANGE_SCALES * column.noise.error_scale:
        return residual
    return clamp(offset, residual - point.upper_tolerance, residual + point.lower_tolerance)


@jit_inline
def _is_recovery(column: Column, clock: Clock, residual: float, error: float) -> bool:
    """Return True if the outlier with `residual` and `error` leads back to normal."""
    point = column.point
    offset = column.tracker.offset
    # The reference has stepped to where the value already was.
    if abs(residual) < abs(offset) and 2 * abs(point.step) < min(abs(error), abs(point.residual_step)):
        return True
    anchor = column.excursion.anchor
    if column.excursion.is_open and abs(residual - anchor) < min(abs(error), abs(offset - anchor)):
        return True
    return tracker.is_end_of_shift(column.tracker, clock, error)


@jit_inline
def _learn_scales(column: Column, clock: Clock, is_in_excursion: bool) -> None:
    """Learn the sizes of the errors and, outside an excursion, the reference."""
    if column.previous_normal_count:
        return
    point = column.point
    column_noise = column.noise
    limit = point.half_width
    if not column_noise.mean_error:
        # Any error is infinitely many scales, so the smaller of two starts the scale.
        limit = max(limit, abs(column.tracker.last_error))
    error = min(abs(point.full_residual - point.offset), limit)
    if not is_in_excursion:
        limit = max(limit, RANGE_SCALES * column_noise.residual_scale)
        residual = min(abs(point.full_residual), limit)
        noise.learn_normal_point(column_noise, clock, point.reference, error, residual, point.step, point.is_zero)
        # The errors of a value that has frozen all have one sign, which is no evidence of a random walk.
        if column.evidence.repeat_ms <= SHIFT_POINTS * clock.step_ms or column_noise.repeat_share > 0.5:
            tracker.adapt_gain(column.tracker, point.error, column.count)
        scale = column_noise.residual_scale
        reference.learn_reference(column.reference, clock, column.count, point.full_residual, scale, limit)
    noise.learn_error(column_noise, clock, error)


@jit_inline
def _advance_excursion(column: Column, workspace: Workspace, clock: Clock, is_anomalous: bool) -> None:
    """Count the current point towards the recovery, or towards a new normal."""
    excursion = column.excursion
    evidence = column.evidence
    excursion.recovery = advance_recovery(excursion.recovery, excursion.recovery_step, is_anomalous)
    if excursion.recovery >= 1:
        column.is_new_normal = has_jump_remained(excursion, column.point, column.tracker.offset)
        column.tracker.recent_offset = 0.0
        close_excursion(excursion)
        evidence_module.reset_evidence(evidence)
        return
    column.reference.history.is_excluded = True
    excursion.mean_volatility += (evidence.volatility - excursion.mean_volatility) * clock.step_ms / DRIFT_WINDOW_MS
    if clock.time_ms - excursion.started_ms >= get_level_memory(clock):
        shift = reference.adopt_new_normal(column.reference, workspace, clock, excursion.first_bin, column.point.value)
        factor = max(excursion.mean_volatility, MIN_RELATIVE_SCALE * MIN_RELATIVE_SCALE)
        noise.restart_noise(column.noise, factor, shift)
        scale_jump_peaks(column.peaks, min(factor, 1.0))
        column.is_new_normal = evidence.is_flatline_accepted = True
        _restart_at_reference(column)


@jit_helper
def _restart_at_reference(column: Column) -> None:
    """End any excursion after the reference has moved to the level of the values."""
    tracker.reset_tracker(column.tracker, column.point.value, 0.0)
    close_excursion(column.excursion)
    evidence_module.reset_evidence(column.evidence)
    column.point.residual = column.evidence.short_mean = 0.0
    column.previous_normal_count = 0
