"""Compares alerts with the known incidents that a label column marks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrcf.files.point_store import PointStore, SeriesShard

# An alert up to this many points after an incident still detects it.
TOLERANCE_POINT_COUNT = 5


class LabeledIncident(NamedTuple):
    """A run of consecutive labeled points."""

    start_ms: int
    end_ms: int
    # The time of the last point at which an alert detects the incident.
    deadline_ms: int


class AlertEvaluation(NamedTuple):
    # Incidents with an alert.
    detected_count: int = 0
    # Alerts outside all incidents.
    false_alert_count: int = 0


def fetch_labeled_incidents(store: PointStore, shard: SeriesShard) -> dict[str, list[LabeledIncident]]:
    """Return the incidents by series name. A series without a label column is absent, so no alert of it is false."""
    query = f"""
        SELECT variant_id, time_ms, is_incident AND lag(is_incident) OVER series IS NOT TRUE AS is_start,
            is_incident AND lead(is_incident) OVER series IS NOT TRUE AS is_end,
            max(time_ms) OVER (series ROWS BETWEEN CURRENT ROW AND {TOLERANCE_POINT_COUNT} FOLLOWING)
        FROM points WHERE rowid >= {shard.start_index} AND rowid < {shard.end_index} AND is_incident IS NOT NULL
        WINDOW series AS (PARTITION BY series_rank ORDER BY rowid)
        QUALIFY is_start OR is_end OR row_number() OVER series = 1 ORDER BY rowid"""
    incidents_by_name: dict[str, list[LabeledIncident]] = defaultdict(list)
    start_ms = 0
    rows = store.workspace.iter_rows(query, tuple[int, int, bool, bool, int])
    for variant_id, time_ms, is_start, is_end, deadline_ms in rows:
        incidents = incidents_by_name[shard.series_by_variant[variant_id].name]
        if is_start:
            start_ms = time_ms
        if is_end:
            incidents.append(LabeledIncident(start_ms, time_ms, deadline_ms))
    return dict(incidents_by_name)


def evaluate_alerts(incidents: Sequence[LabeledIncident], alert_times_ms: Sequence[int]) -> AlertEvaluation:
    """Match the ascending `alert_times_ms` with `incidents`."""
    start_indices = np.searchsorted(alert_times_ms, [incident.start_ms for incident in incidents])
    end_indices = np.searchsorted(alert_times_ms, [incident.deadline_ms for incident in incidents], "right")
    is_matched = np.zeros(len(alert_times_ms), np.bool_)
    for start_index, end_index in zip(start_indices, end_indices, strict=True):
        is_matched[start_index:end_index] = True
    return AlertEvaluation(int(np.count_nonzero(end_indices > start_indices)), int(np.count_nonzero(~is_matched)))
