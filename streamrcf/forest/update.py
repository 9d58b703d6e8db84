"""Insertion and deletion. After either, a tree has the distribution of a newly built one (Guha et al., 2016)."""

from streamrcf.forest.bounding_box import cut_box, get_cached_box, get_subtree_box, update_cached_box
from streamrcf.forest.hashing import draw_uniform, hash_counter
from streamrcf.forest.memory_layout import BoxOffsets, Coordinates, ForestView, TreeNode
from streamrcf.forest.traversal import advance_cursors_to_leaves, compute_isolation_probabilities, get_step
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.instructions import prefetch_address, select_value
from streamrcf.jit.pointers import move_elements
from streamrcf.jit.simd import LANE_COUNT, load_vector, select_max, select_min, store_vector

# An update seldom changes the boxes of more ancestors than this.
_PREFETCHED_ANCESTOR_COUNT = 6
# The hash counter for the position of a new cut. The counters from 0 up are the depths on the path.
_CUT_COUNTER = -1


@jit_helper
def delete_points(forest: ForestView, box_offsets: BoxOffsets | None, cursor_count: int, tree_mass: int) -> None:
    """Delete the row of each started cursor from its tree, which holds `tree_mass` points, at least two."""
    advance_cursors_to_leaves(forest, cursor_count)
    _prefetch_child_boxes(forest, box_offsets, cursor_count)
    for cursor_index in range(cursor_count):
        depth = forest.cursors[cursor_index].leaf_depth
        query_offset = forest.cursors[cursor_index].query_offset
        leaf_step = get_step(forest, cursor_index, depth)
        leaf = leaf_step.first_leaf
        leaf_end = get_step(forest, cursor_index, 0).first_leaf + tree_mass
        while forest.leaves[leaf] * forest.row_width != query_offset:
            leaf += 1
        move_elements(forest.leaves + leaf, forest.leaves + (leaf + 1), leaf_end - 1 - leaf)
        # Deleting one of several equal points removes a node of their subtree; deleting a single one, its parent.
        depth -= leaf_step.mass == 1
        node_index = get_step(forest, cursor_index, depth).node_index
        last_node = leaf_end - 2
        move_elements(forest.nodes + node_index, forest.nodes + (node_index + 1), last_node - node_index)
        if box_offsets is not None:
            # The offsets of free boxes follow those in use.
            free_box_offset = box_offsets[node_index]
            move_elements(box_offsets + node_index, box_offsets + (node_index + 1), last_node - node_index)
            box_offsets[last_node] = free_box_offset
        _update_ancestors(forest, box_offsets, cursor_index, depth, -1)


@jit_helper
def insert_points(
    forest: ForestView, box_offsets: BoxOffsets | None, cursor_count: int, tree_mass: int, hash_key: int
) -> None:
    """Insert the row of each started cursor into its tree, which holds `tree_mass` points, at least one."""
    advance_cursors_to_leaves(forest, cursor_count)
    _prefetch_child_boxes(forest, box_offsets, cursor_count)
    compute_isolation_probabilities(forest, box_offsets, cursor_count)
    for cursor_index in range(cursor_count):
        cursor = forest.cursors[cursor_index]
        root = get_step(forest, cursor_index, 0)
        tree_key = hash_counter(hash_key, root.node_index)
        depth = _draw_insertion_depth(forest, cursor_index, tree_key)
        step = get_step(forest, cursor_index, depth)
        node_index = step.node_index
        query = forest.points + cursor.query_offset
        low, high = get_subtree_box(forest, box_offsets, node_index, step.first_leaf, step.mass)
        leaf_end = root.first_leaf + tree_mass
        node_end = leaf_end - 1
        move_elements(forest.nodes + (node_index + 1), forest.nodes + node_index, node_end - node_index)
        node = forest.nodes[node_index]
        node.left_mass = 0
        leaf = step.first_leaf + step.mass
        is_isolated = cursor.expected_inverse_depth > 0
        if is_isolated:
            _cut_between_query_and_box(forest, node, query, low, high, draw_uniform(tree_key, _CUT_COUNTER))
            is_query_right = query[node.axis] > node.cut
            node.left_mass = select_value(is_query_right, step.mass, 1)
            leaf = select_value(is_query_right, leaf, step.first_leaf)
        move_elements(forest.leaves + (leaf + 1), forest.leaves + leaf, leaf_end - leaf)
        forest.leaves[leaf] = cursor.query_offset // forest.row_width
        if box_offsets is not None:
            free_box_offset = box_offsets[node_end]
            move_elements(box_offsets + (node_index + 1), box_offsets + node_index, node_end - node_index)
            box_offsets[node_index] = free_box_offset
            if is_isolated:
                update_cached_box(forest, box_offsets, node_index, step.first_leaf, step.mass + 1)
        _update_ancestors(forest, box_offsets, cursor_index, depth, 1)


@jit_inline
def _draw_insertion_depth(forest: ForestView, cursor_index: int, tree_key: int) -> int:
    """Return the smallest depth on a cursor's path at which a random cut isolates the query, or else its leaf depth."""
    cursor = forest.cursors[cursor_index]
    insertion_depth = cursor.leaf_depth
    for depth in range(cursor.leaf_depth - 1, cursor.top_depth - 1, -1):
        is_isolated = draw_uniform(tree_key, depth) < get_step(forest, cursor_index, depth).isolation_probability
        insertion_depth = select_value(is_isolated, depth, insertion_depth)
    return insertion_depth


@jit_inline
def _cut_between_query_and_box(
    forest: ForestView, node: TreeNode, query: Coordinates, low: Coordinates, high: Coordinates, fraction: float
) -> None:
    """Set `node` to a cut at `fraction` of the gap between `query` and a box. It overwrites the first scratch box."""
    gap_low = forest.scratch_boxes
    gap_high = gap_low + forest.row_width
    axis = 0
    while axis < forest.row_width:
        # Load before storing: in a compact forest, `low` and `high` are the same scratch box.
        query_vector = load_vector(query + axis)
        low_vector = load_vector(low + axis)
        high_vector = load_vector(high + axis)
        store_vector(gap_low + axis, select_min(query_vector, high_vector))
        store_vector(gap_high + axis, select_max(query_vector, low_vector))
        axis += LANE_COUNT
    cut_box(node, forest.row_width, gap_low, gap_high, fraction)


@jit_inline
def _update_ancestors(
    forest: ForestView, box_offsets: BoxOffsets | None, cursor_index: int, depth: int, mass_change: int
) -> None:
    """Update the masses and cached boxes above the subtree at `depth`, whose mass has changed by `mass_change`."""
    is_box_stale = True
    child = get_step(forest, cursor_index, depth)
    for level in range(depth):
        parent = get_step(forest, cursor_index, depth - 1 - level)
        forest.nodes[parent.node_index].left_mass += select_value(parent.first_leaf == child.first_leaf, mass_change, 0)
        if box_offsets is not None:
            is_box_stale = is_box_stale and update_cached_box(
                forest, box_offsets, parent.node_index, parent.first_leaf, parent.mass + mass_change
            )
        child = parent


@jit_inline
def _prefetch_child_boxes(forest: ForestView, box_offsets: BoxOffsets | None, cursor_count: int) -> None:
    """Prefetch the boxes that `_update_ancestors` is likely to read. It would wait for each of them in turn."""
    if box_offsets is not None:
        for cursor_index in range(cursor_count):
            leaf_depth = forest.cursors[cursor_index].leaf_depth
            for level in range(1, min(leaf_depth, _PREFETCHED_ANCESTOR_COUNT) + 1):
                step = get_step(forest, cursor_index, leaf_depth - level)
                left_mass = forest.nodes[step.node_index].left_mass
                left_box = get_cached_box(forest, box_offsets, step.node_index + 1, step.first_leaf, left_mass)
                right_box = get_cached_box(
                    forest, box_offsets, step.node_index + left_mass, step.first_leaf + left_mass, step.mass - left_mass
                )
                for low, high in left_box, right_box:
                    prefetch_address(low)
                    prefetch_address(high)
