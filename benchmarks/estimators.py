"""The batch forests compared with scikit-learn's IsolationForest, all with default parameters, on one core."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn import ensemble

from benchmarks.measurements import (
    MICROSECONDS_PER_SECOND,
    MILLISECONDS_PER_SECOND,
    Measurement,
    measure_alternately,
    measure_cpu_seconds,
    print_measurements,
)
from streamrcf import IsolationForest, RandomCutForest

Estimator = ensemble.IsolationForest | IsolationForest | RandomCutForest

_BASELINE_NAME = "scikit-learn `IsolationForest`"
_SINGLE_ROW_CALLS = 50


def run_benchmark() -> Iterator[Measurement]:
    rng = np.random.default_rng(11)
    large_matrix = rng.standard_t(5, (1_000_000, 10)) @ rng.normal(0, 1, (10, 10))
    small_matrix = large_matrix[:1000]
    frame = pd.DataFrame(large_matrix[:10_000], columns=list("abcdefghij"))
    estimator_classes = (ensemble.IsolationForest, IsolationForest, RandomCutForest)
    estimators = [estimator_class(random_state=0) for estimator_class in estimator_classes]
    for estimator in estimators:
        estimator.fit(small_matrix).score_samples(small_matrix[:1])

    def compare_estimators(
        description: str,
        unit: str,
        isolation_target: float | None,
        measure: Callable[[Estimator], float],
        random_cut_target: float | None = None,
    ) -> Iterator[Measurement]:
        measure_functions = (partial(measure, estimator) for estimator in estimators)
        baseline, isolation, random_cut = measure_alternately(*measure_functions, round_count=3)
        yield Measurement(
            f"`IsolationForest`, {description}", isolation, unit, _BASELINE_NAME, baseline, isolation_target
        )
        yield Measurement(
            f"`RandomCutForest`, {description}", random_cut, unit, _BASELINE_NAME, baseline, random_cut_target
        )

    yield from compare_estimators("fit on 1,000 x 10", "ms", 3, partial(_time_fit_ms, small_matrix))
    yield from compare_estimators("fit on 1,000,000 x 10", "ms", 3, partial(_time_fit_ms, large_matrix))
    yield from compare_estimators(
        "scoring 1,000,000 rows", "s", 3, partial(_time_scoring_s, large_matrix), random_cut_target=1
    )
    yield from compare_estimators("scoring one row", "µs", 100, partial(_time_single_row_us, large_matrix[:1]))
    for estimator in estimators:
        estimator.fit(frame)
    yield from compare_estimators(
        "scoring one row of a data frame", "µs", None, partial(_time_single_row_us, frame[:1])
    )


def _time_fit_ms(matrix: np.ndarray, estimator: Estimator) -> float:
    return measure_cpu_seconds(partial(estimator.fit, matrix)) * MILLISECONDS_PER_SECOND


def _time_scoring_s(matrix: np.ndarray, estimator: Estimator) -> float:
    return measure_cpu_seconds(partial(estimator.score_samples, matrix), repeat_count=1)


def _time_single_row_us(row: np.ndarray | pd.DataFrame, estimator: Estimator) -> float:
    calls_s = measure_cpu_seconds(lambda: [estimator.score_samples(row) for _ in range(_SINGLE_ROW_CALLS)])
    return calls_s / _SINGLE_ROW_CALLS * MICROSECONDS_PER_SECOND


if __name__ == "__main__":
    print_measurements(run_benchmark())
