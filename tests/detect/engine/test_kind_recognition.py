"""Counters and gauges that are recognized from their behavior."""

import pickle

import numpy as np
import pytest

from streamrcf import Detector
from streamrcf.detect.engine.kind_recognition import MIN_INCREASE_COUNT
from streamrcf.points import MetricKind, Points
from tests.support.detector_streams import (
    ChangeStore,
    CollectedOutput,
    get_firing_minutes,
    make_points,
    make_times,
    split_points,
)


def build_points(values, name="series", kind=MetricKind.GAUGE):
    return make_points(make_times(len(values)), values, kind, name=name)


def score_values(values, name="series", declared_kind=MetricKind.GAUGE, **settings):
    return Detector(**settings).process(build_points(values, name, declared_kind))


def make_increases(count=1500):
    return np.random.default_rng(0).poisson(600, count).astype(float)


def make_sawtooth(count, period):
    return 300 + np.arange(count) % period * 600 / period + np.random.default_rng(0).uniform(0, 1, count)


@pytest.mark.parametrize("name", ["node_netstat_Tcp_InSegs", "redis.used_cpu_sys", "docker_container_cpu.usage_total"])
def test_unmarked_counter_is_scored_as_its_rate(name):
    increases = make_increases()
    result = score_values(1e9 + np.cumsum(increases), name)
    first_rate_index = MIN_INCREASE_COUNT + 1
    assert result.scores.value[first_rate_index:] == pytest.approx(increases[first_rate_index:] / 60)
    assert not result.alerts


@pytest.mark.parametrize("factor", [0, 5])
def test_outage_and_surge_of_unmarked_counter_alert_and_restarts_do_not(factor):
    increases = make_increases()
    increases[1200:1230] *= factor
    totals = np.cumsum(increases)
    for restart_index in (100, 600, 610, 900):
        totals[restart_index:] -= totals[restart_index] - 200
    result = score_values(totals)
    assert get_firing_minutes(result)[0] == 1200
    assert "The rate of series is" in result.alerts[0]["summary"]


def test_counter_with_rare_increases_is_recognized():
    totals = np.cumsum(np.random.default_rng(0).poisson(0.1, 600))
    assert score_values(totals).scores.value[400:] == pytest.approx(np.diff(totals)[399:] / 60)


@pytest.mark.parametrize("name", ["series", "disk.used"])
@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_steadily_growing_gauge_alerts_only_on_its_excursion(name, factor):
    values = 1e4 + np.cumsum(make_increases())
    values[1200:1210] *= factor
    firing_minutes = get_firing_minutes(score_values(values, name))
    assert firing_minutes[0] == 1200
    assert firing_minutes[-1] <= 1210


@pytest.mark.parametrize(("name", "settings"), [('disk.used{path="/"}', {}), ("series", {"kind": "gauge"})])
def test_name_or_setting_keeps_growing_series_a_gauge(name, settings):
    values = np.cumsum(make_increases(300))
    assert score_values(values, name, **settings).scores.value.tolist() == values.tolist()


@pytest.mark.parametrize("period", [60, 400])
def test_sawtooth_is_a_gauge_from_its_second_decrease(period):
    values = make_sawtooth(2000, period)
    assert score_values(values).scores.value[2 * period :].tolist() == values[2 * period :].tolist()


def test_rising_phase_of_a_cycle_is_no_counter():
    values = 100 + 50 * np.cos(np.arange(3000) * 2 * np.pi / 1440)
    assert score_values(values).scores.value.tolist() == values.tolist()


def test_gauge_that_turns_into_a_counter_is_recognized_late():
    values = np.r_[np.random.default_rng(0).normal(100, 1, 100), np.cumsum(make_increases(500))]
    scores = score_values(values).scores
    assert scores.value[:300].tolist() == values[:300].tolist()
    assert scores.value[450:] == pytest.approx(np.diff(values)[449:] / 60)


@pytest.mark.parametrize("deviation", [0, 2])
@pytest.mark.parametrize("low_value", [0, 5])
def test_fall_of_gauge_named_count_alerts(deviation, low_value):
    values = np.random.default_rng(0).normal(50, deviation, 800).round()
    values[700:] = low_value
    result = score_values(values, "ready_replica_count", MetricKind.COUNTER)
    assert get_firing_minutes(result)[0] == 700
    assert len({alert["incident"] for alert in result.alerts}) == 1
    assert not result.scores.warming_up[400:].any()


def test_gauge_named_count_near_zero_is_recognized():
    values = np.random.default_rng(0).integers(0, 3, 400)
    assert score_values(values, "busy_count", MetricKind.COUNTER).scores.value[200:].tolist() == values[200:].tolist()


@pytest.mark.parametrize(("name", "share_after_reset"), [("requests_count", 0.001), ("requests_total", 0.5)])
def test_declared_counter_stays_one_across_resets(name, share_after_reset):
    increases = make_increases()
    totals = np.cumsum(increases)
    for reset_index in range(300, 1400, 50):
        totals[reset_index:] -= (1 - share_after_reset) * totals[reset_index]
    result = score_values(totals, name, MetricKind.COUNTER)
    assert result.scores.value[1400:] == pytest.approx(increases[1400:] / 60)
    assert not result.alerts


@pytest.mark.parametrize("seed", range(4))
def test_output_is_independent_of_batches_evictions_and_pickles(seed):
    rng = np.random.default_rng(seed)
    count = 900
    batches = [
        build_points(np.cumsum(make_increases(count)) % 200_000, "unmarked"),
        build_points(make_sawtooth(count, 350), "sawtooth"),
        build_points(np.r_[rng.normal(100, 1, 150), np.cumsum(make_increases(count - 150))], "late"),
        build_points(np.r_[np.full(400, 50), rng.integers(45, 55, count - 400)], "a_count", MetricKind.COUNTER),
        make_points(np.cumsum(rng.exponential(2, count)), np.ones(count), MetricKind.DELTA, name="events"),
    ]
    points = Points.concatenate(batches).take(np.tile(np.arange(count), len(batches)).argsort(kind="stable"))
    expected = CollectedOutput().add_result(Detector().process(points))
    detector = Detector(journal=True)
    store = ChangeStore()
    actual = CollectedOutput()
    for first_row, batch in split_points(points, rng, 60):
        actual.add_result(detector.process(batch), first_row)
        if rng.random() < 0.1:
            detector = pickle.loads(pickle.dumps(detector))
        for name in [name for name in detector if rng.random() < 0.4]:
            store.save_changes(detector.evict(name))
            assert not store.load_series(detector, name)
    actual.assert_equals(expected)
