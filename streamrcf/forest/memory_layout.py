"""The layout of a forest in memory.

A tree of m points is m - 1 nodes in preorder and m leaves from left to right, so each subtree is one range of both
and needs no child pointers. A node holds a cut and the mass (the point count) of its left subtree; points at or below
the cut go left. A left mass of 0 marks an uncut subtree of equal points. A leaf holds a row index into `points`.

A compact forest has int16 points and computes a node's bounding box from its leaves. A cached-box forest has float64
points and stores every box, which is faster and takes many times the memory.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.forest.hashing import hash_counter
from streamrcf.jit.alignment import round_up_to_cache_line
from streamrcf.jit.decorators import jit_accessor, jit_inline
from streamrcf.jit.pointers import Pointer, cast_pointer, get_array_view, get_pointer
from streamrcf.jit.record_types import (
    ByteArray,
    Float64,
    Float64Array,
    KernelRecord,
    StoredName,
    UInt8,
    UInt32,
    UInt32Array,
)
from streamrcf.jit.simd import LANE_COUNT

# Unused nodes and leaves after each tree. Trees that are a power of two apart would compete for the same cache sets.
TREE_PADDING = 16


class FloatNode(KernelRecord):
    """A node of a cached-box forest or of an isolation tree."""

    cut: Float64
    axis: UInt32
    left_mass: Annotated[UInt32, StoredName("left")]


class CompactNode(KernelRecord):
    """A node of a compact forest. A store to `cut` truncates toward zero."""

    cut: Annotated[float, np.int16]
    axis: UInt8
    left_mass: UInt8


class PathStep(KernelRecord):
    """A subtree on the path of a query."""

    node_index: UInt32
    first_leaf: UInt32
    mass: UInt32
    isolation_probability: Float64  # that a random cut through the box of the subtree and the query separates them


class Cursor(KernelRecord):
    """The progress of one query in one tree."""

    query_offset: UInt32  # of the query's first coordinate in `ForestView.queries`
    leaf_depth: UInt32
    top_depth: UInt32  # the smallest depth whose step has an isolation probability
    tree_index: UInt32
    expected_inverse_depth: Float64  # of the query's insertion; 0 if the query equals its leaf


TreeNode = FloatNode | CompactNode
Coordinates = Pointer[np.number]
# `ForestView.box_offsets` is also passed as an argument, because numba removes a branch on None only for an argument.
BoxOffsets = Pointer[np.uint32]

_INT16_BYTES = np.dtype(np.int16).itemsize
_INT64_BYTES = np.dtype(np.int64).itemsize
_FLOAT64_BYTES = np.dtype(np.float64).itemsize
COMPACT_NODE_BYTES = CompactNode.dtype.itemsize
_PATH_STEP_BYTES = PathStep.dtype.itemsize
_CURSOR_BYTES = Cursor.dtype.itemsize


class ForestShape(NamedTuple):
    """The sizes that determine a forest's layout."""

    row_width: int  # the dimension count, rounded up to a multiple of LANE_COUNT
    tree_count: int
    sample_size: int  # points in each tree
    window_size: int  # points in the sliding window


class CachedBoxArrays(NamedTuple):
    """The arrays of a cached-box forest; see the fields of `ForestView` with the same names."""

    points: Float64Array
    nodes: NDArray[np.void]
    leaves: UInt32Array
    sampled_rows: UInt32Array
    box_offsets: UInt32Array


# Python passes plain tuples to kernels, because numba takes microseconds to find the type of a named tuple.
ShapeTuple = tuple[int, int, int, int]
ArrayTuple = tuple[Float64Array, NDArray[np.void], UInt32Array, UInt32Array, UInt32Array]


class ForestView(NamedTuple):
    """A forest's sizes, memory and scratch space, as kernels see them."""

    row_width: int
    tree_count: int
    sample_size: int
    window_size: int
    tree_stride: int  # elements from one tree's nodes, leaves or box offsets to those of the next tree
    hash_key: int
    points: Coordinates  # the window's rows, the query's row, then the low and high corner of each cached box
    queries: Coordinates  # `points`, or the caller's own rows if `window_size` is 0
    nodes: Pointer[TreeNode]
    leaves: Pointer[np.integer]
    sampled_rows: Pointer[np.integer]  # by sample slot, then by tree: the window row in that slot
    box_offsets: BoxOffsets | None  # by node: the offset of its box in `points`; None in a compact forest
    scratch_boxes: Coordinates  # by cursor: a low and a high corner
    steps: Pointer[PathStep]  # by depth, then by cursor
    cursors: Pointer[Cursor]
    replacement_flags: Pointer[np.int64]  # by tree: whether the point being learned changes its sample


class _StoredPointers(NamedTuple):
    points: Coordinates
    queries: Coordinates
    nodes: Pointer[TreeNode]
    leaves: Pointer[np.integer]
    sampled_rows: Pointer[np.integer]
    box_offsets: BoxOffsets | None


class CompactOffsets(NamedTuple):
    """Byte offsets in the memory of a compact forest. Its points start at 0."""

    nodes: int
    leaves: int
    sampled_rows: int
    end: int


class _ScratchOffsets(NamedTuple):
    """Byte offsets in a forest's scratch space. Its boxes start at 0."""

    cursors: int
    replacement_flags: int
    steps: int
    end: int


@jit_inline
def create_forest_shape(dimension_count: int, tree_count: int, sample_size: int, window_size: int) -> ForestShape:
    """Return a shape in which the sample fits the window, and the window is a multiple of the sample."""
    sample_size = min(sample_size, window_size)
    row_width = (dimension_count + LANE_COUNT - 1) // LANE_COUNT * LANE_COUNT
    return ForestShape(row_width, tree_count, sample_size, window_size // sample_size * sample_size)


@jit_inline
def compute_compact_offsets(shape: ForestShape) -> CompactOffsets:
    """Return where each array of a compact forest starts."""
    node_count = shape.tree_count * (shape.sample_size + TREE_PADDING)
    nodes = round_up_to_cache_line(_INT16_BYTES * (shape.window_size + 1) * shape.row_width)
    leaves = round_up_to_cache_line(nodes + COMPACT_NODE_BYTES * node_count)
    sampled_rows = round_up_to_cache_line(leaves + _INT16_BYTES * node_count)
    end = round_up_to_cache_line(sampled_rows + _INT16_BYTES * shape.tree_count * shape.sample_size)
    return CompactOffsets(nodes, leaves, sampled_rows, end)


@jit_inline
def _get_step_count(shape: ForestShape) -> int:
    """Return the capacity of `steps`: a tree can be as deep as its sample, and one step is written past the last."""
    return shape.tree_count * (shape.sample_size + 1)


@jit_inline
def _compute_scratch_offsets(shape: ForestShape) -> _ScratchOffsets:
    cursors = round_up_to_cache_line(_FLOAT64_BYTES * 2 * shape.tree_count * shape.row_width)
    replacement_flags = round_up_to_cache_line(cursors + _CURSOR_BYTES * shape.tree_count)
    steps = round_up_to_cache_line(replacement_flags + _INT64_BYTES * shape.tree_count)
    end = round_up_to_cache_line(steps + _PATH_STEP_BYTES * _get_step_count(shape))
    return _ScratchOffsets(cursors, replacement_flags, steps, end)


@jit_inline
def get_compact_forest_bytes(shape: ForestShape) -> int:
    """Return the size of the memory of a compact forest."""
    return compute_compact_offsets(shape).end


@jit_inline
def get_scratch_bytes(shape: ForestShape) -> int:
    """Return the size of the scratch space of either kind of forest. It keeps nothing between kernel calls."""
    return _compute_scratch_offsets(shape).end


@jit_inline
def _create_view(
    shape: ForestShape, seed: int, stored: _StoredPointers, scratch: ByteArray, coordinate_type: type[np.number]
) -> ForestView:
    offsets = _compute_scratch_offsets(shape)
    scratch_start = get_pointer(scratch, np.uint8)
    return ForestView(
        shape.row_width,
        shape.tree_count,
        shape.sample_size,
        shape.window_size,
        shape.sample_size + TREE_PADDING,
        hash_counter(seed, 0),
        stored.points,
        stored.queries,
        stored.nodes,
        stored.leaves,
        stored.sampled_rows,
        stored.box_offsets,
        cast_pointer(scratch_start, coordinate_type, 2 * shape.tree_count * shape.row_width),
        cast_pointer(scratch_start + offsets.steps, PathStep, _get_step_count(shape)),
        cast_pointer(scratch_start + offsets.cursors, Cursor, shape.tree_count),
        cast_pointer(scratch_start + offsets.replacement_flags, np.int64, shape.tree_count),
    )


@jit_inline
def open_compact_forest(shape: ForestShape, memory: Pointer[np.uint8], scratch: ByteArray, seed: int) -> ForestView:
    """Return a view of the compact forest at `memory`. Zeroed memory is an empty forest.

    The limits are 256 dimensions, a sample of 256 points and a window of 65,536 points.
    """
    offsets = compute_compact_offsets(shape)
    node_count = shape.tree_count * (shape.sample_size + TREE_PADDING)
    points = cast_pointer(memory, np.int16, (shape.window_size + 1) * shape.row_width)
    stored = _StoredPointers(
        points,
        points,
        cast_pointer(memory + offsets.nodes, CompactNode, node_count),
        cast_pointer(memory + offsets.leaves, np.uint16, node_count),
        cast_pointer(memory + offsets.sampled_rows, np.uint16, shape.tree_count * shape.sample_size),
        None,
    )
    return _create_view(shape, seed, stored, scratch, np.int16)


@jit_inline
def open_cached_box_forest(
    shape: ShapeTuple, arrays: ArrayTuple, scratch: ByteArray, seed: int, queries: Float64Array | None
) -> ForestView:
    """Return a view of the forest in `arrays`. With `queries` of None, the query is the row after the window."""
    points, nodes, leaves, sampled_rows, box_offsets = arrays
    stored = _StoredPointers(
        get_pointer(points, np.float64),
        get_pointer(points, np.float64) if queries is None else get_pointer(queries, np.float64),
        get_pointer(nodes, FloatNode),
        get_pointer(leaves, np.uint32),
        get_pointer(sampled_rows, np.uint32),
        get_pointer(box_offsets, np.uint32),
    )
    return _create_view(ForestShape(*shape), seed, stored, scratch, np.float64)


@jit_inline
def specialize_to_one_vector(forest: ForestView) -> ForestView:
    """Return `forest` with the constant LANE_COUNT as its `row_width`, so that inlined code loses its inner loops."""
    return ForestView(LANE_COUNT, *forest[1:])


@jit_inline
def get_query(forest: ForestView) -> Coordinates:
    """Return the query's row, which follows the rows of the window."""
    return forest.queries + forest.window_size * forest.row_width


@jit_accessor
def get_point_matrix(forest: ForestView) -> NDArray[np.number]:
    """Return a view of the points: point number n is in row `n % window_size`, and the query is in the last row."""
    return get_array_view(forest.points, (forest.window_size + 1, forest.row_width))
