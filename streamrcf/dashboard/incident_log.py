"""Open and recently resolved incidents, assembled from their alerts."""

from collections import OrderedDict
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from streamrcf.kafka.alerts import Alert
from streamrcf.kafka.incident_events import AwareDatetime

# These limits bound the memory at about 150 MB. Past them, the oldest incidents are dropped.
_MAX_OPEN_INCIDENTS = 100_000
_MAX_RESOLVED_INCIDENTS = 10_000
# A chart marks an incident's first firing alert and the most recent ones.
_MAX_FIRING_ALERTS = 10


class DetailedAlert(Alert, frozen=True, kw_only=True):
    """An alert with the optional fields that only the dashboard reads."""

    columns: tuple[str, ...] = ()
    components: dict[str, float] | None = None
    ended_at: AwareDatetime | None = None


@dataclass(slots=True)
class LoggedIncident:
    firing_alerts: list[DetailedAlert]
    resolution: DetailedAlert | None = None

    @property
    def last_alert(self) -> DetailedAlert:
        """The most recent firing alert, which describes the incident."""
        return self.firing_alerts[-1]

    @property
    def worst_alert(self) -> DetailedAlert:
        """The alert with the highest severity. A resolution has the highest severity of any point."""
        return max(*self.firing_alerts, self.resolution or self.last_alert, key=attrgetter("severity"))

    @property
    def ended_at(self) -> datetime | None:
        """When the series was normal again, which precedes the resolution. None while the incident is open."""
        return (self.resolution.ended_at or self.resolution.timestamp) if self.resolution else None

    @property
    def columns(self) -> list[str]:
        """The responsible columns of a multivariate series, those of the most recent alert first."""
        names = (name for alert in reversed(self.firing_alerts) for name in (alert.column, *alert.columns))
        return list(dict.fromkeys(filter(None, names)))


class IncidentLog:
    """Incidents by id, oldest first."""

    def __init__(self) -> None:
        self.open: OrderedDict[str, LoggedIncident] = OrderedDict()
        self.resolved: OrderedDict[str, LoggedIncident] = OrderedDict()
        self.incidents_by_series: dict[str, list[LoggedIncident]] = {}

    def add_alert(self, alert: DetailedAlert) -> None:
        """Open, update or resolve the incident of `alert`."""
        if alert.incident in self.resolved:
            return
        incident = self.open.get(alert.incident)
        if incident is None:
            # `alert` is a resolution if retention has removed the firing alert from the topic.
            incident = self.open[alert.incident] = LoggedIncident([alert])
            self.incidents_by_series.setdefault(alert.series, []).append(incident)
        elif alert.is_firing:
            incident.firing_alerts.append(alert)
            del incident.firing_alerts[1 : -_MAX_FIRING_ALERTS + 1]
        if not alert.is_firing:
            incident.resolution = alert
            self.resolved[alert.incident] = self.open.pop(alert.incident)
        for incidents, max_count in ((self.open, _MAX_OPEN_INCIDENTS), (self.resolved, _MAX_RESOLVED_INCIDENTS)):
            if len(incidents) > max_count:
                self._drop_oldest_incident(incidents)

    def get_incident(self, incident_id: str) -> LoggedIncident | None:
        return self.open.get(incident_id) or self.resolved.get(incident_id)

    def list_incidents(self) -> list[LoggedIncident]:
        """Return the open incidents, then the resolved ones."""
        return [*self.open.values(), *self.resolved.values()]

    def _drop_oldest_incident(self, incidents: OrderedDict[str, LoggedIncident]) -> None:
        _, incident = incidents.popitem(last=False)
        name = incident.firing_alerts[0].series
        self.incidents_by_series[name].remove(incident)
        if not self.incidents_by_series[name]:
            del self.incidents_by_series[name]
