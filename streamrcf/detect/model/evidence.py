"""The statistics of a column that can open an incident, each divided by its threshold so that 1 alerts.

    jump              the smallest of |error|, |step of the value| and |step of the residual|
    level             the 5-minute mean of the deviation, as far as the current point confirms it
    drift             the 3-hour mean of the clipped deviation
    volatility        the 20-minute mean of |error| in error scales, minus 1
    flatline          the duration of a run of equal values, or the inverse of the noise that is left
    outage            the number of consecutive zeros where activity is expected, each weighted by its rarity
    missing activity  the size of a job that has not come, in half widths of the normal range

A threshold is a multiple of the statistic's typical peak in this column; see `peaks`.
"""

from typing import Annotated

from streamrcf.detect.model import peaks as statistics
from streamrcf.detect.model.arithmetic import EPSILON, clamp, clip
from streamrcf.detect.model.clock import Clock
from streamrcf.detect.model.constants import (
    DRIFT_WINDOW_MS,
    HOLD_FRACTION,
    HOLD_SCALES,
    JUMP_THRESHOLD,
    LASTING_MS,
    LEVEL_THRESHOLD,
    LEVEL_WINDOW_MS,
    MIN_DRIFT_PEAK,
    MIN_PEAK_SCALES,
    MIN_VOLATILITY_PEAK,
    PEAK_MEMORY_MS,
    RARE_ZERO_SHARE,
    SLOW_THRESHOLD,
    VOLATILITY_WINDOW_MS,
)
from streamrcf.detect.model.noise import Noise
from streamrcf.detect.model.observation import Observation
from streamrcf.detect.model.peaks import Peaks, calibrate
from streamrcf.detect.structs import COMPONENT_COUNT, DRIFT, FLATLINE, JUMP, LEVEL, MISSING_ACTIVITY, OUTAGE, VOLATILITY
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import Bool, FieldShape, Float64, Float64Array, KernelRecord

# Between one zero and two: a single zero can be a failed reading, and is left to the jump.
_MIN_OUTAGE_ZEROS = 1.5


class Evidence(KernelRecord):
    """The running statistics of a column, and its scores at the current point."""

    scores: Annotated[Float64Array, FieldShape(COMPONENT_COUNT)]
    # In residual scales: the deviations that open an excursion and that are the least to hold one.
    open_deviation: Float64
    hold_deviation: Float64
    short_mean: Float64
    long_mean: Float64
    volatility: Float64
    # The mean |step| in error scales, over steps that reverse the direction. A straight line has none.
    reversal_size: Float64
    last_step: Float64
    repeat_ms: Float64
    zero_count: Float64
    # A flatline or outage has become the new normal, and is no evidence until the value changes.
    is_flatline_accepted: Bool


@jit_inline
def reset_evidence(evidence: Evidence) -> None:
    """Make the slow statistics neutral, so that the end of an excursion does not open another."""
    evidence.long_mean = 0.0
    evidence.volatility = evidence.reversal_size = 1.0


@jit_helper
def update_evidence(
    evidence: Evidence, peaks: Peaks, noise: Noise, point: Observation, clock: Clock, is_in_excursion: bool
) -> None:
    """Update all statistics but the outage and the missing activity with `point`, and set their scores."""
    # In an excursion the noise can be many times its normal size, and that is no new jump.
    jump_divisor = JUMP_THRESHOLD * (max(evidence.volatility, 1.0) if is_in_excursion else 1.0)
    evidence.scores[JUMP] = _calibrate_jump(peaks, noise, point, clock) / jump_divisor
    _update_level(evidence, peaks, noise, point, clock, is_in_excursion)
    _update_volatility(evidence, peaks, noise, point, clock)
    _update_flatline(evidence, peaks, noise, point, clock)


@jit_inline
def update_activity(
    evidence: Evidence, peaks: Peaks, noise: Noise, point: Observation, activity: float, missing_job_size: float
) -> None:
    """Set the scores of outage and missing activity. `activity` is the reference relative to zero."""
    if point.is_zero and point.is_activity_expected and not evidence.is_flatline_accepted:
        # A zero counts if zeros are rare, or in so far as it lies outside the normal range.
        rarity = RARE_ZERO_SHARE / (noise.zero_share + EPSILON)
        range_share = min(activity / point.lower_width, 1.0)
        evidence.zero_count += min(rarity + range_share * range_share * range_share * range_share, 1.0)
    else:
        evidence.zero_count = 0.0
    evidence.scores[OUTAGE] = (
        calibrate(peaks, statistics.ZEROS, evidence.zero_count, _MIN_OUTAGE_ZEROS / SLOW_THRESHOLD) / SLOW_THRESHOLD
    )
    # An outlier at this point can be the job itself.
    size = 0.0 if point.is_outlier else missing_job_size / min(point.upper_width, point.lower_width)
    evidence.scores[MISSING_ACTIVITY] = size / SLOW_THRESHOLD


@jit_inline
def compute_jump(point: Observation) -> float:
    """Return the size of the jump at `point`: a step of both value and residual that leads away from the forecast."""
    return min(abs(point.error), abs(point.residual_step), abs(point.step))


@jit_inline
def is_volatile(evidence: Evidence, peaks: Peaks) -> bool:
    """Return True if the volatility is above its typical peak."""
    return bool(evidence.volatility - 1 > max(peaks.typical[statistics.VOLATILITY], MIN_VOLATILITY_PEAK))


@jit_inline
def _calibrate_jump(peaks: Peaks, noise: Noise, point: Observation, clock: Clock) -> float:
    statistic = statistics.JUMP_UP if point.error > 0 else statistics.JUMP_DOWN
    factor = noise.factor * noise.gap_factor
    pending = peaks.pending[statistic]
    ratio = calibrate(peaks, statistic, compute_jump(point) / factor, MIN_PEAK_SCALES * noise.error_scale / factor)
    if clock.day.month_boundary and peaks.clock_age_ms > PEAK_MEMORY_MS:
        # The schedule learns the jumps of these days, which say nothing about other days.
        peaks.pending[statistic] = pending
    return ratio


@jit_inline
def _update_level(
    evidence: Evidence, peaks: Peaks, noise: Noise, point: Observation, clock: Clock, is_in_excursion: bool
) -> None:
    """Set the scores of level and drift."""
    deviation = point.deviation
    statistic = statistics.LEVEL_UP if deviation > 0 else statistics.LEVEL_DOWN
    evidence.open_deviation = LEVEL_THRESHOLD * max(peaks.typical[statistic], MIN_PEAK_SCALES)
    evidence.hold_deviation = max(HOLD_FRACTION * peaks.typical[statistic], HOLD_SCALES)
    # The clip keeps a single spike from counting as a shift.
    clipped_deviation = clip(deviation, 2 * evidence.open_deviation)
    evidence.short_mean += (clipped_deviation - evidence.short_mean) * clock.step_ms / LEVEL_WINDOW_MS
    level = abs(clamp(evidence.short_mean, 0.0, deviation))
    peaks.latest[statistics.LEVEL_UP] = peaks.latest[statistics.LEVEL_DOWN] = 0.0
    score = calibrate(peaks, statistic, level, MIN_PEAK_SCALES) / LEVEL_THRESHOLD
    if level > evidence.open_deviation * (1 + HOLD_FRACTION):
        score = abs(deviation) / evidence.open_deviation
    evidence.scores[LEVEL] = score
    # The schedule tolerates the extremes of a job, but not that they last for hours.
    full_deviation = clip(point.full_residual / noise.residual_scale, 2 * evidence.hold_deviation)
    if clock.day.month_boundary or clock.day.is_holiday:
        full_deviation = clip(deviation, 2 * evidence.hold_deviation)
    evidence.long_mean += (full_deviation - evidence.long_mean) * clock.step_ms / DRIFT_WINDOW_MS
    if is_in_excursion and level > 2 * evidence.hold_deviation:
        # The level holds this excursion, and unlike the long mean it sees the end at once.
        evidence.long_mean = 0.0
    drift = calibrate(peaks, statistics.DRIFT, abs(evidence.long_mean), MIN_DRIFT_PEAK)
    evidence.scores[DRIFT] = drift / (SLOW_THRESHOLD * SLOW_THRESHOLD)


@jit_inline
def _update_volatility(evidence: Evidence, peaks: Peaks, noise: Noise, point: Observation, clock: Clock) -> None:
    threshold = 1 + SLOW_THRESHOLD * max(peaks.typical[statistics.VOLATILITY], MIN_VOLATILITY_PEAK)
    size = min(point.min_error / noise.error_scale, SLOW_THRESHOLD * threshold)
    evidence.volatility += (size - evidence.volatility) * clock.step_ms / VOLATILITY_WINDOW_MS
    excess = calibrate(peaks, statistics.VOLATILITY, max(evidence.volatility - 1, 0.0), MIN_VOLATILITY_PEAK)
    evidence.scores[VOLATILITY] = excess / SLOW_THRESHOLD if size > 1 else 0.0


@jit_inline
def _update_flatline(evidence: Evidence, peaks: Peaks, noise: Noise, point: Observation, clock: Clock) -> None:
    evidence.is_flatline_accepted &= point.step == 0
    is_idle = point.is_zero and not point.is_activity_expected
    is_repeat = point.step == 0 and not is_idle and not evidence.is_flatline_accepted
    evidence.repeat_ms = evidence.repeat_ms + clock.step_ms if is_repeat else 0.0
    size = max(abs(point.step), noise.floor) / noise.error_scale
    if point.step * evidence.last_step < 0:
        weight = clock.step_ms / LASTING_MS
        evidence.reversal_size += (min(size, 2 * MIN_PEAK_SCALES) - evidence.reversal_size) * weight
    evidence.last_step = point.step
    repeats = calibrate(peaks, statistics.REPEATS, evidence.repeat_ms, LASTING_MS / SLOW_THRESHOLD)
    quietness = calibrate(peaks, statistics.QUIETNESS, 1 / (evidence.reversal_size + EPSILON), 1.0)
    evidence.scores[FLATLINE] = max(repeats, quietness if size < 1 else 0.0) / SLOW_THRESHOLD
