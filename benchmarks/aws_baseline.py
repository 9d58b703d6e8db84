"""AWS's Java library as a baseline. It needs Java 17.

Every choice of method favors the baseline: a time is the best of four rounds after JIT warm-up, and excludes the
garbage collector's and the compiler's threads. The thresholded forest has 50 trees of 256 samples and a shingle of 8,
with normalization, alertOnce and autoAdjust.
"""

import struct
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.programs import find_maven_jars

LIBRARY_VERSION = "4.3.0"
THRESHOLDED_FOREST_NAME = "AWS Java ThresholdedRandomCutForest"
# A forest that has seen fewer points is up to three times slower, which would overstate the ratio.
_MIN_WARM_UP_POINTS = 4000
_TIMED_POINTS = 40_000
# Each of the Java program's timed rounds needs at least one point of every series.
_TIMED_ROUNDS = 4
_JAVA_DIRECTORY = Path(__file__).with_name("java")
_JAVA_OPTIONS = ("-Xmx4g", "-XX:+UseSerialGC", "-XX:MarkSweepDeadRatio=0", "-XX:+UseTransparentHugePages")


class BaselineResult(NamedTuple):
    microseconds_per_point: float
    mean_score: float
    heap_kb_per_series: float | None = None


def measure_forest(points: np.ndarray, warm_up_count: int, tree_count: int = 50) -> BaselineResult:
    """Score, then learn, each row of `points` with a RandomCutForest; time all but the first `warm_up_count`."""
    return BaselineResult(*_run_java([points], "forest", warm_up_count, tree_count))


def measure_thresholded_forest(values: np.ndarray, series_count: int = 1) -> BaselineResult:
    """Pass `values` to `series_count` ThresholdedRandomCutForests; time the last _TIMED_POINTS points, interleaved."""
    warm_up_count = len(values) - max(_TIMED_POINTS // series_count, _TIMED_ROUNDS)
    if warm_up_count < _MIN_WARM_UP_POINTS:
        raise ValueError(f"values leaves {warm_up_count} warm-up points, fewer than {_MIN_WARM_UP_POINTS}")
    return BaselineResult(*_run_java([np.column_stack([values])], "thresholded", warm_up_count, series_count))


def compute_anomaly_grades(series: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """Return the anomaly grades of each series, given as (times in seconds, finite values). Above 0 is an alert."""
    matrices = [np.column_stack(times_and_values) for times_and_values in series]
    end_indices = np.cumsum([len(matrix) for matrix in matrices])
    return np.split(np.array(_run_java(matrices, "grades")), end_indices[:-1])


def _run_java(matrices: Sequence[np.ndarray], *arguments: object) -> list[float]:
    """Run AwsBaseline.java with `matrices` on its standard input, and return the numbers that it prints."""
    encoded_matrices = struct.pack(">i", len(matrices)) + b"".join(
        struct.pack(">ii", *matrix.shape) + matrix.astype(">f8").tobytes() for matrix in matrices
    )
    jar_directory = find_maven_jars("randomcutforest", LIBRARY_VERSION, _JAVA_DIRECTORY / "pom.xml")
    program = ["-cp", f"{jar_directory}/*", str(_JAVA_DIRECTORY / "AwsBaseline.java")]
    command = ["java", *_JAVA_OPTIONS, *program, *map(str, arguments)]
    output = subprocess.run(command, input=encoded_matrices, stdout=subprocess.PIPE, check=True).stdout
    return [float(line) for line in output.split()]
