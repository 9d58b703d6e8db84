"""The exchange between a series' columns and its forest: features in, and a distance and attributions out."""

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.model import fixed_shingle, shingles
from streamrcf.detect.model.constants import RECENT_POINTS
from streamrcf.detect.model.series_model import ModelState
from streamrcf.detect.model.shingles import FEATURE_UNIT, MAX_FEATURE_COUNT, get_features_per_column
from streamrcf.forest.anomaly_scores import find_nearest_neighbor
from streamrcf.forest.memory_layout import ForestView, get_point_matrix
from streamrcf.forest.traversal import Traversal
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.record_types import Int16Array

# A column has features once it has this many values.
_MIN_COLUMN_VALUES = 16
# Columns can part slowly, so for several columns this fraction of the window is too recent to be a neighbor.
_JOINT_RECENT_SHARE = 1 / 32


@jit_helper
def write_query(model: ModelState, shingle_length: int, entry: int, row: Int16Array) -> None:
    """Fill a `row` of the forest with the features of `entry`, the newest."""
    if shingle_length:
        fixed_shingle.write_fixed_features(model.fixed_scales, model.values, shingle_length, entry, row)
        return
    count = get_features_per_column(len(model.columns))
    for index in range(len(row)):
        row[index] = 0
    for index in range(len(model.columns)):
        shingles.write_features(model.columns[index].shingle, count, row, index * count % MAX_FEATURE_COUNT)


@jit_helper
def measure_distance(
    model: ModelState, forest: ForestView, traversal: Traversal, shingle_length: int, entry: int
) -> float:
    """Return the distance of the query from its nearest neighbor, and set the attribution of each column."""
    column_count = len(model.columns)
    recent_count = int(RECENT_POINTS)
    if column_count > 1 and not shingle_length:
        recent_count = max(recent_count, int(min(entry, model.window_size) * _JOINT_RECENT_SHARE))
    distance, neighbor_row = find_nearest_neighbor(forest, traversal, recent_count)
    if neighbor_row < 0:
        return 0.0
    rows = get_point_matrix(forest)
    unit = fixed_shingle.FIXED_FEATURE_UNIT if shingle_length else FEATURE_UNIT
    stride = shingle_length or get_features_per_column(column_count)
    for index in range(column_count if column_count > 1 else 0):
        first_feature = index * stride % MAX_FEATURE_COUNT
        difference = 0.0
        for feature in range(first_feature, first_feature + max(shingle_length, 1)):
            difference += abs(np.float64(rows[model.window_size, feature]) - rows[neighbor_row, feature]) / unit
        column = model.columns[index]
        # The difference alone would not do, since columns can share a feature.
        column.attribution = np.sqrt(
            difference * (difference if shingle_length else shingles.get_residual_size(column.shingle))
        )
    return distance / unit


@jit_helper
def refit_features(model: ModelState, shingle_length: int, end_entry: int, rows: NDArray[np.number]) -> None:
    """Take new scales from the window before `end_entry`, and fill `rows` with the features of all its entries."""
    summary = model.summary
    first_entry = max(end_entry - model.window_size, 0)
    for row in range(end_entry - first_entry):
        for feature in range(rows.shape[1]):
            rows[row, feature] = 0
    fitted_count = 0
    for index in range(len(model.columns)):
        if model.columns[index].count >= _MIN_COLUMN_VALUES:
            fitted_count += 1
            _refit_column(model, index, first_entry, end_entry, rows)
    if fitted_count != summary.fitted_column_count:
        # Other features have other typical distances.
        summary.fitted_column_count = fitted_count
        summary.novelty.count = 0
    if shingle_length:
        fixed_shingle.rescale_fixed_shingle(model.fixed_scales, model.values, first_entry, end_entry)
        for entry in range(first_entry, end_entry):
            write_query(model, shingle_length, entry, rows[entry % model.window_size])


@jit_inline
def _refit_column(model: ModelState, index: int, first_entry: int, end_entry: int, rows: NDArray[np.number]) -> None:
    column = model.columns[index]
    residuals = model.residuals[:, index]
    count = get_features_per_column(len(model.columns))
    first_value = max(first_entry, end_entry - column.count)
    peaks = model.summary.feature_peaks
    shingles.rescale_shingle(column.shingle, peaks, residuals, first_value, end_entry, column.noise.floor)
    ring_row = shingles.rewind_shingle(column.shingle, residuals, first_entry)
    row = first_entry % model.window_size
    for _ in range(first_entry, end_entry):
        ring_row = shingles.replay_row(column.shingle, residuals, ring_row)
        shingles.write_features(column.shingle, count, rows[row], index * count % MAX_FEATURE_COUNT)
        row = row + 1 if row + 1 < model.window_size else 0
