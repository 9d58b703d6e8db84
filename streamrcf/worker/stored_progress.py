"""What the scoring stage has stored about the input topics, for the router when committed offsets are not enough."""

from collections.abc import Collection, Mapping, Set
from typing import NamedTuple

from streamrcf.processing.processor import PartitionProcessor
from streamrcf.processing.sourced_points import POSITION_BITS, Source


class SourceOffsets(NamedTuple):
    """How far one source has been routed."""

    # The offset after the last record that has reached any repartition partition.
    next_offset: int
    # Every record before this offset has reached all its repartition partitions. State of format version 1 has 0.
    acknowledged_offset: int


class StoredProgress(NamedTuple):
    """The combined progress in the `partition_count` repartition partitions that this worker scores."""

    partition_count: int
    input_topics: Set[str]
    offsets_by_source: Mapping[Source, SourceOffsets]


def merge_stored_progress(processors: Collection[PartitionProcessor]) -> StoredProgress:
    """Return the highest progress of each source in `processors`. Heartbeats tell every partition of every source."""
    offsets_by_source: dict[Source, SourceOffsets] = {}
    for processor in processors:
        for source, max_sequence_number, acknowledged_offset in processor.get_source_progress():
            last_offset = max_sequence_number >> POSITION_BITS
            previous = offsets_by_source.get(source, SourceOffsets(0, 0))
            offsets_by_source[source] = SourceOffsets(
                max(previous.next_offset, last_offset + 1, acknowledged_offset),
                max(previous.acknowledged_offset, acknowledged_offset),
            )
    input_topics = {topic for processor in processors for topic in processor.input_topics}
    return StoredProgress(len(processors), input_topics, offsets_by_source)
