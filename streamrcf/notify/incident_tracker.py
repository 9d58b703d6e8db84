"""Decides which events one receiver gets. The state derives from the topic, so rereading it restores it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from streamrcf.kafka.pages import Page
from streamrcf.notify.notifications import AlertOrPage, IncidentState, PendingNotification

# An incident whose resolution never arrives, as when its worker was retired, must not fire forever.
INCIDENT_EXPIRY_S = 7 * 86400
# A worker that replays a backlog keeps publishing old events. After this long without one, it has caught up.
BACKLOG_IDLE_S = 15
# Bounds the delay when old events never stop, as with a large source that always reports hours late.
MAX_DEFERRAL_S = 600


class PublishedEvent(NamedTuple):
    """An event with the value, Unix time and position of its Kafka record."""

    event: AlertOrPage
    json: bytes
    published_s: float
    partition: int
    offset: int


class _OpenIncident(NamedTuple):
    state: IncidentState
    last_published_s: float


class IncidentTracker:
    """The open incidents of one receiver, and the notifications that it has not accepted yet.

    An incident that opens with an event older than `max_age_s` is deferred. If it resolves while the worker replays
    its backlog, it is history and is skipped. Otherwise it is still open, or its series has a long interval, and it
    is delivered. `first_start_s` is the Unix time at which the receiver first read the topic. `is_selected_at` tells
    whether the receiver took new incidents from this topic, and not from the other one, at a Unix time.
    """

    def __init__(
        self, min_severity: float, max_age_s: float, first_start_s: float, is_selected_at: Callable[[float], bool]
    ) -> None:
        self.pending_bytes = 0
        self._min_severity = min_severity
        self._max_age_s = max_age_s
        self._first_start_s = first_start_s
        self._is_selected_at = is_selected_at
        # All three by incident key.
        self._open: dict[str, _OpenIncident] = {}
        self._deferred: dict[str, list[PublishedEvent]] = {}
        self._pending: dict[str, list[PendingNotification]] = {}
        self._last_old_event_s = -math.inf

    @property
    def is_empty(self) -> bool:
        """True if no incident is open, deferred or pending."""
        return not (self._open or self._deferred or self._pending)

    def add_event(self, published: PublishedEvent, *, is_delivered: bool) -> None:
        """Apply the next event of the topic. With `is_delivered`, an earlier run has processed it."""
        event = published.event
        key = event.incident_key
        is_old = self._is_old(event, published.published_s)
        if key in self._deferred:
            # After an outage of the receiver, events that were published hours apart are read together.
            has_deferral_ended = self._has_deferral_ended(key, published.published_s)
            if has_deferral_ended or not (event.is_resolved or is_old):
                self._release_incident(key)
        if is_old:
            self._last_old_event_s = max(self._last_old_event_s, published.published_s)
        if key in self._open:
            self._apply_event(published, is_delivered)
        elif event.is_resolved:
            self._deferred.pop(key, None)
        elif self._is_eligible(published):
            if is_old and not is_delivered:
                self._deferred.setdefault(key, []).append(published)
            else:
                self._apply_event(published, is_delivered)

    def release_deferred_incidents(self, now_s: float) -> None:
        """Queue the deferred incidents that are still open, once the worker has caught up."""
        for key in list(self._deferred):
            if self._has_deferral_ended(key, now_s):
                self._release_incident(key)

    def get_first_deferred_offsets(self) -> dict[int, int]:
        """Return, by partition, the offset of the first deferred event. A commit must not pass it."""
        return {events[0].partition: events[0].offset for events in reversed(self._deferred.values())}

    def get_pending_notifications(self) -> list[PendingNotification]:
        """Return the undelivered notifications, with those of one incident in order."""
        return [notification for notifications in self._pending.values() for notification in notifications]

    def mark_delivered(self, kept_notifications: Sequence[PendingNotification] = ()) -> None:
        """Remove all pending notifications except `kept_notifications`, which the receiver has not accepted."""
        self._pending = {}
        for notification in kept_notifications:
            self._pending.setdefault(notification.event.incident_key, []).append(notification)
        self.pending_bytes = sum(len(notification.json) for notification in kept_notifications)

    def get_delivered_states(self) -> list[IncidentState]:
        """Return the last delivered state of each incident that the receiver knows as open."""
        states = (incident.state for key, incident in self._open.items() if key not in self._pending)
        previous_states = (notifications[0].previous for notifications in self._pending.values())
        return [*states, *filter(None, previous_states)]

    def expire_incidents(self, now_s: float) -> list[IncidentState]:
        """Remove and return the delivered open incidents that had no event for INCIDENT_EXPIRY_S."""
        expired_keys = [
            key
            for key, incident in self._open.items()
            if now_s - incident.last_published_s > INCIDENT_EXPIRY_S and key not in self._pending
        ]
        return [self._open.pop(key).state for key in expired_keys]

    def _is_old(self, event: AlertOrPage, reference_s: float) -> bool:
        """Callers pass the publication time, not the present, so that no event ages while its receiver is down."""
        return reference_s - event.timestamp.timestamp() > self._max_age_s

    def _is_eligible(self, published: PublishedEvent) -> bool:
        """Return True if `published`, which is not a resolution, may open an incident for this receiver."""
        event = published.event
        predates_receiver = published.published_s < self._first_start_s and self._is_old(event, self._first_start_s)
        if event.severity < self._min_severity or event.historical or predates_receiver:
            return False
        return not self._is_covered_by_other_topic(published)

    def _is_covered_by_other_topic(self, published: PublishedEvent) -> bool:
        if self._is_selected_at(published.published_s):
            return False
        if isinstance(published.event, Page) and published.published_s < self._first_start_s:
            # A page that is open at the switch, such as that of a silent host, may have had no deliverable alert.
            suspects = published.event.suspects
            return any(suspect.incident and suspect.severity >= self._min_severity for suspect in suspects)
        return True

    def _has_deferral_ended(self, key: str, time_s: float) -> bool:
        has_backlog_ended = time_s - self._last_old_event_s >= BACKLOG_IDLE_S
        return has_backlog_ended or time_s - self._deferred[key][0].published_s >= MAX_DEFERRAL_S

    def _release_incident(self, key: str) -> None:
        for published in self._deferred.pop(key):
            self._apply_event(published, is_delivered=False)

    def _apply_event(self, published: PublishedEvent, is_delivered: bool) -> None:
        key = published.event.incident_key
        previous = self._open.pop(key).state if key in self._open else None
        if previous is None and not published.event.is_firing:
            published = _convert_to_firing(published)
        event = published.event
        if previous is None or event.is_firing:
            state = IncidentState(event, event)
        else:
            state = previous if event.is_resolved else IncidentState(previous.fired, event)
        if not event.is_resolved:
            self._open[key] = _OpenIncident(state, published.published_s)
        if not is_delivered:
            self._queue_notification(PendingNotification(event, published.json, previous, state), published.published_s)

    def _queue_notification(self, notification: PendingNotification, published_s: float) -> None:
        event = notification.event
        notifications = self._pending.setdefault(event.incident_key, [])
        if notifications and event.status == notifications[-1].event.status == "updated":
            # An update holds the whole state of its page, so it replaces an undelivered one.
            outdated = notifications.pop()
            self.pending_bytes -= len(outdated.json)
            notification = PendingNotification(event, notification.json, outdated.previous, notification.state)
        notifications.append(notification)
        self.pending_bytes += len(notification.json)
        has_ended_before_first_start = event.is_resolved and published_s < self._first_start_s
        if has_ended_before_first_start and notifications[0].previous is None:
            self.pending_bytes -= sum(len(skipped.json) for skipped in self._pending.pop(event.incident_key))


def _convert_to_firing(update: PublishedEvent) -> PublishedEvent:
    """Return `update` with the status `firing`, for a receiver that skipped the earlier records of its page."""
    fields = msgspec.json.decode(update.json.decode(errors="replace"), type=dict[str, msgspec.Raw])
    json = msgspec.json.encode({**fields, "status": "firing"})
    return update._replace(event=msgspec.structs.replace(update.event, status="firing"), json=json)
