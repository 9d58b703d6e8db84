"""Collects the evidence of one partition into reports for the grouping partition."""

from collections.abc import Iterator

import msgspec

from streamrcf.grouping.evidence import Evidence
from streamrcf.processing.payloads import EvidenceReport, ReportedProgress
from streamrcf.processing.running_clock import MIN_TIME_MS
from streamrcf.state.serialization import MAX_RECORD_VALUE_BYTES

# A partition without evidence reports its progress this often, in running time. It adds to the delay of a page.
_PROGRESS_INTERVAL_MS = 2000
# Bounds the memory of the rows that wait for the end of a large batch.
_MAX_UNREPORTED_ROWS = 5000
# Leaves room for the other fields of the record.
_MAX_EVIDENCE_BYTES = MAX_RECORD_VALUE_BYTES - 1024


class EvidenceReporter:
    """Reports once for each batch of records. The batches can differ in a replay, so the receiver deduplicates."""

    def __init__(self) -> None:
        self._empty_report = EvidenceReport(0, "", 0, 0, 0)
        self._unreported: list[Evidence] = []
        self._unreported_row_count = 0
        self._has_batch_evidence = False
        self._last_report_ms = MIN_TIME_MS

    def start_batch(self, empty_report: EvidenceReport) -> None:
        """Start a batch of records, whose reports are copies of `empty_report`."""
        self._empty_report = empty_report
        self._has_batch_evidence = False

    def add_evidence(self, evidence: Evidence) -> Iterator[EvidenceReport]:
        """Add `evidence` to the batch, and yield reports if many rows have accumulated."""
        if not len(evidence):
            return
        self._unreported.append(evidence)
        self._unreported_row_count += len(evidence)
        self._has_batch_evidence = True
        if self._unreported_row_count > _MAX_UNREPORTED_ROWS:
            yield from self._drain_reports()

    def finish_batch(self, progress: ReportedProgress, now_ms: int) -> list[EvidenceReport]:
        """Return the remaining reports of the batch, which ends at running time `now_ms`. The last has `progress`."""
        if not self._has_batch_evidence and now_ms - self._last_report_ms < _PROGRESS_INTERVAL_MS:
            return []
        self._last_report_ms = now_ms
        *earlier_reports, last_report = self._drain_reports() or [self._empty_report]
        return [*earlier_reports, msgspec.structs.replace(last_report, progress=progress)]

    def _drain_reports(self) -> list[EvidenceReport]:
        if not self._unreported:
            return []
        evidence = Evidence.concatenate(self._unreported)
        self._unreported = []
        self._unreported_row_count = 0
        return [
            msgspec.structs.replace(self._empty_report, evidence=part) for part in evidence.split(_MAX_EVIDENCE_BYTES)
        ]
