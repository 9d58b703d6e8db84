"""A forest over a sliding window.

Points are numbered from 0 in the order in which they are learned. Of the window's points whose number is j modulo
`sample_size`, slot j of a tree holds the one with the lowest sampling rank. A tree therefore samples the window
uniformly and without replacement, and holds no older point.
"""

import numpy as np

from streamrcf.forest.construction import build_tree
from streamrcf.forest.hashing import compute_sampling_rank, hash_counter
from streamrcf.forest.memory_layout import COMPACT_NODE_BYTES, ForestView, get_query
from streamrcf.forest.traversal import start_cursor
from streamrcf.forest.update import delete_points, insert_points
from streamrcf.jit.alignment import CACHE_LINE_BYTES
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.instructions import load_cache_line, select_value
from streamrcf.jit.pointers import move_elements

# A candidate's 32-bit rank and its index are packed into one positive int64, so that one `min` finds both.
_INDEX_BITS = 30
_MAX_PACKED_RANK = 1 << (32 + _INDEX_BITS)
_NODES_PER_CACHE_LINE = CACHE_LINE_BYTES // COMPACT_NODE_BYTES
_INT16_PER_CACHE_LINE = CACHE_LINE_BYTES // np.dtype(np.int16).itemsize


@jit_helper
def _find_sampled_row(forest: ForestView, tree_index: int, newest_number: int, oldest_number: int) -> int:
    """Return the row of the lowest-ranked point in the slot of `newest_number`. Of equal ranks, the newer wins."""
    min_packed_rank = _MAX_PACKED_RANK
    for index in range((newest_number - oldest_number) // forest.sample_size + 1):
        rank = compute_sampling_rank(forest.hash_key, tree_index, newest_number - index * forest.sample_size)
        min_packed_rank = min(min_packed_rank, rank << _INDEX_BITS | index)
    sampled_index = min_packed_rank & (1 << _INDEX_BITS) - 1
    return (newest_number - sampled_index * forest.sample_size) % forest.window_size


@jit_helper
def learn_query(forest: ForestView, point_number: int) -> None:
    """Add the query to the window as point `point_number`, the count of points learned before it."""
    tree_count = forest.tree_count
    sample_size = forest.sample_size
    window_size = forest.window_size
    row = point_number % window_size
    sampled_rows = forest.sampled_rows + point_number % sample_size * tree_count

    # 1. Find the trees whose slot is empty, expires or is outranked. The first loop is vectorized; the second is not.
    for tree_index in range(tree_count):
        sampled_row = sampled_rows[tree_index]
        sampled_number = point_number - row + sampled_row - select_value(sampled_row >= row, window_size, 0)
        new_rank = compute_sampling_rank(forest.hash_key, tree_index, point_number)
        is_outranked = new_rank <= compute_sampling_rank(forest.hash_key, tree_index, sampled_number)
        forest.replacement_flags[tree_index] = (point_number < sample_size) | (sampled_row == row) | is_outranked
    cursor_count = 0
    for tree_index in range(tree_count):
        forest.cursors[cursor_count].tree_index = tree_index
        cursor_count += forest.replacement_flags[tree_index]

    # 2. Delete their points before the query overwrites the expired row.
    if point_number >= sample_size:
        for cursor_index in range(cursor_count):
            tree_index = forest.cursors[cursor_index].tree_index
            start_cursor(forest, cursor_index, tree_index, sampled_rows[tree_index], sample_size)
        delete_points(forest, forest.box_offsets, cursor_count, sample_size)
    move_elements(forest.points + row * forest.row_width, get_query(forest), forest.row_width)

    # 3. Insert the lowest-ranked point of the slot: the query, unless the slot's point expired.
    tree_mass = min(point_number, sample_size - 1)
    for cursor_index in range(cursor_count):
        tree_index = forest.cursors[cursor_index].tree_index
        if (point_number >= window_size) & (sampled_rows[tree_index] == row):
            sampled_row = _find_sampled_row(forest, tree_index, point_number, point_number - window_size + 1)
        else:
            sampled_row = row
        sampled_rows[tree_index] = sampled_row
        start_cursor(forest, cursor_index, tree_index, sampled_row, tree_mass)
    if point_number:
        insert_points(forest, forest.box_offsets, cursor_count, tree_mass, hash_counter(forest.hash_key, point_number))
    else:
        for tree_index in range(tree_count):
            forest.leaves[tree_index * forest.tree_stride] = row


@jit_helper
def rebuild_trees(forest: ForestView, learned_count: int) -> None:
    """Build every tree from the rows of the window. The result does not depend on the previous trees."""
    tree_mass = min(learned_count, forest.sample_size)
    oldest_number = max(learned_count - forest.window_size, 0)
    for slot in range(tree_mass):
        newest_number = learned_count - 1 - (learned_count - 1 - slot) % forest.sample_size
        for tree_index in range(forest.tree_count):
            row = _find_sampled_row(forest, tree_index, newest_number, oldest_number)
            forest.sampled_rows[slot * forest.tree_count + tree_index] = row
            forest.leaves[tree_index * forest.tree_stride + slot] = row
    # The counter is negative, so the key differs from that of every insertion.
    hash_key = hash_counter(forest.hash_key, ~learned_count)
    for tree_index in range(forest.tree_count):
        build_tree(forest, forest.box_offsets, tree_index, tree_mass, hash_key)


@jit_inline
def prefetch_forest(forest: ForestView) -> None:
    """Load a compact forest into the CPU's cache sequentially, which is far faster than a traversal's cache misses."""
    node_count = forest.tree_count * forest.tree_stride
    for index in range(0, node_count, _NODES_PER_CACHE_LINE):
        load_cache_line(forest.nodes + index)
    for index in range(0, node_count, _INT16_PER_CACHE_LINE):
        load_cache_line(forest.leaves + index)
    for index in range(0, (forest.window_size + 1) * forest.row_width, _INT16_PER_CACHE_LINE):
        load_cache_line(forest.points + index)
