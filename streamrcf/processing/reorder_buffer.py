"""Sorts the points of each series by event time when they arrive out of order."""

from collections.abc import Callable

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.points import Points
from streamrcf.processing.running_clock import MAX_TIME_MS, MIN_TIME_MS
from streamrcf.processing.sourced_points import SourcedPoints

# Routers keep the skew between input partitions below the share of this that a full buffer retains.
MAX_BUFFERED_POINTS = 65_536
# 16 MiB of values, which bounds the buffer for multivariate points.
MAX_BUFFERED_VALUES = 2**21
# An arrival time before every release time, even that of a topic that has never been caught up.
RELEASE_IMMEDIATELY = 2 * MIN_TIME_MS
# A full buffer releases down to this share of its limits, so that it is not sorted again for every record.
_RETAINED_SHARE = 0.75
# A step below this many intervals leaves no room for a missing point.
_MAX_CONSECUTIVE_STEP = 1.5

# Returns, for each series of the points, the time of its last released point and its interval (0 if irregular), in ms.
CadenceLookup = Callable[[Points], tuple[NDArray[np.int64], NDArray[np.int64]]]


class ReorderBuffer(msgspec.Struct, forbid_unknown_fields=True):
    """A bounded buffer that holds one arrival time, in running time, for each point.

    An arrival time that is due releases one point of its series: the earliest in event time. Event times are compared
    only within a series, so one producer's wrong clock does not delay other series.
    """

    batches: list[SourcedPoints] = msgspec.field(default_factory=list, name="parts")
    # One array for each batch.
    arrival_times_ms: list[np.ndarray] = msgspec.field(default_factory=list, name="tickets")
    point_count: int = msgspec.field(default=0, name="points")
    value_count: int = msgspec.field(default=0, name="values")
    min_arrival_time_ms: int = msgspec.field(default=MAX_TIME_MS, name="first_ticket")

    @property
    def is_over_limit(self) -> bool:
        return self.point_count > MAX_BUFFERED_POINTS or self.value_count > MAX_BUFFERED_VALUES

    def buffer_points(self, batch: SourcedPoints, arrival_times_ms: NDArray[np.int64]) -> None:
        """Add `batch`, which has at least one point, with an arrival time or RELEASE_IMMEDIATELY for each point."""
        self.batches.append(batch)
        self.arrival_times_ms.append(arrival_times_ms)
        self.point_count += len(batch)
        self.value_count += len(batch.points.values)
        self.min_arrival_time_ms = min(self.min_arrival_time_ms, int(arrival_times_ms.min()))

    def has_due_points(self, release_time_ms: int) -> bool:
        """Return True if a point arrived at or before `release_time_ms`, or the buffer is over its limit."""
        return self.min_arrival_time_ms <= release_time_ms or self.is_over_limit

    def get_series_names(self) -> set[str]:
        return {series.name for batch in self.batches for series in batch.points.series}

    def release_points(self, release_time_ms: int, get_cadence: CadenceLookup, min_recent_ms: int) -> SourcedPoints:
        """Remove and return the due points, sorted by event time within each series. The buffer must not be empty.

        A point with an event time from `min_recent_ms` on is also released if it follows its predecessor at the
        series' interval, since no point can lie between the two.
        """
        buffered = SourcedPoints.concatenate(self.batches)
        points = buffered.points
        arrival_times_ms = np.concatenate(self.arrival_times_ms)
        is_due = arrival_times_ms <= release_time_ms
        if self.is_over_limit:
            capacity = min(MAX_BUFFERED_POINTS, len(buffered) * MAX_BUFFERED_VALUES // self.value_count)
            is_due[: len(buffered) - int(capacity * _RETAINED_SHARE)] = True

        series_indices = _index_series_by_name(points)
        due_counts = np.bincount(series_indices[is_due], minlength=len(points.series))
        order = np.lexsort((points.time_ms, series_indices))
        is_released = _find_released_points(
            series_indices[order], points.time_ms[order], due_counts, *get_cadence(points), min_recent_ms
        )

        self._remove_all_points()
        retained_rows = np.sort(order[~is_released])
        if len(retained_rows):
            # Each series keeps its latest arrival times, whichever points they arrived with.
            arrival_times_ms[order] = arrival_times_ms[np.lexsort((arrival_times_ms, series_indices))]
            self.buffer_points(buffered.take(retained_rows), arrival_times_ms[retained_rows])
        return buffered.take(order[is_released])

    def _remove_all_points(self) -> None:
        self.batches = []
        self.arrival_times_ms = []
        self.point_count = 0
        self.value_count = 0
        self.min_arrival_time_ms = MAX_TIME_MS


def _index_series_by_name(points: Points) -> NDArray[np.int64]:
    """Return, for each point, the index of the first series that has its name. One name can have several columns."""
    index_by_name: dict[str, int] = {}
    first_indices = [index_by_name.setdefault(series.name, index) for index, series in enumerate(points.series)]
    return np.array(first_indices)[points.index]


def _find_released_points(
    series_indices: NDArray[np.int64],
    times_ms: NDArray[np.int64],
    due_counts: NDArray[np.int64],
    last_times_ms: NDArray[np.int64],
    intervals_ms: NDArray[np.int64],
    min_recent_ms: int,
) -> NDArray[np.bool_]:
    """Return a mask of the points that precede the first point of their series that has to wait.

    `series_indices` and `times_ms` describe the points, sorted by series and time. The other arrays are by series.
    """
    series_starts = series_indices.searchsorted(series_indices)
    ranks = np.arange(len(series_indices)) - series_starts
    steps_ms = times_ms - np.where(ranks == 0, last_times_ms[series_indices], np.roll(times_ms, 1))
    point_intervals_ms = intervals_ms[series_indices]
    is_consecutive = (point_intervals_ms > 0) & (steps_ms < _MAX_CONSECUTIVE_STEP * point_intervals_ms)
    must_wait = (ranks >= due_counts[series_indices]) & ~(is_consecutive & (times_ms >= min_recent_ms))
    waiting_counts = must_wait.cumsum()
    return waiting_counts == (waiting_counts - must_wait)[series_starts]
