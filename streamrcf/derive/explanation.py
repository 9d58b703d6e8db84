"""Names the members that explain an alert on a derived series.

The series is evaluated again without the deviation of the suspected instances. They explain the alert if most of the
distance between its value and its expected value is then gone.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from streamrcf.derive.derived_batch import ClosedFrames, DerivedBatch, evaluate_frames
from streamrcf.derive.expressions import LabelSets
from streamrcf.derive.plan import BUCKET_LABELS, COUNTER_ROLLUP, MERGED_COUNTERS, RATE, DerivePlan
from streamrcf.records import AlertRecord, parse_timestamp_ms
from streamrcf.series_names import format_series_name, parse_series_name

MAX_NAMED_MEMBERS = 5
# The share of the deviation that the named members must explain.
_MIN_EXPLAINED_SHARE = 0.6
# Each candidate costs one evaluation of the frame, so only those that differ most from their usual values are tried.
_MAX_CANDIDATES = 32


def should_explain_alert(plan: DerivePlan, alert: AlertRecord) -> bool:
    return alert["status"] == "firing" and alert["value"] is not None and plan.is_derived(alert["series"])


def explain_alert(plan: DerivePlan, alert: AlertRecord, batches: Iterable[DerivedBatch]) -> AlertRecord:
    """Return `alert` with `members` and a longer summary, if it is firing for a point of one of `batches`."""
    if not should_explain_alert(plan, alert) or alert["expected"] is None:
        return alert
    time_ms = parse_timestamp_ms(alert["timestamp"])
    for batch in batches:
        points = batch.points
        for row in np.flatnonzero(points.time_ms == time_ms).tolist():
            if points.series[points.index[row]].name == alert["series"]:
                frame = _FrameAnalysis(plan, batch.closed, int(batch.frame_indices[row]), alert["series"])
                members = frame.find_explaining_members(points.values[row], alert["expected"])
                suffix = _format_summary_suffix(members, len(frame.instance_names))
                return {**alert, "members": members, "summary": alert["summary"] + suffix}
    return alert


class _FrameAnalysis:
    """Evaluates the derived series `name` on variants of frame `frame_index` of `closed`."""

    def __init__(self, plan: DerivePlan, closed: ClosedFrames, frame_index: int, name: str) -> None:
        self._plan = plan
        self._name = name
        self._closed = closed
        self._frame = closed.frames[frame_index : frame_index + 1]
        self._entries = closed.entries[closed.entries["frame"] == frame_index]
        self._label_sets = LabelSets(closed.member_names)
        key = closed.family_keys[int(self._frame["family"][0])]
        # A ratio or a quantile is compared with that of the other instances, which also works for a new one. Any other
        # value is compared with the instance's own past.
        self._should_remove_instances = (
            key.source == COUNTER_ROLLUP and name != key.format_name(RATE) and not self._frame["is_gauge"][0]
        )
        member_labels = [parse_series_name(closed.member_names[row])[1] for row in self._entries["row"].tolist()]
        entry_names = _format_instance_names(plan, member_labels, is_rollup=key.source < 0)
        is_active = (self._entries["value"] != 0) | (
            (self._entries["baseline"] != 0) & ~np.bool_(self._should_remove_instances)
        )
        active_names = {name for name, active in zip(entry_names, is_active.tolist(), strict=True) if active and name}
        self.instance_names = [] if key.source == MERGED_COUNTERS else sorted(active_names)
        index_by_name = {name: index for index, name in enumerate(self.instance_names)}
        # The entries of no instance get an index of their own.
        self._instance_indices = np.array([index_by_name.get(name, len(index_by_name)) for name in entry_names])

    def find_explaining_members(self, value: float, expected: float) -> list[str]:
        """Return the fewest instances that explain the distance from `expected` to `value`, the most deviant first."""
        instance_count = len(self.instance_names)
        if instance_count <= 1 or value == expected:
            return self.instance_names if instance_count == 1 else []
        changes = np.abs(self._entries["value"] - self._entries["baseline"])
        instance_changes = np.bincount(self._instance_indices, changes)[:instance_count]
        candidates = np.argsort(-instance_changes, kind="stable")[:_MAX_CANDIDATES]
        own_values = self._evaluate_variants([self._instance_indices != index for index in candidates])
        ranking = candidates[np.argsort(own_values if value < expected else -own_values, kind="stable")]
        # If it takes over half of the instances, the cause is not in them.
        named_counts = range(1, min(MAX_NAMED_MEMBERS, instance_count // 2) + 1)
        values = self._evaluate_variants([np.isin(self._instance_indices, ranking[:count]) for count in named_counts])
        for count, remaining_value in zip(named_counts, values.tolist(), strict=True):
            if (value - remaining_value) / (value - expected) >= _MIN_EXPLAINED_SHARE:
                return [self.instance_names[index] for index in ranking[:count].tolist()]
        return []

    def _evaluate_variants(self, neutralized_masks: Sequence[NDArray[np.bool_]]) -> NDArray[np.float64]:
        """Return, for each mask, the value of the series without the deviations of the marked entries, or NaN."""
        variant_count = len(neutralized_masks)
        is_neutralized = np.concatenate(neutralized_masks)
        entries = np.tile(self._entries, variant_count)
        entries["frame"] = np.repeat(np.arange(variant_count), len(self._entries))
        entries["value"][is_neutralized] = entries["baseline"][is_neutralized]
        if self._should_remove_instances:
            entries = entries[~is_neutralized]
        variants = self._closed._replace(frames=np.tile(self._frame, variant_count), entries=entries)
        batch = evaluate_frames(self._plan, variants, self._label_sets)
        is_match = np.array([series.name == self._name for series in batch.points.series], np.bool_)[batch.points.index]
        values = np.full(variant_count, np.nan)
        values[batch.frame_indices[is_match]] = batch.points.values[is_match]
        return values


def _format_instance_names(plan: DerivePlan, member_labels: Sequence[dict[str, str]], is_rollup: bool) -> list[str]:
    """Return a name such as {pod="a"} for the instance of each member, with only the labels that tell them apart."""
    label_sets = [plan.get_instance_labels(labels) for labels in member_labels]
    if not is_rollup and not any(label_sets):
        label_sets = [{name: labels[name] for name in labels.keys() - BUCKET_LABELS} for labels in member_labels]
    common_items = set.intersection(*(set(labels.items()) for labels in label_sets))
    return [format_series_name("", dict(labels.items() - common_items) or labels) for labels in label_sets]


def _format_summary_suffix(members: Sequence[str], instance_count: int) -> str:
    if instance_count <= 1:
        return ""
    if not members:
        return f"; spread over its {instance_count:,} members"
    return f"; mostly from {len(members)} of {instance_count:,} members: {', '.join(members)}"
