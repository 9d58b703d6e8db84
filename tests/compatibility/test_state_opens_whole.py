"""What 92a0fc4 stored opens whole. These tests hold for every model version, through a migration if necessary."""

import pickle
from statistics import median

from tests.compatibility.fixtures import index_by_id, load_fixture
from tests.support.partitions import InMemoryChangelog, PartitionOwner


def test_same_points_are_scored_under_same_ids(continuation):
    def select_points(scores):
        return {score_id: (score["series"], score["timestamp"]) for score_id, score in index_by_id(scores).items()}

    assert select_points(continuation.scores) == select_points(continuation.expected["scores"])


def test_no_series_warms_up_again(continuation):
    def select_warming_up_ids(scores):
        return {score["id"] for score in scores if score["warming_up"]}

    assert continuation.scores
    assert select_warming_up_ids(continuation.scores) <= select_warming_up_ids(continuation.expected["scores"])


def test_open_incidents_resolve_under_their_ids(continuation):
    resolved = {(alert["series"], alert["incident"]) for alert in continuation.alerts if alert["status"] == "resolved"}
    assert set(continuation.expected["open_incidents"].items()) <= resolved


def test_weekly_season_is_kept(continuation):
    """The forecast rises with the weekly peak at once, which a forecast from recent values cannot do."""
    peak = continuation.expected["weekly_peak"]
    for series in peak["series"]:
        errors = [
            abs(score["value"] - score["expected"])
            for score in continuation.scores
            if score["series"] == series and score["timestamp"] in peak["timestamps"]
        ]
        assert len(errors) == len(peak["timestamps"])
        assert median(errors[:3]) < peak["height"] / 4
        assert median(errors) < peak["height"] / 4


def test_restore_finds_offset_series_and_buffered_points(tmp_path):
    fixture = load_fixture("worker")
    owner = PartitionOwner(tmp_path, InMemoryChangelog(fixture["changelog"]), **fixture["settings"])
    assert owner.processor.next_offset == fixture["checkpoint_offset"]
    assert owner.processor.buffered_count == fixture["buffered_count"]
    assert owner.memory_budget.series_count == len(fixture["series_names"])


def test_counters_and_open_aggregates_continue(continuation):
    def select_values(scores):
        return {score["id"]: score["value"] for score in scores if score["series"] in derived_series}

    derived_series = {"counter", "tuned", "event_count"}
    assert select_values(continuation.scores) == select_values(continuation.expected["scores"])


def test_same_records_are_rejected(continuation):
    def remove_details(rejections):
        return {rejection["id"]: {**rejection, "detail": None} for rejection in rejections}

    assert remove_details(continuation.rejections) == remove_details(continuation.expected.get("rejections", []))


def test_detector_pickle_keeps_its_series_and_undrained_changes():
    fixture = load_fixture("detector")
    detector = pickle.loads(fixture["pickle"])
    assert list(detector) == fixture["series_names"]
    assert len(detector.drain()) == fixture["undrained_change_count"]
