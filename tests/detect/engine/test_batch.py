"""The bounds on the results of `Detector.iter_results`."""

import tracemalloc

import numpy as np
import pytest

from streamrcf import Detector
from streamrcf.detect.engine.preprocessing import MAX_SAMPLES_PER_POINT
from streamrcf.points import MAX_COLUMNS
from tests.support.detector_streams import START_SECONDS, make_points


def make_hourly_events(count):
    return make_points(START_SECONDS + 3600 * np.arange(count), np.ones(count))


@pytest.mark.parametrize("max_score_count", [1, 5000])
def test_results_of_sparse_aggregated_points_are_bounded(max_score_count):
    results = list(Detector(aggregate="count", interval=1).iter_results(make_hourly_events(20), max_score_count))
    score_counts = [len(result.scores) for result in results]
    assert sum(score_counts) == 19 * MAX_SAMPLES_PER_POINT
    assert max(score_counts) <= max(max_score_count, MAX_SAMPLES_PER_POINT)
    assert [row for result in results for row in result.rows] == list(range(20))


def measure_peak_bytes_of_first_result(detector, points):
    tracemalloc.start()
    try:
        assert len(next(detector.iter_results(points)).scores)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_total_score_count():
    Detector().update(np.ones(40), range(40))  # Loads the kernels.
    detector = Detector(aggregate="count", interval=1)
    # All 23 million scores would take over 2 GB.
    assert measure_peak_bytes_of_first_result(detector, make_hourly_events(16_000)) < 32 << 20


def test_memory_is_bounded_for_sparse_points_of_wide_series():
    detector = Detector(trees=1, window=64)
    detector.update(np.ones((40, MAX_COLUMNS)), range(40))
    points = make_points(range(40, 16_040), np.ones(16_000), columns=("7",))
    assert measure_peak_bytes_of_first_result(detector, points) < 32 << 20
