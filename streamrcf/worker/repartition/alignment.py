"""Reads the partitions of a backlog at the same pace in time, so that a small reorder buffer can merge them."""

from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.worker.offsets.metadata import TimePosition

# Enough for a median, and small enough for the offset metadata.
_SAMPLED_SERIES_COUNT = 8
# A partition whose position does not change for this long no longer holds back the others.
_STALL_TIMEOUT_S = 30


def sample_time_position(
    record_time_ms: int, series_hashes: NDArray[np.int64], time_ms: NDArray[np.int64]
) -> TimePosition:
    """Return the position of a batch, given the series hash and the event time of each of its points.

    The series with the lowest hashes are sampled, so that batches of different partitions sample the same ones.
    """
    sampled_hashes = np.unique(series_hashes)[:_SAMPLED_SERIES_COUNT].tolist()
    return TimePosition(record_time_ms, {key: int(time_ms[series_hashes == key].max()) for key in sampled_hashes})


def compute_skew_ms(position: TimePosition, reference: TimePosition) -> float:
    """Return how far `position` is ahead of `reference`.

    Event times are compared only within a series, since a backfill can put series years apart. Without a common
    series, the record timestamps are compared.
    """
    skews_ms = [
        time_ms - reference.event_time_ms_by_series[series_hash]
        for series_hash, time_ms in position.event_time_ms_by_series.items()
        if series_hash in reference.event_time_ms_by_series
    ]
    return median(skews_ms) if skews_ms else position.record_time_ms - reference.record_time_ms


class _PositionChange(NamedTuple):
    position: TimePosition
    time_s: float


class PartitionAligner:
    """Decides which partitions of one input topic must wait for the slowest."""

    def __init__(self) -> None:
        self._last_changes: dict[int, _PositionChange] = {}

    def find_leading_partitions(
        self, previous_positions: Mapping[int, TimePosition], positions: Mapping[int, TimePosition], now_s: float
    ) -> set[int]:
        """Return the local partitions whose second-to-last batch is ahead of the last batch of another partition.

        `positions` has the last batch of each lagging partition of any worker. `previous_positions` has the
        second-to-last batch of each lagging partition of this worker. The slowest partition never waits.
        """
        positions = self._drop_stalled_partitions(positions, now_s)
        if not positions:
            return set()
        earliest_times_ms: dict[int, int] = {}
        for position in positions.values():
            for series_hash, time_ms in position.event_time_ms_by_series.items():
                earliest_times_ms[series_hash] = min(earliest_times_ms.get(series_hash, time_ms), time_ms)

        def compute_lead_ms(position: TimePosition) -> float:
            return compute_skew_ms(position, TimePosition(position.record_time_ms, earliest_times_ms))

        # Partitions can hold disjoint series, so being level with the slowest one is not enough.
        slowest = min(positions, key=lambda key: (compute_lead_ms(positions[key]), positions[key].record_time_ms, key))
        return {
            partition
            for partition, position in previous_positions.items()
            if partition != slowest
            and max(compute_lead_ms(position), compute_skew_ms(position, positions[slowest])) > 0
        }

    def _drop_stalled_partitions(self, positions: Mapping[int, TimePosition], now_s: float) -> dict[int, TimePosition]:
        last_changes = {}
        for partition, position in positions.items():
            change = self._last_changes.get(partition)
            if change is None or change.position != position:
                change = _PositionChange(position, now_s)
            last_changes[partition] = change
        self._last_changes = last_changes
        return {
            partition: change.position
            for partition, change in last_changes.items()
            if now_s - change.time_s < _STALL_TIMEOUT_S
        }
