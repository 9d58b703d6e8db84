"""Reduces scores and alerts to evidence. Each row is a function of one sample or alert, so batching has no effect."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.alerting.severity import compute_alert_threshold
from streamrcf.detect.output.scores import Scores
from streamrcf.detect.rules import RuleSet
from streamrcf.grouping.evidence import (
    CENSUS_PERIOD_MS,
    MIN_SURPRISE,
    NO_INCIDENT,
    Evidence,
    IncidentDetails,
    RowType,
)
from streamrcf.records import AlertRecord, parse_timestamp_ms


class EvidenceExtractor:
    def __init__(self, rule_set: RuleSet) -> None:
        self._rule_set = rule_set
        sections = (rule_set.settings, *rule_set.rules)
        self._min_threshold = min(compute_alert_threshold(section.sensitivity) for section in sections)

    def extract_from_scores(self, scores: Scores) -> Evidence:
        """Return the census rows of `scores`, and the unusual samples that the rules allow to alert."""
        is_census = (scores.gap_ms < 0) | (scores.gap_ms > scores.time_ms % CENSUS_PERIOD_MS)
        is_unusual = np.maximum(scores.alert_score, np.abs(scores.deviation)) > MIN_SURPRISE * self._min_threshold
        census_rows = np.flatnonzero(is_census)
        rows = np.concatenate([census_rows, np.flatnonzero((is_unusual | scores.anomalous) & scores.is_allowed)])
        row_type = np.where(scores.anomalous[rows], RowType.ANOMALY, RowType.DEVIATION)
        row_type[: len(census_rows)] = RowType.CENSUS
        used_series, series_index = np.unique(scores.index[rows], return_inverse=True)
        names = [scores.series[index].name for index in used_series.tolist()]
        thresholds, can_deviate = self._get_series_settings(names)
        evidence = Evidence.from_columns(
            names,
            [],
            series_index=series_index,
            incident_index=np.full(len(rows), NO_INCIDENT),
            row_type=row_type,
            time_ms=scores.time_ms[rows],
            interval_ms=scores.interval_ms[rows],
            value=scores.value[rows],
            expected=scores.expected[rows],
            strength=scores.alert_score[rows] / thresholds[series_index],
            deviation=scores.deviation[rows] / thresholds[series_index],
            severity=scores.severity[rows],
        )
        surprise = np.maximum(evidence.strength, np.abs(evidence.deviation))
        is_kept = (row_type != RowType.DEVIATION) | (can_deviate[series_index] & (surprise > MIN_SURPRISE))
        return evidence if is_kept.all() else evidence.take(is_kept)

    def extract_from_alerts(self, alerts: Iterable[AlertRecord]) -> Evidence:
        """Return one row for each of `alerts`. The size of a deviation comes with the row of the alert's sample."""
        alerts = list(alerts)
        index_by_name: dict[str, int] = {}
        series_index = [index_by_name.setdefault(alert["series"], len(index_by_name)) for alert in alerts]
        zeros = np.zeros(len(alerts))
        return Evidence.from_columns(
            list(index_by_name),
            list(map(_get_incident_details, alerts)),
            series_index=series_index,
            incident_index=np.arange(len(alerts)),
            row_type=[RowType.FIRING if alert["status"] == "firing" else RowType.RESOLVED for alert in alerts],
            time_ms=[parse_timestamp_ms(alert["timestamp"]) for alert in alerts],
            interval_ms=zeros,
            value=[math.nan if alert["value"] is None else alert["value"] for alert in alerts],
            expected=[math.nan if alert["expected"] is None else alert["expected"] for alert in alerts],
            strength=zeros,
            deviation=zeros,
            severity=[alert["severity"] for alert in alerts],
        )

    def _get_series_settings(self, names: list[str]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return the alert threshold of each series, and whether its samples are evidence outside an incident."""
        if not self._rule_set.rules:
            return np.full(len(names), self._min_threshold), np.ones(len(names), np.bool_)
        rules = [self._rule_set.resolve_settings(name).settings for name in names]
        thresholds = np.array([compute_alert_threshold(rule.sensitivity) for rule in rules], np.float64)
        # A rule that asks for several consecutive points says that a single one means nothing.
        return thresholds, np.array([rule.consecutive == 1 and rule.page != "never" for rule in rules], np.bool_)


def _get_incident_details(alert: AlertRecord) -> IncidentDetails:
    started_ms = parse_timestamp_ms(alert["started_at"])
    return IncidentDetails(alert["incident"], alert["kind"], started_ms, alert["summary"], alert.get("column"))
