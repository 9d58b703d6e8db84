"""The constructor and the documentation of `Detector`."""

import doctest
from datetime import UTC, timedelta, timezone
from zoneinfo import ZoneInfo

import pandas as pd
import pytest

import streamrcf.detect.detector
from streamrcf import Detector
from streamrcf.config.detector import DetectorSettings
from tests.support.detector_streams import make_noise, make_times

TIMES = make_times(50)
VALUES = make_noise(50, 1)


def test_keywords_override_settings():
    settings = Detector(DetectorSettings(trees=5, seed=1), seed=2).rule_set.settings
    assert (settings.trees, settings.seed) == (5, 2)


def test_forest_depends_on_seed_and_series_name():
    runs = [
        Detector(seed=seed).update(VALUES, TIMES, name).scores.score[-1]
        for seed, name in [(0, "a"), (1, "a"), (0, "b")]
    ]
    assert len(set(runs)) == 3


def test_docstring_example_runs():
    assert doctest.testmod(streamrcf.detect.detector) == (0, 3)


@pytest.mark.parametrize(
    ("time_zone", "expected_name"),
    [
        (pd.date_range("2026-03-02", periods=1, tz="Europe/Berlin").tz, "Europe/Berlin"),
        (pd.date_range("2026-03-02", periods=1).tz, "UTC"),
        (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"),
        (UTC, "UTC"),
        (timezone(timedelta(hours=2)), "Etc/GMT-2"),
    ],
    ids=str,
)
def test_time_zone_can_be_tzinfo(time_zone, expected_name):
    rule_set = Detector(time_zone=time_zone, rules=[{"match": "*", "time_zone": time_zone}]).rule_set
    assert rule_set.settings.time_zone == rule_set.rules[0].time_zone == expected_name
