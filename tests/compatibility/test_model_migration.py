"""A series that was migrated from model version 2 is an ordinary series from then on."""

import pickle

from streamrcf import Detector
from tests.compatibility.fixtures import load_fixture
from tests.support.detector_streams import ChangeStore


def test_migrated_series_restores_bit_for_bit():
    fixture = load_fixture("detector")
    migrated = pickle.loads(fixture["pickle"])
    store = ChangeStore()
    store.save_changes(*migrated.drain())
    restored = Detector(rules=fixture["rules"])
    for name in fixture["series_names"]:
        assert not store.load_series(restored, name)
    expected, result = (detector.process(fixture["events"]) for detector in (migrated, restored))
    assert result.scores.encode() == expected.scores.encode()
    assert result.alerts == expected.alerts


def test_incidents_of_extra_sensitivities_resolve_under_their_ids():
    fixture = load_fixture("detector")
    result = pickle.loads(fixture["pickle"]).process(fixture["events"])
    first_time = min(score["timestamp"] for score in result.scores)
    for old_alerts, alerts in zip(fixture["extra_sensitivity_alerts"], result.extra_alerts, strict=True):
        open_ids = {alert["incident"] for alert in old_alerts if alert["started_at"] < first_time}
        assert open_ids
        assert open_ids <= {alert["incident"] for alert in alerts if alert["status"] == "resolved"}


def test_migration_causes_no_flood_of_incidents(continuation):
    def count_incidents(alerts):
        return len({alert["incident"] for alert in alerts})

    assert count_incidents(continuation.alerts) <= count_incidents(continuation.expected["alerts"]) + 2
