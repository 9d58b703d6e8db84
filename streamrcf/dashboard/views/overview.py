"""The totals, and the first rows of the lists of pages, incidents and series."""

import heapq
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.charts.gaps import find_gap_indices
from streamrcf.dashboard.incident_log import LoggedIncident
from streamrcf.dashboard.page_log import LoggedPage
from streamrcf.dashboard.score_history import SeriesScores
from streamrcf.dashboard.topic_feed import TopicFeed
from streamrcf.dashboard.views.rows import (
    View,
    build_incident_row,
    build_page_row,
    build_series_status,
    get_incident_priority,
)

# About one for each pixel of a sparkline.
_SPARKLINE_POINT_COUNT = 60
# A longer gap is shortened to this many points, so that the values before it stay visible.
_MAX_SPARKLINE_GAP = _SPARKLINE_POINT_COUNT // 2


class RowLimits(NamedTuple):
    pages: int
    incidents: int
    series: int


class _SearchFilter:
    """Matches texts that together contain every word of `search`, ignoring case and double quotes."""

    def __init__(self, search: str) -> None:
        self._words = _normalize_text(search).split()

    def is_page_match(self, page: LoggedPage) -> bool:
        if not self._words:
            return True
        record = page.record
        suspect_texts = (text for item in record.suspects for text in (item.series, item.column, item.summary))
        status = "resolved" if page.resolved_at else "open"
        return self._has_all_words([record.summary, record.level, status, *suspect_texts])

    def is_incident_match(self, incident: LoggedIncident) -> bool:
        if not self._words:
            return True
        alert = incident.last_alert
        status = f"resolved {incident.resolution.reason}" if incident.resolution else "open"
        level = incident.worst_alert.level
        return self._has_all_words([alert.series, alert.summary, alert.kind, level, status, *incident.columns])

    def is_series_match(self, name: str, scores: SeriesScores | None) -> bool:
        if not self._words:
            return True
        if scores is None:
            return self._has_all_words([name])
        return self._has_all_words([name, "" if scores.warm_up_progress is None else "warming up", *scores.buffers])

    def _has_all_words(self, texts: Iterable[str]) -> bool:
        return all(map(_normalize_text(" ".join(texts)).__contains__, self._words))


def build_overview(feed: TopicFeed, search: str, limits: RowLimits) -> View:
    """Return the totals, and the pages, incidents and series that match `search`, open ones first."""
    search_filter = _SearchFilter(search)
    all_pages = feed.page_log.pages.values()
    scores_by_series = feed.history.scores_by_series
    # With worker.scores = "none", a series has alerts and no scores.
    all_names = scores_by_series.keys() | feed.incidents.incidents_by_series.keys()
    pages = list(filter(search_filter.is_page_match, all_pages))
    incidents = list(filter(search_filter.is_incident_match, feed.incidents.list_incidents()))
    names = [name for name in all_names if search_filter.is_series_match(name, scores_by_series.get(name))]
    mutes = feed.worker_group.mutes
    return {
        "state": feed.state,
        "workerCount": feed.worker_group.member_count,
        "stalenessMs": feed.measure_staleness(),
        "pageError": feed.page_error,
        "mutes": mutes and [{"glob": mute.glob, "end": mute.end_ms} for mute in mutes],
        "totals": {
            "pages": sum(page.resolved_at is None for page in all_pages),
            "incidents": len(feed.incidents.open),
            "series": len(all_names),
            "warmingUp": sum(scores.warm_up_progress is not None for scores in scores_by_series.values()),
            "rate": feed.scores_per_second,
        },
        "found": {"pages": len(pages), "incidents": len(incidents), "series": len(names)},
        "pages": [build_page_row(feed, page) for page in heapq.nlargest(limits.pages, pages, key=_get_page_priority)],
        "incidents": list(map(build_incident_row, heapq.nlargest(limits.incidents, incidents, get_incident_priority))),
        "series": _build_series_rows(feed, names, limits.series),
    }


def _normalize_text(text: str) -> str:
    return text.lower().replace('"', "")


def _get_page_priority(page: LoggedPage) -> tuple[bool, float, datetime]:
    """Rank open pages by severity, above resolved ones, which rank by start time."""
    is_open = page.resolved_at is None
    return is_open, page.record.severity * is_open, page.record.started_at


def _build_series_rows(feed: TopicFeed, names: list[str], max_count: int) -> list[View]:
    """Return rows for the first `max_count` of `names`: those with an open incident by severity, the rest by name."""
    open_incidents = sorted(feed.incidents.open.values(), key=lambda incident: incident.last_alert.severity)
    worst_by_name = {incident.last_alert.series: incident for incident in open_incidents}
    firing_names = (name for name in names if name in worst_by_name)
    normal_names = (name for name in names if name not in worst_by_name)
    listed_names = heapq.nsmallest(
        max_count, firing_names, key=lambda name: (-worst_by_name[name].last_alert.severity, name)
    )
    listed_names += heapq.nsmallest(max_count - len(listed_names), normal_names)
    return [_build_series_row(feed, name, worst_by_name.get(name)) for name in listed_names]


def _build_series_row(feed: TopicFeed, name: str, open_incident: LoggedIncident | None) -> View:
    scores = feed.history.get_scores(name)
    column = open_incident.last_alert.column if open_incident else ""
    if column not in scores.buffers:
        column = next(iter(scores.buffers), "")
    return {
        **build_series_status(feed, name),
        "level": open_incident and open_incident.worst_alert.level,
        "sparkline": _build_sparkline(scores, column, feed.measure_silence(scores)),
    }


def _build_sparkline(scores: SeriesScores, column: str, silence_ms: float) -> NDArray[np.float64]:
    """Return the last values of `column`, with NaN for the points that a gap or a current silence lacks."""
    time_ms, values, *_ = scores.get_points(column, _SPARKLINE_POINT_COUNT)
    interval_ms = scores.estimate_interval()
    if interval_ms is None:
        return values
    gap_indices = find_gap_indices(time_ms)
    gaps_ms = np.append(np.diff(time_ms)[gap_indices], silence_ms)
    missing_counts = np.minimum(np.ceil(gaps_ms / interval_ms), _MAX_SPARKLINE_GAP).astype(np.intp)
    insert_indices = np.repeat(np.append(gap_indices + 1, len(values)), missing_counts)
    return np.insert(values, insert_indices, np.nan)[-_SPARKLINE_POINT_COUNT:]
