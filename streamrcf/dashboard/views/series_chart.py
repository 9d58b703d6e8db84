"""The points, alerts and incidents of one chart."""

import heapq

import numpy as np

from streamrcf.charts.gaps import find_gap_indices
from streamrcf.dashboard.incident_log import LoggedIncident
from streamrcf.dashboard.score_history import POINT_FIELDS
from streamrcf.dashboard.topic_feed import TopicFeed
from streamrcf.dashboard.views.rows import View, get_incident_priority, to_epoch_ms

# More incidents cannot be distinguished in one chart.
_MAX_CHART_INCIDENTS = 200


def build_series_chart(feed: TopicFeed, name: str, column: str, from_ms: float, to_ms: float) -> View:
    """Return the data of chart.js for `column` of the series `name`, from `from_ms` to `to_ms`."""
    points = feed.history.get_scores(name).get_points(column)
    all_times_ms = points[POINT_FIELDS.index("time")]
    # One more point on each side continues the line to the edges.
    start_index = max(int(np.searchsorted(all_times_ms, from_ms)) - 1, 0)
    end_index = int(np.searchsorted(all_times_ms, to_ms, side="right")) + 1
    incidents = heapq.nlargest(
        _MAX_CHART_INCIDENTS,
        (item for item in feed.incidents.incidents_by_series.get(name, ()) if _is_in_range(item, from_ms, to_ms)),
        key=get_incident_priority,
    )
    return {
        **dict(zip(POINT_FIELDS, points[:, start_index:end_index], strict=True)),
        "gapStarts": all_times_ms[find_gap_indices(all_times_ms)],
        "explanations": [
            {"time": time_ms, "components": components}
            for time_ms in all_times_ms[start_index:end_index].tolist()
            if (components := feed.history.get_components(name, time_ms))
        ],
        "alerts": [
            {
                "time": to_epoch_ms(alert.timestamp),
                "value": alert.value if alert.column == column else None,
                "level": alert.level,
                "components": alert.components,
            }
            for incident in incidents
            for alert in incident.firing_alerts
        ],
        "incidents": [
            {"start": to_epoch_ms(item.last_alert.started_at), "end": item.ended_at and to_epoch_ms(item.ended_at)}
            for item in incidents
        ],
    }


def _is_in_range(incident: LoggedIncident, from_ms: float, to_ms: float) -> bool:
    has_ended_before = incident.ended_at is not None and to_epoch_ms(incident.ended_at) < from_ms
    return not has_ended_before and to_epoch_ms(incident.last_alert.started_at) <= to_ms
