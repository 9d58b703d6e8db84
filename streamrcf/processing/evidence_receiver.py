"""Passes each row of evidence to the grouper once, and tracks how far all partitions have reported."""

from typing import NamedTuple

import msgspec
import numpy as np

from streamrcf.grouping.evidence import Evidence
from streamrcf.processing.payloads import EvidenceReport
from streamrcf.processing.running_clock import MIN_TIME_MS, RunningClock

# A buffered point, or an open interval of a derived series, is released within this many records of its partition.
_RECORDS_UNTIL_RELEASE = 20_000


class ReceivedRows(NamedTuple):
    """The keys (int64) of the rows of one report, whose records end at `end_offset`."""

    end_offset: int
    row_keys: np.ndarray


class ReporterState(msgspec.Struct, forbid_unknown_fields=True):
    """What the grouping partition has received from one partition."""

    source_generation: str
    # All evidence of the records before this offset has been received.
    next_offset: int = 0
    # The highest `EvidenceReport.checkpoint_offset`. The rows of earlier records cannot be reported again.
    checkpoint_offset: int = 0
    received_rows: list[ReceivedRows] = []
    # All evidence has been received for the input that existed at this running time of the grouping partition.
    complete_time_ms: int = MIN_TIME_MS


class EvidenceReceiver:
    """Updates `reporters`, the state of each of `partition_count` partitions, in place.

    After a crash or a rebalance, a partition reports some records again, in other batches. So a report that overlaps
    earlier ones is compared with them row by row.
    """

    def __init__(self, reporters: dict[int, ReporterState], partition_count: int, clock: RunningClock) -> None:
        self._reporters = reporters
        self._partition_count = partition_count
        self._clock = clock

    @property
    def complete_time_ms(self) -> int:
        """The running time up to which every partition has reported."""
        if len(self._reporters) < self._partition_count:
            return MIN_TIME_MS
        return min(reporter.complete_time_ms for reporter in self._reporters.values())

    def receive_report(self, report: EvidenceReport) -> Evidence | None:
        """Account for `report`, and return those of its rows that are new."""
        reporter = self._get_reporter(report)
        # Only a zombie worker starts before a checkpoint. The partition's owner reports the same records.
        if report.end_offset <= reporter.next_offset or report.start_offset < reporter.checkpoint_offset:
            return None
        evidence = _select_new_rows(report, reporter)
        if report.checkpoint_offset > reporter.checkpoint_offset:
            reporter.checkpoint_offset = report.checkpoint_offset
            reporter.received_rows = [
                received for received in reporter.received_rows if received.end_offset > report.checkpoint_offset
            ]
        if progress := report.progress:
            reporter.next_offset = report.end_offset
            record_time_ms = self._clock.convert_wall_time(progress.router_id, progress.wall_time_ms)
            reporter.complete_time_ms = max(reporter.complete_time_ms, record_time_ms - progress.lag_ms)
        return evidence

    def _get_reporter(self, report: EvidenceReport) -> ReporterState:
        reporter = self._reporters.get(report.partition)
        if reporter is None or reporter.source_generation != report.source_generation:
            # The old offsets have no meaning now, but the points that lost records had released are released again.
            old_rows = reporter.received_rows if reporter else []
            end_offset = report.end_offset + _RECORDS_UNTIL_RELEASE
            received_rows = [received._replace(end_offset=end_offset) for received in old_rows]
            reporter = ReporterState(report.source_generation, received_rows=received_rows)
            self._reporters[report.partition] = reporter
        return reporter


def _select_new_rows(report: EvidenceReport, reporter: ReporterState) -> Evidence | None:
    """Return the rows of `report` that `reporter` has not sent before, and record them as received."""
    evidence = report.evidence
    if evidence is None:
        return None
    row_keys = evidence.compute_row_keys()
    if overlapping_keys := [keys for end_offset, keys in reporter.received_rows if end_offset > report.start_offset]:
        new_rows = np.flatnonzero(~np.isin(row_keys, np.concatenate(overlapping_keys)))
        evidence = evidence.take(new_rows)
    # The duplicates are recorded too: they belong to these records, which can be reported a third time.
    reporter.received_rows.append(ReceivedRows(report.end_offset, row_keys))
    return evidence
