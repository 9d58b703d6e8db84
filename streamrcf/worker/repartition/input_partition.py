"""An input partition while this worker routes it."""

from dataclasses import dataclass, field

from aiokafka import TopicPartition

from streamrcf.processing.sourced_points import Source
from streamrcf.worker.offsets.cursor import LogCursor
from streamrcf.worker.offsets.metadata import OffsetMetadata, TimePosition

# Small, since the size of the partition's records is not known before the first poll.
_INITIAL_MAX_POLL_RECORDS = 16
_GENERATION_SEPARATOR = "."


@dataclass
class InputPartition:
    """The read position and the fetch limits of one input partition."""

    partition: TopicPartition
    # Every record before its offset has been passed to the producer.
    cursor: LogCursor
    metadata: OffsetMetadata
    # Kafka has acknowledged the points of every record before this offset, in all repartition partitions.
    acknowledged_offset: int = field(init=False)
    end_offset: int | None = None
    is_caught_up: bool = False
    # True if a series can be expected to stay in this partition.
    is_keyed: bool = False
    max_poll_records: int = _INITIAL_MAX_POLL_RECORDS
    previous_time_position: TimePosition = field(default_factory=TimePosition)

    def __post_init__(self) -> None:
        self.acknowledged_offset = self.cursor.offset

    @property
    def source(self) -> Source:
        """The identity under which the offsets of this partition only ever increase."""
        generation = f"{self.metadata.topic_id}{_GENERATION_SEPARATOR}{self.metadata.truncation_count}"
        return Source(self.partition.topic, generation, self.partition.partition)

    @property
    def lag_records(self) -> int:
        return max((self.end_offset or 0) - self.cursor.offset, 0)

    def advance_position(self, position: int, end_offset: int | None, caught_up_time_ms: int | None) -> None:
        """Advance to `position`. `caught_up_time_ms` is the time of the fetch if it reached the end, else None."""
        self.cursor.offset = position
        self.end_offset = end_offset
        self.is_caught_up = caught_up_time_ms is not None
        self.metadata.caught_up_time_ms = caught_up_time_ms

    def record_time_position(self, time_position: TimePosition) -> None:
        """Store the position of the latest batch, and keep that of the batch before it."""
        self.previous_time_position = self.metadata.time_position
        self.metadata.time_position = time_position

    def start_new_generation(self) -> None:
        """Change `source` after a truncation, so that reused offsets are not dropped as duplicates."""
        self.metadata.truncation_count += 1


def parse_generation(generation: str) -> tuple[str, int]:
    """Return the topic id and the truncation count in the `source_generation` of an `InputPartition.source`."""
    topic_id, _, truncation_count = generation.rpartition(_GENERATION_SEPARATOR)
    return topic_id, int(truncation_count)
