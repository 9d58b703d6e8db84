"""Alert quality of `streamrcf score` with default settings, compared with AWS's ThresholdedRandomCutForest.

    python -m benchmarks.quality [CORPUS_DIRECTORY] [--fleet FILE] [--seed N] [--no-baseline]

CORPUS_DIRECTORY holds any of the corpora nab, mscloud, aiops2018, smd, asd and jumpstarter, in the format that
`grading` describes. Without it, only synthetic series are graded. FILE is a long CSV file of the Bitbrains trace with
the columns timestamp, host, metric and value; spans listed in a file of the same name with the suffix .outages.json
do not count.
"""

import argparse
import ast
import inspect
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import lifecycle, shapes
from benchmarks.aws_baseline import THRESHOLDED_FOREST_NAME, compute_anomaly_grades
from benchmarks.grading import (
    GRACE_POINTS,
    LabeledSeries,
    grade_alert_rows,
    grade_alerts,
    group_firing_alerts,
    read_corpus,
)
from benchmarks.measurements import Measurement, print_measurements
from streamrcf.detect.model import constants
from streamrcf.records import AlertRecord

_F1_TARGETS = {"nab": 0.66, "mscloud": 0.55, "aiops2018": 0.76, "smd": 0.57, "asd": 0.65, "jumpstarter": 0.55}
_NAB_SCORE_TARGET = 77
# The corpus into which faults are injected, and the percentage of those scenarios that must pass: 60 of 68.
_INJECTED_CORPUS = "aiops2018"
_INJECTED_PASS_TARGET = 88
_COVERAGE_PERCENT_TARGET = 99.5
_RANGE_WIDTH_TARGET = 2
_SHAPE_TARGET = 11
_SEEDS_PER_SHAPE = 5
_FLEET_ALERT_TARGET = 65
_FLEET_WARM_UP_S = 2 * lifecycle.DAY_S
_CONSTANT_COUNT_TARGET = 60
_ANOMALY_FREE_POINTS = 100_000
_FALSE_ALERT_TARGET = 5
# 2026-01-01T00:00:00Z, then one point per minute.
_ANOMALY_FREE_TIMES_S = 1_767_225_600 + 60 * np.arange(_ANOMALY_FREE_POINTS)


def run_benchmark(
    corpus_directory: Path | None = None, with_baseline: bool = True, fleet_path: Path | None = None, seed: int = 0
) -> Iterator[Measurement]:
    yield from _measure_synthetic_lifecycle(seed)
    yield _measure_shapes(seed)
    for corpus_name in _F1_TARGETS:
        if corpus_directory and (corpus := read_corpus(corpus_directory / corpus_name)):
            yield from _measure_corpus(corpus_name, corpus, with_baseline)
            if corpus_name == _INJECTED_CORPUS:
                scenarios = list(lifecycle.iter_corpus_scenarios(corpus, seed))
                yield _count_passed_scenarios(corpus_name, scenarios, _INJECTED_PASS_TARGET)
    if fleet_path:
        yield _measure_fleet(fleet_path)
    yield from _measure_false_alerts(with_baseline)
    constant_count = sum(isinstance(node, ast.Assign) for node in ast.parse(inspect.getsource(constants)).body)
    yield Measurement("Fitted constants", constant_count, "", target=_CONSTANT_COUNT_TARGET)


def _measure_synthetic_lifecycle(seed: int) -> Iterator[Measurement]:
    scenarios: list[lifecycle.Scenario] = []
    grades = []
    for signal in lifecycle.SIGNALS:
        for interval_s in lifecycle.INTERVALS_S:
            series = lifecycle.train_synthetic_series(signal, interval_s, seed)
            scenarios += map(series.grade_fault, lifecycle.FAULTS)
            grades.append(lifecycle.grade_range(series, signal))
    yield _count_passed_scenarios("synthetic series", scenarios, percent_target=100)
    coverage = 100 * min(grade.coverage for grade in grades)
    yield Measurement(
        "Normal range, lowest coverage", coverage, "%", target=_COVERAGE_PERCENT_TARGET, higher_is_better=True
    )
    width = max(grade.width for grade in grades)
    yield Measurement("Normal range, largest width over the true 99.9% interval", width, "", target=_RANGE_WIDTH_TARGET)
    negative_percent = 100 * max(grade.negative_share for grade in grades)
    yield Measurement("Normal range, negative lower bounds", negative_percent, "%", target=0)


def _count_passed_scenarios(name: str, scenarios: Sequence[lifecycle.Scenario], percent_target: float) -> Measurement:
    passed_count = sum(not scenario.failure for scenario in scenarios)
    description = f"Lifecycle scenarios passed of {len(scenarios)}, {name}"
    return Measurement(
        description, passed_count, "", target=round(percent_target * len(scenarios) / 100), higher_is_better=True
    )


def _measure_shapes(first_seed: int) -> Measurement:
    seeds = range(first_seed, first_seed + _SEEDS_PER_SHAPE)
    passed_count = sum(
        not any(shapes.find_shape_failure(create_shape(np.random.default_rng(seed))) for seed in seeds)
        for create_shape in shapes.SHAPE_FACTORIES
    )
    description = f"Shapes passed for {len(seeds)} seeds, of {len(shapes.SHAPE_FACTORIES)}"
    return Measurement(description, passed_count, "", target=_SHAPE_TARGET, higher_is_better=True)


def _measure_fleet(path: Path) -> Measurement:
    outages_path = path.with_suffix(".outages.json")
    outages = json.loads(outages_path.read_text()) if outages_path.exists() else []
    point_times_s = pd.read_csv(path, usecols=["timestamp"])["timestamp"]
    start_s = point_times_s.min() + _FLEET_WARM_UP_S
    alerts = _run_score_command([path], "--by", "host")
    times_s = (
        datetime.fromisoformat(alert["timestamp"]).timestamp() for alert in alerts if alert["status"] == "firing"
    )
    count = sum(time_s >= start_s and not any(first <= time_s <= last for first, last in outages) for time_s in times_s)
    day_count = (point_times_s.max() - start_s) / lifecycle.DAY_S
    return Measurement("Alerts a day, Bitbrains", count / day_count, "", target=_FLEET_ALERT_TARGET)


def _measure_corpus(corpus_name: str, corpus: Sequence[LabeledSeries], with_baseline: bool) -> Iterator[Measurement]:
    alerts = _run_score_command([series.path for series in corpus], "--ignore", "label")
    grade = grade_alerts(corpus, alerts)
    baseline_grade = None
    if with_baseline:
        baseline_rows = _find_baseline_alert_rows([(series.times_s, series.values.to_numpy()) for series in corpus])
        baseline_grade = grade_alert_rows(corpus, baseline_rows)

    def compare_grades(
        title: str, attribute: str, unit: str = "", target: float | None = None, higher_is_better: bool = True
    ) -> Iterator[Measurement]:
        value = getattr(grade, attribute)
        measurement = Measurement(f"{title}, {corpus_name}", value, unit, "", None, target, higher_is_better)
        return _add_baseline(measurement, getattr(baseline_grade, attribute, None))

    if corpus_name == "nab":
        yield from compare_grades("NAB score", "nab_score", target=_NAB_SCORE_TARGET)
    yield from compare_grades("F1", "f1_score", target=_F1_TARGETS[corpus_name])
    yield from compare_grades("Recall", "recall")
    yield from compare_grades("Precision", "precision")
    # NAB's labeled windows start long before their incidents, so a delay has no meaning there.
    if corpus_name != "nab":
        yield from compare_grades("Mean delay", "mean_delay", "points", higher_is_better=False)
    if matches := _match_columns_with_causes(corpus, alerts):
        description = f"First column named is a listed cause, {corpus_name} ({len(matches)} incidents)"
        yield Measurement(description, 100 * float(np.mean(matches)), "%", higher_is_better=True)


def _measure_false_alerts(with_baseline: bool) -> Iterator[Measurement]:
    values_by_name = _generate_anomaly_free_series()
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{name}.csv") for name in values_by_name]
        for path, values in zip(paths, values_by_name.values(), strict=True):
            pd.DataFrame({"timestamp": _ANOMALY_FREE_TIMES_S, "value": values, "label": 0}).to_csv(path, index=False)
        alerts_by_series = group_firing_alerts(_run_score_command(paths, "--ignore", "label"))
    baseline_counts = {}
    if with_baseline:
        series = [(_ANOMALY_FREE_TIMES_S, values[:, None]) for values in values_by_name.values()]
        baseline_counts = dict(zip(values_by_name, map(len, _find_baseline_alert_rows(series)), strict=True))
    for name in values_by_name:
        description = f"False alerts in {_ANOMALY_FREE_POINTS:,} points, {name}"
        measurement = Measurement(description, len(alerts_by_series[name]), "", target=_FALSE_ALERT_TARGET)
        yield from _add_baseline(measurement, baseline_counts.get(name))


def _generate_anomaly_free_series() -> dict[str, np.ndarray]:
    rng = np.random.default_rng(2024)
    steps = np.arange(_ANOMALY_FREE_POINTS)
    return {
        "normal noise": rng.normal(100, 1, _ANOMALY_FREE_POINTS),
        "random walk": rng.normal(0, 1, _ANOMALY_FREE_POINTS).cumsum(),
        "daily sine": rng.normal(100 + 10 * np.sin(2 * np.pi * steps / 1440), 1),
        "trend": rng.normal(100 + 0.01 * steps, 1),
        "Poisson": rng.poisson(0.3, _ANOMALY_FREE_POINTS),
        "log-normal": rng.lognormal(0, 1, _ANOMALY_FREE_POINTS),
    }


def _add_baseline(measurement: Measurement, baseline_value: float | None) -> Iterator[Measurement]:
    """Yield `measurement` with its baseline. A target here bounds the value, not the ratio, so it has its own row."""
    if measurement.target is not None or baseline_value is None:
        yield measurement
    if baseline_value is not None:
        yield measurement._replace(baseline_name=THRESHOLDED_FOREST_NAME, baseline_value=baseline_value, target=None)


def _run_score_command(paths: Sequence[Path], *options: str) -> list[AlertRecord]:
    command = [sys.executable, "-m", "streamrcf", "score", *map(str, paths), *options]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


def _find_baseline_alert_rows(series: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[np.ndarray]:
    """Return the row indices at which the baseline alerts, for each (times, values). It receives only finite rows."""
    finite_rows = [np.flatnonzero(np.isfinite(values).all(axis=1)) for _, values in series]
    finite_series = [(times[rows], values[rows]) for (times, values), rows in zip(series, finite_rows, strict=True)]
    return [rows[grades > 0] for rows, grades in zip(finite_rows, compute_anomaly_grades(finite_series), strict=True)]


def _match_columns_with_causes(corpus: Sequence[LabeledSeries], alerts: Sequence[AlertRecord]) -> list[bool]:
    """Return, for each detected incident with listed causes, whether the `column` of its first alert is among them.

    SERIES.causes.txt has lines such as `15-20:3,4`: a range of rows, and the causing columns, numbered from 1.
    """
    matches = []
    alerts_by_series = group_firing_alerts(alerts)
    for series in corpus:
        causes_path = series.path.with_name(f"{series.name}.causes.txt")
        for line in causes_path.read_text().split() if causes_path.exists() else ():
            row_range, column_numbers = line.split(":")
            first_row, last_row = map(int, row_range.split("-"))
            cause_columns = {series.values.columns[int(number) - 1] for number in column_numbers.split(",")}
            incident_alerts = [
                alert
                for alert in alerts_by_series[series.name]
                if first_row <= series.find_alert_row(alert) <= last_row + GRACE_POINTS
            ]
            matches += [alert["column"] in cause_columns for alert in incident_alerts[:1]]
    return matches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus_directory", nargs="?", type=Path)
    parser.add_argument(
        "--no-baseline", "--no-peer", action="store_true", help="skip AWS's detector, which takes minutes"
    )
    parser.add_argument("--fleet", type=Path, metavar="FILE", help="count the alerts a day on this file")
    parser.add_argument("--seed", type=int, default=0, help="seed of the synthetic series and the injected faults")
    arguments = parser.parse_args()
    directory = arguments.corpus_directory
    if directory and not any((directory / corpus_name).is_dir() for corpus_name in _F1_TARGETS):
        parser.error(f"{directory} contains none of the directories {', '.join(_F1_TARGETS)}")
    print_measurements(run_benchmark(directory, not arguments.no_baseline, arguments.fleet, arguments.seed))


if __name__ == "__main__":
    main()
