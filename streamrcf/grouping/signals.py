"""The measures of one signal: how surprising, how large and how grave it is."""

import math
import re
from functools import lru_cache

from streamrcf.grouping.evidence import MIN_SURPRISE, EvidenceRow, RowType
from streamrcf.grouping.identity import SeriesIdentity
from streamrcf.grouping.state import Signal
from streamrcf.time_units import MINUTE_MS

# The most that one sample weighs, so that one wild value does not outweigh several series that agree.
MAX_SAMPLE_WEIGHT = 3.0
# A deviation within the range, such as a slow ramp, counts by its alert score up to this one.
MAX_STRENGTH = 3.0
# A value below this share of the expected one has collapsed.
COLLAPSE_SHARE = 0.1
# A collapse is bounded by zero, so it is far less surprising than a spike of the same consequence.
COLLAPSE_WEIGHT = 3.0
# An error ratio is grave from this multiple of its expected value, and from this value.
GRAVE_ERROR_FACTOR = 10.0
GRAVE_ERROR_RATIO = 0.01
# A signal counts for this many intervals after its last row, and for at least the duration.
FRESH_INTERVALS = 2.5
MIN_FRESH_MS = MINUTE_MS
# The relative change of a silence, and the most of any other signal: a factor of about 1,000.
MAX_CHANGE = 7.0
# A series that is usually 0 has no level to compare with, so it counts as a factor of about 7 at most.
IDLE_CHANGE = 2.0
_IDLE_SHARE = 1e-6

_ERROR_RATIO_PATTERN = re.compile(r"(error|failure)[._ ]?(ratio|rate|percent)", re.IGNORECASE)
_TRAFFIC_PATTERN = re.compile(r"request|traffic|throughput|order|transaction|quer(y|ies)|calls|[qrt]ps", re.IGNORECASE)
_NOT_TRAFFIC_PATTERN = re.compile(r"error|fail|(latency|duration|time|size|queue)(?!.*:rate$)|:(p99|m)", re.IGNORECASE)
# Far above the number of metrics in a fleet.
_METRIC_CACHE_SIZE = 8192


def create_signal(row: EvidenceRow, entity: str, elapsed_ms: int) -> Signal:
    """Return a signal that begins at `row`. The caller then applies `row` with `update_signal`."""
    return Signal(row.series, entity, row.time_ms, elapsed_ms, elapsed_ms, 0, row.value, row.expected, row.deviation)


def update_signal(signal: Signal, row: EvidenceRow, elapsed_ms: int) -> None:
    """Apply `row`, which is no resolution, to the times and measurements of `signal`."""
    signal.last_elapsed_ms = elapsed_ms
    signal.interval_ms = row.interval_ms or signal.interval_ms
    signal.strength = max(signal.strength, row.strength)
    if row.incident:
        signal.incident = row.incident
        # Earlier rows are the start of the incident only if they left the normal range. Otherwise they were noise.
        has_left_range = abs(signal.deviation) >= 1
        started_ms = row.incident.started_ms
        signal.started_ms = min(signal.started_ms, started_ms) if has_left_range else started_ms
    if row.row_type == RowType.FIRING or not signal.incident:
        signal.severity = max(signal.severity, row.severity)
    if abs(row.deviation) >= abs(signal.deviation):
        signal.value = row.value
        signal.expected = row.expected
        signal.deviation = row.deviation


def is_fresh(signal: Signal, elapsed_ms: int) -> bool:
    """Return True if the last row of `signal` is so recent that the signal still counts."""
    return elapsed_ms - signal.last_elapsed_ms <= get_fresh_duration(signal.interval_ms)


def get_fresh_duration(interval_ms: int) -> float:
    """Return for how many ms a row counts, if its series has a sample every `interval_ms`."""
    return max(FRESH_INTERVALS * interval_ms, MIN_FRESH_MS)


def weigh_sample(row: EvidenceRow) -> float:
    """Return what `row` adds to a pooled score, before its series and its duration are considered."""
    weight = min(max(abs(row.deviation), min(row.strength, MAX_STRENGTH)) - MIN_SURPRISE, MAX_SAMPLE_WEIGHT)
    weight = max(weight, 0.0) + COLLAPSE_WEIGHT * _has_collapsed(row)
    # The alert score discounts what recurs, and the first minutes of a series, which the range does not.
    return weight * math.sqrt(min(max(row.strength, 0.0), 1.0))


def is_grave(row: EvidenceRow, identity: SeriesIdentity) -> bool:
    """Return True if `row`, of an open incident, shows that a service fails many requests or has lost its traffic."""
    if identity.instance or abs(row.deviation) < 1:
        return False
    if is_error_ratio(identity.metric):
        return row.value >= max(GRAVE_ERROR_FACTOR * row.expected, GRAVE_ERROR_RATIO)
    return _has_collapsed(row) and not identity.has_dimensions and is_traffic(identity.metric)


def compute_change(signal: Signal) -> float:
    """Return the logarithm of the factor between the value of `signal` and its expected value.

    Half the width of the normal range is added to both, so that noise around zero is no large change.
    """
    if signal.is_silence:
        return MAX_CHANGE
    difference = abs(signal.value - signal.expected)
    base = min(abs(signal.value), abs(signal.expected)) + difference / max(abs(signal.deviation), 1.0)
    change = math.log1p(difference / base) if 0 < base < math.inf else 0.0
    return min(change, IDLE_CHANGE if is_idle(signal) else MAX_CHANGE)


def is_idle(signal: Signal) -> bool:
    """Return True if the expected value of `signal` is as good as 0 beside its value."""
    return abs(signal.expected) < _IDLE_SHARE * abs(signal.value)


@lru_cache(_METRIC_CACHE_SIZE)
def is_error_ratio(metric: str) -> bool:
    return bool(_ERROR_RATIO_PATTERN.search(metric))


@lru_cache(_METRIC_CACHE_SIZE)
def is_traffic(metric: str) -> bool:
    return bool(_TRAFFIC_PATTERN.search(metric)) and not _NOT_TRAFFIC_PATTERN.search(metric)


def describes_scrape(metric: str) -> bool:
    """Return True if `metric` measures the exporter's own collection, whose timings all jump at once."""
    return metric.startswith(("scrape_", "promhttp_")) or "_scrape_" in metric


def _has_collapsed(row: EvidenceRow) -> bool:
    return 0 <= row.value < COLLAPSE_SHARE * row.expected
