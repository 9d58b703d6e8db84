"""The output depends on the points alone: not on batches, evictions, restarts or pickles."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orjson
import pytest

from streamrcf import Detector
from tests.support.detector_streams import (
    MIXED_RULES,
    ChangeStore,
    CollectedOutput,
    make_mixed_points,
    make_noise,
    make_times,
    split_points,
)

# A small window makes rings wrap and old chunks go; the default is what users run.
CASES = [(0, 1500, 128), (1, 1500, 300), (2, 200, 4096), (3, 5500, 4096)]


def create_detector(window, **options):
    return Detector(rules=MIXED_RULES, window=window, **options)


@pytest.fixture(scope="module", params=CASES, ids=str)
def case(request):
    seed, count, window = request.param
    points = make_mixed_points(seed, count)
    return (
        np.random.default_rng(seed),
        points,
        window,
        CollectedOutput().add_result(create_detector(window).process(points)),
    )


def test_stream_has_all_record_types_and_unique_ids(case):
    _, _, _, expected_output = case
    assert {cause for _, cause, _ in expected_output.rejected} == {"late", "value_not_finite"}
    assert {alert["status"] for alert in expected_output.alerts} == {"firing", "resolved"}
    assert not any(None in orjson.loads(score).values() for score in expected_output.scores)
    ids = [orjson.loads(score)["id"] for score in expected_output.scores] + [
        alert["id"] for alert in expected_output.alerts
    ]
    assert len(set(ids)) == len(ids)


def test_output_is_independent_of_batch_split(case):
    rng, points, window, expected_output = case
    live_detector = create_detector(window, journal=True)
    output = CollectedOutput()
    for first, batch in split_points(points, rng, 700):
        output.add_result(live_detector.process(batch), first)
    output.assert_equals(expected_output)


def test_output_is_independent_of_evictions_and_restarts(case):
    rng, points, window, expected_output = case
    live_detector = create_detector(window, journal=True)
    output = CollectedOutput()
    store = ChangeStore()
    for first, batch in split_points(points, rng, 150):
        for name in {series.name for series in batch.series}:
            if name not in live_detector and name in store.chunks:
                assert not store.load_series(live_detector, name)
        output.add_result(live_detector.process(batch), first)
        for name in list(live_detector):
            if rng.random() < 0.3:
                store.save_changes(live_detector.evict(name))
        if rng.random() < 0.3:
            store.save_changes(*live_detector.drain())
            live_detector = create_detector(window, journal=True) if rng.random() < 0.5 else live_detector
    output.assert_equals(expected_output)


def test_output_is_independent_of_pickling(case):
    rng, points, window, expected_output = case
    live_detector = create_detector(window)
    output = CollectedOutput()
    for first, batch in split_points(points, rng, 30):
        output.add_result(live_detector.process(batch), first)
        live_detector = pickle.loads(pickle.dumps(live_detector))
    output.assert_equals(expected_output)


def test_output_is_independent_of_other_series_and_threads(case):
    _, points, window, expected_output = case
    names = np.array([series.name for series in points.series])[points.index]

    def score_one_series(name):
        return create_detector(window).process(points.take(np.flatnonzero(names == name))).scores.encode()

    with ThreadPoolExecutor(4) as pool:
        scores = [score for part in pool.map(score_one_series, set(names)) for score in part]
    assert sorted(scores) == sorted(expected_output.scores)


@pytest.mark.parametrize("max_score_count", [1, 2000])
def test_iterated_results_equal_one_result(case, max_score_count):
    _, points, window, expected_output = case
    output = CollectedOutput()
    for result in create_detector(window).iter_results(points, max_score_count):
        output.add_result(result)
    output.assert_equals(expected_output)


@pytest.mark.parametrize("seed", [0, 1, 3, 5])  # With these seeds, the incident is of the kind `volatility`.
def test_summaries_are_independent_of_columns_added_later_in_batch(seed):
    rng = np.random.default_rng(seed)
    values = make_noise(2600, seed)
    for start in 1900, 2400:
        values[start : start + 60] += np.resize([2.2, -2.2], 60)
    first_rows = {"a": 0, "b": rng.integers(1990, 2100), "c": rng.integers(2100, 2600)}
    events = [
        {"timestamp": time, "value": {name: value if name == "a" else 1 for name in "abc" if row >= first_rows[name]}}
        for row, (time, value) in enumerate(zip(make_times(2600).tolist(), values.tolist(), strict=True))
    ]
    expected_output = CollectedOutput().add_result(Detector(sensitivity=0.8).process(events))
    assert any(alert["kind"] == "volatility" for alert in expected_output.alerts)
    detector = Detector(sensitivity=0.8)
    output = CollectedOutput()
    for rows in np.split(np.arange(len(events)), np.sort(rng.integers(0, len(events), 40))):
        output.add_result(detector.process([events[row] for row in rows]))
    output.assert_equals(expected_output)
