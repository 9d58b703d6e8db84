"""What the incident tracker passes to receivers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from streamrcf.kafka.alerts import Alert
from streamrcf.kafka.pages import Page

AlertOrPage: TypeAlias = Alert | Page


class IncidentState(NamedTuple):
    """An open incident: its last firing event, and its latest event, which differs after an update of a page."""

    fired: AlertOrPage
    latest: AlertOrPage


@dataclass(frozen=True, slots=True)
class PendingNotification:
    """An event to deliver, with its record.

    `previous` is the incident's state before the event. `state` is that after it; a resolution keeps the last state.
    """

    event: AlertOrPage
    json: bytes
    previous: IncidentState | None
    state: IncidentState


class IncidentChange(NamedTuple):
    """The net effect of the pending notifications of one incident."""

    # The state that the receiver has; None if the incident is new to it.
    delivered: IncidentState | None
    state: IncidentState
    firing_events: list[AlertOrPage]
    resolution: AlertOrPage | None

    @property
    def incident_key(self) -> str:
        return self.state.fired.incident_key


def compute_changes(notifications: Iterable[PendingNotification]) -> list[IncidentChange]:
    """Return one change for each incident of `notifications`, in their order."""
    notifications_by_incident: dict[str, list[PendingNotification]] = {}
    for notification in notifications:
        notifications_by_incident.setdefault(notification.event.incident_key, []).append(notification)
    return [
        IncidentChange(
            delivered=group[0].previous,
            state=group[-1].state,
            firing_events=[notification.event for notification in group if notification.event.is_firing],
            resolution=group[-1].event if group[-1].event.is_resolved else None,
        )
        for group in notifications_by_incident.values()
    ]


def select_notifications(
    notifications: Iterable[PendingNotification], incident_keys: Collection[str]
) -> list[PendingNotification]:
    """Return the `notifications` of the incidents `incident_keys`."""
    return [notification for notification in notifications if notification.event.incident_key in incident_keys]
