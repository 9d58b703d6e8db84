"""Which partitions of a backlog wait for the others."""

import numpy as np

from streamrcf.worker.offsets.metadata import TimePosition
from streamrcf.worker.repartition.alignment import PartitionAligner, compute_skew_ms, sample_time_position


def test_position_samples_the_series_with_the_lowest_hashes():
    hashes = np.tile(np.arange(20)[::-1], 2)
    position = sample_time_position(5, hashes, np.repeat([100, 200], 20))
    assert position == TimePosition(5, dict.fromkeys(range(8), 200))


def test_skew_compares_event_times_within_common_series():
    assert compute_skew_ms(TimePosition(0, {1: 130, 2: 10**12}), TimePosition(999, {1: 100, 3: 0})) == 30


def test_skew_compares_record_times_without_a_common_series():
    assert compute_skew_ms(TimePosition(50, {1: 0}), TimePosition(20, {2: 10**12})) == 30


def test_partition_waits_once_its_previous_batch_is_ahead_of_the_slowest():
    positions = {0: TimePosition(100), 1: TimePosition(300), 2: TimePosition(300)}
    previous_positions = {0: TimePosition(50), 1: TimePosition(200), 2: TimePosition(90)}
    assert PartitionAligner().find_leading_partitions(previous_positions, positions, now_s=0) == {1}


def test_stalled_partition_stops_holding_back_the_others():
    aligner = PartitionAligner()
    previous_positions = {1: TimePosition(200)}
    assert aligner.find_leading_partitions(previous_positions, {0: TimePosition(0), 1: TimePosition(300)}, 0) == {1}
    assert aligner.find_leading_partitions(previous_positions, {0: TimePosition(0), 1: TimePosition(300)}, 31) == set()


def test_partitions_stay_aligned_when_groups_of_them_hold_disjoint_series():
    """Even and odd partitions hold one series each, and were written one after another."""
    batch_counts = [1] * 6
    aligner = PartitionAligner()

    def get_positions(batch_lag):
        return {
            partition: TimePosition(partition, {partition % 2: batch_counts[partition] - batch_lag})
            for partition in (0, 2, 4, 1, 3, 5)
        }

    for step in range(100):
        waiting = aligner.find_leading_partitions(get_positions(1), get_positions(0), 0)
        assert len(waiting) < len(batch_counts)
        for partition in set(range(6)) - waiting:
            # The worker of partition 0 polls five times as often as the others.
            batch_counts[partition] += partition == 0 or step % 5 == 0
        assert all(max(batch_counts[group::2]) - min(batch_counts[group::2]) <= 2 for group in (0, 1))
