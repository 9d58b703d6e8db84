"""Records that real producers wrote."""

from google.protobuf import json_format
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from streamrcf.formats.point_views import build_point_views
from tests.support.decoding import (
    CAPTURED_DIRECTORY,
    NOW_MS,
    decode_values,
    get_named_values,
    sort_views,
)


def decode_captured(*names, **settings):
    decoded = decode_values(*((CAPTURED_DIRECTORY / name).read_bytes() for name in names), **settings)
    assert not decoded.rejections
    return decoded


def test_telegraf_formats_agree_and_mark_counters():
    lines = sort_views(build_point_views(decode_captured("telegraf-net.lp", format="influx_line").points))
    assert lines == sort_views(build_point_views(decode_captured("telegraf-net.json", format="telegraf_json").points))
    assert lines[0] == {
        "metric": "net.bytes_recv",
        "labels": {"host": "vm", "interface": "eth0"},
        "time_ms": 1799170910000,
        "value": 1073691250,
        "kind": "counter",
    }
    assert [view["metric"] for view in lines if view["kind"] == "gauge"] == ["net.speed"]


def test_telegraf_gauges_are_read_and_text_is_skipped():
    decoded = decode_captured("telegraf-cpu.lp", "telegraf-uptime-text.lp", format="influx_line")
    assert ('cpu.usage_user{cpu="cpu-total",host="vm"}', 88.7550200803207) in get_named_values(decoded)
    assert [view["kind"] for view in build_point_views(decoded.points)] == ["gauge"] * 10
    assert decoded.skipped_count == 1


def test_otlp_protobuf_matches_its_json_encoding():
    for name, kinds in ("otel-network.pb", {"counter", "gauge"}), ("otel-load.pb", {"gauge"}):
        request = ExportMetricsServiceRequest.FromString((CAPTURED_DIRECTORY / name).read_bytes())
        views = build_point_views(decode_captured(name, format="otlp_proto").points)
        text = json_format.MessageToJson(request)
        assert views == build_point_views(decode_values(text, format="otlp_json").points)
        assert len(views) == text.count("timeUnixNano")
        assert {view["kind"] for view in views} == kinds


def test_otlp_json_point_has_resource_and_point_labels():
    assert build_point_views(decode_captured("otel-memory.json", format="otlp_json").points)[0] == {
        "metric": "system.memory.usage",
        "labels": {"host.name": "kiln-01", "state": "used"},
        "time_ms": 1799170903245,
        "value": 1902538752,
        "kind": "gauge",
    }


def test_debezium_decimals_are_read_without_paths():
    decoded = decode_captured(
        *(f"debezium-{op}.json" for op in ("snapshot", "insert", "update", "delete")), format="debezium"
    )
    assert get_named_values(decoded) == [
        ('tonnes{silo="east-1"}', 312.5),
        ('moisture{silo="east-1"}', 0.125),
        ('celsius{silo="east-1"}', -4.5),
        ('tonnes{silo="west-2"}', -0.75),
        ('moisture{silo="west-2"}', 11),
        ('tonnes{silo="east-1"}', 309.75),
        ('moisture{silo="east-1"}', 0.125),
        ('celsius{silo="east-1"}', -4.5),
    ]
    assert (decoded.points.time_ms - NOW_MS).tolist() == [500] * 3 + [60_000] * 2 + [120_000] * 3
