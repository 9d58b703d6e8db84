"""The components of the model, each called on its own record. Uncompiled, they run as plain Python."""

from datetime import date

import numpy as np
import pytest

from streamrcf.detect import calendar
from streamrcf.detect.model import cycle, extrema, history, noise, peaks, schedule, seasons, tracker
from streamrcf.detect.model.arithmetic import clamp, raise_to_power
from streamrcf.detect.model.clock import Clock, advance_clock, get_point_duration
from streamrcf.detect.model.constants import MAX_STEP_MS, SHIFT_POINTS
from streamrcf.detect.model.history import BINS_PER_DAY, BINS_PER_WEEK
from streamrcf.time_units import DAY_MS, HOUR_MS, MINUTE_MS

OPEN_BIN = 10 * BINS_PER_WEEK + 40


class RecordView:
    """Attribute access to a numpy record, whose arrays stay numpy arrays as they are in compiled code."""

    def __init__(self, record):
        object.__setattr__(self, "_record", record)

    def __getattr__(self, name):
        value = self._record[name]
        if isinstance(value, np.void):
            return RecordView(value)
        return value if isinstance(value, np.ndarray) else value.item()

    def __setattr__(self, name, value):
        self._record[name] = value


def create_record(record_type):
    return RecordView(np.zeros(1, record_type.dtype)[0])


def create_clock(interval_ms=MINUTE_MS):
    clock = create_record(Clock)
    for time_ms in 0, interval_ms:
        advance_clock(clock, time_ms, time_ms)
    return clock


def create_history(get_mean, day_count=21):
    record = create_record(history.History)
    history.start_history(record, OPEN_BIN)
    for bin_number in range(OPEN_BIN - day_count * BINS_PER_DAY - 8, OPEN_BIN):
        history.write_bin(record, bin_number, get_mean(bin_number), 0.0, False)
    return record


def create_trusted_seasons():
    record = create_record(seasons.Seasons)
    record.daily.vote.advantage = record.daily.vote.distance = 1.0
    record.weekly.vote.advantage = record.weekly.vote.distance = 1.0
    return record


@pytest.mark.parametrize("eighths", range(16))
def test_power_from_square_roots_equals_pow(eighths):
    assert raise_to_power(7.0, eighths / 8) == pytest.approx(7 ** (eighths / 8))


def test_clamp_is_median_of_three():
    for values in np.random.default_rng(0).normal(size=(50, 3)):
        assert clamp(*values) == np.median(values)


def test_gap_hardly_changes_interval():
    clock = create_record(Clock)
    for time_ms in [*range(0, HOUR_MS, MINUTE_MS), 30 * DAY_MS]:
        advance_clock(clock, time_ms, time_ms)
    assert clock.interval_ms == pytest.approx(MINUTE_MS, rel=0.1)


def test_sparse_point_counts_for_max_step():
    assert get_point_duration(create_clock(HOUR_MS)) == MAX_STEP_MS


@pytest.mark.parametrize(("is_continuous", "expected"), [(True, [2, 4, 6, 8]), (False, [2, np.nan, np.nan, np.nan])])
def test_bins_between_points_are_interpolated_or_emptied(is_continuous, expected):
    record = create_history(lambda _: 0.0)
    history.add_point(record, 2.0, 0.0, False)
    history.close_bin(record, 2.0, OPEN_BIN + 4, 10.0, is_continuous)
    np.testing.assert_array_equal([history.get_mean(record, OPEN_BIN + step) for step in range(4)], expected)


def test_bin_holds_extreme_and_exclusion_independently():
    record = create_history(lambda _: 0.0, day_count=0)
    history.write_bin(record, 5, 1.0, -300.0, True)
    assert history.is_excluded(record, 5)
    history.include_bin(record, 5)
    assert not history.is_excluded(record, 5)
    assert history.find_abrupt_range(record, 5, 5) == pytest.approx((-299, 1), rel=0.02)


def test_median_of_lags_ignores_one_incident():
    record = create_history(lambda bin_number: 0.0 if bin_number == OPEN_BIN - BINS_PER_WEEK else 50.0)
    assert seasons.forecast_bin(create_trusted_seasons(), record, create_record(seasons.Workspace), OPEN_BIN) == 50


def test_single_lag_is_not_used():
    record = create_history(lambda _: 50.0, day_count=1)
    assert seasons.forecast_bin(create_trusted_seasons(), record, create_record(seasons.Workspace), OPEN_BIN) == 0


@pytest.mark.parametrize(("factor", "shift"), [(1.5, 0), (1, 30)])
def test_lag_is_aligned_by_gain_or_offset(factor, shift):
    def get_mean(bin_number):
        value = 100.0 + bin_number % BINS_PER_DAY
        return value * factor + shift if bin_number >= OPEN_BIN - BINS_PER_DAY else value

    record = create_trusted_seasons()
    seasons.align_lag(record, create_history(get_mean), create_record(seasons.Workspace), create_clock(), 3, 0.0)
    assert seasons.apply_alignment(record, 3, 1000.0) == pytest.approx(1000 * factor + shift)


@pytest.mark.parametrize(("value", "weight"), [(10.0, 1), (0.0, 0), (1e30, 1)])
def test_vote_favors_nearer_forecast(value, weight):
    vote = create_record(seasons.Vote)
    seasons.cast_vote(vote, value, 0.0, 10.0, 1.0, 0.1)
    assert seasons.get_vote_weight(vote) == weight


@pytest.mark.parametrize(("days", "is_job"), [((1, 2), False), ((1, 3, 6), True)])
def test_event_is_job_from_third_recurrence(days, is_job):
    record = create_history(lambda _: 0.0)
    for day, delay in zip(days, (-2, 0, 3), strict=False):
        history.write_bin(record, OPEN_BIN - day * BINS_PER_DAY + delay, 50.0, 150.0, False)
    due = create_record(schedule.Schedule)
    trusted = create_trusted_seasons()
    trusted.daily.lag_count = 7
    schedule.update_job_range(due, trusted, record, create_record(seasons.Workspace), 1)
    assert due.high == (pytest.approx(200, rel=0.02) if is_job else -np.inf)


@pytest.mark.parametrize(("first_day", "size"), [(0, 0), (1, 128)])
def test_job_is_missing_unless_it_ran_today(first_day, size):
    record = create_history(lambda _: 0.0)
    for day in range(first_day, 8):
        history.write_bin(record, OPEN_BIN - day * BINS_PER_DAY - 3, 64.0, 64.0, False)
    assert schedule.find_missing_job(create_trusted_seasons(), record, 1) == size


def test_month_end_is_tolerated_from_third_occurrence():
    record = create_record(schedule.Schedule)
    tolerances = []
    for _ in range(3):
        schedule.change_month_boundary(record, calendar.MONTH_END)
        tolerances.append(schedule.update_month_tolerance(record, schedule.UP, 100.0, 5.0))
        schedule.change_month_boundary(record, calendar.NO_MONTH_BOUNDARY)
    assert tolerances == [0, 0, pytest.approx(133)]


@pytest.mark.parametrize(
    ("day", "boundary"),
    [("2026-05-28", 0), ("2026-05-29", 1), ("2026-05-31", 1), ("2026-06-01", 2), ("2024-02-28", 0), ("2024-02-29", 1)],
)
def test_month_end_starts_on_last_weekday(day, boundary):
    day_type = create_record(calendar.DayType)
    calendar.classify_day(day_type, (date.fromisoformat(day) - date(1970, 1, 1)).days, np.zeros(0, int), 6, False)
    assert day_type.month_boundary == boundary


def test_period_is_found_to_fraction_of_point():
    values = 40 * np.sin(2 * np.pi * np.arange(300) / 12.5) + np.random.default_rng(0).normal(0, 5, 300)
    quantized = values.astype(np.int16)
    assert cycle.refine_period(quantized, cycle.find_period(quantized)) == pytest.approx(12.5, abs=0.15)


def test_noise_has_no_period():
    assert cycle.find_period(np.random.default_rng(0).normal(0, 30, 200).astype(np.int16)) == 0


def record_jumps(record, jumps):
    clock = create_clock(HOUR_MS)
    for jump in jumps:
        peaks.calibrate(record, peaks.JUMP_UP, jump, 0.0)
        peaks.advance_peaks(record, clock, False)
    return record.typical[peaks.JUMP_UP]


def test_typical_peak_follows_frequent_events_only():
    assert record_jumps(create_record(peaks.Peaks), [1.0] * 500 + [1e9] + [1.0] * 50) == 1
    assert record_jumps(create_record(peaks.Peaks), ([1.0] * 23 + [50.0]) * 20) == 50


def test_peaks_expire():
    assert record_jumps(create_record(peaks.Peaks), [50.0] * 300 + [1.0] * 4200) == 1


def learn_gain(values):
    record = create_record(tracker.Tracker)
    for count, value in enumerate(values, 1):
        error = value - record.offset
        tracker.adapt_gain(record, error, count + 5)
        tracker.update_tracker(record, create_clock(), value, error, 10.0, 1.0, 0.0)
    return record.gain


def test_gain_separates_noise_from_random_walk():
    steps = np.random.default_rng(0).normal(size=1500)
    assert learn_gain(steps) < 0.4
    assert learn_gain(steps.cumsum()) > 0.75


def test_tracker_moves_to_lasting_shift_and_recognizes_its_end():
    record = create_record(tracker.Tracker)
    clock = create_clock()
    for _ in range(int(SHIFT_POINTS)):
        tracker.update_tracker(record, clock, 100.0, 100.0 - record.offset, 4.0, 1.0, 0.0)
    assert record.offset == 100
    assert [tracker.is_end_of_shift(record, clock, error) for error in (-95.0, -30.0, 95.0)] == [True, False, False]


def test_scale_follows_reference_for_proportional_noise():
    record = create_record(noise.Noise)
    noise.start_noise(record, 1.0)
    clock = create_clock()
    scales = {}
    for reference in [30.0, 100.0] * 500:
        noise.update_scales(record, clock, reference, 0.0, 0.0, 0.0)
        scales[reference] = record.error_scale
        noise.learn_normal_point(record, clock, reference, reference / 10, reference / 10, 1.0, False)
        noise.learn_error(record, clock, reference / 10)
    assert scales == pytest.approx({30: 3, 100: 10}, rel=0.15)


def test_record_is_measured_against_values_before_its_onset():
    record = create_record(extrema.Extrema)
    clock = create_clock()
    for value in [-10.0, 10.0] * 500:
        extrema.update_extrema(record, clock, value, 0.0)
    assert all(extrema.update_extrema(record, clock, 20.0, 0.0) > 0.3 for _ in range(10))
