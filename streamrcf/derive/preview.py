"""What a sample of input points would yield, for `streamrcf check`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from streamrcf.derive.deriver import Deriver
from streamrcf.derive.plan import DerivePlan, FamilyKey
from streamrcf.points import Points


class SourcePreview(NamedTuple):
    """What one [[derive]] rule, or all automatic roll-ups, yield."""

    member_count: int
    # The series that have a value, each with its latest one.
    values_by_name: dict[str, float]
    # The families of which the sample is too short for a value, as metric names with labels.
    waiting_families: list[str]


def preview_derived_series(plan: DerivePlan, batches: Sequence[Points]) -> dict[str | None, SourcePreview]:
    """Return a preview for each rule's name, and for None, which stands for the automatic series."""
    points = Points.concatenate(batches)
    rule_names = {index: rule.name for index, rule in enumerate(plan.compiled_rules)}
    members_by_family: defaultdict[FamilyKey, set[str]] = defaultdict(set)
    for series in points.series:
        for membership in plan.classify_series(series).memberships:
            members_by_family[membership.family].add(series.name)

    values_by_family: defaultdict[FamilyKey, dict[str, float]] = defaultdict(dict)
    if members_by_family:
        batch = Deriver(plan).process_points(points, is_last=True)
        family_indices = batch.closed.frames["family"][batch.frame_indices].tolist()
        for family_index, index, value in zip(family_indices, batch.points.index, batch.points.values, strict=True):
            values_by_family[batch.closed.family_keys[family_index]][batch.points.series[index].name] = float(value)

    previews = {}
    for source_name in None, *rule_names.values():
        keys = sorted(key for key in members_by_family if rule_names.get(key.source) == source_name)
        previews[source_name] = SourcePreview(
            len(set().union(*(members_by_family[key] for key in keys))),
            {name: value for key in keys for name, value in values_by_family[key].items()},
            [key.partition_key for key in keys if not values_by_family[key]],
        )
    return previews
