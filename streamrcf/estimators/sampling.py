"""The choice of rows for each tree."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix

from streamrcf.jit.record_types import Float64Array, Int64Array, UInt32Array

# Rows that have passed validation.
FeatureMatrix: TypeAlias = NDArray[np.floating] | csr_array | csr_matrix


def convert_to_dense(rows: FeatureMatrix) -> Float64Array:
    """Return `rows` as the one array type that the kernels are compiled for, without a copy if possible."""
    dense_rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
    return np.require(dense_rows, np.float64, ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])


class Reservoir:
    """A uniform sample without replacement, drawn in one pass (Algorithm R). It is the same for any chunk sizes."""

    def __init__(self, capacity: int, column_count: int, seed: int) -> None:
        self.rows: Float64Array = np.empty((0, column_count))
        self.offered_count = 0
        self._capacity = capacity
        self._generator = np.random.default_rng(seed)

    def add_rows(self, matrix: FeatureMatrix, frequencies: Int64Array | None = None) -> None:
        """Offer each row of `matrix` to the sample: once, or in proportion to `frequencies` and once on average."""
        row_indices = np.arange(matrix.shape[0])
        if frequencies is not None:
            cumulative_counts = np.floor(np.cumsum(frequencies / frequencies.mean()) + self._generator.random())
            row_indices = np.repeat(row_indices, np.diff(cumulative_counts, prepend=0).astype(np.int64))
        free_count = min(self._capacity - len(self.rows), len(row_indices))
        appended_indices, candidate_indices = np.split(row_indices, [free_count])
        # Always a copy: an unpickled array may be read-only.
        self.rows = np.concatenate([self.rows, convert_to_dense(matrix[appended_indices])])
        self.offered_count += len(row_indices)

        # The n-th row draws one of n slots, and enters the sample if that slot exists. The last row in a slot wins.
        slot_counts = np.arange(self.offered_count - len(candidate_indices) + 1, self.offered_count + 1)
        slots = (self._generator.random(len(candidate_indices)) * slot_counts).astype(np.int64)
        is_accepted = slots < self._capacity
        row_index_by_slot = np.full(len(self.rows), -1)
        np.maximum.at(row_index_by_slot, slots[is_accepted], candidate_indices[is_accepted])
        is_replaced = row_index_by_slot >= 0
        self.rows[is_replaced] = convert_to_dense(matrix[row_index_by_slot[is_replaced]])

    def __getstate__(self) -> dict[str, object]:
        return {_STORED_NAMES.get(name, name): value for name, value in vars(self).items()}

    def __setstate__(self, state: dict[str, object]) -> None:
        attribute_names = {stored_name: name for name, stored_name in _STORED_NAMES.items()}
        vars(self).update({attribute_names.get(name, name): value for name, value in state.items()})


# The attributes of a reservoir that have another key in a pickle.
_STORED_NAMES = {"offered_count": "seen", "_generator": "_random"}


def split_sample(row_count: int, tree_count: int, sample_size: int, generator: np.random.Generator) -> UInt32Array:
    """Return `sample_size` distinct row indices for each tree, from as few shuffles of the rows as possible."""
    trees_per_shuffle = row_count // sample_size
    shuffle_count = -(-tree_count // trees_per_shuffle)
    shuffles = [generator.permutation(row_count)[: trees_per_shuffle * sample_size] for _ in range(shuffle_count)]
    return np.concatenate(shuffles).reshape(-1, sample_size)[:tree_count].astype(np.uint32)


def compact_sample(matrix: FeatureMatrix, tree_rows: Sequence[Int64Array]) -> tuple[Float64Array, list[UInt32Array]]:
    """Return the rows of `matrix` that occur in `tree_rows`, and each tree's indices into those rows."""
    used_rows = np.unique(np.concatenate(tree_rows))
    tree_row_indices = [used_rows.searchsorted(rows).astype(np.uint32) for rows in tree_rows]
    return convert_to_dense(matrix[used_rows]), tree_row_indices
