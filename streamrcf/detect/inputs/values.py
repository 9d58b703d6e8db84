"""Conversion of the values that Python callers pass."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.inputs.timestamps import convert_to_float
from streamrcf.detect.output.result import RejectedPoint
from streamrcf.rejection_causes import RejectionCause

ColumnNames = tuple[str, ...]


class ConvertedValues(NamedTuple):
    """The values of `point_count` points, flattened in `numbers`."""

    point_count: int
    numbers: NDArray[np.float64]
    # The column names that all points share, or a list with those of each point. A scalar point has none.
    columns: ColumnNames | list[ColumnNames]


def convert_values(values: object, rejections: list[RejectedPoint]) -> ConvertedValues:
    """Convert a dict of columns, an array or an iterable of points.

    An unreadable point is appended to `rejections` and becomes NaN, which the engine rejects.
    """
    if isinstance(values, Mapping):
        return _convert_table(values, rejections)
    if hasattr(values, "__array__") and (array := np.asarray(values)).dtype.kind in "iuf":
        if array.ndim not in (1, 2) or array.shape[1:] == (0,):
            raise ValueError(f"values must be a vector, or a matrix with a row for each point, not shape {array.shape}")
        columns = tuple(map(str, range(array.shape[1]))) if array.ndim == 2 else ()
        return ConvertedValues(len(array), array.astype(np.float64).ravel(), columns)
    if not isinstance(values, Iterable):
        raise ValueError(f"values must have one element for each timestamp, not be one {type(values).__name__}")
    columns_by_row: list[ColumnNames] = []
    numbers: list[float] = []
    for row, value in enumerate(values):
        point_columns, point_numbers = ((), [value]) if type(value) is float else _convert_point(value, row, rejections)
        columns_by_row.append(point_columns)
        numbers += point_numbers
    shared_or_own_columns = columns_by_row if any(columns_by_row) else ()
    return ConvertedValues(len(columns_by_row), np.array(numbers, np.float64), shared_or_own_columns)


def _convert_table(table: Mapping[object, object], rejections: list[RejectedPoint]) -> ConvertedValues:
    """Convert a dict of columns. An empty cell is a missing column; any other unreadable cell rejects its row."""
    if not table:
        raise ValueError("values must have a column besides the times and the series names")
    arrays = []
    invalid_rows: list[int] = []
    for name, column in table.items():
        column_rejections: list[RejectedPoint] = []
        converted = convert_values(column, column_rejections)
        if converted.columns:
            raise ValueError(f"column {name!r} must have one number in each row")
        arrays.append(converted.numbers)
        for row, cause, detail in column_rejections:
            if cause != RejectionCause.MISSING_VALUE:
                invalid_rows.append(row)
                rejections.append(RejectedPoint(row, cause, f"column {name!r}: {detail}"))
    if len(set(map(len, arrays))) > 1:
        raise ValueError(f"the columns of values must have the same length, not {list(map(len, arrays))}")
    matrix = np.column_stack(arrays)
    matrix[invalid_rows] = np.nan
    return ConvertedValues(len(matrix), matrix.ravel(), tuple(map(str, table)))


def _convert_point(value: object, row: int, rejections: list[RejectedPoint]) -> tuple[ColumnNames, list[float]]:
    """Return the column names and numbers of one point: a number, a dict of numbers or a row of them."""
    if isinstance(value, list | tuple | np.ndarray):
        value = dict(enumerate(value))
    cells = list(value.values()) if isinstance(value, Mapping) else [value]
    if all(cell is None for cell in cells):
        rejections.append(RejectedPoint(row, RejectionCause.MISSING_VALUE, "there is no value"))
        return (), [np.nan]
    numbers = []
    for cell in cells:
        if isinstance(cell, bool | np.timedelta64) or not isinstance(cell, Real | Decimal | None):
            rejections.append(RejectedPoint(row, RejectionCause.VALUE_NOT_NUMBER, f"{cell!r:.60} is not a number"))
            return (), [np.nan]
        numbers.append(np.nan if cell is None else convert_to_float(cell))
    return tuple(map(str, value)) if isinstance(value, Mapping) else (), numbers
