"""Histograms and summaries in every format, start times, scopes, and the members that `drop_labels` merges."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from streamrcf.config.input import InputSettings
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.formats.point_views import build_point_views
from streamrcf.formats.record_limits import MAX_POINTS_PER_RECORD
from streamrcf.points import NO_START_MS, MetricKind
from streamrcf.series_names import MEMBER_LABEL, parse_series_name, remove_member_label
from tests.support.decoding import NOW_MS, build_record, decode_values, get_causes, get_named_values

START_MS = NOW_MS - 60_000
TIMES = {"timeUnixNano": f"{NOW_MS}000000", "startTimeUnixNano": f"{START_MS}000000"}
DELTA, CUMULATIVE = 1, 2
EXPLICIT_POINT = {"count": "20", "sum": 4.75, "explicitBounds": [0.1, 1], "bucketCounts": ["14", "5", "1"]}
HISTOGRAM_VALUES = {
    "m_count": 20,
    "m_sum": 4.75,
    'm_bucket{le="0.1"}': 14,
    'm_bucket{le="1"}': 19,
    'm_bucket{le="+Inf"}': 20,
}
SUMMARY_VALUES = {"m_count": 20, "m_sum": 4.75, 'm{quantile="0.5"}': 0.1, 'm{quantile="0.99"}': 2}


@pytest.fixture(params=["otlp_json", "otlp_proto"])
def decode_otlp(request):
    """Return a function that decodes one record with the given resourceMetrics."""

    def decode_resources(*resources, **settings):
        text = json.dumps({"resourceMetrics": resources})
        if request.param == "otlp_json":
            return decode_values(text, format="otlp_json", **settings)
        value = json_format.Parse(text, ExportMetricsServiceRequest()).SerializeToString()
        return decode_values(value, format="otlp_proto", **settings)

    return decode_resources


def build_metric(data_field, *points, name="m", **fields):
    return {"name": name, data_field: {"dataPoints": [TIMES | point for point in points], **fields}}


def build_resource(*metrics):
    return {"scopeMetrics": [{"metrics": metrics}]}


def build_attributes(**labels):
    return [{"key": key, "value": {"stringValue": value}} for key, value in labels.items()]


def build_exponential_point(observations, scale):
    counts = Counter(math.ceil(math.log2(value) * 2**scale) - 1 for value in observations)
    bucket_counts = [str(counts[index]) for index in range(min(counts), max(counts) + 1)]
    positive = {"offset": min(counts), "bucketCounts": bucket_counts}
    return {"count": len(observations), "scale": scale, "positive": positive}


def get_values(decoded):
    assert not decoded.rejections
    return dict(get_named_values(decoded))


def get_kinds(decoded):
    return {series.kind for series in decoded.points.series}


def get_sparse_buckets(decoded):
    """Return the count of each non-empty bucket by its bounds."""
    views = [view for view in build_point_views(decoded.points) if "gt" in view["labels"] and view["value"]]
    return {(float(view["labels"]["gt"]), float(view["labels"]["le"])): view["value"] for view in views}


@pytest.mark.parametrize(("temporality", "kind"), [(DELTA, MetricKind.DELTA), (CUMULATIVE, MetricKind.COUNTER)])
def test_otlp_explicit_histogram(decode_otlp, temporality, kind):
    decoded = decode_otlp(build_resource(build_metric("histogram", EXPLICIT_POINT, aggregationTemporality=temporality)))
    assert (get_values(decoded), get_kinds(decoded)) == (HISTOGRAM_VALUES, {kind})
    assert set(decoded.points.start_ms) == {START_MS}


def test_otlp_histogram_without_sum_or_buckets_has_only_a_count(decode_otlp):
    decoded = decode_otlp(build_resource(build_metric("histogram", {"count": 3}, EXPLICIT_POINT | {"flags": 1})))
    assert (get_values(decoded), decoded.skipped_count) == ({"m_count": 3}, 1)


def test_otlp_summary(decode_otlp):
    quantiles = [{"quantile": 0.5, "value": 0.1}, {"quantile": 0.99, "value": 2}, {"quantile": 1, "value": "NaN"}]
    decoded = decode_otlp(
        build_resource(build_metric("summary", {"count": 20, "sum": 4.75, "quantileValues": quantiles}))
    )
    assert get_values(decoded) == SUMMARY_VALUES
    assert [view["kind"] for view in build_point_views(decoded.points)] == ["counter", "counter", "gauge", "gauge"]


@pytest.mark.parametrize("scale", [-1, 0, 2, 3, 8])
@pytest.mark.parametrize("seed", range(3))
def test_exponential_buckets_hold_their_observations_at_every_scale(decode_otlp, scale, seed):
    observations = np.random.default_rng(seed).lognormal(-2, 1.5, 200)
    metric = build_metric("exponentialHistogram", build_exponential_point(observations, scale))
    buckets = get_sparse_buckets(decode_otlp(build_resource(metric)))
    assert sum(buckets.values()) == len(observations)
    for (lower_bound, upper_bound), count in buckets.items():
        assert count == np.count_nonzero((lower_bound < observations) & (observations <= upper_bound))
        assert upper_bound / lower_bound == pytest.approx(2**2 ** -min(scale, 2), rel=1e-4)


def test_exponential_histogram_with_zero_and_negative_observations(decode_otlp):
    point = {"count": 9, "zeroCount": 2, "negative": {"offset": 1, "bucketCounts": [3, 4]}}
    decoded = decode_otlp(build_resource(build_metric("exponentialHistogram", point)))
    assert get_sparse_buckets(decoded) == {(0, 0): 2, (-4, -2): 3, (-8, -4): 4}


@pytest.mark.parametrize("offset", [-(2**31), 2**31 - 1])
@pytest.mark.parametrize("scale", [-10, 20])
def test_extreme_exponential_bucket_has_finite_bounds(decode_otlp, offset, scale):
    point = {"count": 1, "scale": scale, "positive": {"offset": offset, "bucketCounts": [1]}}
    [bounds] = get_sparse_buckets(decode_otlp(build_resource(build_metric("exponentialHistogram", point))))
    assert np.isfinite(bounds).all()


@pytest.mark.parametrize(
    ("data_field", "point", "cause"),
    [
        ("histogram", EXPLICIT_POINT | {"explicitBounds": [1]}, "wrong_shape"),
        ("histogram", EXPLICIT_POINT | {"timeUnixNano": "0"}, "missing_time"),
        ("exponentialHistogram", {"scale": 10**9, "zeroCount": 1}, "wrong_shape"),
    ],
)
def test_invalid_otlp_histogram_is_isolated(decode_otlp, data_field, point, cause):
    decoded = decode_otlp(
        build_resource(build_metric(data_field, point), build_metric("gauge", {"asInt": 1}, name="g"))
    )
    assert (get_named_values(decoded), get_causes(decoded)) == ([("g", 1)], [cause])


def test_histograms_over_the_point_limit_do_not_take_gauges_with_them(decode_otlp):
    point = {"count": 0, "explicitBounds": list(range(997)), "bucketCounts": [0] * 998}
    histogram = build_metric("histogram", *[point] * (MAX_POINTS_PER_RECORD // 1000 + 1))
    decoded = decode_otlp(build_resource(histogram, build_metric("gauge", {"asInt": 1}, name="g")))
    assert get_causes(decoded) == ["too_many_points"]
    assert decoded.points.series[decoded.points.index[0]].name == "g"
    assert MAX_POINTS_PER_RECORD - 1000 < len(decoded.points) < MAX_POINTS_PER_RECORD


@pytest.mark.parametrize(
    ("settings", "expected_count"), [({"include": ["m"]}, 5), ({"exclude": ["m"]}, 0), ({"exclude": ["*_bucket"]}, 2)]
)
def test_histogram_is_selected_by_its_own_name_or_those_of_its_parts(decode_otlp, settings, expected_count):
    decoded = decode_otlp(build_resource(build_metric("histogram", EXPLICIT_POINT)), **settings)
    assert len(decoded.points) == expected_count


def test_otlp_start_time_belongs_to_its_own_point(decode_otlp):
    points = [{"asInt": 1}, {"asInt": 2, "startTimeUnixNano": "0"}, {"asInt": 3, "startTimeUnixNano": str(2**63)}]
    counter = build_metric("sum", *points, {"asInt": 4}, isMonotonic=True)
    decoded = decode_otlp(build_resource(counter, build_metric("gauge", {"asInt": 5}, name="g")))
    assert decoded.points.start_ms.tolist() == [START_MS, NO_START_MS, NO_START_MS, START_MS, NO_START_MS]


def test_otlp_scope_is_a_label_only_of_a_metric_that_scopes_share(decode_otlp):
    scopes = [
        {"scope": {"name": name}, "metrics": [build_metric("gauge", {"asInt": value}, name=n) for n in ("m", name)]}
        for value, name in enumerate("ab")
    ]
    expected = {'m{otel.scope.name="a"}': 0, "a": 0, 'm{otel.scope.name="b"}': 1, "b": 1}
    assert get_values(decode_otlp({"scopeMetrics": scopes})) == expected
    assert get_values(decode_otlp(*({"scopeMetrics": [scope]} for scope in scopes))) == expected


def test_dropped_labels_keep_counters_apart_and_merge_gauges(decode_otlp):
    points = [{"asInt": 1, "attributes": build_attributes(thread=thread)} for thread in "12"]
    metrics = build_resource(build_metric("sum", *points, isMonotonic=True), build_metric("gauge", *points, name="g"))
    resources = [metrics | {"resource": {"attributes": build_attributes(pod=pod, job="a")}} for pod in "12"]
    decoded = decode_otlp(*resources, drop_labels=["pod", "thread"], include=['?{job="a"}'])
    names = [series.name for series in decoded.points.series]
    assert Counter(map(remove_member_label, names)) == {'m{job="a"}': 4, 'g{job="a"}': 1}
    assert sum(MEMBER_LABEL in parse_series_name(name)[1] for name in names) == 4


def decode_vector(kind="absolute", **fields):
    return decode_values({"name": "m", "kind": kind, **fields}, format="vector")


@pytest.mark.parametrize(
    "last_buckets", [[], [{"upper_limit": "inf", "count": 1}], [{"upper_limit": None, "count": 1}]]
)
def test_vector_histogram(last_buckets):
    buckets = [{"upper_limit": 0.1, "count": 14}, {"upper_limit": 1.0, "count": 5}, *last_buckets]
    decoded = decode_vector(aggregated_histogram={"buckets": buckets, "count": 20, "sum": 4.75})
    assert (get_values(decoded), get_kinds(decoded)) == (HISTOGRAM_VALUES, {MetricKind.COUNTER})


def test_vector_summary():
    quantiles = [{"quantile": 0.5, "value": 0.1}, {"quantile": 0.9, "value": None}, {"quantile": 0.99, "value": 2}]
    assert (
        get_values(decode_vector(aggregated_summary={"quantiles": quantiles, "count": 20, "sum": 4.75}))
        == SUMMARY_VALUES
    )


def test_vector_distribution():
    samples = [{"value": value, "rate": rate} for value, rate in [(2, 1), (1.9, 10), (0, 1), (-1, 1)]]
    decoded = decode_vector("incremental", distribution={"samples": samples, "statistic": "histogram"})
    assert get_sparse_buckets(decoded) == {(1.68179, 2): 11, (0, 0): 1, (-1, -0.840896): 1}
    assert (get_values(decoded)["m_count"], get_values(decoded)["m_sum"]) == (13, 20)
    assert get_kinds(decoded) == {MetricKind.DELTA}


def test_vector_interval_gives_the_start_time():
    event = {"name": "m", "kind": "incremental", "counter": {"value": 1}}
    events = [event | {"interval_ms": interval_ms} for interval_ms in (60_000, None, 1e300)]
    assert decode_values(*events, format="vector").points.start_ms.tolist() == [START_MS, NO_START_MS, NO_START_MS]


def test_vector_increments_merge_when_a_label_is_dropped():
    events = [{"name": "m", "kind": "incremental", "tags": {"id": tag}, "counter": {"value": 1}} for tag in "12"]
    assert get_named_values(decode_values(*events, format="vector", drop_labels=["id"])) == [("m", 1), ("m", 1)]


@pytest.fixture(params=["telegraf_json", "influx_line"])
def decode_telegraf(request):
    """Return a function that decodes metrics, each a name, tags and fields."""

    def encode_metric(name, tags, fields):
        if request.param == "telegraf_json":
            return {"name": name, "tags": tags, "fields": fields}
        tag_text = "".join(f",{key}={value}" for key, value in tags.items())
        return f"{name}{tag_text} " + ",".join(f"{key}={value}" for key, value in fields.items())

    return lambda *metrics: decode_values(*(encode_metric(*metric) for metric in metrics), format=request.param)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"+Inf": 20, "1": 19, "0.1": 14}, HISTOGRAM_VALUES),
        ({"0.5": 0.1, "0.99": 2}, SUMMARY_VALUES),
        # A scrape in protobuf has no bucket of infinity.
        ({"1": 19, "0.1": 14}, HISTOGRAM_VALUES),
        ({"1e+06": 19}, {"m_count": 20, "m_sum": 4.75, 'm_bucket{le="1000000"}': 19, 'm_bucket{le="+Inf"}': 20}),
    ],
)
def test_telegraf_metric_version_1(decode_telegraf, fields, expected):
    assert get_values(decode_telegraf(("m", {}, {"count": 20, **fields, "sum": 4.75}))) == expected


def test_telegraf_histogram_without_sum(decode_telegraf):
    assert get_values(decode_telegraf(("m", {}, {"count": 2, "+Inf": 2}))) == {"m_count": 2, 'm_bucket{le="+Inf"}': 2}


def test_telegraf_summary_without_quantiles_keeps_its_names(decode_telegraf):
    decoded = decode_telegraf(("m", {"url": "u"}, {"count": 20, "sum": 4}))
    assert get_values(decoded) == {'m_count{url="u"}': 20, 'm_sum{url="u"}': 4}


@pytest.mark.parametrize(
    "fields", [{"count": 1, "sum": 2}, {"200": 1, "500": 2}, {"count": 1, "sum": 2, "5": 3, "a": 4}]
)
def test_other_telegraf_fields_with_such_names_are_gauges(decode_telegraf, fields):
    decoded = decode_telegraf(("m", {}, fields))
    assert get_values(decoded) == {f"m.{name}": value for name, value in fields.items()}
    assert get_kinds(decoded) == {MetricKind.GAUGE}


def test_telegraf_metric_version_2_and_histogram_aggregator_give_counters(decode_telegraf):
    decoded = decode_telegraf(
        ("prometheus", {}, {"m_count": 20, "m_sum": 4.75}),
        ("prometheus", {"le": "+Inf"}, {"m_bucket": 20}),
        ("cpu", {"le": "10"}, {"usage_idle_bucket": 3}),
        ("cpu", {"gt": "-Inf", "le": "10"}, {"usage_user_bucket": 3}),
    )
    assert (len(decoded.points), get_kinds(decoded)) == (5, {MetricKind.COUNTER})


@pytest.mark.parametrize(
    ("metric", "configured_kind", "series_count"),
    [("a", "auto", 1), ("a", "counter", 2), ("a_count", "auto", 2), ("a_count", "gauge", 1)],
)
def test_configured_kind_decides_whether_merged_series_are_summed(metric, configured_kind, series_count):
    decoder = TopicDecoder(InputSettings(drop_labels=["pod"]), "metrics", {metric: configured_kind}.__getitem__)
    decoded = decoder.decode([build_record({"metric": metric, "pod": pod, "value": 1}) for pod in "12"])
    assert len(decoded.points.series) == series_count
