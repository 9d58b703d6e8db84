"""Joins the signals of the pool into clusters, each of which is one possible outage.

1. The signals of one entity belong together.
2. Entities that share a label which explains them, such as their host or rack, form a component.
3. Components with a common symptom form a cluster: that is a cascade, or a cause that no label names. The exception
   is a pair in which neither looks like a consequence of the other, since two can be a coincidence.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter

from streamrcf.grouping.census import Census
from streamrcf.grouping.identity import identify_series
from streamrcf.grouping.signals import compute_change, is_fresh
from streamrcf.grouping.state import Footprint, Signal
from streamrcf.page_records import PageTrigger

# From this many components on, a common symptom is no coincidence.
MIN_COMMON_CAUSE_COUNT = 3
# A signal or component with less than this share of the largest weight is noise beside it, and relates nothing.
MIN_SIGNIFICANT_SHARE = 0.2
# A consequence has at most this share of the relative change of its cause, or the second if it also began later.
MAX_CONSEQUENCE_SHARE = 0.5
MAX_LATER_CONSEQUENCE_SHARE = 0.8
# This many metrics of an entity count fully. A host has hundreds, whose noise would otherwise add up.
FULL_METRIC_COUNT = 5
# The most that context adds to the score of an entity, as a share of it.
MAX_CONTEXT_SHARE = 0.25
# Bounds each collection of a footprint.
MAX_FOOTPRINT_SIZE = 1000
# By descending priority.
_TRIGGERS: tuple[PageTrigger, ...] = ("grave", "rule", "small_fleet")


@dataclass
class Cluster:
    signals: dict[int, Signal]
    entity_scores: list[float]
    footprint: Footprint
    score: float
    # Set if one of its signals pages whatever the score.
    trigger: PageTrigger | None

    def absorb_clusters(self, others: Iterable["Cluster"]) -> None:
        for other in others:
            self.signals |= other.signals
            self.entity_scores += other.entity_scores
            self.trigger = _select_trigger((self.trigger, other.trigger))
            merge_footprint(self.footprint, other.footprint)
        self.score = pool_scores(self.entity_scores)


def build_clusters(
    signals: Mapping[int, Signal], census: Census, group_by: tuple[str, ...], elapsed_ms: int
) -> list[Cluster]:
    """Return the clusters of `signals`, the highest score first. A silence is left out unless it pages."""
    signals_by_entity: dict[str, dict[int, Signal]] = defaultdict(dict)
    for key, signal in signals.items():
        if signal.trigger or not signal.is_silence:
            signals_by_entity[signal.entity][key] = signal
    entities = [_build_entity(entity, members, group_by, elapsed_ms) for entity, members in signals_by_entity.items()]
    entities = _sort_clusters([entity for entity in entities if entity.score or entity.trigger])
    if len(entities) <= 1:
        return entities
    return _sort_clusters(_join_by_symptom(_sort_clusters(_join_by_location(entities, census))))


def pool_scores(scores: Iterable[float], full_count: int = 1) -> float:
    """Return a sum of `scores` that beyond the largest `full_count` grows like noise, with the root of their count."""
    ranked_scores = enumerate(sorted(scores, reverse=True), start=1)
    return sum(score * math.sqrt(min(full_count / rank, 1.0)) for rank, score in ranked_scores)


def is_consequence(footprint: Footprint, cause: Footprint) -> bool:
    """Return True if `footprint` is so much weaker than `cause` that it looks like an effect of it."""
    is_later = footprint.onset_elapsed_ms > cause.onset_elapsed_ms
    return footprint.change < (MAX_LATER_CONSEQUENCE_SHARE if is_later else MAX_CONSEQUENCE_SHARE) * cause.change


def has_common_location(first: Footprint, second: Footprint, census: Census) -> bool:
    """Return True if the footprints share an entity, or a label that explains both."""
    if not first.entities.keys().isdisjoint(second.entities):
        return True
    second_counts = second.entity_counts_by_location
    return any(
        location in second_counts
        and (census.is_common_cause(location, count + second_counts[location]) or _is_named_by(location, first, second))
        for location, count in first.entity_counts_by_location.items()
    )


def merge_footprint(footprint: Footprint, other: Footprint) -> None:
    """Extend `footprint` by `other`, as far as MAX_FOOTPRINT_SIZE allows."""
    footprint.onset_elapsed_ms = min(footprint.onset_elapsed_ms, other.onset_elapsed_ms)
    footprint.change = max(footprint.change, other.change)
    if not other.entities.keys() <= footprint.entities.keys():
        footprint.component_count += other.component_count
        counts = footprint.entity_counts_by_location
        for location, count in other.entity_counts_by_location.items():
            if location in counts or len(counts) < MAX_FOOTPRINT_SIZE:
                counts[location] = counts.get(location, 0) + count
    for names, other_names in ((footprint.entities, other.entities), (footprint.symptoms, other.symptoms)):
        new_names = [name for name in other_names if name not in names]
        names |= dict.fromkeys(new_names[: MAX_FOOTPRINT_SIZE - len(names)])


def _build_entity(entity: str, signals: dict[int, Signal], group_by: tuple[str, ...], elapsed_ms: int) -> Cluster:
    """Return the cluster of the `signals` of one entity. The series of one metric are pooled, since they move alike."""
    fresh_signals = [signal for signal in signals.values() if signal.trigger or is_fresh(signal, elapsed_ms)]
    min_weight = MIN_SIGNIFICANT_SHARE * max((signal.weight for signal in fresh_signals), default=0.0)
    footprint = Footprint(elapsed_ms, 0.0, 1, {entity: None}, {}, {})
    weights_by_metric: dict[str, list[float]] = defaultdict(list)
    context_weights: list[float] = []
    locations: tuple[str, ...] | None = None
    for signal in fresh_signals:
        identity = identify_series(signal.series, group_by)
        (context_weights if signal.is_context else weights_by_metric[identity.metric]).append(signal.weight)
        if signal.trigger or signal.weight >= min_weight:
            footprint.onset_elapsed_ms = min(footprint.onset_elapsed_ms, signal.onset_elapsed_ms)
            footprint.change = max(footprint.change, compute_change(signal))
            if len(footprint.symptoms) < MAX_FOOTPRINT_SIZE:
                footprint.symptoms[_get_symptom(signal, identity.metric)] = None
            if locations != identity.locations:
                locations = tuple(each for each in identity.locations if locations is None or each in locations)
    footprint.entity_counts_by_location = dict.fromkeys(locations or (), 1)
    score = pool_scores(map(pool_scores, weights_by_metric.values()), FULL_METRIC_COUNT)
    # Pods only confirm what the derived series show. Alone, they change at each scale-up and deploy.
    score += min(pool_scores(context_weights), MAX_CONTEXT_SHARE * score)
    return Cluster(signals, [score], footprint, score, _select_trigger([signal.trigger for signal in fresh_signals]))


def _get_symptom(signal: Signal, metric: str) -> str:
    if signal.is_silence:
        return "silence"
    return f"{'+' if signal.value > signal.expected else '-'}{metric}"


def _join_by_location(entities: list[Cluster], census: Census) -> list[Cluster]:
    """Return the components of `entities`, which are sorted. Each strongest one absorbs those that share a cause."""
    indices_by_location = defaultdict(list)
    for index, entity in enumerate(entities):
        for location in entity.footprint.entity_counts_by_location:
            indices_by_location[location].append(index)
    remaining = dict(enumerate(entities))
    components = []
    for index, leader in enumerate(entities):
        if remaining.pop(index, None) is None:
            continue
        followers = []
        for location in leader.footprint.entity_counts_by_location:
            indices = [
                each for each in indices_by_location.pop(location, ()) if _is_significant(entities[each], leader)
            ]
            footprints = (entities[each].footprint for each in indices)
            if census.is_common_cause(location, len(indices)) or _is_named_by(location, *footprints):
                followers += [remaining.pop(each) for each in indices if each in remaining]
        if followers:
            leader.absorb_clusters(followers)
            leader.footprint.component_count = 1
        components.append(leader)
    return components


def _join_by_symptom(components: list[Cluster]) -> list[Cluster]:
    """Return the clusters of `components`, which are sorted. Each strongest one absorbs those with a symptom of its."""
    # The weakest component is first in each list, so that the significant ones are removed from its end.
    indices_by_symptom = defaultdict(list)
    for index in reversed(range(len(components))):
        for symptom in components[index].footprint.symptoms:
            indices_by_symptom[symptom].append(index)
    remaining = dict(enumerate(components))
    clusters = []
    for index, leader in enumerate(components):
        if remaining.pop(index, None) is None:
            continue
        related_indices = set()
        for symptom in leader.footprint.symptoms:
            indices = indices_by_symptom[symptom]
            while indices and _is_significant(components[indices[-1]], leader):
                related_indices.add(indices.pop())
        follower_indices = sorted(each for each in related_indices if each in remaining)
        footprints = [components[each].footprint for each in follower_indices]
        if len(footprints) + 1 >= MIN_COMMON_CAUSE_COUNT or any(
            is_consequence(each, leader.footprint) or is_consequence(leader.footprint, each) for each in footprints
        ):
            leader.absorb_clusters([remaining.pop(each) for each in follower_indices])
        clusters.append(leader)
    return clusters


def _is_named_by(location: str, *footprints: Footprint) -> bool:
    """Return True if the label `location` names an entity of `footprints`, as a host's `job` names derived series."""
    name = location.partition("=")[2]
    return any(name in footprint.entities for footprint in footprints)


def _is_significant(cluster: Cluster, leader: Cluster) -> bool:
    return cluster.trigger is not None or cluster.score >= MIN_SIGNIFICANT_SHARE * leader.score > 0


def _select_trigger(triggers: Iterable[PageTrigger | None]) -> PageTrigger | None:
    present = set(triggers)
    return next((trigger for trigger in _TRIGGERS if trigger in present), None)


def _sort_clusters(clusters: list[Cluster]) -> list[Cluster]:
    """Return `clusters` with those that have a trigger first, and then by descending score."""
    clusters = sorted(clusters, key=attrgetter("score"), reverse=True)
    return sorted(clusters, key=lambda cluster: cluster.trigger is None)
