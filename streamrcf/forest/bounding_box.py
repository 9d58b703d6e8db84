"""Bounding boxes, and random cuts through them. A box is two pointers: to its low corner and to its high corner."""

from streamrcf.forest.memory_layout import BoxOffsets, Coordinates, ForestView, TreeNode
from streamrcf.jit.decorators import jit_helper, jit_inline
from streamrcf.jit.instructions import select_value
from streamrcf.jit.simd import (
    LANE_COUNT,
    Vector,
    compute_lengths,
    has_different_lane,
    load_vector,
    select_max,
    select_min,
    store_vector,
    sum_lanes,
)


@jit_inline
def extend_box(forest: ForestView, start_leaf: int, end_leaf: int, low: Coordinates, high: Coordinates) -> None:
    """Extend a box to contain the leaves from `start_leaf` up to `end_leaf`, which must be at least one leaf."""
    leaves = forest.leaves
    row_width = forest.row_width
    last_leaf = end_leaf - 1
    axis = 0
    while axis < row_width:
        points = forest.points + axis
        low_vector = load_vector(low + axis)
        high_vector = load_vector(high + axis)
        leaf = start_leaf
        while True:
            # Four leaves an iteration, repeating the last: most ranges are short, so the loop's exit is predictable.
            first = load_vector(points + leaves[leaf] * row_width)
            second = load_vector(points + leaves[min(leaf + 1, last_leaf)] * row_width)
            third = load_vector(points + leaves[min(leaf + 2, last_leaf)] * row_width)
            fourth = load_vector(points + leaves[min(leaf + 3, last_leaf)] * row_width)
            low_vector = select_min(low_vector, select_min(select_min(first, second), select_min(third, fourth)))
            high_vector = select_max(high_vector, select_max(select_max(first, second), select_max(third, fourth)))
            leaf += 4
            if leaf > last_leaf:
                break
        store_vector(low + axis, low_vector)
        store_vector(high + axis, high_vector)
        axis += LANE_COUNT


@jit_inline
def reset_box(forest: ForestView, leaf: int, low: Coordinates, high: Coordinates) -> None:
    """Set both corners of a box to the point of `leaf`."""
    point = forest.points + forest.leaves[leaf] * forest.row_width
    axis = 0
    while axis < forest.row_width:
        point_vector = load_vector(point + axis)
        store_vector(low + axis, point_vector)
        store_vector(high + axis, point_vector)
        axis += LANE_COUNT


@jit_inline
def get_cached_box(
    forest: ForestView, box_offsets: BoxOffsets, node_index: int, first_leaf: int, mass: int
) -> tuple[Coordinates, Coordinates]:
    """Return the box of a subtree in a cached-box forest. For an uncut subtree, both corners are its first point."""
    has_cut = (mass > 1) & (forest.nodes[node_index].left_mass > 0)
    low = forest.points + select_value(has_cut, box_offsets[node_index], forest.leaves[first_leaf] * forest.row_width)
    return low, low + select_value(has_cut, forest.row_width, 0)


@jit_inline
def get_subtree_box(
    forest: ForestView, box_offsets: BoxOffsets | None, node_index: int, first_leaf: int, mass: int
) -> tuple[Coordinates, Coordinates]:
    """Return the box of a subtree. A compact forest computes it in its first scratch box."""
    if box_offsets is not None:
        return get_cached_box(forest, box_offsets, node_index, first_leaf, mass)
    low = forest.scratch_boxes
    high = low + forest.row_width
    reset_box(forest, first_leaf, low, high)
    extend_box(forest, first_leaf, first_leaf + mass, low, high)
    return low, high


@jit_inline
def compute_gaps(values: Vector, low: Vector, high: Vector) -> Vector:
    """Return the distance from each lane of `values` to the interval from `low` to `high`."""
    return compute_lengths(select_min(values, high), select_max(values, low))


@jit_inline
def measure_box(row_width: int, query: Coordinates, low: Coordinates, high: Coordinates) -> tuple[float, float]:
    """Return the L1 distance from `query` to a box, and the sum of the box's side lengths."""
    query_vector = load_vector(query)
    low_vector = load_vector(low)
    high_vector = load_vector(high)
    distances = compute_gaps(query_vector, low_vector, high_vector)
    side_lengths = compute_lengths(low_vector, high_vector)
    axis = LANE_COUNT
    while axis < row_width:
        query_vector = load_vector(query + axis)
        low_vector = load_vector(low + axis)
        high_vector = load_vector(high + axis)
        distances = distances + compute_gaps(query_vector, low_vector, high_vector)
        side_lengths = side_lengths + compute_lengths(low_vector, high_vector)
        axis += LANE_COUNT
    return sum_lanes(distances, side_lengths)


@jit_inline
def compute_distance(row_width: int, query: Coordinates, low: Coordinates, high: Coordinates) -> float:
    """Return the L1 distance from `query` to a box, or to a point that is passed as both corners."""
    distance, _ = measure_box(row_width, query, low, high)
    return distance


@jit_inline
def sum_side_lengths(row_width: int, low: Coordinates, high: Coordinates) -> float:
    """Return the sum of a box's side lengths."""
    _, total_length = measure_box(row_width, low, low, high)
    return total_length


@jit_helper
def update_cached_box(forest: ForestView, box_offsets: BoxOffsets, node_index: int, first_leaf: int, mass: int) -> bool:
    """Set the cached box of a node to the union of its children's boxes, and return True if that changed it."""
    left_mass = forest.nodes[node_index].left_mass
    left_low, left_high = get_cached_box(forest, box_offsets, node_index + 1, first_leaf, left_mass)
    right_low, right_high = get_cached_box(
        forest, box_offsets, node_index + left_mass, first_leaf + left_mass, mass - left_mass
    )
    low, high = get_cached_box(forest, box_offsets, node_index, first_leaf, mass)
    has_changed = False
    axis = 0
    while axis < forest.row_width:
        old_low = load_vector(low + axis)
        new_low = select_min(load_vector(left_low + axis), load_vector(right_low + axis))
        old_high = load_vector(high + axis)
        new_high = select_max(load_vector(left_high + axis), load_vector(right_high + axis))
        store_vector(low + axis, new_low)
        store_vector(high + axis, new_high)
        has_changed |= has_different_lane(new_low, old_low) | has_different_lane(new_high, old_high)
        axis += LANE_COUNT
    return has_changed


@jit_inline
def set_cut(node: TreeNode, axis: int, low: float, high: float, fraction: float) -> None:
    """Cut `axis` at `fraction` of its range, so that low <= cut < high however the arithmetic rounds."""
    node.axis = axis
    exact_cut = low + fraction * (high - low)
    node.cut = exact_cut
    # An integer field truncates toward zero, and a cut must round down.
    rounded_cut = node.cut - (node.cut > exact_cut)
    node.cut = select_value(rounded_cut < high, rounded_cut, low)


@jit_inline
def cut_box(node: TreeNode, row_width: int, low: Coordinates, high: Coordinates, fraction: float) -> None:
    """Cut a box at `fraction` of its concatenated sides, whose total length must be positive.

    With a uniform `fraction`, each axis is cut with a probability proportional to its side length.
    """
    target_length = fraction * sum_side_lengths(row_width, low, high)
    cut_axis = 0
    length_before_axis = 0.0
    cumulative_length = 0.0
    for axis in range(row_width):
        side_length = high[axis] - low[axis]
        is_candidate = (side_length > 0) & (cumulative_length <= target_length)
        cut_axis = select_value(is_candidate, axis, cut_axis)
        length_before_axis = select_value(is_candidate, cumulative_length, length_before_axis)
        cumulative_length += side_length
    axis_fraction = min((target_length - length_before_axis) / (high[cut_axis] - low[cut_axis]), 1.0)
    set_cut(node, cut_axis, low[cut_axis], high[cut_axis], axis_fraction)
