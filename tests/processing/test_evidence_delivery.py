"""Each row of evidence reaches the grouper once, however the partitions repeat their reports."""

import numpy as np
import pytest

from streamrcf.grouping.evidence import NO_INCIDENT, Evidence
from streamrcf.processing.evidence_receiver import EvidenceReceiver
from streamrcf.processing.payloads import EvidenceReport, ReportedProgress
from streamrcf.processing.running_clock import MIN_TIME_MS, RunningClock

PROGRESS = ReportedProgress(router_id=1, wall_time_ms=0, lag_ms=0)


def build_report(offsets, row_times_ms, checkpoint_offset=0, progress=PROGRESS, partition=0, source_generation="g"):
    columns = {name: np.zeros(len(row_times_ms)) for name in Evidence.__struct_fields__[2:]}
    columns |= {"time_ms": row_times_ms, "incident_index": np.full(len(row_times_ms), NO_INCIDENT)}
    evidence = Evidence.from_columns(["s"], [], **columns)
    return EvidenceReport(
        partition, source_generation, offsets.start, offsets.stop, checkpoint_offset, evidence, progress
    )


def receive_times(receiver, reports):
    return [time_ms for evidence in map(receiver.receive_report, reports) if evidence for time_ms in evidence.time_ms]


@pytest.mark.parametrize("seed", range(20))
def test_rows_arrive_once_after_crashes_and_zombie_reports(seed):
    """The record at offset N has one row, whose time is N."""
    random = np.random.default_rng(seed)
    reports = []
    zombie_reports = []
    committed_offset = checkpoint_offset = offset = 0
    while committed_offset < 300:
        offsets = range(offset, offset + int(random.integers(1, 12)))
        first_rows, last_rows = np.split(random.permutation(offsets), [random.integers(len(offsets))])
        batch_reports = [
            build_report(offsets, first_rows, checkpoint_offset, progress=None),
            build_report(offsets, last_rows, checkpoint_offset),
        ]
        if random.random() < 0.3:
            sent_count = random.integers(3)
            reports += batch_reports[:sent_count]
            zombie_reports.append(batch_reports[sent_count:])
            offset = committed_offset
            continue
        reports += batch_reports
        offset = offsets.stop
        if random.random() < 0.5:
            committed_offset = offset
            checkpoint_offset = offset if random.random() < 0.5 else checkpoint_offset
        if zombie_reports and random.random() < 0.3:
            reports += zombie_reports.pop(0)
    reporters = {}
    times_ms = receive_times(EvidenceReceiver(reporters, 1, RunningClock()), reports)
    assert len(times_ms) == len(set(times_ms))
    assert set(times_ms) >= set(range(committed_offset))
    assert sum(len(received.row_keys) for received in reporters[0].received_rows) < 300


def test_rows_at_reused_offsets_after_a_truncation_arrive_once():
    reports = [
        build_report(range(10), [1, 2]),
        build_report(range(5, 7), [3], source_generation="truncated"),
        # The state still buffered this point, which a lost record had released.
        build_report(range(7, 9), [2, 4], checkpoint_offset=7, source_generation="truncated"),
    ]
    assert receive_times(EvidenceReceiver({}, 1, RunningClock()), reports) == [1, 2, 3, 4]


def test_complete_time_is_that_of_the_slowest_partition_in_the_receivers_running_time():
    clock = RunningClock(now_ms=500_000)
    for wall_time_ms in (90_000, 100_000):
        clock.advance_time(1, wall_time_ms)
    receiver = EvidenceReceiver({}, 2, clock)
    receiver.receive_report(build_report(range(1), [], progress=ReportedProgress(1, 100_000, 0)))
    assert receiver.complete_time_ms == MIN_TIME_MS
    receiver.receive_report(build_report(range(1), [], progress=ReportedProgress(1, 97_000, 1000), partition=1))
    assert receiver.complete_time_ms == clock.now_ms - 4000
