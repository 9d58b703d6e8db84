"""Behavior that all formats share: filters, limits, bounded caches and diagnostics."""

import gc
import re
import tracemalloc
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest

from streamrcf.config.input import InputFormat, InputSettings
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.formats.record_limits import MAX_POINTS_PER_RECORD, MAX_RECORD_BYTES
from streamrcf.points import MAX_COLUMNS, MAX_NAME_BYTES
from streamrcf.rejection_causes import RejectionCause
from tests.support.decoding import (
    SAMPLE_CASES,
    build_record,
    create_decoder,
    decode_values,
    get_causes,
    get_named_values,
    read_sample,
)

LINES = "cpu,host=a,pid=1 user=1,idle=2\ncpu,host=b user=3\nmem,host=a used=4"


@pytest.mark.parametrize(
    ("settings", "values"),
    [
        ({"include": ["cpu.user"]}, [1, 3]),
        ({"include": ["cpu.*"], "exclude": ["*.idle"]}, [1, 3]),
        ({"exclude": ['*host="a"*']}, [3]),
        ({"include": ["cpu"]}, []),
    ],
)
def test_include_and_exclude_filter_series(settings, values):
    decoded = decode_values(LINES, format="influx_line", **settings)
    assert decoded.points.values.tolist() == values
    # Positions count skipped points, so they do not depend on the patterns.
    assert decoded.positions.tolist() == [{1: 0, 3: 2}[value] for value in values]
    assert decoded.skipped_count == 4 - len(values)


def test_excluded_series_is_not_rejected():
    values = [{"series": "x", "value": value} for value in ("abc", None, {"a": "b"})]
    decoded = decode_values(*values, {"series": "x" * 5000, "value": 1}, exclude=["x*"])
    assert (decoded.skipped_count, get_causes(decoded)) == (4, [])


def test_drop_labels_removes_matching_labels():
    assert ('cpu.user{host="a"}', 1) in get_named_values(decode_values(LINES, format="influx_line", drop_labels=["p*"]))


def test_topic_section_overrides_only_its_own_settings():
    settings = InputSettings(exclude=["*.idle"], topics={"lines": {"format": "influx_line"}})
    assert len(TopicDecoder(settings, "lines").decode([build_record(LINES)]).points) == 3
    assert get_causes(TopicDecoder(settings, "other").decode([build_record(LINES)])) == ["invalid_json"]


@pytest.mark.parametrize(
    ("build_value", "limit", "cause"),
    [
        (lambda size: b'{"series":"a","value":1}'.ljust(size), MAX_RECORD_BYTES, "too_large"),
        (lambda size: {"series": "é" + "a" * (size - 2), "value": 1}, MAX_NAME_BYTES, "name_too_long"),
        (lambda size: {"metric": "a", "l": "a" * (size - 7), "value": 1}, MAX_NAME_BYTES, "name_too_long"),
        (lambda size: {"series": "a", "value": dict.fromkeys(range(size), 1)}, MAX_COLUMNS, "too_many_columns"),
        (lambda size: [{"series": "a", "value": 1}] * size, MAX_POINTS_PER_RECORD, "too_many_points"),
    ],
)
def test_limit_is_exact(build_value, limit, cause):
    decoded = decode_values(build_value(limit + 1), build_value(limit))
    assert [(rejection.record_index, rejection.cause) for rejection in decoded.rejections] == [(0, cause)]
    assert set(decoded.record_indices.tolist()) == {1}


def test_deep_nesting_is_rejected():
    def build_nested_event(depth):
        return '{"metric":"a","value":1,"tags":{"t":' + "[" * depth + "]" * depth + "}}"

    decoded = decode_values(build_nested_event(100), build_nested_event(100_000))
    assert (len(decoded.points), get_causes(decoded)) == (1, ["too_deep"])


def test_rejections_per_record_are_capped():
    decoded = decode_values("x\n" * 500 + "a v=1", format="influx_line")
    assert (len(decoded.points), len(decoded.rejections)) == (1, 100)
    assert "400 more" in decoded.rejections[-1].detail


def test_rejection_detail_is_short_and_printable():
    [rejection] = decode_values({"series": "\x1b[2J\n" * 99, "value": "\x1b[2J\n" * 999}).rejections
    assert rejection.detail.isprintable()
    assert len(rejection.detail) < 300


OTLP_GAUGES = read_sample("otlp-gauges.pb")


@pytest.mark.parametrize(
    ("format", "build_value"),
    [
        ("plain_json", lambda index: {"series": f"s{index}", "value": 1}),
        ("plain_json", lambda index: {"metric": "m", f"label{index}": "x", "value": 1}),
        ("influx_line", lambda index: f"m,t={index} v=1"),
        ("telegraf_json", lambda index: {"name": "m", "fields": {f"v{index}": 1}}),
        ("otlp_proto", lambda index: OTLP_GAUGES.replace(b"sorter", b"%06d" % index)),
        ("vector", lambda index: {"name": f"m{index}", "kind": "absolute", "gauge": {"value": 1}}),
        ("prometheus_adapter", lambda index: {"name": "m", "labels": {"l": index}, "value": "1"}),
        ("connect_json", lambda index: {"schema": {"name": f"s{index}"}, "payload": {"v": 1}}),
    ],
)
def test_cache_memory_is_bounded_under_high_cardinality(format, build_value, monkeypatch):
    limit = 100_000
    monkeypatch.setattr("streamrcf.formats.series_catalog.MAX_CACHE_BYTES", limit)
    decoder = create_decoder(format)
    batches = [[build_record(build_value(index)) for index in range(start, start + 20)] for start in range(0, 1200, 20)]
    decoder.decode(batches[0])
    # Memory must be freed by reference counting, not by the next full collection.
    gc.disable()
    tracemalloc.start()
    try:
        assert all(len(decoder.decode(batch).points) >= 20 for batch in batches)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < 3 * limit


@pytest.mark.parametrize("configured", get_args(InputFormat))
def test_format_mismatch_is_reported(configured, registry):
    for name, case in SAMPLE_CASES.items():
        actual = case["format"]
        # Without its envelope, a Connect row is any JSON object.
        if actual == configured or not case.get("points") or (configured, actual) == ("connect_json", "plain_json"):
            continue
        decoder = create_decoder(configured, registry={"url": registry.url})
        decoded = decoder.decode([build_record(read_sample(name))] * 100)
        assert all(
            f'set format = "{actual}"' in rejection.detail
            for rejection in decoded.rejections
            if rejection.position == 0
        ), name
        assert decoded.rejections or configured == "connect_json", name
        messages = [line for line in iter(decoder.pop_diagnostic, None) if "looks like" in line]
        assert len(messages) == 1, name
        assert f"looks like {actual}, not {configured}" in messages[0]


def test_invalid_record_in_configured_format_has_no_diagnostic():
    decoder = create_decoder()
    decoder.decode([build_record(read_sample(name)) for name in ("bad-truncated.json", "bad-missing-value.json")])
    assert decoder.pop_diagnostic() is None


def test_missing_path_and_unmatched_patterns_are_reported():
    decoder = create_decoder(values=["v"], labels=["hots"], include=["nothing"])
    decoder.decode([build_record({"v": 1, "host": "a"})] * 100)
    assert "no field 'hots', which input.labels names" in decoder.pop_diagnostic()
    assert "check include and exclude" in decoder.pop_diagnostic()


def test_record_that_the_kafka_client_could_not_parse_keeps_its_cause():
    record = SimpleNamespace(value=b"", cause=RejectionCause.INVALID_BATCH, detail="corrupt batch")
    assert create_decoder().decode([record]).rejections == [(0, 0, "invalid_batch", "corrupt batch")]


def test_unexpected_reader_error_rejects_only_its_record(monkeypatch):
    monkeypatch.setattr("streamrcf.formats.readers.row_reader.parse_number", lambda value: 1 / 0)
    decoded = decode_values({"series": "a", "value": "1"}, {"series": "a", "value": 2})
    assert get_named_values(decoded) == [("a", 2)]
    assert "ZeroDivisionError" in decoded.rejections[0].detail


def test_manual_lists_every_decoding_cause():
    root = Path(__file__).parents[2]
    source = "".join(path.read_text() for path in (root / "streamrcf/formats").rglob("*.py"))
    used = {RejectionCause[name] for name in re.findall(r"RejectionCause\.(\w+)", source)}
    table = (root / "docs/inputs.md").read_text().partition("| `cause` |")[2]
    assert set(re.findall(r"`(\w+)`", table)) == used | {"time_in_future"}
