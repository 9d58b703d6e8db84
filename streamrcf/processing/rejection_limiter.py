"""Limits the rejections that one partition publishes for one input record.

The router divides the limit of a record among the partitions that receive its points. Each partition publishes the
first rejections of the record, in the order of the repartition topic, up to its allowance. The detector scores a batch
series by series, so rejections are found in another order: the limiter keeps the earliest and decides after the batch.
"""

from bisect import insort
from collections import Counter
from typing import NamedTuple

from streamrcf.processing.manifest import Manifest
from streamrcf.processing.rejections import EncodedRejection, OmittedRejections, build_point_fields, encode_rejection
from streamrcf.processing.sourced_points import NO_SOURCE, POSITION_BITS, SourcedPoints
from streamrcf.rejection_causes import RejectionCause


class _Candidate(NamedTuple):
    """A rejection that is published unless enough earlier ones of its input record are found."""

    stream_index: int
    cause: RejectionCause
    rejection: EncodedRejection


class RejectionLimiter:
    """Encodes the rejections of points, and charges them to the allowances in `manifest`."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._candidates_by_record: dict[tuple[int, int], list[_Candidate]] = {}
        self._omitted_counts: Counter[RejectionCause] = Counter()

    def reject_point(
        self, batch: SourcedPoints, row: int, stream_index: int, cause: RejectionCause, detail: str
    ) -> EncodedRejection | None:
        """Return the rejection of the point at `row`, or None if its record has a limit and the next flush decides.

        `stream_index` is unique among the points since the last flush, and orders them as the sequencer returned them.
        A derived point has no input record to report, so it is only counted.
        """
        if batch.source_indices[row] == NO_SOURCE:
            self._omitted_counts[cause] += 1
            return None
        record_key = int(batch.source_indices[row]), int(batch.sequence_numbers[row]) >> POSITION_BITS
        allowance = self._manifest.rejection_allowances.get(record_key)
        if allowance is None:
            return self._encode_point_rejection(batch, row, cause, detail)
        candidates = self._candidates_by_record.setdefault(record_key, [])
        if len(candidates) >= allowance:
            if not candidates or stream_index > candidates[-1].stream_index:
                self._omitted_counts[cause] += 1
                return None
            self._omitted_counts[candidates.pop().cause] += 1
        insort(candidates, _Candidate(stream_index, cause, self._encode_point_rejection(batch, row, cause, detail)))
        return None

    def flush_rejections(self) -> list[EncodedRejection | OmittedRejections]:
        """Return the limited rejections and the counts of omitted ones, once all released points have been scored."""
        if not self._candidates_by_record and not self._omitted_counts:
            return []
        outputs: list[EncodedRejection | OmittedRejections] = []
        for record_key, candidates in self._candidates_by_record.items():
            self._manifest.rejection_allowances[record_key] -= len(candidates)
            outputs += [candidate.rejection for candidate in candidates]
        outputs += [OmittedRejections(cause, count) for cause, count in self._omitted_counts.items()]
        self._candidates_by_record = {}
        self._omitted_counts = Counter()
        return outputs

    def remove_finished_allowances(self) -> None:
        """Remove the allowances of the input records of which no point is buffered or can still arrive."""
        manifest = self._manifest
        if not manifest.rejection_allowances:
            return
        # The last input record of a source can continue in the next repartition record.
        unfinished_records = set(enumerate((manifest.max_sequence_by_source >> POSITION_BITS).tolist()))
        for topic_state in manifest.input_topics.values():
            for batch in topic_state.reorder_buffer.batches:
                offsets = batch.sequence_numbers >> POSITION_BITS
                unfinished_records.update(zip(batch.source_indices.tolist(), offsets.tolist(), strict=True))
        manifest.rejection_allowances = {
            record_key: allowance
            for record_key, allowance in manifest.rejection_allowances.items()
            if record_key in unfinished_records
        }

    def _encode_point_rejection(
        self, batch: SourcedPoints, row: int, cause: RejectionCause, detail: str
    ) -> EncodedRejection:
        source = self._manifest.sources[batch.source_indices[row]]
        fields = build_point_fields(batch.points, row)
        return encode_rejection(source, int(batch.sequence_numbers[row]), cause, detail, fields)
