"""The scores of one call, as numpy columns and as records."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import TYPE_CHECKING, Generic, Self, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.engine.series_state import SCALAR_COLUMNS, SeriesState
from streamrcf.detect.output.score_details import decode_uniform_record
from streamrcf.detect.output.score_encoding import encode_samples
from streamrcf.detect.structs import COMPONENT_NAMES, NO_COLUMN
from streamrcf.points import Series
from streamrcf.records import ScoreRecord

if TYPE_CHECKING:
    import pandas

# A slice, positions, or a boolean mask.
RowSelection = slice | Sequence[int] | NDArray[np.integer] | NDArray[np.bool_]
# Iteration encodes this many records at a time, which bounds its memory.
_ITERATION_BATCH_SIZE = 4096
_FRAME_COLUMNS = ("value", "expected", "lower", "upper", "score", "severity", "anomalous", "warming_up")

_ScalarT = TypeVar("_ScalarT", bound=np.generic)


class _SampleColumn(Generic[_ScalarT]):
    """A descriptor that returns the field `field_name` of all samples, by reference."""

    def __init__(self, field_name: str) -> None:
        self._field_name = field_name

    def __get__(self, scores: "Scores", owner: type) -> NDArray[_ScalarT]:
        return scores._samples[self._field_name]


class Scores:
    """A sequence of score records, whose numbers are also arrays. Score i belongs to `series[index[i]]`."""

    index = _SampleColumn[np.int32]("series_index")
    # The position of the point in the input of the call, or -1 for an aggregation interval.
    row = _SampleColumn[np.int32]("row")
    time_ms = _SampleColumn[np.int64]("time_ms")
    # An index into `get_column_names`, or -1 for a scalar series.
    column = _SampleColumn[np.int16]("column")
    value = _SampleColumn[np.float64]("value")
    expected = _SampleColumn[np.float64]("expected")
    lower = _SampleColumn[np.float64]("lower")
    upper = _SampleColumn[np.float64]("upper")
    score = _SampleColumn[np.float32]("score")
    severity = _SampleColumn[np.float32]("severity")
    # The largest of `components`. It is continuous, and 1 alerts at the default sensitivity.
    alert_score = _SampleColumn[np.float32]("alert_score")
    # A matrix with one column for each of `component_names`.
    components = _SampleColumn[np.float32]("components")
    component_names = COMPONENT_NAMES
    # The signed distance from `expected` in half widths of the normal range, less what a job or holiday explains.
    deviation = _SampleColumn[np.float32]("deviation")
    warm_up_progress = _SampleColumn[np.float32]("warm_up_progress")
    gap_ms = _SampleColumn[np.int64]("gap_ms")
    interval_ms = _SampleColumn[np.int64]("interval_ms")
    is_allowed = _SampleColumn[np.bool_]("is_allowed")
    anomalous = _SampleColumn[np.bool_]("is_anomalous")
    warming_up = _SampleColumn[np.bool_]("is_warming_up")

    def __init__(
        self,
        series: Sequence[Series],
        samples: NDArray[np.void],
        sample_values: NDArray[np.float64],
        states: Sequence[SeriesState | None],
    ) -> None:
        self.series = series
        self._samples = samples
        self._sample_values = sample_values
        # A reference to the states themselves would keep their memory alive after an eviction.
        self._score_prefixes = [state.score_prefix if state else b"" for state in states]
        self._columns_by_series = {
            index: state.column_names
            for index, state in enumerate(states)
            if state and state.columns is not SCALAR_COLUMNS
        }

    def __len__(self) -> int:
        return len(self._samples)

    def __iter__(self) -> Iterator[ScoreRecord]:
        for start in range(0, len(self), _ITERATION_BATCH_SIZE):
            yield from map(decode_uniform_record, self.encode(slice(start, start + _ITERATION_BATCH_SIZE)))

    @overload
    def __getitem__(self, key: int) -> ScoreRecord: ...
    @overload
    def __getitem__(self, key: RowSelection) -> Self: ...
    def __getitem__(self, key: int | RowSelection) -> ScoreRecord | Self:
        """Return the record at a position, or the scores that a slice, positions or a mask select."""
        if isinstance(key, int | np.integer):
            return decode_uniform_record(self.encode_lines([int(key)]))
        selected_scores = copy(self)
        selected_scores._samples = self._select_samples(key)
        return selected_scores

    def __repr__(self) -> str:
        return f"<Scores: {len(self):,} scores, {np.count_nonzero(self.anomalous):,} anomalous>"

    def get_column_names(self, series_index: int) -> tuple[str, ...]:
        """Return the column names of `series[series_index]`. A scalar series has none."""
        return self._columns_by_series.get(series_index, ())

    def encode(self, rows: RowSelection | None = None) -> list[bytes]:
        """Return one JSON object for each score, or for each that `rows` selects."""
        return self.encode_lines(rows).split(b"\n")[:-1]

    def encode_lines(self, rows: RowSelection | None = None) -> bytes:
        """Return all scores, or those that `rows` selects, as JSON Lines."""
        samples = self._samples if rows is None else self._select_samples(rows)
        return encode_samples(samples, self._sample_values, self._score_prefixes, self._columns_by_series)

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a data frame with one row for each score. It has `column` only if a series is multivariate."""
        import pandas

        columns: dict[str, object] = {
            "series": np.array([series.name for series in self.series], object)[self.index],
            "timestamp": pandas.DatetimeIndex(self.time_ms.astype("datetime64[ms]"), tz="UTC"),
        }
        if self._columns_by_series:
            columns["column"] = [
                None if column == NO_COLUMN else self._columns_by_series[series_index][column]
                for series_index, column in zip(self.index.tolist(), self.column.tolist(), strict=True)
            ]
        return pandas.DataFrame(columns | {name: getattr(self, name) for name in _FRAME_COLUMNS})

    def _select_samples(self, rows: RowSelection) -> NDArray[np.void]:
        samples = None if isinstance(rows, str) else self._samples[rows]
        if samples is None or samples.ndim != 1:
            raise TypeError(f"scores are selected by a position, a slice, positions or a mask, not by {rows!r:.60}")
        return np.ascontiguousarray(samples)


# Data frame libraries test for a Sequence. Inheriting from it would conflict with the attribute `index`.
Sequence.register(Scores)
