"""Synthetic series of shapes that anomaly detectors commonly get wrong.

Times are seconds from a Monday at midnight. A shape passes for a seed if an alert fires in each of its `fault_spans`,
and none from `quiet_from_s` to the first of them.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from benchmarks.lifecycle import DAY_S, HOUR_S, START_S
from streamrcf import Detector

MINUTE_S = 60
WEEK_S = 7 * DAY_S


class Shape(NamedTuple):
    times_s: np.ndarray
    values: np.ndarray
    quiet_from_s: float
    # The start of each fault, and the seconds in which it must alert.
    fault_spans: list[tuple[float, float]]
    maintenance_span: tuple[float, float] | None = None


def _is_within(times_s: np.ndarray, start_s: float, duration_s: float) -> np.ndarray:
    return (times_s >= start_s) & (times_s < start_s + duration_s)


def _is_workday(times_s: np.ndarray) -> np.ndarray:
    return times_s % WEEK_S < 5 * DAY_S


def _compute_daily_cosine(times_s: np.ndarray, trough_hour: int) -> np.ndarray:
    return -np.cos(2 * np.pi * (times_s - trough_hour * HOUR_S) / DAY_S)


def create_jittered_job(rng: np.random.Generator) -> Shape:
    """A job of 20 minutes starts between 06:00 and 06:45 each day, and once at 15:00."""
    times_s = np.arange(0, 28 * DAY_S, 5 * MINUTE_S)
    values = rng.normal(20, 2, len(times_s))
    fault_s = 26 * DAY_S + 15 * HOUR_S
    for start_s in [*(DAY_S * np.arange(28) + 6 * HOUR_S + rng.uniform(0, 45 * MINUTE_S, 28)), fault_s]:
        values[_is_within(times_s, start_s, 20 * MINUTE_S)] += rng.normal(200, 10)
    return Shape(times_s, values, 10 * DAY_S, [(fault_s, 20 * MINUTE_S)])


def create_missing_workday_job(rng: np.random.Generator) -> Shape:
    """An hourly count is 0 except at 02:00 on workdays, and one of those runs does not happen."""
    times_s = np.arange(0, 9 * WEEK_S, HOUR_S)
    fault_s = 8 * WEEK_S + 2 * DAY_S + 2 * HOUR_S
    has_run = (times_s % DAY_S == 2 * HOUR_S) & _is_workday(times_s) & (times_s != fault_s)
    return Shape(times_s, has_run * rng.normal(5000, 200, len(times_s)).round(), 5 * WEEK_S, [(fault_s, 4 * HOUR_S)])


def create_month_end_batch(rng: np.random.Generator) -> Shape:
    """A daily count triples on the last day of each month for two years, and once in the middle of a month."""
    dates = np.arange("2024-01-01", "2026-01-01", dtype="datetime64[D]")
    times_s = dates.astype("datetime64[s]").astype(np.int64) - START_S
    is_tripled = (dates + 1).astype("datetime64[M]") > dates.astype("datetime64[M]")
    fault_row = len(dates) - 16
    is_tripled[fault_row] = True
    values = rng.normal(10_000, 400, len(dates)) * (1 + 2 * is_tripled)
    return Shape(times_s, values, times_s[366], [(times_s[fault_row], DAY_S)])


def create_proportional_growth(rng: np.random.Generator) -> Shape:
    """Hourly traffic with proportional seasons and noise grows by 8% a week, and then halves for three hours."""
    times_s = np.arange(0, 16 * WEEK_S, HOUR_S)
    season = (1 + 0.7 * _compute_daily_cosine(times_s, 2)) * np.where(_is_workday(times_s), 1, 0.6)
    values = 1000 * 1.08 ** (times_s / WEEK_S) * season * rng.normal(1, 0.03, len(times_s))
    fault = (15 * WEEK_S + 2 * DAY_S + 13 * HOUR_S, 3 * HOUR_S)
    values[_is_within(times_s, *fault)] /= 2
    return Shape(times_s, values, 5 * WEEK_S, [fault])


def create_variance_collapse(rng: np.random.Generator) -> Shape:
    """The noise of a sensor falls to a twentieth around the same mean."""
    times_s = np.arange(0, WEEK_S, MINUTE_S)
    return Shape(times_s, rng.normal(50, np.where(times_s < 6 * DAY_S, 5, 0.25)), 2 * DAY_S, [(6 * DAY_S, 3 * HOUR_S)])


def create_weekend_outage(rng: np.random.Generator) -> Shape:
    """Weekends have a tenth of the traffic, and one Saturday has none for six hours."""
    times_s = np.arange(0, 7 * WEEK_S, 10 * MINUTE_S)
    rates = (0.55 + 0.45 * _compute_daily_cosine(times_s, 1)) * np.where(_is_workday(times_s), 400, 40)
    fault_s = 6 * WEEK_S + 5 * DAY_S + 10 * HOUR_S
    values = rng.poisson(rates) * ~_is_within(times_s, fault_s, 6 * HOUR_S)
    return Shape(times_s, values, 4 * WEEK_S, [(fault_s, 3 * HOUR_S)])


def create_spikes_after_larger_spike(rng: np.random.Generator) -> Shape:
    """A latency rises 50-fold for half an hour, and threefold 6 and 48 hours later."""
    times_s = np.arange(0, 2 * WEEK_S, 5 * MINUTE_S)
    values = rng.normal(100, 5, len(times_s))
    faults = [(10 * DAY_S + (9 + delay) * HOUR_S, 30.0 * MINUTE_S) for delay in (0.0, 6.0, 48.0)]
    for fault, factor in zip(faults, (50, 3, 3), strict=True):
        values[_is_within(times_s, *fault)] *= factor
    return Shape(times_s, values, 2 * DAY_S, faults)


def create_dip_in_trend(rng: np.random.Generator) -> Shape:
    """A steadily growing gauge reads 70% of its trend for ten minutes, which is inside its earlier range."""
    times_s = np.arange(0, 4 * DAY_S, MINUTE_S)
    values = 500 + 3 * times_s / MINUTE_S + rng.normal(0, 2, len(times_s))
    fault = (3 * DAY_S + 12 * HOUR_S, 10 * MINUTE_S)
    values[_is_within(times_s, *fault)] *= 0.7
    return Shape(times_s, values, 0, [fault])


def create_sawtooth_heap(rng: np.random.Generator) -> Shape:
    """A heap grows to 900 and is collected to 300, until collections start to leave 800."""
    times_s = np.arange(0, 10 * DAY_S, MINUTE_S)
    fault_s = 9 * DAY_S + 8 * HOUR_S
    sizes = [300.0]
    for time_s in times_s:
        size = sizes[-1] + rng.gamma(4, 2.5)
        sizes.append(size if size <= 900 else rng.normal(300 if time_s < fault_s else 800, 10))
    return Shape(times_s, np.array(sizes[1:]), 2 * DAY_S, [(fault_s, 6 * HOUR_S)])


def create_sparse_counts(rng: np.random.Generator) -> Shape:
    """A Poisson count with a mean of 0.05 has a mean of 3 for two hours."""
    times_s = np.arange(0, 4 * WEEK_S, 5 * MINUTE_S)
    fault = (27 * DAY_S + 11 * HOUR_S, 2 * HOUR_S)
    return Shape(times_s, rng.poisson(np.where(_is_within(times_s, *fault), 3, 0.05)), WEEK_S, [fault])


def create_holidays_in_maintenance(rng: np.random.Generator) -> Shape:
    """Two workdays under maintenance have weekend traffic, and two weeks later the traffic drops by 60%."""
    times_s = np.arange(0, 9 * WEEK_S, 10 * MINUTE_S)
    holidays = (6 * WEEK_S + 3 * DAY_S, 2 * DAY_S)
    amplitude = np.where(_is_workday(times_s) & ~_is_within(times_s, *holidays), 1000, 300)
    values = (200 + amplitude * (1 + _compute_daily_cosine(times_s, 0)) / 2) * rng.normal(1, 0.03, len(times_s))
    fault = (8 * WEEK_S + 3 * DAY_S + 12 * HOUR_S, HOUR_S)
    values[_is_within(times_s, *fault)] *= 0.4
    return Shape(times_s, values, 5 * WEEK_S, [fault], holidays)


def create_irregular_prices(rng: np.random.Generator) -> Shape:
    """A random walk is sampled at gaps from a second to three days, and one price is 20% too high."""
    gaps_s = rng.lognormal(np.log(2 * MINUTE_S), 2.2, 5000).clip(1, 3 * DAY_S).round()
    log_prices = rng.normal(0, 0.01 * np.sqrt(gaps_s / DAY_S)).cumsum() + rng.normal(0, 0.001, len(gaps_s))
    values = 80 * np.exp(log_prices)
    values[4800] *= 1.2
    times_s = gaps_s.cumsum()
    return Shape(times_s, values, times_s[1500], [(times_s[4800], 1)])


SHAPE_FACTORIES: tuple[Callable[[np.random.Generator], Shape], ...] = (
    create_jittered_job,
    create_missing_workday_job,
    create_month_end_batch,
    create_proportional_growth,
    create_variance_collapse,
    create_weekend_outage,
    create_spikes_after_larger_spike,
    create_dip_in_trend,
    create_sawtooth_heap,
    create_sparse_counts,
    create_holidays_in_maintenance,
    create_irregular_prices,
)


def find_shape_failure(shape: Shape) -> str:
    """Return why the default settings fail on `shape`, or an empty string."""
    rules = []
    if shape.maintenance_span:
        start, end = (
            datetime.fromtimestamp(START_S + time_s, UTC) for time_s in np.cumsum(shape.maintenance_span).tolist()
        )
        rules.append({"match": "*", "maintenance": [{"start": start, "end": end}]})
    alerts = Detector(rules=rules).update(shape.values, START_S + shape.times_s, "metric").alerts
    firing_times = [datetime.fromisoformat(alert["timestamp"]) for alert in alerts if alert["status"] == "firing"]
    times_s = np.array([time.timestamp() - START_S for time in firing_times])
    if not all(_is_within(times_s, *span).any() for span in shape.fault_spans):
        return "missed"
    is_false_alert = (times_s >= shape.quiet_from_s) & (times_s < shape.fault_spans[0][0])
    return f"false alert on day {times_s[is_false_alert][0] / DAY_S:.2f}" if is_false_alert.any() else ""
