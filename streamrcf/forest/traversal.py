"""Traversal of the trees, from the roots to the leaves and back. It writes only to scratch space.

A cursor is one query in one tree. Cursors advance one step each in turn, so that their loads overlap. The set of
active cursors is a bit mask in a register: with a queue in memory, each store's address would wait for earlier loads.
"""

from typing import NamedTuple, TypeVar

from streamrcf.forest.bounding_box import compute_distance, extend_box, measure_box, reset_box
from streamrcf.forest.memory_layout import BoxOffsets, ForestView, PathStep, specialize_to_one_vector
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.instructions import count_trailing_zeros, create_bit_mask, prefetch_address, select_value
from streamrcf.jit.simd import LANE_COUNT, Vector, has_different_lane, load_vector

# Cursors that advance together. `1 << CURSOR_GROUP_SIZE` must be a positive int64.
CURSOR_GROUP_SIZE = 62

_FloatsT = TypeVar("_FloatsT", float, Vector)


class Traversal(NamedTuple):
    """The result of `traverse_to_leaves`, which the score functions require. The paths are in scratch space."""

    learned_count: int
    tree_mass: int


@jit_inline
def start_cursor(forest: ForestView, cursor_index: int, tree_index: int, query_row: int, tree_mass: int) -> None:
    """Position a cursor for the query in `query_row` at the root of a tree that holds `tree_mass` points."""
    root = forest.steps[cursor_index]
    root.node_index = root.first_leaf = tree_index * forest.tree_stride
    root.mass = tree_mass
    cursor = forest.cursors[cursor_index]
    cursor.query_offset = query_row * forest.row_width
    cursor.leaf_depth = 0


@jit_inline
def get_step(forest: ForestView, cursor_index: int, depth: int) -> PathStep:
    """Return the subtree at `depth` on the path of a cursor. The root has depth 0."""
    return forest.steps[depth * forest.tree_count + cursor_index]


@jit_inline
def get_leaf_step(forest: ForestView, cursor_index: int) -> PathStep:
    """Return the last subtree on the path of a cursor: one point, or several equal points."""
    return get_step(forest, cursor_index, forest.cursors[cursor_index].leaf_depth)


@jit_helper
def advance_cursors_to_leaves(forest: ForestView, cursor_count: int) -> None:
    """Record the paths and leaf depths of `cursor_count` started cursors, whose trees must have equal masses."""
    for group_start in range(0, cursor_count if forest.steps[0].mass > 1 else 0, CURSOR_GROUP_SIZE):
        cursors = forest.cursors + group_start
        parent_steps = forest.steps + group_start
        depth = 1
        active_mask = (1 << min(cursor_count - group_start, CURSOR_GROUP_SIZE)) - 1
        while active_mask:
            child_steps = parent_steps + forest.tree_count
            pending_mask = active_mask
            active_mask = 0
            while pending_mask:
                index = count_trailing_zeros(pending_mask)
                pending_mask &= pending_mask - 1
                cursor = cursors[index]
                parent = parent_steps[index]
                node_index = parent.node_index
                node = forest.nodes[node_index]
                left_mass = node.left_mass
                if left_mass:
                    # The mask is -1 for the right child, at `node_index + left_mass`, and 0 for the left, at `+ 1`.
                    right_mask = create_bit_mask(forest.queries[cursor.query_offset + node.axis] > node.cut)
                    child_mass = left_mass + (parent.mass - 2 * left_mass & right_mask)
                    skipped_mass = left_mass & right_mask
                    first_leaf = parent.first_leaf + skipped_mass
                    child = child_steps[index]
                    child.node_index = node_index + skipped_mass + right_mask + 1
                    child.first_leaf = first_leaf
                    child.mass = child_mass
                    cursor.leaf_depth = depth
                    active_mask |= (child_mass > 1) << index
            parent_steps = child_steps
            depth += 1


@jit_helper
def traverse_to_leaves(forest: ForestView, learned_count: int) -> Traversal:
    """Route the query to a leaf in every tree of a forest that has learned `learned_count` points, at least one."""
    tree_mass = min(learned_count, forest.sample_size)
    for tree_index in range(forest.tree_count):
        start_cursor(forest, tree_index, tree_index, forest.window_size, tree_mass)
    advance_cursors_to_leaves(forest, forest.tree_count)
    return Traversal(learned_count, tree_mass)


@jit_helper
def compute_isolation_probabilities(forest: ForestView, box_offsets: BoxOffsets | None, cursor_count: int) -> None:
    """Set each step's `isolation_probability`, from the leaf upward, and each cursor's `expected_inverse_depth`.

    A cursor stops, and sets its `top_depth`, at the first box that contains its query: every box above contains it too.
    """
    for group_start in range(0, cursor_count, CURSOR_GROUP_SIZE):
        group_size = min(cursor_count - group_start, CURSOR_GROUP_SIZE)
        if forest.row_width == LANE_COUNT:
            _ascend_cursor_group(specialize_to_one_vector(forest), box_offsets, group_start, group_size)
        else:
            _ascend_cursor_group(forest, box_offsets, group_start, group_size)


@jit_inline
def update_inverse_depth(child_expectation: _FloatsT, probability: _FloatsT, inverse_depth: _FloatsT) -> _FloatsT:
    """Return the expected inverse depth at a node: `inverse_depth` with `probability`, else `child_expectation`."""
    return child_expectation + probability * (inverse_depth - child_expectation)


@jit_inline
def _prefetch_cached_box(forest: ForestView, box_offsets: BoxOffsets, node_index: int) -> None:
    """Prefetch a box while the other cursors advance. The cached boxes are larger than the CPU's cache."""
    low = forest.points + box_offsets[node_index]
    for offset in range(0, 2 * forest.row_width, LANE_COUNT):
        prefetch_address(low + offset)


@jit_inline
def _ascend_cursor_group(forest: ForestView, box_offsets: BoxOffsets | None, group_start: int, group_size: int) -> None:
    """Compute the isolation probabilities of the `group_size` cursors from `group_start`."""
    row_width = forest.row_width
    step_stride = forest.tree_count
    cursors = forest.cursors + group_start
    root_steps = forest.steps + group_start
    scratch_boxes = forest.scratch_boxes + 2 * row_width * group_start
    if box_offsets is not None:
        for index in range(group_size):
            leaf_row = forest.leaves[get_leaf_step(forest, group_start + index).first_leaf]
            prefetch_address(forest.points + leaf_row * row_width)

    # 1. A leaf that differs from the query is isolated from it by any cut.
    active_mask = 0
    for index in range(group_size):
        cursor = cursors[index]
        depth = cursor.leaf_depth
        steps = root_steps + (depth * step_stride + index)
        leaf = steps[0]
        point = forest.points + forest.leaves[leaf.first_leaf] * row_width
        if box_offsets is None:
            low = scratch_boxes + 2 * row_width * index
            reset_box(forest, leaf.first_leaf, low, low + row_width)
        else:
            _prefetch_cached_box(forest, box_offsets, steps[select_value(depth > 0, -step_stride, 0)].node_index)
        query = forest.queries + cursor.query_offset
        # With many dimensions, the first vector nearly always differs.
        is_distinct = (
            has_different_lane(load_vector(query), load_vector(point))
            or compute_distance(row_width, query, point, point) > 0
        )
        leaf.isolation_probability = is_distinct
        cursor.expected_inverse_depth = is_distinct / (depth + 1)
        cursor.top_depth = depth
        active_mask |= (is_distinct & (depth > 0)) << index

    # 2. Each active cursor moves up one step in turn.
    while active_mask:
        pending_mask = active_mask
        active_mask = 0
        while pending_mask:
            index = count_trailing_zeros(pending_mask)
            pending_mask &= pending_mask - 1
            cursor = cursors[index]
            depth = cursor.top_depth - 1
            steps = root_steps + (depth * step_stride + index)
            step = steps[0]
            if box_offsets is None:
                low = scratch_boxes + 2 * row_width * index
                child = steps[step_stride]
                sibling_leaf = step.first_leaf + select_value(step.first_leaf == child.first_leaf, child.mass, 0)
                extend_box(forest, sibling_leaf, sibling_leaf + step.mass - child.mass, low, low + row_width)
            else:
                low = forest.points + box_offsets[step.node_index]
                _prefetch_cached_box(forest, box_offsets, steps[select_value(depth > 0, -step_stride, 0)].node_index)
            distance, side_length = measure_box(row_width, forest.queries + cursor.query_offset, low, low + row_width)
            probability = distance / (distance + side_length)
            step.isolation_probability = probability
            cursor.top_depth = depth
            cursor.expected_inverse_depth = update_inverse_depth(
                cursor.expected_inverse_depth, probability, 1 / (depth + 1)
            )
            active_mask |= ((distance > 0) & (depth > 0)) << index
