"""Depth scores of many rows in trees that do not change.

The rows traverse one tree at a time, depth first. Each cut partitions a range of row indices, so the rows that reach a
leaf share a path. They ascend it together, one row in each SIMD lane. The scores are bit-identical to those
of `forest.traversal`, whose cursors are faster when few rows share a leaf.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.forest.allocation import allocate_scratch
from streamrcf.forest.anomaly_scores import compute_duplicate_inverse_depth, compute_tree_weight
from streamrcf.forest.bounding_box import compute_gaps, sum_side_lengths
from streamrcf.forest.memory_layout import (
    ArrayTuple,
    BoxOffsets,
    Coordinates,
    ForestShape,
    ForestView,
    ShapeTuple,
    TreeNode,
    open_cached_box_forest,
)
from streamrcf.forest.traversal import update_inverse_depth
from streamrcf.jit.alignment import allocate_aligned_matrix
from streamrcf.jit.decorators import jit_inline, jit_kernel
from streamrcf.jit.instructions import select_value
from streamrcf.jit.pointers import Pointer, get_pointer, move_elements
from streamrcf.jit.record_types import ByteArray, Float64, Float64Array, Int64, KernelRecord, UInt32Array
from streamrcf.jit.simd import (
    LANE_COUNT,
    Vector,
    broadcast_value,
    gather_vector,
    has_different_lane,
    load_vector,
    partition_lanes,
    select_max,
    store_vector,
)

# Scoring draws no random numbers.
UNUSED_SEED = 0
_MIN_POSITIVE_FLOAT = math.ulp(0.0)


class _Ancestor(KernelRecord):
    """A node on the current path, and its left child, whose rows are scored after those of the right child."""

    box_offset: Int64
    side_length: Float64  # the sum of the box's side lengths
    inverse_depth: Float64  # of a row that a cut through the box isolates
    left_node_index: Int64
    left_first_leaf: Int64
    left_mass: Int64
    left_start: Int64  # of the left child's range in `_RowBatch.row_indices`


class _RowBatch(NamedTuple):
    """The rows to score, and scratch space for their traversal."""

    column_count: int
    rows: Pointer[np.float64]
    totals: Pointer[np.float64]  # by row: the sum of its inverse depths so far
    row_indices: Pointer[np.uint32]  # the current subtree's range is the last, so a vector may extend past its end
    right_indices_end: Pointer[np.uint32]  # the end of a buffer for `_partition_rows`
    lanes: Pointer[np.float64]  # by column, then by lane: the rows that ascend together, padded with zeros
    path: Pointer[_Ancestor]  # by depth


def score_rows_in_lanes(shape: ForestShape, arrays: ArrayTuple, rows: Float64Array) -> Float64Array:
    """Return the depth score of each of `rows`."""
    row_count = len(rows)
    scores = np.zeros(row_count)
    index_buffers = np.zeros((2, row_count + LANE_COUNT), np.uint32)
    lanes = allocate_aligned_matrix(shape.row_width, LANE_COUNT)
    path = np.empty(shape.sample_size, _Ancestor.dtype)
    _score_rows(shape[:], arrays, allocate_scratch(shape), rows, index_buffers, lanes, path, scores)
    return scores


@jit_kernel
def _score_rows(
    shape: ShapeTuple,
    arrays: ArrayTuple,
    scratch: ByteArray,
    rows: Float64Array,
    index_buffers: UInt32Array,
    lanes: Float64Array,
    path: NDArray[np.void],
    scores: Float64Array,
) -> None:
    """Fill the zeroed `scores`. `index_buffers` must be zeroed too: the unused lanes of a vector index `rows`."""
    forest = open_cached_box_forest(shape, arrays, scratch, UNUSED_SEED, None)
    row_count, column_count = rows.shape
    row_indices = get_pointer(index_buffers, np.uint32)
    batch = _RowBatch(
        column_count,
        get_pointer(rows, np.float64),
        get_pointer(scores, np.float64),
        row_indices,
        row_indices + index_buffers.size,
        get_pointer(lanes, np.float64),
        get_pointer(path, _Ancestor),
    )
    box_offsets = forest.box_offsets
    if box_offsets is not None:
        for tree_index in range(forest.tree_count):
            _traverse_tree(forest, box_offsets, batch, tree_index, row_count)
    for row in range(row_count):
        scores[row] *= compute_tree_weight(forest.tree_count, forest.sample_size)


@jit_inline
def _traverse_tree(
    forest: ForestView,
    box_offsets: BoxOffsets,
    batch: _RowBatch,
    tree_index: int,
    row_count: int,
) -> None:
    """Add each row's expected inverse depth in tree `tree_index` to `batch.totals`."""
    for row in range(row_count):
        batch.row_indices[row] = row
    node_index = first_leaf = tree_index * forest.tree_stride
    mass = forest.sample_size
    depth = 0
    start = 0
    end = row_count
    while end:
        node = forest.nodes[node_index]
        if mass > 1 and node.left_mass:
            ancestor = batch.path[depth]
            ancestor.box_offset = box_offsets[node_index]
            low = forest.points + ancestor.box_offset
            ancestor.side_length = sum_side_lengths(forest.row_width, low, low + forest.row_width)
            ancestor.inverse_depth = 1 / (depth + 1)
            ancestor.left_node_index = node_index + 1
            ancestor.left_first_leaf = first_leaf
            ancestor.left_mass = node.left_mass
            ancestor.left_start = start
            start = _partition_rows(batch, node, start, end)
            node_index += node.left_mass
            first_leaf += node.left_mass
            mass -= node.left_mass
            depth += 1
        else:
            _score_leaf_rows(forest, batch, first_leaf, mass, depth, start, end)
            end = start
        if end and start == end:
            # Continue in the deepest left child that has rows.
            while batch.path[depth - 1].left_start == end:
                depth -= 1
            parent = batch.path[depth - 1]
            node_index = parent.left_node_index
            first_leaf = parent.left_first_leaf
            mass = parent.left_mass
            start = parent.left_start


@jit_inline
def _partition_rows(batch: _RowBatch, node: TreeNode, start: int, end: int) -> int:
    """Move the row indices from `start` up to `end` that are above the cut of `node` last, and return their start."""
    column = batch.rows + node.axis
    cuts = broadcast_value(node.cut)
    right_count = 0
    index = start
    while index < end:
        row_indices = load_vector(batch.row_indices + index)
        values = gather_vector(column, row_indices, batch.column_count)
        row_indices, moved_count = partition_lanes(row_indices, values, cuts, min(end - index, LANE_COUNT))
        # The first store keeps the vector's first lanes, and the second its last; later stores overwrite the others.
        store_vector(batch.row_indices + (index - right_count), row_indices)
        store_vector(batch.right_indices_end + (-right_count - LANE_COUNT), row_indices)
        right_count += moved_count
        index += LANE_COUNT
    move_elements(batch.row_indices + (end - right_count), batch.right_indices_end + -right_count, right_count)
    return end - right_count


@jit_inline
def _score_leaf_rows(
    forest: ForestView, batch: _RowBatch, first_leaf: int, mass: int, depth: int, start: int, end: int
) -> None:
    """Add the expected inverse depth of the rows from `start` up to `end`, which reach a leaf, to `batch.totals`."""
    point = forest.points + forest.leaves[first_leaf] * forest.row_width
    duplicate_inverse_depth = compute_duplicate_inverse_depth(mass, depth, forest.sample_size)
    # Unused lanes repeat a row of this leaf, so that they do not prolong the ascent.
    for lane in range(LANE_COUNT):
        batch.row_indices[end + lane] = batch.row_indices[start]
    index = start
    while index < end:
        row_indices = load_vector(batch.row_indices + index)
        column = 0
        while column < batch.column_count:
            values = gather_vector(batch.rows + column, row_indices, batch.column_count)
            store_vector(batch.lanes + column * LANE_COUNT, values)
            column += 1
        # The results replace the first column, so that they can be read one at a time.
        store_vector(batch.lanes, _compute_inverse_depths(forest, batch, point, depth))
        for lane in range(LANE_COUNT):
            inverse_depth = select_value(batch.lanes[lane] > 0, batch.lanes[lane], duplicate_inverse_depth)
            batch.totals[batch.row_indices[index + lane]] += select_value(index + lane < end, inverse_depth, 0.0)
        index += LANE_COUNT


@jit_inline
def _compute_inverse_depths(forest: ForestView, batch: _RowBatch, point: Coordinates, leaf_depth: int) -> Vector:
    """Return the expected inverse depth of each row in `batch.lanes`, or 0 if it equals the `point` of its leaf."""
    distances = _compute_distances(batch, point, point)
    is_distinct = distances / select_max(distances, broadcast_value(_MIN_POSITIVE_FLOAT))
    inverse_depths = is_distinct * broadcast_value(1 / (leaf_depth + 1))
    for depth in range(leaf_depth - 1, -1, -1):
        ancestor = batch.path[depth]
        low = forest.points + ancestor.box_offset
        distances = _compute_distances(batch, low, low + forest.row_width)
        if not has_different_lane(distances, broadcast_value(0.0)):
            # Every box above contains the rows too.
            break
        probabilities = distances / (distances + broadcast_value(ancestor.side_length))
        inverse_depths = update_inverse_depth(inverse_depths, probabilities, broadcast_value(ancestor.inverse_depth))
    return inverse_depths


@jit_inline
def _compute_distances(batch: _RowBatch, low: Coordinates, high: Coordinates) -> Vector:
    """Return the L1 distance from each row in `batch.lanes` to a box, adding in the order of `sum_lanes`."""
    even_sums = _sum_column_pair(batch, low, high, 0) + _sum_column_pair(batch, low, high, 2)
    return even_sums + (_sum_column_pair(batch, low, high, 1) + _sum_column_pair(batch, low, high, 3))


@jit_inline
def _sum_column_pair(batch: _RowBatch, low: Coordinates, high: Coordinates, column: int) -> Vector:
    """Return the sum of `_sum_gaps` for `column` and for the column half a vector after it."""
    return _sum_gaps(batch, low, high, column) + _sum_gaps(batch, low, high, column + LANE_COUNT // 2)


@jit_inline
def _sum_gaps(batch: _RowBatch, low: Coordinates, high: Coordinates, column: int) -> Vector:
    """Return the sum of each row's gaps to a box in `column` and in every LANE_COUNT-th column after it."""
    gaps = _compute_column_gaps(batch, low, high, column)
    column += LANE_COUNT
    while column < batch.column_count:
        gaps = gaps + _compute_column_gaps(batch, low, high, column)
        column += LANE_COUNT
    return gaps


@jit_inline
def _compute_column_gaps(batch: _RowBatch, low: Coordinates, high: Coordinates, column: int) -> Vector:
    """Return the distance from each row in `batch.lanes` to a box, along `column`."""
    values = load_vector(batch.lanes + column * LANE_COUNT)
    return compute_gaps(values, broadcast_value(low[column]), broadcast_value(high[column]))
