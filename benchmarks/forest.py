"""StreamingForest compared with AWS's Java RandomCutForest and rcf3: each point is scored, then learned.

All three have 256 samples per tree, forget over 8,192 points, and receive the same shingles. rcf3 has no batch call, so
it receives one point per call, as a list, which is its fastest input type.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
import rcf3

from benchmarks.aws_baseline import measure_forest
from benchmarks.measurements import (
    MICROSECONDS_PER_SECOND,
    Measurement,
    measure_alternately,
    measure_cpu_seconds,
    print_measurements,
)
from streamrcf import StreamingForest

PointBatch = TypeVar("PointBatch", np.ndarray, list[list[float]])

_AWS_NAME = "AWS `RandomCutForest`"
_WARM_UP_POINTS = 12_000
_TIMED_POINTS = 8_000
_ROUND_COUNT = 4
_WINDOW_POINTS = 8192
_TREE_COUNT = 50


def run_benchmark() -> Iterator[Measurement]:
    points = _generate_shingles(dimension_count=8)
    timers = (_time_batch_update, _time_single_updates, _time_rcf3, _time_aws)
    batch_us, single_us, rcf3_us, aws_us = measure_alternately(
        *(partial(timer, points, _TREE_COUNT) for timer in timers)
    )
    yield Measurement("`StreamingForest`, 50 trees, 8 dimensions", batch_us, "µs", _AWS_NAME, aws_us, target=10)
    mean_score = _build_warm_forest(points, _TREE_COUNT).update(points[_WARM_UP_POINTS:]).mean()
    yield Measurement("Mean score", mean_score, "", _AWS_NAME, measure_forest(points, _WARM_UP_POINTS).mean_score)
    yield Measurement("`StreamingForest`, one point per call", single_us, "µs", "rcf3", rcf3_us, target=2)

    for dimension_count, tree_count in (1, _TREE_COUNT), (32, _TREE_COUNT), (128, _TREE_COUNT), (8, 2 * _TREE_COUNT):
        points = _generate_shingles(dimension_count)
        batch_us, rcf3_us, aws_us = measure_alternately(
            *(partial(timer, points, tree_count) for timer in (_time_batch_update, _time_rcf3, _time_aws)),
            round_count=3,
        )
        description = f"`StreamingForest`, {tree_count} trees, {dimension_count} dimension{'s' * (dimension_count > 1)}"
        baseline_name = f"{_AWS_NAME if aws_us < rcf3_us else 'rcf3'}, the faster"
        yield Measurement(description, batch_us, "µs", baseline_name, min(aws_us, rcf3_us), target=3)


def _generate_shingles(dimension_count: int) -> np.ndarray:
    """Return the shingles of a series with two sine waves, a slow drift and heavy-tailed noise."""
    rng = np.random.default_rng(11)
    steps = np.arange(_WARM_UP_POINTS + _TIMED_POINTS + dimension_count - 1)
    values = 20 * np.sin(steps / 46) + 6 * np.sin(steps / 5) + rng.normal(0, 0.1, len(steps)).cumsum()
    return np.lib.stride_tricks.sliding_window_view(values + 2 * rng.standard_t(5, len(steps)), dimension_count)


def _build_warm_forest(points: np.ndarray, tree_count: int) -> StreamingForest:
    forest = StreamingForest(points.shape[1], tree_count)
    forest.learn(points[:_WARM_UP_POINTS])
    return forest


def _time_batch_update(points: np.ndarray, tree_count: int) -> float:
    return _time_best_round(_build_warm_forest(points, tree_count).update, points[_WARM_UP_POINTS:])


def _time_single_updates(points: np.ndarray, tree_count: int) -> float:
    forest = _build_warm_forest(points, tree_count)
    return _time_best_round(lambda batch: [forest.update(point) for point in batch], points[_WARM_UP_POINTS:].tolist())


def _time_aws(points: np.ndarray, tree_count: int) -> float:
    return measure_forest(points, _WARM_UP_POINTS, tree_count).microseconds_per_point


def _time_rcf3(points: np.ndarray, tree_count: int) -> float:
    forest = rcf3.Forest(points.shape[1], num_trees=tree_count, time_decay=1 / _WINDOW_POINTS, seed=0)
    point_lists = points.tolist()
    for point in point_lists[:_WARM_UP_POINTS]:
        forest.update(point)
    timed_points = point_lists[_WARM_UP_POINTS:]
    return _time_best_round(lambda batch: [forest.update_and_score(point) for point in batch], timed_points)


def _time_best_round(process_batch: Callable[[PointBatch], object], points: PointBatch) -> float:
    """Return the CPU microseconds per point of the fastest round. Each round has new points, as in the Java program."""
    round_length = len(points) // _ROUND_COUNT
    batches = (points[start : start + round_length] for start in range(0, len(points), round_length))
    round_s = measure_cpu_seconds(lambda: process_batch(next(batches)), _ROUND_COUNT)
    return round_s / round_length * MICROSECONDS_PER_SECOND


if __name__ == "__main__":
    print_measurements(run_benchmark())
