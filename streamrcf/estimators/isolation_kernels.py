"""The kernels that build and traverse isolation trees; `isolation_trees` describes the layout."""

import math

import numpy as np
from numpy.typing import NDArray

from streamrcf.forest.bounding_box import set_cut
from streamrcf.forest.construction import partition_leaves
from streamrcf.forest.hashing import draw_uniform, hash_counter
from streamrcf.forest.memory_layout import FloatNode
from streamrcf.jit.decorators import jit_inline, jit_kernel
from streamrcf.jit.pointers import Pointer, get_pointer
from streamrcf.jit.record_types import Float64Array, Int64, Int64Array, KernelRecord, RecordArray, UInt32Array

# Rows that traverse a tree together, so that their loads overlap.
ROW_BLOCK_SIZE = 64
_MASS_NODE = 0
_ROOT_NODE = 1
# The hash counter for the position of a cut. The counters from 1 up choose its column.
_CUT_COUNTER = 0


class LeafRange(KernelRecord):
    """The rows below a node, as a range of the tree's row indices."""

    first_leaf: Int64
    mass: Int64


@jit_inline
def compute_average_path_length(mass: int) -> float:
    """Return c(n), the mean depth of an unsuccessful search in a binary search tree of n = `mass` points."""
    return 2 * (math.log(mass - 1) + np.euler_gamma) - 2 * (mass - 1) / mass if mass > 2 else mass - 1.0


@jit_inline
def _cut_random_column(
    node: FloatNode, sample: Float64Array, leaves: Pointer[np.uint32], mass: int, columns: Int64Array, hash_key: int
) -> bool:
    """Set `node` to a uniform cut of a uniformly chosen non-constant column. Return False if all are constant."""
    for untried_count in range(len(columns), 0, -1):
        column_index = int(draw_uniform(hash_key, untried_count) * untried_count)
        column = columns[column_index]
        low = math.inf
        high = -math.inf
        for leaf in range(mass):
            # Both comparisons are false for NaN.
            value = sample[leaves[leaf], column]
            low = value if value < low else low
            high = value if value > high else high
        if low < high:
            set_cut(node, column, low, high, draw_uniform(hash_key, _CUT_COUNTER))
            return True
        columns[column_index] = columns[untried_count - 1]
        columns[untried_count - 1] = column
    return False


@jit_kernel
def build_isolation_tree(
    tree_nodes: NDArray[np.void],
    depths: Float64Array,
    path_lengths: Float64Array,
    sample: Float64Array,
    row_indices: UInt32Array,
    columns: Int64Array,
    leaf_ranges: RecordArray[LeafRange],
    seed: int,
) -> None:
    """Fill the first three arrays, which are one tree's. `leaf_ranges` is zeroed scratch space for every node."""
    bottom_count = len(tree_nodes)
    column_count = sample.shape[1]
    points = get_pointer(sample, np.float64)
    nodes = get_pointer(tree_nodes, FloatNode)
    nodes[_MASS_NODE].left_mass = leaf_ranges[_ROOT_NODE].mass = len(row_indices)
    depth = 0
    for index in range(_ROOT_NODE, 2 * bottom_count):
        # Each power of two starts a level.
        depth += index >> (depth + 1)
        first_leaf = leaf_ranges[index].first_leaf
        mass = leaf_ranges[index].mass
        if not mass:
            continue
        leaves = get_pointer(row_indices, np.uint32) + first_leaf
        is_divisible = index < bottom_count and mass > 1
        if is_divisible and _cut_random_column(nodes[index], sample, leaves, mass, columns, hash_counter(seed, index)):
            node = nodes[index]
            # Rows with NaN go to the side that has the majority of the other rows.
            nan_count = partition_leaves(node, leaves, mass, points, column_count, False)
            if nan_count and 2 * node.left_mass > mass - nan_count:
                partition_leaves(node, leaves, mass, points, column_count, True)
            leaf_ranges[2 * index].first_leaf = first_leaf
            leaf_ranges[2 * index].mass = node.left_mass
            leaf_ranges[2 * index + 1].first_leaf = first_leaf + node.left_mass
            leaf_ranges[2 * index + 1].mass = mass - node.left_mass
        else:
            descendant_count = bottom_count >> depth
            first_descendant = index * descendant_count - bottom_count
            path_length = depth + compute_average_path_length(mass)
            for bottom_index in range(first_descendant, first_descendant + descendant_count):
                depths[bottom_index] = depth
                path_lengths[bottom_index] = path_length


@jit_inline
def _find_bottom_index(
    forest_nodes: NDArray[np.void], tree_index: int, row: Pointer[np.float64], attribution: Float64Array | None
) -> int:
    """Return the bottom node that `row`, which may contain NaN, reaches. Add each cut's part to `attribution`."""
    bottom_count = forest_nodes.shape[1]
    nodes = get_pointer(forest_nodes, FloatNode) + tree_index * bottom_count
    mass = nodes[_MASS_NODE].left_mass
    index = _ROOT_NODE
    while index < bottom_count:
        node = nodes[index]
        value = row[node.axis]
        is_right = value > node.cut if value == value else 2 * node.left_mass <= mass
        if node.left_mass:
            child_mass = mass - node.left_mass if is_right else node.left_mass
            if attribution is not None:
                attribution[node.axis] += math.log(mass / child_mass)
            mass = child_mass
        index = 2 * index + is_right
    return index - bottom_count


@jit_kernel
def average_leaf_values(
    forest_nodes: NDArray[np.void],
    leaf_values: Float64Array,
    rows: Float64Array,
    block_scratch: UInt32Array,
    means: Float64Array,
) -> None:
    """Fill the zeroed `means` with the mean over the trees of `leaf_values[tree, bottom node]` for each of `rows`."""
    tree_count, bottom_count = forest_nodes.shape
    column_count = rows.shape[1]
    node_indices = get_pointer(block_scratch, np.uint32)
    for block_start in range(0, len(rows), ROW_BLOCK_SIZE):
        row_count = min(len(rows) - block_start, ROW_BLOCK_SIZE)
        block = get_pointer(rows, np.float64) + block_start * column_count
        totals = get_pointer(means, np.float64) + block_start
        for tree_index in range(tree_count):
            nodes = get_pointer(forest_nodes, FloatNode) + tree_index * bottom_count
            values = get_pointer(leaf_values, np.float64) + tree_index * bottom_count
            for row in range(row_count):
                node_indices[row] = _ROOT_NODE
            level_size = 1
            while level_size < bottom_count:
                for row in range(row_count):
                    node = nodes[node_indices[row]]
                    node_indices[row] = 2 * node_indices[row] + (block[row * column_count + node.axis] > node.cut)
                level_size *= 2
            for row in range(row_count):
                totals[row] += values[node_indices[row] - bottom_count]
        # The loop above sends NaN left, so a row that contains NaN is routed again.
        for row in range(row_count):
            point = block + row * column_count
            has_nan = False
            for column in range(column_count):
                has_nan |= math.isnan(point[column])
            if has_nan:
                totals[row] = 0.0
                for tree_index in range(tree_count):
                    totals[row] += leaf_values[tree_index, _find_bottom_index(forest_nodes, tree_index, point, None)]
            totals[row] /= tree_count


@jit_kernel
def accumulate_attribution(forest_nodes: NDArray[np.void], rows: Float64Array, attributions: Float64Array) -> None:
    """Add to `attributions[row, column]` the log of the factor by which each cut of that column reduced the mass."""
    for row in range(len(rows)):
        for tree_index in range(len(forest_nodes)):
            _find_bottom_index(forest_nodes, tree_index, get_pointer(rows[row], np.float64), attributions[row])
