"""The descriptions of a page, an incident and a series that several responses share. Times are in milliseconds."""

from datetime import datetime

from streamrcf.dashboard.incident_log import LoggedIncident
from streamrcf.dashboard.page_log import LoggedPage
from streamrcf.dashboard.topic_feed import TopicFeed
from streamrcf.series_names import compile_name_matcher
from streamrcf.time_units import SECOND_MS

View = dict[str, object]


def build_page_row(feed: TopicFeed, page: LoggedPage) -> View:
    record = page.record
    ended_at = find_page_end(feed, page)
    return {
        "id": record.page,
        "level": record.level,
        "summary": record.summary,
        "trigger": record.trigger,
        "incidentCount": record.incident_count,
        "start": to_epoch_ms(record.started_at),
        "end": ended_at and to_epoch_ms(ended_at),
    }


def build_incident_row(incident: LoggedIncident) -> View:
    alert = incident.last_alert
    return {
        "id": alert.incident,
        "series": alert.series,
        "level": incident.worst_alert.level,
        "kind": alert.kind,
        "summary": alert.summary,
        "start": to_epoch_ms(alert.started_at),
        "end": incident.ended_at and to_epoch_ms(incident.ended_at),
        "reason": incident.resolution and incident.resolution.reason,
    }


def build_series_status(feed: TopicFeed, name: str) -> View:
    """Return the reasons for which the series `name` cannot alert: its warm-up, its silence and a mute."""
    scores = feed.history.get_scores(name)
    mute_ends_ms = (mute.end_ms for mute in feed.worker_group.mutes or () if compile_name_matcher(mute.glob)(name))
    return {
        "name": name,
        "warmUpProgress": scores.warm_up_progress,
        "silenceMs": feed.measure_silence(scores),
        "mutedUntil": max(mute_ends_ms, default=None),
    }


def find_page_end(feed: TopicFeed, page: LoggedPage) -> datetime | None:
    """Return when the last incident of a resolved `page` ended, or when it resolved if not all of them are known."""
    if page.resolved_at is None:
        return None
    incidents = (feed.incidents.get_incident(suspect.incident or "") for suspect in page.record.suspects)
    end_times = [incident.ended_at for incident in incidents if incident and incident.ended_at]
    return max(end_times) if end_times and len(end_times) >= page.record.incident_count else page.resolved_at


def get_incident_priority(incident: LoggedIncident) -> tuple[bool, float, datetime]:
    """Rank open incidents by severity, above resolved ones, which rank by start time."""
    is_open = incident.resolution is None
    return is_open, incident.last_alert.severity * is_open, incident.last_alert.started_at


def to_epoch_ms(time: datetime) -> float:
    return time.timestamp() * SECOND_MS
