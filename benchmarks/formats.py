"""CPU time per point to decode each input format, compared with the default JSON event.

Records have the structure that each producer sends, for 1,000 series that the decoder has already seen.
"""

import json
import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from google.protobuf import json_format
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from benchmarks.measurements import MICROSECONDS_PER_SECOND, Measurement, measure_cpu_seconds, print_measurements
from streamrcf.config.input import ROW_FORMATS, InputSettings
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.formats.input_record import StandaloneRecord
from tests.support.decoding import build_avro_schema, encode_avro, read_sample
from tests.support.mock_registry import MockRegistry

# Takes a host name and a time in seconds, and returns a record value.
RecordEncoder = Callable[[str, int], bytes]

_SERIES_COUNT = 1000
_BATCH_POINTS = 4000
_START_TIME_S = 1_772_445_600
_POINT_INTERVAL_S = 10
_ROUND_COUNT = 8
_SINGLE_EVENT_CALLS = 1000
_OTLP_METRIC_COUNT = 4
_CPU_STATES = ["user", "system", "idle", "nice", "iowait", "irq", "softirq", "steal", "guest", "guest_nice"]
_ROW_COLUMNS = ["tonnes", "moisture", "celsius", "level"]
_DEBEZIUM_EVENT = json.loads(read_sample("debezium-insert.json"))
_rng = random.Random(0)


def _generate_value() -> float:
    return _rng.uniform(0, 100)


def _encode_json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def _format_time(time_s: int) -> str:
    return datetime.fromtimestamp(time_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _generate_row(host: str, time_s: int, column_count: int = 1) -> dict[str, object]:
    values = {name: _generate_value() for name in _ROW_COLUMNS[:column_count]}
    return {"silo": host, "weighed_at": time_s * 10**6 + _rng.randrange(10**6), **values}


def _build_row_schema(column_count: int) -> dict[str, object]:
    value_types = dict.fromkeys(_ROW_COLUMNS[:column_count], "double")
    return build_avro_schema(
        silo="string", weighed_at={"type": "long", "logicalType": "timestamp-micros"}, **value_types
    )


def _encode_default_event(host: str, time_s: int) -> bytes:
    return _encode_json({"series": f"{host}.latency", "timestamp": time_s, "value": _generate_value()})


def _encode_json_row(host: str, time_s: int) -> bytes:
    return _encode_json(_generate_row(host, time_s))


def _encode_influx_line(host: str, time_s: int, field_count: int) -> bytes:
    states = _rng.sample(_CPU_STATES[:field_count], field_count)
    fields = ",".join(f"usage_{state}={_generate_value()}" for state in states)
    return f"cpu,cpu=cpu-total,host={host} {fields} {time_s}000000000\n".encode()


def _encode_telegraf_json(host: str, time_s: int) -> bytes:
    fields = {f"usage_{state}": _generate_value() for state in _CPU_STATES}
    tags = {"cpu": "cpu-total", "host": host}
    return _encode_json({"fields": fields, "name": "cpu", "tags": tags, "timestamp": time_s})


def _encode_otlp_json(host: str, time_s: int) -> bytes:
    def build_attributes(**attributes: str) -> list[dict[str, object]]:
        return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]

    def build_metric(name: str) -> dict[str, object]:
        times = {"startTimeUnixNano": "1772000000000000000", "timeUnixNano": f"{time_s}000000000"}
        points = [
            {"attributes": build_attributes(cpu="cpu0", state=state), **times, "asDouble": _generate_value()}
            for state in _CPU_STATES
        ]
        return {"name": name, "sum": {"dataPoints": points, "aggregationTemporality": 2, "isMonotonic": True}}

    metrics = [build_metric(f"system.cpu.time{index}") for index in range(_OTLP_METRIC_COUNT)]
    scopes = [{"scope": {"name": "hostmetrics"}, "metrics": metrics}]
    resource = {"attributes": build_attributes(host=host)}
    return _encode_json({"resourceMetrics": [{"resource": resource, "scopeMetrics": scopes}]})


def _encode_otlp_proto(host: str, time_s: int) -> bytes:
    return json_format.Parse(_encode_otlp_json(host, time_s), MetricsData()).SerializeToString()


def _encode_vector(host: str, time_s: int) -> bytes:
    identity = {"name": "load1", "namespace": "host", "tags": {"collector": "load", "host": host}}
    sample = {"timestamp": _format_time(time_s), "kind": "absolute", "gauge": {"value": _generate_value()}}
    return _encode_json(identity | sample)


def _encode_prometheus_adapter(host: str, time_s: int) -> bytes:
    labels = {"__name__": "node_load1", "instance": f"{host}:9100", "job": "node"}
    value = str(_generate_value())
    return _encode_json({"labels": labels, "name": "node_load1", "timestamp": _format_time(time_s), "value": value})


def _encode_avro_row(host: str, time_s: int, column_count: int) -> bytes:
    """Encode a row under the schema id `column_count`."""
    return encode_avro(column_count, _build_row_schema(column_count), _generate_row(host, time_s, column_count))


def _encode_connect_row(host: str, time_s: int, column_count: int) -> bytes:
    _, row_schema, *_ = _DEBEZIUM_EVENT["schema"]["fields"]
    return _encode_json({"schema": row_schema, "payload": {"id": time_s, **_generate_row(host, time_s, column_count)}})


def _encode_debezium_row(host: str, time_s: int, column_count: int) -> bytes:
    row = {"id": time_s, **_generate_row(host, time_s, column_count)}
    return _encode_json({**_DEBEZIUM_EVENT, "payload": {**_DEBEZIUM_EVENT["payload"], "after": row}})


class FormatCase(NamedTuple):
    format_name: str
    encode_record: RecordEncoder
    points_per_record: int


_ROW_ENCODERS = {
    "confluent_avro": _encode_avro_row,
    "connect_json": _encode_connect_row,
    "debezium": _encode_debezium_row,
}
_FORMAT_CASES = [
    FormatCase("plain_json", _encode_json_row, 1),
    FormatCase("influx_line", partial(_encode_influx_line, field_count=len(_CPU_STATES)), len(_CPU_STATES)),
    FormatCase("influx_line", partial(_encode_influx_line, field_count=1), 1),
    FormatCase("telegraf_json", _encode_telegraf_json, len(_CPU_STATES)),
    FormatCase("otlp_proto", _encode_otlp_proto, _OTLP_METRIC_COUNT * len(_CPU_STATES)),
    FormatCase("otlp_json", _encode_otlp_json, _OTLP_METRIC_COUNT * len(_CPU_STATES)),
    FormatCase("vector", _encode_vector, 1),
    FormatCase("prometheus_adapter", _encode_prometheus_adapter, 1),
    *(
        FormatCase(format_name, partial(encode_row, column_count=column_count), column_count)
        for format_name, encode_row in _ROW_ENCODERS.items()
        for column_count in (len(_ROW_COLUMNS), 1)
    ),
]


def _generate_batch(
    encode_record: RecordEncoder, points_per_record: int = 1, series_count: int = _SERIES_COUNT
) -> list[StandaloneRecord]:
    host_count = series_count // points_per_record
    steps_and_hosts = (divmod(index, host_count) for index in range(_BATCH_POINTS // points_per_record))
    return [
        StandaloneRecord(encode_record(f"host-{host}", _START_TIME_S + step * _POINT_INTERVAL_S))
        for step, host in steps_and_hosts
    ]


def _create_decoder(**input_settings: object) -> TopicDecoder:
    return TopicDecoder(InputSettings(**input_settings), "metrics")


def _time_decoding_us(decoder: TopicDecoder, records: list[StandaloneRecord]) -> float:
    return measure_cpu_seconds(lambda: decoder.decode(records), 5) / _BATCH_POINTS * MICROSECONDS_PER_SECOND


def run_benchmark() -> Iterator[Measurement]:
    default_decoder = _create_decoder()
    default_records = _generate_batch(_encode_default_event)
    time_default_us = partial(_time_decoding_us, default_decoder, default_records)
    yield Measurement("Decode the default JSON event", min(time_default_us() for _ in range(_ROUND_COUNT)), "µs")
    with MockRegistry() as registry:
        for format_name, encode_record, points_per_record in _FORMAT_CASES:
            registry.register_schema(points_per_record, _build_row_schema(points_per_record))
            row_paths = {"time": "weighed_at", "values": _ROW_COLUMNS[:points_per_record], "labels": ["silo"]}
            paths = row_paths if format_name in ROW_FORMATS else {}
            decoder = _create_decoder(format=format_name, registry={"url": registry.url}, **paths)
            records = _generate_batch(encode_record, points_per_record)
            assert len(decoder.decode(records).points) == _BATCH_POINTS
            # Alternately, so that both see the same load on the machine.
            rounds = [(_time_decoding_us(decoder, records), time_default_us()) for _ in range(_ROUND_COUNT)]
            format_us, default_us = map(min, zip(*rounds, strict=True))
            description = f"Decode {format_name}{' with paths' * bool(paths)}, points per record: {points_per_record}"
            yield Measurement(description, format_us, "µs", "the default JSON event", default_us, target=0.5)

    new_series_records = _generate_batch(_encode_default_event, series_count=_BATCH_POINTS)
    batch_s = measure_cpu_seconds(lambda: _create_decoder().decode(new_series_records), repeat_count=10)
    point_us = batch_s / _BATCH_POINTS * MICROSECONDS_PER_SECOND
    yield Measurement("Decode default JSON events, each of a new series", point_us, "µs")
    calls_s = measure_cpu_seconds(
        lambda: [default_decoder.decode(default_records[:1]) for _ in range(_SINGLE_EVENT_CALLS)]
    )
    yield Measurement("Decode a batch of one event", calls_s / _SINGLE_EVENT_CALLS * MICROSECONDS_PER_SECOND, "µs")


if __name__ == "__main__":
    print_measurements(run_benchmark())
