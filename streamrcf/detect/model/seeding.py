"""The start of a column from what an earlier model had learned, before it learns its retained values again.

These functions run in Python, on record views, whose arrays are those of ctypes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.model.arithmetic import MAX_MAGNITUDE
from streamrcf.detect.model.column import OPENING_COUNT, Column, start_column
from streamrcf.detect.model.extrema import include_earlier_range
from streamrcf.detect.model.history import BIN_COUNT, BIN_MS, BINS_PER_DAY, BINS_PER_WEEK, write_bin
from streamrcf.time_units import DAY_MS

# The vote of a season that has won clearly for about a seventh of its memory, so that new values can overturn it.
_SEEDED_VOTE = 0.1


class ColumnPrior(NamedTuple):
    """What is known of a column from before, or apart from, its retained values."""

    value_count: int
    age_ms: float
    level: float
    mean_error: float
    low: float
    high: float
    # For each bin of a week from 1970-01-01 on, the mean relative to `level`; None if no season was learned.
    means: NDArray[np.float64] | None
    # The extreme minus the mean for a bin with a job, and NaN for any other.
    extreme_offsets: NDArray[np.float64]
    is_weekly: bool


def seed_column(column: Column, prior: ColumnPrior, local_ms: NDArray[np.int64], values: NDArray[np.float64]) -> None:
    """Start the zeroed `column` just before its retained `values`, whose local times are `local_ms`."""
    has_value = ~np.isnan(values)
    local_ms = local_ms[has_value]
    values = values[has_value]
    if not len(values) or (prior.means is None and prior.value_count <= len(values)):
        return
    is_first_day = local_ms < local_ms[0] + DAY_MS
    origin = _estimate_level(prior, local_ms[is_first_day], values[is_first_day])
    np.ctypeslib.as_array(column.opening_values)[:] = origin
    start_column(column, int(local_ms[0]), min(prior.mean_error, MAX_MAGNITUDE))
    column.count = max(prior.value_count - len(values), OPENING_COUNT)
    column.age_ms = max(prior.age_ms - float(local_ms[-1] - local_ms[0]), 0.0)
    column.reference.minimum = prior.low
    column.maximum = prior.high
    low, high = np.clip([prior.low / 2 - origin / 2, prior.high / 2 - origin / 2], -MAX_MAGNITUDE, MAX_MAGNITUDE) * 2
    include_earlier_range(column.extrema, low, high)
    if prior.means is not None:
        _write_week(column, prior, level=0.0, end_bin=column.reference.history.open_bin)
        seasons = column.reference.seasons
        seasons.daily.vote.advantage = seasons.daily.vote.distance = seasons.weekly.vote.distance = _SEEDED_VOTE
        seasons.weekly.vote.advantage = _SEEDED_VOTE if prior.is_weekly else -_SEEDED_VOTE / 2
        seasons.seasonal_offset = seasons.next_reference = prior.means[local_ms[0] // BIN_MS % BINS_PER_WEEK]
        column.season_count = 2


def restore_week(column: Column, prior: ColumnPrior, local_ms: NDArray[np.int64], values: NDArray[np.float64]) -> None:
    """Replace the history of `column` before its last day by `prior`, because `local_ms` was only an estimate."""
    is_recent = ~np.isnan(values) & (local_ms > local_ms[-1] - DAY_MS)
    if prior.means is not None and is_recent.any():
        level = _estimate_level(prior, local_ms[is_recent], values[is_recent]) - column.reference.origin
        _write_week(column, prior, level, end_bin=column.reference.history.open_bin - BINS_PER_DAY)


def _estimate_level(prior: ColumnPrior, local_ms: NDArray[np.int64], values: NDArray[np.float64]) -> float:
    """Return the level of `values` without the season of `prior`."""
    seasonal = 0.0 if prior.means is None else prior.means[local_ms // BIN_MS % BINS_PER_WEEK]
    return float(np.sort(values - seasonal)[len(values) // 2])


def _write_week(column: Column, prior: ColumnPrior, level: float, end_bin: int) -> None:
    """Fill the history before `end_bin` with the week of `prior` at `level`, which is relative to the origin."""
    assert prior.means is not None
    history = column.reference.history
    bins = np.arange(history.open_bin - BIN_COUNT + 1, end_bin)
    means = np.clip(level + prior.means[bins % BINS_PER_WEEK], -MAX_MAGNITUDE, MAX_MAGNITUDE)
    np.ctypeslib.as_array(history.means)[bins % BIN_COUNT] = means
    np.ctypeslib.as_array(history.extremes)[bins % BIN_COUNT] = 0
    offsets = prior.extreme_offsets[bins % BINS_PER_WEEK]
    for index in np.flatnonzero(~np.isnan(offsets)):
        write_bin(history, int(bins[index]), means[index], offsets[index] or 1 / MAX_MAGNITUDE, False)
