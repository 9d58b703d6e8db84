"""The selected page or series: its description, its charts and their time window."""

import heapq

from streamrcf.dashboard.incident_log import LoggedIncident
from streamrcf.dashboard.page_log import LoggedPage
from streamrcf.dashboard.topic_feed import TopicFeed
from streamrcf.dashboard.views.rows import (
    View,
    build_incident_row,
    build_page_row,
    build_series_status,
    find_page_end,
    get_incident_priority,
    to_epoch_ms,
)
from streamrcf.dashboard.views.time_window import FaultPeriod, select_time_window
from streamrcf.kafka.pages import Suspect

# As many as an alert names.
_MAX_COLUMN_CHARTS = 5
# The incidents that are listed below the charts of a series.
_MAX_LISTED_INCIDENTS = 20


def build_page_selection(feed: TopicFeed, page: LoggedPage, span_ms: float | None) -> View:
    """Return `page` with one chart for each suspect. `select_time_window` describes `span_ms`."""
    record = page.record
    fault = FaultPeriod(record.started_at, find_page_end(feed, page))
    return {
        "page": build_page_row(feed, page),
        "window": _build_window_view(feed, [suspect.series for suspect in record.suspects], fault, span_ms),
        "charts": [_build_suspect_chart(feed, suspect) for suspect in record.suspects],
    }


def build_series_selection(feed: TopicFeed, name: str, column: str, incident_id: str, span_ms: float | None) -> View:
    """Return the series `name` at the incident `incident_id`, or else at the present.

    A multivariate series has a chart of `column`, or else of each column that the incident names.
    """
    series_incidents = feed.incidents.incidents_by_series.get(name, [])
    listed_incidents = heapq.nlargest(_MAX_LISTED_INCIDENTS, series_incidents, key=get_incident_priority)
    incident = next((item for item in series_incidents if item.last_alert.incident == incident_id), None)
    # A span that is chosen without an incident ends at the present, however long ago an open incident began.
    is_window_on_incident = incident is not None or span_ms is None
    incident = incident or next((item for item in listed_incidents if item.resolution is None), None)
    fault = None
    if incident and is_window_on_incident:
        fault = FaultPeriod(incident.last_alert.started_at, incident.ended_at)
    all_columns = list(feed.history.get_scores(name).buffers)
    named_columns = [column] if column in all_columns else incident.columns if incident else []
    charted_columns = [item for item in named_columns if item in all_columns] or all_columns or [""]
    return {
        "series": build_series_status(feed, name),
        "incident": incident and build_incident_row(incident),
        "incidents": list(map(build_incident_row, listed_incidents)),
        "columns": sorted(filter(None, all_columns)),
        "window": _build_window_view(feed, [name], fault, span_ms),
        "charts": [
            {"name": name, "column": charted_column, "focusTime": _get_alert_time(incident)}
            for charted_column in charted_columns[:_MAX_COLUMN_CHARTS]
        ],
    }


def _build_window_view(
    feed: TopicFeed, names: list[str], fault: FaultPeriod | None, span_ms: float | None
) -> View | None:
    window = select_time_window(feed, names, fault, span_ms)
    return {"from": window.from_ms, "to": window.to_ms} if window else None


def _build_suspect_chart(feed: TopicFeed, suspect: Suspect) -> View:
    incident = feed.incidents.get_incident(suspect.incident or "")
    return {
        **build_series_status(feed, suspect.series),
        # A silence names no column.
        "column": suspect.column or next(iter(feed.history.get_scores(suspect.series).buffers), ""),
        "incident": suspect.incident,
        "summary": suspect.summary,
        "focusTime": _get_alert_time(incident) or to_epoch_ms(suspect.started_at),
    }


def _get_alert_time(incident: LoggedIncident | None) -> float | None:
    """Return the time of the point that a chart explains until the user points at another."""
    return to_epoch_ms(incident.last_alert.timestamp) if incident else None
