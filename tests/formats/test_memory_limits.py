"""No record and no sequence of records expands without bound."""

import tracemalloc

import pytest

from streamrcf.formats.record_limits import MAX_ELEMENTS_PER_RECORD, MAX_POINTS_PER_RECORD
from tests.support.decoding import (
    build_avro_schema,
    build_record,
    create_decoder,
    decode_values,
    encode_avro,
    get_causes,
    get_named_values,
)

COLUMN_NAMES = [f"c{index}" for index in range(500)]


def measure_peak_bytes(function):
    """Return the result of `function` and the peak of the memory that it allocates."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("format", "prefix", "element", "suffix"),
    [
        ("plain_json", b'{"value":[', b"[],", b"0]}"),
        ("connect_json", b'{"value":[', b"{},", b"0]}"),
        ("debezium", b'{"op":"c","after":{"value":[', b"1.0,", b"0]}}"),
        ("telegraf_json", b'{"fields":{"value":[', b"{},", b"0]}}"),
        ("vector", b"", b"{}\n", b""),
        ("prometheus_adapter", b'{"name":"a","labels":{},"value":[', b"[],", b"0]}"),
        ("otlp_json", b'{"resourceMetrics":[', b"{},", b"{}]}"),
        ("otlp_proto", b"", b"\n\0", b""),
        ("influx_line", b"", b"ab\n", b""),
    ],
)
def test_record_with_too_many_elements_is_rejected_before_parsing(format, prefix, element, suffix):
    decoder = create_decoder(format)
    record = build_record(prefix + element * (MAX_ELEMENTS_PER_RECORD + 1) + suffix)
    decoded, peak_bytes = measure_peak_bytes(lambda: decoder.decode([record]))
    assert get_causes(decoded) == ["too_large"]
    assert peak_bytes < len(record.value)


@pytest.mark.parametrize(("item_count", "causes"), [(100, []), (1_000_000, ["too_large"])])
def test_avro_items_with_zero_length_fields_are_bounded(item_count, causes, registry):
    item = build_avro_schema("Item", flag="boolean", **dict.fromkeys(COLUMN_NAMES, "null"))
    registry.register_schema(5, build_avro_schema(v="double", items={"type": "array", "items": item}))
    encoded_schema = build_avro_schema(v="double", items={"type": "array", "items": "boolean"})
    value = encode_avro(5, encoded_schema, {"v": 1, "items": [True] * item_count})
    assert get_causes(decode_values(value, format="confluent_avro", registry={"url": registry.url})) == causes


def test_large_avro_record_with_few_elements_is_read(registry):
    schema = build_avro_schema(v="double", blob="bytes", items={"type": "array", "items": "long"})
    registry.register_schema(5, schema)
    value = encode_avro(5, schema, {"v": 1, "blob": bytes(2 * MAX_ELEMENTS_PER_RECORD), "items": [1, 2]})
    assert get_named_values(decode_values(value, format="confluent_avro", registry={"url": registry.url})) == [("v", 1)]


@pytest.mark.parametrize(("multivariate", "cause"), [(False, "too_many_points"), (True, "too_large")])
def test_configured_paths_do_not_multiply_rows_without_bound(multivariate, cause):
    rows = [{"c0": 1}] * MAX_POINTS_PER_RECORD
    decoded = decode_values(rows, {"c0": 2}, values=COLUMN_NAMES, multivariate=multivariate)
    assert get_causes(decoded) == [cause]
    assert decoded.record_indices.tolist() == [1]


@pytest.mark.parametrize(
    ("format", "value"),
    [
        ("influx_line", f"m,t={'x' * 2000} " + ",".join(f"f{index}=1" for index in range(20_000))),
        ("connect_json", {"metric": "x" * 2000} | {f"f{index}": 1 for index in range(2000)}),
    ],
    ids=["influx_line", "connect_json"],
)
def test_long_name_repeated_for_each_point_is_bounded(format, value, monkeypatch):
    limit_bytes = 1_000_000
    monkeypatch.setattr("streamrcf.formats.series_catalog.MAX_CACHE_BYTES_PER_RECORD", limit_bytes)
    decoder = create_decoder(format)
    record = build_record(value)
    decoded, peak_bytes = measure_peak_bytes(lambda: decoder.decode([record]))
    assert get_causes(decoded) == ["too_large"]
    assert peak_bytes < 4 * limit_bytes


def test_cache_limit_of_a_record_does_not_count_other_records(monkeypatch):
    monkeypatch.setattr("streamrcf.formats.series_catalog.MAX_CACHE_BYTES_PER_RECORD", 10_000)
    assert len(decode_values(*(f"m,t={index} v=1" for index in range(100)), format="influx_line").points) == 100


def test_numeric_label_list_does_not_expand():
    record = build_record({"metric": "a", "tags": {"t": [1e308] * 100_000}, "value": 1})
    decoded, peak_bytes = measure_peak_bytes(lambda: create_decoder().decode([record]))
    assert get_causes(decoded) == ["name_too_long"]
    assert peak_bytes < 10 * len(record.value)


def test_nested_connect_envelopes_are_rejected():
    document = {"v": 1}
    for _ in range(50):
        document = [{"schema": None, "payload": document}]
    assert get_causes(decode_values(document, format="connect_json", values=["v"])) == ["wrong_shape"]


def test_change_time_too_large_for_a_float_is_rejected():
    change = {"op": "c", "after": {"v": 1}, "source": {"ts_ms": 10**400}}
    assert get_causes(decode_values(change, format="debezium")) == ["time_out_of_range"]


def test_decode_prefix_stops_at_the_point_limit():
    point_count = MAX_POINTS_PER_RECORD // 2
    records = [build_record("m " + ",".join(["v=1"] * point_count))] * 16
    decoded = create_decoder("influx_line").decode_prefix(records)
    assert (decoded.record_count, len(decoded.points)) == (3, 3 * point_count)


def test_decode_prefix_stops_at_the_cache_limit_and_resumes(monkeypatch):
    monkeypatch.setattr("streamrcf.formats.series_catalog.MAX_CACHE_BYTES", 10_000)
    decoder = create_decoder()
    records = [build_record({"series": f"s{index}", "value": index}) for index in range(100)]
    values = []
    while records:
        decoded = decoder.decode_prefix(records)
        assert 0 < decoded.record_count < 50
        values += decoded.points.values.tolist()
        records = records[decoded.record_count :]
    assert values == list(range(100))
