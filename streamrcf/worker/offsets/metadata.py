"""The metadata that is committed with each offset, for the partition's next owner and for the other routers."""

import msgspec
from aiokafka import OffsetAndMetadata

from streamrcf.kafka import offsets
from streamrcf.kafka.leader_epochs import LogEnd
from streamrcf.processing.mutes import Mute

# Version 1 has no `version` field. Version 2 adds `log_end`, `mutes` and `initial_partition_count`, and drops
# `first_seen`.
OFFSET_METADATA_VERSION = 2
# Earlier than any record, with room to subtract a timestamp in 64 bits.
_MIN_RECORD_TIME_MS = -(2**62)


class TimePosition(msgspec.Struct, array_like=True, frozen=True):
    """How far a fetched batch has advanced in time, for comparison with other partitions. The field order is stored."""

    record_time_ms: int = _MIN_RECORD_TIME_MS
    # The newest event time of a sample of series, by the hash of the series name.
    event_time_ms_by_series: dict[int, int] = {}


class OffsetMetadata(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Its size is bounded, since a broker accepts 4,096 characters by default.

    A repartition partition has only `log_end` and `mutes`. The other fields describe an input partition.
    """

    version: int = 1
    log_end: LogEnd | None = None
    topic_id: str = ""
    # The id of the repartition topic to which the records before the offset were written.
    repartition_topic_id: str = msgspec.field(default="", name="log_id")
    # How often the partition has been truncated under `topic_id`.
    truncation_count: int = msgspec.field(default=0, name="truncations")
    time_position: TimePosition = msgspec.field(default_factory=TimePosition, name="place")
    # The wall-clock time at which the router had read the whole partition. None while it lags.
    caught_up_time_ms: int | None = msgspec.field(default=None, name="caught_up_ms")
    # The number of partitions to which `worker.start` applies; the others are read from their beginning.
    initial_partition_count: int = 0
    # The active mutes, for `control.mutes`. Only one partition lists them.
    mutes: list[Mute] = []
    # Version 1 listed every input topic here. The checkpoints hold the same names, so the field is read and not used.
    input_topics_v1: dict[int, tuple[int, int]] = msgspec.field(default_factory=dict, name="first_seen")


def encode_offset_metadata(metadata: OffsetMetadata) -> str:
    """Return `metadata` as JSON in the current format version."""
    return msgspec.json.encode(msgspec.structs.replace(metadata, version=OFFSET_METADATA_VERSION)).decode()


def decode_offset_metadata(commit: OffsetAndMetadata | None) -> OffsetMetadata:
    """Return the metadata of `commit`, or the defaults if there is no commit or another program made it."""
    metadata = offsets.decode_offset_metadata(
        commit.metadata if commit else "", OffsetMetadata, OFFSET_METADATA_VERSION
    )
    return metadata or OffsetMetadata()
