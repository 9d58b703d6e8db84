"""A stream of seven weeks and many series, and the digests of the detector's output for it.

Run this file to print the digests. It uses only the public API, so that any release can run it, and only integer
hashes and basic arithmetic, so that the values are the same with every version of numpy.
"""

import hashlib
import json
import zlib

import numpy as np

from streamrcf import Detector

START_SECONDS = 1_772_409_600  # a Monday, 00:00 UTC; the clocks in Berlin change in the fourth week
DAY_MINUTES = 1440
DAY_COUNT = 49
RULES = [
    {"match": "*.berlin", "time_zone": "Europe/Berlin"},
    {"match": "counter", "kind": "counter"},
    {"match": "aggregated", "aggregate": "mean", "interval": 900},
    {"match": "fixed_shingle", "shingle": 4},
]
SCORE_FIELDS = ("time_ms", "value", "expected", "lower", "upper", "score", "severity", "anomalous", "warming_up")


def make_uniform(minutes, seed):
    """Return pseudo-random numbers from 0 to 1."""
    bits = minutes.astype(np.uint64) + np.uint64(zlib.crc32(seed.encode()) << 32)
    for _ in range(3):
        bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits >> np.uint64(40)) / 2**24


def make_values(minutes, shape, seed):
    """Return noise and a seasonal `shape`, with spikes, an outage, a level shift and a change of the season."""
    day, minute_of_day = np.divmod(minutes, DAY_MINUTES)
    is_workday = day % 7 < 5
    phase = minute_of_day / DAY_MINUTES
    bump = 16 * (phase * (1 - phase)) * (phase * (1 - phase))
    is_office_hour = (minute_of_day >= 540) & (minute_of_day < 1020)
    is_job_running = (minute_of_day >= 120) & (minute_of_day < 150) & (day != 30)
    season = {
        "flat": 0,
        "daily": 40 * bump,
        "weak_daily": 2 * bump,
        "weekly": np.where(is_workday, 60, 10) * bump,
        "office": np.where(is_workday, 60, 10) * is_office_hour,
        "nightly_job": 80 * is_job_running * (0.8 + 0.4 * make_uniform(day, seed)),
        "workday_job": 80 * is_job_running * is_workday + 20 * is_workday,
        "trend": 20 * bump + minutes / 500,
        "hourly_steps": 25 * make_uniform(minute_of_day // 60, seed),
    }[shape]
    noise = 2 * sum(make_uniform(minutes, f"{seed} {term}") - 0.5 for term in range(3))
    values = 100 + season * np.where(day >= 38, 1.5, 1) + noise
    values += 30 * (make_uniform(minutes, f"{seed} spikes") < 0.0005)
    values -= 50 * ((day == 24) & (minute_of_day >= 600) & (minute_of_day < 780))
    return values + 25 * (day >= 33)


def make_minutes(step, seed):
    """Return times about `step` minutes apart, with a few missing points and a gap of half a day."""
    minutes = np.arange(0, DAY_COUNT * DAY_MINUTES, step)
    is_in_gap = (minutes >= 17 * DAY_MINUTES) & (minutes < 17.5 * DAY_MINUTES)
    return minutes[~is_in_gap & (make_uniform(minutes // 20, f"{seed} missing") > 0.02)]


def iter_series():
    """Yield the name, the minutes and the values of each series."""
    shapes = ("flat", "daily", "weak_daily", "weekly", "office", "nightly_job", "workday_job", "trend", "hourly_steps")
    for shape in shapes:
        for step, suffix in (2, "utc"), (10, "berlin"), (60, "hourly"):
            name = f"{shape}.{suffix}"
            minutes = make_minutes(step, name)
            yield name, minutes, make_values(minutes, shape, name)
    minutes = make_minutes(5, "other")
    yield "counter", minutes, np.cumsum(300 * make_values(minutes, "weekly", "counter")) % 1e8
    yield "aggregated", minutes, make_values(minutes, "office", "aggregated")
    yield "fixed_shingle", minutes, make_values(minutes, "daily", "fixed_shingle")
    yield "narrow", minutes, {shape: make_values(minutes, shape, "narrow") for shape in shapes[:6]}
    minutes = make_minutes(30, "wide")
    yield "wide", minutes, {f"c{index}": make_values(minutes, shapes[index % 9], str(index)) for index in range(65)}


def compute_digests():
    """Return a digest of the scores and alerts of each series."""
    detector = Detector(rules=RULES)
    digests = {}
    for name, minutes, values in iter_series():
        result = detector.update(values, START_SECONDS + 60 * minutes, name)
        assert result.alerts, name
        assert not result.rejected, name
        digest = hashlib.sha256(json.dumps(result.alerts, sort_keys=True).encode())
        for field in SCORE_FIELDS:
            digest.update(getattr(result.scores, field).tobytes())
        digests[name] = digest.hexdigest()[:16]
    return digests


if __name__ == "__main__":
    print(json.dumps(compute_digests(), indent=2))
