import msgspec

from streamrcf.dashboard import incident_log
from tests.support.output_records import build_alert


def build_log(alerts):
    log = incident_log.IncidentLog()
    for fields in alerts:
        log.add_alert(msgspec.convert(fields, incident_log.DetailedAlert))
    return log


def test_oldest_resolved_incidents_are_dropped(monkeypatch):
    monkeypatch.setattr(incident_log, "_MAX_RESOLVED_INCIDENTS", 2)
    log = build_log([build_alert("open"), *(build_alert(name, "resolved") for name in "abc"), build_alert("c")])
    assert [incident.last_alert.series for incident in log.list_incidents()] == ["open", "b", "c"]
    assert list(log.incidents_by_series) == ["open", "b", "c"]


def test_incident_keeps_its_first_and_most_recent_firing_alerts():
    [incident] = build_log(build_alert(severity=step / 100) for step in range(100)).list_incidents()
    assert [round(100 * firing.severity) for firing in incident.firing_alerts] == [0, *range(91, 100)]
