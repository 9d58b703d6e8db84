"""What a user may expect of the default settings. Unless a test says otherwise, there is one point a minute."""

import json

import numpy as np
import pytest

from streamrcf import Detector
from tests.support.detector_streams import (
    START_SECONDS,
    get_firing_minutes,
    get_minute,
    make_noise,
    make_times,
    run_detector,
)

DAY = 1440
with_seeds = pytest.mark.parametrize("seed", range(3))


def make_spiked_noise(seed, *positions, count=3000):
    values = make_noise(count, seed)
    values[list(positions)] = 115
    return values


def make_wave(count, period=DAY):
    return np.sin(2 * np.pi * np.arange(count) / period)


def get_firing_alerts(result):
    return [alert for alert in result.alerts if alert["status"] == "firing"]


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), True, "abc", None])
def test_invalid_event_does_not_change_model(bad):
    events = [
        {"timestamp": int(time), "value": value} for time, value in zip(make_times(400), make_noise(400), strict=True)
    ]
    dirty = Detector().process(
        [*events[:200], {"timestamp": int(make_times(400)[200]) - 30, "value": bad}, *events[200:]]
    )
    assert [rejected.row for rejected in dirty.rejected] == [200]
    assert dirty.scores.encode() == Detector().process(events).scores.encode()


@with_seeds
@pytest.mark.parametrize("position", [700, 2500])
@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1, 1e9), (1e-9, 0)])
def test_spike_alerts_once_at_any_scale(seed, position, factor, offset):
    result = run_detector(make_spiked_noise(seed, position) * factor + offset)
    assert get_firing_minutes(result) == [position]
    assert [(alert["kind"], alert.get("reason")) for alert in result.alerts] == [
        ("spike", None),
        ("spike", "recovered"),
    ]


@pytest.mark.parametrize("position", [0, 3, 20, 70, 500, 3000])
@pytest.mark.parametrize("extreme", [1e300, -1e300])
def test_spike_alerts_after_extreme_value(position, extreme):
    values = make_spiked_noise(0, position + 301, count=position + 3000)
    values[position] = extreme
    result = run_detector(values)
    assert get_firing_minutes(result) == [position] * (position > 100) + [position + 301]
    for line in result.scores.encode():
        json.loads(line, parse_constant=pytest.fail)


def test_two_close_spikes_are_one_incident():
    result = run_detector(make_spiked_noise(0, 2500, 2502))
    assert np.flatnonzero(result.scores.anomalous).tolist() == [2500, 2502]
    assert len({alert["incident"] for alert in result.alerts}) == 1


@with_seeds
@pytest.mark.parametrize("level", [120, 80, 10_000])
def test_level_shift_resolves_as_new_normal(seed, level):
    values = make_noise(9000, seed)
    values[3000:] += level - 100
    result = run_detector(values)
    assert get_firing_minutes(result) == [3000]
    assert (result.alerts[-1]["reason"], result.alerts[-1]["kind"]) == ("new_normal", "level_shift")
    assert result.scores.expected[3200] == pytest.approx(100, abs=2)
    assert result.scores.expected[3000 + DAY + 1] == pytest.approx(level, abs=2)
    assert get_minute(result.alerts[-1]) == 3000 + DAY


def test_end_of_outage_does_not_alert():
    values = make_noise(4000)
    values[3000:3200] -= 40
    minutes = get_firing_minutes(run_detector(values))
    assert minutes[0] == 3000
    assert minutes[-1] < 3200


def test_suppression_of_smaller_spike_expires():
    for delay, expected in (90, [2500]), (600, [2500, 3100]):
        values = make_spiked_noise(0, 2500 + delay, count=3500)
        values[2500] = 400
        assert get_firing_minutes(run_detector(values)) == expected


def test_equal_spike_is_not_suppressed():
    values = make_noise(3500)
    values[[2500, 2620]] = 400
    assert get_firing_minutes(run_detector(values)) == [2500, 2620]


@with_seeds
@pytest.mark.parametrize("busy", [0.2, 1])
def test_random_walk_alerts_only_on_large_relative_change(seed, busy):
    rng = np.random.default_rng(seed)
    steps = rng.normal(0, 1e5, 6000) * (rng.random(6000) < busy)
    steps[[1000, 2500, 4000]] = 5e6, -5e6, 1e7
    steps[5000] = 1e9
    assert get_firing_minutes(run_detector(5e10 + steps.cumsum())) == [5000]


@pytest.mark.parametrize("hour", range(0, 24, 3))
def test_daily_cycle_does_not_alert_while_learned(hour):
    minute = 60 * hour + np.arange(0, 4 * DAY, 10)
    values = (2 - np.cos(2 * np.pi * minute / DAY)) * (make_noise(len(minute), hour) - 70)
    assert get_firing_minutes(run_detector(values, times=START_SECONDS + 60 * minute)) == []


@with_seeds
def test_level_shift_does_not_alert_again_next_day(seed):
    values = make_noise(10 * DAY, seed) + 20 * make_wave(10 * DAY)
    values[4 * DAY + 600 :] += 30
    assert get_firing_minutes(run_detector(values)) == [4 * DAY + 600]


@pytest.mark.parametrize("count", [1, 2000])
def test_constant_series_ignores_tiny_change(count):
    assert get_firing_minutes(run_detector([100.0] * 1000 + [100.001] * count)) == []
    assert get_firing_minutes(run_detector([100.0] * 1000 + [150.0] * count)) == [1000]
    assert get_firing_minutes(run_detector([0.0] * 1000 + [5.0] * count))[0] == 1000


def test_spike_alerts_soon_after_warm_up():
    for seed in range(100):
        assert get_firing_minutes(run_detector([*np.random.default_rng(seed).uniform(4, 6, 150), 41]))[-1:] == [150]


@with_seeds
def test_dip_inside_daily_range_alerts(seed):
    values = make_noise(10 * DAY, seed) + 20 * make_wave(10 * DAY)
    dip = 9 * DAY + 360
    values[dip : dip + 3] -= 12
    result = run_detector(values)
    assert get_firing_minutes(result) == [dip]
    assert result.alerts[0]["kind"] == "dip"
    assert "for Wednesday 06:00" in result.alerts[0]["summary"]


@with_seeds
@pytest.mark.parametrize(("length", "size", "variation"), [(1, 15, 0), (5, 50, 0), (30, 1000, 0.1)])
def test_absence_of_nightly_spike_alerts(seed, length, size, variation):
    values = make_noise(11 * DAY, seed)
    rng = np.random.default_rng(seed)
    for night in range(10):
        values[night * DAY + 120 :][:length] += size * rng.normal(1, variation)
    late = [minute for minute in get_firing_minutes(run_detector(values)) if minute >= 3 * DAY]
    assert len(late) == 1
    assert 0 <= late[0] - (10 * DAY + 120) <= length + 60


@with_seeds
@pytest.mark.parametrize("step", [1, 5, 60])
@pytest.mark.parametrize("shape", ["flat", "wave", "office"])
def test_weekends_are_learned(seed, step, shape):
    minute = np.arange(0, 35 * DAY, step)
    of_day = minute % DAY
    busy = minute // DAY % 7 < 5
    load = {"flat": 1, "wave": 1 - np.cos(2 * np.pi * of_day / DAY), "office": (of_day >= 540) & (of_day < 1020)}[shape]
    values = make_noise(len(minute), seed) + load * np.where(busy, 60, 10)
    assert [
        index
        for index in get_firing_minutes(run_detector(values, times=START_SECONDS + 60 * minute))
        if index >= 19 * DAY
    ] == []


@pytest.mark.parametrize("jitter", [0, 1])
@pytest.mark.parametrize("period", [None, 500, DAY, 2000, 5000])
def test_trend_or_slow_cycle_does_not_alert(jitter, period, request):
    if (jitter, period) == (0, 500):
        reason = "a wave without any noise raises low alerts until its period has been corrected, on the fourth day"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    count = 16 * DAY
    shape = 50 * make_wave(count, period) if period else 0.05 * np.arange(count)
    assert get_firing_minutes(run_detector(shape + 100 + jitter * (make_noise(count) - 100))) == []


def test_clock_change_does_not_alert_with_time_zone():
    times = make_times(32 * DAY)[::5]  # Berlin's clocks go forward on the 28th day
    local_hour = (times // 3600 + np.where(times >= 1_774_746_000, 2, 1)) % 24
    values = make_noise(len(times)) + 40 * ((local_hour >= 9) & (local_hour < 17))

    def get_late_alerts(zone):
        return [
            index for index in get_firing_minutes(run_detector(values, times=times, time_zone=zone)) if index > 20 * DAY
        ]

    assert get_late_alerts("Europe/Berlin") == []
    assert get_late_alerts("UTC")


@pytest.mark.parametrize("interval", [5, 47, 1800, 4 * 3600])
def test_daily_season_is_learned_from_irregular_points_with_gap(interval):
    rng = np.random.default_rng(0)
    days = 6 if interval < 1800 else 30
    times = START_SECONDS + np.cumsum(rng.uniform(0.7, 1.3, days * 86_400 // interval) * interval)
    times = times[(times < START_SECONDS + 3 * 86_400) | (times > START_SECONDS + 3 * 86_400 + 21 * 3600)]
    true_values = 100 + 30 * np.sin(2 * np.pi * times / 86_400)
    result = run_detector(true_values + rng.normal(0, 1, len(times)), times=times)
    last_day = times > times[-1] - 86_400
    assert np.abs(result.scores.expected - true_values)[last_day].mean() < (1 if interval < 1800 else 5)
    assert not result.scores.anomalous[last_day].any()


def test_weekly_season_is_learned_from_daily_points():
    day = np.arange(210)
    true_values = 100 + 50 * (day % 7 < 5)
    values = true_values + make_noise(len(day)) - 100
    values[198] = 100
    result = run_detector(values, times=START_SECONDS + 86_400 * day)
    assert np.abs(result.scores.expected - true_values)[150:198].max() < 4
    assert get_firing_minutes(result) == [198 * DAY]


def test_normal_range_is_calibrated():
    scores = run_detector(make_noise(5 * DAY) + 20 * make_wave(5 * DAY)).scores
    value, lower, upper = (column[3 * DAY :] for column in (scores.value, scores.lower, scores.upper))
    assert ((lower <= value) & (value <= upper)).mean() > 0.998
    assert (upper - lower).mean() < 11


def test_severity_grows_with_size():
    severities = [
        get_firing_alerts(run_detector([*make_noise(), 100 + size]))[0]["severity"] for size in (12, 25, 100, 1000)
    ]
    assert severities == sorted(set(severities))


@with_seeds
def test_variance_increase_alerts(seed):
    values = make_noise(3200, seed)
    values[3000:] = 100 + 3 * (values[3000:] - 100)
    assert 3000 <= get_firing_minutes(run_detector(values))[0] < 3060


@with_seeds
def test_alert_names_column_of_small_scale(seed):
    rng = np.random.default_rng(seed)
    columns = {"bytes": rng.normal(1e9, 1e7, 3000), "errors": rng.normal(0.01, 0.002, 3000), "up": np.ones(3000)}
    columns["errors"][2500] = 0.2
    result = run_detector(columns, times=make_times(3000))
    assert get_firing_minutes(result) == [2500]
    assert result.alerts[0]["columns"] == ["errors"]


@with_seeds
@pytest.mark.parametrize("period", [200, DAY])
def test_diverging_columns_alert(seed, period):
    count = 4 * DAY
    shared = 10 * make_wave(count, period)
    divergence_index = count - count % period - period
    columns = {"requests": make_noise(count, seed) / 4 + shared, "load": make_noise(count, seed + 9) / 4 + shared}
    columns["load"][divergence_index:] -= 2 * shared[divergence_index:]
    assert (
        divergence_index
        < get_firing_minutes(run_detector(columns, times=make_times(count)))[0]
        < divergence_index + period / 4
    )


@pytest.mark.parametrize("width", [2, 5, 40, 300])
def test_alert_names_column_among_missing_and_constant_ones(width):
    rng = np.random.default_rng(width)
    values = rng.normal(100, 1, (2500, width))
    values[:, 2::7] = 3
    values[:, 1:][rng.random((2500, width - 1)) < 0.05] = np.nan
    values[2000, 0] = 125
    result = run_detector({f"c{index}": values[:, index] for index in range(width)}, times=make_times(2500))
    assert get_firing_minutes(result) == [2000]
    assert result.alerts[0]["column"] == "c0"


def test_counter_alerts_on_its_rate_and_not_on_reset():
    steps = make_noise(4000)
    steps[3500:] *= 10
    total = np.cumsum(steps)
    total[2000:] -= total[2000]
    assert get_firing_minutes(run_detector(total, kind="counter")) == [3500]
