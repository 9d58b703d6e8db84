import numpy as np
import pytest

from streamrcf.config.detector import DetectorSettings, Rule, SilenceSettings
from streamrcf.detect.alerting.silence import SilenceMonitor
from streamrcf.detect.rules import RuleSet
from streamrcf.points import Points, Series

START_MS = 1_772_409_600_000
MINUTE_MS = 60_000


def make_ordered_points(**minutes):
    index = np.concatenate([np.full(len(times), index, np.int32) for index, times in enumerate(minutes.values())])
    time_ms = START_MS + (np.concatenate(list(minutes.values())) * MINUTE_MS).astype(np.int64)
    order = time_ms.argsort(kind="stable")
    return Points([Series(name) for name in minutes], index[order], time_ms[order], np.zeros(len(order)))


def create_monitor(*rules):
    return SilenceMonitor(SilenceSettings(), RuleSet(DetectorSettings(), rules))


def test_series_that_stops_fires_once_and_its_next_point_resolves():
    firing, resolved = create_monitor().process_points(make_ordered_points(a=np.r_[0:200], b=np.r_[0:100, 150:200]))
    assert (firing["series"], firing["status"], firing["kind"], firing["level"]) == ("b", "firing", "silence", "low")
    assert firing["timestamp"] == "2026-03-02T01:44:00.000Z"
    assert firing["summary"] == "No point for 5 min; it usually reports every 1 min"
    assert (resolved["reason"], resolved["timestamp"]) == ("recovered", "2026-03-02T02:30:00.000Z")
    assert resolved["incident"] == firing["incident"]
    assert resolved["id"] != firing["id"]


def test_alert_for_retired_series_expires():
    alerts = create_monitor().process_points(make_ordered_points(a=np.r_[0:1000], b=np.r_[0:100, 900]))
    assert [alert.get("reason") for alert in alerts] == [None, "expired"]


def test_pause_of_whole_input_is_no_series_silence():
    minutes = np.r_[0:100, 700:800]
    assert create_monitor().process_points(make_ordered_points(a=minutes, b=minutes + 0.3, c=minutes + 0.9)) == []


def test_irregular_series_are_not_monitored():
    arrivals = {f"s{seed}": np.random.default_rng(seed).exponential(1, 1000).cumsum() for seed in range(5)}
    assert create_monitor().process_points(make_ordered_points(**arrivals)) == []


@pytest.mark.parametrize(
    "rule", [{"silence": False}, {"maintenance": [{"start": "01:00:00", "end": "03:00:00"}]}], ids=str
)
def test_rules_mute_silence(rule):
    points = make_ordered_points(a=np.r_[0:200], b=np.r_[0:100, 150:200])
    assert create_monitor(Rule(match="b", **rule)).process_points(points) == []


@pytest.mark.parametrize("seed", range(5))
def test_alerts_are_independent_of_batch_split(seed):
    random = np.random.default_rng(seed)
    minutes = np.arange(2000)
    points = make_ordered_points(**{f"s{n}": minutes[random.random(40)[minutes // 50] > 0.2] for n in range(6)})
    expected_alerts = create_monitor().process_points(points)
    batched_monitor = create_monitor()
    cuts = np.split(np.arange(len(points)), np.sort(random.integers(0, len(points), 30)))
    assert len(expected_alerts) > 20
    assert [alert for rows in cuts for alert in batched_monitor.process_points(points.take(rows))] == expected_alerts


def test_silence_fires_after_maintenance_ends():
    rule = Rule(match="b", maintenance=[{"start": "01:00:00", "end": "02:00:00"}])
    (firing,) = create_monitor(rule).process_points(make_ordered_points(a=np.r_[0:200], b=np.r_[0:100]))
    assert firing["timestamp"] == "2026-03-02T02:00:00.000Z"
