"""Converts scores to the samples of exported series. It does no I/O and reads no clock."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from streamrcf.config.prometheus import EXPORTED_METRIC_PREFIX
from streamrcf.config.promql import METRIC_NAME_LABEL
from streamrcf.kafka.incident_events import AwareDatetime
from streamrcf.points import MIN_TIMESTAMP_MS
from streamrcf.prometheus.name_escaping import escape_label_name, escape_metric_name
from streamrcf.prometheus.remote_write import RemoteSeries, encode_labels
from streamrcf.series_names import compile_name_matcher, parse_series_name
from streamrcf.time_units import HOUR_MS, MINUTE_MS, to_milliseconds

# The fields of a score that are exported, each as the last part of a metric name.
EXPORTED_FIELDS = ("expected", "lower", "upper", "severity")
# By default, Prometheus accepts samples up to about this far behind its newest one.
_MAX_ACCEPTED_AGE_MS = HOUR_MS
# Prometheus 3 refuses a sample that is further ahead. In Prometheus 2, it would make current scrapes too old.
_MAX_FUTURE_MS = 10 * MINUTE_MS
# The default of `worker.max_series`. Forgetting series costs at most one refused request for each.
_MAX_CACHED_SERIES_COUNT = 250_000
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


class ExportedScore(msgspec.Struct, gc=False):
    """The fields of a score record that the export uses."""

    series: str
    timestamp: AwareDatetime
    expected: float
    lower: float
    upper: float
    severity: float
    warming_up: bool
    column: str = ""


@dataclass(eq=False, slots=True)
class _Band:
    """The exported series of one scored series or column."""

    # One entry for each of EXPORTED_FIELDS.
    encoded_labels: tuple[bytes, ...]
    last_time_ms: int = MIN_TIMESTAMP_MS - 1


class BandSamples(NamedTuple):
    """The buffered samples. Each inner list has the series of one band. `old` must be written before `recent`."""

    # Samples that a receiver is likely to refuse for their age.
    old: list[list[RemoteSeries]]
    recent: list[list[RemoteSeries]]


class BandBuffer:
    """Collects the scores of the series that match any of the globs `include`, in strictly ascending time."""

    def __init__(self, include: Iterable[str]) -> None:
        self.score_count = 0
        self._is_included = compile_name_matcher(*include)
        self._band_by_series: dict[tuple[str, str], _Band | None] = {}
        # Series whose names differ only in escaped characters share a band.
        self._band_by_labels: dict[tuple[bytes, ...], _Band] = {}
        self._old_scores: defaultdict[_Band, list[tuple[int, ExportedScore]]] = defaultdict(list)
        self._recent_scores: defaultdict[_Band, list[tuple[int, ExportedScore]]] = defaultdict(list)

    def add_score(self, score: ExportedScore, now_ms: int) -> None:
        """Buffer `score`, unless it is from the warm-up, in the future of `now_ms`, or not after the previous one."""
        if score.warming_up:
            return
        key = score.series, score.column
        if key not in self._band_by_series:
            self._band_by_series[key] = self._find_band(*key)
        band = self._band_by_series[key]
        time_ms = to_milliseconds(score.timestamp - _UNIX_EPOCH)
        if band and band.last_time_ms < time_ms <= now_ms + _MAX_FUTURE_MS:
            band.last_time_ms = time_ms
            scores_by_band = self._old_scores if time_ms < now_ms - _MAX_ACCEPTED_AGE_MS else self._recent_scores
            scores_by_band[band].append((time_ms, score))
            self.score_count += 1

    def take_samples(self) -> BandSamples:
        """Return the buffered samples, and empty the buffer."""
        samples = BandSamples(
            [_build_series(band, scores) for band, scores in self._old_scores.items()],
            [_build_series(band, scores) for band, scores in self._recent_scores.items()],
        )
        self._old_scores.clear()
        self._recent_scores.clear()
        self.score_count = 0
        if len(self._band_by_series) > _MAX_CACHED_SERIES_COUNT:
            self._band_by_series.clear()
            self._band_by_labels.clear()
        return samples

    def _find_band(self, series_name: str, column: str) -> _Band | None:
        if series_name.startswith(EXPORTED_METRIC_PREFIX) or not self._is_included(series_name):
            return None
        encoded_labels = tuple(encode_labels(build_labels(series_name, column, field)) for field in EXPORTED_FIELDS)
        return self._band_by_labels.setdefault(encoded_labels, _Band(encoded_labels))


def build_labels(series_name: str, column: str, field: str) -> dict[str, str]:
    """Return the labels, with `__name__`, of the exported `field` of a series. `column` is empty for a scalar series.

    The values of labels whose names are equal after escaping are joined by semicolons, as OpenTelemetry does.
    """
    metric, labels = parse_series_name(series_name)
    metric_name = escape_metric_name(f"{metric}_{column}" if column else metric)
    escaped_labels = {METRIC_NAME_LABEL: f"{EXPORTED_METRIC_PREFIX}{metric_name}:{field}"}
    for key, value in labels.items():
        if value:
            name = escape_label_name(key)
            escaped_labels[name] = f"{escaped_labels[name]};{value}" if name in escaped_labels else value
    return escaped_labels


def _build_series(band: _Band, scores: list[tuple[int, ExportedScore]]) -> list[RemoteSeries]:
    return [
        RemoteSeries(encoded_labels, [(time_ms, getattr(score, field)) for time_ms, score in scores])
        for encoded_labels, field in zip(band.encoded_labels, EXPORTED_FIELDS, strict=True)
    ]
