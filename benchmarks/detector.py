"""The default Detector: speed and memory compared with AWS's thresholded forest, and the cost of persistence."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

from benchmarks.aws_baseline import THRESHOLDED_FOREST_NAME, measure_thresholded_forest
from benchmarks.measurements import (
    MICROSECONDS_PER_SECOND,
    MILLISECONDS_PER_SECOND,
    Measurement,
    measure_alternately,
    measure_cpu_seconds,
    print_measurements,
)
from streamrcf.detect.detector import Detector
from streamrcf.detect.persistence.chunks import SeriesChange
from streamrcf.detect.precompile import compile_kernels
from streamrcf.points import Points, Series
from streamrcf.time_units import SECOND_MS
from tests.support.events import START_TIME_S

# More than the default window, so that the forests are full.
WARM_UP_POINTS = 5000
POINT_INTERVAL_S = 60
POINTS_PER_DAY = 1440
_ROUND_COUNT = 4
_SERIES_COUNT = 1000
_STORED_SERIES_COUNT = 25
_MANY_SERIES_TIMED_POINTS = 200_000
_WIDE_WARM_UP_POINTS = 4096
_TIMED_POINTS_BY_COLUMN_COUNT = {8: 8000, 38: 4000, 512: 1024}
_POINTS_PER_CHUNK = 100
_BYTES_PER_KB = 1024
_SERIES_NAME = 'api.latency{host="web-1"}'
_STARTUP_SCRIPT = (
    f"import time; from {compile_kernels.__module__} import compile_kernels; compile_kernels(); "
    "print(time.process_time())"
)


def generate_metric(point_count: int, column_count: int = 1, seed: int = 0) -> np.ndarray:
    """Return a daily sine wave with noise, at one point per minute and full precision."""
    rng = np.random.default_rng(seed)
    wave = np.sin(np.arange(point_count)[:, None] * 2 * np.pi / POINTS_PER_DAY + rng.uniform(0, 6, column_count))
    return (100 + 20 * wave + rng.normal(0, 2, (point_count, column_count))).squeeze()


def _generate_times_s(first_step: int, step_count: int) -> np.ndarray:
    return START_TIME_S + POINT_INTERVAL_S * np.arange(first_step, first_step + step_count)


def _time_single_series(
    values: np.ndarray, warm_up_count: int = WARM_UP_POINTS, round_count: int = _ROUND_COUNT
) -> float:
    """Return the CPU microseconds per point of the values after the first `warm_up_count`."""
    detector = Detector(journal=True)
    detector.update(values[:warm_up_count], _generate_times_s(0, warm_up_count))
    round_length = (len(values) - warm_up_count) // round_count
    start_indices = iter(range(warm_up_count, len(values), round_length))

    def score_round() -> None:
        start = next(start_indices)
        detector.update(values[start : start + round_length], _generate_times_s(start, round_length))

    return measure_cpu_seconds(score_round, round_count) / round_length * MICROSECONDS_PER_SECOND


def _build_stored_series() -> list[SeriesChange]:
    """Return warmed-up series. They differ in the number of points since their last snapshot, which load() replays."""
    detector = Detector(journal=True)
    for index in range(_STORED_SERIES_COUNT):
        detector.update(generate_metric(WARM_UP_POINTS), _generate_times_s(0, WARM_UP_POINTS), f"stored{index}")
    return detector.drain()


def _time_interleaved_series(detector: Detector, series: list[Series], first_step: int, batch_steps: int) -> float:
    """Return the CPU microseconds per point for batches with `batch_steps` points of every series."""
    step_count = _MANY_SERIES_TIMED_POINTS // len(series)
    values = generate_metric(first_step + step_count)
    rng = np.random.default_rng(1)
    batches = []
    for step in range(first_step, first_step + step_count, batch_steps):
        series_indices = np.tile(np.arange(len(series), dtype=np.int32), batch_steps)
        times_ms = np.repeat(_generate_times_s(step, batch_steps), len(series)) * SECOND_MS
        batch_values = np.repeat(values[step : step + batch_steps], len(series)) + rng.normal(0, 1, len(times_ms))
        batches.append(Points(series, series_indices, times_ms, batch_values))
    batch_indices_by_round = iter(np.array_split(np.arange(len(batches)), _ROUND_COUNT))

    def score_round() -> None:
        for index in next(batch_indices_by_round):
            detector.process(batches[index])

    round_s = measure_cpu_seconds(score_round, _ROUND_COUNT)
    detector.drain()
    return round_s * _ROUND_COUNT / _MANY_SERIES_TIMED_POINTS * MICROSECONDS_PER_SECOND


def _measure_single_series() -> Iterator[Measurement]:
    values = generate_metric(WARM_UP_POINTS + 40_000)
    time_us, baseline_us = measure_alternately(
        lambda: _time_single_series(values),
        lambda: measure_thresholded_forest(values).microseconds_per_point,
        round_count=3,
    )
    yield Measurement("Detector, 1 series", time_us, "µs/point", THRESHOLDED_FOREST_NAME, baseline_us, target=3)


def _measure_many_series(stored_series: list[SeriesChange]) -> Iterator[Measurement]:
    detector = Detector(journal=True)
    series = [Series(f"series{index}") for index in range(_SERIES_COUNT)]
    for index, entry in enumerate(series):
        change = stored_series[index % len(stored_series)]
        detector.load(entry.name, change.snapshot, [change.chunk])
    baseline = measure_thresholded_forest(generate_metric(WARM_UP_POINTS), _SERIES_COUNT)
    baseline_us = baseline.microseconds_per_point
    first_step = WARM_UP_POINTS
    for batch_steps in (1, 10):
        time_us = _time_interleaved_series(detector, series, first_step, batch_steps)
        first_step += _MANY_SERIES_TIMED_POINTS // _SERIES_COUNT
        description = f"Detector, {_SERIES_COUNT:,} series, {batch_steps} of each one's points per batch"
        yield Measurement(description, time_us, "µs/point", THRESHOLDED_FOREST_NAME, baseline_us, target=8)
    # The growth of the process would understate this, because the allocator reuses memory that was freed earlier.
    series_kb = detector.nbytes / _SERIES_COUNT / _BYTES_PER_KB
    yield Measurement("Memory per loaded series", series_kb, "KB", "AWS Java heap", baseline.heap_kb_per_series, 6)


def _measure_wide_series() -> Iterator[Measurement]:
    for column_count, point_count in _TIMED_POINTS_BY_COLUMN_COUNT.items():
        values = generate_metric(_WIDE_WARM_UP_POINTS + point_count, column_count)
        time_us = _time_single_series(values, _WIDE_WARM_UP_POINTS, round_count=2)
        yield Measurement(f"Detector, 1 series of {column_count} columns", time_us, "µs/point")


def _measure_single_calls(call_count: int = 1000, repeat_count: int = 3) -> Iterator[Measurement]:
    detector = Detector()
    values = generate_metric(WARM_UP_POINTS + call_count * repeat_count)
    times_s = _generate_times_s(0, len(values))
    scores = detector.update(values[:WARM_UP_POINTS], times_s[:WARM_UP_POINTS], _SERIES_NAME).scores
    encode_us = measure_cpu_seconds(scores.encode) / WARM_UP_POINTS * MICROSECONDS_PER_SECOND
    yield Measurement("Scores to JSON", encode_us, "µs/point")
    points = zip(values[WARM_UP_POINTS:].tolist(), times_s[WARM_UP_POINTS:].tolist(), strict=True)
    calls_s = measure_cpu_seconds(
        lambda: [detector.update(*next(points), _SERIES_NAME) for _ in range(call_count)], repeat_count
    )
    yield Measurement("Detector, one point per call", calls_s / call_count * MICROSECONDS_PER_SECOND, "µs/point")


def _measure_new_series(series_count: int = 10_000) -> Iterator[Measurement]:
    names = [f"new{index}" for index in range(series_count)]
    detector = Detector(journal=True)
    update_s = measure_cpu_seconds(
        lambda: detector.update(np.ones(series_count), np.full(series_count, START_TIME_S), names), repeat_count=1
    )
    yield Measurement("First point of a new series", update_s / series_count * MICROSECONDS_PER_SECOND, "µs")
    yield Measurement("Memory per series with one point", detector.nbytes / series_count / _BYTES_PER_KB, "KB")


def _measure_loading(stored_series: list[SeriesChange], new_point_count: int = 10) -> Iterator[Measurement]:
    detector = Detector(journal=True)
    new_values = generate_metric(WARM_UP_POINTS + new_point_count)[WARM_UP_POINTS:]

    def time_load_and_evict(should_score: bool) -> float:
        def load_and_evict() -> None:
            for change in stored_series:
                detector.load(change.series, change.snapshot, [change.chunk])
                if should_score:
                    detector.update(new_values, _generate_times_s(WARM_UP_POINTS, new_point_count), change.series)
                detector.evict(change.series)

        return measure_cpu_seconds(load_and_evict) / len(stored_series) * MILLISECONDS_PER_SECOND

    yield Measurement("Load a warmed-up series", time_load_and_evict(should_score=False), "ms")
    yield Measurement(f"Load, score {new_point_count} points, evict", time_load_and_evict(should_score=True), "ms")


def _measure_stored_bytes(point_count: int = 4 * WARM_UP_POINTS) -> Iterator[Measurement]:
    detector = Detector(journal=True)
    for precision, decimal_count in {"full precision": 20, "two decimals": 2}.items():
        values = generate_metric(point_count).round(decimal_count)
        changes = []
        for start in range(0, point_count, _POINTS_PER_CHUNK):
            times_s = _generate_times_s(start, _POINTS_PER_CHUNK)
            detector.update(values[start : start + _POINTS_PER_CHUNK], times_s, precision)
            changes += detector.drain()
        description = f"History written, {precision}, {_POINTS_PER_CHUNK} points per chunk"
        yield Measurement(description, sum(len(change.chunk) for change in changes) / point_count, "bytes/point")
    snapshot_bytes = sum(len(change.snapshot or b"") for change in changes)
    yield Measurement("Snapshots written", snapshot_bytes / point_count, "bytes/point")


def _measure_startup() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        for description in ("Import the detector and compile its kernels", "Import it and load the cached kernels"):
            output = subprocess.check_output([sys.executable, "-c", _STARTUP_SCRIPT], env=environment)
            yield Measurement(description, float(output), "s")


def run_benchmark() -> Iterator[Measurement]:
    compile_kernels()
    stored_series = _build_stored_series()
    yield from _measure_single_series()
    yield from _measure_many_series(stored_series)
    yield from _measure_wide_series()
    yield from _measure_single_calls()
    yield from _measure_new_series()
    yield from _measure_loading(stored_series)
    yield from _measure_stored_bytes()
    yield from _measure_startup()


if __name__ == "__main__":
    print_measurements(run_benchmark())
