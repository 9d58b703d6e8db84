"""Allocation of the arrays of a cached-box forest, and of scratch space."""

import numpy as np

from streamrcf.forest.input_validation import InvalidInputError
from streamrcf.forest.memory_layout import TREE_PADDING, CachedBoxArrays, FloatNode, ForestShape, get_scratch_bytes
from streamrcf.jit.alignment import allocate_aligned_matrix
from streamrcf.jit.record_types import ByteArray

# Kernels store offsets into the points in 32 bits.
_MAX_COORDINATE_COUNT = 2**31
_COORDINATES_PER_GB = 2**30 // np.dtype(np.float64).itemsize


def allocate_cached_box_arrays(shape: ForestShape) -> CachedBoxArrays:
    """Return the arrays of an empty forest. Raise InvalidInputError if `shape` exceeds the size limit."""
    box_count = shape.tree_count * shape.sample_size
    first_box_row = shape.window_size + 1
    row_count = first_box_row + 2 * box_count
    coordinate_count = row_count * shape.row_width
    if coordinate_count > _MAX_COORDINATE_COUNT:
        raise InvalidInputError(
            f"this forest would take {coordinate_count / _COORDINATES_PER_GB:,.0f} GB, and the limit is "
            f"{_MAX_COORDINATE_COUNT // _COORDINATES_PER_GB}: use fewer dimensions, trees or samples, "
            "or a shorter window"
        )
    node_shape = (shape.tree_count, shape.sample_size + TREE_PADDING)
    box_rows = first_box_row + 2 * np.arange(box_count).reshape(shape.tree_count, shape.sample_size)
    box_offsets = np.zeros(node_shape, np.uint32)
    box_offsets[:, : shape.sample_size] = box_rows * shape.row_width
    return CachedBoxArrays(
        points=allocate_aligned_matrix(row_count, shape.row_width),
        nodes=np.zeros(node_shape, FloatNode.dtype),
        leaves=np.zeros(node_shape, np.uint32),
        sampled_rows=np.zeros((shape.sample_size, shape.tree_count), np.uint32),
        box_offsets=box_offsets,
    )


def allocate_scratch(shape: ForestShape) -> ByteArray:
    """Return uninitialized scratch space for one thread's kernel calls on a forest of `shape`."""
    return np.empty(get_scratch_bytes(shape), np.uint8)
