"""Order, bad points, counters and aggregation."""

from dataclasses import replace

import numpy as np
import pytest

from streamrcf import Detector
from streamrcf.detect.engine.preprocessing import MAX_EMPTY_INTERVALS
from streamrcf.points import MAX_COLUMNS, MetricKind, Points, Series
from tests.support.detector_streams import (
    START_SECONDS,
    get_firing_minutes,
    make_noise,
    make_points,
    make_times,
    run_detector,
)


def get_rejection_causes(result):
    return [(rejected.row, rejected.cause) for rejected in result.rejected]


def get_times_and_values(result):
    """(second, value) of each score."""
    return list(zip((result.scores.time_ms / 1000).tolist(), result.scores.value.tolist(), strict=True))


def test_points_with_equal_times_are_scored_separately():
    result = Detector().update([1, 2, 3, 4, 5, 6], [60, 120, 240, 180, 240, 300])
    assert get_times_and_values(result) == [(60, 1), (120, 2), (240, 3), (180, 4), (240, 5), (300, 6)]
    assert len({score["id"] for score in result.scores}) == 6


def test_duplicate_points_are_late():
    result = Detector().update(np.ones(30), np.r_[make_times(20), make_times(9, 10), make_times(1, 20)])
    assert get_rejection_causes(result) == [(row, "late") for row in range(20, 29)]


def test_producers_that_are_slightly_out_of_order_are_all_scored():
    times = START_SECONDS + np.arange(1000) / 10 + np.random.default_rng(0).integers(0, 4, 1000)
    result = Detector().update(make_noise(1000), times)
    assert len({score["id"] for score in result.scores}) == 1000


@pytest.mark.parametrize("kind", [MetricKind.GAUGE, MetricKind.COUNTER])
@pytest.mark.parametrize(("count", "ahead"), [(1, 50 * 60), (5, 50 * 60), (1, 73 * 365 * 86_400)])
def test_scoring_continues_after_clock_was_ahead(kind, count, ahead):
    values = make_noise()
    times = make_times(3000)
    values[2020] = 500
    times[2000 : 2000 + count] = times[2000 : 2000 + count] + ahead
    result = Detector().process(make_points(times, np.cumsum(values) if kind == MetricKind.COUNTER else values, kind))
    assert len({score["id"] for score in result.scores}) == 3000
    assert result.scores.anomalous[2020]


def test_lateness_is_per_series():
    assert not Detector().update([1, 2], [START_SECONDS, 0], ["now", "backfill"]).rejected


@pytest.mark.parametrize(
    ("invalid_value", "cause"),
    [
        (float("nan"), "value_not_finite"),
        (float("-inf"), "value_not_finite"),
        (10**400, "value_not_finite"),
        ({"a": 1.0, "b": float("inf")}, "value_not_finite"),
        (True, "value_not_number"),
        ("abc", "value_not_number"),
        (None, "missing_value"),
        ({}, "missing_value"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_value_does_not_change_model(invalid_value, cause):
    values = make_noise(300).tolist()
    times = make_times(300).tolist()
    result = Detector().update([*values[:200], invalid_value, *values[200:]], [*times[:200], times[-1], *times[200:]])
    assert get_rejection_causes(result) == [(200, cause)]
    assert result.scores.encode() == run_detector(values).scores.encode()


def test_invalid_point_creates_no_series():
    detector = Detector()
    assert get_rejection_causes(detector.process(make_points([0, 1e13], [np.nan, 1.0]))) == [
        (0, "value_not_finite"),
        (1, "time_out_of_range"),
    ]
    assert (list(detector), detector.nbytes) == ([], 0)


@pytest.mark.parametrize("step", [1, 1800, 86_400])
def test_warm_up_advances_on_points_whatever_their_interval(step):
    values = make_noise(400)
    values[350] = 130
    result = run_detector(values, times=START_SECONDS + step * np.arange(400))
    assert result.scores.warming_up[0]
    assert not result.scores.warming_up[200:].any()
    assert result.scores.anomalous[350]


def test_scoring_resumes_after_21_silent_hours():
    values = make_noise()
    values[2100] = 120
    assert get_firing_minutes(
        run_detector(values, times=np.r_[make_times(2000), make_times(1000, 2000 + 21 * 60)])
    ) == [2100 + 21 * 60]


def test_counter_is_scored_as_its_rate_and_reset_is_no_anomaly():
    increases = 60 * make_noise()
    increases[2500] *= 10
    totals = np.cumsum(increases)
    totals[1500:] -= totals[1500]
    result = Detector().process(make_points(make_times(3000), totals, MetricKind.COUNTER))
    assert get_firing_minutes(result) == [2500]
    assert len(result.scores) == 3000
    assert result.scores.value[1501:] == pytest.approx(increases[1501:] / 60)
    assert result.scores.warming_up[1499:1502].tolist() == [False, True, False]
    assert "The rate of series is 991/s" in result.alerts[0]["summary"]


def test_kind_setting_overrides_declared_kind():
    readings = [0, 10, 20], [5, 25, 65]
    assert get_times_and_values(Detector(kind="counter").process(make_points(*readings)))[1:] == [(10, 2), (20, 4)]
    assert get_times_and_values(Detector(kind="gauge").process(make_points(*readings, MetricKind.COUNTER)))[1:] == [
        (10, 25),
        (20, 65),
    ]


def test_delta_at_repeated_time_counts_towards_next_rate():
    result = Detector().process(make_points([0, 10, 10, 20], [7, 30, 5, 15], MetricKind.DELTA))
    assert get_times_and_values(result)[1:] == [(10, 3), (20, 2)]


def add_start_times(points, start_seconds):
    return replace(points, start_ms=np.array(start_seconds, np.int64) * 1000)


def test_delta_is_divided_by_its_own_duration():
    points = add_start_times(make_points([120, 3780], [30, 100], MetricKind.DELTA), [60, 3720])
    assert get_times_and_values(Detector().process(points)) == [(120, 0.5), (3780, 100 / 60)]


def test_new_start_time_is_a_reset_even_if_the_counter_has_grown():
    points = add_start_times(make_points([10, 20, 30, 40], [5, 25, 40, 70], MetricKind.COUNTER), [1, 1, 22, 22])
    assert get_times_and_values(Detector(aggregate="sum", interval=10).process(points))[1:] == [(20, 20), (30, 40)]
    assert [Detector().process(points).scores.value[index] for index in (1, 3)] == [2, 3]
    assert Detector().process(points).scores.value[2] != 1.5


@pytest.mark.parametrize(("events_per_second", "minute_count"), [(5, 90), (0.1, 600)])
def test_increments_of_single_events_are_summed(events_per_second, minute_count):
    rng = np.random.default_rng(0)
    gaps = rng.exponential(1 / events_per_second, round(events_per_second * 60 * minute_count))
    seconds = np.cumsum(np.r_[gaps, gaps[:600] / 10])
    result = Detector().process(make_points(START_SECONDS + seconds, np.ones(len(seconds)), MetricKind.DELTA))
    surge_minute = gaps.sum() // 60
    assert np.median(result.scores.value) == pytest.approx(events_per_second, rel=0.1)
    assert surge_minute <= get_firing_minutes(result)[0] <= surge_minute + 3


def test_each_column_of_counter_has_its_own_last_reading():
    values = [[0, 0], [10, np.nan], [np.nan, 100]]
    result = Detector().process(make_points([0, 10, 20], values, MetricKind.COUNTER, ("a", "b")))
    assert [(score["column"], score["value"]) for score in result.scores][1:] == [("a", 1), ("b", 5)]


@pytest.mark.parametrize(
    ("aggregate", "aggregates"),
    [
        ("count", [3, 0, 1]),
        ("sum", [12, 0, -5]),
        ("mean", [4, None, -5]),
        ("min", [1, None, -5]),
        ("max", [9, None, -5]),
    ],
)
def test_finished_intervals_are_scored(aggregate, aggregates):
    result = Detector(aggregate=aggregate).update([2, 9, 1, -5, 8, 1000], [61, 119, 70, 180, 100, 240])
    assert get_rejection_causes(result) == [(4, "late")]
    assert get_times_and_values(result) == [
        (index, aggregate_value)
        for index, aggregate_value in zip([60, 120, 180], aggregates, strict=True)
        if aggregate_value is not None
    ]


def test_sum_of_counter_is_its_increase_across_resets():
    points = make_points([0, 30, 60, 70, 90, 120], [100, 110, 130, 4, 10, 0], MetricKind.COUNTER)
    assert get_times_and_values(Detector(aggregate="sum").process(points)) == [(0, 10), (60, 30)]


def test_gap_in_counted_events_alerts():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 600 * 60, 60_000))
    times = START_SECONDS + times[(times < 500 * 60) | (times >= 503 * 60)]
    assert get_firing_minutes(Detector(aggregate="count").update(np.ones(len(times)), times)) == [500]


def test_empty_intervals_of_gap_are_bounded():
    detector = Detector(aggregate="count", interval=0.001)
    assert len(detector.update([1, 1], [0, START_SECONDS]).scores) == 1 + MAX_EMPTY_INTERVALS
    assert get_times_and_values(detector.update(1, START_SECONDS + 0.001)) == [(START_SECONDS, 1)]


@pytest.mark.parametrize(
    "settings", [{}, {"kind": "counter"}, {"aggregate": "sum"}, {"aggregate": "mean"}, {"shingle": 4}]
)
@pytest.mark.parametrize("width", [1, 3])
def test_extreme_values_give_finite_output(settings, width):
    rng = np.random.default_rng(1)
    values = rng.normal(100, 1, (3000, width))
    extreme = rng.random(values.shape) < np.linspace(0, 1, 3000)[:, None] ** 8
    values[extreme] = rng.choice([1.79e308, -1.79e308, 5e-324, 0, 1e154, -1e39], extreme.sum())
    result = Detector(interval=0.002, **settings).update(values.squeeze(), START_SECONDS + np.arange(3000) / 1000)
    for record in [*result.scores, *result.alerts]:
        assert np.isfinite(
            [record[name] for name in ("value", "expected", "lower", "upper", "score", "severity")]
        ).all()
        assert record["lower"] <= record["expected"] <= record["upper"]
        assert 0 <= record["severity"] <= 1


def test_widest_series_is_scored_and_wider_one_is_rejected():
    detector = Detector()
    values = np.random.default_rng(0).normal(100, 1, (400, MAX_COLUMNS))
    values[:, 7] = 1.0
    values[::3, 9] = np.nan
    values[390, 500] = 1000
    result = detector.update(values, make_times(400))
    assert [alert["column"] for alert in result.alerts if alert["timestamp"].endswith("06:30:00.000Z")] == ["500"]
    result = detector.update([{"one more": 1}, {"3": 100}], make_times(2, 400))
    assert (get_rejection_causes(result), len(result.scores)) == ([(0, "too_many_columns")], 1)


def test_added_column_alerts_only_on_its_anomaly():
    old = make_noise(1500, 1)
    new = make_noise(1500, 2) * 1e6
    new[1400] *= 2
    values = [{"old": old[index]} if index < 700 else {"new": new[index], "old": old[index]} for index in range(1500)]
    result = run_detector(values)
    assert get_firing_minutes(result) == [1400]
    assert result.alerts[0]["columns"] == ["new"]


@pytest.mark.parametrize(
    ("index", "times", "values"), [([1], [0], [1]), ([-1], [0], [1]), ([0], [], [1]), ([0], [0], [])]
)
def test_inconsistent_point_arrays_are_refused(index, times, values):
    with pytest.raises(ValueError, match="series"):
        Detector().process(Points([Series("a")], np.array(index), np.array(times), np.array(values)))
