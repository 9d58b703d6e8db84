"""The fixed shingle, for a `shingle` setting above 0: the last values of each column as the features of the forest.

Its novelty is the distance in standard deviations above the mean distance, divided by FIXED_SHINGLE_THRESHOLD.
"""

import numpy as np

from streamrcf.detect.model.arithmetic import clip
from streamrcf.detect.model.constants import FIXED_SHINGLE_THRESHOLD, RECENT_POINTS, VOTE_SCALES
from streamrcf.detect.model.shingles import FEATURE_UNIT, MAX_FEATURE_VALUE
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import Float64, Float64Array, Int16Array, Int64, KernelRecord, RecordArray

# The value of a feature at one standard deviation of its column. Raw values need a finer unit than residuals do.
FIXED_FEATURE_UNIT = 2 * FEATURE_UNIT
# In standard deviations of a column: the least standard deviation of the distance.
_MIN_DISTANCE_DEVIATION = 0.25
# The rounds of `_compute_scale`, and the largest error that the first admits, whose square is still finite.
_TRIMMING_ROUNDS = 4
_MAX_ERROR = 1e100
# A standard deviation below this fraction of the mean is rounding. A constant column is scaled by 1% of its value.
_RESOLUTION = 1e-14
_CONSTANT_SCALE = 0.01
_MIN_TRIMMING_LIMIT = 1e-6


class FixedScale(KernelRecord):
    """The mean and standard deviation of a column in the window."""

    center: Float64
    scale: Float64


class DistanceMoments(KernelRecord):
    """The moving mean and variance of the forest's distance."""

    count: Int64
    mean: Float64
    variance: Float64


@jit_helper
def write_fixed_features(
    scales: RecordArray[FixedScale], values: Float64Array, length: int, entry: int, row: Int16Array
) -> None:
    """Fill a `row` of the forest with the `length` values of each column up to `entry` of the ring `values`."""
    for index in range(len(row)):
        row[index] = 0
    for age in range(length):
        ring_row = max(entry - age, 0) % len(values)
        for column in range(len(scales)):
            feature = (values[ring_row, column] - scales[column].center) / scales[column].scale * FIXED_FEATURE_UNIT
            if not np.isnan(feature):
                row[column * length + age] = np.rint(clip(feature, MAX_FEATURE_VALUE))


@jit_helper
def compute_fixed_novelty(moments: DistanceMoments, distance: float, window_size: int) -> float:
    """Learn `distance`, and return its novelty. The moments have a memory of half of `window_size`."""
    limit = FIXED_SHINGLE_THRESHOLD * max(np.sqrt(moments.variance), _MIN_DISTANCE_DEVIATION)
    error = distance - moments.mean
    novelty = 0.0
    if moments.count >= RECENT_POINTS:
        novelty = max(error / limit, 0.0)
        error = min(error, limit)
    moments.count += 1
    weight = 1 / min(moments.count, window_size / 2)
    moments.mean += weight * error
    moments.variance = (1 - weight) * (moments.variance + weight * error * error)
    return novelty


@jit_helper
def rescale_fixed_shingle(
    scales: RecordArray[FixedScale], values: Float64Array, first_entry: int, end_entry: int
) -> None:
    """Set `scales` from the entries `first_entry` to before `end_entry` of the ring `values`."""
    for column in range(len(scales)):
        _compute_scale(scales[column], values, column, first_entry, end_entry)


@jit_inline
def _compute_scale(result: FixedScale, values: Float64Array, column: int, first_entry: int, end_entry: int) -> None:
    """Set `result` for `column`. Each round leaves out the values that the previous one found wild."""
    center = deviation = 0.0
    limit = _MAX_ERROR
    for _ in range(_TRIMMING_ROUNDS):
        count = total = squares = 0.0
        for entry in range(first_entry, end_entry):
            error = values[entry % len(values), column] - center
            if abs(error) <= limit:
                count += 1
                total += error
                squares += error * error
        mean = total / max(count, 1.0)
        deviation = np.sqrt(max(squares / max(count, 1.0) - mean * mean, 0.0))
        center += mean
        limit = VOTE_SCALES * deviation + _MIN_TRIMMING_LIMIT * abs(mean)
    result.center = center
    result.scale = deviation if deviation > _RESOLUTION * abs(center) else abs(center) * _CONSTANT_SCALE or 1.0
