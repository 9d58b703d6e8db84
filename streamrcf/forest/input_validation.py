"""The checks that a caller makes before it passes coordinates to a kernel."""

import numpy as np
from numpy.typing import NDArray

from streamrcf.errors import StreamrcfError

# The largest absolute value of a coordinate. The sum of a box's side lengths must stay finite.
MAX_COORDINATE = 1e300


class InvalidInputError(StreamrcfError, ValueError):
    """An argument of a forest or an estimator has an invalid type, shape or value."""


def check_coordinate_range(points: NDArray[np.floating], allow_nan: bool = False) -> None:
    """Raise InvalidInputError, naming the first such cell, if the matrix `points` has a value out of range."""
    min_value = (np.fmin if allow_nan else np.minimum).reduce(points, None, initial=0)
    max_value = (np.fmax if allow_nan else np.maximum).reduce(points, None, initial=0)
    if not (min_value >= -MAX_COORDINATE and max_value <= MAX_COORDINATE):
        row, column = np.argwhere((np.abs(points) > MAX_COORDINATE) | (np.isnan(points) & (not allow_nan)))[0]
        raise InvalidInputError(
            f"row {row}, column {column} is {points[row, column]}: values must be finite and within ±{MAX_COORDINATE:g}"
        )
