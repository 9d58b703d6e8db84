"""Assembly of `Points` from the arguments of `Detector.update` and `Detector.process`."""

from collections.abc import Iterable, Mapping, Sized
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.engine.preprocessing import MAX_DISORDER_MS
from streamrcf.detect.inputs.timestamps import INVALID_TIME_MS, convert_timestamps, has_time_type
from streamrcf.detect.inputs.values import ConvertedValues, convert_values
from streamrcf.detect.output.result import RejectedPoint
from streamrcf.points import MIN_TIMESTAMP_MS, MetricKind, Points, Series

DEFAULT_SERIES_NAME = "series"
# Fewer points in descending order can be late points of a stream, which must not be reordered.
_MIN_NEWEST_FIRST_POINTS = 10
# A column that equals the timestamps is taken for them only from 1973 on, since 1, 2, 3 can be both times and values.
_MIN_TIME_COLUMN_MS = 10**11


@runtime_checkable
class DataFrameLike(Protocol):
    """The part of a pandas or polars data frame that the detector uses."""

    @property
    def columns(self) -> Iterable[object]: ...

    def __getitem__(self, name: object, /) -> object: ...


class ConvertedInput(NamedTuple):
    """The points of one call, and what is needed to relate results to the caller's rows."""

    points: Points
    # The unreadable rows, numbered as the caller's. They remain in `points` with a value or time that is rejected.
    rejections: list[RejectedPoint]
    # The caller's row of each point, or None if the order is unchanged.
    input_rows: NDArray[np.int64] | None
    # The index of a pandas input.
    pandas_index: object


def convert_events(events: Iterable[Mapping[str, object]] | Mapping[str, object]) -> ConvertedInput:
    """Convert one or many dicts with the keys `series`, `timestamp` and `value`."""
    if hasattr(events, "columns"):
        raise TypeError("process takes events; pass a data frame to update(values, timestamps, series)")
    event_list = [events] if isinstance(events, Mapping) else list(events)
    return convert_columns(
        [event.get("value") for event in event_list],
        [event.get("timestamp") for event in event_list],
        [DEFAULT_SERIES_NAME if (name := event.get("series")) is None else name for event in event_list],
    )


def convert_columns(values: object, timestamps: object, series: str | Iterable[object]) -> ConvertedInput:
    """Convert the arguments of `Detector.update`."""
    # A list has an `index` method, and a pandas object an `index` attribute.
    pandas_index = None if callable(index := getattr(values, "index", None)) else index
    is_frame = hasattr(values, "columns")
    if timestamps is None:
        timestamps = _find_timestamps(values, pandas_index)
    elif is_frame and isinstance(timestamps, str) and timestamps in (table := _get_table(values)):
        timestamps = table[timestamps]
    elif _is_scalar(timestamps):
        if is_frame:
            raise ValueError(f"timestamps must be a column of values or one time for each row, not {timestamps!r}")
        values = [values]
        timestamps = [timestamps]
        pandas_index = None

    rejections: list[RejectedPoint] = []
    time_ms = convert_timestamps(timestamps, rejections)
    if is_frame or isinstance(values, Mapping):
        values = _get_value_columns(_get_table(values), timestamps, time_ms, series)
    points = _build_points(convert_values(values, rejections), time_ms, series)
    input_rows = _find_oldest_first_order(points)
    return ConvertedInput(
        points if input_rows is None else points.take(input_rows), rejections, input_rows, pandas_index
    )


def _is_scalar(timestamps: object) -> bool:
    return isinstance(timestamps, str) or not isinstance(timestamps, Sized) or getattr(timestamps, "ndim", 1) == 0


def _get_table(values: object) -> Mapping[object, object]:
    """Return the columns of a dict or a data frame by name. Other `values` have none."""
    if isinstance(values, Mapping):
        return values
    return {name: values[name] for name in values.columns} if isinstance(values, DataFrameLike) else {}


def _find_timestamps(values: object, pandas_index: object) -> object:
    """Return the index of `values` if it holds times, or else the only column that does."""
    if has_time_type(pandas_index) or (isinstance(pandas_index, Sized) and not len(pandas_index)):
        return pandas_index
    time_columns = {name: column for name, column in _get_table(values).items() if has_time_type(column)}
    if len(time_columns) != 1:
        problem = f"several time columns, {list(time_columns)}" if time_columns else "no time index or time column"
        raise ValueError(f"timestamps must be given, since values has {problem}")
    return time_columns.popitem()[1]


def _get_value_columns(
    table: Mapping[object, object], timestamps: object, time_ms: NDArray[np.int64], series: object
) -> dict[object, object]:
    """Return `table` without the columns that the caller also passed as `timestamps` or `series`."""
    argument_names = [getattr(argument, "name", None) for argument in (timestamps, series)]
    return {
        name: column
        for name, column in table.items()
        if not (isinstance(name, str) and name and name in argument_names)
        and column is not timestamps
        and column is not series
        and not _has_equal_times(column, time_ms)
    }


def _has_equal_times(column: object, time_ms: NDArray[np.int64]) -> bool:
    """Return True if `column`, read as timestamps, equals `time_ms`."""
    array = np.asarray(column) if hasattr(column, "__array__") else np.array(column, object)
    if array.shape != time_ms.shape or not len(array) or time_ms[0] == INVALID_TIME_MS:
        return False
    if time_ms[0] < _MIN_TIME_COLUMN_MS and not has_time_type(array):
        return False
    # The first element rules out almost every other column cheaply.
    return convert_timestamps(array[:1], [])[0] == time_ms[0] and np.array_equal(convert_timestamps(array, []), time_ms)


def _build_points(values: ConvertedValues, time_ms: NDArray[np.int64], series: str | Iterable[object]) -> Points:
    """Return the points, with one `Series` for each distinct pair of a name and column names."""
    point_count = values.point_count
    if len(time_ms) != point_count:
        raise ValueError(f"values and timestamps must have the same length, not {point_count} and {len(time_ms)}")
    if isinstance(series, str) and isinstance(values.columns, tuple):
        only_series = Series(series, MetricKind.GAUGE, values.columns)
        return Points([only_series], np.zeros(point_count, np.int32), time_ms, values.numbers)
    names = [series] * point_count if isinstance(series, str) else list(map(str, series))
    if len(names) != point_count:
        raise ValueError(f"values and series must have the same length, not {point_count} and {len(names)}")
    columns_by_row = [values.columns] * point_count if isinstance(values.columns, tuple) else values.columns
    index_by_key: dict[tuple[str, tuple[str, ...]], int] = {}
    series_indices = [
        index_by_key.setdefault(key, len(index_by_key)) for key in zip(names, columns_by_row, strict=True)
    ]
    series_list = [Series(name, MetricKind.GAUGE, columns) for name, columns in index_by_key]
    return Points(series_list, np.array(series_indices, np.int32), time_ms, values.numbers)


def _find_oldest_first_order(points: Points) -> NDArray[np.int64] | None:
    """Return the row order that reverses each series whose points are newest first, or None if there is none."""
    if len(points) < _MIN_NEWEST_FIRST_POINTS or not (points.time_ms[1:] < points.time_ms[:-1]).any():
        return None
    name_ids = np.unique(np.array([series.name for series in points.series], object), return_inverse=True)[1]
    valid_rows = np.flatnonzero((points.time_ms >= MIN_TIMESTAMP_MS) & (points.time_ms < INVALID_TIME_MS))
    row_name_ids = name_ids[points.index[valid_rows]]
    grouped_rows = valid_rows[row_name_ids.argsort(kind="stable")]
    point_counts = np.bincount(row_name_ids)
    group_ends = point_counts.cumsum()
    order = np.arange(len(points))
    has_changed = False
    for name_id in np.flatnonzero(point_counts >= _MIN_NEWEST_FIRST_POINTS):
        rows = grouped_rows[group_ends[name_id] - point_counts[name_id] : group_ends[name_id]]
        time_ms = points.time_ms[rows]
        if time_ms[0] - time_ms[-1] > MAX_DISORDER_MS and (time_ms[1:] <= time_ms[:-1]).all():
            order[rows] = rows[::-1]
            has_changed = True
    return order if has_changed else None
