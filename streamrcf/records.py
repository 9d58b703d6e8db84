"""The ids, timestamps and types of output records, and the JSON encoder for data that holds numpy values.

Importing this module does not import numba, so that consumers of the output topics start quickly.
"""

import struct
from hashlib import blake2b
from typing import Literal, NamedTuple, NotRequired, TypedDict

import numpy as np
import orjson

from streamrcf.series_names import parse_series_name

AlertStatus = Literal["firing", "resolved"]
AlertLevel = Literal["low", "medium", "high"]
AlertKind = Literal["spike", "dip", "level_shift", "volatility", "silence"]
ResolutionReason = Literal["recovered", "new_normal", "expired"]

# The lowest severity of each level above "low".
MEDIUM_SEVERITY = 0.4
HIGH_SEVERITY = 0.7
_UINT64_MASK = 2**64 - 1
_ID_KEY_FORMAT = struct.Struct("<QQ")


class SeriesFields(TypedDict):
    """The fields that name a series. `metric` and `labels` are present only if the name has labels."""

    series: str
    metric: NotRequired[str]
    labels: NotRequired[dict[str, str]]


class ScoreRecord(SeriesFields):
    """A record of the scores topic; docs/output.md defines the fields."""

    id: str
    timestamp: str
    column: NotRequired[str]
    values: NotRequired[dict[str, float | None]]
    reference: NotRequired[float]
    components: NotRequired[dict[str, float]]
    threshold: NotRequired[float]
    suppressed_by: NotRequired[str]
    value: float
    expected: float
    lower: float
    upper: float
    score: float
    severity: float
    anomalous: bool
    warming_up: bool
    warm_up_progress: NotRequired[float]


class AlertMeasurement(TypedDict):
    """The fields of an alert that describe a point. An alert with no point has no range and no score."""

    value: float | None
    expected: float | None
    lower: NotRequired[float]
    upper: NotRequired[float]
    score: NotRequired[float]


class AlertRecord(SeriesFields, AlertMeasurement):
    """A record of the alerts topic; docs/output.md defines the fields. `build_alert_record` creates every one."""

    id: str
    incident: str
    status: AlertStatus
    timestamp: str
    started_at: str
    severity: float
    level: AlertLevel
    kind: AlertKind
    summary: str
    column: NotRequired[str]
    columns: NotRequired[list[str]]
    members: NotRequired[list[str]]
    components: NotRequired[dict[str, float]]
    reason: NotRequired[ResolutionReason]
    ended_at: NotRequired[str]
    historical: NotRequired[bool]


class EventTime(NamedTuple):
    """The Unix time of a point, and its rank among the points of its series that have the same time."""

    time_ms: int
    rank: int = 0


def build_alert_record(
    series_name: str,
    *,
    kind: AlertKind,
    started_at: EventTime,
    raised_at: EventTime,
    severity: float,
    summary: str,
    measurement: AlertMeasurement | None = None,
    columns: list[str] | None = None,
    reason: ResolutionReason | None = None,
) -> AlertRecord:
    """Return the alert raised at `raised_at` for the incident that opened at `started_at`.

    The alert is a resolution if it has a `reason`. `columns` lists the responsible columns of a multivariate series,
    the most responsible first.
    """
    status: AlertStatus = "resolved" if reason else "firing"
    if kind == "silence":
        # A silence has one alert of each status and no point of its own, so its start identifies both.
        alert_id = compute_record_id(series_name, *started_at, f"silence {status}")
        incident_id = compute_record_id(series_name, *started_at, "silence")
    else:
        alert_id = compute_record_id(series_name, *raised_at, status)
        incident_id = compute_record_id(series_name, *started_at, "incident")
    point_fields = measurement or AlertMeasurement(value=None, expected=None)
    record: AlertRecord = {
        "id": alert_id,
        "incident": incident_id,
        **build_series_fields(series_name),
        "status": status,
        "timestamp": format_timestamp(raised_at.time_ms),
        "started_at": format_timestamp(started_at.time_ms),
        **point_fields,
        "severity": severity,
        "level": get_severity_level(severity),
        "kind": kind,
        "summary": summary,
    }
    if columns:
        record["column"] = columns[0]
        record["columns"] = columns
    if reason:
        record["reason"] = reason
    return record


def parse_timestamp_ms(timestamp: str) -> int:
    """Return the Unix milliseconds of a `timestamp` that `format_timestamp` wrote."""
    return int(np.datetime64(timestamp.removesuffix("Z"), "ms").astype(np.int64))


def build_series_fields(series_name: str) -> SeriesFields:
    """Return the `series` field, with `metric` and `labels` if `series_name` has labels."""
    metric, labels = parse_series_name(series_name)
    return {"series": series_name, "metric": metric, "labels": labels} if labels else {"series": series_name}


def get_severity_level(severity: float) -> AlertLevel:
    """Return the `level` of an alert whose `severity` is between 0 and 1."""
    if severity < MEDIUM_SEVERITY:
        return "low"
    return "medium" if severity < HIGH_SEVERITY else "high"


def format_timestamp(time_ms: int) -> str:
    """Return `time_ms` as ISO 8601 in UTC, always with milliseconds, so that timestamps sort as text."""
    return f"{np.datetime64(int(time_ms), 'ms')}Z"


def compute_record_id(series_name: str, time_ms: int, rank: int, record_type: str) -> str:
    """Return an id of 32 hexadecimal digits. `rank` distinguishes points of a series that have equal times."""
    # Imported on first use, since it imports numba.
    from streamrcf.jit.keyed_hash import compute_keyed_hash

    id_key = compute_id_key(series_name, record_type)
    high_word, low_word = compute_keyed_hash(*id_key, int(time_ms) & _UINT64_MASK, int(rank) & _UINT64_MASK)
    return f"{high_word:016x}{low_word:016x}"


def compute_id_key(series_name: str, record_type: str) -> tuple[int, int]:
    """Return the two 64-bit words that key the ids of all records of one type and series."""
    message = f"{record_type}\0{series_name}".encode(errors="surrogatepass")
    return _ID_KEY_FORMAT.unpack(blake2b(message, digest_size=_ID_KEY_FORMAT.size).digest())


def encode_json(data: object) -> bytes:
    """Return `data`, which may hold numpy arrays and scalars, as JSON. NaN and infinity become null.

    Never pass `OPT_SERIALIZE_NUMPY` to orjson: in version 3.13 that path writes past the end of its buffer when an
    array holds numbers of 24 characters, such as -0.000050000000000000004.
    """
    return orjson.dumps(data, default=_convert_numpy_value)


def _convert_numpy_value(value: object) -> object:
    """Return a numpy array or scalar as Python lists and numbers."""
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"a value of type {type(value).__name__} cannot be encoded as JSON")
    if value.dtype == np.float32:
        # The conversion through text keeps the shortest digits: 0.1, not 0.10000000149011612.
        return np.asarray(value).astype(np.bytes_).astype(np.float64).tolist()
    return value.tolist()
