"""Records of each format give the right scored values, through `score`."""

import json
import math
from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.support.cli_runner import collect_output_records
from tests.support.decoding import NOW_MS

MINUTE_COUNT = 12
REQUESTS_PER_MINUTE = 600
# The latencies of each minute, in seconds.
LATENCIES = np.linspace(0.1, 1, REQUESTS_PER_MINUTE)
BOUNDS = [0.25, 0.5, 1.0, 2.0]
BUCKET_COUNTS = np.histogram(LATENCIES - 1e-9, [0, *BOUNDS, math.inf])[0]


def get_time_ms(minute):
    return NOW_MS + 60_000 * minute + 5000


def score_records(directory, records, format, settings=""):
    """Return the median of the scored values of each series."""
    (path := directory / "records.jsonl").write_text("\n".join(map(json.dumps, records)))
    (config := directory / "settings.toml").write_text(f'[input]\nformat = "{format}"\n{settings}')
    values_by_series = defaultdict(list)
    for score in collect_output_records("score", "--records", path, "--config", config, "--scores", "-"):
        values_by_series[score["series"]].append(score["value"])
    return {name: np.median(values) for name, values in values_by_series.items()}


def build_otlp_record(minute, start_minute, data_field, point, instance="a", **fields):
    times = {"timeUnixNano": get_time_ms(minute) * 10**6, "startTimeUnixNano": get_time_ms(start_minute) * 10**6}
    resource = {"attributes": [{"key": "service.instance.id", "value": {"stringValue": instance}}]}
    metric = {"name": "m", data_field: {"dataPoints": [times | point], **fields}}
    return {"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": [metric]}]}]}


def build_totals(minute_count):
    return {"count": minute_count * REQUESTS_PER_MINUTE, "sum": minute_count * LATENCIES.sum()}


def build_otlp_explicit(minute):
    point = build_totals(1) | {"explicitBounds": BOUNDS, "bucketCounts": BUCKET_COUNTS.tolist()}
    return build_otlp_record(minute, minute - 1, "histogram", point, aggregationTemporality=1)


def build_otlp_exponential(minute):
    scale = 6 - minute // 3
    counts = Counter(math.ceil(math.log2(latency) * 2**scale) - 1 for latency in LATENCIES)
    bucket_counts = [minute * counts[index] for index in range(min(counts), max(counts) + 1)]
    point = build_totals(minute) | {"scale": scale, "positive": {"offset": min(counts), "bucketCounts": bucket_counts}}
    return build_otlp_record(minute, 0, "exponentialHistogram", point, aggregationTemporality=2)


def build_otlp_summary(minute):
    point = build_totals(minute) | {"quantileValues": [{"quantile": 0.99, "value": 0.99}]}
    return build_otlp_record(minute, 0, "summary", point)


def build_vector_distribution(minute):
    distribution = {"samples": [{"value": latency, "rate": 1} for latency in LATENCIES]}
    return {"name": "m", "timestamp": get_time_ms(minute), "kind": "incremental", "distribution": distribution}


def build_telegraf_histogram(minute):
    buckets = dict(zip(map(str, BOUNDS), (minute * BUCKET_COUNTS.cumsum()).tolist(), strict=False))
    return {"name": "m", "timestamp": get_time_ms(minute), "fields": build_totals(minute) | buckets}


@pytest.mark.parametrize(
    ("format", "build_record"),
    [
        ("otlp_json", build_otlp_explicit),
        ("otlp_json", build_otlp_exponential),
        ("otlp_json", build_otlp_summary),
        ("vector", build_vector_distribution),
        ("telegraf_json", build_telegraf_histogram),
    ],
)
def test_histogram_yields_rate_mean_and_p99(format, build_record, tmp_path):
    values = score_records(tmp_path, map(build_record, range(1, MINUTE_COUNT)), format)
    assert [values["m:rate"], values["m:mean"], values["m:p99"]] == pytest.approx([10, 0.55, 0.99], rel=0.01)
    assert not [name for name in values if "_bucket" in name]


def test_service_rate_continues_across_random_instance_ids(tmp_path):
    records = []
    for minute in range(3 * MINUTE_COUNT):
        start_minute = minute - minute % 3 - 1
        point = {"asInt": (minute - start_minute) * REQUESTS_PER_MINUTE}
        records.append(build_otlp_record(minute, start_minute, "sum", point, f"id{start_minute}", isMonotonic=True))
    assert score_records(tmp_path, records, "otlp_json")["m:rate"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("format", "metric"), [("prometheus_adapter", "requests_total"), ("plain_json", "requests_total")]
)
def test_counters_merged_by_drop_labels_give_their_summed_rate(format, metric, tmp_path):
    name_field = "name" if format == "prometheus_adapter" else "metric"
    records = [
        {name_field: metric, "labels": {"pod": pod}, "timestamp": get_time_ms(minute), "value": first + 600 * minute}
        for minute in range(MINUTE_COUNT)
        for pod, first in (("a", 0), ("b", 10**6))
    ]
    assert score_records(tmp_path, records, format, 'drop_labels = ["pod"]') == {metric: pytest.approx(20)}
