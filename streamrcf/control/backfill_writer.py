"""Sends history to the workers of an app, which learn it without publishing anything."""

from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import numpy as np
from aiokafka import TopicPartition
from numpy.typing import NDArray

from streamrcf.config.settings import Settings
from streamrcf.control.channel import ControlChannel, get_wall_time_ms, open_control_channel
from streamrcf.derive.deriver import Deriver
from streamrcf.derive.plan import DerivePlan
from streamrcf.errors import StreamrcfError
from streamrcf.points import Points, is_in_future
from streamrcf.processing.partitioning import compute_stable_hash
from streamrcf.processing.payloads import HistoryCommit, HistoryPoints

# Live points wait behind the history in the repartition topic. One core learns this many in a few seconds.
_MAX_UNAPPLIED_POINTS = 1_000_000
# The points of one write. It is half of the above, so that the workers have the next one when they finish.
_MAX_WRITE_POINTS = _MAX_UNAPPLIED_POINTS // 2
# A worker relearns the series of one commit record without a checkpoint or a live point in between.
_SERIES_PER_COMMIT = 16
# Longer than a rebalance and the restore of a partition.
_PROGRESS_TIMEOUT_S = 120


class _UnappliedWrite(NamedTuple):
    point_count: int
    last_offsets: dict[TopicPartition, int]


class BackfillWriter:
    """Derives series from history as the worker does from live points, and writes each series to its partition."""

    def __init__(self, channel: ControlChannel, plan: DerivePlan) -> None:
        self._channel = channel
        self._plan = plan
        self._deriver = Deriver(plan)
        self._backfill_id = get_wall_time_ms()
        self._partition_by_name: dict[str, int] = {}
        self._unapplied_writes: deque[_UnappliedWrite] = deque()

    @property
    def series_names(self) -> set[str]:
        """The series that have been written, derived ones included."""
        return set(self._partition_by_name)

    async def write_points(self, points: Points) -> None:
        """Write `points`, which are in time order and follow the earlier ones. Waits while the workers are behind."""
        rows = np.flatnonzero(~is_in_future(points.time_ms, get_wall_time_ms()))
        for start in range(0, len(rows), _MAX_WRITE_POINTS):
            batch = points.take(rows[start : start + _MAX_WRITE_POINTS])
            scored_points = self._plan.select_scored_points(batch)
            derived_points = self._deriver.process_points(batch).points
            for series in scored_points.series:
                self._assign_partition(series.name, series.name)
            for series in derived_points.series:
                self._assign_partition(series.name, self._plan.get_partition_key(series.name))
            await self._write_batch(Points.concatenate([scored_points, derived_points]))

    async def finish(self) -> None:
        """Make every written series continue from its history, and wait until the workers have done so."""
        names_by_partition = defaultdict(list)
        for name, partition in self._partition_by_name.items():
            names_by_partition[partition].append(name)
        for start in range(0, max(map(len, names_by_partition.values()), default=0), _SERIES_PER_COMMIT):
            for partition, names in names_by_partition.items():
                if committed_names := names[start : start + _SERIES_PER_COMMIT]:
                    self._channel.add_payload(partition, HistoryCommit(self._backfill_id, committed_names))
            # A series relearns thousands of points, so each round counts as a full write.
            await self._flush_write(_MAX_WRITE_POINTS)
        await self._wait_for_workers(max_unapplied_points=0)

    async def _write_batch(self, points: Points) -> None:
        if not len(points):
            return
        series_partitions = np.array([self._partition_by_name[series.name] for series in points.series])
        row_partitions = series_partitions[points.index]
        # With the points of a series together, a record that is split for its size names each series only once.
        rows = np.lexsort((_number_series_names(points)[points.index], row_partitions))
        for partition_rows in np.split(rows, np.flatnonzero(np.diff(row_partitions[rows])) + 1):
            history = HistoryPoints(self._backfill_id, points.take(partition_rows))
            self._channel.add_payload(int(row_partitions[partition_rows[0]]), history)
        await self._flush_write(len(points))

    async def _flush_write(self, point_count: int) -> None:
        await self._wait_for_workers(_MAX_UNAPPLIED_POINTS - point_count)
        self._unapplied_writes.append(_UnappliedWrite(point_count, await self._channel.flush()))

    async def _wait_for_workers(self, max_unapplied_points: int) -> None:
        writes = self._unapplied_writes
        while writes and sum(write.point_count for write in writes) > max_unapplied_points:
            if not await self._channel.wait_until_applied(writes.popleft().last_offsets, _PROGRESS_TIMEOUT_S):
                raise StreamrcfError(
                    f"the workers of app {self._channel.app_id} made no progress in {_PROGRESS_TIMEOUT_S} s; "
                    "start them, and run the backfill again"
                )

    def _assign_partition(self, name: str, partition_key: str) -> None:
        if name not in self._partition_by_name:
            self._partition_by_name[name] = compute_stable_hash(partition_key) % self._channel.partition_count


def _number_series_names(points: Points) -> NDArray[np.int64]:
    """Return a number for each element of `points.series`. Elements that differ only in their columns share one."""
    number_by_name: dict[str, int] = {}
    return np.array([number_by_name.setdefault(series.name, len(number_by_name)) for series in points.series])


@asynccontextmanager
async def open_backfill_writer(settings: Settings) -> AsyncIterator[BackfillWriter]:
    """Yield a writer for the app. No series changes unless the block calls its `finish`."""
    async with open_control_channel(settings) as channel:
        yield BackfillWriter(channel, DerivePlan(settings))
