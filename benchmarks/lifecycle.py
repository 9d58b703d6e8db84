"""Grading of an incident's whole life, and of the normal range, through `Detector` with default settings.

Each scenario injects one fault after 15 days of synthetic or real history. It passes if an incident opens by the
fault's deadline, stays open while the fault lasts, resolves within 15 minutes or 6 points of its end, and is followed
by no other incident that the fault-free series does not have. An outage must reach the level "high". A permanent shift
must resolve as "new_normal" within 26 hours.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from benchmarks.grading import LabeledSeries
from streamrcf import Detector
from streamrcf.records import AlertRecord

HOUR_S = 3600
DAY_S = 24 * HOUR_S
START_S = 1_767_571_200  # a Monday, 00:00 UTC
INTERVALS_S = (10, 60, 300)
_HISTORY_DAYS = 15
_OBSERVED_S = 30 * HOUR_S
_RESOLUTION_LIMIT_S = 900
_RESOLUTION_LIMIT_POINTS = 6
_NEW_NORMAL_LIMIT_S = 26 * HOUR_S
# The reference for the width of the normal range is this central interval of the true distribution.
_REFERENCE_QUANTILES = (0.0005, 0.9995)


class Fault(NamedTuple):
    """`apply` maps the values above the series' floor, and the progress from 0 to 1, to the faulty values."""

    name: str
    start_hour: int
    duration_s: int
    deadline_s: int
    deadline_points: int
    apply: Callable[[np.ndarray, np.ndarray], np.ndarray]
    # The factor by which it has changed the level at its deadline, or None if it leaves the level unchanged.
    deadline_factor: float | None


class Scenario(NamedTuple):
    """The outcome of one fault in one series. `failure` is empty if it passed."""

    series: str
    fault: str
    failure: str


class RangeGrade(NamedTuple):
    """`width` is the larger of the mean widths by day and by night, as a multiple of the true 99.9% interval."""

    coverage: float
    width: float
    negative_share: float


def _add_oscillation(values: np.ndarray, _: np.ndarray) -> np.ndarray:
    """Add a square wave with a period of four points and an amplitude of five standard deviations of the noise."""
    amplitude = 5 * np.diff(values).std() / np.sqrt(2)
    return np.maximum(values + amplitude * np.resize([1, 1, -1, -1], len(values)), 0)


FAULTS = (
    Fault("outage", 13, 3 * HOUR_S, 120, 2, lambda values, _: 0 * values, 0),
    Fault("halved", 13, 3 * HOUR_S, 600, 3, lambda values, _: values / 2, 0.5),
    Fault("halved_at_night", 1, 3 * HOUR_S, 600, 3, lambda values, _: values / 2, 0.5),
    Fault("doubled", 13, 3 * HOUR_S, 600, 3, lambda values, _: 2 * values, 2),
    Fault("ramp_down", 10, 6 * HOUR_S, 4 * HOUR_S, 0, lambda values, progress: values * (1 - 0.75 * progress), 0.5),
    Fault("ramp_up", 9, 8 * HOUR_S, 4 * HOUR_S, 0, lambda values, progress: values * (1 + 2 * progress), 2),
    Fault("frozen", 13, 4 * HOUR_S, HOUR_S, 15, lambda values, _: np.full_like(values, values[0]), None),
    Fault("oscillation", 13, 3 * HOUR_S, 1800, 10, _add_oscillation, None),
    Fault("permanent_shift", 13, _OBSERVED_S, 600, 3, lambda values, _: 2 * values, 2),
)
# Each draws one value for each element of `load`.
SIGNALS: dict[str, Callable[[np.random.Generator, np.ndarray], np.ndarray]] = {
    "requests": lambda rng, load: rng.poisson(1000 * load).astype(float),
    "latency": lambda rng, load: (80 + 40 * load) * rng.lognormal(0, 0.08, len(load)),
    "cpu": lambda rng, load: 30 * load * rng.gamma(200, 1 / 200, len(load)),
    "connections": lambda rng, load: rng.normal(200, 8, len(load)).round(),
}


class TrainedSeries:
    """A detector that has learned the points before `split_s`, and the points from there on."""

    def __init__(self, name: str, times_s: np.ndarray, values: np.ndarray, split_s: float) -> None:
        is_history = times_s < split_s
        self.name = name
        self.times_s = times_s[~is_history]
        self.values = values[~is_history]
        self._floor = min(values.min(), 0.0)
        self._detector = Detector()
        self._detector.update(values[is_history], times_s[is_history])
        self.control = copy.deepcopy(self._detector).update(self.values, self.times_s)

    def grade_fault(self, fault: Fault) -> Scenario:
        """Inject `fault` on the first day after the history."""
        start_s = self.times_s[0] + fault.start_hour * HOUR_S
        is_faulty = (self.times_s >= start_s) & (self.times_s < start_s + fault.duration_s)
        progress = (self.times_s[is_faulty] - start_s) / fault.duration_s
        values = self.values.copy()
        values[is_faulty] = self._floor + fault.apply(values[is_faulty] - self._floor, progress)
        is_observed = self.times_s < start_s + _OBSERVED_S
        alerts = copy.deepcopy(self._detector).update(values[is_observed], self.times_s[is_observed]).alerts
        return Scenario(self.name, fault.name, self._find_failure(fault, start_s, alerts))

    def _find_failure(self, fault: Fault, start_s: float, alerts: list[AlertRecord]) -> str:
        interval_s = float(np.median(np.diff(self.times_s)))
        firing = [alert for alert in alerts if alert["status"] == "firing" and _get_time(alert) >= start_s]
        if not firing or _get_time(firing[0]) > start_s + max(fault.deadline_s, fault.deadline_points * interval_s):
            return "missed"
        incident = [alert for alert in alerts if alert["incident"] == firing[0]["incident"]]
        if fault.deadline_factor == 0 and not any(alert["level"] == "high" for alert in firing if alert in incident):
            return "level below high"
        end_s = start_s + fault.duration_s
        is_permanent = fault.duration_s == _OBSERVED_S
        limit_s = end_s + max(_RESOLUTION_LIMIT_S, _RESOLUTION_LIMIT_POINTS * interval_s)
        resolution = incident[-1]
        if resolution["status"] != "resolved":
            return "resolved late"
        if _get_time(resolution) > (start_s + _NEW_NORMAL_LIMIT_S if is_permanent else limit_s):
            return "resolved late"
        if resolution["reason"] != "new_normal" if is_permanent else _get_time(resolution) < end_s:
            return "resolved early"
        control_times_s = np.array([_get_time(alert) for alert in self.control.alerts if alert["status"] == "firing"])
        other_times_s = [_get_time(alert) for alert in firing if alert not in incident]
        is_unexplained = (not (abs(control_times_s - time_s) <= HOUR_S).any() for time_s in other_times_s)
        return "extra incident" if any(is_unexplained) else ""


def compute_load(times_s: np.ndarray) -> np.ndarray:
    """Return the relative traffic: 0.2 at 01:00 and 1 at 13:00."""
    return 0.6 + 0.4 * np.cos(2 * np.pi * (times_s % DAY_S - 13 * HOUR_S) / DAY_S)


def train_synthetic_series(signal: str, interval_s: int, seed: int) -> TrainedSeries:
    """Return the series `signal` of SIGNALS with a point every `interval_s`."""
    split_s = START_S + _HISTORY_DAYS * DAY_S
    times_s = np.arange(START_S, split_s + 2 * DAY_S, interval_s)
    values = SIGNALS[signal](np.random.default_rng([seed, interval_s]), compute_load(times_s))
    return TrainedSeries(f"{signal} every {interval_s} s", times_s, values, split_s)


def grade_range(series: TrainedSeries, signal: str) -> RangeGrade:
    """Grade the normal range on the fault-free points of `series`, which were drawn from `signal`."""
    scores = series.control.scores
    load = compute_load(series.times_s)
    widths = []
    for is_selected in load > 0.95, load < 0.25:
        draws = SIGNALS[signal](np.random.default_rng(0), np.full(100_000, load[is_selected].mean()))
        true_width = np.ptp(np.quantile(draws, _REFERENCE_QUANTILES))
        widths.append((scores.upper - scores.lower)[is_selected].mean() / true_width)
    is_covered = (scores.lower <= series.values) & (series.values <= scores.upper)
    return RangeGrade(float(is_covered.mean()), float(max(widths)), float((scores.lower < 0).mean()))


def iter_corpus_scenarios(corpus: Sequence[LabeledSeries], seed: int) -> Iterator[Scenario]:
    """Inject each fault into a random unlabeled day of each series in `corpus`, if it is unambiguous there."""
    for series in corpus:
        has_value = series.values.iloc[:, 0].notna().to_numpy()
        times_s = series.times_s[has_value].astype(float)
        values = series.values.iloc[:, 0].to_numpy()[has_value]
        labeled_times_s = times_s[series.labels[has_value] > 0]
        day_starts_s = [
            start_s
            for start_s in np.arange(times_s[0] + _HISTORY_DAYS * DAY_S, times_s[-1] - 2 * DAY_S, DAY_S)
            if not ((labeled_times_s >= start_s - 3 * HOUR_S) & (labeled_times_s < start_s + 22 * HOUR_S)).any()
        ]
        if day_starts_s:
            trained = TrainedSeries(series.name, times_s, values, np.random.default_rng(seed).choice(day_starts_s))
            faults = [fault for fault in FAULTS if _is_unambiguous(fault, times_s, values, trained.times_s[0])]
            yield from map(trained.grade_fault, faults)


def _is_unambiguous(fault: Fault, times_s: np.ndarray, values: np.ndarray, day_start_s: float) -> bool:
    """Return True if, in each of its hours, `fault` lies half their range outside the values of 14 earlier days."""

    def select_values(first_s: float, duration_s: float) -> np.ndarray:
        return values[(times_s >= first_s) & (times_s < first_s + duration_s)]

    start_s = day_start_s + fault.start_hour * HOUR_S
    if fault.deadline_factor is None:
        return fault.name == "frozen" and np.mean(np.diff(select_values(start_s, fault.duration_s)) == 0) < 0.05
    floor = min(values.min(), 0.0)
    for hour_start_s in start_s + np.arange(0, min(fault.duration_s, DAY_S), HOUR_S):
        today, *earlier_days = (select_values(hour_start_s - day * DAY_S, HOUR_S) for day in range(_HISTORY_DAYS))
        if not all(map(len, [today, *earlier_days])):
            return False
        low, high = np.quantile(np.concatenate(earlier_days), [0.01, 0.99])
        faulty_level = floor + fault.deadline_factor * (np.median(today) - floor)
        if low - (high - low) / 2 < faulty_level < high + (high - low) / 2:
            return False
    return True


def _get_time(alert: AlertRecord) -> float:
    return datetime.fromisoformat(alert["timestamp"]).timestamp()
