"""The multi-scale shingle: eight features that show a column's residual at several time scales.

They are the residual, its means over about 3, 9, 27 and 81 points, its step, its distance from the mean over 9, and
the mean size of its recent steps. At each fit, a feature is scaled by how far it reaches now and then in the window. A
standard deviation would not do: one incident inflates it, and a heavy tail reaches many times as far.
"""

from typing import Annotated

import numpy as np

from streamrcf.detect.model.arithmetic import EPSILON, clip, raise_to_power
from streamrcf.detect.model.constants import FEATURE_PEAK_RANK, FEATURE_TIGHTENING, MIN_PEAK_SCALES
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import FieldShape, Float32Array, Float64Array, Int16Array, KernelRecord

# The value of a feature at about one scale. The forest stores features as 16-bit integers.
FEATURE_UNIT = 128.0
MAX_FEATURE_VALUE = 32767.0
# The most features that a compact forest has.
MAX_FEATURE_COUNT = 256
# The ring buffer also holds this many points before the window, for the features of the oldest ones.
LOOK_BACK_POINTS = 64
_SHINGLE_SIZE = 8
_RESIDUAL, _MEAN_9, _MEAN_3, _MEAN_27, _MEAN_81, _STEP, _JUMP, _VOLATILITY = range(_SHINGLE_SIZE)
# Up to this many columns have two features each, and more have one.
_MAX_PAIRED_COLUMNS = 16
# The window is divided into this many blocks of at least this many points, with one peak each.
_BLOCK_COUNT = 64
_MIN_BLOCK_POINTS = 8
_KEPT_PEAK_COUNT = 8


class Shingle(KernelRecord):
    """The features of a column, and the center and factor that convert each for the forest."""

    features: Annotated[Float64Array, FieldShape(_SHINGLE_SIZE)]
    centers: Annotated[Float64Array, FieldShape(_SHINGLE_SIZE)]
    factors: Annotated[Float64Array, FieldShape(_SHINGLE_SIZE)]


class FeaturePeaks(KernelRecord):
    """The working memory of `rescale_shingle`."""

    block: Annotated[Float64Array, FieldShape(_SHINGLE_SIZE)]
    total: Annotated[Float64Array, FieldShape(_SHINGLE_SIZE)]
    largest: Annotated[Float32Array, FieldShape(_SHINGLE_SIZE, _KEPT_PEAK_COUNT)]


@jit_inline
def get_features_per_column(column_count: int) -> int:
    """Return how many features each column has. Among several columns, their relation counts more than their course."""
    return _SHINGLE_SIZE if column_count == 1 else 2 if column_count <= _MAX_PAIRED_COLUMNS else 1


@jit_inline
def advance_shingle(shingle: Shingle, residual: float) -> None:
    """Update the features with the next `residual`. A mean over n points has the weight 2 / (n + 1)."""
    features = shingle.features
    step = residual - features[_RESIDUAL]
    features[_RESIDUAL] = residual
    features[_STEP] = step
    features[_JUMP] = residual - features[_MEAN_9]
    features[_MEAN_3] += (residual - features[_MEAN_3]) * (2 / (3 + 1))
    features[_MEAN_9] += (residual - features[_MEAN_9]) * (2 / (9 + 1))
    features[_MEAN_27] += (residual - features[_MEAN_27]) * (2 / (27 + 1))
    features[_MEAN_81] += (residual - features[_MEAN_81]) * (2 / (81 + 1))
    features[_VOLATILITY] += (abs(step) - features[_VOLATILITY]) * (2 / (9 + 1))


@jit_inline
def write_features(shingle: Shingle, count: int, row: Int16Array, first_index: int) -> None:
    """Add the first `count` features to a `row` of the forest, from `first_index` on."""
    for feature in range(count):
        scaled = (shingle.features[feature] - shingle.centers[feature]) * shingle.factors[feature]
        row[first_index + feature] = np.rint(clip(row[first_index + feature] + scaled, MAX_FEATURE_VALUE))


@jit_inline
def get_residual_size(shingle: Shingle) -> float:
    """Return the distance of the current residual from its center, in units of FEATURE_UNIT."""
    difference = shingle.features[_RESIDUAL] - shingle.centers[_RESIDUAL]
    return float(abs(difference) * shingle.factors[_RESIDUAL] / FEATURE_UNIT)


@jit_helper
def rescale_shingle(
    shingle: Shingle, peaks: FeaturePeaks, residuals: Float32Array, first_entry: int, end_entry: int, floor: float
) -> None:
    """Set the centers and factors from the entries `first_entry` to before `end_entry` of the ring `residuals`."""
    _update_centers(shingle, residuals, first_entry, end_entry)
    block_points = max((end_entry - first_entry) // _BLOCK_COUNT, _MIN_BLOCK_POINTS)
    block_count = (end_entry - first_entry) // block_points
    row = rewind_shingle(shingle, residuals, end_entry - block_count * block_points)
    for feature in range(_SHINGLE_SIZE):
        peaks.total[feature] = 0.0
        for rank in range(_KEPT_PEAK_COUNT):
            peaks.largest[feature, rank] = 0.0
    for _ in range(block_count):
        for feature in range(_SHINGLE_SIZE):
            peaks.block[feature] = 0.0
        for _ in range(block_points):
            row = replay_row(shingle, residuals, row)
            for feature in range(_SHINGLE_SIZE):
                size = abs(shingle.features[feature] - shingle.centers[feature])
                peaks.block[feature] = max(peaks.block[feature], size)
        for feature in range(_SHINGLE_SIZE):
            peaks.total[feature] += peaks.block[feature]
            _insert_descending(peaks.largest[feature], peaks.block[feature])
    rank = min(block_count // _MIN_BLOCK_POINTS, int(FEATURE_PEAK_RANK) - 1)
    is_window_short = 2 * (end_entry - first_entry) < len(residuals) - LOOK_BACK_POINTS
    for feature in range(_SHINGLE_SIZE):
        reach = max(np.float64(peaks.largest[feature, rank]), peaks.total[feature] / block_count)
        factor = FEATURE_UNIT / max(reach / MIN_PEAK_SCALES, floor, EPSILON)
        previous_factor = shingle.factors[feature]
        if 0 < previous_factor < factor and not is_window_short:
            factor = previous_factor * raise_to_power(factor / previous_factor, FEATURE_TIGHTENING)
        shingle.factors[feature] = factor


@jit_inline
def rewind_shingle(shingle: Shingle, residuals: Float32Array, entry: int) -> int:
    """Bring the features to their state before `entry`, and return that entry's row in the ring `residuals`."""
    first_entry = max(entry - LOOK_BACK_POINTS, 0)
    row = first_entry % len(residuals)
    for feature in range(_SHINGLE_SIZE):
        shingle.features[feature] = shingle.centers[feature]
    for _ in range(first_entry, entry):
        row = replay_row(shingle, residuals, row)
    return row


@jit_inline
def replay_row(shingle: Shingle, residuals: Float32Array, row: int) -> int:
    """Advance the features by `residuals[row]`, and return the next row of that ring."""
    advance_shingle(shingle, np.float64(residuals[row]))
    return row + 1 if row + 1 < len(residuals) else 0


@jit_inline
def _update_centers(shingle: Shingle, residuals: Float32Array, first_entry: int, end_entry: int) -> None:
    row = first_entry % len(residuals)
    total = step_total = 0.0
    previous = np.float64(residuals[row])
    for _ in range(first_entry, end_entry):
        residual = np.float64(residuals[row])
        total += residual
        step_total += abs(residual - previous)
        previous = residual
        row = row + 1 if row + 1 < len(residuals) else 0
    for feature in range(_STEP):
        shingle.centers[feature] = total / (end_entry - first_entry)
    shingle.centers[_VOLATILITY] = step_total / (end_entry - first_entry)


@jit_inline
def _insert_descending(largest: Float32Array, value: float) -> None:
    """Insert `value` into the descending `largest`, unless it is below all of them."""
    index = len(largest) - 1
    if value > largest[index]:
        while index and value > largest[index - 1]:
            largest[index] = largest[index - 1]
            index -= 1
        largest[index] = value
