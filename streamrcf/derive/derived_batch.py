"""The derived points of closed intervals, together with the values of their members."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.derive.expressions import ExpressionEvaluator, LabelSets
from streamrcf.derive.plan import COUNTER_ROLLUP, GAUGE_ROLLUP, MERGED_COUNTERS, DerivePlan, FamilyKey
from streamrcf.derive.signals import SignalEvaluator
from streamrcf.points import MAX_TIMESTAMP_MS, MetricKind, Points, Series


class ClosedFrames(NamedTuple):
    """`Frame` and `FrameEntry` records, and the lists that their family indices and member rows refer to."""

    frames: NDArray[np.void]
    entries: NDArray[np.void]
    family_keys: Sequence[FamilyKey]
    member_names: Sequence[str]


@dataclass(frozen=True)
class DerivedBatch:
    """Derived `points`, in time order within each series. Point i comes from frame `frame_indices[i]` of `closed`."""

    points: Points
    frame_indices: NDArray[np.int64]
    closed: ClosedFrames
    # The samples that came too late to be used, of members that are not scored.
    late_count: int = 0


class _SeriesColumn(NamedTuple):
    """Values for some frames, each with an id from which `format_name` gives the name of its series."""

    frame_indices: NDArray[np.int64]
    name_ids: NDArray[np.int64]
    values: NDArray[np.float64]
    standard_errors: NDArray[np.float64]
    format_name: Callable[[int], str]
    kind: MetricKind = MetricKind.GAUGE


def evaluate_frames(plan: DerivePlan, closed: ClosedFrames, label_sets: LabelSets, late_count: int = 0) -> DerivedBatch:
    """Return the finite values of all derived series in `closed`. `label_sets` must be those of its members."""
    series: list[Series] = []
    series_indices = [np.empty(0, np.int32)]
    frame_indices = [np.empty(0, np.int64)]
    values = [np.empty(0)]
    standard_errors = [np.empty(0)]
    end_times_ms = closed.frames["end_ms"]
    for column in _iter_columns(plan, closed, label_sets):
        rows = np.flatnonzero(np.isfinite(column.values) & (end_times_ms[column.frame_indices] <= MAX_TIMESTAMP_MS))
        name_ids, name_indices = np.unique(column.name_ids[rows], return_inverse=True)
        series_indices.append((name_indices + len(series)).astype(np.int32))
        series += [Series(column.format_name(name_id), column.kind) for name_id in name_ids.tolist()]
        frame_indices.append(column.frame_indices[rows])
        values.append(column.values[rows])
        standard_errors.append(np.nan_to_num(column.standard_errors[rows], posinf=0))
    all_frame_indices = np.concatenate(frame_indices)
    points = Points(
        series,
        np.concatenate(series_indices),
        end_times_ms[all_frame_indices],
        np.concatenate(values),
        standard_errors=np.concatenate(standard_errors),
    )
    return DerivedBatch(points, all_frame_indices, closed, late_count)


def _iter_columns(plan: DerivePlan, closed: ClosedFrames, label_sets: LabelSets) -> Iterator[_SeriesColumn]:
    keys = closed.family_keys
    family_indices = closed.frames["family"]
    sources = np.array([keys[index].source for index in family_indices.tolist()], np.int64)
    distinct_sources = set(sources.tolist())

    def build_column(
        rows: NDArray[np.intp], suffix: str, values: NDArray[np.float64], standard_errors: NDArray[np.float64]
    ) -> _SeriesColumn:
        def format_name(family_index: int) -> str:
            return keys[family_index].format_name(suffix)

        return _SeriesColumn(rows, family_indices[rows], values[rows], standard_errors[rows], format_name)

    if not distinct_sources.isdisjoint((COUNTER_ROLLUP, GAUGE_ROLLUP)):
        rows = np.flatnonzero((sources == COUNTER_ROLLUP) | (sources == GAUGE_ROLLUP))
        for signal in SignalEvaluator(plan, closed.frames, closed.entries).compute_signals():
            yield build_column(rows, *signal)
    if MERGED_COUNTERS in distinct_sources:
        values = SignalEvaluator(plan, closed.frames, closed.entries).compute_merged_values()
        column = build_column(np.flatnonzero(sources == MERGED_COUNTERS), "", values, np.zeros(len(values)))
        yield column._replace(kind=MetricKind.COUNTER)
    for rule_index in sorted(source for source in distinct_sources if source >= 0):
        entries = closed.entries[(sources == rule_index)[closed.entries["frame"]]]
        yield _evaluate_rule(plan, rule_index, label_sets, entries)


def _evaluate_rule(
    plan: DerivePlan, rule_index: int, label_sets: LabelSets, entries: NDArray[np.void]
) -> _SeriesColumn:
    rule = plan.compiled_rules[rule_index]
    result = ExpressionEvaluator(rule, label_sets, entries).compute_result()
    return _SeriesColumn(
        *result, np.zeros(len(result.values)), lambda label_set_id: rule.name + label_sets.get_suffix(label_set_id)
    )
