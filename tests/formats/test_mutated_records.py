"""Mutated samples raise no exception, and do not change the result of any other record."""

import json
import math
import random
from typing import get_args

import numpy as np
import pytest

from streamrcf.config.input import InputFormat
from streamrcf.formats.point_views import build_point_views
from tests.support.decoding import (
    CAPTURED_DIRECTORY,
    SAMPLE_CASES,
    build_record,
    create_decoder,
    read_sample,
)

RECORD_COUNT = 600
EDGE_CASE_VALUES = [
    None,
    True,
    0,
    1,
    -1,
    10**400,
    1e308,
    math.nan,
    "",
    "x",
    "\ud800",
    "9" * 5000,
    [],
    [[]],
    {},
    {"a": {}},
]
EDGE_CASE_BYTES = [b"\0", b"\xff", b"\\", b'"', b"\n", b" ", b",", b"=", b"{", b"[", b"-", b"e999", b"\xff" * 9 + b"\1"]
CAPTURES = {"debezium": "debezium-insert.json", "otlp_proto": "otel-load.pb", "influx_line": "telegraf-net.lp"}
OTLP_POINT = {"timeUnixNano": "1772445600000000000", "startTimeUnixNano": "1772445000000000000", "count": "3", "sum": 2}
OTLP_FIELDS_BY_TYPE = {
    "histogram": {"explicitBounds": [1], "bucketCounts": ["1", "2"]},
    "exponentialHistogram": {"scale": 3, "zeroCount": "1", "positive": {"offset": -3, "bucketCounts": ["1", "1"]}},
    "summary": {"quantileValues": [{"quantile": 0.5, "value": 1}]},
}
OTLP_METRICS = [
    {"name": "m", key: {"dataPoints": [OTLP_POINT | fields]}} for key, fields in OTLP_FIELDS_BY_TYPE.items()
]
VECTOR_EVENT = {"name": "m", "kind": "incremental", "interval_ms": 10_000}
HISTOGRAM_DOCUMENTS = {
    "otlp_json": [{"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]} for metric in OTLP_METRICS],
    "vector": [
        VECTOR_EVENT | {"distribution": {"samples": [{"value": 2, "rate": 1}, {"value": 3, "rate": 2}]}},
        VECTOR_EVENT | {"aggregated_summary": {"quantiles": [{"quantile": 0.5, "value": 1}], "count": 3, "sum": 2}},
    ],
    "telegraf_json": [{"name": "m", "fields": {"count": 3, "sum": 2, "0.1": 1, "+Inf": 3}}],
}


def mutate_json(rng, node):
    if not isinstance(node, dict | list) or not node or rng.random() < 0.05:
        return rng.choice(EDGE_CASE_VALUES)
    copy = node.copy()
    key = rng.choice(list(node)) if isinstance(node, dict) else rng.randrange(len(node))
    if rng.random() < 0.1:
        del copy[key]
    else:
        copy[key] = mutate_json(rng, node[key])
    return copy


def mutate_value(rng, value):
    if value.startswith(b"{") and rng.random() < 0.7:
        return json.dumps(mutate_json(rng, json.loads(value)), separators=(",", ":")).encode()
    for _ in range(rng.randrange(4)):
        index = rng.randrange(len(value) + 1)
        patch = rng.choice(
            [b"", rng.randbytes(1), rng.choice(EDGE_CASE_BYTES), value[rng.randrange(index + 1) : index]]
        )
        value = value[:index] + patch + value[index + rng.choice([0, 1, 1, len(patch), 999]) :]
    return value


def decode_outcomes(decoder, records):
    decoded = decoder.decode(records)
    record_outcomes = [[] for _ in records]
    for index, position, view in zip(
        decoded.record_indices, decoded.positions, build_point_views(decoded.points), strict=True
    ):
        record_outcomes[index].append((position, view))
    for rejection in decoded.rejections:
        assert rejection.detail.isprintable()
        assert "in the reader" not in rejection.detail
        record_outcomes[rejection.record_index].append(rejection[1:])
    assert not np.isinf(decoded.points.values).any()
    assert all(series.name.encode() for series in decoded.points.series)
    return record_outcomes


@pytest.mark.parametrize("has_mapping", [False, True])
@pytest.mark.parametrize("format", get_args(InputFormat))
def test_mutated_record_affects_no_other_record(format, has_mapping, registry):
    rng = random.Random(f"{format} {has_mapping}")
    cases = {name: case for name, case in SAMPLE_CASES.items() if case["format"] == format and case.get("points")}
    samples = [read_sample(name) for name in cases]
    samples += [(CAPTURED_DIRECTORY / CAPTURES[format]).read_bytes()] if format in CAPTURES else []
    samples += [b'{"series":"a","value":1}', b'{"series":"a","value":{"x":1,"y":2}}'] if format == "plain_json" else []
    samples += [json.dumps(document).encode() for document in HISTOGRAM_DOCUMENTS.get(format, ())]
    settings = {
        "registry": {"url": registry.url},
        **(next(iter(cases.values())).get("mapping", {}) if has_mapping else {}),
    }
    records = [build_record(mutate_value(rng, rng.choice(samples))) for _ in range(RECORD_COUNT)]

    forward_outcomes = decode_outcomes(create_decoder(format, **settings), records)
    assert forward_outcomes == decode_outcomes(create_decoder(format, **settings), records[::-1])[::-1]
    assert {len(outcome) for record_outcomes in forward_outcomes for outcome in record_outcomes} == {2, 3}, (
        "both points and rejections"
    )


def test_mutated_avro_schema_yields_points_or_rejections(registry):
    rng = random.Random(0)
    schema = json.loads(registry.responses["/schemas/ids/2"]["schema"])
    row = read_sample("avro-micros-nullable.bin")[5:]
    for index in range(RECORD_COUNT // 2):
        registry.register_schema(index, mutate_json(rng, schema))
    records = [build_record(b"\0" + index.to_bytes(4) + row) for index in range(RECORD_COUNT // 2)]
    assert all(decode_outcomes(create_decoder("confluent_avro", registry={"url": registry.url}), records))
