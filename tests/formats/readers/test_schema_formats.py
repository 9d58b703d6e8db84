"""Rows under a schema: Connect, Debezium and Avro."""

import json
import random
from base64 import b64encode
from decimal import Decimal
from uuid import uuid4

import pytest

from tests.support.decoding import (
    NOW_MS,
    build_avro_schema,
    build_record,
    create_decoder,
    decode_values,
    encode_avro,
    get_causes,
    get_named_values,
    read_sample,
)


def build_envelope(payload, scale=2, **layout):
    column = {"field": "v", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}
    document = {"schema": {"type": "struct", "fields": [column]}, "payload": payload}
    return json.dumps(document, **layout or {"separators": (",", ":")})


def test_connect_decimal_uses_scale_of_its_record():
    rng = random.Random(0)
    cases = [(rng.randint(-(10**30), 10**30) >> rng.randrange(100), rng.choice([-2, 0, 9])) for _ in range(300)]
    values = [
        build_envelope({"v": b64encode(unscaled.to_bytes(14, signed=True)).decode()}, scale)
        for unscaled, scale in cases
    ]
    assert decode_values(*values, format="connect_json").points.values.tolist() == [
        float(Decimal(f"{unscaled}e{-scale}")) for unscaled, scale in cases
    ]


def test_connect_reads_rows_with_and_without_envelope():
    values = [
        build_envelope({"v": "AQ=="}),
        {"v": "1234"},
        build_envelope({"v": 2.5}, indent=1),
        {"payload": {"v": 3}, "schema": None},
    ]
    decoded = decode_values(
        *values, build_envelope(None), build_envelope({"v": "!"}), format="connect_json", values=["v"]
    )
    assert decoded.points.values.tolist() == [0.01, 1234, 2.5, 3]
    assert (decoded.skipped_count, get_causes(decoded)) == (1, ["value_not_finite"])


def test_connect_reads_several_envelopes_with_nan():
    lines = [build_envelope({"v": "AQ==", "w": float("nan")}), '{"v": 5}', build_envelope({"v": "AQ=="}, scale=0)]
    assert decode_values("\n".join(lines), format="connect_json").points.values.tolist() == [0.01, 5, 1]


def test_inferred_layout_uses_text_and_foreign_keys_as_labels():
    row = {"id": 9, "site_id": 4, "pump": "p", "read_at": NOW_MS + 5, "bar": 2.5, "run_time": 3, "ok": True}
    decoded = decode_values(row, format="connect_json")
    assert get_named_values(decoded) == [('bar{pump="p",site_id="4"}', 2.5), ('run_time{pump="p",site_id="4"}', 3)]
    assert decoded.points.time_ms.tolist() == [NOW_MS + 5] * 2


def test_change_with_ambiguous_time_column_uses_source_time():
    change = json.loads(read_sample("debezium-update-no-schema.json"))
    change["after"]["created_at"] = 1
    assert decode_values(change, format="debezium").points.time_ms.tolist() == [change["source"]["ts_ms"]]


@pytest.mark.parametrize(("op", "rejected"), [("t", []), ("m", []), ("c", ["wrong_shape"])])
def test_change_without_row_is_skipped_or_rejected(op, rejected):
    assert get_causes(decode_values({"op": op, "source": {}}, format="debezium")) == rejected


@pytest.fixture
def decode_avro(registry):
    return lambda *values, **paths: decode_values(
        *values, format="confluent_avro", registry={"url": registry.url}, **paths
    )


def test_avro_logical_types_follow_schema_change(registry, decode_avro):
    old_schema = build_avro_schema(day={"type": "int", "logicalType": "date"}, v="int")
    price = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    color = {"type": "enum", "name": "Colour", "symbols": ["red"]}
    new_schema = build_avro_schema(
        seen=["null", {"type": "long", "logicalType": "timestamp-millis"}], v=price, a=color, b="Colour"
    )
    registry.register_schema(5, old_schema)
    registry.register_schema(6, new_schema)
    row = {"seen": 5000, "v": Decimal("-1.25"), "a": "red", "b": "red"}
    decoded = decode_avro(
        encode_avro(5, old_schema, {"day": 2, "v": 7}),
        encode_avro(6, new_schema, row),
        encode_avro(6, new_schema, row | {"seen": 2**62}),
    )
    assert get_named_values(decoded) == [("v", 7), ('v{a="red",b="red"}', -1.25)]
    assert decoded.points.time_ms.tolist() == [2 * 86_400_000, 5000]
    assert get_causes(decoded) == ["time_out_of_range"]


def test_avro_nested_decimal_and_long_decimal_key_are_exact(registry, decode_avro):
    def build_decimal_type(scale):
        return {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": scale}

    row = build_avro_schema(key=build_decimal_type(0), price=build_avro_schema("Price", net=build_decimal_type(2)))
    registry.register_schema(5, row)
    value = encode_avro(5, row, {"key": Decimal(10**20 + 1), "price": {"net": Decimal("0.07")}})
    decoded = decode_avro(value, values=["price.net"], labels=["key"])
    assert get_named_values(decoded) == [('price.net{key="100000000000000000001"}', 0.07)]


def test_debezium_change_is_read_from_avro(registry, decode_avro):
    number = build_avro_schema("Number", scale="int", value="bytes") | {
        "connect.name": "io.debezium.data.VariableScaleDecimal"
    }
    row = build_avro_schema(silo="string", tonnes=number)
    change = build_avro_schema(
        "Envelope",
        before=["null", row],
        after=["null", "Row"],
        source=build_avro_schema("S", ts_ms="long"),
        op="string",
    )
    registry.register_schema(5, change)
    fields = {"after": {"silo": "s", "tonnes": {"scale": 1, "value": b"\x0f"}}, "source": {"ts_ms": 7000}, "op": "c"}
    decoded = decode_avro(encode_avro(5, change, fields), encode_avro(5, change, fields | {"after": None, "op": "d"}))
    assert (get_named_values(decoded), decoded.skipped_count) == ([('tonnes{silo="s"}', 1.5)], 1)
    assert decoded.points.time_ms.tolist() == [7000]


def test_avro_references_and_header_guid_are_resolved(registry, decode_avro):
    location = build_avro_schema("a.Place", city="string")
    guid = uuid4()
    registry.responses["/subjects/a%2Fplace/versions/3"] = {"schema": json.dumps(location)}
    registry.responses[f"/schemas/guids/{guid}"] = {
        "schema": json.dumps(build_avro_schema(where="a.Place", v="double")),
        "references": [{"name": "a.Place", "subject": "a/place", "version": 3}],
    }
    value = encode_avro(0, build_avro_schema(where=location, v="double"), {"where": {"city": "Ulm"}, "v": 2})[5:]
    decoded = decode_avro(
        build_record(value, headers=[("__value_schema_id", b"\1" + guid.bytes)]), labels=["where.city"]
    )
    assert get_named_values(decoded) == [('v{where.city="Ulm"}', 2)]


def test_avro_default_of_wrong_type_is_ignored(registry, decode_avro):
    row = build_avro_schema(v="double")
    registry.register_schema(5, row | {"fields": [{"name": "v", "type": "double", "default": None}]})
    assert get_named_values(decode_avro(encode_avro(5, row, {"v": 1}))) == [("v", 1)]


def test_corrupt_avro_is_rejected(decode_avro):
    valid_value = read_sample("avro-millis.bin")
    decoded = decode_avro(
        *(valid_value[:length] for length in range(1, len(valid_value))),
        valid_value + b"\0",
        b"\1" + valid_value[1:],
        valid_value,
    )
    assert get_causes(decoded) == ["invalid_avro"] * (len(valid_value) + 1)
    assert len(decoded.points) == 1


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ({"schema": "message A {}", "schemaType": "PROTOBUF"}, "'PROTOBUF', not Avro"),
        ({"schema": "{"}, "not valid Avro"),
        ({"schema": json.dumps(build_avro_schema(v="Nothing"))}, "not valid Avro"),
        ({"schema": '"double"'}, "not that of a record"),
        ({"schema": json.dumps(build_avro_schema(next=["null", "Row"]))}, "in itself"),
        (
            {"schema": json.dumps(build_avro_schema(v={"type": "array", "items": build_avro_schema("Empty")}))},
            "empty items",
        ),
    ],
)
def test_unsupported_schema_is_rejected_and_fetched_once(registry, response, reason):
    registry.responses["/schemas/ids/5"] = response
    decoded = create_decoder("confluent_avro", registry={"url": registry.url}).decode(
        [build_record(b"\0\0\0\0\5\2\2\2")] * 3
    )
    assert get_causes(decoded) == ["unsupported_schema"] * 3
    assert reason in decoded.rejections[2].detail
    assert len(registry.requests) == 1


TOKYO_OFFSET_MS = 9 * 3_600_000


@pytest.mark.parametrize(
    ("type_name", "time", "expected_ms"),
    [
        ("io.debezium.time.MicroTimestamp", NOW_MS * 1000, NOW_MS - TOKYO_OFFSET_MS),
        ("io.debezium.time.Timestamp", NOW_MS, NOW_MS - TOKYO_OFFSET_MS),
        ("io.debezium.time.IsoTimestamp", "2026-03-02T10:00:00Z", NOW_MS - TOKYO_OFFSET_MS),
        ("io.debezium.time.Date", 1, 86_400_000 - TOKYO_OFFSET_MS),
        ("io.debezium.time.ZonedTimestamp", "2026-03-02T10:00:00Z", NOW_MS),
        ("org.apache.kafka.connect.data.Timestamp", NOW_MS, NOW_MS),
    ],
)
def test_connect_time_without_zone_is_read_in_time_zone(type_name, time, expected_ms):
    schema = {"type": "struct", "fields": [{"field": "at", "name": type_name}]}
    envelopes = [{"schema": schema, "payload": {"at": at, "value": 1}} for at in (time, 5 * 10**20)]
    decoded = decode_values(*envelopes, format="connect_json", time_zone="Asia/Tokyo")
    assert (decoded.points.time_ms.tolist(), get_causes(decoded)) == ([expected_ms], ["time_out_of_range"])


@pytest.mark.parametrize(
    ("type_name", "offset_ms"), [("local-timestamp-millis", TOKYO_OFFSET_MS), ("timestamp-millis", 0)]
)
def test_avro_local_timestamp_is_read_in_time_zone(registry, decode_avro, type_name, offset_ms):
    schema = build_avro_schema(at={"type": "long", "logicalType": type_name}, value="double")
    registry.register_schema(5, schema)
    decoded = decode_avro(encode_avro(5, schema, {"at": NOW_MS, "value": 1}), time_zone="Asia/Tokyo")
    assert decoded.points.time_ms.tolist() == [NOW_MS - offset_ms]
