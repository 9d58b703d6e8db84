"""Drops the points and rejections that a restarted router sends again."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.processing.manifest import Manifest
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.processing.sourced_points import Source

_NO_SEQUENCE_NUMBER = -1


class SourceProgress(NamedTuple):
    """How far one partition of the repartition topic has received an input partition."""

    source: Source
    # The highest sequence number of a point or rejection, or -1.
    max_sequence_number: int
    # The highest `SourceStatus.acknowledged_offset`, or 0.
    acknowledged_offset: int


class Deduplicator:
    """Maintains the list of sources in `manifest`, and the progress in each."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._index_by_source = {source: index for index, source in enumerate(manifest.sources)}

    def get_source_progress(self) -> list[SourceProgress]:
        """Return the progress in every source, in the order in which the sources first appeared."""
        manifest = self._manifest
        max_sequence_numbers = manifest.max_sequence_by_source.tolist()
        return list(map(SourceProgress, manifest.sources, max_sequence_numbers, manifest.acknowledged_offset_by_source))

    def register_sources(self, record: RepartitionRecord) -> NDArray[np.int32]:
        """Record the acknowledged offsets of `record`, and return the manifest's index of each of its sources."""
        acknowledged_offsets = self._manifest.acknowledged_offset_by_source
        source_indices = []
        for status in record.source_statuses:
            source_index = self._get_or_add_source(Source(record.topic, status.source_generation, status.partition))
            acknowledged_offsets[source_index] = max(
                acknowledged_offsets[source_index], status.acknowledged_offset or 0
            )
            source_indices.append(source_index)
        return np.array(source_indices, np.int32)

    def remove_duplicates(self, record: RepartitionRecord, source_indices: NDArray[np.int32]) -> RepartitionRecord:
        """Return `record` with only its new points and rejections, and count those as received.

        `source_indices` is the result of `register_sources`.
        """
        max_sequence_numbers = self._manifest.max_sequence_by_source
        previous_maxima = max_sequence_numbers[source_indices]
        for routed in record.rejections:
            source_index = source_indices[routed.source_index]
            max_sequence_numbers[source_index] = max(max_sequence_numbers[source_index], routed.sequence_number)
        for batch, select_rows in (
            (record.sourced_points, RepartitionRecord.select_rows),
            (record.member_points, RepartitionRecord.select_member_rows),
        ):
            if batch:
                np.maximum.at(max_sequence_numbers, source_indices[batch.source_indices], batch.sequence_numbers)
                is_new = batch.sequence_numbers > previous_maxima[batch.source_indices]
                if not is_new.all():
                    record = select_rows(record, np.flatnonzero(is_new))
        if not record.rejections:
            return record
        rejections = [
            routed for routed in record.rejections if routed.sequence_number > previous_maxima[routed.source_index]
        ]
        return msgspec.structs.replace(record, rejections=rejections)

    def _get_or_add_source(self, source: Source) -> int:
        if source not in self._index_by_source:
            manifest = self._manifest
            self._index_by_source[source] = len(manifest.sources)
            manifest.sources.append(source)
            manifest.max_sequence_by_source = np.append(manifest.max_sequence_by_source, _NO_SEQUENCE_NUMBER)
            manifest.acknowledged_offset_by_source.append(0)
        return self._index_by_source[source]
