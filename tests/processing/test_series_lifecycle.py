import numpy as np
import pytest

from streamrcf.processing import running_clock
from streamrcf.state import keys
from tests.support.partitions import (
    BACKLOG_TIME_S,
    SMALL_DETECTOR,
    Event,
    PartitionOwner,
    RepartitionLog,
    process_with_restarts,
)

HOUR_S = 3600
DAY_S = 24 * HOUR_S


@pytest.fixture
def long_clock_steps(monkeypatch):
    """Let one record advance running time by hours, so that a test needs no heartbeat for every few seconds."""
    monkeypatch.setattr(running_clock, "_MAX_STEP_MS", DAY_S * 1000)


def build_flood(log, name_count=20):
    return [Event(f"flood{len(log.values)}-{index}", log.wall_time_s) for index in range(name_count)]


def route_series_with_open_incident(log):
    values = [*np.random.default_rng(0).normal(100, 1, 400).tolist(), 200]
    return log.route([Event("a", BACKLOG_TIME_S + 60 * step, value) for step, value in enumerate(values)])


def route_pod_churn(log, live_count, day_count):
    """Route an hourly point for each of `live_count` series that last from 10 minutes to 2 days."""
    random = np.random.default_rng(0)
    end_times_s = {}
    for hour in range(24 * day_count):
        end_times_s = {name: end_s for name, end_s in end_times_s.items() if end_s > log.wall_time_s}
        for index in range(live_count - len(end_times_s)):
            end_times_s[f"pod{hour}-{index}"] = log.wall_time_s + 600 * (2 * DAY_S / 600) ** random.random()
        log.route([Event(name, log.wall_time_s) for name in end_times_s], after_s=HOUR_S)


def test_flood_of_names_is_rejected_and_known_series_continue(tmp_path):
    log = RepartitionLog()
    log.route([Event("known", BACKLOG_TIME_S)])
    log.route([*build_flood(log, 50), Event("known", BACKLOG_TIME_S + 60)])
    output = PartitionOwner(tmp_path, worker={"max_series": 10}).process(log.values)
    assert [score["series"] for score in output.scores].count("known") == 2
    assert [rejection["cause"] for rejection in output.rejections] == ["too_many_series"] * 41


def test_expiry_resolves_incident_and_deletes_history(tmp_path):
    log = RepartitionLog()
    owner = PartitionOwner(tmp_path, worker={"expire_after": 10})
    assert owner.process(route_series_with_open_incident(log)).alerts[-1]["status"] == "firing"
    owner.write_checkpoint()
    assert [alert["reason"] for alert in owner.process(log.send_heartbeats(20)).alerts] == ["expired"]
    owner.write_checkpoint()
    assert not owner.database.scan_prefix(keys.SERIES_PREFIX)
    assert owner.process(log.route([Event("a", BACKLOG_TIME_S)])).scores[0]["warming_up"]


@pytest.mark.parametrize("budget_bytes", [0, 2**40])
def test_series_is_scored_before_it_expires_in_same_batch(tmp_path, monkeypatch, budget_bytes):
    monkeypatch.setattr("streamrcf.processing.memory_budget.MIN_MODEL_BYTES", 1)
    log = RepartitionLog()
    route_series_with_open_incident(log)
    log.send_heartbeats(20)
    log.route([Event("a", BACKLOG_TIME_S)])
    output = PartitionOwner(tmp_path, budget_bytes=budget_bytes, worker={"expire_after": 10}).process(log.values)
    assert [alert.get("reason") for alert in output.alerts] == [None, "expired"]
    assert len(output.scores) == 402


@pytest.mark.usefixtures("long_clock_steps")
def test_pod_churn_rejects_no_live_series(tmp_path):
    log = RepartitionLog()
    route_pod_churn(log, live_count=100, day_count=12)
    owner = PartitionOwner(tmp_path, detector=SMALL_DETECTOR, worker={"max_series": 1000})
    output = owner.process(log.values)
    assert len({score["series"] for score in output.scores}) > 2500
    assert output.rejections == []
    assert owner.memory_budget.series_count <= 1000


@pytest.mark.usefixtures("long_clock_steps")
def test_replacement_is_independent_of_batches_and_restarts(tmp_path):
    log = RepartitionLog()
    route_pod_churn(log, live_count=10, day_count=4)
    settings = {"detector": SMALL_DETECTOR, "worker": {"max_series": 20}}
    expected = PartitionOwner(tmp_path / "reference", **settings).process(log.values)
    output = process_with_restarts(tmp_path / "restarted", log.values, 0, **settings)
    assert expected.rejections
    assert output.index_by_id() == expected.index_by_id()


@pytest.mark.usefixtures("long_clock_steps")
def test_replacement_takes_longest_idle_series_and_resolves_its_incident(tmp_path):
    log = RepartitionLog()
    log.route([Event("b", log.wall_time_s)])
    route_series_with_open_incident(log)
    log.route([Event("b", log.wall_time_s)], after_s=60)
    log.route(build_flood(log, 1), after_s=7 * HOUR_S)
    output = PartitionOwner(tmp_path, worker={"max_series": 2}).process(log.values)
    assert (output.alerts[-1]["series"], output.alerts[-1]["reason"]) == ("a", "expired")
    assert output.rejections == []


@pytest.mark.usefixtures("long_clock_steps")
def test_flood_replaces_no_active_series(tmp_path):
    log = RepartitionLog()
    start_s = log.wall_time_s
    # The history of `daily` arrives at once, and `batched` has a minutely interval but arrives daily.
    log.route([Event("daily", start_s - day * DAY_S) for day in range(20, 0, -1)])
    for hour in range(24 * 5):
        events = [Event("hourly", log.wall_time_s)]
        if hour % 24 == 23:
            events.append(Event("daily", log.wall_time_s))
        if hour % 24 == 0:
            events += [Event("batched", log.wall_time_s - 60 * minute) for minute in range(1440, 0, -1)]
        # The flood starts when `batched` has shown its arrival gap, and fills the registry at once.
        log.route([*events, *(build_flood(log) if hour > 24 else ())], after_s=HOUR_S)
    owner = PartitionOwner(tmp_path, detector=SMALL_DETECTOR, worker={"max_series": 10})
    output = owner.process(log.values)
    assert output.rejections
    assert all(rejection["series"].startswith("flood") for rejection in output.rejections)
    unlimited = PartitionOwner(tmp_path / "unlimited", detector=SMALL_DETECTOR).process(log.values)
    for name in ("hourly", "daily", "batched"):
        expected_scores = [score for score in unlimited.scores if score["series"] == name]
        assert [score for score in output.scores if score["series"] == name] == expected_scores


@pytest.mark.usefixtures("long_clock_steps")
def test_flood_does_not_replace_slow_series_after_its_backfill(tmp_path):
    log = RepartitionLog()
    log.route([Event("daily", log.wall_time_s - day * DAY_S) for day in range(20, 0, -1)])
    for _ in range(23):
        log.route(build_flood(log), after_s=HOUR_S)
    log.route([Event("daily", log.wall_time_s)])
    output = PartitionOwner(tmp_path, detector=SMALL_DETECTOR, worker={"max_series": 5}).process(log.values)
    assert [score["series"] for score in output.scores].count("daily") == 21


# A bucket is in the state only if an earlier release scored it.
@pytest.mark.parametrize("ended_name", ['load{pod="failed"}', 'failed_bucket{le="1"}'])
def test_incident_of_a_series_without_silence_alerts_expires_after_an_hour(tmp_path, ended_name):
    names = [ended_name, 'load{pod="healthy"}', 'load{host="failed"}']
    log = RepartitionLog()
    for step in range(301):
        values = [100 + step * 7 % 5 + 500 * (step == 300 and "failed" in name) for name in names]
        log.route([Event(name, log.wall_time_s, value) for name, value in zip(names, values, strict=True)], after_s=10)
    log.send_heartbeats(250, after_s=15)
    owner = PartitionOwner(tmp_path)
    alerts = owner.process(log.values).alerts
    assert [alert["series"] for alert in alerts if alert.get("reason") == "expired"] == names[:1]
    assert owner.processor.list_series() == names[1:]
