"""The kernels of `StreamingForest`.

The first five parameters of each describe the forest. `learned_count` is an array of one element that a kernel
increments in place, so that a KeyboardInterrupt cannot leave the count behind the trees.
"""

from streamrcf.forest.anomaly_scores import compute_depth_score, compute_displacements, find_nearest_neighbor
from streamrcf.forest.attribution import compute_attribution
from streamrcf.forest.construction import restore_cached_boxes
from streamrcf.forest.memory_layout import ArrayTuple, ForestView, ShapeTuple, get_query, open_cached_box_forest
from streamrcf.forest.sliding_window import learn_query
from streamrcf.forest.traversal import traverse_to_leaves
from streamrcf.jit.decorators import jit_inline, jit_kernel
from streamrcf.jit.record_types import ByteArray, Float64Array, Int64Array

# The values of `score_code`. They are not an enum, whose type numba would look up in Python on every call.
DEPTH_SCORE, DISPLACEMENT_SCORE, COLLUSIVE_DISPLACEMENT_SCORE, NEAREST_SCORE, NO_SCORE = range(5)


@jit_kernel
def process_points(
    shape: ShapeTuple,
    arrays: ArrayTuple,
    scratch: ByteArray,
    seed: int,
    learned_count: Int64Array,
    points: Float64Array,
    scores: Float64Array,
    score_code: int,
    should_learn: bool,
) -> None:
    """Score each row of `points` into `scores`, then learn it if `should_learn`. An empty forest writes no score."""
    forest = open_cached_box_forest(shape, arrays, scratch, seed, None)
    for row in range(len(points)):
        _set_query(forest, points, row)
        if learned_count[0] and score_code != NO_SCORE:
            traversal = traverse_to_leaves(forest, learned_count[0])
            if score_code == DEPTH_SCORE:
                scores[row] = compute_depth_score(forest, traversal)
            elif score_code == NEAREST_SCORE:
                scores[row], _ = find_nearest_neighbor(forest, traversal, 0)
            else:
                displacement, collusive_displacement = compute_displacements(forest)
                scores[row] = displacement if score_code == DISPLACEMENT_SCORE else collusive_displacement
        if should_learn:
            learn_query(forest, learned_count[0])
            learned_count[0] += 1


@jit_kernel
def attribute_points(
    shape: ShapeTuple,
    arrays: ArrayTuple,
    scratch: ByteArray,
    seed: int,
    learned_count: Int64Array,
    points: Float64Array,
    scores: Float64Array,
    attributions: Float64Array,
) -> None:
    """Write the depth score and the attribution of each row of `points`. An empty forest writes nothing."""
    forest = open_cached_box_forest(shape, arrays, scratch, seed, None)
    for row in range(len(points) if learned_count[0] else 0):
        _set_query(forest, points, row)
        traversal = traverse_to_leaves(forest, learned_count[0])
        scores[row] = compute_depth_score(forest, traversal)
        compute_attribution(forest, traversal, attributions[row])


@jit_kernel
def restore_forest(
    shape: ShapeTuple, arrays: ArrayTuple, scratch: ByteArray, seed: int, learned_count: Int64Array
) -> None:
    """Compute the cached boxes of a forest whose other arrays were loaded from a pickle."""
    forest = open_cached_box_forest(shape, arrays, scratch, seed, None)
    box_offsets = forest.box_offsets
    if box_offsets is not None:
        for tree_index in range(forest.tree_count):
            restore_cached_boxes(forest, box_offsets, tree_index, min(learned_count[0], forest.sample_size))


@jit_inline
def _set_query(forest: ForestView, points: Float64Array, row: int) -> None:
    query = get_query(forest)
    for axis in range(points.shape[1]):
        query[axis] = points[row, axis]
