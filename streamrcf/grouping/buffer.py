"""Orders evidence by event time, and divides it into windows.

Evidence is held by its time of arrival, not by an event-time watermark, which one wrong clock would move for all.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from streamrcf.grouping.evidence import Evidence, EvidenceRow
from streamrcf.grouping.state import PendingEvidence
from streamrcf.time_units import MINUTE_MS, SECOND_MS

WINDOW_MS = 10 * SECOND_MS
# In running time: the length of a window, and 5 s for the skew between producers.
HOLD_MS = WINDOW_MS + 5 * SECOND_MS
# In running time: longer than a failover. After it, a stalled partition or a backlog delays no page any further.
MAX_HOLD_MS = 5 * MINUTE_MS
# About 10 MB. Beyond it, the older half is released.
MAX_PENDING_ROWS = 100_000
# Rows become Python objects this many at a time, which bounds their memory.
_CONVERSION_ROWS = 16_384


class EvidenceBuffer:
    """Holds evidence in `pending`, which it updates in place."""

    def __init__(self, pending: list[PendingEvidence]) -> None:
        self._pending = pending
        self._row_count = sum(len(entry.evidence) for entry in pending)

    def add_evidence(self, evidence: Evidence, arrival_time_ms: int) -> Evidence | None:
        """Hold `evidence`, and return the oldest windows if the buffer overflows."""
        if len(evidence):
            self._pending.append(PendingEvidence(arrival_time_ms, evidence))
            self._row_count += len(evidence)
        if self._row_count <= MAX_PENDING_ROWS:
            return None
        times_ms = np.sort(np.concatenate([entry.evidence.time_ms for entry in self._pending]))
        return self._release_windows(int(times_ms[-MAX_PENDING_ROWS // 2]))

    def release_due_evidence(self, complete_time_ms: int, now_ms: int) -> Evidence | None:
        """Return the windows of the evidence that has been held long enough, and all earlier windows."""
        due_time_ms = max(complete_time_ms - HOLD_MS, now_ms - MAX_HOLD_MS)
        if not self._pending or self._pending[0].arrival_time_ms > due_time_ms:
            return None
        due_entries = (entry for entry in self._pending if entry.arrival_time_ms <= due_time_ms)
        return self._release_windows(max(int(entry.evidence.time_ms.max()) for entry in due_entries))

    def release_all_evidence(self) -> Evidence:
        evidence = Evidence.concatenate([entry.evidence for entry in self._pending])
        self._pending.clear()
        self._row_count = 0
        return evidence

    def _release_windows(self, last_time_ms: int) -> Evidence:
        """Remove and return the rows of the windows up to and including that of `last_time_ms`."""
        end_ms = (last_time_ms // WINDOW_MS + 1) * WINDOW_MS
        released = []
        remaining = []
        for entry in self._pending:
            is_released = entry.evidence.time_ms < end_ms
            if is_released.all():
                released.append(entry.evidence)
            elif is_released.any():
                released.append(entry.evidence.take(is_released))
                remaining.append(PendingEvidence(entry.arrival_time_ms, entry.evidence.take(~is_released)))
            else:
                remaining.append(entry)
        self._pending[:] = remaining
        self._row_count -= sum(map(len, released))
        return Evidence.concatenate(released)


def iter_windows(evidence: Evidence) -> Iterator[list[EvidenceRow]]:
    """Yield the rows of each window of `evidence`, in an order that does not depend on the order of its rows."""
    order = evidence.sort_rows()
    chunks = (
        evidence.take(order[start : start + _CONVERSION_ROWS]) for start in range(0, len(order), _CONVERSION_ROWS)
    )
    rows = (row for chunk in chunks for row in chunk.iter_rows())
    for _, window_rows in groupby(rows, lambda row: row.time_ms // WINDOW_MS):
        yield list(window_rows)
