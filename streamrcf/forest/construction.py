"""Top-down construction of a tree whose leaves are already filled. `forest.steps` is the breadth-first queue."""

import numpy as np

from streamrcf.forest.bounding_box import cut_box, extend_box, reset_box, sum_side_lengths, update_cached_box
from streamrcf.forest.hashing import draw_uniform
from streamrcf.forest.memory_layout import BoxOffsets, Coordinates, ForestView, PathStep, TreeNode
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.pointers import Pointer


@jit_inline
def partition_leaves(
    node: TreeNode, leaves: Pointer[np.integer], mass: int, points: Coordinates, row_width: int, is_nan_left: bool
) -> int:
    """Move the leaves at or below the cut of `node` to the front, set its left mass, and return the NaN count."""
    column = points + node.axis
    cut = node.cut
    left_mass = 0
    nan_count = 0
    for leaf in range(mass):
        row = leaves[leaf]
        leaves[leaf] = leaves[left_mass]
        leaves[left_mass] = row
        value = column[row * row_width]
        left_mass += (value <= cut) | (is_nan_left & (value != value))
        nan_count += value != value
    node.left_mass = left_mass
    return nan_count


@jit_inline
def _enqueue_subtree(forest: ForestView, queue_end: int, node_index: int, first_leaf: int, mass: int) -> int:
    """Append a subtree to the queue unless it is a single leaf, and return the new end of the queue."""
    subtree = forest.steps[queue_end]
    subtree.node_index = node_index
    subtree.first_leaf = first_leaf
    subtree.mass = mass
    return queue_end + (mass > 1)


@jit_inline
def _enqueue_children(forest: ForestView, queue_end: int, parent: PathStep) -> int:
    """Append both children of `parent` to the queue, and return the new end of the queue."""
    node_index = parent.node_index
    first_leaf = parent.first_leaf
    left_mass = forest.nodes[node_index].left_mass
    right_mass = parent.mass - left_mass
    queue_end = _enqueue_subtree(forest, queue_end, node_index + 1, first_leaf, left_mass)
    return _enqueue_subtree(forest, queue_end, node_index + left_mass, first_leaf + left_mass, right_mass)


@jit_helper
def build_tree(forest: ForestView, box_offsets: BoxOffsets | None, tree_index: int, mass: int, hash_key: int) -> None:
    """Build a random cut tree over the first `mass` leaves of tree `tree_index`."""
    row_width = forest.row_width
    root_index = tree_index * forest.tree_stride
    queue_index = 0
    queue_end = _enqueue_subtree(forest, 0, root_index, root_index, mass)
    while queue_index < queue_end:
        subtree = forest.steps[queue_index]
        nodes = forest.nodes + subtree.node_index
        low = forest.scratch_boxes if box_offsets is None else forest.points + box_offsets[subtree.node_index]
        high = low + row_width
        reset_box(forest, subtree.first_leaf, low, high)
        extend_box(forest, subtree.first_leaf + 1, subtree.first_leaf + subtree.mass, low, high)
        if sum_side_lengths(row_width, low, high) > 0:
            node = nodes[0]
            cut_box(node, row_width, low, high, draw_uniform(hash_key, subtree.node_index))
            partition_leaves(node, forest.leaves + subtree.first_leaf, subtree.mass, forest.points, row_width, False)
            queue_end = _enqueue_children(forest, queue_end, subtree)
        else:
            for node_offset in range(subtree.mass - 1):
                nodes[node_offset].left_mass = 0
        queue_index += 1


@jit_helper
def restore_cached_boxes(forest: ForestView, box_offsets: BoxOffsets, tree_index: int, mass: int) -> None:
    """Compute the cached boxes of tree `tree_index` from its nodes and leaves, children before parents."""
    root_index = tree_index * forest.tree_stride
    queue_index = 0
    queue_end = _enqueue_subtree(forest, 0, root_index, root_index, mass)
    while queue_index < queue_end:
        subtree = forest.steps[queue_index]
        if forest.nodes[subtree.node_index].left_mass:
            queue_end = _enqueue_children(forest, queue_end, subtree)
        queue_index += 1
    for queue_index in range(queue_end - 1, -1, -1):
        subtree = forest.steps[queue_index]
        if forest.nodes[subtree.node_index].left_mass:
            update_cached_box(forest, box_offsets, subtree.node_index, subtree.first_leaf, subtree.mass)
