"""A compact forest with the interface of StreamingForest, and access to the trees of either."""

from typing import NamedTuple

import numpy as np

from streamrcf.forest.anomaly_scores import compute_depth_score, compute_displacements, find_nearest_neighbor
from streamrcf.forest.attribution import compute_attribution
from streamrcf.forest.memory_layout import (
    TREE_PADDING,
    CompactNode,
    compute_compact_offsets,
    create_forest_shape,
    get_compact_forest_bytes,
    get_point_matrix,
    get_scratch_bytes,
    open_compact_forest,
)
from streamrcf.forest.sliding_window import learn_query, prefetch_forest, rebuild_trees
from streamrcf.forest.traversal import traverse_to_leaves
from streamrcf.jit.decorators import jit_kernel
from streamrcf.jit.pointers import get_pointer
from tests.forest.reference_tree import decode_tree

SCORE_DTYPE = np.dtype(
    [(kind, "f8") for kind in ("depth", "displacement", "collusive_displacement", "nearest", "nearest_row")]
)
_LEARN, _SCORE, _REBUILD = range(3)
_GUARD_BYTES = 4096
_GUARD_VALUE = 0xA5


def get_trees(forest):
    """Return the trees of a StreamingForest or a CompactForest as reference trees."""
    arrays = forest._arrays
    tree_mass = min(forest.learned, forest._shape.sample_size)
    points = arrays.points[:, : forest._parameters["dimensions"]]
    return [
        decode_tree(nodes, list(map(tuple, points[leaves[:tree_mass]].tolist())))
        for nodes, leaves in zip(arrays.nodes, arrays.leaves, strict=True)
    ]


class CompactArrays(NamedTuple):
    points: np.ndarray
    nodes: np.ndarray
    leaves: np.ndarray


class CompactForest:
    """Calls the forest's functions as the detector does, with guard bytes around its memory and scratch space."""

    def __init__(self, dimensions, trees, samples, window, seed=0):
        self.learned = 0
        self._parameters = {"dimensions": dimensions, "seed": seed}
        self._shape = shape = create_forest_shape(dimensions, trees, samples, window)
        byte_counts = (get_compact_forest_bytes(shape), get_scratch_bytes(shape))
        self._buffers = [np.full(byte_count + 2 * _GUARD_BYTES, _GUARD_VALUE, np.uint8) for byte_count in byte_counts]
        self._memory, self._scratch = (buffer[_GUARD_BYTES:-_GUARD_BYTES] for buffer in self._buffers)
        self._memory[:] = 0
        offsets = compute_compact_offsets(shape)
        node_shape = (trees, shape.sample_size + TREE_PADDING)
        self.window_rows = np.ndarray((shape.window_size, shape.row_width), np.int16, self._memory)
        self._arrays = CompactArrays(
            self.window_rows,
            np.ndarray(node_shape, CompactNode.dtype, self._memory, offsets.nodes),
            np.ndarray(node_shape, np.uint16, self._memory, offsets.leaves),
        )

    def learn(self, points):
        scores, _ = self._run_operation(_LEARN, points)
        self.learned += len(scores)

    def rebuild_trees(self):
        self._run_operation(_REBUILD, [])

    def score(self, points, kind="depth", min_age=0):
        scores, _ = self._run_operation(_SCORE, points, min_age)
        return scores[kind]

    def attribution(self, points):
        _, attributions = self._run_operation(_SCORE, points)
        return attributions[:, : self._parameters["dimensions"]]

    def _run_operation(self, operation, points, min_age=0):
        rows = np.array(points, np.int16, order="C").reshape(-1, self._parameters["dimensions"])
        scores = np.zeros(len(rows), SCORE_DTYPE)
        attributions = np.zeros((len(rows), self._shape.row_width, 2))
        forest_arguments = (self._shape, self._memory, self._scratch, self._parameters["seed"], self.learned)
        _run_kernel(*forest_arguments, operation, rows, min_age, scores, attributions)
        for buffer in self._buffers:
            assert (buffer[:_GUARD_BYTES] == _GUARD_VALUE).all()
            assert (buffer[-_GUARD_BYTES:] == _GUARD_VALUE).all()
        return scores, attributions


@jit_kernel
def _run_kernel(shape, memory, scratch, seed, learned_count, operation, rows, min_age, scores, attributions):
    forest = open_compact_forest(shape, get_pointer(memory, np.uint8), scratch, seed)
    prefetch_forest(forest)
    if operation == _REBUILD:
        rebuild_trees(forest, learned_count)
    for row in range(len(rows)):
        for axis in range(rows.shape[1]):
            get_point_matrix(forest)[shape.window_size, axis] = rows[row, axis]
        if operation == _LEARN:
            learn_query(forest, learned_count + row)
        else:
            traversal = traverse_to_leaves(forest, learned_count)
            score = scores[row]
            score.depth = compute_depth_score(forest, traversal)
            score.displacement, score.collusive_displacement = compute_displacements(forest)
            score.nearest, score.nearest_row = find_nearest_neighbor(forest, traversal, min_age)
            compute_attribution(forest, traversal, attributions[row])
