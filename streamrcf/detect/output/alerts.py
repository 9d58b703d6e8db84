"""The alert records of incident events. Nothing here changes the state of a series."""

import math
from collections.abc import Iterable

from streamrcf.detect.alerting.incidents import ALERT_KINDS, NEW_NORMAL, OPENED, WORSENED, Incident, IncidentEvent
from streamrcf.detect.engine.series_state import SCALAR_COLUMNS, SeriesState
from streamrcf.detect.output import summaries
from streamrcf.detect.structs import COMPONENT_NAMES, NO_COLUMN, Sample, clip_to_finite
from streamrcf.jit.record_types import Float64Array
from streamrcf.records import (
    AlertMeasurement,
    AlertRecord,
    EventTime,
    ResolutionReason,
    build_alert_record,
    format_timestamp,
)

# A score is a float32, whose further digits are noise.
_DECIMAL_DIGITS = 6
_COMPONENT_DIGITS = 2
# No point has this rank, so the id of an expiry differs from that of every other resolution.
_EXPIRY_RANK = -1


def build_event_alert(state: SeriesState, event: IncidentEvent, sample_values: Float64Array) -> AlertRecord:
    """Return the alert for `event` of the series `state`. `sample_values` are those of the event's batch."""
    if event.event_type in (OPENED, WORSENED):
        return _build_firing_alert(state, event)
    return _build_resolution_alert(state, event, sample_values)


def build_expiry_alerts(state: SeriesState, time_ms: int) -> list[AlertRecord]:
    """Return the alert that resolves the open incident of `state` as expired at `time_ms`, if there is one."""
    incident = state.incident
    if not incident.kind:
        return []
    alert = _build_incident_alert(
        state,
        incident,
        raised_at=EventTime(time_ms, _EXPIRY_RANK),
        severity=incident.max_severity,
        summary=summaries.EXPIRY_SUMMARY,
        measurement=AlertMeasurement(value=None, expected=incident.baseline),
        columns=[] if state.columns is SCALAR_COLUMNS else _get_column_names(state, [incident.column]),
        reason="expired",
    )
    return [alert]


def get_named_components(components: Iterable[float]) -> dict[str, float]:
    """Return the rounded `components` of an alert score by name, without those that round to 0."""
    rounded = (round(float(component), _COMPONENT_DIGITS) for component in components)
    return {name: component for name, component in zip(COMPONENT_NAMES, rounded, strict=True) if component}


def _build_firing_alert(state: SeriesState, event: IncidentEvent) -> AlertRecord:
    event_type, sample, incident = event
    columns = _get_column_names(state, [sample.column, *sample.other_columns]) if sample.column != NO_COLUMN else []
    resolved = state.compiled_settings.resolved
    subject = summaries.describe_subject(resolved, sample, state.name, columns[0] if columns else None)
    summary = summaries.format_firing_summary(resolved, sample, ALERT_KINDS[incident.kind], subject)
    alert = _build_incident_alert(
        state,
        incident,
        raised_at=EventTime(sample.time_ms, sample.rank),
        severity=sample.severity,
        summary=f"Much worse: {summary}" if event_type == WORSENED else summary,
        measurement=_get_measurement(sample),
        columns=columns,
    )
    alert["components"] = get_named_components(sample.components)
    return alert


def _build_resolution_alert(state: SeriesState, event: IncidentEvent, sample_values: Float64Array) -> AlertRecord:
    event_type, sample, incident = event
    measurement = _get_measurement(sample)
    value = sample.value
    if sample.column not in (NO_COLUMN, incident.column):
        # The sample describes another column than the one that opened the incident, which a resolution describes.
        value = float(sample_values[sample.value_offset + incident.column])
        value = incident.baseline if math.isnan(value) else value
        measurement["value"] = value
        measurement["expected"] = incident.baseline
        measurement["lower"] = clip_to_finite(incident.baseline - incident.half_width)
        measurement["upper"] = clip_to_finite(incident.baseline + incident.half_width)
    columns = _get_column_names(state, [incident.column]) if sample.column != NO_COLUMN else []
    subject = summaries.describe_subject(
        state.compiled_settings.resolved, sample, state.name, columns[0] if columns else None
    )
    if event_type == NEW_NORMAL:
        summary = summaries.format_new_normal_summary(subject, value, incident.baseline)
    else:
        summary = summaries.format_recovery_summary(subject)
    alert = _build_incident_alert(
        state,
        incident,
        raised_at=EventTime(sample.time_ms, sample.rank),
        severity=incident.max_severity,
        summary=summary,
        measurement=measurement,
        columns=columns,
        reason="new_normal" if event_type == NEW_NORMAL else "recovered",
    )
    if event_type != NEW_NORMAL:
        alert["ended_at"] = format_timestamp(incident.recovery_started_ms)
    return alert


def _build_incident_alert(
    state: SeriesState,
    incident: Incident,
    *,
    raised_at: EventTime,
    severity: float,
    summary: str,
    measurement: AlertMeasurement,
    columns: list[str],
    reason: ResolutionReason | None = None,
) -> AlertRecord:
    return build_alert_record(
        state.name,
        kind=ALERT_KINDS[incident.kind],
        started_at=EventTime(incident.started_ms, incident.started_rank),
        raised_at=raised_at,
        severity=round(severity, _DECIMAL_DIGITS),
        summary=summary,
        measurement=measurement,
        columns=columns,
        reason=reason,
    )


def _get_measurement(sample: Sample) -> AlertMeasurement:
    return AlertMeasurement(
        value=sample.value,
        expected=sample.expected,
        lower=sample.lower,
        upper=sample.upper,
        score=round(sample.score, _DECIMAL_DIGITS),
    )


def _get_column_names(state: SeriesState, column_indices: list[int]) -> list[str]:
    return [state.column_names[index] for index in column_indices if index != NO_COLUMN]
