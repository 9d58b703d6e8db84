"""The components of a point's alert score, from the forest's distance and the evidence of its columns.

The alert score is the largest component, and 1 alerts at the default sensitivity. The evidence of a column is weighed
by its context: its tail, its age, how far it is a random walk, and the relative size of the change. docs/detection.md
has the equations. Their exponents were fitted, in steps of 1/8.

Among several columns one or another is always jumping, so an alert takes several at once, a large distance, or far more
evidence from one.
"""

import numpy as np

from streamrcf.detect.model.arithmetic import EPSILON, clamp, raise_to_power
from streamrcf.detect.model.column import Column
from streamrcf.detect.model.constants import (
    COLUMN_COUNT_EXPONENT,
    FIRST_DAY_FACTOR,
    FULL_RELATIVE_SIZE,
    JOINT_JUMP_THRESHOLD,
    JOINT_NOVELTY_THRESHOLD,
    JUMP_THRESHOLD,
    LASTING_MS,
    LONE_JUMP_THRESHOLD,
    MAX_COLUMN_JUMP,
    MAX_TAIL_FACTOR,
    MIN_PEAK_SCALES,
    MIN_RELATIVE_SCALE,
    NOVELTY_GATE_SCALES,
    NOVELTY_POINTS,
    NOVELTY_THRESHOLD,
    RANGE_SCALES,
    SIZE_TOLERANCE,
    TYPICAL_POINTS,
    WARM_UP_POINTS,
    YOUTH_POINTS,
)
from streamrcf.detect.model.evidence import compute_jump
from streamrcf.detect.model.peaks import JUMP_DOWN, JUMP_UP, get_second_largest_jump
from streamrcf.detect.structs import COMPONENT_COUNT, DRIFT, FLATLINE, JUMP, LEVEL, NOVELTY, RECORD, VOLATILITY
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import Float64, Float64Array, Int64, KernelRecord, RecordArray
from streamrcf.time_units import DAY_MS, HOUR_MS, MINUTE_MS

# Added to a distance before a division or a root. It is a tenth of one feature's scale.
_MIN_DISTANCE = 0.1
# No distance counts for more than this in the typical one, plus one for each further column.
_MAX_TYPICAL_DISTANCE = 10.0


class Novelty(KernelRecord):
    """Moving averages of the forest's distance, and of the summed jumps of several columns."""

    count: Int64
    recent_distance: Float64
    typical_distance: Float64
    recent_jumps: Float64
    typical_jumps: Float64


@jit_inline
def learn_distance(novelty: Novelty, distance: float, column_count: int) -> None:
    """Learn the `distance` of the current point from its nearest neighbor."""
    novelty.count += 1
    novelty.recent_distance += (distance - novelty.recent_distance) / NOVELTY_POINTS
    max_distance = _MAX_TYPICAL_DISTANCE + (2 * novelty.typical_distance + column_count if column_count > 1 else 0.0)
    weight = 1 / min(novelty.count, TYPICAL_POINTS)
    novelty.typical_distance += (min(distance, max_distance) - novelty.typical_distance) * weight


@jit_helper
def weigh_single_column(novelty: Novelty, column: Column, interval_ms: float) -> None:
    """Set the novelty of a series' only `column`, and weigh its record by the forest's typical distance."""
    scores = column.evidence.scores
    point = column.point
    # A point that is near both its forecast and its reference is noise, whatever the points before it were.
    gate = min(max(point.min_error / column.noise.error_scale, abs(point.deviation)) / NOVELTY_GATE_SCALES, 1.0)
    volatility = clamp(column.evidence.volatility, 1.0, MAX_TAIL_FACTOR)
    # Dense points resemble their neighbors in time, so their distances are smaller.
    density_factor = raise_to_power(MINUTE_MS / clamp(interval_ms, MINUTE_MS, HOUR_MS), 0.375)
    context = raise_to_power(gate, 1.625) * np.sqrt(volatility) * density_factor
    threshold = NOVELTY_THRESHOLD * raise_to_power(_get_walk_factor(column), 0.625)
    threshold *= raise_to_power(_get_first_day_factor(column), 0.875)
    if gate * NOVELTY_GATE_SCALES > MIN_PEAK_SCALES:
        scores[NOVELTY] = (novelty.recent_distance + _MIN_DISTANCE) * context / threshold
    scores[LEVEL] *= 1 + min(scores[RECORD], 1.0) / 4
    scores[RECORD] *= gate * np.sqrt(volatility / (novelty.typical_distance + _MIN_DISTANCE))


@jit_helper
def weigh_evidence(column: Column) -> float:
    """Apply the context of `column` to its scores, and return the largest."""
    scores = column.evidence.scores
    if column.count <= WARM_UP_POINTS:
        for component in range(COMPONENT_COUNT):
            scores[component] = 0.0
        return 0.0
    tail_factor = _get_tail_factor(column)
    first_day_factor = _get_first_day_factor(column)
    root_factor = np.sqrt(first_day_factor * tail_factor)
    # Bursts depend less on the level and the hour than the noise does.
    noise_factor = np.sqrt(clamp(column.noise.factor, MIN_RELATIVE_SCALE, 1 / MIN_RELATIVE_SCALE))
    scores[JUMP] *= noise_factor / raise_to_power(tail_factor, 0.625)
    scores[RECORD] /= first_day_factor * raise_to_power(first_day_factor, 1.75)
    scores[RECORD] /= _get_walk_factor(column) * raise_to_power(tail_factor, 0.25)
    scores[LEVEL] *= _get_size_factor(column) / raise_to_power(tail_factor * first_day_factor, 1.5)
    scores[DRIFT] /= np.sqrt(first_day_factor)
    scores[VOLATILITY] /= root_factor
    scores[FLATLINE] /= root_factor
    # A series that moves in rare steps or bursts has not shown its range in its first minutes, however many points.
    is_irregular = column.noise.is_stock or tail_factor > 1
    max_score = column.age_ms / LASTING_MS if is_irregular and column.age_ms < LASTING_MS else np.inf
    youth_factor = 1 + YOUTH_POINTS / column.count
    largest = 0.0
    for component in range(COMPONENT_COUNT):
        scores[component] = min(scores[component] / youth_factor, max_score)
        largest = max(largest, scores[component])
    return largest


@jit_helper
def combine_columns(novelty: Novelty, columns: RecordArray[Column], distance: float, scores: Float64Array) -> None:
    """Set the `scores` of a point with several `columns`. Call it before `weigh_evidence` has changed their jumps."""
    root_count = np.sqrt(1.0 * len(columns))
    jump_sum = lone_jump = 0.0
    for index in range(len(columns)):
        column = columns[index]
        if column.point.error and column.count > WARM_UP_POINTS / 2:
            jump_sum += min(_compute_joint_jump(column), MAX_COLUMN_JUMP)
            lone_jump = max(lone_jump, _compute_lone_jump(column))
        # A record of one column among many is no rare event.
        column.evidence.scores[RECORD] = 0.0
    jumps = max(jump_sum - novelty.typical_jumps, 0.0) / root_count
    novelty.recent_jumps += (jumps - novelty.recent_jumps) * 2 / NOVELTY_POINTS
    novelty.typical_jumps += (jump_sum - novelty.typical_jumps) / min(novelty.count, TYPICAL_POINTS)
    spread = np.sqrt(novelty.typical_distance + _MIN_DISTANCE)
    recent_excess = max(novelty.recent_distance - novelty.typical_distance, _MIN_DISTANCE) / spread
    excess = max(distance - novelty.typical_distance, _MIN_DISTANCE) / spread
    youth_factor = 1 + YOUTH_POINTS / novelty.count
    first_day_factor = np.sqrt(_get_first_day_factor(columns[0]))
    scores[NOVELTY] = recent_excess / (JOINT_NOVELTY_THRESHOLD * root_count * first_day_factor * youth_factor)
    jump_weight = raise_to_power(excess / _MAX_TYPICAL_DISTANCE, 0.25)
    joint_jump = (jumps / 2 + novelty.recent_jumps) * jump_weight / (JOINT_JUMP_THRESHOLD * np.sqrt(first_day_factor))
    scores[JUMP] = max(joint_jump, lone_jump / LONE_JUMP_THRESHOLD) / youth_factor


@jit_inline
def get_column_count_factor(column_count: int) -> float:
    """Return the factor by which the thresholds of one column are higher among `column_count`."""
    return raise_to_power(1.0 * column_count, COLUMN_COUNT_EXPONENT)


@jit_inline
def _compute_joint_jump(column: Column) -> float:
    """Return what `column` adds to the summed jumps. Columns seldom move on the same point, so its error counts too."""
    peaks = column.peaks
    peak = max(peaks.typical[JUMP_UP], peaks.typical[JUMP_DOWN]) + get_second_largest_jump(peaks) / 4
    size = (compute_jump(column.point) + abs(column.point.error)) / 2
    return float(size / max(peak, MIN_PEAK_SCALES * column.noise.error_scale))


@jit_inline
def _compute_lone_jump(column: Column) -> float:
    """Return the jump of `column` in its second largest ones. It counts alone only against light-tailed noise."""
    if column.noise.is_stock or _get_tail_factor(column) > 1:
        return 0.0
    large_jump = get_second_largest_jump(column.peaks) * column.noise.factor
    return min(column.evidence.scores[JUMP] * JUMP_THRESHOLD, compute_jump(column.point) / (large_jump + EPSILON))


@jit_inline
def _get_walk_factor(column: Column) -> float:
    """Return 1 for noise around a level, and 3 for a random walk, which often goes where it has not been."""
    return 1 + 2 * column.tracker.gain


@jit_inline
def _get_size_factor(column: Column) -> float:
    """Return the weight of a change of the level by its size relative to the level. A signed column has none."""
    relative_size = column.point.relative_size
    if np.isnan(relative_size):
        return 1.0
    return np.sqrt(max(min(relative_size, 0.5) / FULL_RELATIVE_SIZE, SIZE_TOLERANCE))


@jit_inline
def _get_tail_factor(column: Column) -> float:
    """Return how far typical jumps exceed the range of light-tailed noise. The next one can then be larger still."""
    width = max(column.point.upper_width, column.point.lower_width)
    return clamp(width / (RANGE_SCALES * column.noise.error_scale), 1.0, MAX_TAIL_FACTOR)


@jit_inline
def _get_first_day_factor(column: Column) -> float:
    """Return FIRST_DAY_FACTOR in the first day of `column`, falling to 1 by the end of the second."""
    return 1 + (FIRST_DAY_FACTOR - 1) * clamp(2 - column.age_ms / DAY_MS, 0.0, 1.0)
