"""Scores of the query after `traverse_to_leaves`: exact expectations over the random cuts of its insertion."""

import math

from streamrcf.forest.bounding_box import compute_distance
from streamrcf.forest.memory_layout import ForestView, get_query
from streamrcf.forest.traversal import Traversal, compute_isolation_probabilities, get_leaf_step, get_step
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.instructions import select_value


@jit_inline
def compute_tree_weight(tree_count: int, tree_mass: int) -> float:
    """Return the factor by which each tree's inverse depth enters the depth score."""
    return math.log2(tree_mass + 1) / tree_count


@jit_inline
def compute_duplicate_inverse_depth(duplicate_count: int, depth: int, tree_mass: int) -> float:
    """Return the inverse depth of a query that equals the `duplicate_count` points of a leaf at `depth`.

    The duplicates count as a balanced subtree, and the result falls with their share of `tree_mass`.
    """
    subtree_depth = 1.0 if duplicate_count == 1 else math.log2(duplicate_count + 1)
    return (1 - duplicate_count / (2 * tree_mass)) / (depth + subtree_depth)


@jit_inline
def get_inverse_depth(forest: ForestView, cursor_index: int, tree_mass: int) -> float:
    """Return the expected inverse depth of a cursor's query, after `compute_isolation_probabilities`."""
    cursor = forest.cursors[cursor_index]
    return cursor.expected_inverse_depth or compute_duplicate_inverse_depth(
        get_leaf_step(forest, cursor_index).mass, cursor.leaf_depth, tree_mass
    )


@jit_helper
def compute_depth_score(forest: ForestView, traversal: Traversal) -> float:
    """Return the mean inverse depth times log2 of the tree mass: at most about 1 for a normal point."""
    compute_isolation_probabilities(forest, forest.box_offsets, forest.tree_count)
    total = 0.0
    for tree_index in range(forest.tree_count):
        total += get_inverse_depth(forest, tree_index, traversal.tree_mass)
    return total * compute_tree_weight(forest.tree_count, traversal.tree_mass)


@jit_helper
def compute_displacements(forest: ForestView) -> tuple[float, float]:
    """Return the expected displacement and the expected collusive displacement, in points."""
    compute_isolation_probabilities(forest, forest.box_offsets, forest.tree_count)
    displacement = 0.0
    collusive_displacement = 0.0
    for tree_index in range(forest.tree_count):
        cursor = forest.cursors[tree_index]
        # The most points displaced per point removed, if the query is removed with this subtree or an ancestor.
        max_ratio = 0.0
        remaining_probability = 1.0
        parent_mass = get_step(forest, tree_index, 0).mass
        for depth in range(cursor.leaf_depth + 1):
            step = get_step(forest, tree_index, depth)
            max_ratio = max(max_ratio, (parent_mass - step.mass) / (step.mass + 1))
            parent_mass = step.mass
            probability = remaining_probability * step.isolation_probability if depth >= cursor.top_depth else 0.0
            displacement += probability * step.mass
            collusive_displacement += probability * max(step.mass, max_ratio)
            remaining_probability -= probability
        # With the remaining probability the query joins its duplicates, and displaces no point by itself.
        collusive_displacement += remaining_probability * max_ratio
    return displacement / forest.tree_count, collusive_displacement / forest.tree_count


@jit_inline
def _compare_with_row(forest: ForestView, traversal: Traversal, row: int) -> tuple[float, int]:
    """Return the L1 distance from the query to the point in `row`, and that point's age; the newest has age 0."""
    point = forest.points + row * forest.row_width
    newest_row = (traversal.learned_count - 1) % forest.window_size
    age = newest_row - row + select_value(row > newest_row, forest.window_size, 0)
    return compute_distance(forest.row_width, get_query(forest), point, point), age


@jit_helper
def find_nearest_neighbor(forest: ForestView, traversal: Traversal, min_age: int) -> tuple[float, int]:
    """Return the L1 distance to the nearest of the leaves that the query reached, and its row; or (inf, -1).

    The newest `min_age` points are excluded, so that the start of an incident does not make its remainder look normal.
    If every leaf is excluded, the whole window is searched. Of equal points, a leaf yields the one inserted first.
    """
    min_distance = math.inf
    nearest_row = -1
    for tree_index in range(forest.tree_count):
        row = forest.leaves[get_leaf_step(forest, tree_index).first_leaf]
        distance, age = _compare_with_row(forest, traversal, row)
        is_nearer = (distance < min_distance) & (age >= min_age)
        # The float64 comes first, since it sets the result's type; a compact forest's distance is a float32.
        min_distance = select_value(not is_nearer, min_distance, distance)
        nearest_row = select_value(is_nearer, row, nearest_row)
    if nearest_row < 0:
        for row in range(min(traversal.learned_count, forest.window_size)):
            distance, age = _compare_with_row(forest, traversal, row)
            if distance < min_distance and age >= min_age:
                min_distance = distance
                nearest_row = row
    return min_distance, nearest_row
