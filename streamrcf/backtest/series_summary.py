"""Collects, while a shard is scored, what the report shows of each of its series."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.backtest.chart_line import ChartLine
from streamrcf.backtest.ground_truth import LabeledIncident, fetch_labeled_incidents
from streamrcf.detect.alerting.severity import compute_alert_threshold
from streamrcf.detect.output.result import DetectionResult
from streamrcf.detect.output.scores import Scores
from streamrcf.detect.rules import RuleSet
from streamrcf.detect.structs import MAX_ALERT_COLUMNS
from streamrcf.files.point_store import PointStore, SeriesShard
from streamrcf.formats.timestamps import EPOCH
from streamrcf.points import Points
from streamrcf.records import AlertRecord
from streamrcf.time_units import to_milliseconds

# A multivariate series without incidents has charts of this many columns.
_MIN_CHARTED_COLUMNS = 3
# The columns that alerts name share the series' points, but each needs this many to show a shape.
_MIN_COLUMN_POINT_COUNT = 60


class ChartBudget(NamedTuple):
    """About how many points are drawn of a series: in one chart, and in all charts of its columns together."""

    chart_point_count: int
    column_point_count: int


@dataclass
class SeriesSummary:
    name: str
    # The times of the firing alerts at the configured sensitivity, and at each of the extra sensitivities.
    alert_times_ms: list[int]
    extra_alert_times_ms: list[list[int]]
    # None if the series has no label column.
    labeled_incidents: list[LabeledIncident] | None
    # The values, or the alert scores of a multivariate series.
    main_line: ChartLine
    column_names: tuple[str, ...]
    first_ms: int
    last_ms: int = 0
    point_count: int = 0
    column_lines: list[ChartLine] = field(default_factory=list)
    alerts: list[AlertRecord] = field(default_factory=list)


def parse_alert_time(timestamp: str) -> int:
    """Return the `timestamp` of an alert in milliseconds since 1970."""
    return to_milliseconds(datetime.fromisoformat(timestamp) - EPOCH)


class ShardSummarizer:
    """Builds a SeriesSummary for each series of `shard`, with charts that fit `budget`."""

    def __init__(self, store: PointStore, shard: SeriesShard, rule_set: RuleSet, budget: ChartBudget) -> None:
        self._store = store
        self._shard = shard
        self._rule_set = rule_set
        self._budget = budget
        self._incidents_by_name = fetch_labeled_incidents(store, shard) if store.has_ground_truth else {}
        self._summaries_by_name: dict[str, SeriesSummary] = {}

    def add_result(self, result: DetectionResult) -> None:
        scores = result.scores
        names = [series.name for series in scores.series]
        # A name is listed once for each of its sets of columns; use the first index.
        series_indices = np.array([names.index(name) for name in names], np.int64)[scores.index]
        rows_by_series = {
            index: np.flatnonzero(series_indices == index) for index in np.unique(series_indices).tolist()
        }
        for index, rows in rows_by_series.items():
            if names[index] not in self._summaries_by_name:
                first_ms = int(scores.time_ms[rows[0]])
                self._create_summary(names[index], scores.get_column_names(index), first_ms, len(result.extra_alerts))
        self._add_alerts(result)
        for index, rows in rows_by_series.items():
            summary = self._summaries_by_name[names[index]]
            summary.column_names = scores.get_column_names(index)
            self._add_scores(summary, scores, rows)

    def finish_summaries(self) -> list[SeriesSummary]:
        """Return the summaries. Multivariate series are read again, to draw the columns that their alerts name."""
        summaries = list(self._summaries_by_name.values())
        column_charts = [
            (summary, column, line)
            for summary in summaries
            if len(summary.column_names) > 1
            for column, line in self._create_column_lines(summary).items()
        ]
        if column_charts:
            for batch in self._store.iter_batches(self._shard, should_record_rejections=False):
                for summary, column, line in column_charts:
                    line.add_points(summary.alert_times_ms, *_extract_column(batch.points, summary.name, column))
        return summaries

    def _create_column_lines(self, summary: SeriesSummary) -> dict[str, ChartLine]:
        """Add a line to `summary` for each column that its alerts name, the most often named first, and return them."""
        alert_counts = Counter(column for alert in summary.alerts for column in alert.get("columns", ()))
        max_count = max(self._budget.column_point_count // _MIN_COLUMN_POINT_COUNT, MAX_ALERT_COLUMNS)
        column_count = min(max(len(alert_counts), _MIN_CHARTED_COLUMNS), max_count)
        columns = sorted(summary.column_names, key=alert_counts.__getitem__, reverse=True)[:column_count]
        target_count = min(self._budget.chart_point_count, self._budget.column_point_count // len(columns))
        point_count = self._shard.point_counts_by_name[summary.name]
        lines_by_column = {column: ChartLine(column, point_count, target_count) for column in columns}
        summary.column_lines += lines_by_column.values()
        return lines_by_column

    def _create_summary(self, name: str, column_names: tuple[str, ...], first_ms: int, extra_count: int) -> None:
        title = f"How unusual its {len(column_names)} columns are (1 is the threshold)" if len(column_names) > 1 else ""
        self._summaries_by_name[name] = SeriesSummary(
            name=name,
            alert_times_ms=[],
            extra_alert_times_ms=[[] for _ in range(extra_count)],
            labeled_incidents=self._incidents_by_name.get(name),
            main_line=ChartLine(title, self._shard.point_counts_by_name[name], self._budget.chart_point_count),
            column_names=column_names,
            first_ms=first_ms,
        )

    def _add_alerts(self, result: DetectionResult) -> None:
        for alert in result.alerts:
            summary = self._summaries_by_name[alert["series"]]
            summary.alerts.append(alert)
            if alert["status"] == "firing":
                summary.alert_times_ms.append(parse_alert_time(alert["timestamp"]))
        for sensitivity_index, alerts in enumerate(result.extra_alerts):
            for alert in alerts:
                if alert["status"] == "firing":
                    summary = self._summaries_by_name[alert["series"]]
                    summary.extra_alert_times_ms[sensitivity_index].append(parse_alert_time(alert["timestamp"]))

    def _add_scores(self, summary: SeriesSummary, scores: Scores, rows: NDArray[np.intp]) -> None:
        time_ms = scores.time_ms[rows]
        summary.point_count += len(rows)
        summary.last_ms = int(time_ms[-1])
        if len(summary.column_names) > 1:
            threshold = compute_alert_threshold(self._rule_set.resolve_settings(summary.name).settings.sensitivity)
            values = scores.alert_score[rows] / threshold
            band = {"lower": np.zeros(len(rows)), "upper": np.ones(len(rows))}
        else:
            values = scores.value[rows]
            band = {"expected": scores.expected[rows], "lower": scores.lower[rows], "upper": scores.upper[rows]}
        is_warming_up = scores.warming_up[rows].astype(np.bool_)
        visible_band = {name: np.where(is_warming_up, np.nan, column) for name, column in band.items()}
        summary.main_line.add_points(summary.alert_times_ms, time_ms, values, **visible_band)


def _extract_column(points: Points, name: str, column: str) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the times and values of `column` in the series `name`, without the points that lack it."""
    column_indices_by_series = [
        series.columns.index(column) if series.name == name and column in series.columns else -1
        for series in points.series
    ]
    column_indices = np.array(column_indices_by_series)[points.index]
    rows = np.flatnonzero(column_indices >= 0)
    values = points.values[points.value_offsets[rows] + column_indices[rows]]
    is_present = ~np.isnan(values)
    return points.time_ms[rows][is_present], values[is_present]
