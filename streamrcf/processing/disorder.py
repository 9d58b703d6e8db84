"""The disorder that an input topic's producers cause, and the reorder wait that follows from it."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.time_units import HOUR_MS, MINUTE_MS

# Bounds the latency that disorder can add. A point that is later than this is ignored here: no wait would save it.
MAX_REORDER_WAIT_MS = 5 * MINUTE_MS
# The highest lateness that has been observed underestimates the highest that occurs.
_WAIT_PER_LATENESS = 1.5
# A single out-of-order point must not delay a whole topic.
_MIN_OUT_OF_ORDER_COUNT = 2
# An observation counts in its own window and in the next, so the wait ends one to two windows after the disorder.
_WINDOW_MS = HOUR_MS


class Predecessors(NamedTuple):
    """For each point of a batch, the point of the same series that arrived just before it."""

    # The predecessor's event time less the point's own; 0 for the first point of a series.
    lateness_ms: NDArray[np.int64]
    arrival_times_ms: NDArray[np.int64]
    is_same_source: NDArray[np.bool_]


class DisorderWindow(msgspec.Struct, forbid_unknown_fields=True):
    """The out-of-order points in one window of running time."""

    out_of_order_count: int = 0
    max_lateness_ms: int = 0


class DisorderEstimate(msgspec.Struct, forbid_unknown_fields=True):
    """The recent lateness of one input topic: by how much a point's event time precedes that of its predecessor."""

    window_start_ms: int = 0
    current_window: DisorderWindow = msgspec.field(default_factory=DisorderWindow)
    previous_window: DisorderWindow = msgspec.field(default_factory=DisorderWindow)

    @property
    def reorder_wait_ms(self) -> int:
        """The running time for which points wait for their predecessors; 0 for a topic in order."""
        if self.current_window.out_of_order_count + self.previous_window.out_of_order_count < _MIN_OUT_OF_ORDER_COUNT:
            return 0
        max_lateness_ms = max(self.current_window.max_lateness_ms, self.previous_window.max_lateness_ms)
        return min(int(_WAIT_PER_LATENESS * max_lateness_ms), MAX_REORDER_WAIT_MS)

    def advance_window(self, now_ms: int) -> None:
        """Start a new window if the current one has ended at running time `now_ms`."""
        if now_ms - self.window_start_ms >= _WINDOW_MS:
            self.previous_window = self.current_window
            self.current_window = DisorderWindow()
            self.window_start_ms = now_ms

    def record_lateness(self, lateness_ms: NDArray[np.int64], tolerance_ms: int) -> None:
        """Count the values of `lateness_ms` that exceed `tolerance_ms` and that a wait could make up for."""
        lateness_ms = lateness_ms[(lateness_ms > tolerance_ms) & (lateness_ms <= MAX_REORDER_WAIT_MS)]
        if len(lateness_ms):
            window = self.current_window
            window.out_of_order_count += len(lateness_ms)
            window.max_lateness_ms = max(window.max_lateness_ms, int(lateness_ms.max()))
