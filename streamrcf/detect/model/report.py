"""What the model reports of a column: its expected value and normal range, and the severity of a point.

    severity = score / 3                                                 below a score of 1
    severity = 1/3 + 2/3 * sqrt(size * (1 - 1 / score)) * duration weight    from there on

`size` is the deviation as a fraction of the value or the expected value, whichever is larger. An outage is at least
of the level "high". A deviation that a change of the clocks explains is "low".
"""

import numpy as np

from streamrcf.detect.model.arithmetic import EPSILON, MAX_MAGNITUDE, clip
from streamrcf.detect.model.clock import Clock
from streamrcf.detect.model.column import Column, is_started
from streamrcf.detect.model.constants import (
    BRIEF_IMPACT,
    LASTING_IMPACT,
    LASTING_MS,
    RANGE_SCALES,
    SIZE_TOLERANCE,
)
from streamrcf.detect.model.reference import is_explained_by_clock_change
from streamrcf.detect.model.seasons import is_established
from streamrcf.detect.structs import MISSING_ACTIVITY, OUTAGE, Sample, clip_to_finite
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.records import HIGH_SEVERITY, MEDIUM_SEVERITY

# The severity of the alert score 1.
_THRESHOLD_SEVERITY = 1 / 3
# A severity this far inside a level stays in it when it is rounded to a float32.
_LEVEL_MARGIN = 0.01
# The upper bounds of ratios and percentages.
_NATURAL_MAXIMA = (1.0, 100.0)


@jit_helper
def write_forecast(sample: Sample, column: Column, value: float) -> None:
    """Set the value, expected value, range and deviation of `sample`. A NaN `value` is reported as expected."""
    point = column.point
    excursion = column.excursion
    offset = point.offset
    upper_width = point.upper_width
    lower_width = point.lower_width
    has_left_reference = abs(offset - excursion.anchor) > column.evidence.hold_deviation * column.noise.residual_scale
    if excursion.is_open and (has_left_reference or excursion.is_drift):
        # The tracker follows the fault, and what is expected must not.
        offset = excursion.anchor
        upper_width = max(upper_width, RANGE_SCALES * column.noise.residual_scale)
        lower_width = max(lower_width, RANGE_SCALES * column.noise.residual_scale)
    reference = point.reference + column.reference.origin
    expected = reference + offset
    upper = reference + max(offset + upper_width, point.upper_tolerance)
    lower = reference + min(offset - lower_width, -point.lower_tolerance)
    if is_started(column) and column.reference.minimum >= 0:
        expected = max(expected, 0.0)
        lower = max(lower, 0.0)
        upper = max(upper, 0.0)
        for maximum in _NATURAL_MAXIMA:
            if column.maximum <= maximum < upper and column.maximum > maximum / 2:
                expected = min(expected, maximum)
                lower = min(lower, maximum)
                upper = maximum
    sample.expected = clip_to_finite(expected)
    sample.reference = clip_to_finite(reference)
    sample.value = sample.expected if np.isnan(value) else value
    sample.lower = clip_to_finite(lower)
    sample.upper = clip_to_finite(upper)
    seasons = column.reference.seasons
    sample.is_seasonal = is_established(seasons.daily) or is_established(seasons.weekly)
    if is_started(column) and not np.isnan(value):
        difference = point.residual - offset
        sample.deviation = clip(difference / (upper_width if difference > 0 else lower_width), MAX_MAGNITUDE)


@jit_inline
def compute_severity(sample: Sample, column: Column, clock: Clock) -> float:
    """Return the severity of `sample`, which has its alert score and describes `column`."""
    score = np.float64(sample.alert_score)
    if score < 1:
        return score * _THRESHOLD_SEVERITY
    point = column.point
    lasted_ms = clock.time_ms - column.excursion.started_ms if column.excursion.is_open else 0
    duration_weight = BRIEF_IMPACT + (LASTING_IMPACT - BRIEF_IMPACT) * min(max(lasted_ms, 0) / LASTING_MS, 1.0)
    impact = np.sqrt(_compute_size(sample, column) * (1 - 1 / score)) * duration_weight
    severity = _THRESHOLD_SEVERITY + (1 - _THRESHOLD_SEVERITY) * impact
    is_outage = sample.value < SIZE_TOLERANCE * SIZE_TOLERANCE * sample.lower and column.reference.minimum >= 0
    if is_outage or sample.components[OUTAGE] >= 1:
        severity = max(severity, HIGH_SEVERITY + _LEVEL_MARGIN)
    tolerance = max(SIZE_TOLERANCE * abs(point.full_residual), point.half_width)
    is_shift_better = abs(point.full_residual) > tolerance or column.evidence.long_mean * point.full_residual > 0
    if is_shift_better and is_explained_by_clock_change(column.reference, point.value, tolerance):
        return min(severity, MEDIUM_SEVERITY - _LEVEL_MARGIN)
    return min(severity, HIGH_SEVERITY - _LEVEL_MARGIN) if column.age_ms < LASTING_MS else severity


@jit_inline
def _compute_size(sample: Sample, column: Column) -> float:
    """Return the size of the deviation at `sample`, from 0 to 1. Halves cannot overflow."""
    if sample.components[MISSING_ACTIVITY] >= 1:
        return 1.0
    # A change within the resolution of the series, such as that of a count by one, has no size.
    half_difference = max(abs(sample.value / 2 - sample.expected / 2) - RANGE_SCALES * column.noise.floor / 2, 0.0)
    magnitude = max(abs(sample.value), abs(sample.expected), column.point.half_width, EPSILON)
    size = min(half_difference / magnitude * 2, 1.0)
    if abs(sample.expected) <= column.point.half_width and column.noise.repeat_share > 1 - SIZE_TOLERANCE:
        # An idle series has no level to compare with, so a value counts against its unit.
        unit_share = min(half_difference * 2, 1.0)
        size *= unit_share * unit_share
    return size
