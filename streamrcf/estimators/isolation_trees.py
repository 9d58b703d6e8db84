"""Isolation trees (Liu, Ting and Zhou, 2008).

They have the nodes and cuts of random cut trees, but a height limit, so each is stored as a complete binary tree: the
root is node 1, the children of node i are 2i and 2i + 1, and node 0 holds the tree's mass. Every bottom node below a
leaf repeats that leaf's values, so all rows take the same number of steps.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.estimators.isolation_kernels import (
    ROW_BLOCK_SIZE,
    LeafRange,
    accumulate_attribution,
    average_leaf_values,
    build_isolation_tree,
    compute_average_path_length,
)
from streamrcf.forest.attribution import distribute_remainder
from streamrcf.forest.memory_layout import FloatNode
from streamrcf.jit.record_types import Float64Array, Int64Array, UInt32Array

# Path length ratios are rounded, so that the error of a long sum cannot lift the score of equal rows above 0.5.
_RATIO_DECIMALS = 12
# Avoids a division by zero for a row that meets no cut.
_MIN_ATTRIBUTION_SUM = 1e-300


class IsolationTrees(NamedTuple):
    """The arrays of an isolation forest, each with one row for each tree. A pickle holds the fields in this order."""

    nodes: NDArray[np.void]
    depths: Float64Array  # by bottom node: the depth of its leaf
    path_lengths: Float64Array  # by bottom node: that depth plus c(the leaf's mass)
    sample_size: int  # the n of the c(n) that normalizes the scores

    @classmethod
    def allocate_trees(cls, tree_count: int, sample_size: int) -> "IsolationTrees":
        """Return empty trees with a height limit of ceil(log2(sample_size)), at least 1."""
        shape = (tree_count, 1 << max(sample_size - 1, 1).bit_length())
        return cls(np.zeros(shape, FloatNode.stored_dtype), np.zeros(shape), np.zeros(shape), sample_size)

    @property
    def bottom_count(self) -> int:
        """The number of nodes in the lowest level of each tree."""
        return self.nodes.shape[1]

    def build_tree(
        self, tree_index: int, sample: Float64Array, row_indices: UInt32Array, columns: Int64Array, seed: int
    ) -> None:
        """Build one tree from the `row_indices` and `columns` of `sample`. Both index arrays are reordered."""
        leaf_ranges = np.zeros(2 * self.bottom_count, LeafRange.dtype)
        tree_arrays = (self.nodes[tree_index], self.depths[tree_index], self.path_lengths[tree_index])
        build_isolation_tree(*tree_arrays, sample, row_indices, columns, leaf_ranges, seed)

    def replace_first_trees(self, replacements: "IsolationTrees") -> "IsolationTrees":
        """Return these trees with the first ones replaced by `replacements`, whose height limit may differ."""
        bottom_count = max(self.bottom_count, replacements.bottom_count)
        trees = self._extend_height(bottom_count)
        replacements = replacements._extend_height(bottom_count)
        replaced_count = len(replacements.nodes)
        trees.nodes[:replaced_count] = replacements.nodes
        trees.depths[:replaced_count] = replacements.depths
        trees.path_lengths[:replaced_count] = replacements.path_lengths
        return trees

    def _extend_height(self, bottom_count: int) -> "IsolationTrees":
        """Return an equivalent copy with `bottom_count` bottom nodes. The added levels have no cuts."""
        nodes = np.zeros((len(self.nodes), bottom_count), FloatNode.stored_dtype)
        nodes[:, : self.bottom_count] = self.nodes
        repeat_count = bottom_count // self.bottom_count
        depths = np.repeat(self.depths, repeat_count, axis=1)
        return IsolationTrees(nodes, depths, np.repeat(self.path_lengths, repeat_count, axis=1), self.sample_size)

    def compute_scores(self, rows: Float64Array) -> Float64Array:
        """Return 2^(-E[h] / c(sample_size)) for each of `rows`."""
        average_length = compute_average_path_length(self.sample_size)
        ratios = self.compute_mean(self.path_lengths, rows) / average_length if average_length else np.ones(len(rows))
        return np.exp2(-ratios.round(_RATIO_DECIMALS))

    def compute_mean(self, leaf_values: Float64Array, rows: Float64Array) -> Float64Array:
        """Return, for each of `rows`, the mean over the trees of `leaf_values`: `depths` or `path_lengths`."""
        means = np.zeros(len(rows))
        average_leaf_values(self.nodes, leaf_values, rows, np.empty(ROW_BLOCK_SIZE, np.uint32), means)
        return means

    def compute_attribution(self, rows: Float64Array) -> Float64Array:
        """Return each column's part of each row's score, in proportion to the log of the mass that its cuts removed."""
        attributions = np.zeros(rows.shape)
        accumulate_attribution(self.nodes, rows, attributions)
        scores = self.compute_scores(rows)
        factors = scores / np.maximum(attributions.sum(axis=1), _MIN_ATTRIBUTION_SUM)
        return distribute_remainder(attributions * factors[:, None], scores)
