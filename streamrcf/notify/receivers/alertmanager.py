"""Alertmanager's API, in which labels identify an alert and an alert expires unless it is sent again."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import orjson

from streamrcf.config.settings import Settings
from streamrcf.kafka.pages import Page
from streamrcf.notify.endpoint import Endpoint
from streamrcf.notify.notifications import (
    AlertOrPage,
    IncidentChange,
    IncidentState,
    PendingNotification,
    compute_changes,
    select_notifications,
)
from streamrcf.notify.receivers.receiver import Receiver
from streamrcf.notify.receivers.text import MAX_SUMMARY_LENGTH, format_suspects, truncate_line
from streamrcf.page_records import MAX_SUSPECT_COUNT
from streamrcf.series_names import parse_series_name

_API_PATH = "/api/v2/alerts"
_SEVERITY_BY_LEVEL = {"low": "info", "medium": "warning", "high": "critical"}
# An open alert expires after this many resend intervals, so it survives a restart of either side.
_RESEND_INTERVALS_TO_EXPIRY = 5
# Resolutions are resent this long, in case Alertmanager restarted before it notified anyone of them.
_RESOLUTION_RESEND_DURATION = timedelta(minutes=5)
# Alertmanager notifies nobody of an alert that ends within its group_wait, which is 30 s by default.
_BRIEF_INCIDENT_DURATION = timedelta(minutes=1)


class _PostableAlert(NamedTuple):
    """An alert that ends `lifetime` after `sent_at`. Without `sent_at`, the time of the request applies."""

    state: IncidentState
    lifetime: timedelta
    resolution: str | None = None
    sent_at: datetime | None = None


class AlertmanagerReceiver(Receiver):
    """The labels come from the last firing event. An update changes only annotations, which notifies nobody."""

    should_space_messages = False

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        super().__init__(endpoint, settings)
        base_path = endpoint.url.path.rstrip("/").removesuffix(_API_PATH)
        endpoint.url = endpoint.url.with_path(f"{base_path}{_API_PATH}").with_query(endpoint.url.query)
        self._firing_lifetime = _RESEND_INTERVALS_TO_EXPIRY * settings.notify.resend_every
        self._recently_ended: list[_PostableAlert] = []

    async def deliver_notifications(self, notifications: list[PendingNotification]) -> list[PendingNotification]:
        postable_alerts = []
        ended_by_key = {}
        for change in compute_changes(notifications):
            if change.resolution is None:
                postable_alerts.append(_PostableAlert(change.state, self._firing_lifetime))
            if ended_alert := self._find_ended_alert(change):
                postable_alerts.append(ended_alert)
                ended_by_key[change.incident_key] = ended_alert
        kept_alerts = await self.endpoint.post_items(postable_alerts, self._encode_body)
        kept_keys = {alert.state.fired.incident_key for alert in kept_alerts}
        now = datetime.now(UTC)
        self._recently_ended += [
            ended._replace(sent_at=now) for key, ended in ended_by_key.items() if key not in kept_keys
        ]
        return select_notifications(notifications, kept_keys)

    async def resend_open_incidents(self, states: list[IncidentState]) -> None:
        cutoff = datetime.now(UTC) - _RESOLUTION_RESEND_DURATION
        self._recently_ended = [ended for ended in self._recently_ended if ended.sent_at and ended.sent_at > cutoff]
        firing_alerts = [_PostableAlert(state, self._firing_lifetime) for state in states]
        await self.endpoint.post_items(self._recently_ended + firing_alerts, self._encode_body)

    def _find_ended_alert(self, change: IncidentChange) -> _PostableAlert | None:
        """Return the alert that `change` ends, by a resolution or by other labels."""
        delivered = change.delivered
        if change.resolution and delivered:
            return _PostableAlert(delivered, timedelta(0), change.resolution.summary)
        if change.resolution:
            return _PostableAlert(change.state, _BRIEF_INCIDENT_DURATION, change.resolution.summary)
        if delivered and self._build_labels(delivered.fired) != self._build_labels(change.state.fired):
            return _PostableAlert(delivered, timedelta(0))
        return None

    def _encode_body(self, postable_alerts: list[_PostableAlert]) -> bytes:
        now = datetime.now(UTC)
        return orjson.dumps([self._build_fields(postable, postable.sent_at or now) for postable in postable_alerts])

    def _build_fields(self, postable: _PostableAlert, sent_at: datetime) -> dict[str, object]:
        event = postable.state.latest
        annotations = {"summary": event.summary, "score": f"{event.severity:.2f}", "resolution": postable.resolution}
        if isinstance(event, Page):
            annotations |= {
                "summary": truncate_line(event.summary, MAX_SUMMARY_LENGTH),
                "description": "\n".join(format_suspects(event, MAX_SUSPECT_COUNT)),
                "incident_count": str(event.incident_count),
            }
        return {
            "labels": self._build_labels(postable.state.fired),
            "annotations": {key: value for key, value in annotations.items() if value},
            # A producer's clock may be ahead, and Alertmanager refuses an end before the start.
            "startsAt": min(event.started_at, sent_at),
            "endsAt": sent_at + postable.lifetime,
            "generatorURL": self.build_dashboard_link(event) or None,
        }

    def _build_labels(self, fired: AlertOrPage) -> dict[str, str]:
        metric, series_labels = parse_series_name(fired.series)
        reserved_labels = {
            "alertname": "StreamrcfAnomaly",
            "app_id": self.settings.app_id,
            "series": fired.series,
            "metric": metric,
            "severity": _SEVERITY_BY_LEVEL[fired.level],
        }
        if isinstance(fired, Page):
            reserved_labels |= {"page": fired.page, "kind": fired.suspects[0].kind}
        else:
            reserved_labels |= {"incident": fired.incident, "kind": fired.kind}
        labels = {}
        for key, value in series_labels.items():
            name = _sanitize_label_name(key)
            # A label of the series must not change the routing. Routes tell pages from alerts by `incident`.
            labels[f"exported_{name}" if name in reserved_labels or name == "incident" else name] = value
        return labels | reserved_labels


def _sanitize_label_name(key: str) -> str:
    name = re.sub(r"\W", "_", key, flags=re.ASCII)
    return name if name[:1].isalpha() else f"label_{name}"
