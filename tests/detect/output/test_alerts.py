"""The fields and summaries of alerts."""

import numpy as np
import pytest

from streamrcf import Detector
from tests.support.detector_streams import get_firing_minutes, get_minute, make_noise, make_times, run_detector


def make_spiked_noise(**sizes):
    values = make_noise()
    for minute, size in sizes.items():
        values[int(minute[2:])] = size
    return values


def test_incident_fires_once_and_recovers():
    name = 'api.latency{host="a"}'
    firing, resolved = Detector().update(make_spiked_noise(at1980=310), make_times(3000), name).alerts
    assert (firing["status"], firing["kind"], firing["value"], firing["level"]) == ("firing", "spike", 310, "high")
    assert firing["timestamp"] == firing["started_at"] == resolved["started_at"] == "2026-03-03T09:00:00.000Z"
    assert firing["lower"] < firing["expected"] < firing["upper"] < 110
    assert firing["summary"].startswith("api.latency is 310, 3.1x the usual")
    assert (resolved["status"], resolved["reason"], resolved["incident"]) == (
        "resolved",
        "recovered",
        firing["incident"],
    )
    assert (resolved["series"], resolved["metric"], resolved["labels"]) == (name, "api.latency", {"host": "a"})
    assert get_minute(resolved) > 1980
    assert len({firing["id"], resolved["id"], firing["incident"]}) == 3


def test_summary_of_seasonal_series_names_local_time():
    values = 100 + 50 * np.sin(np.arange(12_000) * 2 * np.pi / 1440) + make_noise(12_000) - 100
    values[8 * 1440] = 60
    alert = run_detector(values, time_zone="Asia/Tokyo").alerts[-2]
    assert alert["kind"] == "dip"
    assert "% below the usual for Tuesday 09:00" in alert["summary"]


def test_summary_writes_negligible_forecast_as_zero():
    summary = run_detector((make_spiked_noise(at2000=1e9) - 100) * 1e-9).alerts[0]["summary"]
    assert summary == "series is 1, and is usually about 0"


def test_summary_has_digits_that_distinguish_values():
    summary = run_detector(make_spiked_noise(at2000=130) + 1e9).alerts[0]["summary"]
    assert summary.startswith("series is 1,000,000,130, 30")


def test_severity_grows_with_size():
    severities = [run_detector(make_spiked_noise(at2000=size)).alerts[0]["severity"] for size in (115, 125, 160)]
    assert 0 < severities[0] < severities[1] < severities[2] <= 1


def test_incident_that_gets_much_worse_fires_again():
    result = run_detector(make_spiked_noise(at2000=115, at2004=116, at2008=400))
    assert get_firing_minutes(result) == [2000, 2008]
    first, second, resolved = result.alerts
    assert first["incident"] == second["incident"] == resolved["incident"]
    assert second["severity"] > first["severity"]


def test_lasting_change_resolves_as_new_normal():
    firing, resolved = run_detector(np.r_[make_noise(), make_noise(seed=1) + 20]).alerts
    assert (get_minute(firing), resolved["reason"], resolved["kind"]) == (3000, "new_normal", "level_shift")


def test_expiry_resolves_incident_and_removes_series():
    detector = Detector(journal=True)
    (firing,) = detector.update(make_spiked_noise(at2999=130), make_times(3000), "gone").alerts
    detector.update(make_noise(), make_times(3000), "calm")
    (expired,) = detector.expire("gone", 1_800_000_000_000)
    assert (expired["status"], expired["reason"], expired["incident"]) == ("resolved", "expired", firing["incident"])
    assert expired["timestamp"] == "2027-01-15T08:00:00.000Z"
    assert detector.expire("calm", 0) == detector.expire("unknown", 0) == []
    assert (list(detector), detector.drain(), detector.nbytes) == ([], [], 0)


def test_alert_names_responsible_columns():
    values = np.random.default_rng(0).normal(100, 1, (2000, 6))
    values[1500, [4, 1]] = 160, 145
    firing, resolved = run_detector(values).alerts
    assert (firing["column"], firing["columns"], firing["value"]) == ("4", ["4", "1"], 160)
    assert (resolved["column"], resolved["value"]) == ("4", values[get_minute(resolved), 4])


@pytest.mark.parametrize("sign", [1, -1])
def test_resolution_near_largest_float_has_finite_range(sign):
    values = np.random.default_rng(0).normal(100, 1, (600, 2))
    values[:, 1] = sign * np.finfo(float).max
    values[400, 1] = 0
    alerts = run_detector(values, shingle=2).alerts
    assert ("resolved", "1") in [(alert["status"], alert["column"]) for alert in alerts]
    for alert in alerts:
        assert np.isfinite([alert["lower"], alert["upper"]]).all()
        assert alert["lower"] <= alert["expected"] <= alert["upper"]
