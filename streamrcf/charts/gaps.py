"""Finds the periods in which a series has no points, which a chart leaves empty."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

# A step is compared with this many steps on each side, so that a change of the series' interval is no gap.
NEIGHBOR_STEP_COUNT = 8
# The comparison is with the step of this rank, from the longest. Up to three gaps can therefore be neighbors, and
# under 2% of the steps between random arrivals count as gaps.
_REFERENCE_RANK = 4
# Two missed points are bridged.
GAP_FACTOR = 3


def find_gap_indices(time_ms: NDArray[np.int64] | NDArray[np.float64]) -> NDArray[np.intp]:
    """Return the index of each point of the ascending `time_ms` that is followed by a gap."""
    all_steps = np.diff(time_ms)
    step_indices = np.flatnonzero(all_steps > 0)
    steps = all_steps[step_indices]
    if not len(steps):
        return step_indices
    candidates = np.flatnonzero(steps > GAP_FACTOR * steps.min())
    padded_steps = np.pad(steps, NEIGHBOR_STEP_COUNT, constant_values=steps.min())
    windows = sliding_window_view(padded_steps, 2 * NEIGHBOR_STEP_COUNT + 1)[candidates]
    reference_steps = np.sort(windows, axis=1)[:, -_REFERENCE_RANK]
    return step_indices[candidates[steps[candidates] > GAP_FACTOR * reference_steps]]
