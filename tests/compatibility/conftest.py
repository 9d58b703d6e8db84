"""The output of today's code on the continuation stream, from each kind of state that 92a0fc4 stored."""

import pickle
from types import SimpleNamespace

import pytest

from streamrcf import Detector
from tests.compatibility.fixtures import load_fixture
from tests.support.partitions import InMemoryChangelog, PartitionOwner


def continue_from_changelog(directory, is_compacted):
    fixture = load_fixture("worker")
    changelog = InMemoryChangelog(fixture["changelog"])
    owner = PartitionOwner(directory, changelog, is_compacted=is_compacted, **fixture["settings"])
    output = owner.process(fixture["repartition_topic"][owner.processor.next_offset :])
    return SimpleNamespace(
        scores=output.scores, alerts=output.alerts, rejections=output.rejections, expected=fixture["continuation"]
    )


def continue_detector(detector):
    fixture = load_fixture("detector")
    result = detector.process(fixture["events"])
    return SimpleNamespace(
        scores=list(result.scores), alerts=result.alerts, rejections=result.rejected, expected=fixture["continuation"]
    )


def load_drained_changes():
    """Return a detector with the newest snapshot of each series and the chunks that `keep_from` still requires."""
    fixture = load_fixture("detector")
    detector = Detector(rules=fixture["rules"])
    for name in fixture["series_names"]:
        changes = [change for change in fixture["changes"] if change["series"] == name]
        snapshots = [change["snapshot"] for change in changes if change["snapshot"]]
        chunks = [change["chunk"] for change in changes if change["end"] > changes[-1]["keep_from"]]
        detector.load(name, snapshots[-1], chunks)
    return detector


@pytest.fixture(scope="session", params=["changelog", "compacted_changelog", "drained_changes", "detector_pickle"])
def continuation(request, tmp_path_factory):
    if request.param.endswith("changelog"):
        return continue_from_changelog(tmp_path_factory.mktemp("state"), request.param == "compacted_changelog")
    if request.param == "drained_changes":
        return continue_detector(load_drained_changes())
    return continue_detector(pickle.loads(load_fixture("detector")["pickle"]))
