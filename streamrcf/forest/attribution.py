"""Attribution of a depth score to the dimensions and directions in which the query lies outside the boxes."""

import numpy as np

from streamrcf.forest.anomaly_scores import compute_duplicate_inverse_depth, compute_tree_weight
from streamrcf.forest.bounding_box import compute_distance, get_subtree_box
from streamrcf.forest.memory_layout import ForestView, get_query
from streamrcf.forest.traversal import Traversal, compute_isolation_probabilities, get_step
from streamrcf.jit.decorators import jit_helper
from streamrcf.jit.record_types import Float64Array

# The last axis of an attribution: the query is below a box, or above it.
DIRECTION_COUNT = 2
_BELOW, _ABOVE = range(DIRECTION_COUNT)
# A remainder below this fraction of the score is a rounding error.
_ROUNDING_TOLERANCE = 1e-9


@jit_helper
def compute_attribution(forest: ForestView, traversal: Traversal, attribution: Float64Array) -> None:
    """Write the parts of the depth score to `attribution[axis, direction]`.

    Where a tree holds the query itself, the box is that of its leaf's sibling. A tree of one leaf contributes nothing.
    """
    compute_isolation_probabilities(forest, forest.box_offsets, forest.tree_count)
    for axis in range(forest.row_width):
        attribution[axis, _BELOW] = attribution[axis, _ABOVE] = 0.0
    for tree_index in range(forest.tree_count):
        cursor = forest.cursors[tree_index]
        weight = compute_tree_weight(forest.tree_count, traversal.tree_mass)
        for depth in range(cursor.top_depth, cursor.leaf_depth + 1):
            step = get_step(forest, tree_index, depth)
            if step.isolation_probability > 0:
                step_score = weight * step.isolation_probability / (depth + 1)
                _accumulate_attribution(forest, step.node_index, step.first_leaf, step.mass, step_score, attribution)
                weight -= weight * step.isolation_probability
        if cursor.expected_inverse_depth == 0 and cursor.leaf_depth:
            leaf = get_step(forest, tree_index, cursor.leaf_depth)
            parent = get_step(forest, tree_index, cursor.leaf_depth - 1)
            skipped_mass = leaf.mass if leaf.first_leaf == parent.first_leaf else 0
            sibling_node = parent.node_index + max(skipped_mass, 1)
            sibling_leaf = parent.first_leaf + skipped_mass
            weight *= compute_duplicate_inverse_depth(leaf.mass, cursor.leaf_depth, traversal.tree_mass)
            _accumulate_attribution(forest, sibling_node, sibling_leaf, parent.mass - leaf.mass, weight, attribution)


@jit_helper
def _accumulate_attribution(
    forest: ForestView, node_index: int, first_leaf: int, mass: int, score: float, attribution: Float64Array
) -> None:
    """Add `score` to `attribution`, in proportion to the query's distance from each side of a subtree's box."""
    query = get_query(forest)
    low, high = get_subtree_box(forest, forest.box_offsets, node_index, first_leaf, mass)
    distance = compute_distance(forest.row_width, query, low, high)
    for axis in range(forest.row_width):
        attribution[axis, _BELOW] += score * (max(low[axis] - query[axis], 0) / distance)
        attribution[axis, _ABOVE] += score * (max(query[axis] - high[axis], 0) / distance)


def distribute_remainder(attribution: Float64Array, scores: Float64Array) -> Float64Array:
    """Return `attribution` with the unattributed part of each score spread evenly, so that it sums to `scores`."""
    parts = attribution.reshape(len(scores), np.prod(attribution.shape[1:]))
    remainders = scores - parts.sum(axis=1)
    remainders[remainders < _ROUNDING_TOLERANCE * scores] = 0
    return (parts + remainders[:, None] / parts.shape[1]).reshape(attribution.shape)
