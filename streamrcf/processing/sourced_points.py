"""Points together with the input records that they came from."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.points import Points

# A sequence number is `offset << POSITION_BITS | position`: a record's offset, and a point's position in the record.
POSITION_BITS = 20
# The source index of a derived point, which no input record holds. It is never stored.
NO_SOURCE = -1


class Source(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    """An input partition. `source_generation` changes when its offsets go back, as on truncation or recreation."""

    topic: str
    source_generation: str
    partition: int


class SourcedPoints(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """Points, each with an index into a list of sources (int32) and its sequence number in that source (int64)."""

    points: Points
    source_indices: np.ndarray
    sequence_numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.sequence_numbers)

    def take(self, rows: NDArray[np.integer]) -> "SourcedPoints":
        """Return the points at `rows`, in that order."""
        return SourcedPoints(self.points.take(rows), self.source_indices[rows], self.sequence_numbers[rows])

    @staticmethod
    def concatenate(batches: Sequence["SourcedPoints"]) -> "SourcedPoints":
        """Return the points of all `batches` in order. The batches must index the same list of sources."""
        if len(batches) == 1:
            return batches[0]
        return SourcedPoints(
            Points.concatenate([batch.points for batch in batches]),
            np.concatenate([np.empty(0, np.int32), *(batch.source_indices for batch in batches)]),
            np.concatenate([np.empty(0, np.int64), *(batch.sequence_numbers for batch in batches)]),
        )
