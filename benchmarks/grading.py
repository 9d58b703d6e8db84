"""Grading of alerts against a labeled corpus.

A corpus is a directory of SERIES.csv.gz files with the columns timestamp (Unix seconds), one or more values, and label
(1 inside an incident). The first 15% of a series, at most 750 points, is warm-up and is not graded. A file
first_graded_row.json in the directory can give another first row for each series, by name.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from streamrcf.records import AlertRecord

# An alert this many points after the end of an incident still counts as detecting it.
GRACE_POINTS = 5
# The remaining constants are those of the Numenta Anomaly Benchmark (NAB) and its standard profile, in which an early
# alert earns 1 and a missed incident costs 1.
_WARM_UP_PERCENT = 15
_MAX_WARM_UP_POINTS = 750
_FALSE_ALERT_COST = 0.11
_SIGMOID_STEEPNESS = 2.5
# A false alert has its full cost from this many incident lengths after the previous incident.
_FULL_COST_DISTANCE = 3


class RowRange(NamedTuple):
    """The rows from `first` to `last`, both included."""

    first: int
    last: int


class LabeledSeries(NamedTuple):
    path: Path
    times_s: np.ndarray
    values: pd.DataFrame
    labels: np.ndarray
    first_graded_row: int | None = None

    @property
    def name(self) -> str:
        return self.path.name.split(".")[0]

    @property
    def warm_up_count(self) -> int:
        return self.first_graded_row or min(len(self.times_s) * _WARM_UP_PERCENT // 100, _MAX_WARM_UP_POINTS)

    def find_incidents(self) -> list[RowRange]:
        edges = np.flatnonzero(np.diff(self.labels, prepend=0, append=0)).tolist()
        return [RowRange(start, end - 1) for start, end in zip(edges[::2], edges[1::2], strict=True)]

    def find_alert_row(self, alert: AlertRecord) -> int:
        time_s = datetime.fromisoformat(alert["timestamp"]).timestamp()
        return min(int(np.searchsorted(self.times_s, time_s)), len(self.times_s) - 1)


class CorpusGrade(NamedTuple):
    """`delays` has one entry per detected incident: the number of points from its start to its first alert."""

    incident_count: int
    delays: list[int]
    false_alert_count: int
    raw_nab_score: float

    @property
    def nab_score(self) -> float:
        """The normalized NAB score: 100 for a perfect detector, and 0 for one that never alerts."""
        return 50 * (1 + self.raw_nab_score / max(self.incident_count, 1))

    @property
    def recall(self) -> float:
        return len(self.delays) / max(self.incident_count, 1)

    @property
    def precision(self) -> float:
        return len(self.delays) / max(len(self.delays) + self.false_alert_count, 1)

    @property
    def f1_score(self) -> float:
        return 2 * len(self.delays) / max(self.incident_count + len(self.delays) + self.false_alert_count, 1)

    @property
    def mean_delay(self) -> float:
        return float(np.mean(self.delays))


def read_corpus(directory: Path) -> list[LabeledSeries]:
    corpus = []
    first_rows_path = Path(directory) / "first_graded_row.json"
    first_row_by_name = json.loads(first_rows_path.read_text()) if first_rows_path.exists() else {}
    for path in sorted(Path(directory).glob("*.csv.gz")):
        table = pd.read_csv(path)
        times_s = table.pop("timestamp").to_numpy()
        labels = table.pop("label").to_numpy()
        corpus.append(LabeledSeries(path, times_s, table, labels, first_row_by_name.get(path.name.split(".")[0])))
    return corpus


def group_firing_alerts(alerts: Iterable[AlertRecord]) -> dict[str, list[AlertRecord]]:
    """Return the firing alerts by series name, without silence alerts, because no corpus labels missing data."""
    alerts_by_series = defaultdict(list)
    for alert in alerts:
        if alert["status"] == "firing" and alert.get("kind") != "silence":
            alerts_by_series[alert["series"]].append(alert)
    return alerts_by_series


def grade_alerts(corpus: Sequence[LabeledSeries], alerts: Iterable[AlertRecord]) -> CorpusGrade:
    alerts_by_series = group_firing_alerts(alerts)
    if unknown_names := alerts_by_series.keys() - {series.name for series in corpus}:
        raise ValueError(f"the corpus has no series {min(unknown_names)!r}")
    alert_rows = [[series.find_alert_row(alert) for alert in alerts_by_series[series.name]] for series in corpus]
    return grade_alert_rows(corpus, alert_rows)


def grade_alert_rows(corpus: Sequence[LabeledSeries], alert_rows: Sequence[Iterable[int]]) -> CorpusGrade:
    """Grade `alert_rows`, which has the row indices of the alerts of each series in `corpus`."""
    incident_count = 0
    delays = []
    false_alert_count = 0
    raw_nab_score = 0.0
    for series, series_rows in zip(corpus, alert_rows, strict=True):
        rows = sorted({row for row in series_rows if row >= series.warm_up_count})
        false_rows = set(rows)
        incidents = series.find_incidents()
        for first, last in incidents:
            if last < series.warm_up_count:
                continue
            incident_count += 1
            matching_rows = [row for row in rows if first <= row <= last + GRACE_POINTS]
            false_rows.difference_update(matching_rows)
            delays += [row - first for row in matching_rows[:1]]
            if matching_rows and matching_rows[0] <= last:
                relative_position = (matching_rows[0] - last - 1) / (last - first + 1)
                raw_nab_score += _compute_sigmoid(relative_position) / _compute_sigmoid(-1)
            else:
                raw_nab_score -= 1
        false_alert_count += len(false_rows)
        unlabeled_rows = (row for row in rows if not series.labels[row])
        raw_nab_score += sum(_FALSE_ALERT_COST * _compute_false_alert_weight(incidents, row) for row in unlabeled_rows)
    return CorpusGrade(incident_count, delays, false_alert_count, raw_nab_score)


def _compute_false_alert_weight(incidents: Sequence[RowRange], row: int) -> float:
    """Return a weight between 0, for a `row` just after an incident, and -1, for one far from any."""
    distances = [(row - last) / max(last - first, 1) for first, last in incidents if last < row]
    return _compute_sigmoid(distances[-1]) if distances and distances[-1] <= _FULL_COST_DISTANCE else -1.0


def _compute_sigmoid(relative_position: float) -> float:
    """Return NAB's scaled sigmoid of a position relative to the end of an incident, in incident lengths."""
    return float(-np.tanh(_SIGMOID_STEEPNESS * relative_position))
