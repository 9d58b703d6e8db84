"""The driver of the preprocessing and scoring kernels for one batch of points."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.engine import preprocessing
from streamrcf.detect.engine.buffer_layout import get_scratch_buffer
from streamrcf.detect.engine.kind_recognition import resolve_kind
from streamrcf.detect.engine.preprocessing import MAX_SAMPLES_PER_POINT, BatchCounts, ColumnAccumulator, SeriesBinding
from streamrcf.detect.engine.scoring import score_samples
from streamrcf.detect.engine.series_state import SCALAR_COLUMNS, SeriesState
from streamrcf.detect.model.arithmetic import MAX_MAGNITUDE
from streamrcf.detect.structs import NO_ROW, Sample, StopReason, view_record
from streamrcf.jit.record_types import Float64Array
from streamrcf.points import MAX_COLUMNS, Points, Series
from streamrcf.rejection_causes import RejectionCause

_CAUSE_BY_CODE = {
    preprocessing.VALUE_NOT_FINITE: RejectionCause.VALUE_NOT_FINITE,
    preprocessing.TIME_OUT_OF_RANGE: RejectionCause.TIME_OUT_OF_RANGE,
    preprocessing.LATE: RejectionCause.LATE,
    preprocessing.TOO_MANY_COLUMNS: RejectionCause.TOO_MANY_COLUMNS,
}
# With more columns than this on average, the limit on values ends a batch before the limit on samples does.
_MAX_VALUES_PER_SAMPLE = 32
_MAX_VALUES_PER_POINT = MAX_SAMPLES_PER_POINT * MAX_COLUMNS
# The start of every array of column indices, which serves all scalar series. Adding indices makes a copy.
_SCALAR_COLUMN_INDICES = np.zeros(1, np.int64)
_NO_START_TIMES_MS = np.zeros(0, np.int64)
# Lets an empty array grow by doubling.
_MIN_GROWTH = 16

_ScalarT = TypeVar("_ScalarT", bound=np.generic)


class ScoringBatch:
    """The points from `start_row` on, as far as their samples fit in `max_sample_count`.

    After `score_points`, `samples` and `sample_values` hold the scored samples, and `rows` the processed points.
    """

    def __init__(
        self,
        points: Points,
        start_row: int,
        max_sample_count: int,
        state_by_name: Mapping[str, SeriesState],
        create_state: Callable[[Series], SeriesState | None],
    ) -> None:
        """`create_state` adds a series to `state_by_name`, or returns None if it has too many columns."""
        point_count = len(points)
        self._points = points
        self._state_by_name = state_by_name
        self._create_state = create_state
        # The limits always admit the samples of one point.
        self._max_sample_count = max(max_sample_count, MAX_SAMPLES_PER_POINT)
        self._max_value_count = self._max_sample_count * _MAX_VALUES_PER_SAMPLE + _MAX_VALUES_PER_POINT
        self.rows = range(start_row, start_row)
        # The state of each element of `points.series`, or None if it has none.
        self.states = [state_by_name.get(series.name) for series in points.series]
        # The series whose memory may have changed.
        self.resized_states: list[SeriesState] = []
        self.samples = np.zeros(min(point_count - start_row, self._max_sample_count), Sample.dtype)
        self.sample_values = np.empty(min(len(points.values), self._max_value_count))
        self._rejection_codes = np.zeros(point_count, np.uint8)
        self._counts = np.zeros(1, BatchCounts.dtype)
        self._scored_count = 0
        self._column_indices = _SCALAR_COLUMN_INDICES
        self._column_index_count = 1
        self._bindings = np.zeros(len(points.series), SeriesBinding.dtype)
        self._bindings["header_address"] = [
            state.header_address
            if state and state.columns is SCALAR_COLUMNS and not series.columns
            else preprocessing.UNBOUND
            for state, series in zip(self.states, points.series, strict=True)
        ]
        # numpy reads a bytearray much faster than a list of enum members.
        self._bindings["metric_kind"] = bytearray([series.kind for series in points.series])

    def score_points(self) -> None:
        """Preprocess, score and learn the points."""
        points = self._points
        series_indices = _to_kernel_array(points.index, np.int32)
        _check_columns(points, series_indices)
        times_ms = _to_kernel_array(points.time_ms, np.int64)
        start_times_ms = _NO_START_TIMES_MS if points.start_ms is None else _to_kernel_array(points.start_ms, np.int64)
        values = _to_kernel_array(points.values, np.float64)
        row = self.rows.start
        while True:
            row, reason = preprocessing.preprocess_points(
                row,
                series_indices,
                times_ms,
                start_times_ms,
                points.value_offsets,
                values,
                self._bindings,
                self._column_indices,
                self._rejection_codes,
                self.samples,
                self.sample_values,
                self._counts,
            )
            if reason is StopReason.DONE:
                break
            if reason is StopReason.UNBOUND_SERIES:
                self._bind_series(int(series_indices[row]))
            elif reason is StopReason.KIND_IN_DOUBT:
                self._resolve_kind(int(series_indices[row]))
            elif reason is StopReason.SAMPLES_FULL and len(self.samples) < self._max_sample_count:
                self.samples = _grow_array(self.samples, self._max_sample_count)
            elif reason is StopReason.VALUES_FULL and len(self.sample_values) < self._max_value_count:
                self.sample_values = _grow_array(self.sample_values, self._max_value_count)
            else:
                break
        self._score_pending_samples()
        self.samples = self.samples[: self._scored_count]
        self.rows = range(self.rows.start, row)

    def get_rejections(self) -> list[tuple[int, RejectionCause]]:
        """Return the row and the cause of each rejected point."""
        rows = np.flatnonzero(self._rejection_codes).tolist() if self._counts["rejection_count"][0] else ()
        return [(row, _CAUSE_BY_CODE[self._rejection_codes[row]]) for row in rows]

    def _bind_series(self, series_index: int) -> None:
        """Look up, create or extend the state of `points.series[series_index]`, and fill its binding."""
        series = self._points.series[series_index]
        binding = view_record(self._bindings, series_index, SeriesBinding)
        state = self.states[series_index] = self._state_by_name.get(series.name) or self._create_state(series)
        column_indices = self._resolve_columns(state, series.columns or SCALAR_COLUMNS) if state else None
        if not state or not column_indices:
            binding.header_address = preprocessing.REFUSED
            return
        binding.header_address = state.header_address
        if column_indices != [0]:
            offset = binding.column_indices_offset = self._column_index_count
            self._column_index_count += len(column_indices)
            if self._column_index_count > len(self._column_indices):
                self._column_indices = np.resize(self._column_indices, 2 * self._column_index_count)
            self._column_indices[offset : self._column_index_count] = column_indices

    def _resolve_kind(self, series_index: int) -> None:
        """Decide the kind of `points.series[series_index]`, and restart its model if the kind changes."""
        series = self._points.series[series_index]
        state = self.states[series_index]
        assert state
        self._score_pending_samples()  # They have the old kind. Scoring them can replace the buffer.
        accumulator = view_record(state.get_section("accumulators").view(np.uint8), 0, ColumnAccumulator)
        if resolve_kind(accumulator.kind_evidence, series.kind, series.name):
            state.restart_model()
            self.resized_states.append(state)

    def _resolve_columns(self, state: SeriesState, columns: tuple[str, ...]) -> list[int] | None:
        """Return the indices of `columns` in `state` after adding the new ones, or None if there would be too many."""
        if column_indices := state.find_column_indices(columns):
            return column_indices
        all_columns = tuple(dict.fromkeys(state.columns + columns))
        if len(all_columns) > state.compiled_settings.max_column_count:
            return None
        self._score_pending_samples()  # They have the old column count.
        state.extend_columns(all_columns)
        self.resized_states.append(state)
        return state.find_column_indices(columns)

    def _score_pending_samples(self) -> None:
        samples = self.samples[self._scored_count : self._counts["sample_count"][0]]
        self._scored_count += len(samples)
        if (standard_errors := self._points.standard_errors) is not None:
            # fmax also turns NaN into 0. An aggregation interval has no standard error.
            errors = np.fmin(np.fmax(standard_errors[samples["row"]], 0), MAX_MAGNITUDE)
            samples["standard_error"] = np.where(samples["row"] == NO_ROW, 0, errors)
        self.resized_states += run_scoring_kernel(samples, self.sample_values, self.states, is_replay=False)


def run_scoring_kernel(
    samples: NDArray[np.void], sample_values: Float64Array, states: Sequence[SeriesState | None], is_replay: bool
) -> list[SeriesState]:
    """Score and learn `samples`, whose `series_index` refers to `states`. Return the states whose memory changed."""
    # The samples of a series are scored together, while its forest is in the CPU cache.
    order = samples["header_address"].argsort(kind="stable")
    scratch = get_scratch_buffer()
    resized_states: list[SeriesState] = []
    index = 0
    while True:
        index, reason = score_samples(index, order, samples, sample_values, scratch, is_replay)
        if reason is StopReason.DONE:
            return resized_states
        state = states[samples[order[index - 1]]["series_index"]]
        assert state
        state.flush_and_fit()
        resized_states.append(state)


def _check_columns(points: Points, series_indices: NDArray[np.int32]) -> None:
    """Raise ValueError unless the arrays of `points` are consistent, since the kernels check no index."""
    # As an unsigned number, a negative index is too large. `argmax` has less overhead than `max`.
    unsigned_indices = series_indices.view(np.uint32)
    if len(unsigned_indices) and unsigned_indices[unsigned_indices.argmax()] >= len(points.series):
        raise ValueError(f"Points.index has an element outside the list of {len(points.series)} series")
    if points.start_ms is not None and len(points.start_ms) != len(series_indices):
        raise ValueError(f"{len(points.start_ms)} start times do not match the series of {len(series_indices)} points")
    if len(points.time_ms) != len(series_indices) or points.value_offsets[-1] != len(points.values):
        raise ValueError(
            f"{len(points.time_ms)} times and {len(points.values)} values do not match "
            f"the series of {len(series_indices)} points"
        )


def _to_kernel_array(array: NDArray[_ScalarT], dtype: type[_ScalarT]) -> NDArray[_ScalarT]:
    """Return `array` as a writable C array of `dtype`. numba would compile the kernel again for any other array."""
    return array if array.dtype == dtype and array.flags.carray else np.array(array, dtype)


def _grow_array(array: NDArray[_ScalarT], max_length: int) -> NDArray[_ScalarT]:
    """Return `array` extended with zeros to about twice its length, and at most to `max_length`."""
    grown_array = np.zeros(min(2 * len(array) + _MIN_GROWTH, max_length), array.dtype)
    grown_array[: len(array)] = array
    return grown_array
