"""Resets, changes of the rules and backfills take effect at their offset, and replay alike."""

from datetime import UTC, datetime, time

import numpy as np
import pytest

from streamrcf.config.detector import Rule
from streamrcf.points import Points, Series
from streamrcf.processing.payloads import EvidenceReport, HistoryCommit, HistoryPoints, ResetCommand, RulesChange
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.processing.stored_rules import decode_rules, encode_rules
from streamrcf.state.serialization import MAX_RECORD_VALUE_BYTES
from tests.support.partitions import (
    SMALL_DETECTOR,
    START_TIME_S,
    Event,
    PartitionOwner,
    RepartitionLog,
    process_with_restarts,
)

INTERVAL_S = 60


def route_steps(log, step_count, offset=0, names="ab"):
    for noise in np.random.default_rng(int(log.wall_time_s)).normal(100 + offset, 1, step_count).tolist():
        log.route([Event(name, log.wall_time_s, noise) for name in names], after_s=INTERVAL_S)


def build_history(point_count, end_s=START_TIME_S, name="a"):
    """Return noise with one spike, one point each INTERVAL_S before `end_s`."""
    values = np.random.default_rng(0).normal(100, 1, point_count)
    values[point_count * 3 // 4] += 50
    times_ms = (end_s + np.arange(-point_count, 0) * INTERVAL_S) * 1000
    return Points([Series(name)], np.zeros(point_count, np.int32), times_ms, values)


def send_backfill(log, points, backfill_id=1):
    log.send_payload(HistoryPoints(backfill_id, points))
    log.send_payload(HistoryCommit(backfill_id, [series.name for series in points.series]))


def process_log(directory, log):
    """Return the output of `log`, which must be the same with restarts, and without memory for any series."""
    output = PartitionOwner(directory / "once", detector=SMALL_DETECTOR).process(log.values)
    replayed = process_with_restarts(directory / "restarted", log.values, seed=3, detector=SMALL_DETECTOR)
    assert replayed.index_by_id() == output.index_by_id()
    return output


def get_last_scores(output):
    return {score["series"]: score for score in output.scores}


def get_firing_series(output):
    return [alert["series"] for alert in output.alerts if alert["status"] == "firing"]


def test_reset_resolves_the_incident_and_restarts_only_matching_series(tmp_path):
    log = RepartitionLog()
    route_steps(log, 300)
    route_steps(log, 1, offset=50)
    log.send_payload(ResetCommand("a"))
    route_steps(log, 1, offset=50)
    output = process_log(tmp_path, log)
    assert [(alert["series"], alert["reason"]) for alert in output.alerts if "reason" in alert] == [("a", "expired")]
    assert {name: score["warming_up"] for name, score in get_last_scores(output).items()} == {"a": True, "b": False}


def test_reset_keeps_the_buffered_points_of_a_series(tmp_path):
    log = RepartitionLog(2, is_keyed=False)
    log.route([Event("a", START_TIME_S - 86_400 + step) for step in range(5)], [], lagging=[1])
    log.send_payload(ResetCommand("*"))
    log.send_heartbeats(3)
    assert len(process_log(tmp_path, log).scores) == 5


def test_rules_apply_from_their_offset(tmp_path):
    log = RepartitionLog()
    route_steps(log, 300)
    route_steps(log, 1, offset=50)
    route_steps(log, 100)
    log.send_payload(RulesChange(encode_rules([Rule(match="a", direction="down")])))
    route_steps(log, 1, offset=500)
    assert sorted(get_firing_series(process_log(tmp_path, log))) == ["a", "b", "b"]


def test_relearning_after_a_rules_change_does_not_depend_on_checkpoints(tmp_path):
    log = RepartitionLog()
    route_steps(log, 1500, names="a")
    log.send_payload(RulesChange(encode_rules([Rule(match="a", seed=5)])))
    route_steps(log, 20, names="a")
    assert not get_last_scores(process_log(tmp_path, log))["a"]["warming_up"]


def test_stored_rules_outlast_the_settings_of_a_new_owner(tmp_path):
    first = PartitionOwner(tmp_path / "first", rules=[{"match": "a", "consecutive": 3}])
    first.write_checkpoint()
    assert (
        PartitionOwner(tmp_path / "second", first.changelog).processor.rule_set.rules == first.processor.rule_set.rules
    )


def test_encoded_rules_keep_their_values_and_which_settings_they_state():
    windows = [
        {"start": time(2), "end": time(3), "days": ["sun"]},
        {"start": datetime(2026, 1, 1, tzinfo=UTC), "end": datetime(2026, 1, 2, tzinfo=UTC)},
        {"start": datetime.fromisoformat("2026-01-01T00:00"), "end": datetime.fromisoformat("2026-01-02T00:00")},
    ]
    rule = Rule(match="a", sensitivity=0.5, interval="5m", maintenance=windows)
    (decoded,) = decode_rules(encode_rules([rule]))
    assert (decoded, decoded.model_fields_set) == (rule, rule.model_fields_set)


@pytest.mark.parametrize("payload", [RulesChange(b'[{"match": ""}]'), EvidenceReport(7, "", 0, 1, 0)])
def test_invalid_payload_is_rejected(tmp_path, payload):
    output = PartitionOwner(tmp_path).process(RepartitionLog().send_payload(payload))
    assert [rejection["cause"] for rejection in output.rejections] == ["wrong_shape"]


@pytest.mark.parametrize("live_step_count", [0, 5])
def test_backfill_ends_the_warm_up_and_publishes_nothing(tmp_path, live_step_count):
    log = RepartitionLog()
    route_steps(log, live_step_count)
    send_backfill(log, build_history(1000))
    route_steps(log, 1, offset=50)
    output = process_log(tmp_path, log)
    assert len(output.scores) == 2 * (live_step_count + 1)
    assert (get_firing_series(output), len(output.alerts), output.rejections) == (["a"], 1, [])


def test_backfill_keeps_the_open_incident_of_a_live_series(tmp_path):
    log = RepartitionLog()
    route_steps(log, 600, names="a")
    route_steps(log, 2, offset=50, names="a")
    send_backfill(log, build_history(2000, end_s=log.wall_time_s))
    route_steps(log, 100, names="a")
    alerts = process_log(tmp_path, log).alerts
    assert [alert["status"] for alert in alerts] == ["firing", "resolved"]
    assert alerts[0]["incident"] == alerts[1]["incident"]


def score_after_backfills(directory, send_history):
    log = RepartitionLog()
    route_steps(log, 50)
    send_history(log)
    route_steps(log, 5)
    return process_log(directory, log).scores[-10:]


def test_repeated_backfill_gives_the_same_scores(tmp_path):
    def send_twice(log):
        send_backfill(log, build_history(1000))
        log.send_payload(HistoryPoints(2, build_history(300)))
        send_backfill(log, build_history(1000), backfill_id=3)

    once = score_after_backfills(tmp_path / "once", lambda log: send_backfill(log, build_history(1000)))
    assert score_after_backfills(tmp_path / "twice", send_twice) == once


@pytest.mark.parametrize(
    "send_history",
    [
        lambda log: log.send_payload(HistoryPoints(1, build_history(1000))),
        lambda log: send_backfill(log, build_history(20, end_s=log.wall_time_s)),
    ],
    ids=["unfinished", "within_the_live_period"],
)
def test_backfill_changes_no_score(tmp_path, send_history):
    expected = score_after_backfills(tmp_path / "without", lambda log: None)
    assert score_after_backfills(tmp_path / "with", send_history) == expected


def test_abandoned_backfill_is_deleted(tmp_path):
    log = RepartitionLog()
    owner = PartitionOwner(tmp_path, detector=SMALL_DETECTOR)
    owner.process(log.send_payload(HistoryPoints(1, build_history(200))))
    assert owner.memory_budget.loaded_series_count == 1
    owner.process(log.send_heartbeats(1500, after_s=15))
    assert owner.memory_budget.loaded_series_count == 0


def test_backfill_respects_the_series_limit(tmp_path):
    log = RepartitionLog()
    route_steps(log, 1, names="b")
    send_backfill(log, build_history(200))
    owner = PartitionOwner(tmp_path, worker={"max_series": 1})
    owner.process(log.values)
    assert (owner.processor.list_series(), owner.memory_budget.loaded_series_count) == (["b"], 1)


def test_large_history_is_split_into_records_that_fit():
    points = build_history(120_000)
    values = RepartitionLog().send_payload(HistoryPoints(1, points))
    assert max(map(len, values)) <= MAX_RECORD_VALUE_BYTES
    parts = [RepartitionRecord.deserialize(value).payload.points for value in values]
    np.testing.assert_array_equal(Points.concatenate(parts).time_ms, points.time_ms)
