"""Samples of member series for tests of derived series."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import orjson

from streamrcf.config.settings import Settings
from streamrcf.derive.deriver import Deriver
from streamrcf.derive.plan import DerivePlan
from streamrcf.points import NO_START_MS, MetricKind, Points, Series
from streamrcf.series_names import format_series_name, parse_series_name

# The start of a minute, in Unix seconds.
FIRST_TIME_S = 1_790_000_040
BUCKET_BOUNDS = ("0.05", "0.1", "0.25", "1", "+Inf")


class MemberSample(NamedTuple):
    name: str
    # Relative to FIRST_TIME_S, as is `start_s`.
    time_s: float
    value: float
    kind: MetricKind = MetricKind.GAUGE
    start_s: float | None = None


def build_points(samples):
    """Return `samples` as Points, in their order."""
    index_by_series = {}
    indices = [index_by_series.setdefault(Series(sample.name, sample.kind), len(index_by_series)) for sample in samples]
    start_ms = [NO_START_MS if sample.start_s is None else _to_unix_ms(sample.start_s) for sample in samples]
    return Points(
        list(index_by_series),
        np.array(indices, np.int32),
        np.array([_to_unix_ms(sample.time_s) for sample in samples], np.int64),
        np.array([sample.value for sample in samples], np.float64),
        start_ms=np.array(start_ms, np.int64) if any(start_ms) else None,
    )


def _to_unix_ms(time_s):
    return round((FIRST_TIME_S + time_s) * 1000)


def sort_samples(samples):
    return sorted(samples, key=lambda sample: sample.time_s)


def generate_counter(name, rate, times_s, zero_s=-3600):
    """Return the readings at `times_s` of a counter that has risen by `rate` a second since `zero_s`."""
    return [MemberSample(name, time_s, rate * (time_s - zero_s), MetricKind.COUNTER) for time_s in times_s]


def collect_values(batches, field="values"):
    """Return `field` of the points of `batches`, by series name and by time relative to FIRST_TIME_S."""
    values_by_name = defaultdict(dict)
    for points in (batch.points for batch in batches):
        for index, time_ms, value in zip(points.index, points.time_ms.tolist(), getattr(points, field), strict=True):
            values_by_name[points.series[index].name][time_ms // 1000 - FIRST_TIME_S] = float(value)
    return dict(values_by_name)


def derive_values(samples, field="values", **settings):
    """Return the derived series of `samples`, as `collect_values` does."""
    deriver = Deriver(DerivePlan(Settings(**settings)))
    return collect_values([deriver.process_points(build_points(sort_samples(samples)))], field)


def generate_service(
    seed, minute_count, service="shop", bad_minutes=(), deploy_minutes=(), step_s=60, rate=20, error_ratio=0.002
):
    """Return the counters, histogram and memory of three pods. In `bad_minutes` the first fails and is slow.

    Each of `deploy_minutes` starts a deploy that replaces one pod a minute.
    """
    random = np.random.default_rng(seed)
    bounds = np.array([float(bound) for bound in BUCKET_BOUNDS])
    samples = []
    for replica in range(3):
        totals = defaultdict(float)
        for time_s in range(7 + 17 * replica, 60 * minute_count, step_s):
            release = sum(minute + replica <= time_s // 60 for minute in deploy_minutes)
            labels = {"service": service, "pod": f"{service}-{release}-{replica}"}
            is_bad = replica == 0 and time_s // 60 in bad_minutes
            count = random.poisson(rate * step_s)
            error_count = random.binomial(count, 0.3 if is_bad else error_ratio)
            durations = random.lognormal(np.log(0.3 if is_bad else 0.04), 0.5, count)
            increments = [
                ("requests_total", {"code": "200"}, count - error_count),
                ("requests_total", {"code": "500"}, error_count),
                ("latency_seconds_count", {}, count),
                ("latency_seconds_sum", {}, round(durations.sum(), 3)),
            ]
            for bound, bucket_count in zip(BUCKET_BOUNDS, (durations[:, None] <= bounds).sum(axis=0), strict=True):
                increments.append(("latency_seconds_bucket", {"le": bound}, bucket_count))
            for metric, extra_labels, increment in increments:
                name = format_series_name(metric, labels | extra_labels)
                totals[name] += float(increment)
                samples.append(MemberSample(name, time_s, totals[name], MetricKind.COUNTER))
            samples.append(MemberSample(format_series_name("memory_bytes", labels), time_s, random.normal(4e8, 1e7)))
    return sort_samples(samples)


def encode_prometheus_record(sample):
    """Return `sample` as a record of prometheus-kafka-adapter."""
    metric, labels = parse_series_name(sample.name)
    timestamp = f"{np.datetime64(_to_unix_ms(sample.time_s), 'ms')}Z"
    return orjson.dumps({"name": metric, "labels": labels, "timestamp": timestamp, "value": str(sample.value)})
