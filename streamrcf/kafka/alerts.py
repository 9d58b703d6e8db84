"""The alert topic as its consumers see it: validated alerts without duplicates."""

from collections.abc import AsyncIterator
from typing import cast

from streamrcf.config.settings import Settings
from streamrcf.kafka.incident_events import EventDecoder, IncidentEvent, stream_events
from streamrcf.kafka.topics import TopicNames
from streamrcf.records import AlertRecord, AlertStatus


class Alert(IncidentEvent, frozen=True, kw_only=True):
    """The validated fields of an alert record that its consumers use."""

    status: AlertStatus
    incident: str
    series: str
    kind: str
    value: float | None = None
    reason: str | None = None
    column: str = ""

    @property
    def incident_key(self) -> str:
        """The id that all alerts of one incident share."""
        return self.incident


class AlertDecoder(EventDecoder[Alert]):
    def __init__(self) -> None:
        super().__init__(Alert, "alerts")


def stream_alerts(settings: Settings, since_ms: int = 0) -> AsyncIterator[AlertRecord]:
    """Yield, without end, every alert whose Kafka timestamp is `since_ms` or later, with all of its fields."""
    records = stream_events(settings, TopicNames(settings.app_id).alerts, AlertDecoder(), since_ms)
    return cast("AsyncIterator[AlertRecord]", records)
