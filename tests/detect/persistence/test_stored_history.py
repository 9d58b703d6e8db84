"""State that a release has stored must open in every later one.

A new format adds a file, with `python -m tests.detect.persistence.test_stored_history`.
The files of released formats never change.
"""

from pathlib import Path

import msgspec
import numpy as np
import pytest

from streamrcf import Detector
from streamrcf.detect.model import pipeline
from streamrcf.detect.persistence.chunks import HISTORY_FORMAT_VERSION
from streamrcf.points import MetricKind
from tests.support.detector_streams import ChangeStore, make_points, make_times

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "stored"
RULES = [{"match": "events", "aggregate": "sum", "interval": 180}, {"match": "classic", "shingle": 4}]
STORED_COUNT = 1000
TOTAL_COUNT = 1300


def make_fixture_points(name, first, end):
    minute = np.arange(TOTAL_COUNT)
    values = 100 + (minute**2 * 7919 % 1009 + minute**3 % 997) / 500  # not from a generator that numpy may change
    values[STORED_COUNT - 5] = 150
    kind = MetricKind.COUNTER if name == "counter" else MetricKind.GAUGE
    columns = ("a", "b") if name == "wide" else ()
    values = {
        "counter": 60 * values.cumsum(),
        "wide": np.column_stack([values, np.roll(values, -600).clip(0, 104)]),
    }.get(name, values)
    return make_points(make_times(end - first, first), values[first:end], kind, columns, name)


def record_fixture():
    detector = Detector(rules=RULES, journal=True)
    store = ChangeStore()
    series = {}
    for name in "gauge", "counter", "events", "classic", "wide":
        for first in range(0, STORED_COUNT, 250):
            alerts = detector.process(make_fixture_points(name, first, first + 250)).alerts
            store.save_changes(*detector.drain())
        stored = {"snapshot": store.snapshots[name], "chunks": list(store.chunks[name].values())}
        scores = detector.process(make_fixture_points(name, STORED_COUNT, TOTAL_COUNT)).scores
        after = {field: getattr(scores, field)[::10].tolist() for field in ("value", "expected", "score", "severity")}
        series[name] = {**stored, "incident": alerts[-1]["incident"], "first_id": scores[0]["id"], "after": after}
    return {"model_version": pipeline.MODEL_VERSION, "series": series}


@pytest.mark.parametrize("version", range(1, HISTORY_FORMAT_VERSION + 1))
def test_stored_series_loads_and_continues(version):
    fixture = msgspec.msgpack.decode((FIXTURE_DIRECTORY / f"format-{version}.msgpack").read_bytes())
    same_model = fixture["model_version"] == pipeline.MODEL_VERSION
    assert len(fixture["series"]) == 5
    for name, stored in fixture["series"].items():
        detector = Detector(rules=RULES)
        assert detector.load(name, stored["snapshot"], stored["chunks"]) != same_model
        result = detector.process(make_fixture_points(name, STORED_COUNT, TOTAL_COUNT))
        assert not result.scores.warming_up.any()
        assert result.scores[0]["id"] == stored["first_id"]
        assert (result.alerts[-1]["status"], result.alerts[-1]["incident"]) == ("resolved", stored["incident"])
        for field in stored["after"] if same_model else ["value"] * (name != "wide"):
            # A failure here means that the model has changed: raise MODEL_VERSION.
            assert getattr(result.scores, field)[::10] == pytest.approx(stored["after"][field], rel=1e-5, abs=1e-6)


if __name__ == "__main__":
    FIXTURE_DIRECTORY.mkdir(exist_ok=True)
    (FIXTURE_DIRECTORY / f"format-{HISTORY_FORMAT_VERSION}.msgpack").write_bytes(
        msgspec.msgpack.encode(record_fixture())
    )
