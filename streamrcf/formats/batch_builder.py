"""Collects the points that a reader finds, then validates them and converts them to arrays in one vectorized pass."""

import struct
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from streamrcf.formats.decode_errors import RejectionError, TooManyElementsError, TooManyPointsError
from streamrcf.formats.decoded_batch import DecodedBatch, DecodeRejection
from streamrcf.formats.record_limits import MAX_ELEMENTS_PER_RECORD, MAX_POINTS_PER_RECORD
from streamrcf.formats.series_catalog import SKIPPED_ID, SeriesCatalog
from streamrcf.formats.text_values import format_excerpt
from streamrcf.formats.timestamps import OUT_OF_RANGE_TEXT
from streamrcf.points import MAX_REJECTIONS_PER_RECORD, MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS, NO_START_MS, Points
from streamrcf.rejection_causes import RejectionCause

_POINT_DTYPE = np.dtype([("series_id", np.float64), ("time_ms", np.float64), ("value", np.float64)])
FIELDS_PER_POINT = len(_POINT_DTYPE.descr)
MAX_FIELDS_PER_RECORD = FIELDS_PER_POINT * MAX_POINTS_PER_RECORD


class BatchBuilder:
    """A flat list with three fields for each point: an id of the catalog, a time in milliseconds and a value.

    A reader appends a point with `batch.fields += series_id, time_ms, value`, since a method call would double the
    cost. All three must be convertible to a float.
    """

    def __init__(self, catalog: SeriesCatalog) -> None:
        self.fields: list[float] = []
        # The length of `fields` after each finished record.
        self.record_ends: list[int] = []
        # The length of `fields` above which the batch is full. Multivariate values take their share of it.
        self.field_capacity = MAX_FIELDS_PER_RECORD
        self._catalog = catalog
        self._vectors_by_point_index: dict[int, list[float]] = {}
        self._vector_record_index = 0
        self._record_vector_length = 0
        # Each start time applies to the points from its index up to the next one.
        self._start_point_indices = [0]
        self._start_times_ms = [NO_START_MS]
        catalog.track_records(self.record_ends)

    def add_vector(self, series_id: int, time_ms: int, values: list[float]) -> None:
        """Append a multivariate point."""
        if self._vector_record_index != len(self.record_ends):
            self._vector_record_index = len(self.record_ends)
            self._record_vector_length = 0
        self._record_vector_length += len(values)
        if self._record_vector_length > MAX_ELEMENTS_PER_RECORD:
            raise TooManyElementsError
        self.field_capacity -= len(values)
        self._vectors_by_point_index[len(self.fields) // FIELDS_PER_POINT] = values
        self.fields += series_id, time_ms, 0.0

    def set_start_time(self, start_ms: int) -> None:
        """Give `start_ms` to the points that follow. A reader sets NO_START_MS again after the last of them."""
        if start_ms != self._start_times_ms[-1]:
            self._start_point_indices.append(len(self.fields) // FIELDS_PER_POINT)
            self._start_times_ms.append(start_ms)

    def check_point_limit(self, additional_count: int = 0) -> None:
        """Raise TooManyPointsError if the current record cannot take `additional_count` more points.

        Call it before work that grows with the point count, so that an oversized record is rejected early.
        """
        record_start = self.record_ends[-1] if self.record_ends else 0
        if len(self.fields) - record_start + FIELDS_PER_POINT * additional_count > MAX_FIELDS_PER_RECORD:
            raise TooManyPointsError

    def skip_point(self) -> None:
        self.fields += SKIPPED_ID, 0, 0.0

    def reject_point(self, error: RejectionError) -> None:
        self.check_point_limit(1)
        self.fields += self._catalog.register_error(error), 0, 0.0

    def reject_record(self, error: RejectionError) -> None:
        """Replace all points of the current record with one rejection."""
        record_start = self.record_ends[-1] if self.record_ends else 0
        del self.fields[record_start:]
        vectors = self._vectors_by_point_index
        while vectors and next(reversed(vectors)) >= record_start // FIELDS_PER_POINT:
            vectors.popitem()
        while self._start_point_indices[-1] > record_start // FIELDS_PER_POINT:
            del self._start_point_indices[-1], self._start_times_ms[-1]
        self.set_start_time(NO_START_MS)
        self.reject_point(error)

    def build_batch(self, should_skip_non_finite: bool) -> DecodedBatch:
        """Return the finished records. NaN and infinity are rejected, unless `should_skip_non_finite` is true."""
        # struct converts a list of numbers twice as fast as numpy does.
        rows = np.frombuffer(struct.pack(f"{len(self.fields)}d", *self.fields), _POINT_DTYPE)
        series_ids = rows["series_id"].astype(np.int32)
        time_ms = rows["time_ms"]
        values = rows["value"]
        bounds = np.array([0, *self.record_ends], np.int32) // FIELDS_PER_POINT
        record_indices = np.repeat(np.arange(len(self.record_ends), dtype=np.int32), bounds[1:] - bounds[:-1])
        positions = np.arange(len(rows), dtype=np.int32) - bounds[record_indices]

        is_finite = np.isfinite(values)
        is_valid = (series_ids >= 0) & is_finite & (time_ms >= MIN_TIMESTAMP_MS) & (time_ms <= MAX_TIMESTAMP_MS)
        is_skipped = series_ids == SKIPPED_ID
        if should_skip_non_finite:
            is_skipped |= ~is_finite
        rejections = []
        if len(rejected := (~(is_valid | is_skipped)).nonzero()[0]):
            rejections = self._build_rejections(rows[rejected], record_indices[rejected], positions[rejected])

        accepted = is_valid.nonzero()[0]
        used_ids, series_indices = np.unique(series_ids[accepted], return_inverse=True)
        points = Points(
            list(map(self._catalog.series.__getitem__, used_ids.tolist())),
            series_indices.astype(np.int32),
            time_ms[accepted].astype(np.int64),
            self._flatten_values(accepted, values[accepted]),
            start_ms=self._expand_start_times(accepted, time_ms),
        )
        skipped_count = int(np.count_nonzero(is_skipped))
        record_count = len(self.record_ends)
        return DecodedBatch(
            points, record_indices[accepted], positions[accepted], rejections, skipped_count, record_count
        )

    def _expand_start_times(
        self, point_indices: NDArray[np.intp], time_ms: NDArray[np.float64]
    ) -> NDArray[np.int64] | None:
        """Return `Points.start_ms` for `point_indices`. A start before 1970 or after its point's time is no start."""
        if len(self._start_times_ms) == 1:
            return None
        run_lengths = np.diff([*self._start_point_indices, len(time_ms)])
        start_ms = np.repeat(np.array(self._start_times_ms, np.float64), run_lengths)[point_indices]
        is_valid = (start_ms > NO_START_MS) & (start_ms <= time_ms[point_indices])
        return np.where(is_valid, start_ms, NO_START_MS).astype(np.int64)

    def _flatten_values(self, point_indices: NDArray[np.intp], scalars: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return `scalars` with the vector of each multivariate point substituted for its placeholder."""
        if not self._vectors_by_point_index:
            return scalars
        rows = map(self._vectors_by_point_index.get, point_indices.tolist(), zip(scalars.tolist()))
        return np.fromiter(chain.from_iterable(rows), np.float64)

    def _build_rejections(
        self, rows: NDArray[np.void], record_indices: NDArray[np.int32], positions: NDArray[np.int32]
    ) -> list[DecodeRejection]:
        """Return at most MAX_REJECTIONS_PER_RECORD for each record. The last one states how many are omitted."""
        ranks = np.arange(len(rows)) - record_indices.searchsorted(record_indices)
        rejections = []
        for index in (ranks < MAX_REJECTIONS_PER_RECORD).nonzero()[0].tolist():
            error = self._get_point_error(*rows[index].tolist())
            detail = error.detail
            if ranks[index] == MAX_REJECTIONS_PER_RECORD - 1:
                omitted_count = record_indices.searchsorted(record_indices[index], "right") - index - 1
                if omitted_count:
                    detail += f" (and {omitted_count} more bad points in this record)"
            rejections.append(DecodeRejection(int(record_indices[index]), int(positions[index]), error.cause, detail))
        return rejections

    def _get_point_error(self, series_id: float, time_ms: float, value: float) -> RejectionError:
        if series_id < SKIPPED_ID:
            return self._catalog.get_error(int(series_id))
        name = format_excerpt(self._catalog.series[int(series_id)].name)
        if not MIN_TIMESTAMP_MS <= time_ms <= MAX_TIMESTAMP_MS:
            return RejectionError(RejectionCause.TIME_OUT_OF_RANGE, f"the time of {name} {OUT_OF_RANGE_TEXT}")
        return RejectionError(RejectionCause.VALUE_NOT_FINITE, f"the value of {name} is {value}")
