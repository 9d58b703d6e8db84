"""The behavior of the whole model on faults and on series of several shapes, with default settings."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks import lifecycle, shapes
from streamrcf import Detector
from tests.support.detector_streams import (
    START_SECONDS,
    ChangeStore,
    get_firing_minutes,
    get_minute,
    make_noise,
    make_points,
    make_times,
    run_detector,
)

DAY = 1440


def get_firing_levels(result):
    return [alert["level"] for alert in result.alerts if alert["status"] == "firing"]


def make_office_traffic(times, utc_offset_s=0, is_closed=False):
    local_times = times + utc_offset_s
    is_workday = (local_times - START_SECONDS) // 86_400 % 7 < 5
    is_open = (
        is_workday & (local_times % 86_400 >= 9 * 3600) & (local_times % 86_400 < 17 * 3600) & ~np.bool_(is_closed)
    )
    return make_noise(len(times)) + 100 * is_open


@pytest.mark.parametrize("interval_s", [60, 300])
@pytest.mark.parametrize("signal", lifecycle.SIGNALS)
def test_incident_lasts_as_long_as_fault(signal, interval_s):
    series = lifecycle.train_synthetic_series(signal, interval_s, seed=0)
    assert [scenario for scenario in map(series.grade_fault, lifecycle.FAULTS) if scenario.failure] == []


def test_end_of_frozen_value_does_not_alert_in_dense_series():
    frozen = next(fault for fault in lifecycle.FAULTS if fault.name == "frozen")
    assert lifecycle.train_synthetic_series("connections", 10, seed=0).grade_fault(frozen).failure == ""


@pytest.mark.parametrize("signal", lifecycle.SIGNALS)
def test_normal_range_follows_level(signal):
    grade = lifecycle.grade_range(lifecycle.train_synthetic_series(signal, 60, seed=0), signal)
    assert grade.coverage >= 0.995
    assert grade.width <= 2
    assert grade.negative_share == 0


@pytest.mark.parametrize("create_shape", [f for f in shapes.SHAPE_FACTORIES if f is not shapes.create_sawtooth_heap])
def test_fault_in_shape_alerts_and_shape_does_not(create_shape):
    assert shapes.find_shape_failure(create_shape(np.random.default_rng(0))) == ""


@pytest.mark.parametrize("interval_s", [1, 10, 3600])
def test_outage_is_one_high_incident_at_any_interval(interval_s):
    times = START_SECONDS + interval_s * np.arange(3000 + 4 * 3600 // interval_s + 10)
    start_s = times[3000]
    values = np.random.default_rng(0).poisson(1000, len(times)) * ((times < start_s) | (times >= start_s + 3 * 3600))
    alerts = run_detector(values, times=times).alerts
    firing, resolved = (alert for alert in alerts if START_SECONDS + 60 * get_minute(alert) >= start_s)
    assert (firing["level"], firing["kind"], resolved["reason"]) == ("high", "dip", "recovered")
    duration_s = datetime.fromisoformat(resolved["timestamp"]).timestamp() - start_s
    assert 3 * 3600 <= duration_s <= 3 * 3600 + max(900, 6 * interval_s)


def test_expected_value_does_not_follow_fault():
    values = make_noise(3300)
    values[3000:3200] /= 2
    scores = run_detector(values).scores
    assert scores.expected[3000:] == pytest.approx(100, abs=4)
    assert scores.anomalous[3000:3200].all()


def test_recovery_after_new_normal_does_not_alert():
    values = make_noise(7 * DAY)
    values[3 * DAY : 3 * DAY + 1800] = 0
    result = run_detector(values)
    assert get_firing_minutes(result) == [3 * DAY]
    assert result.scores.expected[3 * DAY + 1810 :] == pytest.approx(100, abs=5)


def test_outage_alerts_again_next_day_and_is_not_expected_after():
    values = make_noise(13 * DAY) + 20 * np.sin(2 * np.pi * np.arange(13 * DAY) / DAY)
    for day in 9, 10:
        values[day * DAY + 600 :][:180] = 0
    assert get_firing_minutes(run_detector(values)) == [9 * DAY + 600, 10 * DAY + 600]


def test_new_jump_in_open_incident_fires_again():
    values = make_noise(3400)
    values[3000:3300] += 20
    values[3150:3300] += 30
    result = run_detector(values)
    assert get_firing_minutes(result) == [3000, 3150]
    assert len({alert["incident"] for alert in result.alerts}) == 1


def test_lasting_fault_reaches_higher_level():
    values = make_noise(3200)
    values[3000:] /= 2
    assert get_firing_levels(run_detector(values)) == ["medium", "high"]


@pytest.mark.parametrize(("before", "after"), [(7, 8), (11, 12), (0, 0.07)])
def test_small_step_of_constant_series_is_at_most_low(before, after):
    assert set(get_firing_levels(run_detector([before] * 3000 + [after] * 200))) <= {"low"}


def test_range_respects_bounds_of_percentage():
    scores = run_detector(np.minimum(make_noise() - 2, 100)).scores
    assert scores.upper[200:].max() == 100


@pytest.mark.parametrize("shingle", [0, 4, 8, 64])
def test_dip_inside_daily_range_alerts_with_any_shingle(shingle):
    values = make_noise(5 * DAY) + 50 * np.sin(2 * np.pi * np.arange(5 * DAY) / DAY)
    values[4 * DAY + 360 :][:3] -= 25
    assert 4 * DAY + 360 in get_firing_minutes(run_detector(values, shingle=shingle))


@pytest.mark.parametrize("period", [47, 420])
def test_period_other_than_day_is_forecast(period):
    truth = 100 + 40 * np.sin(2 * np.pi * np.arange(8 * DAY) / period)
    values = truth + make_noise(8 * DAY) - 100
    values[7 * DAY :][:3] -= 20
    result = run_detector(values)
    assert np.abs(result.scores.expected - truth)[6 * DAY : 7 * DAY].mean() < 1
    assert [minute for minute in get_firing_minutes(result) if minute > 3 * DAY] == [7 * DAY]


def test_nightly_job_does_not_blind_rest_of_day():
    values = make_noise(12 * DAY)
    for day in range(12):
        values[day * DAY + 120 :][:20] += 1000
    values[11 * DAY + 840] += 20
    assert [minute for minute in get_firing_minutes(run_detector(values)) if minute > 4 * DAY] == [11 * DAY + 840]


@pytest.mark.parametrize(("holidays", "is_alert_expected"), [(None, True), ("DE", False), ("de-by", False)])
def test_holiday_can_look_like_weekend(holidays, is_alert_expected):
    times = make_times(64 * DAY)[::10]
    labor_day_s = datetime(2026, 5, 1, tzinfo=UTC).timestamp()
    values = make_office_traffic(times, is_closed=(times >= labor_day_s) & (times < labor_day_s + 86_400))
    minutes = get_firing_minutes(run_detector(values, times=times, holidays=holidays))
    assert any(minute > 28 * DAY for minute in minutes) == is_alert_expected


def test_outage_on_holiday_alerts():
    times = make_times(61 * DAY)[::10]
    values = make_office_traffic(times)
    values[-60:] = 0
    assert get_firing_minutes(run_detector(values, times=times, holidays="DE"))[-1] == 61 * DAY - 600


@pytest.mark.parametrize("holidays", ["XX", "DE-XX", "Germany", "country_holidays"])
def test_unknown_holiday_region_is_refused(holidays):
    with pytest.raises(ValidationError, match="holidays"):
        Detector(holidays=holidays)


@pytest.mark.parametrize("shape", ["office", "wave"])
@pytest.mark.parametrize(("first_day", "change_s", "shift_s"), [(0, 1_774_746_000, 3600), (210, 1_792_890_000, -3600)])
def test_clock_change_without_time_zone_is_at_most_one_low_alert(shape, first_day, change_s, shift_s):
    times = make_times(45 * DAY, first_day * DAY)[::5]
    offsets_s = shift_s * (times >= change_s)
    wave = make_noise(len(times)) + 50 * np.sin(2 * np.pi * (times + offsets_s) / 86_400)
    result = run_detector(make_office_traffic(times, offsets_s) if shape == "office" else wave, times=times)
    alerts = [alert for alert in result.alerts if get_minute(alert) > (first_day + 21) * DAY]
    assert [alert["level"] for alert in alerts if alert["status"] == "firing"] in ([], ["low"])


def test_scores_show_warm_up_progress():
    scores = run_detector(make_noise(102)).scores
    assert [scores[row].get("warm_up_progress") for row in (0, 7, 99, 100)] == [0, 0.07, 0.99, None]
    assert scores.warm_up_progress[100] == 1


def test_alert_score_is_largest_component():
    values = make_noise()
    values[2500:2510] = 0
    scores = run_detector(values).scores
    assert np.array_equal(scores.components.max(axis=1), scores.alert_score)
    assert scores.components[2502, scores.component_names.index("outage")] > 1
    assert scores.deviation[2500] < -10


def process_spike(detector, standard_error, first=0, end=3000):
    values = make_noise()
    values[[2000, 2900]] = 130
    standard_errors = np.where(np.arange(3000) == 2000, standard_error, 0)
    points = replace(make_points(make_times(3000), values), standard_errors=standard_errors)
    return detector.process(points.take(np.arange(first, end)))


def test_point_with_large_standard_error_is_weak_evidence():
    assert get_firing_minutes(process_spike(Detector(), 0.5)) == [2000, 2900]
    assert get_firing_minutes(process_spike(Detector(), 20)) == [2900]


def test_standard_error_is_stored():
    detector = Detector(journal=True)
    store = ChangeStore()
    process_spike(detector, 20, end=2001)
    store.save_changes(*detector.drain())
    restored = Detector()
    restored.load("series", store.snapshots["series"], store.chunks["series"].values())
    assert process_spike(restored, 20, 2001).scores.encode() == process_spike(detector, 20, 2001).scores.encode()


@pytest.mark.parametrize("standard_error", [-1, np.nan])
def test_invalid_standard_error_counts_as_none(standard_error):
    assert process_spike(Detector(), standard_error).scores.encode() == process_spike(Detector(), 0).scores.encode()


@pytest.mark.parametrize("seed", range(6))
def test_output_is_finite_and_ordered_for_any_magnitudes(seed):
    rng = np.random.default_rng(seed)
    magnitudes = np.repeat(rng.choice([0, 1e-300, 1e-30, 1, 1e20, 1e60, 1e307], 12), 400)
    values = magnitudes * rng.uniform(-1 if seed % 2 else 0, 1, len(magnitudes))
    times = START_SECONDS + np.cumsum(rng.choice([0, 1, 600, 3600, 1e6], len(values), p=[0.1, 0.2, 0.5, 0.198, 0.002]))
    scores = run_detector(values, times=times).scores
    assert ((scores.lower <= scores.expected) & (scores.expected <= scores.upper)).all()
    assert np.isfinite(scores.components).all()
    assert np.isfinite(scores.deviation).all()
    for line in scores.encode():
        assert None not in json.loads(line).values()
