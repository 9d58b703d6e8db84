"""Evaluation of [[derive]] expressions over many frames at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.config.promql import Aggregation, Arithmetic, Expression, HistogramQuantile, LabelFilter, Selector
from streamrcf.derive.plan import (
    LOWER_BOUND_LABEL,
    UPPER_BOUND_LABEL,
    CompiledRule,
    get_label_filter,
    parse_number_label,
)
from streamrcf.derive.quantiles import Buckets, compute_quantiles
from streamrcf.series_names import format_series_name, parse_series_name
from streamrcf.time_units import SECOND_MS

_ARITHMETIC_FUNCTIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.fmod, "^": np.power}
# The key of an element has its frame above this many bits of its label set.
_LABEL_SET_BITS = 32


class Vector(NamedTuple):
    """The instant vectors of many frames. The order of the elements does not depend on the ids of their label sets."""

    frame_indices: NDArray[np.int64]
    label_set_ids: NDArray[np.int64]
    values: NDArray[np.float64]

    def take(self, rows: NDArray[np.integer]) -> "Vector":
        return Vector(self.frame_indices[rows], self.label_set_ids[rows], self.values[rows])

    def compute_keys(self) -> NDArray[np.int64]:
        return self.frame_indices << _LABEL_SET_BITS | self.label_set_ids


class LabelSets:
    """Assigns ids to the label sets of the members `member_names` and of the results, and caches what follows."""

    def __init__(self, member_names: Sequence[str]) -> None:
        self.member_names = member_names
        self._label_sets: list[dict[str, str]] = []
        self._suffixes: list[str] = []
        self._ids_by_suffix: dict[str, int] = {}
        self._ids_by_row: dict[int, int] = {}
        self._ids_by_filter: dict[LabelFilter, dict[int, int]] = {}

    def get_suffix(self, label_set_id: int) -> str:
        """Return a label set as the end of a series name."""
        return self._suffixes[label_set_id]

    def get_member_ids(self, rows: NDArray[np.integer]) -> NDArray[np.int64]:
        """Return the label set of each of the members at `rows`."""
        row_list = rows.tolist()
        for row in set(row_list).difference(self._ids_by_row):
            self._ids_by_row[row] = self._get_or_add_id(parse_series_name(self.member_names[row])[1])
        return np.fromiter(map(self._ids_by_row.__getitem__, row_list), np.int64, len(rows))

    def filter_labels(self, vector: Vector, label_filter: LabelFilter) -> Vector:
        """Return `vector` with only the labels that `label_filter` keeps."""
        new_ids = self._ids_by_filter.setdefault(label_filter, {})
        old_ids = vector.label_set_ids.tolist()
        for old_id in set(old_ids).difference(new_ids):
            labels = self._label_sets[old_id]
            new_ids[old_id] = self._get_or_add_id({name: labels[name] for name in filter(label_filter.is_kept, labels)})
        return vector._replace(label_set_ids=np.fromiter(map(new_ids.__getitem__, old_ids), np.int64, len(old_ids)))

    def parse_numbers(self, label_set_ids: NDArray[np.int64], label: str) -> NDArray[np.float64]:
        """Return the value of `label` in each label set, or NaN if it is not a number."""
        distinct_ids, indices = np.unique(label_set_ids, return_inverse=True)
        return np.array(
            [parse_number_label(self._label_sets[label_set_id], label) for label_set_id in distinct_ids.tolist()]
        )[indices]

    def _get_or_add_id(self, labels: dict[str, str]) -> int:
        suffix = format_series_name("", labels)
        label_set_id = self._ids_by_suffix.setdefault(suffix, len(self._suffixes))
        if label_set_id == len(self._suffixes):
            self._suffixes.append(suffix)
            self._label_sets.append(labels)
        return label_set_id


class ExpressionEvaluator:
    """Evaluates `rule` on `entries`, which belong to frames of its families."""

    def __init__(self, rule: CompiledRule, label_sets: LabelSets, entries: NDArray[np.void]) -> None:
        self._rule = rule
        self._label_sets = label_sets
        self._entries = entries

    def compute_result(self) -> Vector:
        """Return the result, in which no frame has a label set twice."""
        with np.errstate(all="ignore"):
            return _remove_ambiguous_elements(self._evaluate_vector(self._rule.expression))

    def _evaluate_node(self, node: Expression) -> Vector | float:
        match node:
            case Selector():
                return self._evaluate_selector(node)
            case Aggregation():
                return self._evaluate_aggregation(node)
            case Arithmetic():
                return self._evaluate_arithmetic(node)
            case HistogramQuantile():
                return self._evaluate_quantile(node)
        return node

    def _evaluate_vector(self, node: Expression) -> Vector:
        vector = self._evaluate_node(node)
        assert isinstance(vector, Vector), "the parser checks the types of operands"
        return vector

    def _evaluate_selector(self, node: Selector) -> Vector:
        entries = self._entries
        rows = np.flatnonzero(entries["selector"] == self._rule.selectors.index(node))
        factor = node.range_ms / SECOND_MS if node.function == "increase" else 1.0
        label_set_ids = self._label_sets.get_member_ids(entries["row"][rows])
        return Vector(entries["frame"][rows].astype(np.int64), label_set_ids, entries["value"][rows] * factor)

    def _evaluate_aggregation(self, node: Aggregation) -> Vector:
        operand = self._evaluate_vector(node.operand)
        groups, group_indices = _group_elements(self._label_sets.filter_labels(operand, get_label_filter(node)))
        if node.operator in ("min", "max"):
            (np.fmin if node.operator == "min" else np.fmax).at(groups.values, group_indices, operand.values)
            return groups
        counts = np.bincount(group_indices).astype(np.float64)
        sums = np.bincount(group_indices, operand.values).astype(np.float64)
        return groups._replace(values={"count": counts, "sum": sums, "avg": sums / counts}[node.operator])

    def _evaluate_arithmetic(self, node: Arithmetic) -> Vector | float:
        function = _ARITHMETIC_FUNCTIONS[node.operator]
        left = self._evaluate_node(node.left)
        right = self._evaluate_node(node.right)
        if not isinstance(left, Vector):
            if not isinstance(right, Vector):
                return float(function(left, right))
            return right._replace(values=function(left, right.values))
        if not isinstance(right, Vector):
            return left._replace(values=function(left.values, right))
        left = _remove_ambiguous_elements(self._label_sets.filter_labels(left, get_label_filter(node)))
        right = _remove_ambiguous_elements(self._label_sets.filter_labels(right, get_label_filter(node)))
        _, left_rows, right_rows = np.intersect1d(left.compute_keys(), right.compute_keys(), return_indices=True)
        order = left_rows.argsort()
        matched = left.take(left_rows[order])
        return matched._replace(values=function(matched.values, right.values[right_rows[order]]))

    def _evaluate_quantile(self, node: HistogramQuantile) -> Vector:
        operand = self._evaluate_vector(node.operand)
        upper_bounds = self._label_sets.parse_numbers(operand.label_set_ids, UPPER_BOUND_LABEL)
        rows = np.flatnonzero(~np.isnan(upper_bounds))
        operand = operand.take(rows)
        lower_bounds = self._label_sets.parse_numbers(operand.label_set_ids, LOWER_BOUND_LABEL)
        groups, group_indices = _group_elements(self._label_sets.filter_labels(operand, get_label_filter(node)))
        buckets = Buckets(group_indices, lower_bounds, upper_bounds[rows], operand.values)
        return groups._replace(values=compute_quantiles(buckets, np.full((len(groups.values), 1), node.quantile))[:, 0])


def _group_elements(vector: Vector) -> tuple[Vector, NDArray[np.intp]]:
    """Return the first element with each frame and label set, and for each element the index of that first one."""
    _, first_rows, key_ranks = np.unique(vector.compute_keys(), return_index=True, return_inverse=True)
    order = first_rows.argsort()
    return vector.take(first_rows[order]), order.argsort()[key_ranks]


def _remove_ambiguous_elements(vector: Vector) -> Vector:
    """Return `vector` without the elements that share their frame and label set, for which Prometheus has an error."""
    groups, group_indices = _group_elements(vector)
    return groups.take(np.flatnonzero(np.bincount(group_indices) == 1))
