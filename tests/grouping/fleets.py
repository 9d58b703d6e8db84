"""Synthetic fleets, and their way through the detector and the grouper."""

import numpy as np

from streamrcf.config.detector import SilenceSettings
from streamrcf.config.pages import PagesSettings
from streamrcf.detect.alerting.silence import SilenceMonitor
from streamrcf.detect.detector import Detector
from streamrcf.grouping.evidence import NO_INCIDENT, Evidence, IncidentDetails, RowType
from streamrcf.grouping.extraction import EvidenceExtractor
from streamrcf.grouping.grouper import Grouper
from streamrcf.points import Points, Series
from streamrcf.records import format_timestamp
from streamrcf.series_names import format_series_name
from streamrcf.time_units import MINUTE_MS

# 2026-03-02T00:00:00Z.
START_MS = 1_772_409_600_000
POINT_COUNT = 300
OUTAGE = slice(240, 260)
SERVICES = ("auth", "catalog", "checkout", "frontend", "search", "storage")
METRICS = ("cpu", "latency", "memory", "requests")
HOST_COUNT = 3


class Fleet:
    """Series with one point a minute, of noise around a level. A NaN is a missing point."""

    def __init__(self, point_count=POINT_COUNT):
        self.values_by_name = {}
        self._point_count = point_count
        self._generator = np.random.default_rng(0)

    def add_series(self, metric, level=100.0, **labels):
        values = level * (1 + 0.02 * self._generator.normal(size=self._point_count))
        self.values_by_name[format_series_name(metric, labels)] = values
        return values

    def scale_values(self, factor, rows, *name_parts):
        """Multiply `rows` of the series whose names contain all of `name_parts`."""
        for name, values in self.values_by_name.items():
            if all(part in name for part in name_parts):
                values[rows] *= factor

    def build_points(self):
        """Return all points in time order."""
        matrix = np.array(list(self.values_by_name.values())).T
        rows, series_indices = np.nonzero(~np.isnan(matrix))
        series = [Series(name) for name in self.values_by_name]
        return Points(series, series_indices.astype(np.int32), get_time_ms(rows), matrix[rows, series_indices])

    def extract_evidence(self, rules=()):
        detector = create_detector(rules)
        points = self.build_points()
        result = detector.process(points)
        silence_alerts = SilenceMonitor(SilenceSettings(), detector.rule_set).process_points(points)
        extractor = EvidenceExtractor(detector.rule_set)
        alert_evidence = extractor.extract_from_alerts(result.alerts + silence_alerts)
        return Evidence.concatenate([extractor.extract_from_scores(result.scores), alert_evidence])

    def compute_pages(self, rules=(), state=None, **settings):
        return create_grouper(rules, state, **settings).group_evidence(self.extract_evidence(rules))


def create_service_fleet():
    """Return 72 series: each metric of each service, on hosts of its own."""
    fleet = Fleet()
    for service in SERVICES:
        for host_index in range(HOST_COUNT):
            for metric in METRICS:
                fleet.add_series(metric, service=service, host=f"{service}-{host_index}")
    return fleet


def create_detector(rules=()):
    """Return a detector with few trees, which is quicker."""
    return Detector(rules=rules, trees=4)


def create_grouper(rules=(), state=None, **settings):
    return Grouper(PagesSettings(**settings), create_detector(rules).rule_set, state)


def build_evidence(names, row_type, minute, deviation=10.0):
    """Return one row of `row_type` for each of `names`, with no detector. A series has one incident a day."""
    count = len(names)
    is_alert = row_type in (RowType.FIRING, RowType.RESOLVED)
    time_ms = get_time_ms(minute)
    incidents = [IncidentDetails(f"{name} {minute // 1440}", "spike", time_ms, "high", None) for name in names]
    constants = {
        "row_type": row_type,
        "time_ms": time_ms,
        "interval_ms": MINUTE_MS,
        "value": 100 + 10 * deviation,
        "expected": 100,
        "strength": abs(deviation) / 2,
        "deviation": deviation,
        "severity": 0.5,
    }
    return Evidence.from_columns(
        list(names),
        incidents if is_alert else [],
        series_index=np.arange(count),
        incident_index=np.arange(count) if is_alert else np.full(count, NO_INCIDENT),
        **{name: np.full(count, value) for name, value in constants.items()},
    )


def get_time_ms(minute):
    return START_MS + MINUTE_MS * minute


def format_minute(minute):
    return format_timestamp(get_time_ms(minute))


def select_firing(records):
    return [record for record in records if record["status"] == "firing"]


def list_first_records(records):
    """Return the first record of each page."""
    first_records = {}
    for record in records:
        first_records.setdefault(record["page"], record)
    return list(first_records.values())


def get_first_label(record, label):
    return record["suspects"][0]["labels"][label]
