from itertools import pairwise

import numpy as np
import pytest

from streamrcf.processing import reorder_buffer
from streamrcf.processing.disorder import MAX_REORDER_WAIT_MS
from tests.support.partitions import (
    BACKLOG_TIME_S,
    SMALL_DETECTOR,
    START_TIME_S,
    Event,
    PartitionOwner,
    RepartitionLog,
    process_with_restarts,
)


def is_ascending(scores, series):
    timestamps = [score["timestamp"] for score in scores if score["series"] == series]
    return len(timestamps) > 1 and all(earlier < later for earlier, later in pairwise(timestamps))


def route_delayed_points(log, series_count, interval_s, duration_s, stop_times_s=None):
    """Route live points that are each delayed by 10 to 120 s to a random source, and return their number."""
    random = np.random.default_rng(0)
    step_s = 5
    records_by_step = [[[] for _ in log.next_offsets] for _ in range((duration_s + 120) // step_s + 1)]
    point_count = 0
    for index in range(series_count):
        for time_s in range(index, (stop_times_s or {}).get(index, duration_s), interval_s):
            records_by_source = records_by_step[int(time_s + random.uniform(10, 120)) // step_s]
            event = Event(f"s{index}", log.wall_time_s + time_s)
            records_by_source[random.integers(len(records_by_source))].append(event)
            point_count += 1
    for records_by_source in records_by_step:
        log.route(*records_by_source, after_s=step_s)
    return point_count


def route_out_of_order_points(log, late_count, lateness_s):
    for index in range(late_count):
        log.route([Event(f"late{index}", log.wall_time_s), Event(f"late{index}", log.wall_time_s - lateness_s)])


def measure_wait_s(log, owner):
    """Return how long the first point of a new series stays in the reorder buffer."""
    owner.process(log.values[owner.processor.next_offset :])
    scores = owner.process(log.route([Event(f"probe{len(log.values)}", log.wall_time_s)])).scores
    wait_s = 0
    while not any(score["series"].startswith("probe") for score in scores):
        assert wait_s < 1000
        scores = owner.process(log.send_heartbeats(1)).scores
        wait_s += 1
    return wait_s


@pytest.mark.parametrize("seed", range(4))
def test_backlog_is_sorted_in_bounded_memory(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(reorder_buffer, "MAX_BUFFERED_POINTS", 800)
    random = np.random.default_rng(seed)
    log = RepartitionLog(3, is_keyed=False)
    owner = PartitionOwner(tmp_path, detector=SMALL_DETECTOR)
    # The series are years apart, and each point goes to a random source.
    events = [Event(f"s{step % 3}", BACKLOG_TIME_S - step % 3 * 10**8 + step) for step in range(6000)]
    scores = []
    for start in range(0, len(events), 300):
        sources = random.integers(0, 3, 300)
        for source in random.permutation(3).tolist():
            records_by_source = [[], [], []]
            records_by_source[source] = [events[start + index] for index in np.flatnonzero(sources == source)]
            scores += owner.process(log.route(*records_by_source, lagging=range(3), after_s=0.01)).scores
            assert owner.processor.buffered_count <= 800
    assert len(scores) > 5000
    scores += owner.process(log.send_heartbeats(2)).scores
    assert len(scores) == len(events)
    assert is_ascending(scores, "s1")


def test_keyed_live_points_are_not_buffered(tmp_path):
    values = RepartitionLog(3).route([Event("a", START_TIME_S)], [Event("b", START_TIME_S)])
    assert len(PartitionOwner(tmp_path).process(values).scores) == 2


def test_unkeyed_live_point_waits_only_if_its_predecessor_is_missing(tmp_path):
    log = RepartitionLog(2, is_keyed=False)
    owner = PartitionOwner(tmp_path)
    for step in range(20):
        log.route(*[[], [Event("a", START_TIME_S + step)]][step % 2 :])
    log.send_heartbeats(1)
    owner.process(log.values)
    assert len(owner.process(log.route([Event("a", START_TIME_S + 20)], after_s=0.1)).scores) == 1
    assert owner.process(log.route([Event("a", START_TIME_S + 22)], after_s=0.1)).scores == []
    assert is_ascending(owner.process(log.route([], [Event("a", START_TIME_S + 21)], after_s=0.1)).scores, "a")


def test_source_without_router_stops_blocking_after_timeout(tmp_path):
    log = RepartitionLog(2, is_keyed=False)
    owner = PartitionOwner(tmp_path)
    log.route([Event("a", BACKLOG_TIME_S)], absent=[1])
    log.send_heartbeats(55, absent=[1])
    assert owner.process(log.values).scores == []
    assert len(owner.process(log.send_heartbeats(10, absent=[1])).scores) == 1


def test_router_that_starts_while_no_router_writes_blocks_nothing(tmp_path):
    log = RepartitionLog(2, is_keyed=False)

    def send_heartbeats_of_both_routers(count):
        for _ in range(count):
            log.route(absent=[0], router_id=2, after_s=0.5)
            log.route(absent=[1], router_id=1, after_s=0.5)

    log.route(absent=[1], router_id=1)
    log.wall_time_s += 8
    send_heartbeats_of_both_routers(3)
    log.route([Event("a", BACKLOG_TIME_S)], absent=[1], router_id=1, after_s=0)
    send_heartbeats_of_both_routers(2)
    assert len(PartitionOwner(tmp_path).process(log.values).scores) == 1


@pytest.mark.parametrize(("source_count", "interval_s"), [(1, 60), (1, 10), (12, 60)])
def test_points_delayed_by_10_to_120_seconds_are_scored_once_disorder_is_observed(tmp_path, source_count, interval_s):
    log = RepartitionLog(source_count, is_keyed=source_count == 1)
    point_count = route_delayed_points(log, 10, interval_s, duration_s=100 * interval_s + 1200)
    log.send_heartbeats(32, after_s=10)
    owner = PartitionOwner(tmp_path, detector=SMALL_DETECTOR)
    first_output = owner.process(log.values[:120])
    later_output = owner.process(log.values[120:])
    assert later_output.rejections == []
    assert len(first_output.rejections) < 0.005 * point_count
    assert len(first_output.scores + first_output.rejections + later_output.scores) == point_count


def test_backlog_of_delayed_points_is_scored_whole(tmp_path):
    random = np.random.default_rng(0)
    times_s = BACKLOG_TIME_S + 60 * np.arange(3000)
    events = [Event("a", time_s) for time_s in times_s[np.argsort(times_s + random.uniform(10, 120, 3000))].tolist()]
    log = RepartitionLog()
    for start in range(0, len(events), 100):
        log.route(events[start : start + 100], lagging=[0], after_s=0.1)
    log.send_heartbeats(10, after_s=10)
    output = PartitionOwner(tmp_path, detector=SMALL_DETECTOR).process(log.values)
    assert len(output.scores) == len(events)
    assert is_ascending(output.scores, "a")


def test_reorder_wait_is_independent_of_batches_and_restarts(tmp_path):
    log = RepartitionLog()
    route_delayed_points(log, 5, 30, duration_s=1800)
    expected = PartitionOwner(tmp_path / "reference", detector=SMALL_DETECTOR).process(log.values)
    output = process_with_restarts(tmp_path / "restarted", log.values, 0, detector=SMALL_DETECTOR)
    assert output.index_by_id() == expected.index_by_id()


def test_only_the_stopped_series_is_silent_during_reorder_wait(tmp_path):
    log = RepartitionLog()
    route_delayed_points(log, 8, 10, duration_s=2400, stop_times_s={3: 1500})
    alerts = PartitionOwner(tmp_path, detector=SMALL_DETECTOR).process(log.values[: 2400 // 5]).alerts
    assert [(alert["series"], alert["kind"], alert["status"]) for alert in alerts] == [("s3", "silence", "firing")]


@pytest.mark.parametrize(
    ("late_count", "lateness_s", "expected_wait_s"),
    [(1, 60, 0), (5, 3, 0), (5, 3600, 0), (2, 20, 30), (2, 280, MAX_REORDER_WAIT_MS // 1000)],
    ids=["single_point", "tolerated_jitter", "beyond_bound", "proportional", "bounded"],
)
def test_reorder_wait_follows_lateness(tmp_path, late_count, lateness_s, expected_wait_s):
    log = RepartitionLog()
    route_out_of_order_points(log, late_count, lateness_s)
    assert expected_wait_s <= measure_wait_s(log, PartitionOwner(tmp_path)) <= expected_wait_s + bool(expected_wait_s)


def test_jitter_causes_reorder_wait_if_points_are_aggregated(tmp_path):
    log = RepartitionLog()
    route_out_of_order_points(log, 2, lateness_s=3)
    for time_s in (0, 60, 59, 120):
        log.route([Event("events", BACKLOG_TIME_S + time_s)])
    log.send_heartbeats(6)
    output = PartitionOwner(tmp_path, rules=[{"match": "events", "aggregate": "count"}]).process(log.values)
    assert [score["value"] for score in output.scores if score["series"] == "events"] == [2, 1]


def test_reorder_wait_ends_two_hours_after_disorder(tmp_path):
    log = RepartitionLog()
    route_out_of_order_points(log, 2, lateness_s=20)
    log.send_heartbeats(720, after_s=10)
    assert measure_wait_s(log, PartitionOwner(tmp_path)) == 0


def test_fetch_order_of_sources_causes_no_reorder_wait(tmp_path):
    log = RepartitionLog(2, is_keyed=False)
    for time_s in range(BACKLOG_TIME_S, BACKLOG_TIME_S + 1200, 120):
        log.route([Event("a", time_s + 60)], lagging=[0, 1])
        log.route([], [Event("a", time_s)], lagging=[0, 1])
    log.send_heartbeats(2)
    assert measure_wait_s(log, PartitionOwner(tmp_path)) == 1
