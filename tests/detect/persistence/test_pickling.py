"""The pickle of a detector. tests/compatibility has a pickle of format 1.

A new format or model adds a fixture, with `python -m tests.detect.persistence.test_pickling`.
Those of releases never change.
"""

import gzip
import io
import pickle
from datetime import UTC, datetime, time
from pathlib import Path

import numpy as np
import pytest

from streamrcf import Detector
from streamrcf.detect.model import pipeline
from streamrcf.detect.persistence import pickling
from streamrcf.errors import StreamrcfError
from tests.support.detector_streams import make_times

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "stored"
FIXTURE_NAME = f"pickle-{pickling.PICKLE_FORMAT_VERSION}-model-{pipeline.MODEL_VERSION}.gz"
WINDOWS = [
    {"start": time(23), "end": time(1), "days": ["sat"]},
    {"start": datetime(2026, 1, 1, tzinfo=UTC), "end": datetime(2026, 1, 2, tzinfo=UTC)},
    {"start": datetime(2026, 1, 1), "end": datetime(2026, 1, 2)},
]
RULES = [{"match": "*", "maintenance": WINDOWS}, {"match": "wide", "shingle": 2}]


def update_series(detector, first_minute, count):
    minutes = np.arange(first_minute, first_minute + count)
    values = 100 + minutes**2 * 7919 % 1009 / 500 + 50 * (minutes == 395)
    times = make_times(count, first_minute)
    return [detector.update(values, times, "scalar"), detector.update({"a": values, "b": -values}, times, "wide")]


def create_detector():
    """Return a detector with drained and undrained history, and an open incident."""
    detector = Detector(rules=RULES, journal=True, extra_sensitivities=[0.9], trees=5, window=64, sensitivity=0.6)
    for first_minute in 0, 100, 200:
        update_series(detector, first_minute, 100)
        detector.drain()
    update_series(detector, 300, 100)
    return detector


def get_continuation(detector):
    results = update_series(detector, 400, 100)
    assert results[0].alerts[-1]["status"] == "resolved"
    return [(result.scores.encode(), result.alerts, result.extra_alerts) for result in results], detector.drain()


def test_pickle_names_only_detector_class():
    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            class_names.add(f"{module}.{name}")
            return super().find_class(module, name)

    class_names = set()
    RecordingUnpickler(io.BytesIO(pickle.dumps(create_detector()))).load()
    assert class_names == {"streamrcf.detect.detector.Detector"}


def test_pickle_keeps_which_fields_rules_set():
    detector = create_detector()
    rule_set = pickle.loads(pickle.dumps(detector)).rule_set
    assert rule_set.settings == detector.rule_set.settings
    assert rule_set.resolve_settings("wide").settings == detector.rule_set.resolve_settings("wide").settings


def load_fixture(name):
    return pickle.loads(gzip.decompress((FIXTURE_DIRECTORY / name).read_bytes()))


def test_stored_pickle_continues():
    assert get_continuation(load_fixture(FIXTURE_NAME)) == get_continuation(create_detector())


def test_pickle_of_model_version_2_resolves_its_incident_without_warm_up():
    scalar_result, _ = update_series(load_fixture("pickle-2.gz"), 400, 100)
    assert not scalar_result.scores.warming_up.any()
    for alerts in scalar_result.alerts, scalar_result.extra_alerts[0]:
        assert [(alert["status"], alert["started_at"]) for alert in alerts] == [
            ("resolved", "2026-03-02T06:35:00.000Z")
        ]


@pytest.mark.parametrize(
    ("module", "name"), [(pipeline, "MODEL_VERSION"), (pickling, "PICKLE_FORMAT_VERSION")], ids=["model", "format"]
)
def test_pickle_of_newer_version_is_refused(monkeypatch, module, name):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, 999)
        pickled = pickle.dumps(create_detector())
    with pytest.raises(StreamrcfError, match="version 999"):
        pickle.loads(pickled)


def test_pickle_of_another_layout_is_refused(monkeypatch):
    pickled = pickle.dumps(create_detector())
    monkeypatch.setattr(pipeline, "LOOK_BACK_POINTS", pipeline.LOOK_BACK_POINTS + 1)
    with pytest.raises(StreamrcfError, match="layout"):
        pickle.loads(pickled)


if __name__ == "__main__":
    (FIXTURE_DIRECTORY / FIXTURE_NAME).write_bytes(gzip.compress(pickle.dumps(create_detector()), mtime=0))
