"""Valid or invalid input of kinds that can crash a consumer."""

import time

import numpy as np
import orjson
import psutil

from tests.support.events import START_TIME_S, encode_keyed
from tests.support.faults.harness import MEMORY_BUDGET_BYTES
from tests.support.faults.traffic import INPUT_PARTITION_COUNT
from tests.support.kafka_client import make_unique_name
from tests.support.latin1_header import produce_with_latin1_header

_LARGE_RECORD_CONFIG = {"compression.type": "zstd", "message.max.bytes": 20_000_000}
# Just under the limit on the size of a record. Together the records decompress to three quarters of the memory budget.
_PADDING_BYTES = 16_000_000
_PADDED_RECORD_COUNT = 48
# The limit on the points of one record.
_FLOOD_POINTS_PER_RECORD = 100_000
_FLOOD_RECORD_COUNT = 4
_FLOOD_LEAD_S = 86_400
# The JSON encoding of such values has 24 characters, the maximum for a float.
_TINY_MEAN = -5e-5
_TINY_DEVIATION = 1e-6
_TINY_POINT_COUNT = 2700
# Points of this age keep their own time as the record timestamp, unless the topic's bound is lower.
_RECENT_POINT_AGE_S = 600
_TIMESTAMP_BOUND_MS = 300_000


def send_latin1_header(harness):
    (value,) = map(orjson.dumps, _build_events("latin1", [1.0]))
    harness.audit.expect_output([value])
    produce_with_latin1_header(harness.kafka, harness.app.input_topic, value)
    harness.wait_for_recovery()


def send_tiny_negative_values(harness):
    values = np.random.default_rng(harness.rng.getrandbits(32)).normal(_TINY_MEAN, _TINY_DEVIATION, _TINY_POINT_COUNT)
    _send_records(harness, encode_keyed(_build_events("tiny", values.tolist())))
    harness.wait_for_recovery()


def send_decompression_bombs(harness):
    """Leave a backlog of events that are padded with spaces, so that a small fetch decompresses to a large one."""
    values = [orjson.dumps(_build_events("padded", [1.0])[0]) for _ in range(_PADDED_RECORD_COUNT)]
    harness.audit.expect_output(values)
    with harness.stop_all_workers():
        for partition in range(INPUT_PARTITION_COUNT):
            padded_values = (value + b" " * _PADDING_BYTES for value in values[partition::INPUT_PARTITION_COUNT])
            records = ({"value": value, "partition": partition} for value in padded_values)
            harness.kafka.produce(harness.app.input_topic, records, _LARGE_RECORD_CONFIG)
    _recover_within_memory_budget(harness)


def send_future_point_flood(harness):
    """Send records full of points in the future. The audit checks the limit on the rejections of each record."""
    records = []
    for _ in range(_FLOOD_RECORD_COUNT):
        events = _build_events("future", [1] * _FLOOD_POINTS_PER_RECORD, int(time.time()) + _FLOOD_LEAD_S)
        harness.audit.expect_output([orjson.dumps(events[0])])
        records.append(orjson.dumps(events))
    harness.kafka.produce(harness.app.input_topic, records, _LARGE_RECORD_CONFIG)
    _recover_within_memory_budget(harness)


def bound_score_timestamps(harness):
    """Make the scores topic refuse old timestamps, and send a point that is older than the bound."""
    with harness.stop_all_workers():
        harness.kafka.alter_topic(
            harness.app.topic_names.scores, {"message.timestamp.before.max.ms": _TIMESTAMP_BOUND_MS}
        )
        _send_records(harness, encode_keyed(_build_events("recent", [1.0], int(time.time()) - _RECENT_POINT_AGE_S)))
    harness.wait_for_recovery()


def add_input_partition(harness):
    topic = harness.app.input_topic
    new_partition = harness.kafka.get_partition_counts()[topic]
    harness.kafka.add_partitions(topic, new_partition + 1)
    (record,) = encode_keyed(_build_events("new-partition", [1.0]))
    _send_records(harness, [record | {"partition": new_partition}])
    harness.wait_for_recovery()


def _build_events(name_prefix, values, start_time_s=START_TIME_S):
    """Return events of a new series, one per second."""
    name = make_unique_name(name_prefix)
    return [{"series": name, "timestamp": start_time_s + step, "value": value} for step, value in enumerate(values)]


def _send_records(harness, records):
    harness.audit.expect_output(record["value"] for record in records)
    harness.kafka.produce(harness.app.input_topic, records)


def _recover_within_memory_budget(harness):
    inputs = harness.audit.get_pending_inputs()
    processes = [psutil.Process(worker.process.pid) for worker in harness.workers.values()]

    def is_processed():
        resident_bytes = max(process.memory_info().rss for process in processes)
        assert resident_bytes <= MEMORY_BUDGET_BYTES, f"a worker uses {resident_bytes:,} bytes, over its budget"
        return inputs.isdisjoint(harness.audit.get_pending_inputs())

    harness.wait_until(is_processed, "the output of the large records")
    harness.wait_for_recovery()
