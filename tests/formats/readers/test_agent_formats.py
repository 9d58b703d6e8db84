"""The formats of metrics agents: line protocol, Telegraf's JSON, OTLP, Vector and Prometheus."""

import json
import math
import random
import re

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from streamrcf.formats.point_views import build_point_views
from tests.support.decoding import (
    NOW_MS,
    decode_values,
    get_causes,
    get_named_values,
)

NOW_NS = NOW_MS * 10**6


def generate_name(rng):
    return "w" + "".join(rng.choices('ab ,="#é\\{.', k=rng.randrange(6))).replace("\\", "\\x")


def format_line(name, tags, fields, time):
    def escape_text(text, special=", ="):
        return re.sub(f"([{special}])", r"\\\1", text)

    def format_value(value):
        if isinstance(value, str):
            return '"' + escape_text(value, r'"\\') + '"'
        return f"{value}i" if type(value) is int else str(value)

    series_key = ",".join(
        [escape_text(name, ", "), *(f"{escape_text(key)}={escape_text(value)}" for key, value in tags.items())]
    )
    return (
        f"{series_key} {','.join(f'{escape_text(key)}={format_value(value)}' for key, value in fields.items())} {time}"
    )


@pytest.mark.parametrize("seed", range(100))
def test_telegraf_metrics_round_trip_through_escaping_and_batching(seed):
    rng = random.Random(seed)
    series_keys = [
        (generate_name(rng).replace("{", ""), {generate_name(rng): generate_name(rng) for _ in range(rng.randrange(3))})
        for _ in range(2)
    ]
    metrics = []
    expected = []
    for name, tags in rng.choices(series_keys, k=4):
        choices = [
            rng.uniform(-9, 9) * 10 ** rng.randint(-30, 30),
            rng.randint(-99, 99),
            True,
            f"{generate_name(rng)}\nx y=1\\",
        ]
        fields = {generate_name(rng).replace("{", ""): rng.choice(choices) for _ in range(rng.randint(1, 4))}
        metrics.append({"name": name, "tags": tags, "fields": fields, "timestamp": NOW_NS})
        expected += [(f"{name}.{key}", tags, value) for key, value in fields.items() if type(value) in (int, float)]
    lines = [format_line(*metric.values()) for metric in metrics]
    for decoded in (
        decode_values(*lines, format="influx_line"),
        decode_values("# a comment\n\n" + rng.choice(["\n", "\r\n"]).join(lines), format="influx_line"),
        decode_values(*metrics, format="telegraf_json"),
        decode_values({"metrics": metrics}, format="telegraf_json"),
    ):
        actual = [(view["metric"], view["labels"], view["value"]) for view in build_point_views(decoded.points)]
        assert len(actual) == len(expected)
        assert all(point in actual for point in expected)
        assert not decoded.rejections


@pytest.mark.parametrize(
    "invalid_line", [b"a", b"a v=", b"a v=1x", b"a v=1 soon", b'a s="open', b"a,t v=1", b"a v=9,", b"a =1"]
)
def test_invalid_line_is_isolated(invalid_line):
    decoded = decode_values(b'a v=1\n%b\na v=2\na v=3,s="x"' % invalid_line, format="influx_line")
    assert (get_named_values(decoded), get_causes(decoded)) == ([("a.v", 1), ("a.v", 2), ("a.v", 3)], ["invalid_line"])


def test_line_timestamp_precision_is_inferred():
    decoded = decode_values(*(f"a v=1 {NOW_NS // 1000**power}" for power in range(4)), format="influx_line")
    assert decoded.points.time_ms.tolist() == [NOW_MS] * 4


def test_invalid_metric_in_telegraf_batch_is_isolated():
    good = {"name": "a", "fields": {"v": 1}}
    decoded = decode_values(
        {"metrics": [good | {"timestamp": "x"}, 7, good | {"name": ""}, good]}, format="telegraf_json"
    )
    assert (get_named_values(decoded), get_causes(decoded)) == (
        [("a.v", 1)],
        ["invalid_time", "wrong_shape", "missing_series"],
    )


def decode_otlp_points(format, points, resource=()):
    scopes = [{"metrics": [{"name": "m", "gauge": {"dataPoints": points}}]}]
    text = json.dumps({"resourceMetrics": [{"resource": {"attributes": resource}, "scopeMetrics": scopes}]})
    value = (
        text if format == "otlp_json" else json_format.Parse(text, ExportMetricsServiceRequest()).SerializeToString()
    )
    return decode_values(value, format=format)


@pytest.mark.parametrize("format", ["otlp_json", "otlp_proto"])
def test_otlp_point_attributes_of_every_type_override_resource(format):
    values = {
        "b": {"boolValue": False},
        "d": {"doubleValue": 0.5},
        "e": {},
        "i": {"intValue": "0"},
        "l": {"arrayValue": {"values": [{"stringValue": "x"}, {"intValue": "2"}]}},
        "m": {"kvlistValue": {"values": [{"key": "k", "value": {"stringValue": "v"}}]}},
        "y": {"bytesValue": "/wA="},
    }
    attributes = [{"key": key, "value": value} for key, value in values.items()]
    resource = [{"key": key, "value": {"stringValue": "r"}} for key in "br"]
    [view] = build_point_views(
        decode_otlp_points(format, [{"attributes": attributes, "timeUnixNano": NOW_NS, "asInt": 1}], resource).points
    )
    assert view["labels"] == {"b": "false", "d": "0.5", "i": "0", "l": "x,2", "m": "k=v", "r": "r", "y": "ff00"}


@pytest.mark.parametrize("format", ["otlp_json", "otlp_proto"])
def test_otlp_point_without_time_is_isolated(format):
    decoded = decode_otlp_points(
        format, [{"asInt": 1}, {"asInt": 2, "timeUnixNano": "0"}, {"asInt": 3, "timeUnixNano": NOW_NS}]
    )
    assert (get_named_values(decoded), get_causes(decoded)) == ([("m", 3)], ["missing_time"] * 2)


@pytest.mark.parametrize("format", ["otlp_json", "otlp_proto"])
def test_otlp_resource_over_name_limit_is_rejected_once(format):
    resource = [{"key": "process.command_line", "value": {"stringValue": "x" * 3000}}]
    assert get_causes(decode_otlp_points(format, [{"asInt": 3, "timeUnixNano": NOW_NS}] * 3, resource)) == [
        "name_too_long"
    ]


def test_vector_accepts_null_and_list_tags_and_skips_nan():
    event = {"name": "m", "tags": {"a": None, "b": ["x", "y"]}, "kind": "incremental"}
    decoded = decode_values(*(event | {"gauge": {"value": value}} for value in (2, None, math.nan)), format="vector")
    assert build_point_views(decoded.points) == [
        {"metric": "m", "labels": {"b": "x,y"}, "time_ms": NOW_MS, "value": 2, "kind": "delta"}
    ]
    assert (decoded.skipped_count, get_causes(decoded)) == (2, [])


def test_vector_log_event_is_rejected():
    assert get_causes(decode_values({"message": "hello", "host": "a"}, format="vector")) == ["wrong_shape"]


def test_prometheus_suffixes_mark_counters_and_infinity_is_skipped():
    samples = [("a_total", "1"), ("a_sum", "1"), ("a_count", "1"), ("total_a", "1"), ("a", "+Inf"), ("a", "x")]
    decoded = decode_values(
        *({"name": name, "labels": {}, "value": value} for name, value in samples), format="prometheus_adapter"
    )
    assert [view["kind"] for view in build_point_views(decoded.points)] == ["counter"] * 3 + ["gauge"]
    assert (decoded.skipped_count, get_causes(decoded)) == (1, ["value_not_number"])


def test_prometheus_series_that_streamrcf_exports_are_skipped():
    decoded = decode_values({"name": "streamrcf:a:upper", "labels": {}, "value": "1"}, format="prometheus_adapter")
    assert (len(decoded.points), decoded.skipped_count) == (0, 1)
