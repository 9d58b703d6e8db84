"""The series of one partition: their ids, their limit, and their arrival statistics."""

import sys
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.series_table import SeriesTable
from streamrcf.processing.disorder import Predecessors
from streamrcf.processing.sourced_points import SourcedPoints
from streamrcf.time_units import DAY_MS, HOUR_MS

# The row of a series for which the registry has no capacity.
NO_ROW = -1
# A series with fewer points expires sooner, so that a flood of names does not fill the registry for long.
ESTABLISHED_POINT_COUNT = 10
_UNESTABLISHED_EXPIRY_MS = 2 * DAY_MS
# A full registry replaces a series that has been idle for at least this long, which outlasts most outages.
MIN_REPLACEMENT_IDLE_MS = 6 * HOUR_MS
# It must also have been idle for this many of its own intervals, so that slow and batched series count as active.
REPLACEMENT_INTERVAL_COUNT = 5
# An instance that has had no point for this long has been replaced, and is not merely restarting.
_MIN_STOPPED_IDLE_MS = HOUR_MS
# A series takes one unit of capacity, and one more for each multiple of this in its name.
_NAME_BYTES_PER_UNIT = 256
# After a change of source, a series is reordered for this many repartition records.
_SOURCE_CHANGE_PENALTY = 100

# The columns of the table. Their order is stored.
_SERIES_ID = 0
_LAST_ARRIVAL_MS = 1  # In running time.
_POINT_COUNT = 2
_LAST_SOURCE = 3  # The source index plus 1, so that a new row has none.
_SAME_SOURCE_COUNT = 4  # Repartition records since the last change of source, less the penalty.
_MAX_ARRIVAL_GAP_MS = 5
_FIRST_EVENT_MS = 6  # With the next column: 0 until a point has been recorded.
_LAST_EVENT_MS = 7  # Of the point that arrived last.
_COLUMN_COUNT = 8

_NO_INDICES = np.empty(0, np.intp)


class SeriesRegistry(msgspec.Struct, forbid_unknown_fields=True):
    """Assigns each series an id, which is its key in the store and is never reused."""

    table: SeriesTable = msgspec.field(default_factory=lambda: SeriesTable.create_empty(_COLUMN_COUNT))
    next_series_id: int = msgspec.field(default=0, name="next_number")
    capacity_used: int = msgspec.field(default=0, name="places")

    def __len__(self) -> int:
        return len(self.table.names)

    def __contains__(self, name: str) -> bool:
        return name in self.table.row_by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.names)

    def register_series(self, names: Sequence[str], capacity: int) -> NDArray[np.int64]:
        """Return the row of each name, adding new ones while `capacity` lasts. The others get NO_ROW."""
        rows = list(map(self.table.row_by_name.get, names))
        if None in rows:
            rows = [self._get_or_add_row(name, capacity) for name in names]
        return np.array(rows, np.int64)

    def register_idle_series(self, names: Sequence[str], now_ms: int) -> None:
        """Add the new series `names` whatever the capacity, as idle since running time `now_ms`."""
        rows = self.register_series(names, sys.maxsize)
        self.table.all_rows[rows, _LAST_ARRIVAL_MS] = now_ms

    def find_predecessors(
        self, series_rows: NDArray[np.int64], batch: SourcedPoints, now_ms: int
    ) -> Predecessors | None:
        """Return the predecessor of each point of `batch`, or None if no point is earlier than its predecessor.

        `batch` arrives at running time `now_ms`, and has not been recorded yet.
        """
        table = self.table.all_rows
        rows = series_rows[batch.points.index]
        times_ms = batch.points.time_ms
        event_times_ms = table[:, _LAST_EVENT_MS][rows]
        # The points whose predecessor is in the same batch, and those predecessors.
        successors = predecessors = _NO_INDICES
        if len(rows) > len(series_rows):
            order = rows.argsort(kind="stable")
            is_same_series = np.diff(rows[order]) == 0
            successors = order[1:][is_same_series]
            predecessors = order[:-1][is_same_series]
            event_times_ms[successors] = times_ms[predecessors]
        if not np.count_nonzero(event_times_ms > times_ms):
            return None
        arrival_times_ms = table[rows, _LAST_ARRIVAL_MS]
        arrival_times_ms[successors] = now_ms
        source_indices = table[rows, _LAST_SOURCE] - 1
        source_indices[successors] = batch.source_indices[predecessors]
        lateness_ms = np.where(event_times_ms == 0, 0, event_times_ms - times_ms)
        return Predecessors(lateness_ms, arrival_times_ms, source_indices == batch.source_indices)

    def record_arrivals(self, series_rows: NDArray[np.int64], batch: SourcedPoints, now_ms: int) -> NDArray[np.int64]:
        """Update the statistics of the series of `batch`, and return the same-source count for each point.

        `series_rows` has the row of each series of `batch`, and `now_ms` is the running time.
        """
        # Indexing one column with an array is several times faster than indexing the table with a pair.
        columns = self.table.all_rows.T
        rows = series_rows[batch.points.index]
        times_ms = batch.points.time_ms
        arrival_gaps_ms = now_ms - columns[_LAST_ARRIVAL_MS][series_rows]
        # Of several assignments to one row, the last takes effect.
        if np.count_nonzero(columns[_FIRST_EVENT_MS][series_rows]) < len(series_rows):
            first_points = np.flatnonzero(columns[_FIRST_EVENT_MS][rows] == 0)[::-1]
            columns[_FIRST_EVENT_MS][rows[first_points]] = times_ms[first_points]
            arrival_gaps_ms[columns[_POINT_COUNT][series_rows] == 0] = 0
        columns[_LAST_EVENT_MS][rows] = times_ms
        np.maximum.at(columns[_MAX_ARRIVAL_GAP_MS], series_rows, arrival_gaps_ms)
        columns[_LAST_ARRIVAL_MS][series_rows] = now_ms
        columns[_POINT_COUNT][series_rows] += np.bincount(batch.points.index)
        columns[_SAME_SOURCE_COUNT][series_rows] += 1

        sources = batch.source_indices + 1
        previous_sources = columns[_LAST_SOURCE][rows]
        if np.count_nonzero(previous_sources != sources):
            columns[_LAST_SOURCE][rows] = sources
            has_changed = (previous_sources > 0) & (previous_sources != sources)
            has_several_sources = columns[_LAST_SOURCE][rows] != sources
            columns[_SAME_SOURCE_COUNT][rows[has_changed | has_several_sources]] = -_SOURCE_CHANGE_PENALTY
        return columns[_SAME_SOURCE_COUNT][rows]

    def get_series_id(self, name: str) -> int:
        return int(self.table.all_rows[self.table.row_by_name[name], _SERIES_ID])

    def renew_series_id(self, name: str) -> int:
        """Give the series `name` a new id, under which nothing is stored, and return it."""
        self.table.all_rows[self.table.row_by_name[name], _SERIES_ID] = self.next_series_id
        self.next_series_id += 1
        return self.get_series_id(name)

    def adopt_backfilled_series(self, name: str, series_id: int, now_ms: int) -> None:
        """Give the registered series `name` the id of its history, and count it as active at running time `now_ms`."""
        row = self.table.all_rows[self.table.row_by_name[name]]
        row[_SERIES_ID] = series_id
        row[_LAST_ARRIVAL_MS] = now_ms
        row[_POINT_COUNT] = max(row[_POINT_COUNT], ESTABLISHED_POINT_COUNT)

    def get_first_event_time(self, name: str) -> int | None:
        """Return the time of the first routed point of the series `name`, or None if it has had none."""
        row = self.table.row_by_name.get(name)
        return None if row is None else int(self.table.all_rows[row, _FIRST_EVENT_MS]) or None

    def get_series_ids(self) -> set[int]:
        return set(self.table.used_rows[:, _SERIES_ID].tolist())

    def is_established(self, name: str) -> bool:
        """Return True if the series has received at least ESTABLISHED_POINT_COUNT points."""
        return bool(self.table.all_rows[self.table.row_by_name[name], _POINT_COUNT] >= ESTABLISHED_POINT_COUNT)

    def find_idle_series(self, now_ms: int, timeout_ms: int) -> list[str]:
        """Return the series with no point for `timeout_ms` of running time, or for two days if not established."""
        table = self.table.used_rows
        is_established = table[:, _POINT_COUNT] >= ESTABLISHED_POINT_COUNT
        timeouts_ms = np.where(is_established, timeout_ms, min(timeout_ms, _UNESTABLISHED_EXPIRY_MS))
        return self._get_names(np.flatnonzero(now_ms - table[:, _LAST_ARRIVAL_MS] > timeouts_ms))

    def compute_missing_capacity(self, names: Iterable[str], capacity: int) -> int:
        """Return the capacity that must be freed before all of `names` can be registered."""
        new_names = {name for name in names if name not in self.table.row_by_name}
        if not new_names:
            return 0
        return max(self.capacity_used + sum(map(_get_capacity_units, new_names)) - capacity, 0)

    def find_replaceable_series(self, now_ms: int) -> list[str]:
        """Return the series that a full registry may replace with new ones, the longest idle first."""
        table = self.table.used_rows
        idle_ms = now_ms - table[:, _LAST_ARRIVAL_MS]
        # A backlog arrives without gaps, so only its event times show the interval.
        intervals_ms = np.maximum(table[:, _MAX_ARRIVAL_GAP_MS], self._compute_mean_intervals())
        rows = np.flatnonzero(idle_ms > np.maximum(MIN_REPLACEMENT_IDLE_MS, REPLACEMENT_INTERVAL_COUNT * intervals_ms))
        return self._get_names(rows[np.argsort(-idle_ms[rows], kind="stable")])

    def find_stopped_series(self, start_ms: int, end_ms: int) -> list[str]:
        """Return the series whose idle time has reached an hour, and several of their intervals, in this period.

        The period is in running time, and excludes `start_ms`.
        """
        timeouts_ms = np.maximum(_MIN_STOPPED_IDLE_MS, REPLACEMENT_INTERVAL_COUNT * self._compute_mean_intervals())
        deadlines_ms = self.table.used_rows[:, _LAST_ARRIVAL_MS] + timeouts_ms
        return self._get_names(np.flatnonzero((start_ms < deadlines_ms) & (deadlines_ms <= end_ms)))

    def remove_series(self, names: Sequence[str]) -> None:
        """Remove the series `names`. The rows of the others change, and their ids do not."""
        self.capacity_used -= sum(map(_get_capacity_units, names))
        self.table.remove_series(names)

    def _compute_mean_intervals(self) -> NDArray[np.int64]:
        """Return the mean step of the event times of each series, in ms."""
        table = self.table.used_rows
        return (table[:, _LAST_EVENT_MS] - table[:, _FIRST_EVENT_MS]) // np.maximum(table[:, _POINT_COUNT] - 1, 1)

    def _get_names(self, rows: NDArray[np.intp]) -> list[str]:
        return [self.table.names[row] for row in rows.tolist()]

    def _get_or_add_row(self, name: str, capacity: int) -> int:
        if name in self.table.row_by_name:
            return self.table.row_by_name[name]
        if self.capacity_used >= capacity:
            return NO_ROW
        row = self.table.add_series(name)
        self.table.all_rows[row, _SERIES_ID] = self.next_series_id
        self.next_series_id += 1
        self.capacity_used += _get_capacity_units(name)
        return row


def _get_capacity_units(name: str) -> int:
    return 1 + len(name.encode(errors="surrogatepass")) // _NAME_BYTES_PER_UNIT
