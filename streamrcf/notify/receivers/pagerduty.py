"""PagerDuty's Events API v2, which takes one event in a request."""

from typing import NamedTuple

import orjson

from streamrcf.kafka.pages import Page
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

# In a service with dynamic notifications, `error` and `critical` have high urgency.
_SEVERITY_BY_LEVEL = {"low": "warning", "medium": "error", "high": "critical"}
# The API's limit on `dedup_key`. It is also applied to `source`.
_MAX_KEY_LENGTH = 255


class _EventRequest(NamedTuple):
    incident_key: str
    body: bytes


class PagerDutyReceiver(Receiver):
    """Each level of an incident is a PagerDuty alert of its own, since a repeated trigger notifies nobody.

    Updates of pages are not sent: if a responder has resolved the alert, another trigger would open a new one.
    """

    should_space_messages = False

    async def deliver_notifications(self, notifications: list[PendingNotification]) -> list[PendingNotification]:
        changes = compute_changes(notifications)
        kept_keys = await self._post_requests([self._build_trigger(item) for item in changes if item.firing_events])
        # A resolution that preceded its trigger would leave the alert open.
        triggered_changes = (change for change in changes if change.incident_key not in kept_keys)
        resolutions = [request for change in triggered_changes for request in self._build_resolutions(change)]
        kept_keys |= await self._post_requests(resolutions)
        return select_notifications(notifications, kept_keys)

    async def resolve_expired_incidents(self, states: list[IncidentState]) -> None:
        await self._post_requests([self._build_resolution(state.fired) for state in states])

    async def _post_requests(self, requests: list[_EventRequest]) -> set[str]:
        """Return the keys of the incidents that must stay pending."""
        kept_requests = await self.endpoint.post_items(requests, lambda batch: batch[0].body, max_batch_size=1)
        return {request.incident_key for request in kept_requests}

    def _build_trigger(self, change: IncidentChange) -> _EventRequest:
        event = change.state.latest
        details: dict[str, object] = {"score": round(event.severity, 2)}
        if isinstance(event, Page):
            summary = truncate_line(event.summary, MAX_SUMMARY_LENGTH)
            details |= {"incident_count": event.incident_count, "suspects": format_suspects(event, MAX_SUSPECT_COUNT)}
        else:
            summary = f"{truncate_line(event.series)}: {truncate_line(event.summary)}"
        link = self.build_dashboard_link(event)
        fields = {
            "event_action": "trigger",
            "dedup_key": self._build_deduplication_key(change.state.fired),
            "payload": {
                "summary": summary,
                "source": truncate_line(event.series, _MAX_KEY_LENGTH),
                "severity": _SEVERITY_BY_LEVEL[event.level],
                "timestamp": event.started_at,
                "group": self.settings.app_id,
                "custom_details": details,
            },
            "links": [{"href": link, "text": "Chart"}] if link else [],
        }
        return _EventRequest(change.incident_key, orjson.dumps({"routing_key": self.endpoint.routing_key, **fields}))

    def _build_resolutions(self, change: IncidentChange) -> list[_EventRequest]:
        """Resolve each level that has ended. Before a crash, any pending level may have been triggered."""
        fired_events = [*([change.delivered.fired] if change.delivered else []), *change.firing_events]
        ended_by_level = {fired.level: fired for fired in fired_events}
        if change.resolution is None:
            ended_by_level.pop(change.state.fired.level, None)
        return list(map(self._build_resolution, ended_by_level.values()))

    def _build_resolution(self, fired: AlertOrPage) -> _EventRequest:
        fields = {"event_action": "resolve", "dedup_key": self._build_deduplication_key(fired)}
        return _EventRequest(fired.incident_key, orjson.dumps({"routing_key": self.endpoint.routing_key, **fields}))

    def _build_deduplication_key(self, fired: AlertOrPage) -> str:
        return f"{fired.incident_key}/{fired.level}/{self.settings.app_id}"[:_MAX_KEY_LENGTH]
