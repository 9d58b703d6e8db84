"""Points as numpy columns: the form in which they pass from readers and decoders to the detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from streamrcf.time_units import HOUR_MS

# Well above a Kubernetes series with all its labels, and small enough to keep every name in memory.
MAX_NAME_BYTES = 2048
# The memory of a series grows with its column count.
MAX_COLUMNS = 512
# The years 1 to 9999, which ISO 8601 writes with four digits.
MIN_TIMESTAMP_MS = -62_135_596_800_000
MAX_TIMESTAMP_MS = 253_402_300_799_999
# A point further ahead of the wall clock is rejected, since every later point of its series would be late.
MAX_FUTURE_MS = HOUR_MS
# In `Points.start_ms`: the producer gave no start time.
NO_START_MS = 0
# Bounds the output for one input record, which can hold 100,000 invalid points.
MAX_REJECTIONS_PER_RECORD = 100


class MetricKind(IntEnum):
    """The type of a value, as declared by its producer. The numbers are stored."""

    GAUGE = 0
    COUNTER = 1
    DELTA = 2


class Series(NamedTuple):
    """A series, identified by `name` alone.

    Points of one name may have different `columns`. Without columns, a point has a single unnamed value.
    """

    name: str
    kind: MetricKind = MetricKind.GAUGE
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Points:
    """A batch of points. Point i belongs to `series[index[i]]` and has `values[value_offsets[i]:value_offsets[i + 1]]`.

    Values are finite, except that NaN marks a missing column of a multivariate point. The field names are stored.
    """

    series: Sequence[Series]
    index: NDArray[np.int32]
    time_ms: NDArray[np.int64]
    values: NDArray[np.float64]
    # Since when the value of each counter or delta has accumulated, or NO_START_MS. None if no point has a start.
    start_ms: NDArray[np.int64] | None = None
    # The sampling error of each point's value, as of a ratio of few requests, or 0. None if no point has one.
    standard_errors: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def value_offsets(self) -> NDArray[np.int64]:
        """The index in `values` of each point's first value, followed by `len(values)`."""
        if len(self.values) == len(self):
            return np.arange(len(self) + 1)
        column_counts = np.array([len(series.columns) or 1 for series in self.series])
        return np.concatenate([[0], np.cumsum(column_counts[self.index])])

    def take(self, rows: NDArray[np.integer]) -> "Points":
        """Return the points at `rows`, in that order, with only the series that they refer to."""
        series_indices = self.index[rows]
        is_series_used = np.zeros(len(self.series), np.bool_)
        is_series_used[series_indices] = True
        value_indices = rows
        if len(self.values) != len(self):
            column_counts = self.value_offsets[rows + 1] - self.value_offsets[rows]
            new_offsets = np.cumsum(column_counts) - column_counts
            offset_shifts = np.repeat(self.value_offsets[rows] - new_offsets, column_counts)
            value_indices = offset_shifts + np.arange(column_counts.sum())
        return Points(
            [self.series[series_index] for series_index in is_series_used.nonzero()[0].tolist()],
            (is_series_used.cumsum(dtype=np.int32) - 1)[series_indices],
            self.time_ms[rows],
            self.values[value_indices],
            start_ms=None if self.start_ms is None else self.start_ms[rows],
            standard_errors=None if self.standard_errors is None else self.standard_errors[rows],
        )

    @staticmethod
    def concatenate(batches: Sequence["Points"]) -> "Points":
        """Return the points of all `batches` in order, with each distinct series listed once."""
        if len(batches) == 1:
            return batches[0]
        index_by_series: dict[Series, int] = {}
        series_indices = []
        for batch in batches:
            new_indices = [index_by_series.setdefault(series, len(index_by_series)) for series in batch.series]
            series_indices.append(np.array(new_indices, np.int32)[batch.index])
        start_ms = None
        if any(batch.start_ms is not None for batch in batches):
            start_ms = np.concatenate(
                [np.full(len(batch), NO_START_MS) if batch.start_ms is None else batch.start_ms for batch in batches]
            )
        standard_errors = None
        if any(batch.standard_errors is not None for batch in batches):
            standard_errors = np.concatenate(
                [np.zeros(len(batch)) if batch.standard_errors is None else batch.standard_errors for batch in batches]
            )
        return Points(
            list(index_by_series),
            np.concatenate([np.empty(0, np.int32), *series_indices]),
            np.concatenate([np.empty(0, np.int64), *(batch.time_ms for batch in batches)]),
            np.concatenate([np.empty(0), *(batch.values for batch in batches)]),
            start_ms=start_ms,
            standard_errors=standard_errors,
        )


@overload
def is_in_future(time_ms: int, wall_clock_ms: int) -> bool: ...
@overload
def is_in_future(time_ms: NDArray[np.int64], wall_clock_ms: int) -> NDArray[np.bool_]: ...
def is_in_future(time_ms: int | NDArray[np.int64], wall_clock_ms: int) -> bool | NDArray[np.bool_]:
    """Return whether `time_ms` is so far ahead of `wall_clock_ms` that its point is rejected as `time_in_future`."""
    return time_ms > wall_clock_ms + MAX_FUTURE_MS
