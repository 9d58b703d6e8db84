"""The pages of `streamrcf score` with default settings, compared with its alerts; and the cost of a storm.

    python -m benchmarks.pages [CORPUS_DIRECTORY] [--fleet FILE.csv]

CORPUS_DIRECTORY holds any of the corpora asd, jumpstarter and smd, in the format that `grading` describes. A corpus
can have first_graded_row.json, which gives the first labeled row of each series. It can also hold nezha: CASE.csv.gz
files with the columns timestamp, service, metric and value, and causes.json with each case's `service` and `start`.

FILE.csv has the columns timestamp, host, metric and value. FILE.outages.json lists its outages as [start, end].
All times are Unix seconds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import pandas as pd

from benchmarks.grading import grade_alert_rows, read_corpus
from benchmarks.measurements import Measurement, print_measurements
from streamrcf.config.detector import DetectorSettings
from streamrcf.config.pages import PagesSettings
from streamrcf.detect.detector import Detector
from streamrcf.detect.rules import RuleSet
from streamrcf.grouping.evidence import Evidence
from streamrcf.grouping.extraction import EvidenceExtractor
from streamrcf.grouping.grouper import Grouper
from streamrcf.points import Points, Series
from streamrcf.time_units import MINUTE_MS, SECONDS_BY_UNIT

_F1_TARGETS = {"asd": 0.62, "jumpstarter": 0.52, "smd": 0.55}
_FIRST_SUSPECT_TARGET = 12
_INTERRUPTION_TARGET = 2
_DAY_S = SECONDS_BY_UNIT["d"]
# The detector learns the daily season in this time, which is not graded.
_LEARNING_S = 2 * _DAY_S
_DEADLINE_S = 15 * SECONDS_BY_UNIT["m"]
# The evidence of one host's outage is repeated for this many hosts.
_STORM_SIZE = 100_000
_STORM_ONSET_INDEX = 300
_BASELINE_NAME = "Alerts"


class Interruption(NamedTuple):
    """A firing page or alert. `labels` are those of its first suspect, or its own."""

    time_s: float
    severity: float
    labels: dict[str, str]


class Interruptions(NamedTuple):
    pages: list[Interruption]
    alerts: list[Interruption]


def run_benchmark(corpus_directory: Path | None = None, fleet_path: Path | None = None) -> Iterator[Measurement]:
    if corpus_directory:
        for corpus_name in _F1_TARGETS:
            yield from _measure_machines(corpus_directory / corpus_name)
        yield from _measure_causes(corpus_directory / "nezha")
    if fleet_path:
        yield from _measure_volume(fleet_path)
    yield from _measure_storm()


def _measure_machines(directory: Path) -> Iterator[Measurement]:
    """Yield the F1 score when each column of a machine is a series of its own."""
    if not (corpus := read_corpus(directory)):
        return
    first_rows_path = directory / "first_graded_row.json"
    first_rows = json.loads(first_rows_path.read_text()) if first_rows_path.exists() else {}
    outputs = [_run_score_command(series.path, "--separate", "--ignore", "label") for series in corpus]
    f1_scores = []
    for interruptions_by_series in zip(*outputs, strict=True):
        graded_rows = []
        for series, interruptions in zip(corpus, interruptions_by_series, strict=True):
            rows = np.searchsorted(series.times_s, [each.time_s for each in interruptions])
            graded_rows.append(rows[(rows >= first_rows.get(series.name, 0)) & (rows < len(series.times_s))].tolist())
        f1_scores.append(grade_alert_rows(corpus, graded_rows).f1_score)
    yield from _compare(f"F1, {directory.name}", f1_scores, _F1_TARGETS[directory.name], higher_is_better=True)


def _measure_causes(directory: Path) -> Iterator[Measurement]:
    """Yield how often the most severe interruption after a fault names the faulty service."""
    if not (directory / "causes.json").exists():
        return
    causes = json.loads((directory / "causes.json").read_text())
    # One element for the pages and one for the alerts.
    detected_counts, correct_counts, interruption_counts = np.zeros((3, len(Interruptions._fields)))
    for case_name, cause in causes.items():
        for index, interruptions in enumerate(_run_score_command(directory / f"{case_name}.csv.gz", "--by", "service")):
            if recent := [each for each in interruptions if each.time_s >= cause["start"]]:
                worst = max(recent, key=lambda each: each.severity)
                detected_counts[index] += 1
                correct_counts[index] += worst.labels.get("service") == cause["service"]
                interruption_counts[index] += len(recent)
    name = f"{directory.name} ({len(causes)} faults)"
    yield from _compare(f"Faults detected, {name}", detected_counts, len(causes), higher_is_better=True)
    yield from _compare(f"First suspect correct, {name}", correct_counts, _FIRST_SUSPECT_TARGET, higher_is_better=True)
    yield from _compare(f"Interruptions for a fault, {name}", interruption_counts / len(causes), _INTERRUPTION_TARGET)


def _measure_volume(path: Path) -> Iterator[Measurement]:
    """Yield the interruptions a day outside the listed outages, and the outages that are detected in time."""
    outages = json.loads(path.with_suffix(".outages.json").read_text())
    times_s = pd.read_csv(path, usecols=["timestamp"])["timestamp"]
    start_s = times_s.min() + _LEARNING_S
    daily_counts = []
    detected_counts = []
    for interruptions in _run_score_command(path, "--by", "host"):
        graded_s = [each.time_s for each in interruptions if each.time_s >= start_s]
        other_count = sum(not any(start <= time_s <= end for start, end in outages) for time_s in graded_s)
        daily_counts.append(other_count * _DAY_S / (times_s.max() - start_s))
        detected_counts.append(sum(any(0 <= each - start <= _DEADLINE_S for each in graded_s) for start, _ in outages))
    yield from _compare(f"Interruptions a day, {path.stem}", daily_counts, _INTERRUPTION_TARGET)
    yield from _compare(f"Outages detected, {path.stem}", detected_counts, len(outages), higher_is_better=True)


def _measure_storm() -> Iterator[Measurement]:
    """Yield the pages and the cost of grouping an incident of every host in one minute."""
    values = np.random.default_rng(0).normal(100, 1, _STORM_ONSET_INDEX + 1)
    values[-1] = 1000
    times_ms = MINUTE_MS * np.arange(len(values))
    result = Detector().process(Points([Series("cpu")], np.zeros(len(values), np.int32), times_ms, values))
    rule_set = RuleSet(DetectorSettings())
    extractor = EvidenceExtractor(rule_set)
    onset = Evidence.concatenate(
        [extractor.extract_from_scores(result.scores[-1:]), extractor.extract_from_alerts(result.alerts[-1:])]
    )
    storm = onset.take(np.tile(np.arange(len(onset)), _STORM_SIZE))
    storm.series = [f'cpu{{host="host{index}"}}' for index in range(_STORM_SIZE)]
    storm.series_index = np.repeat(np.arange(_STORM_SIZE, dtype=np.int32), len(onset))
    start_s = time.process_time()
    records = Grouper(PagesSettings(), rule_set).group_evidence(storm)
    name = f"storm of {_STORM_SIZE:,} incidents"
    yield Measurement(f"CPU time, {name}", time.process_time() - start_s, "s")
    yield Measurement(f"Pages, {name}", len(records), "")
    yield Measurement(f"Largest record, {name}", max(len(orjson.dumps(record)) for record in records), "bytes")


def _compare(
    description: str, values: Iterable[float], target: float, higher_is_better: bool = False
) -> Iterator[Measurement]:
    """Yield the value of the pages against its target, and then against that of the alerts."""
    page_value, alert_value = values
    yield Measurement(description, page_value, "", target=target, higher_is_better=higher_is_better)
    yield Measurement(description, page_value, "", _BASELINE_NAME, alert_value, higher_is_better=higher_is_better)


def _run_score_command(path: Path, *options: str) -> Interruptions:
    with tempfile.TemporaryDirectory() as directory:
        pages_path = Path(directory, "pages.jsonl")
        alerts_path = Path(directory, "alerts.jsonl")
        command = [sys.executable, "-m", "streamrcf", "score", str(path), *options]
        command += ["--pages", str(pages_path), "--alerts", str(alerts_path)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return Interruptions(_read_interruptions(pages_path), _read_interruptions(alerts_path))


def _read_interruptions(path: Path) -> list[Interruption]:
    """Return the firing records at `path`, less the silence alerts, which `notify` does not deliver."""
    return [
        Interruption(
            datetime.fromisoformat(record["timestamp"]).timestamp(),
            record["severity"],
            record.get("suspects", [record])[0].get("labels", {}),
        )
        for record in map(json.loads, path.read_text().splitlines())
        if record["status"] == "firing" and record.get("kind") != "silence"
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus_directory", type=Path, nargs="?")
    parser.add_argument("--fleet", type=Path)
    arguments = parser.parse_args()
    print_measurements(run_benchmark(arguments.corpus_directory, arguments.fleet))
