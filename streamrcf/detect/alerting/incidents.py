"""The incident state machine. It applies the sensitivity and the rules to the samples that the model has judged.

    closed -> open    OPENED       `consecutive` samples reach the threshold, are allowed, and are not suppressed
    open   -> open    WORSENED     a new jump, or a rise of the severity to a higher level
    open   -> closed  RECOVERED    the model's recovery steps sum to 1
    open   -> closed  NEW_NORMAL   the model has adopted the deviation

For a while after a resolution, a brief deviation that is not much larger than the resolved one is suppressed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.calendar import is_series_in_maintenance
from streamrcf.detect.model.constants import (
    LASTING_MS,
    RECOVERY_MS,
    SUPPRESSION_FACTOR,
    SUPPRESSION_MS,
    WORSE_FACTOR,
)
from streamrcf.detect.structs import (
    CONSECUTIVE,
    DIRECTION,
    DRIFT,
    LEVEL,
    MAINTENANCE,
    MIN_CHANGE,
    MIN_RELATIVE_CHANGE,
    MISSING_ACTIVITY,
    NOT_SUPPRESSED,
    OUTAGE,
    RECENT_INCIDENT,
    KernelSettings,
    Sample,
    SeriesHeader,
    StopReason,
    advance_recovery,
    get_header,
    get_kernel_settings,
    view_record,
)
from streamrcf.jit.decorators import jit_inline, jit_kernel
from streamrcf.jit.pointers import get_pointer, get_pointer_at, move_elements
from streamrcf.jit.record_types import Float64, Int32, Int64, Int64Array, KernelRecord, RecordArray
from streamrcf.records import HIGH_SEVERITY, MEDIUM_SEVERITY, AlertKind

# The types of event.
NOTHING, OPENED, WORSENED, RECOVERED, NEW_NORMAL = range(5)
# The values of `Incident.kind`, which are stored.
_SPIKE, _DIP, _LEVEL_SHIFT, _VOLATILITY = range(1, 5)
ALERT_KINDS: dict[int, AlertKind] = {
    _SPIKE: "spike",
    _DIP: "dip",
    _LEVEL_SHIFT: "level_shift",
    _VOLATILITY: "volatility",
}
# Keeps `Incident.run_length` within its 32 bits.
_MAX_RUN_LENGTH = 2**30
# From this share of the threshold, a score record has its components. In all records, they would add a third in size.
_EXPLAINED_SHARE = 0.5


class Incident(KernelRecord):
    """The open incident of a series, or what remains of its last one. Every chunk stores its bytes.

    Deviations are in half widths of the normal range, and durations are sums of `Sample.duration_ms`.
    """

    kind: Int32  # 0 while no incident is open
    column: Int32
    started_ms: Int64
    started_rank: Int64
    # The expected value of `column` at the start, and half the width of its normal range.
    baseline: Float64
    half_width: Float64
    announced_deviation: Float64
    announced_severity: Float64
    max_severity: Float64
    since_jump_ms: Float64
    recovery: Float64
    recovery_started_ms: Int64  # the time of the first sample that counts in `recovery`
    # These outlast a resolution.
    max_deviation: Float64
    suppression_ms: Float64  # what is left of it
    abnormal_ms: Float64  # of consecutive abnormal samples
    run_length: Int32  # consecutive samples that reach the threshold


class IncidentEvent(NamedTuple):
    """A transition of the state machine that causes an alert."""

    event_type: int
    sample: Sample
    # A copy from just after `sample`, and before a resolution cleared it.
    incident: Incident


_HEADER_BYTES = SeriesHeader.dtype.itemsize
_INCIDENT_BYTES = Incident.dtype.itemsize


def detect_incident_events(
    samples: NDArray[np.void], sensitivity_index: int = 0, extra_threshold: float = 0.0
) -> list[IncidentEvent]:
    """Advance the incidents of the series by the scored `samples`, and return the events in order.

    `sensitivity_index` 0 uses each series' own threshold and sets `is_anomalous` in the samples. Any other index has
    separate incidents and uses `extra_threshold`.
    """
    events: list[IncidentEvent] = []
    event_type = np.empty(1, np.int64)
    index = 0
    while True:
        incident = np.empty(1, Incident.dtype)
        index, reason = update_incidents(index, samples, sensitivity_index, extra_threshold, event_type, incident)
        if reason is StopReason.DONE:
            return events
        sample = view_record(samples, index - 1, Sample)
        events.append(IncidentEvent(event_type.item(), sample, view_record(incident, 0, Incident)))


@jit_kernel
def update_incidents(
    start_index: int,
    samples: RecordArray[Sample],
    sensitivity_index: int,
    extra_threshold: float,
    output_event_type: Int64Array,
    output_incident: NDArray[np.void],
) -> tuple[int, StopReason]:
    """Process `samples[start_index:]` until one causes an event, which goes to the two outputs of one element each."""
    for index in range(start_index, len(samples)):
        sample = samples[index]
        if sample.is_warming_up:
            continue
        incident_address = sample.header_address + _HEADER_BYTES + sensitivity_index * _INCIDENT_BYTES
        incident_pointer = get_pointer_at(incident_address, Incident, 1)
        incident = incident_pointer[0]
        settings = get_kernel_settings(get_header(sample.header_address))
        threshold = extra_threshold if sensitivity_index else settings.alert_threshold
        is_relevant = sample.alert_score >= threshold or (incident.kind != 0 and sample.recovery_step < 0)
        sample.is_allowed = _find_rule_suppression(settings, sample) == NOT_SUPPRESSED
        is_allowed = is_relevant and sample.is_allowed
        event_type = step_incident(
            incident, sample, is_allowed and sample.alert_score >= threshold, settings.consecutive
        )
        if sensitivity_index == 0:
            sample.is_anomalous = is_allowed and incident.kind != 0
            _record_explanation(settings, incident, sample)
        if event_type != NOTHING:
            output_event_type[0] = event_type
            move_elements(get_pointer(output_incident, Incident), incident_pointer, 1)
            if event_type in (RECOVERED, NEW_NORMAL):
                close_incident(incident)
            return index + 1, StopReason.EVENT
    return len(samples), StopReason.DONE


@jit_inline
def step_incident(incident: Incident, sample: Sample, is_above_threshold: bool, min_run_length: int) -> int:
    """Advance `incident` by `sample`, and return the type of event. After a resolution, call `close_incident`."""
    incident.abnormal_ms = incident.abnormal_ms + sample.duration_ms if sample.recovery_step < 0 else 0.0
    is_candidate = is_above_threshold and not _is_suppressed(incident, sample)
    incident.suppression_ms = max(incident.suppression_ms - sample.duration_ms, 0.0)
    incident.run_length = min(incident.run_length + 1, _MAX_RUN_LENGTH) if is_candidate else 0
    is_anomalous = incident.run_length >= min_run_length
    if not incident.kind:
        return _open_incident(incident, sample) if is_anomalous and not sample.is_new_normal else NOTHING
    if sample.is_new_normal:
        incident.kind = _VOLATILITY if incident.kind == _VOLATILITY else _LEVEL_SHIFT
        return NEW_NORMAL
    incident.since_jump_ms += sample.duration_ms
    # After a large deviation the forest still alerts on some points in the range, which do not extend the fault.
    if sample.recovery_step < 0 and not sample.lower <= sample.value <= sample.upper:
        incident.recovery_started_ms = 0
    elif not incident.recovery_started_ms or (not incident.recovery and incident.max_deviation <= 1):
        incident.recovery_started_ms = sample.time_ms
    incident.recovery = advance_recovery(incident.recovery, sample.recovery_step, is_candidate)
    if is_anomalous:
        return _continue_incident(incident, sample)
    return RECOVERED if incident.recovery >= 1 else NOTHING


@jit_inline
def close_incident(incident: Incident) -> None:
    """Clear the resolved `incident`, and start the suppression."""
    incident.kind = incident.column = incident.run_length = 0
    incident.started_ms = incident.started_rank = incident.recovery_started_ms = 0
    incident.baseline = incident.half_width = incident.announced_deviation = incident.announced_severity = 0.0
    incident.max_severity = incident.since_jump_ms = incident.recovery = incident.abnormal_ms = 0.0
    incident.suppression_ms = SUPPRESSION_MS


@jit_inline
def _find_rule_suppression(settings: KernelSettings, sample: Sample) -> int:
    """Return the setting of the rules that keeps `sample` from alerting, or NOT_SUPPRESSED."""
    if is_series_in_maintenance(settings, sample.time_ms):
        return MAINTENANCE
    # The forest's distance stays high for a while after a spike. Those points have no direction and make no run, and
    # they can outlast a maintenance window.
    if sample.recovery_step > 0 and sample.lower <= sample.value <= sample.upper:
        if settings.direction != 0 or settings.consecutive > 1:
            return DIRECTION if settings.direction else CONSECUTIVE
        if is_series_in_maintenance(settings, sample.time_ms - int(LASTING_MS)):
            return MAINTENANCE
    change = sample.value - sample.expected
    if sample.components[MISSING_ACTIVITY] >= 1:
        return DIRECTION if settings.direction > 0 else NOT_SUPPRESSED
    if settings.direction != 0 and change * settings.direction <= 0:
        return DIRECTION
    if abs(change) < settings.min_change:
        return MIN_CHANGE
    return MIN_RELATIVE_CHANGE if abs(change) < settings.min_relative_change * abs(sample.expected) else NOT_SUPPRESSED


@jit_inline
def _record_explanation(settings: KernelSettings, incident: Incident, sample: Sample) -> None:
    """Set the fields of `sample` that say why it is anomalous or not. `incident` has been advanced by it."""
    sample.threshold = settings.alert_threshold
    sample.is_explained = sample.is_anomalous or sample.alert_score >= _EXPLAINED_SHARE * settings.alert_threshold
    if sample.alert_score >= settings.alert_threshold and not sample.is_anomalous:
        sample.suppression = _find_rule_suppression(settings, sample)
        if sample.suppression == NOT_SUPPRESSED and incident.run_length < settings.consecutive:
            sample.suppression = CONSECUTIVE if incident.run_length else RECENT_INCIDENT


@jit_inline
def _is_suppressed(incident: Incident, sample: Sample) -> bool:
    if not incident.suppression_ms or incident.abnormal_ms > RECOVERY_MS or sample.components[OUTAGE] >= 1:
        return False
    remaining_share = incident.suppression_ms / SUPPRESSION_MS
    return abs(sample.deviation) < SUPPRESSION_FACTOR * incident.max_deviation * remaining_share * remaining_share


@jit_inline
def _open_incident(incident: Incident, sample: Sample) -> int:
    incident.started_ms = sample.time_ms
    incident.started_rank = sample.rank
    incident.column = max(sample.column, 0)
    incident.baseline = sample.expected
    incident.half_width = sample.upper / 2 - sample.lower / 2
    incident.max_severity = sample.severity
    incident.max_deviation = abs(sample.deviation)
    incident.suppression_ms = 0.0
    _announce_sample(incident, sample)
    return OPENED


@jit_inline
def _continue_incident(incident: Incident, sample: Sample) -> int:
    deviation = abs(np.float64(sample.deviation))
    incident.max_severity = max(incident.max_severity, np.float64(sample.severity))
    incident.max_deviation = max(incident.max_deviation, deviation)
    is_much_larger = deviation > WORSE_FACTOR * max(incident.announced_deviation, 1.0)
    # The score of a step goes on growing for a few points, which is no news.
    is_news = (
        sample.components[OUTAGE] >= 1
        or incident.since_jump_ms > LASTING_MS
        or 2 * deviation > WORSE_FACTOR * incident.announced_deviation
    )
    is_worse = is_news and incident.announced_severity < HIGH_SEVERITY <= sample.severity
    is_worse |= is_much_larger and incident.announced_severity < MEDIUM_SEVERITY <= sample.severity
    if sample.is_jump:
        is_worse |= is_much_larger or incident.since_jump_ms > LASTING_MS
        incident.since_jump_ms = 0.0
    if not is_worse:
        return NOTHING
    _announce_sample(incident, sample)
    return WORSENED


@jit_inline
def _announce_sample(incident: Incident, sample: Sample) -> None:
    incident.announced_deviation = abs(sample.deviation)
    incident.announced_severity = max(incident.announced_severity, np.float64(sample.severity))
    incident.since_jump_ms = 0.0
    is_in_range = sample.lower <= sample.value <= sample.upper
    is_gradual = max(sample.components[LEVEL], sample.components[DRIFT]) >= sample.alert_score
    if sample.components[MISSING_ACTIVITY] >= 1 or (is_in_range and sample.components[OUTAGE] >= 1):
        incident.kind = _DIP
    elif not sample.is_jump and (is_gradual or (incident.abnormal_ms > RECOVERY_MS and not is_in_range)):
        incident.kind = _LEVEL_SHIFT
    elif is_in_range:
        incident.kind = _VOLATILITY
    else:
        incident.kind = _SPIKE if sample.value > sample.expected else _DIP
