"""Random cut trees that are built once and then only read, by any number of threads."""

import numpy as np

from streamrcf.estimators.lane_scoring import UNUSED_SEED, score_rows_in_lanes
from streamrcf.forest.allocation import allocate_cached_box_arrays, allocate_scratch
from streamrcf.forest.anomaly_scores import compute_tree_weight, get_inverse_depth
from streamrcf.forest.attribution import DIRECTION_COUNT, compute_attribution, distribute_remainder
from streamrcf.forest.construction import build_tree
from streamrcf.forest.memory_layout import ArrayTuple, ShapeTuple, create_forest_shape, open_cached_box_forest
from streamrcf.forest.traversal import (
    CURSOR_GROUP_SIZE,
    advance_cursors_to_leaves,
    compute_isolation_probabilities,
    start_cursor,
    traverse_to_leaves,
)
from streamrcf.jit.alignment import allocate_aligned_matrix
from streamrcf.jit.decorators import jit_kernel
from streamrcf.jit.record_types import ByteArray, Float64Array, UInt32Array

# With fewer rows than this for each leaf, most SIMD lanes would be unused, and cursors are faster.
_MIN_LANE_ROWS_PER_LEAF = 3


class CutTrees:
    """One tree for each row of `tree_row_indices`, which holds indices of the rows of `sample`."""

    def __init__(self, sample: Float64Array, tree_row_indices: UInt32Array, seed: int) -> None:
        # A pickle holds only these: the trees derive from them, and take several times the space.
        self._constructor_arguments = (sample, tree_row_indices, seed)
        row_count, column_count = sample.shape
        tree_count, sample_size = tree_row_indices.shape
        shape = create_forest_shape(column_count, tree_count, sample_size, sample_size)
        arrays = allocate_cached_box_arrays(shape._replace(window_size=row_count))
        arrays.points[:row_count, :column_count] = sample
        arrays.leaves[:, :sample_size] = tree_row_indices
        # With a window size of 0, kernels read the query from the start of the rows that they are passed.
        self._shape = shape._replace(window_size=0)
        self._arrays = arrays[:]
        _build_trees(self._shape[:], self._arrays, allocate_scratch(self._shape), seed)

    def __reduce__(self) -> tuple[type["CutTrees"], tuple[Float64Array, UInt32Array, int]]:
        return CutTrees, self._constructor_arguments

    def compute_scores(self, rows: Float64Array) -> Float64Array:
        """Return the depth score of each of `rows`."""
        if len(rows) >= _MIN_LANE_ROWS_PER_LEAF * self._shape.sample_size:
            return score_rows_in_lanes(self._shape, self._arrays, rows)
        # Scratch space has one cursor for each tree of its shape.
        cursor_shape = self._shape._replace(tree_count=CURSOR_GROUP_SIZE)
        scratch = allocate_scratch(cursor_shape)
        scores = np.zeros(len(rows))
        _score_queries(cursor_shape[:], self._arrays, scratch, self._shape.tree_count, self._pad_rows(rows), scores)
        return scores

    def compute_attribution(self, rows: Float64Array) -> Float64Array:
        """Return each column's part of the depth score of each of `rows`."""
        attributions = np.empty((len(rows), self._shape.row_width, DIRECTION_COUNT))
        scratch = allocate_scratch(self._shape)
        _attribute_queries(self._shape[:], self._arrays, scratch, self._pad_rows(rows), attributions)
        return distribute_remainder(attributions[:, : rows.shape[1]].sum(axis=-1), self.compute_scores(rows))

    def _pad_rows(self, rows: Float64Array) -> Float64Array:
        """Return a copy of `rows` with columns of zeros up to the forest's row width."""
        queries = allocate_aligned_matrix(len(rows), self._shape.row_width)
        queries[:, : rows.shape[1]] = rows
        return queries


@jit_kernel
def _build_trees(shape: ShapeTuple, arrays: ArrayTuple, scratch: ByteArray, seed: int) -> None:
    forest = open_cached_box_forest(shape, arrays, scratch, seed, None)
    for tree_index in range(forest.tree_count):
        build_tree(forest, forest.box_offsets, tree_index, forest.sample_size, forest.hash_key)


@jit_kernel
def _score_queries(
    cursor_shape: ShapeTuple,
    arrays: ArrayTuple,
    scratch: ByteArray,
    tree_count: int,
    queries: Float64Array,
    scores: Float64Array,
) -> None:
    """Fill the zeroed `scores`. All queries traverse one tree before the next: the forest exceeds the CPU's cache."""
    forest = open_cached_box_forest(cursor_shape, arrays, scratch, UNUSED_SEED, queries)
    row_count = len(queries)
    tree_index = 0
    row = 0
    while tree_index < tree_count:
        cursor_count = 0
        scored_row = row
        while cursor_count < CURSOR_GROUP_SIZE and tree_index < tree_count:
            start_cursor(forest, cursor_count, tree_index, row, forest.sample_size)
            cursor_count += 1
            row += 1
            if row == row_count:
                row = 0
                tree_index += 1
        advance_cursors_to_leaves(forest, cursor_count)
        compute_isolation_probabilities(forest, forest.box_offsets, cursor_count)
        for cursor_index in range(cursor_count):
            scores[scored_row] += get_inverse_depth(forest, cursor_index, forest.sample_size)
            scored_row = 0 if scored_row + 1 == row_count else scored_row + 1
    for row in range(row_count):
        scores[row] *= compute_tree_weight(tree_count, forest.sample_size)


@jit_kernel
def _attribute_queries(
    shape: ShapeTuple, arrays: ArrayTuple, scratch: ByteArray, queries: Float64Array, attributions: Float64Array
) -> None:
    for row in range(len(queries)):
        forest = open_cached_box_forest(shape, arrays, scratch, UNUSED_SEED, queries[row])
        compute_attribution(forest, traverse_to_leaves(forest, forest.sample_size), attributions[row])
