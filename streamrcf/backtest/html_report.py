"""A self-contained web page about a backtest. report.js reads the data that this module embeds."""

import heapq
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from importlib.resources import files
from operator import attrgetter
from string import Template
from typing import NamedTuple

import orjson
from pydantic.alias_generators import to_camel

from streamrcf.backtest.ground_truth import TOLERANCE_POINT_COUNT, AlertEvaluation, evaluate_alerts
from streamrcf.backtest.series_summary import ChartBudget, SeriesSummary, ShardSummarizer, parse_alert_time
from streamrcf.config.settings import Settings
from streamrcf.detect.rules import RuleSet
from streamrcf.files.point_store import PointStore, SeriesShard, TimeRange
from streamrcf.page_records import PageRecord
from streamrcf.records import AlertRecord, encode_json
from streamrcf.time_units import DAY_MS

COMPARED_SENSITIVITIES = (0.1, 0.3, 0.5, 0.7, 0.9)
# These keep the file small enough for a browser. It draws the most severe series and incidents; its figures count all.
MAX_DRAWN_SERIES = 2000
_MAX_POINTS_PER_REPORT = 400_000
_MAX_COLUMN_POINTS_PER_REPORT = 600_000
_MAX_POINTS_PER_SERIES = 20_000
_MAX_INCIDENTS_PER_REPORT = 40_000
_MAX_INCIDENTS_PER_SERIES = 1000
_MAX_LISTED_PAGES = 500

_SCRIPT_PATHS = (
    "charts/uplot/uPlot.iife.min.js",
    "charts/text.js",
    "charts/chart.js",
    "charts/chart_group.js",
    "backtest/report.js",
)
_STYLE_PATHS = ("charts/uplot/uPlot.min.css", "charts/base.css", "backtest/report.css")


@dataclass
class _ReportIncident:
    """An incident as the report shows it. The level and kind are those of its most severe alert."""

    id: str
    start: int
    # When the series was normal again, which precedes the resolution.
    end: int | None = None
    reason: str | None = None
    severity: float = -1.0
    level: str = ""
    kind: str = ""
    alerts: list[dict[str, object]] = field(default_factory=list)


@dataclass
class _ReportPage:
    # The last record before the resolution, which says what happened.
    record: PageRecord
    resolved_ms: int | None = None


@dataclass
class _SensitivityTotals:
    sensitivity: float
    alert_count: int = 0
    detected_count: int = 0
    false_alert_count: int = 0


@dataclass
class _ReportTotals:
    series_count: int = 0
    alerting_series_count: int = 0
    point_count: int = 0
    incident_count: int = 0
    labeled_incident_count: int = 0
    series_days: float = 0.0


class _DrawnSeries(NamedTuple):
    """A heap entry. The least is the first to be dropped."""

    max_severity: float
    incident_count: int
    # Of otherwise equal series, the earlier is kept.
    negated_sequence_number: int
    json: bytes = b""


class HtmlReport:
    """Accumulates the summaries of all series, and renders them."""

    def __init__(self, store: PointStore, settings: Settings) -> None:
        self._store = store
        self._sensitivity = settings.detector.sensitivity
        self.extra_sensitivities = tuple(value for value in COMPARED_SENSITIVITIES if value != self._sensitivity)
        self._rule_set = RuleSet(settings.detector, settings.rules)
        changed_settings = settings.detector.model_copy(update={"sensitivity": self.extra_sensitivities[0]})
        self._changed_rule_set = RuleSet(changed_settings, settings.rules)
        drawn_count = min(store.count_series(), MAX_DRAWN_SERIES)
        self._chart_budget = ChartBudget(
            chart_point_count=min(_MAX_POINTS_PER_REPORT // drawn_count, _MAX_POINTS_PER_SERIES),
            column_point_count=_MAX_COLUMN_POINTS_PER_REPORT // drawn_count,
        )
        self._max_incident_count = min(_MAX_INCIDENTS_PER_REPORT // drawn_count, _MAX_INCIDENTS_PER_SERIES)
        self._silence_alerts_by_name: dict[str, list[AlertRecord]] = defaultdict(list)
        self._sensitivity_totals = [
            _SensitivityTotals(value) for value in (self._sensitivity, *self.extra_sensitivities)
        ]
        self._totals = _ReportTotals()
        self._drawn_heap: list[_DrawnSeries] = []
        self._pages_by_id: dict[str, _ReportPage] | None = None

    def create_summarizer(self, shard: SeriesShard) -> ShardSummarizer:
        """Return the summarizer for `shard`. Any thread may call this."""
        return ShardSummarizer(self._store, shard, self._rule_set, self._chart_budget)

    def add_silence_alerts(self, alerts: list[AlertRecord]) -> None:
        """Store `alerts` until the summaries of their series are added."""
        for alert in alerts:
            self._silence_alerts_by_name[alert["series"]].append(alert)

    def add_summary(self, summary: SeriesSummary) -> None:
        silence_alerts = self._silence_alerts_by_name.pop(summary.name, [])
        silence_count = sum(alert["status"] == "firing" for alert in silence_alerts)
        for totals, alert_times_ms in zip(self._sensitivity_totals, self._list_alert_times(summary), strict=True):
            evaluation = _evaluate_series(summary, alert_times_ms)
            totals.alert_count += len(alert_times_ms) + silence_count
            totals.detected_count += evaluation.detected_count
            totals.false_alert_count += evaluation.false_alert_count

        incidents = _group_incidents(summary.alerts + silence_alerts)
        self._totals.series_count += 1
        self._totals.alerting_series_count += bool(incidents)
        self._totals.point_count += summary.point_count
        self._totals.incident_count += len(incidents)
        self._totals.labeled_incident_count += len(summary.labeled_incidents or ())
        self._totals.series_days += (summary.last_ms - summary.first_ms) / DAY_MS

        max_severity = max((incident.severity for incident in incidents), default=0)
        entry = _DrawnSeries(max_severity, len(incidents), -self._totals.series_count)
        is_full = len(self._drawn_heap) == MAX_DRAWN_SERIES
        if not is_full or entry > self._drawn_heap[0]:
            entry = entry._replace(json=self._encode_series(summary, incidents, silence_count))
            (heapq.heapreplace if is_full else heapq.heappush)(self._drawn_heap, entry)

    def add_pages(self, records: Iterable[PageRecord]) -> None:
        """Store the pages of `records`, which are all page records of the backtest in order."""
        self._pages_by_id = {}
        for record in records:
            page = self._pages_by_id.setdefault(record["page"], _ReportPage(record))
            if record["status"] == "resolved":
                page.resolved_ms = parse_alert_time(record["timestamp"])
            else:
                page.record = record

    def render_page(self) -> bytes:
        """Return the HTML file."""
        license_comment = f"/* uPlot\n\n{_read_asset('charts/uplot/LICENSE')}*/"
        script = "\n".join([license_comment, *map(_read_asset, _SCRIPT_PATHS)])
        page = Template(_read_asset("backtest/report.html")).substitute(
            style="\n".join(map(_read_asset, _STYLE_PATHS)),
            # Without "<", no name can end the script element or open a comment in it.
            data=encode_json(self._build_page_data()).decode().replace("<", "\\u003c"),
            script=script,
            digest=b64encode(sha256(script.encode()).digest()).decode(),
        )
        return page.encode()

    def _list_alert_times(self, summary: SeriesSummary) -> list[list[int]]:
        """Return the alert times for each of `_sensitivity_totals`. They are equal if a rule sets the sensitivity."""
        sensitivity = self._rule_set.resolve_settings(summary.name).settings.sensitivity
        if sensitivity == self._changed_rule_set.resolve_settings(summary.name).settings.sensitivity:
            return [summary.alert_times_ms] * len(self._sensitivity_totals)
        return [summary.alert_times_ms, *summary.extra_alert_times_ms]

    def _encode_series(self, summary: SeriesSummary, incidents: list[_ReportIncident], silence_count: int) -> bytes:
        drawn_incidents = heapq.nlargest(self._max_incident_count, incidents, key=attrgetter("severity"))
        labeled_ranges = [
            {"start": incident.start_ms, "end": incident.end_ms}
            for incident in (summary.labeled_incidents or [])[: self._chart_budget.chart_point_count]
        ]
        return encode_json(
            {
                "name": summary.name,
                "pointCount": summary.point_count,
                "alertCount": len(summary.alert_times_ms) + silence_count,
                "incidentCount": len(incidents),
                "incidents": sorted(drawn_incidents, key=attrgetter("start")),
                "labeledRanges": None if summary.labeled_incidents is None else labeled_ranges,
                "labeledIncidentCount": len(summary.labeled_incidents or ()),
                "detectedCount": _evaluate_series(summary, summary.alert_times_ms).detected_count,
                "charts": [line.build_page_data() for line in (summary.main_line, *summary.column_lines)],
            }
        )

    def _build_page_data(self) -> dict[str, object]:
        store = self._store
        time_ranges = store.fetch_time_ranges()
        sorted_totals = sorted(self._sensitivity_totals, key=attrgetter("sensitivity"))
        pages = list((self._pages_by_id or {}).values())
        listed_pages = heapq.nlargest(_MAX_LISTED_PAGES, pages, key=lambda page: page.record["severity"])
        return {
            **_convert_keys_to_camel_case(asdict(self._totals)),
            "pageCount": None if self._pages_by_id is None else len(pages),
            "pages": list(map(_build_page_entry, listed_pages)),
            "fileNames": [input_file.name for input_file in store.input_files],
            "firstTime": time_ranges[0].first_ms,
            "lastTime": max(time_range.last_ms for time_range in time_ranges),
            "coveredDays": _compute_covered_ms(time_ranges) / DAY_MS,
            "sensitivity": self._sensitivity,
            "hasLabels": store.has_ground_truth,
            "tolerancePointCount": TOLERANCE_POINT_COUNT,
            "sensitivityTotals": [_convert_keys_to_camel_case(asdict(totals)) for totals in sorted_totals],
            "rejectedRows": [
                {
                    "fileName": store.input_files[file_index].name,
                    "count": sum(counts.values()),
                    "examples": store.rejected_rows.format_examples(file_index),
                }
                for file_index, counts in store.rejected_rows.count_causes().items()
            ],
            "drawnSeries": [orjson.Fragment(entry.json) for entry in sorted(self._drawn_heap, reverse=True)],
        }


def _build_page_entry(page: _ReportPage) -> dict[str, object]:
    record = page.record
    return {
        **{name: record.get(name) for name in ("level", "summary", "trigger")},
        "incidentCount": record["incident_count"],
        "start": parse_alert_time(record["started_at"]),
        "end": page.resolved_ms,
        "suspects": [
            {"start": parse_alert_time(suspect["started_at"])}
            | {name: suspect.get(name) for name in ("series", "column", "incident", "summary")}
            for suspect in record["suspects"]
        ],
    }


def _evaluate_series(summary: SeriesSummary, alert_times_ms: list[int]) -> AlertEvaluation:
    if summary.labeled_incidents is None:
        return AlertEvaluation()
    return evaluate_alerts(summary.labeled_incidents, alert_times_ms)


def _group_incidents(alerts: list[AlertRecord]) -> list[_ReportIncident]:
    """Return the incidents that have a firing alert among `alerts`."""
    incidents_by_id: dict[str, _ReportIncident] = {}
    for alert in alerts:
        new_incident = _ReportIncident(alert["incident"], parse_alert_time(alert["started_at"]))
        incident = incidents_by_id.setdefault(alert["incident"], new_incident)
        if alert["status"] == "resolved":
            incident.end = parse_alert_time(alert.get("ended_at", alert["timestamp"]))
            incident.reason = alert["reason"]
            continue
        incident.alerts.append(
            {"time": parse_alert_time(alert["timestamp"])}
            | {name: alert.get(name) for name in ("value", "level", "summary", "columns", "components")}
        )
        if alert["severity"] > incident.severity:
            incident.severity = alert["severity"]
            incident.level = alert["level"]
            incident.kind = alert["kind"]
    return [incident for incident in incidents_by_id.values() if incident.alerts]


def _compute_covered_ms(time_ranges: list[TimeRange]) -> int:
    """Return the length of the union of `time_ranges`, which are sorted by start."""
    covered_ms = 0
    end_ms = time_ranges[0].first_ms
    for first_ms, last_ms in time_ranges:
        covered_ms += max(0, last_ms - max(first_ms, end_ms))
        end_ms = max(end_ms, last_ms)
    return covered_ms


def _convert_keys_to_camel_case(fields: dict[str, object]) -> dict[str, object]:
    return {to_camel(name): value for name, value in fields.items()}


def _read_asset(path: str) -> str:
    return files("streamrcf").joinpath(path).read_text(encoding="utf-8")
