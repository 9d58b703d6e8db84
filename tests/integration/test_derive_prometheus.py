"""Each supported expression agrees with a real Prometheus on the same samples."""

import subprocess
from urllib.parse import urlencode

import numpy as np
import orjson
import pytest

from streamrcf.series_names import format_series_name
from tests.support.member_streams import FIRST_TIME_S, derive_values, generate_service, sort_samples
from tests.support.network import fetch_url
from tests.support.programs import find_program
from tests.support.prometheus_server import RealPrometheus

ERRORS = 'sum by (service) (rate(requests_total{code=~"5.."}[5m]))'
BUCKETS = "sum by (service, le) (rate(latency_seconds_bucket[5m]))"
EXPRESSIONS = [
    "memory_bytes",
    'memory_bytes{service="shop", pod!="shop-0-1"}',
    '{__name__=~"memory_.*", pod!~".*-2"}',
    'rate(requests_total{code="200"}[5m])',
    'increase(requests_total{code="200"}[10m])',
    "sum(rate(requests_total[1m]))",
    "sum without (pod, code) (rate(requests_total[5m]))",
    "avg by (service) (memory_bytes)",
    "min by (service) (rate(latency_seconds_count[5m]))",
    "max without (pod) (memory_bytes)",
    "count by (service) (requests_total)",
    "max(sum by (service) (rate(requests_total[5m])))",
    f"{ERRORS} / sum by (service) (rate(requests_total[5m]))",
    "rate(latency_seconds_sum[5m]) / rate(latency_seconds_count[5m])",
    'rate(requests_total{code="200"}[5m]) + ignoring (code) rate(latency_seconds_count[5m])',
    "memory_bytes / on (pod) rate(latency_seconds_count[5m])",
    "100 * (1 - sum(memory_bytes) / 2 ^ 33)",
    "-count(memory_bytes) % 4 - 1",
    f"histogram_quantile(0.5, {BUCKETS})",
    f"histogram_quantile(0.99, {BUCKETS})",
    f"histogram_quantile(1, {BUCKETS})",
    "histogram_quantile(0.9, rate(latency_seconds_bucket[5m]))",
]
# A range of 75 s holds the five samples that span one interval.
AUTOMATIC_EXPRESSIONS = {
    "requests:rate": "sum by (service) (rate(requests_total[75s]))",
    "requests:error_ratio": f"{ERRORS} / sum by (service) (rate(requests_total[5m]))".replace("5m", "75s"),
    "latency_seconds:p99": f"histogram_quantile(0.99, {BUCKETS})".replace("5m", "75s"),
    "latency_seconds:mean": "sum by (service) (rate(latency_seconds_sum[75s])) "
    "/ sum by (service) (rate(latency_seconds_count[75s]))",
    "memory_bytes:max": "max by (service) (avg_over_time(memory_bytes[1m]))",
}
# From when the longest range is full, to the last closed interval.
COMPARED_TIMES_S = range(720, 1740, 60)


@pytest.fixture(scope="module")
def samples():
    services = [
        generate_service(seed, 30, name, step_s=15, rate=1000, error_ratio=0.05)
        for seed, name in enumerate(["shop", "cart"])
    ]
    return sort_samples([sample for service in services for sample in service])


@pytest.fixture(scope="module")
def prometheus_url(samples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("prometheus")
    lines = [f"{sample.name} {sample.value} {FIRST_TIME_S + sample.time_s}\n" for sample in samples]
    (directory / "samples").write_text("".join(lines) + "# EOF\n")
    backfill = [find_program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "samples", "tsdb"]
    subprocess.run(backfill, cwd=directory, check=True, capture_output=True)
    with RealPrometheus(directory) as prometheus:
        yield prometheus.url


def query_prometheus(url, expression, metric):
    """Return the values of `expression` at COMPARED_TIMES_S, by series name."""
    start_s = FIRST_TIME_S + COMPARED_TIMES_S[0]
    query = {"query": expression, "start": start_s, "end": FIRST_TIME_S + COMPARED_TIMES_S[-1], "step": 60}
    results = orjson.loads(fetch_url(f"{url}/api/v1/query_range?{urlencode(query)}").text)["data"]["result"]
    for result in results:
        result["metric"].pop("__name__", None)
    return {format_series_name(metric, row["metric"]): [float(pair[1]) for pair in row["values"]] for row in results}


def assert_agreement(derived, expected, metric):
    assert expected
    assert {name for name in derived if name.partition("{")[0] == metric} == expected.keys()
    for name, expected_values in expected.items():
        np.testing.assert_allclose([derived[name][time_s] for time_s in COMPARED_TIMES_S], expected_values, rtol=0.01)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression_agrees_within_one_percent(samples, prometheus_url, expression):
    derived = derive_values(samples, derive=[{"name": "result", "expr": expression}])
    assert_agreement(derived, query_prometheus(prometheus_url, expression, "result"), "result")


@pytest.mark.parametrize(("metric", "expression"), AUTOMATIC_EXPRESSIONS.items())
def test_automatic_series_agrees_within_one_percent(samples, prometheus_url, metric, expression):
    assert_agreement(derive_values(samples), query_prometheus(prometheus_url, expression, metric), metric)
