"""The records of a page: when one is due, and its fields."""

import math

from streamrcf.detect.rules import RuleSet
from streamrcf.grouping.identity import identify_series
from streamrcf.grouping.ranking import rank_signals
from streamrcf.grouping.state import OpenPage, Signal
from streamrcf.grouping.summaries import format_page_summary, format_signal_phrase
from streamrcf.page_records import MAX_SUSPECT_COUNT, PageRecord, PageStatus, SuspectRecord
from streamrcf.records import AlertKind, compute_record_id, format_timestamp, get_severity_level
from streamrcf.series_names import parse_series_name
from streamrcf.time_units import MINUTE_MS, format_duration

# The least time between a record of a page and an update.
UPDATE_INTERVAL_MS = MINUTE_MS
# A severity comes from a float32, whose further digits are noise.
_DECIMAL_DIGITS = 6


def get_due_status(page: OpenPage, elapsed_ms: int) -> PageStatus | None:
    """Return the status of the record that the open `page` needs now, if any."""
    if not page.record_count or get_severity_level(page.severity) != get_severity_level(page.record_severity):
        return "firing"
    return "updated" if page.has_changed and elapsed_ms - page.record_elapsed_ms >= UPDATE_INTERVAL_MS else None


class PageWriter:
    def __init__(self, rule_set: RuleSet, group_by: tuple[str, ...]) -> None:
        self._rule_set = rule_set
        self._group_by = group_by

    def write_record(self, page: OpenPage, status: PageStatus, time_ms: int, elapsed_ms: int) -> PageRecord:
        """Return the next record of `page` for a window at `time_ms`, and note in `page` that it was written."""
        page.record_time_ms = max(time_ms, page.record_time_ms if page.record_count else page.started_ms)
        page.record_count += 1
        page.record_elapsed_ms = elapsed_ms
        page.record_severity = page.severity
        page.has_changed = False
        suspects = list(rank_signals(page.signals, MAX_SUSPECT_COUNT).values())
        summary = format_page_summary(page, suspects, self._rule_set, self._group_by)
        if status == "resolved":
            summary = f"Resolved after {format_duration(page.record_time_ms - page.started_ms)}: {summary}"
        return {
            "id": compute_record_id(page.page_id, page.record_time_ms, page.record_count, status),
            "page": page.page_id,
            "status": status,
            "timestamp": format_timestamp(page.record_time_ms),
            "started_at": format_timestamp(page.started_ms),
            "severity": round(page.severity, _DECIMAL_DIGITS),
            "level": get_severity_level(page.severity),
            "summary": summary,
            "trigger": page.trigger,
            "incident_count": page.incident_count,
            "suspects": [self._build_suspect(signal) for signal in suspects],
        }

    def _build_suspect(self, signal: Signal) -> SuspectRecord:
        metric, labels = parse_series_name(signal.series)
        incident = signal.incident
        direction: AlertKind = "spike" if signal.value > signal.expected else "dip"
        identity = identify_series(signal.series, self._group_by)
        suspect: SuspectRecord = {
            "series": signal.series,
            "metric": metric,
            "labels": labels,
            "summary": incident.summary if incident and incident.summary else format_signal_phrase(signal, identity),
            "kind": incident.kind if incident else direction,
            "severity": round(signal.severity, _DECIMAL_DIGITS),
            "level": get_severity_level(signal.severity),
            "started_at": format_timestamp(incident.started_ms if incident else signal.started_ms),
            "value": None if math.isnan(signal.value) else signal.value,
            "expected": None if math.isnan(signal.expected) else signal.expected,
        }
        if incident and incident.incident_id:
            suspect["incident"] = incident.incident_id
        if signal.column is not None:
            suspect["column"] = signal.column
        return suspect
