"""Output records as a worker publishes them, for the tests of their readers."""

import time
import uuid

import orjson

from streamrcf.records import build_series_fields, format_timestamp, get_severity_level


def build_alert(series="api.latency", status="firing", severity=0.8, *, age=0.0, **fields):
    """Return an alert that is `age` seconds old. By default, all alerts of a series belong to one incident."""
    timestamp = format_timestamp(int((time.time() - age) * 1000))
    return {
        "id": uuid.uuid4().hex,
        "incident": uuid.uuid5(uuid.NAMESPACE_OID, series).hex,
        **build_series_fields(series),
        "status": status,
        "timestamp": timestamp,
        "started_at": timestamp,
        "value": 31.0,
        "expected": 10.0,
        "severity": severity,
        "level": get_severity_level(severity),
        "kind": "spike",
        "summary": "3.1x the usual" if status == "firing" else "back to normal",
        "historical": False,
        **({"reason": "recovered"} if status == "resolved" else {}),
        **fields,
    }


def build_score(series, time_ms, value, **fields):
    return {
        "id": uuid.uuid4().hex,
        **build_series_fields(series),
        "timestamp": format_timestamp(time_ms),
        "value": value,
        "expected": value + 0.5,
        "lower": value - 2,
        "upper": value + 3,
        "score": 0.8,
        "severity": 0.0,
        "anomalous": False,
        "warming_up": False,
        **fields,
    }


def encode_keyed_records(outputs):
    return [{"key": output["series"].encode(), "value": orjson.dumps(output)} for output in outputs]
