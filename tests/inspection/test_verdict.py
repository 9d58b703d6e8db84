"""Why a point did or did not alert."""

import msgspec
import pytest

from streamrcf.config.detector import DetectorSettings, Rule
from streamrcf.detect.rules import RuleSet
from streamrcf.inspection.published_records import PublishedScore
from streamrcf.inspection.verdict import build_verdict
from streamrcf.kafka.alerts import Alert
from streamrcf.processing.mutes import Mute
from streamrcf.records import format_timestamp
from tests.support.output_records import build_alert, build_score

TIME_MS = 1_772_528_400_000
ANOMALOUS = {"anomalous": True, "components": {"jump": 0.4, "level": 3.5}, "threshold": 1}


def make_alert(offset_ms, status="firing", **fields):
    timestamp = format_timestamp(TIME_MS + offset_ms)
    return msgspec.convert(build_alert("cpu", status, timestamp=timestamp, started_at=timestamp, **fields), Alert)


def get_verdict(alerts=(), mutes=(), rules=(), **fields):
    score = msgspec.convert(build_score("cpu", TIME_MS, 5, **fields), PublishedScore)
    return build_verdict("cpu", score, alerts, mutes, RuleSet(DetectorSettings(), [Rule(**rule) for rule in rules]))


def test_warm_up_is_named():
    assert get_verdict(warming_up=True).outcome == "warming_up"


def test_alert_names_the_largest_component():
    alert = make_alert(0)
    verdict = get_verdict([make_alert(-9), make_alert(-8, "resolved"), alert, make_alert(9, "resolved")], **ANOMALOUS)
    assert verdict == ("alerted", "Alerted: the level component, 3.50, reached the threshold of 1.00", alert)


def test_normal_point_belongs_to_an_incident_until_its_resolution():
    assert get_verdict([make_alert(-9)]).alert
    assert get_verdict([make_alert(-9), make_alert(0, "resolved")]) == ("normal", "The point is normal", None)


def test_silence_is_not_the_incident_of_a_point():
    assert get_verdict([make_alert(-9, kind="silence")]).alert is None


def test_last_matching_rule_that_sets_the_cause_is_named():
    rules = [
        {"match": "*", "min_change": 1},
        {"match": "c*", "min_change": 50},
        {"match": "cpu", "direction": "up"},
        {"match": "disk", "min_change": 9},
    ]
    verdict = get_verdict(rules=rules, suppressed_by="min_change")
    assert verdict[:2] == ("suppressed", "Held back: the rule for 'c*' sets min_change = 50.0")


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("maintenance", "maintenance window of the rule for 'cpu'"),
        ("direction", "has since been changed"),
        ("recent_incident", "an incident shortly before"),
    ],
)
def test_other_suppressions_are_described(cause, expected):
    rules = [{"match": "cpu", "maintenance": [{"start": "08:00", "end": "10:00"}]}]
    assert expected in get_verdict(rules=rules, suppressed_by=cause).reason


def test_mute_that_held_the_alert_is_named():
    verdict = get_verdict(mutes=[Mute("old*", 0, TIME_MS - 1), Mute("c*", TIME_MS - 1, TIME_MS + 1)], **ANOMALOUS)
    assert verdict.outcome == "muted"
    assert "'c*' was muted" in verdict.reason


def test_alert_that_was_published_after_its_mute_names_the_mute():
    verdict = get_verdict([make_alert(0)], [Mute("c*", TIME_MS - 1, TIME_MS + 1)], **ANOMALOUS)
    assert verdict.outcome == "alerted"
    assert "the alert waited" in verdict.reason


def test_mute_that_began_after_the_alert_is_not_named():
    assert "mute" not in get_verdict([make_alert(-9)], [Mute("c*", TIME_MS - 1, TIME_MS + 1)], **ANOMALOUS).reason
