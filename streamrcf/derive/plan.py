"""Decides from the settings which series are scored, and which families each one feeds."""

import fnmatch
import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from streamrcf.config.detector import Rule
from streamrcf.config.promql import (
    METRIC_NAME_LABEL,
    Aggregation,
    Arithmetic,
    Expression,
    HistogramQuantile,
    LabelFilter,
    Selector,
    list_nodes,
    list_selectors,
    parse_expression,
)
from streamrcf.config.settings import Settings
from streamrcf.derive import structs
from streamrcf.derive.status_labels import find_request_status
from streamrcf.detect.rules import RuleSet
from streamrcf.points import MetricKind, Points, Series
from streamrcf.series_names import MEMBER_LABEL, format_series_name, parse_series_name
from streamrcf.time_units import to_milliseconds

# The values of `FamilyKey.source` other than the index of a [[derive]] rule. They are stored.
COUNTER_ROLLUP = -1
GAUGE_ROLLUP = -2
# The sum of counters that differ only in labels that `input.drop_labels` removes. It keeps their name.
MERGED_COUNTERS = -3

RATE, ERROR_RATIO, MEAN, P99, MAX = SIGNAL_SUFFIXES = (":rate", ":error_ratio", ":mean", ":p99", ":max")
UPPER_BOUND_LABEL = "le"
LOWER_BOUND_LABEL = "gt"
BUCKET_LABELS = frozenset({UPPER_BOUND_LABEL, LOWER_BOUND_LABEL})
WITHOUT_BUCKET_LABELS = LabelFilter(BUCKET_LABELS, is_exclusion=True)
TAIL_QUANTILE = 0.99
_QUANTILE_LABEL = "quantile"
_ROLES_BY_SUFFIX = {"total": structs.TOTAL, "count": structs.COUNT, "sum": structs.SUM, "bucket": structs.BUCKET}
_BUCKET_ROLES = (structs.BUCKET, structs.LAST_BUCKET, structs.SPARSE_BUCKET)
# Without a job or a service, this label is all that names the source of a series. It can be a host that stays.
_ADDRESS_LABEL = "instance"
_SERVICE_LABELS = frozenset({"job", "service"})
# Beside the name of a pod, these describe the pod and change with it.
_POD_NAME_LABELS = frozenset({"pod", "pod_name", "kubernetes_pod_name", "k8s.pod.name", "k8s_pod_name"})
_POD_DETAIL_LABELS = frozenset(
    {"instance", "node", "host", "host.name", "host_name", "k8s.node.name", "k8s_node_name", "uid", "id", "image"}
)
# More than the label names of a large fleet, and than the series that alert at one time.
_CACHE_SIZE = 1 << 14
_FINGERPRINT_BYTES = 8


class FamilyKey(NamedTuple):
    """Identifies a family. The field order is stored."""

    source: int
    metric: str
    # The labels that all members share, as in {service="a"}.
    label_suffix: str

    @property
    def partition_key(self) -> str:
        """The text whose hash selects the partition of the family's members and of its derived series."""
        return self.metric + self.label_suffix

    @property
    def monitored_name(self) -> str:
        """The derived series that has the silence alert of the family."""
        return self.format_name({COUNTER_ROLLUP: RATE, GAUGE_ROLLUP: MEAN}.get(self.source, ""))

    def format_name(self, signal_suffix: str) -> str:
        return self.metric + signal_suffix + self.label_suffix


class Membership(NamedTuple):
    """The part of a series in one family. The other fields are those of `structs.Member`."""

    family: FamilyKey
    role: int
    flags: int
    lower_bound: float = math.nan
    upper_bound: float = math.nan
    selector: int = 0
    history_length: int = 0


class SeriesRole(NamedTuple):
    is_scored: bool
    memberships: tuple[Membership, ...] = ()


class CompiledRule:
    """A [[derive]] rule. Members belong to one family if they agree in the labels that every operation keeps."""

    def __init__(self, name: str, expression_text: str) -> None:
        self.name = name
        self.expression: Expression = parse_expression(expression_text)
        self.selectors = list_selectors(self.expression)
        self._label_filters = [
            get_label_filter(node)
            for node in list_nodes(self.expression)
            if isinstance(node, Aggregation | Arithmetic | HistogramQuantile)
        ]

    def format_family_labels(self, labels: Mapping[str, str]) -> str:
        """Return the label suffix of the family of a member, or of a result, that has `labels`."""
        kept_names = [
            name for name in labels if all(label_filter.is_kept(name) for label_filter in self._label_filters)
        ]
        return format_series_name("", {name: labels[name] for name in kept_names})


def get_label_filter(node: Aggregation | Arithmetic | HistogramQuantile) -> LabelFilter:
    """Return the filter that gives the labels of the result of `node`."""
    if isinstance(node, HistogramQuantile):
        return WITHOUT_BUCKET_LABELS
    label_filter = node.grouping if isinstance(node, Aggregation) else node.matching
    # The two bounds of a sparse bucket stay together, and no expression needs to name a dropped label.
    implied_labels = {LOWER_BOUND_LABEL} if UPPER_BOUND_LABEL in label_filter.labels else set()
    if isinstance(node, Aggregation) and label_filter.is_exclusion:
        implied_labels.add(MEMBER_LABEL)
    return LabelFilter(label_filter.labels | implied_labels, label_filter.is_exclusion)


class DerivePlan:
    """What `settings` derive. It has no state other than caches."""

    def __init__(self, settings: Settings) -> None:
        rollup = settings.rollup
        self.settings = rollup
        self.interval_ms = to_milliseconds(rollup.interval)
        self.grace_ms = to_milliseconds(rollup.grace)
        self.compiled_rules = [CompiledRule(rule.name, rule.expr) for rule in settings.derive]
        # The [[rules]] for a detector that also scores derived series.
        self.rules = (*settings.rules, *self._build_exemptions(settings))
        self._rule_set = RuleSet(settings.detector, settings.rules)
        self._rules_by_name = {rule.name: rule for rule in self.compiled_rules}
        patterns = "|".join(map(fnmatch.translate, rollup.instance_labels)) or "(?!)"
        self._match_instance_label = re.compile(patterns).match
        self._get_instance_label_names = lru_cache(_CACHE_SIZE)(self._find_instance_label_names)
        self.is_member = lru_cache(_CACHE_SIZE)(self._is_member)
        kinds = [
            settings.detector.kind,
            *((rule.match, rule.kind) for rule in settings.rules if "kind" in rule.model_fields_set),
        ]
        identity = (
            rollup.model_dump(exclude={"grace", "max_members"}),
            [dict(rule) for rule in settings.derive],
            kinds,
        )
        # State that was stored under another fingerprint has other families or roles.
        self.fingerprint = blake2b(repr(identity).encode(), digest_size=_FINGERPRINT_BYTES).hexdigest()

    def classify_series(self, series: Series) -> SeriesRole:
        """Return whether the input series `series` is scored, and its memberships."""
        if series.columns:
            return SeriesRole(is_scored=True)
        metric, labels = parse_series_name(series.name)
        flags = structs.IS_DELTA if series.kind == MetricKind.DELTA else 0
        memberships = list(self._find_rule_memberships(metric, labels, flags))
        # A dropped label does not make a roll-up, since the merged series already is one.
        is_merged = labels.pop(MEMBER_LABEL, None) is not None
        resolved = self._rule_set.resolve_settings(format_series_name(metric, labels) if is_merged else series.name)
        rollup = self._find_rollup_membership(series.kind, resolved.settings.kind, metric, labels, flags)
        is_bucket = rollup is not None and rollup.role in _BUCKET_ROLES
        is_scored = not is_bucket and (self.settings.score_members or not (rollup or memberships))
        if is_merged and is_scored:
            key = FamilyKey(MERGED_COUNTERS, metric, format_series_name("", labels))
            memberships.append(Membership(key, structs.TOTAL, flags | structs.IS_MONITORED))
        if rollup:
            has_silence_alert = is_scored and not self.is_replaceable(labels)
            monitored_flag = 0 if has_silence_alert or is_bucket else structs.IS_MONITORED
            memberships.append(rollup._replace(flags=rollup.flags | monitored_flag))
        if is_merged or not is_scored:
            return SeriesRole(False, tuple(memberships))
        return SeriesRole(
            True, tuple(membership._replace(flags=membership.flags | structs.IS_SCORED) for membership in memberships)
        )

    def select_scored_points(self, points: Points) -> Points:
        """Return those of the input `points` that are scored."""
        is_scored = np.array([self.classify_series(series).is_scored for series in points.series], np.bool_)
        return points if is_scored.all() else points.take(np.flatnonzero(is_scored[points.index]))

    def is_derived(self, name: str) -> bool:
        """Return True if `name` has the form of a roll-up, or of a result of a [[derive]] rule."""
        metric = name.partition("{")[0]
        return metric.endswith(SIGNAL_SUFFIXES) or metric in self._rules_by_name

    def get_partition_key(self, name: str) -> str:
        """Return the text whose hash selects the partition of the derived series `name`."""
        metric, labels = parse_series_name(name)
        if rule := self._rules_by_name.get(metric):
            return metric + rule.format_family_labels(labels)
        return format_series_name(metric.rpartition(":")[0], labels) if metric.endswith(SIGNAL_SUFFIXES) else name

    def get_instance_labels(self, labels: Mapping[str, str]) -> dict[str, str]:
        """Return those of `labels` that change when an instance of a service is replaced."""
        return {name: labels[name] for name in self._get_instance_label_names(tuple(labels))}

    def is_replaceable(self, labels: Mapping[str, str]) -> bool:
        """Return True if a series with `labels` ends with each deploy, so that its silence means nothing."""
        return self.settings.enabled and self._get_instance_label_names(tuple(labels)) not in ((), (_ADDRESS_LABEL,))

    def _find_instance_label_names(self, label_names: tuple[str, ...]) -> tuple[str, ...]:
        names = set(filter(self._match_instance_label, label_names))
        if _SERVICE_LABELS.isdisjoint(label_names):
            names.discard(_ADDRESS_LABEL)
        if not _POD_NAME_LABELS.isdisjoint(names):
            names |= _POD_DETAIL_LABELS
        return tuple(name for name in label_names if name in names)

    def _is_member(self, name: str) -> bool:
        return bool(self.classify_series(Series(name)).memberships)

    def _build_exemptions(self, settings: Settings) -> list[Rule]:
        """Return rules that keep a `kind` or `aggregate` that is meant for members from applying to derived series."""
        if all(
            section.kind != "counter" and section.aggregate == "none"
            for section in (settings.detector, *settings.rules)
        ):
            return []
        globs = [f"*{suffix}" for suffix in SIGNAL_SUFFIXES] + [rule.name for rule in settings.derive]
        return [Rule(match=glob, kind="auto", aggregate="none") for glob in globs]

    def _find_rule_memberships(self, metric: str, labels: Mapping[str, str], flags: int) -> Iterator[Membership]:
        flags |= structs.IS_SELECTED | structs.IS_MONITORED
        for rule_index, rule in enumerate(self.compiled_rules):
            for selector_index, selector in enumerate(rule.selectors):
                if _is_selected(selector, metric, labels):
                    key = FamilyKey(rule_index, rule.name, rule.format_family_labels(labels))
                    role = structs.TOTAL if selector.function else structs.GAUGE
                    history_length = max(round(selector.range_ms / self.interval_ms), 1) if selector.function else 0
                    yield Membership(key, role, flags, selector=selector_index, history_length=history_length)

    def _find_rollup_membership(
        self, declared_kind: MetricKind, configured_kind: str, metric: str, labels: Mapping[str, str], flags: int
    ) -> Membership | None:
        if not self.settings.enabled or not metric:
            return None
        base_metric, role, lower_bound, upper_bound = _find_role(declared_kind, configured_kind, metric, labels)
        dropped_names = set(self._get_instance_label_names(tuple(labels)))
        flags |= structs.HAS_INSTANCE if dropped_names else 0
        if role != structs.GAUGE and (status := find_request_status(labels)):
            dropped_names |= status.label_names
            flags |= structs.HAS_STATUS | (structs.IS_ERROR if status.is_error else 0)
        if role in (structs.GAUGE, structs.TOTAL) and not dropped_names:
            return None
        if role in _BUCKET_ROLES:
            dropped_names |= BUCKET_LABELS
        elif role == structs.QUANTILE:
            dropped_names.add(_QUANTILE_LABEL)
        label_suffix = _format_label_suffix(tuple([item for item in labels.items() if item[0] not in dropped_names]))
        key = FamilyKey(GAUGE_ROLLUP if role == structs.GAUGE else COUNTER_ROLLUP, base_metric, label_suffix)
        return Membership(key, role, flags, lower_bound, upper_bound)


@lru_cache(_CACHE_SIZE)
def _format_label_suffix(label_items: tuple[tuple[str, str], ...]) -> str:
    return format_series_name("", dict(label_items))


def parse_number_label(labels: Mapping[str, str], name: str) -> float:
    """Return the value of the label `name` as a number, or NaN if it is absent or not a number."""
    try:
        return float(labels.get(name, math.nan))
    except ValueError:
        return math.nan


def _find_role(
    declared_kind: MetricKind, configured_kind: str, metric: str, labels: Mapping[str, str]
) -> tuple[str, int, float, float]:
    """Return the metric name of a series' family, the series' role in it, and its bounds if it is a bucket."""
    base_metric, _, suffix = metric.rpartition("_")
    role = _ROLES_BY_SUFFIX.get(suffix) if base_metric and configured_kind != "gauge" else None
    upper_bound = parse_number_label(labels, UPPER_BOUND_LABEL)
    if role == structs.BUCKET and not math.isnan(upper_bound):
        lower_bound = parse_number_label(labels, LOWER_BOUND_LABEL)
        cumulative_role = structs.LAST_BUCKET if upper_bound == math.inf else structs.BUCKET
        return (
            base_metric,
            cumulative_role if math.isnan(lower_bound) else structs.SPARSE_BUCKET,
            lower_bound,
            upper_bound,
        )
    if role is not None and role != structs.BUCKET:
        return base_metric, role, math.nan, math.nan
    if configured_kind == "counter" or (configured_kind == "auto" and declared_kind != MetricKind.GAUGE):
        return metric, structs.TOTAL, math.nan, math.nan
    is_tail = parse_number_label(labels, _QUANTILE_LABEL) == TAIL_QUANTILE
    return metric, structs.QUANTILE if is_tail else structs.GAUGE, math.nan, math.nan


def _is_selected(selector: Selector, metric: str, labels: Mapping[str, str]) -> bool:
    for matcher in selector.matchers:
        value = metric if matcher.label == METRIC_NAME_LABEL else labels.get(matcher.label, "")
        if bool(matcher.pattern.fullmatch(value)) == matcher.is_negated:
            return False
    return True
