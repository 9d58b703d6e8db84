"""Deterministic input events, and their encoding as Kafka records."""

import numpy as np
import orjson

# 2026-03-02T00:00:00Z, a Monday.
START_TIME_S = 1_772_409_600
# Every series has one spike of 30 standard deviations per period, after the detector's warm-up. The spikes of
# consecutive series are one step apart, within a range of _SPIKE_SPREAD_STEPS.
_SPIKE_PERIOD_STEPS = 400
_FIRST_SPIKE_STEP = 300
_SPIKE_SPREAD_STEPS = 50
_SPIKE_HEIGHT = 30


def generate_events(series_count, step_count, first_step=0, start_time_s=START_TIME_S, interval_s=60):
    """Yield interleaved events of normal noise with periodic spikes. A step's values do not depend on `first_step`."""
    for step in range(first_step, first_step + step_count):
        noise = np.random.default_rng(step).normal(100, 1, series_count).round(3).tolist()
        for index, value in enumerate(noise):
            is_spike = step % _SPIKE_PERIOD_STEPS == _FIRST_SPIKE_STEP + index % _SPIKE_SPREAD_STEPS
            timestamp_s = start_time_s + step * interval_s
            yield {"series": f"s{index}", "timestamp": timestamp_s, "value": value + _SPIKE_HEIGHT * is_spike}


def encode_keyed(events):
    """Return one record per event, keyed by series name."""
    return [{"key": event["series"].encode(), "value": orjson.dumps(event)} for event in events]


def encode_round_robin(events, partition_count):
    """Return one record per event, without a key, assigned to the partitions in turn."""
    return [{"partition": index % partition_count, "value": orjson.dumps(event)} for index, event in enumerate(events)]


def index_by_id(records):
    """Return output `records` by id. Fail if a duplicate differs from the first record with its id."""
    records_by_id = {}
    for record in records:
        first = records_by_id.setdefault(record["id"], record)
        assert first == record, f"two different records have the same id: {first} and {record}"
    return records_by_id
