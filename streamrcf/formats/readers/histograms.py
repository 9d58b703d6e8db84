"""The one form of histograms and summaries: Prometheus' NAME_count, NAME_sum, NAME_bucket{le} and NAME{quantile}.

A histogram without fixed bounds has sparse buckets, NAME_bucket{gt,le}. Each counts only the observations in its own
range, so buckets can come and go, and those of different producers can be summed.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from streamrcf.formats.batch_builder import BatchBuilder
from streamrcf.formats.series_catalog import CACHE_ENTRY_BYTES, SKIPPED_ID, SeriesCatalog
from streamrcf.formats.text_values import truncate_name_part
from streamrcf.points import NO_START_MS, MetricKind
from streamrcf.series_names import format_series_name

# Sparse buckets have 2**GRID_SCALE buckets for each power of two, so an upper bound is 19% above its lower bound.
GRID_SCALE = 2
# The count, the sum, and a bucket that the producer's list omits: that of infinity or of zero.
EXTRA_PART_COUNT = 3
# Enough to tell the bounds of the grid apart, and the same on every platform.
_BOUND_DIGITS = 6
_MAX_EXPONENT = 1023


class SparseBucket(NamedTuple):
    """The number of observations above `lower_bound` and up to `upper_bound`."""

    lower_bound: float
    upper_bound: float
    observation_count: float


class HistogramSample(NamedTuple):
    """A histogram or a summary at one time."""

    observation_count: float
    observation_sum: float | None
    # Pairs of an upper bound and the number of all observations up to it. The bound of infinity is optional.
    cumulative_buckets: Sequence[tuple[float, float]] | None = None
    sparse_buckets: Sequence[SparseBucket] = ()
    # Pairs of a quantile, from 0 to 1, and its value.
    quantiles: Sequence[tuple[float, float]] = ()


class HistogramSeries:
    """The series ids of the parts of one histogram or summary. `labels` is a result of `normalize_labels`."""

    def __init__(self, catalog: SeriesCatalog, metric: str, labels: Mapping[str, str], kind: MetricKind) -> None:
        self._catalog = catalog
        self._metric = truncate_name_part(metric)
        self._labels = labels
        self._kind = kind
        self._name = self._metric + catalog.format_label_suffix(labels)
        catalog.reserve_bytes(CACHE_ENTRY_BYTES * (EXTRA_PART_COUNT + len(labels)) + 2 * len(self._name))
        self._count_id = self._register_part("_count", kind)
        self._sum_id = self._register_part("_sum", kind)
        self._bucket_ids: dict[float | tuple[float, float], int] = {}
        self._quantile_ids: dict[float, int] = {}

    def add_sample(self, sample: HistogramSample, time_ms: int, start_ms: int, batch: BatchBuilder) -> None:
        """Add the parts of `sample` to `batch`. Raises TooManyPointsError, and adds nothing, if they do not fit."""
        buckets = sample.cumulative_buckets
        part_count = EXTRA_PART_COUNT + len(buckets or ()) + len(sample.sparse_buckets) + len(sample.quantiles)
        batch.check_point_limit(part_count)
        fields: list[float] = [self._count_id, time_ms, sample.observation_count]
        if sample.observation_sum is not None:
            fields += self._sum_id, time_ms, sample.observation_sum
        if buckets is not None:
            for upper_bound, count in buckets:
                if upper_bound < math.inf:
                    fields += self._get_bucket_id(upper_bound), time_ms, count
            fields += self._get_bucket_id(math.inf), time_ms, sample.observation_count
        for lower_bound, upper_bound, count in sample.sparse_buckets:
            fields += self._get_bucket_id((lower_bound, upper_bound)), time_ms, count
        batch.set_start_time(start_ms)
        batch.fields += fields
        batch.set_start_time(NO_START_MS)
        for quantile, value in sample.quantiles:
            if 0 <= quantile <= 1:
                batch.fields += self._get_quantile_id(quantile), time_ms, value

    def _get_bucket_id(self, bounds: float | tuple[float, float]) -> int:
        series_id = self._bucket_ids.get(bounds)
        if series_id is None:
            bound_labels = {"gt": bounds[0], "le": bounds[1]} if isinstance(bounds, tuple) else {"le": bounds}
            series_id = self._register_part("_bucket", self._kind, **bound_labels)
            self._catalog.add_to_cache(self._bucket_ids, bounds, series_id, 0)
        return series_id

    def _get_quantile_id(self, quantile: float) -> int:
        series_id = self._quantile_ids.get(quantile)
        if series_id is None:
            series_id = self._register_part("", MetricKind.GAUGE, quantile=quantile)
            self._catalog.add_to_cache(self._quantile_ids, quantile, series_id, 0)
        return series_id

    def _register_part(self, metric_suffix: str, kind: MetricKind, **numeric_labels: float) -> int:
        """Return the id of a part. `include` and `exclude` match its own name, or that of the histogram."""
        labels = {**self._labels, **{key: _format_bound(number) for key, number in numeric_labels.items()}}
        metric = self._metric and self._metric + metric_suffix
        label_suffix = format_series_name("", labels)
        if metric and not self._catalog.is_selected(metric + label_suffix, self._name):
            return SKIPPED_ID
        return self._catalog.register_series(metric, label_suffix, kind, is_selected=True)


def iter_exponential_buckets(
    scale: int, offset: int, counts: Sequence[float], sign: int, spare_count: int = 0
) -> Iterator[SparseBucket]:
    """Yield OTLP's exponential buckets on the grid, followed by `spare_count` empty ones. `sign` is 1 or -1.

    `counts[i]` covers the magnitudes from base**(offset + i) to base**(offset + i + 1), where base is 2**2**-scale.
    Finer buckets are merged, so the result is the same at every `scale` from GRID_SCALE up.
    """
    if not counts:
        return
    shift = max(scale - GRID_SCALE, 0)
    last_index = (offset + len(counts) - 1) >> shift
    for index in range(offset >> shift, last_index + 1 + spare_count):
        count = sum(counts[max((index << shift) - offset, 0) : ((index + 1) << shift) - offset])
        yield _create_grid_bucket(index, scale - shift, sign, count)


def summarize_observations(weighted_values: Iterable[tuple[float, float]]) -> HistogramSample:
    """Return the histogram of pairs of a finite value and the number of times that it was observed."""
    counts: dict[tuple[int, int], float] = {}
    observation_sum = 0.0
    for value, weight in weighted_values:
        sign = (value > 0) - (value < 0)
        index = math.ceil(math.log2(abs(value)) * 2**GRID_SCALE) - 1 if sign else 0
        counts[sign, index] = counts.get((sign, index), 0) + weight
        observation_sum += value * weight
    buckets = [_create_grid_bucket(index, GRID_SCALE, sign, count) for (sign, index), count in counts.items()]
    return HistogramSample(sum(counts.values()), observation_sum, sparse_buckets=buckets)


def _create_grid_bucket(index: int, scale: int, sign: int, count: float) -> SparseBucket:
    """Return bucket `index` of the observations with `sign`. With `sign` 0, both bounds are 0."""
    near_bound = sign * _compute_grid_bound(index, scale)
    far_bound = sign * _compute_grid_bound(index + 1, scale)
    return SparseBucket(min(near_bound, far_bound), max(near_bound, far_bound), count)


def _compute_grid_bound(index: int, scale: int) -> float:
    exponent = min(index * 2.0**-scale, _MAX_EXPONENT)
    return float(f"{2.0**exponent:.{_BOUND_DIGITS}g}")


def _format_bound(number: float) -> str:
    """Return `number` as the value of a label, spelled as Prometheus' clients for Go do."""
    if math.isinf(number):
        return "+Inf" if number > 0 else "-Inf"
    return repr(number + 0.0).removesuffix(".0")
