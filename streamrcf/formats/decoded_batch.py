"""The output of a decoder."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.points import Points
from streamrcf.rejection_causes import RejectionCause


class DecodeRejection(NamedTuple):
    """A rejected record or point. `record_index` and `position` are as in DecodedBatch."""

    record_index: int
    position: int
    cause: RejectionCause
    detail: str


@dataclass(frozen=True)
class DecodedBatch:
    """The points and rejections of the first `record_count` records that a decoder was given.

    Point i comes from `records[record_indices[i]]`. `positions[i]` is its index among the points of that record,
    skipped and rejected ones included, so it does not depend on the `include` and `exclude` settings.
    """

    points: Points
    record_indices: NDArray[np.int32]
    positions: NDArray[np.int32]
    rejections: list[DecodeRejection]
    skipped_count: int
    record_count: int
