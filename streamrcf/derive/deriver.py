"""Turns the samples of member series into derived points.

Samples may arrive in any order. Each family has an event-time clock, which only settled samples advance: those before
which no sample can still arrive. A sample is applied, in time order, once that clock is a grace period past it. So the
output does not depend on the order or the batching of the input, unless a sample is later than the grace.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.derive.derived_batch import ClosedFrames, DerivedBatch, evaluate_frames
from streamrcf.derive.expressions import LabelSets
from streamrcf.derive.family_kernel import apply_samples
from streamrcf.derive.plan import DerivePlan
from streamrcf.derive.state import DeriveState, create_table, reserve_rows, view_table
from streamrcf.derive.structs import IS_MONITORED, NO_ROW, UNSET_MS, Frame, FrameCounts, FrameEntry, PendingSample
from streamrcf.points import MAX_TIMESTAMP_MS, NO_START_MS, Points, Series
from streamrcf.time_units import SECOND_MS

# In a backlog, a sample is settled once this many points have followed it. Routers keep the skew between input
# partitions below a third of it.
MAX_UNSETTLED_POINTS = 131_072
# Closing scans all pending samples, so it waits for this many further points, or for this much running time.
_CLOSE_INTERVAL_POINTS = MAX_UNSETTLED_POINTS // 4
_CLOSE_INTERVAL_MS = SECOND_MS
# Past this many waiting samples (56 MiB), as when their times stand still, the first to arrive are applied early.
MAX_PENDING_SAMPLES = 1 << 20
# Removal rebuilds the tables, so it waits for this share of the members, unless the table is full.
_MIN_REMOVED_SHARE = 0.125
# The rest is kept for known families, so that a flood of names does not lock out the new pods of a service.
_NEW_FAMILY_CAPACITY_SHARE = 0.9
# Values are clipped to this magnitude, so that no sum or rate overflows.
_MAX_MAGNITUDE = 1e150
# The row of a new series for which there is no capacity.
_REFUSED_ROW = -2


class AddedSamples(NamedTuple):
    # For each family with a silence alert, a point at the start of each interval in which it is first seen.
    heartbeats: Points | None
    # The rows of the points of new members for which there is no capacity.
    refused_rows: NDArray[np.intp]


class Deriver:
    """Derives the families whose partition key `is_local` accepts, with at most `capacity` members, in `state`."""

    def __init__(
        self,
        plan: DerivePlan,
        state: DeriveState | None = None,
        capacity: int | None = None,
        is_local: Callable[[str], bool] = lambda partition_key: True,
    ) -> None:
        self._plan = plan
        self._state = state or DeriveState()
        self._capacity = capacity or plan.settings.max_members
        self._is_local = is_local
        self._label_sets = LabelSets(self._state.member_names)

    @property
    def is_full(self) -> bool:
        """True if there is no capacity for a new family."""
        return self._state.capacity_used >= self._capacity * _NEW_FAMILY_CAPACITY_SHARE

    @property
    def unsettled_topic_indices(self) -> Collection[int]:
        """The topics whose release times `should_close_intervals` and `close_intervals` need."""
        return self._state.min_arrival_ms_by_topic.keys()

    def process_points(self, points: Points, is_last: bool = False) -> DerivedBatch:
        """Add the next `points` of an input that is in time order, and return what they complete.

        Series that are not members are ignored, and so are new members beyond the capacity. With `is_last`, the
        open intervals close too, although they are incomplete.
        """
        self.add_samples(points)
        if is_last:
            self._state.families["clock_ms"] = -UNSET_MS
        batch = self.close_intervals({})
        self.remove_expired_members(UNSET_MS)
        return batch

    def add_samples(
        self, points: Points, topic_index: int = 0, arrival_ms: int = 0, wall_time_ms: int = MAX_TIMESTAMP_MS
    ) -> AddedSamples:
        """Queue `points`, which arrived from one topic at the running time `arrival_ms` and at `wall_time_ms`."""
        state = self._state
        first_rows = self._register_series(points.series)[points.index]
        point_rows, member_rows = self._expand_memberships(first_rows)
        table = create_table(PendingSample, len(point_rows))
        samples = view_table(table, PendingSample)
        samples["row"] = member_rows
        samples["topic_index"] = topic_index
        samples["time_ms"] = points.time_ms[point_rows]
        samples["start_ms"] = NO_START_MS if points.start_ms is None else points.start_ms[point_rows]
        samples["value"] = points.values[points.value_offsets[point_rows]].clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        # A member whose clock runs ahead must not close the intervals of the others.
        samples["clock_ms"] = np.minimum(samples["time_ms"], wall_time_ms)
        samples["arrival_ms"] = arrival_ms
        samples["point_number"] = state.point_count + point_rows
        state.pending_tables.append(table)
        state.point_count += len(points)
        state.min_arrival_ms_by_topic.setdefault(topic_index, arrival_ms)
        family_indices = state.members["family"][member_rows]
        state.families["last_arrival_ms"][family_indices] = arrival_ms
        return AddedSamples(self._find_heartbeats(samples, family_indices), np.flatnonzero(first_rows == _REFUSED_ROW))

    def should_close_intervals(self, release_times_ms: Mapping[int, int], now_ms: int) -> bool:
        """Return True if a call of `close_intervals` is worth its cost at the running time `now_ms`."""
        state = self._state
        if state.point_count - state.settled_point_count >= MAX_UNSETTLED_POINTS + _CLOSE_INTERVAL_POINTS:
            return True
        return now_ms - state.last_close_ms >= _CLOSE_INTERVAL_MS and any(
            arrival_ms <= release_times_ms[topic_index]
            for topic_index, arrival_ms in state.min_arrival_ms_by_topic.items()
        )

    def close_intervals(self, release_times_ms: Mapping[int, int], now_ms: int = 0) -> DerivedBatch:
        """Settle the samples that arrived by the release time of their topic, and return the intervals that close.

        All samples of a topic index that is not in `release_times_ms` are settled.
        """
        state = self._state
        state.last_close_ms = now_ms
        table = state.merge_pending_tables()
        samples = view_table(table, PendingSample)
        family_indices = state.members["family"][samples["row"]]
        self._settle_samples(samples, family_indices, release_times_ms)
        families = state.families
        is_ready = samples["time_ms"] <= families["clock_ms"][family_indices] - self._plan.grace_ms
        if (excess_count := np.count_nonzero(~is_ready) - MAX_PENDING_SAMPLES) > 0:
            is_ready[np.flatnonzero(~is_ready)[:excess_count]] = True
        rows = np.flatnonzero(is_ready)
        name_hashes = state.members["name_hash"][samples["row"][rows]]
        ready_table = table.take(rows[np.lexsort((name_hashes, samples["time_ms"][rows]))], axis=0)
        state.pending_tables = [table.take(np.flatnonzero(~is_ready), axis=0)]
        closed, late_count = self._apply_samples(view_table(ready_table, PendingSample))
        if self._label_sets.member_names is not state.member_names:
            self._label_sets = LabelSets(state.member_names)
        return evaluate_frames(self._plan, closed, self._label_sets, late_count)

    def remove_expired_members(self, min_arrival_ms: int) -> list[str]:
        """Free expired members, and families idle since `min_arrival_ms`. Return the monitored names that are gone."""
        if not self._state.member_names:
            return []
        removed_keys = self._state.remove_expired_members(min_arrival_ms, 0 if self.is_full else _MIN_REMOVED_SHARE)
        return [key.monitored_name for key in removed_keys]

    def _register_series(self, all_series: Sequence[Series]) -> NDArray[np.int64]:
        """Return the first row of each of `all_series`: NO_ROW if it is no member here, or _REFUSED_ROW."""
        rows = list(map(self._state.row_by_name.get, [series.name for series in all_series]))
        if None in rows:
            rows = [
                self._add_series(series) if row is None else row for series, row in zip(all_series, rows, strict=True)
            ]
        return np.array(rows, np.int64)

    def _add_series(self, series: Series) -> int:
        # One name can be listed with several kinds.
        if (row := self._state.row_by_name.get(series.name)) is not None:
            return row
        memberships = self._plan.classify_series(series).memberships
        local_memberships = [
            membership for membership in memberships if self._is_local(membership.family.partition_key)
        ]
        if not local_memberships:
            return NO_ROW
        state = self._state
        if self.is_full:
            has_new_family = not all(state.has_family(membership.family) for membership in local_memberships)
            if has_new_family or state.capacity_used >= self._capacity:
                return _REFUSED_ROW
        return state.add_series(series.name, local_memberships)

    def _expand_memberships(self, first_rows: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """Return the row of the point and the row of the member, for each membership of each point."""
        point_rows = np.flatnonzero(first_rows >= 0)
        member_rows = first_rows[point_rows]
        row_counts = self._state.members["row_count"][member_rows]
        if row_counts.max(initial=1) == 1:
            return point_rows, member_rows
        offsets = np.arange(row_counts.sum()) - np.repeat(row_counts.cumsum() - row_counts, row_counts)
        return np.repeat(point_rows, row_counts), np.repeat(member_rows, row_counts) + offsets

    def _find_heartbeats(self, samples: NDArray[np.void], family_indices: NDArray[np.int32]) -> Points | None:
        state = self._state
        last_heartbeats_ms = state.families["last_heartbeat_ms"]
        times_ms = samples["clock_ms"] // self._plan.interval_ms * self._plan.interval_ms
        rows = np.flatnonzero(times_ms > last_heartbeats_ms[family_indices])
        rows = rows[state.members["flags"][samples["row"][rows]] & IS_MONITORED != 0]
        if not len(rows):
            return None
        rows = rows[find_distinct_pairs(times_ms[rows], family_indices[rows])]
        last_heartbeats_ms[family_indices[rows]] = times_ms[rows]
        distinct_indices, series_indices = np.unique(family_indices[rows], return_inverse=True)
        series = [Series(state.family_keys[index].monitored_name) for index in distinct_indices.tolist()]
        return Points(series, series_indices.astype(np.int32), times_ms[rows], np.zeros(len(rows)))

    def _settle_samples(
        self, samples: NDArray[np.void], family_indices: NDArray[np.int32], release_times_ms: Mapping[int, int]
    ) -> None:
        """Advance the clocks of the families by those of `samples` that have become settled."""
        state = self._state
        state.settled_point_count = max(state.settled_point_count, state.point_count - MAX_UNSETTLED_POINTS)
        arrival_times_ms = samples["arrival_ms"]
        rows = np.flatnonzero(arrival_times_ms != UNSET_MS)
        is_settled = samples["point_number"][rows] < state.settled_point_count
        for topic_index in list(state.min_arrival_ms_by_topic):
            is_in_topic = samples["topic_index"][rows] == topic_index
            is_settled |= is_in_topic & (arrival_times_ms[rows] <= release_times_ms.get(topic_index, -UNSET_MS))
            if len(unsettled_rows := rows[is_in_topic & ~is_settled]):
                state.min_arrival_ms_by_topic[topic_index] = int(arrival_times_ms[unsettled_rows[0]])
            else:
                del state.min_arrival_ms_by_topic[topic_index]
        rows = rows[is_settled]
        arrival_times_ms[rows] = UNSET_MS
        clocks_ms = state.families["clock_ms"].copy()
        np.maximum.at(clocks_ms, family_indices[rows], samples["clock_ms"][rows])
        state.families["clock_ms"] = clocks_ms

    def _apply_samples(self, samples: NDArray[np.void]) -> tuple[ClosedFrames, int]:
        """Apply `samples`, which are sorted. Return the frames that close, and the number of late samples."""
        state = self._state
        frames = np.zeros(1, Frame.dtype)
        entries = np.zeros(len(samples), FrameEntry.dtype)
        counts = np.zeros(1, FrameCounts.dtype)
        step_count = len(samples) + len(state.family_keys)
        tables = state.members, state.families
        times_ms = self._plan.interval_ms, self._plan.grace_ms
        step = 0
        while (
            step := apply_samples(step, samples, *times_ms, *tables, state.history, frames, entries, counts)
        ) < step_count:
            if counts["frame_count"][0] == len(frames):
                frames = reserve_rows(frames, 2 * len(frames))
            else:
                entries = reserve_rows(entries, 2 * len(entries) + 1)
        frame_count, entry_count, late_count = counts[0].tolist()
        return ClosedFrames(
            frames[:frame_count], entries[:entry_count], state.family_keys, state.member_names
        ), late_count


def find_distinct_pairs(times_ms: NDArray[np.int64], indices: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the first row with each pair of a time and an index, sorted by time."""
    order = np.lexsort((indices, times_ms))
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = (np.diff(times_ms[order]) != 0) | (np.diff(indices[order]) != 0)
    return order[is_first]
