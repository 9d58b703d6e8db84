"""Synthetic points for the detector, and an in-memory store for its changes."""

from collections import defaultdict

import numpy as np

from streamrcf import Detector
from streamrcf.points import MetricKind, Points, Series

START_SECONDS = 1_772_409_600  # a Monday, 00:00 UTC
MIXED_RULES = (
    {"match": "events", "aggregate": "count", "interval": 120},
    {"match": "sizes", "aggregate": "mean", "interval": 90, "consecutive": 2},
    {"match": "classic", "shingle": 6, "sensitivity": 0.7},
    {"match": "gauge", "time_zone": "Europe/Berlin"},
)


def make_times(count, first_minute=0):
    """Return `count` Unix times in seconds, one minute apart."""
    return START_SECONDS + 60 * np.arange(first_minute, first_minute + count)


def make_noise(count=3000, seed=0):
    return np.random.default_rng(seed).normal(100, 1, count)


def run_detector(values, rules=(), times=None, **settings):
    times = make_times(len(values)) if times is None else times
    return Detector(rules=[{"match": "*", **rule} for rule in rules], **settings).update(values, times)


def get_firing_minutes(result):
    return [get_minute(alert) for alert in result.alerts if alert["status"] == "firing"]


def get_minute(record):
    return int((np.datetime64(record["timestamp"][:-1], "s").astype(int) - START_SECONDS) // 60)


def make_points(seconds, values, kind=MetricKind.GAUGE, columns=(), name="series"):
    time_ms = np.rint(np.array(seconds) * 1000).astype(np.int64)
    return Points([Series(name, kind, columns)], np.zeros(len(time_ms), "i4"), time_ms, np.ravel(values).astype("f8"))


def make_mixed_points(seed, count):
    """Return interleaved series of every type, with incidents, gaps, ties, late and invalid points and new columns."""
    rng = np.random.default_rng(seed)
    arrival_times = []
    batches = []

    def add_series(name, kind, columns, values, first_point=0):
        steps = rng.choice([60, 60.25, 0, 7200], len(values), p=[0.95, 0.03, 0.018, 0.002])
        delays = rng.choice([0, 500, 30, 62, -3000, -1e8], len(values), p=[0.987, 0.005, 0.003, 0.003, 0.001, 0.001])
        delays = delays.clip(0) if name in ("events", "sizes") else delays
        seconds = START_SECONDS + 80 * first_point + np.cumsum(steps)
        arrival_times.append(seconds)
        batches.append(make_points(seconds - delays, values, kind, columns, name))

    def draw_values(*shape):
        values = rng.normal(100, 1, shape).round(rng.choice([1, 15]))
        values[rng.random(shape) < 0.003] *= 3
        values[int(len(values) * 0.8) :] += 25
        values[rng.random(shape) < 0.01] = np.nan
        return values

    for name in "gauge", "classic", "events", "sizes", 'flat{host="a"}':
        add_series(name, MetricKind.GAUGE, (), np.full(count, 5.0) if "flat" in name else draw_values(count))
    add_series("deltas", MetricKind.DELTA, (), draw_values(count))
    add_series("total", MetricKind.COUNTER, (), np.nancumsum(draw_values(count)) % 70_000)
    add_series("machine", MetricKind.GAUGE, (), draw_values(20))
    add_series("machine", MetricKind.GAUGE, ("cpu", "disk"), draw_values(count // 2, 2), 20)
    add_series("machine", MetricKind.GAUGE, ("net", "cpu"), draw_values(count // 2, 2), count // 2)
    return Points.concatenate(batches).take(np.concatenate(arrival_times).argsort(kind="stable"))


def split_points(points, rng, batch_count):
    """Return (first row, points) for each non-empty batch of a random split."""
    boundaries = np.sort(rng.integers(0, len(points), batch_count - 1))
    return [(int(rows[0]), points.take(rows)) for rows in np.split(np.arange(len(points)), boundaries) if len(rows)]


class CollectedOutput:
    """The records of several results, in a form that does not depend on the batches."""

    def __init__(self):
        self.scores = []
        self.alerts = []
        self.rejected = []

    def add_result(self, result, first_row=0):
        self.scores += result.scores.encode()
        self.alerts += result.alerts
        self.rejected += [(first_row + row, cause, detail) for row, cause, detail in result.rejected]
        return self

    def assert_equals(self, expected):
        for name in "scores", "alerts", "rejected":
            for record, expected_record in zip(getattr(self, name), getattr(expected, name), strict=True):
                assert record == expected_record, f"{record}\n{expected_record}"


class ChangeStore:
    """Stores changes by the rules in docs/python.md."""

    def __init__(self):
        self.chunks = defaultdict(dict)
        self.snapshots = {}

    def save_changes(self, *changes):
        for change in filter(None, changes):
            chunks = self.chunks[change.series]
            assert change.end > max(chunks, default=0)
            chunks[change.end] = change.chunk
            for end in [end for end in chunks if end <= change.keep_from]:
                del chunks[end]
            self.snapshots[change.series] = change.snapshot or self.snapshots.get(change.series)

    def load_series(self, detector, name):
        return detector.load(name, self.snapshots[name], list(self.chunks[name].values()))
