"""Watermarks: event times that an input topic has passed. They drive the silence alerts of its series."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streamrcf.time_units import SECOND_MS


def downsample_timestamps(times_ms: Iterable[int] | NDArray[np.int64]) -> list[int]:
    """Return the newest, 2nd, 4th, 8th newest (and so on) of the distinct seconds in `times_ms`, ascending, in ms."""
    seconds = np.unique(np.asarray(times_ms, np.int64) // SECOND_MS)
    ranks_from_newest = 1 << np.arange(len(seconds).bit_length())
    return (seconds[-ranks_from_newest[::-1]] * SECOND_MS).tolist()
