"""The interface of the model to the engine: the memory that a series needs, and how it scores, learns and is fitted.

The model reads the time and values of a sample and sets its forecast, scores and columns; see `structs.Sample`.
"""

from typing import NamedTuple

import numpy as np

from streamrcf.config.detector import ModelSettings
from streamrcf.detect.calendar import to_series_local_time, update_day_type
from streamrcf.detect.model import features
from streamrcf.detect.model.clock import advance_clock
from streamrcf.detect.model.column import Column
from streamrcf.detect.model.constants import RANGE_SCALES, WARM_UP_POINTS
from streamrcf.detect.model.cycle import CYCLE_SCRATCH_BYTES, search_cycle
from streamrcf.detect.model.fixed_shingle import FixedScale
from streamrcf.detect.model.report import write_forecast
from streamrcf.detect.model.series_model import ModelState, Summary, judge_point, learn_values, observe_values
from streamrcf.detect.model.shingles import (
    LOOK_BACK_POINTS,
    MAX_FEATURE_COUNT,
    advance_shingle,
    get_features_per_column,
)
from streamrcf.detect.structs import (
    NO_COLUMN,
    Sample,
    SeriesHeader,
    get_kernel_settings,
    truncate_distance,
    view_record,
)
from streamrcf.forest.anomaly_scores import compute_depth_score
from streamrcf.forest.memory_layout import (
    ForestView,
    create_forest_shape,
    get_compact_forest_bytes,
    get_point_matrix,
    get_scratch_bytes,
    open_compact_forest,
)
from streamrcf.forest.sliding_window import learn_query, prefetch_forest, rebuild_trees
from streamrcf.forest.traversal import traverse_to_leaves
from streamrcf.jit.decorators import jit_accessor, jit_helper, jit_inline
from streamrcf.jit.pointers import get_array_view, get_pointer_at
from streamrcf.jit.record_types import ByteArray, Float64Array, RecordArray
from streamrcf.points import MAX_COLUMNS

# Raise this with any change to the model's records or to what it learns, and add a migration.
MODEL_VERSION = 3
# The number of entries at which a series is first fitted and gets its forest.
FIRST_FIT_COUNT = 32
# Entries between fits. A young series is fitted whenever it has grown by a quarter.
_FIT_INTERVAL = 512
_YOUNG_FIT_GROWTH = 1.25
# The search for a cycle costs as much as several fits, so it runs once in this many, and at each of the first few.
_FITS_PER_CYCLE_SEARCH = 8

# An alert also names each column that has more than this fraction of the highest attribution.
_MIN_ATTRIBUTION_SHARE = 1 / 3
# The feature values in a forest's window. Of a larger window, one traversal reads too little to repay a prefetch.
_MAX_PREFETCHED_VALUES = 128 * 1024


class ModelLayout(NamedTuple):
    """The memory of one series' model. The dtype of a section includes its shape."""

    feature_count: int
    ring_size: int
    scratch_bytes: int
    # The sections that a snapshot stores.
    snapshot_sections: dict[str, np.dtype[np.void]]
    # The sections that a load rebuilds: the ring buffers from the history, and the forest by a fit.
    derived_sections: dict[str, np.dtype[np.void]]


def get_model_layout(settings: ModelSettings, column_count: int, has_forest: bool) -> ModelLayout:
    """Return the memory of a series with `column_count` columns. Until it `has_forest`, its ring buffers are short."""
    feature_count = max(
        min(column_count * get_features_per_column(column_count), MAX_FEATURE_COUNT), settings.shingle * column_count
    )
    ring_size = get_ring_size(settings) if has_forest else FIRST_FIT_COUNT
    shape = create_forest_shape(feature_count, settings.trees, settings.samples, settings.window)
    return ModelLayout(
        feature_count=feature_count,
        ring_size=ring_size,
        scratch_bytes=max(get_scratch_bytes(shape), CYCLE_SCRATCH_BYTES),
        snapshot_sections={
            "summary": np.dtype((Summary.dtype, (1,))),
            "columns": np.dtype((Column.dtype, (column_count,))),
            "fixed_shingle": np.dtype((FixedScale.dtype, (column_count if settings.shingle else 0,))),
        },
        derived_sections={
            "values": np.dtype((np.float64, (ring_size, column_count))),
            "residuals": np.dtype((np.float32, (ring_size, column_count))),
            "forest": np.dtype((np.uint8, (get_compact_forest_bytes(shape) if has_forest else 0,))),
        },
    )


def get_window_size(settings: ModelSettings) -> int:
    """Return the `window` setting as the forest rounds it."""
    return create_forest_shape(1, settings.trees, settings.samples, settings.window).window_size


def get_ring_size(settings: ModelSettings) -> int:
    """Return how many of the newest entries a fit reads."""
    return get_window_size(settings) + LOOK_BACK_POINTS


def get_max_column_count(settings: ModelSettings) -> int:
    """Return the most columns that a series with `settings` can have."""
    return MAX_FEATURE_COUNT // settings.shingle if settings.shingle else MAX_COLUMNS


def get_next_fit_count(entry_count: int, seed: int) -> int:
    """Return the entry count of the fit after the one at `entry_count`. `seed` staggers the fits across series."""
    if entry_count < _FIT_INTERVAL:
        return max(FIRST_FIT_COUNT, int(entry_count * _YOUNG_FIT_GROWTH))
    return entry_count + _FIT_INTERVAL - (entry_count + seed) % _FIT_INTERVAL


def read_last_times(model_state: bytes) -> tuple[int, int]:
    """Return the Unix time and the local time of the last point in the `model_state` of a snapshot."""
    clock = np.frombuffer(model_state, Summary.dtype, 1)[0]["clock"]
    return int(clock["time_ms"]), int(clock["local_ms"])


def forget_distances(model_state: ByteArray) -> None:
    """Make the `model_state` of a series learn the typical distance again, as another forest has other distances."""
    summary = view_record(model_state, 0, Summary)
    summary.novelty.count = summary.fixed_moments.count = 0


@jit_accessor
def open_model(header: SeriesHeader) -> ModelState:
    """Return views of the model's sections of a series' buffer."""
    settings = get_kernel_settings(header)
    column_count = header.column_count
    ring_shape = (header.ring_size, column_count)
    ring_length = header.ring_size * column_count
    fixed_count = column_count if settings.shingle else 0
    return ModelState(
        get_pointer_at(header.summary_address, Summary, 1)[0],
        get_array_view(get_pointer_at(header.columns_address, Column, column_count), (column_count,)),
        get_array_view(get_pointer_at(header.values_address, np.float64, ring_length), ring_shape),
        get_array_view(get_pointer_at(header.residuals_address, np.float32, ring_length), ring_shape),
        settings.window,
        get_array_view(get_pointer_at(header.fixed_shingle_address, FixedScale, fixed_count), (fixed_count,)),
    )


@jit_inline
def prefetch_model(header: SeriesHeader, scratch: ByteArray) -> None:
    """Load the forest of a series into the CPU cache, before its samples are scored."""
    if header.has_forest:
        forest = _open_forest(header, scratch)
        if forest.window_size * forest.row_width <= _MAX_PREFETCHED_VALUES:
            prefetch_forest(forest)


@jit_inline
def score_sample(
    header: SeriesHeader, model: ModelState, sample: Sample, values: Float64Array, scratch: ByteArray, is_replay: bool
) -> bool:
    """Score `sample`, whose columns have `values`, and learn it as the next entry. Return False if it has no value.

    A sample has no value if it is a counter reading with no rate, or an interval with no aggregate. If `is_replay`,
    `sample.distance` is an input.
    """
    settings = get_kernel_settings(header)
    entry = header.progress.entry_count
    summary = model.summary
    column = _find_first_value(values)
    if column == NO_COLUMN:
        write_forecast(sample, model.columns[0], np.nan)
        sample.column = 0 if header.has_named_columns else NO_COLUMN
        sample.is_warming_up = True
        sample.warm_up_progress = min(summary.clock.point_count / WARM_UP_POINTS, 1.0)
        return False
    local_ms = to_series_local_time(settings, sample.time_ms)
    advance_clock(summary.clock, sample.time_ms, local_ms)
    sample.gap_ms = int(summary.clock.elapsed_ms) if summary.clock.point_count > 1 else -1
    sample.interval_ms = int(summary.clock.interval_ms)
    update_day_type(summary.clock.day, settings, local_ms)
    observe_values(summary, model.columns, values, np.float64(sample.standard_error))
    _store_entry(model, entry % header.ring_size, values)
    distance = np.nan
    if header.has_forest:
        _update_forest(model, _open_forest(header, scratch), sample, entry, settings.shingle, is_replay)
        distance = np.float64(sample.distance)
    score = judge_point(summary, model.columns, distance, model.window_size if settings.shingle else 0)
    if len(values) > 1:
        column = _attribute_score(model.columns, values, column)
    column = learn_values(summary, model.columns, values, score, sample, column)
    sample.column = column if header.has_named_columns else NO_COLUMN
    if header.has_named_columns:
        _rank_other_columns(sample, model.columns, values)
        for index in range(len(values)):
            # A replay measures no attribution, and must leave the same state.
            model.columns[index].attribution = 0.0
    return True


@jit_inline
def fit_model(header: SeriesHeader, scratch: ByteArray) -> None:
    """Rescale the features of a series and rebuild its forest, from the snapshot sections and ring buffers alone."""
    model = open_model(header)
    entry_count = header.progress.entry_count
    fit_number = entry_count // _FIT_INTERVAL
    is_search_due = fit_number % _FITS_PER_CYCLE_SEARCH == 0 or 2 * fit_number < _FITS_PER_CYCLE_SEARCH
    if len(model.columns) == 1 and entry_count > WARM_UP_POINTS and is_search_due:
        cycle = model.columns[0].reference.cycle
        search_cycle(cycle, model.summary.clock, model.values[:, 0], model.residuals[:, 0], entry_count, scratch)
    forest = _open_forest(header, scratch)
    features.refit_features(model, get_kernel_settings(header).shingle, entry_count, get_point_matrix(forest))
    rebuild_trees(forest, entry_count)


@jit_inline
def _open_forest(header: SeriesHeader, scratch: ByteArray) -> ForestView:
    """Return the forest of a series that has one."""
    settings = get_kernel_settings(header)
    shape = create_forest_shape(header.feature_count, settings.trees, settings.samples, settings.window)
    memory = get_pointer_at(header.forest_address, np.uint8, get_compact_forest_bytes(shape))
    return open_compact_forest(shape, memory, scratch, header.seed)


@jit_inline
def _store_entry(model: ModelState, ring_row: int, values: Float64Array) -> None:
    """Put the observed `values` and their residuals in `ring_row` of the ring buffers, and advance the shingles."""
    for index in range(len(values)):
        model.values[ring_row, index] = values[index]
        model.residuals[ring_row, index] = model.columns[index].feature_value
        advance_shingle(model.columns[index].shingle, np.float64(model.residuals[ring_row, index]))


@jit_inline
def _update_forest(
    model: ModelState, forest: ForestView, sample: Sample, entry: int, shingle_length: int, is_replay: bool
) -> None:
    """Score the features of `sample` in `forest`, unless `is_replay`, and learn them."""
    features.write_query(model, shingle_length, entry, get_point_matrix(forest)[model.window_size])
    if not is_replay:
        traversal = traverse_to_leaves(forest, entry)
        sample.distance = truncate_distance(features.measure_distance(model, forest, traversal, shingle_length, entry))
        sample.score = compute_depth_score(forest, traversal)
    learn_query(forest, entry)


@jit_inline
def _attribute_score(columns: RecordArray[Column], values: Float64Array, top_column: int) -> int:
    """Add each column's own score to its attribution, and return the highest of those with a value.

    The forest alone would not do, since a repeated incident has a near neighbor.
    """
    for index in range(len(columns)):
        columns[index].attribution += RANGE_SCALES * columns[index].score
        if not np.isnan(values[index]) and columns[index].attribution > columns[top_column].attribution:
            top_column = index
    return top_column


@jit_inline
def _find_first_value(values: Float64Array) -> int:
    """Return the first column whose value is not NaN, or NO_COLUMN."""
    for column in range(len(values)):
        if not np.isnan(values[column]):
            return column
    return NO_COLUMN


@jit_helper
def _rank_other_columns(sample: Sample, columns: RecordArray[Column], values: Float64Array) -> None:
    """Fill `sample.other_columns` with the columns of highest attribution after `sample.column`, by insertion sort."""
    ranking = sample.other_columns
    min_attribution = _MIN_ATTRIBUTION_SHARE * columns[sample.column].attribution
    for rank in range(len(ranking)):
        ranking[rank] = NO_COLUMN
    for column in range(len(columns)):
        if column != sample.column and columns[column].attribution > min_attribution and not np.isnan(values[column]):
            candidate = column
            for rank in range(len(ranking)):
                ranked = int(ranking[rank])
                if candidate != NO_COLUMN and (
                    ranked == NO_COLUMN or columns[candidate].attribution > columns[ranked].attribution
                ):
                    ranking[rank] = candidate
                    candidate = ranked
