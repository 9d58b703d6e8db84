from datetime import datetime, time

import numpy as np
import pytest
from pydantic import ValidationError

from streamrcf import Detector
from streamrcf.config.detector import DetectorSettings, Rule
from streamrcf.detect.rules import RuleSet
from streamrcf.detect.structs import NOVELTY
from tests.support.detector_streams import get_firing_minutes, make_noise, make_times, run_detector

SPIKE = 1200
DIP = 1500
PLATEAU = 2400


def make_anomalous_values():
    values = make_noise(2600)
    values[SPIKE] = 120
    values[DIP] = 70
    values[PLATEAU : PLATEAU + 8] = 140
    return values


def make_maintenance_rule(start, end, **fields):
    return {"maintenance": [{"start": start, "end": end, **fields}]}


@pytest.mark.parametrize(
    ("rule", "alerts"),
    [
        ({}, [SPIKE, DIP, PLATEAU]),
        ({"direction": "up"}, [SPIKE, PLATEAU]),
        ({"direction": "down"}, [DIP]),
        ({"min_change": 25}, [DIP, PLATEAU]),
        ({"min_relative_change": 0.35}, [PLATEAU]),
        ({"consecutive": 5}, [PLATEAU + 4]),
        (make_maintenance_rule(time(19, 55), time(21)), [DIP, PLATEAU]),
        (make_maintenance_rule(time(23), time(2), days=["mon"]), [SPIKE, PLATEAU]),
        (make_maintenance_rule(time(23), time(2), days=["tue"]), [SPIKE, DIP, PLATEAU]),
        (make_maintenance_rule(time(16, 55), time(18)) | {"time_zone": "Europe/Berlin"}, [SPIKE, DIP]),
        (make_maintenance_rule(datetime(2026, 3, 2), datetime(2026, 3, 3, 12)), [PLATEAU]),
        (make_maintenance_rule("2026-03-03T10:00:00-05:00", "2026-03-03T11:03:00-05:00"), [SPIKE, DIP, PLATEAU + 3]),
    ],
    ids=str,
)
def test_rule_filters_alerts(rule, alerts):
    result = run_detector(make_anomalous_values(), [rule])
    assert get_firing_minutes(result) == alerts
    assert np.flatnonzero(result.scores.anomalous)[0] == alerts[0]


def test_rules_and_sensitivity_do_not_change_what_is_learned():
    default_result = run_detector(make_anomalous_values())
    other = run_detector(make_anomalous_values(), [{"direction": "up", "sensitivity": 0.9}])
    for field in "expected", "upper", "score", "severity":
        assert np.array_equal(getattr(default_result.scores, field), getattr(other.scores, field))


def make_graded_spikes():
    values = make_noise(6000)
    values[1000::1000] += [2, 5.5, 9, 38, 100]
    return values


def test_higher_sensitivity_finds_more():
    counts = [
        run_detector(make_graded_spikes(), sensitivity=level).scores.anomalous[1000::1000].sum()
        for level in (0, 0.5, 1)
    ]
    assert 0 < counts[0] < counts[1] < counts[2]


def test_extra_sensitivities_match_separate_runs():
    levels = (0.2, 0.9)
    rules = [{"min_change": 2}]
    result = run_detector(make_graded_spikes(), rules, extra_sensitivities=levels)
    assert result.alerts == run_detector(make_graded_spikes(), rules).alerts
    assert result.extra_alerts == [
        run_detector(make_graded_spikes(), rules, sensitivity=level).alerts for level in levels
    ]


def test_rule_applies_only_to_matching_series():
    detector = Detector(rules=[{"match": "disk.*", "direction": "down"}])
    assert get_firing_minutes(detector.update(make_anomalous_values(), make_times(2600), 'disk.free{host="a"}')) == [
        DIP
    ]
    assert get_firing_minutes(detector.update(make_anomalous_values(), make_times(2600), "cpu")) == [
        SPIKE,
        DIP,
        PLATEAU,
    ]


def test_later_rule_wins_and_maintenance_adds_up():
    rules = [
        Rule(match="*", sensitivity=0.1, consecutive=3, **make_maintenance_rule(time(1), time(2))),
        Rule(match='*host="a"*', sensitivity=0.9, **make_maintenance_rule(time(3), time(4))),
    ]
    settings = RuleSet(DetectorSettings(trees=7), rules).resolve_settings('cpu{host="a"}').settings
    assert (settings.sensitivity, settings.consecutive, settings.trees, len(settings.maintenance)) == (0.9, 3, 7, 2)


@pytest.mark.parametrize(
    "rule",
    [
        {"time_zone": "Mars/Olympus"},
        {"sensitivity": 2},
        {"sensitivty": 1},
        make_maintenance_rule(time(1), datetime(2026, 1, 1)),
    ],
    ids=str,
)
def test_bad_rule_is_refused(rule):
    with pytest.raises(ValidationError):
        Detector(rules=[{"match": "*", **rule}])


@pytest.mark.parametrize("length", [1, 4, 8, 32])
def test_fixed_shingle_detects_spike(length):
    values = make_noise()
    values[2000] = 120
    result = run_detector(values, shingle=length)
    assert get_firing_minutes(result) == [2000]
    assert not np.array_equal(result.scores.score, run_detector(values).scores.score)


def test_fixed_shingle_detects_pattern_break():
    values = np.resize([0.0, 10, 20, 30, 20, 10], 3000) + make_noise() / 4
    values[2001:2004] = values[2000]
    assert get_firing_minutes(run_detector(values, shingle=8)) in ([2001], [2002], [2003])
    assert run_detector(values, shingle=8).scores.components[2001:2004, NOVELTY].max() > 1
    assert run_detector(values, shingle=1).scores.components[2000:2010, NOVELTY].max() < 1
