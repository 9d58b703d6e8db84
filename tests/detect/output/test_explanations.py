"""What score records and `describe_series` say about the decision on a point."""

import json

import numpy as np
import pytest

from streamrcf.detect.detector import Detector

START_S = 1_772_496_000


def score_values(values, **rule):
    detector = Detector(rules=[{"match": "*", **rule}], journal=True)
    return detector, detector.update(values, START_S + 60 * np.arange(len(values)), "cpu")


def get_records(result):
    return list(map(json.loads, result.scores.encode()))


def generate_noise(point_count=400):
    return np.random.default_rng(0).normal(50, 1, point_count)


def test_anomalous_score_is_explained_and_most_others_are_not():
    *normal_scores, score = get_records(score_values([*generate_noise(), 90])[1])
    assert max(score["components"].values()) >= score["threshold"] == 1
    assert score["reference"] == pytest.approx(50, abs=1)
    assert "suppressed_by" not in score
    assert sum("components" in score for score in normal_scores) < len(normal_scores) / 4


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("direction", "down"),
        ("min_change", 100),
        ("min_relative_change", 2),
        ("consecutive", 2),
        ("maintenance", [{"start": "06:00", "end": "07:00"}]),
    ],
)
def test_score_names_the_rule_setting_that_suppressed_it(setting, value):
    score = get_records(score_values([*generate_noise(), 90], **{setting: value})[1])[-1]
    assert (score["anomalous"], score["suppressed_by"]) == (False, setting)


def test_score_names_a_recent_incident_that_suppressed_it():
    values = generate_noise(440)
    values[[400, -1]] = 500, 70
    assert get_records(score_values(values)[1])[-1]["suppressed_by"] == "recent_incident"


def test_multivariate_score_has_the_value_of_every_column():
    result = Detector().update([{"a": 1}, {"b": 2}], [START_S, START_S + 60])
    assert get_records(result)[1]["values"] == {"a": None, "b": 2}


def test_score_omits_values_that_would_not_fit_a_kafka_record():
    (line,) = Detector().update({f"{index:02000}": 1 for index in range(512)}, START_S).scores.encode()
    assert len(line) < 4096


def test_description_of_a_loaded_series_has_its_last_point_and_incident():
    detector, result = score_values([*generate_noise(), 90])
    change = detector.evict("cpu")
    detector.load("cpu", change.snapshot, [change.chunk])
    description = detector.describe_series("cpu")
    score = get_records(result)[-1]
    assert description[:4] == ("gauge", 401, 1, [])
    assert description.last_time_ms == (START_S + 400 * 60) * 1000
    assert (description.last_value, description.last_reference) == (90, score["reference"])
    assert description.last_components == score["components"]
    assert description.incident.id == result.alerts[-1]["incident"]


def test_description_has_the_kind_and_the_warm_up():
    description = score_values(np.arange(11.0), kind="counter")[0].describe_series("cpu")
    assert (description.kind, description.point_count, description.incident) == ("counter", 10, None)
    assert 0 < description.warm_up_progress < 1


def test_description_has_the_learned_season():
    values = generate_noise(4 * 1440) + 20 * np.sin(np.arange(4 * 1440) * 2 * np.pi / 1440)
    assert "daily" in score_values(values)[0].describe_series("cpu").seasons
