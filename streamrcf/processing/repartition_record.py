"""The record of the repartition topic: what one router read from one input topic for one partition."""

from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.processing.payloads import HistoryPoints, Payload
from streamrcf.processing.rejections import EncodedRejection
from streamrcf.processing.sourced_points import Source, SourcedPoints
from streamrcf.state.serialization import MAX_RECORD_VALUE_BYTES, StoredFormat


class SourceStatus(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """The router's progress in one input partition when it wrote the record. The field order is stored."""

    partition: int
    source_generation: str
    # Whether the input records have keys, so that a series can be expected to stay in this partition.
    is_keyed: bool
    # All records that the partition held this long before `wall_time_ms` have been routed. None while it has lag.
    caught_up_age_ms: int | None
    # All partitions of the repartition topic have acknowledged the input records before this offset.
    acknowledged_offset: int | None = None


class RoutedRejection(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """A rejection made by the router. It is deduplicated by its sequence number, as a point is."""

    source_index: int
    sequence_number: int
    rejection: EncodedRejection


class RejectionAllowance(NamedTuple):
    """The number of rejections that the receiving partition may publish for the input record at `offset`."""

    source_index: int
    offset: int
    rejection_count: int


class RepartitionRecord(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """Points, rejections and progress of one input topic. One without points and rejections is a heartbeat.

    Every source index refers to `source_statuses`. The field order is stored.
    """

    router_id: int
    wall_time_ms: int
    topic: str
    # The partition count of the input topic.
    partition_count: int
    source_statuses: list[SourceStatus]
    # Ascending event times that the topic has passed since the router's last record to all partitions.
    watermarks_ms: list[int] = []
    # Whether the topic has had any input record in that period.
    is_active: bool = False
    sourced_points: SourcedPoints | None = None
    # For each series in `sourced_points`, the highest event time in its source when its last point was read.
    source_times_ms: np.ndarray | None = None
    rejections: list[RoutedRejection] = []
    # Lists only the input records that have enough points to exceed the rejection limit.
    rejection_allowances: list[RejectionAllowance] = []
    # The points that feed a derived series of this partition. One that is also scored here is in both fields.
    member_points: SourcedPoints | None = None
    # A record with a payload is not from a router. Of its other fields, only `wall_time_ms` has a meaning.
    payload: Payload | None = None

    @staticmethod
    def from_payload(payload: Payload, wall_time_ms: int) -> "RepartitionRecord":
        return RepartitionRecord(0, wall_time_ms, "", 0, [], payload=payload)

    @staticmethod
    def deserialize(value: bytes) -> "RepartitionRecord":
        """Decode the value of a Kafka record. `StoredFormat.deserialize` lists the errors."""
        return REPARTITION_FORMAT.deserialize(value)

    def serialize(self) -> list[bytes]:
        """Return the values of as many Kafka records as the size requires.

        The points and rejections of each source stay in order, and only the last value reports progress.
        """
        value = REPARTITION_FORMAT.serialize(self)
        if len(value) <= MAX_RECORD_VALUE_BYTES:
            return [value]
        if isinstance(self.payload, HistoryPoints) and len(self.payload.points) > 1:
            halves = [msgspec.structs.replace(self, payload=half) for half in self.payload.split_in_halves()]
            return [value for half in halves for value in half.serialize()]
        entry_keys = self._list_entry_keys()
        distinct_keys = sorted(set(entry_keys))
        if len(distinct_keys) <= 1:
            return [value]
        median_key = distinct_keys[len(distinct_keys) // 2]
        is_in_first_half = np.array([key < median_key for key in entry_keys])
        first_half = msgspec.structs.replace(
            self._select_entries(is_in_first_half),
            source_statuses=[msgspec.structs.replace(status, caught_up_age_ms=None) for status in self.source_statuses],
            watermarks_ms=[],
        )
        return first_half.serialize() + self._select_entries(~is_in_first_half).serialize()

    def get_source(self, source_index: int) -> Source:
        status = self.source_statuses[source_index]
        return Source(self.topic, status.source_generation, status.partition)

    def select_rows(self, rows: NDArray[np.integer]) -> "RepartitionRecord":
        """Return a copy that has only those of `sourced_points` that are at `rows`."""
        if self.sourced_points is None or self.source_times_ms is None or not len(rows):
            return msgspec.structs.replace(self, sourced_points=None, source_times_ms=None)
        selected = self.sourced_points.take(rows)
        source_times_ms = np.empty(len(selected.points.series), np.int64)
        source_times_ms[selected.points.index] = self.source_times_ms[self.sourced_points.points.index[rows]]
        return msgspec.structs.replace(self, sourced_points=selected, source_times_ms=source_times_ms)

    def select_member_rows(self, rows: NDArray[np.integer]) -> "RepartitionRecord":
        """Return a copy that has only those of `member_points` that are at `rows`."""
        selected = self.member_points.take(rows) if self.member_points and len(rows) else None
        return msgspec.structs.replace(self, member_points=selected)

    def _list_entry_keys(self) -> list[tuple[int, int]]:
        """Return the source index and sequence number of each rejection, then each point, then each member point."""
        entry_keys = [(routed.source_index, routed.sequence_number) for routed in self.rejections]
        for sourced in filter(None, (self.sourced_points, self.member_points)):
            entry_keys += zip(sourced.source_indices.tolist(), sourced.sequence_numbers.tolist(), strict=True)
        return entry_keys

    def _select_entries(self, is_selected: NDArray[np.bool_]) -> "RepartitionRecord":
        """Return a copy with the entries that `is_selected` marks, in the order of `_list_entry_keys`."""
        bounds = np.cumsum([len(self.rejections), len(self.sourced_points or ())])
        is_rejection_selected, is_point_selected, is_member_selected = np.split(is_selected, bounds)
        rejections = [self.rejections[index] for index in np.flatnonzero(is_rejection_selected).tolist()]
        selected = self.select_rows(np.flatnonzero(is_point_selected))
        return msgspec.structs.replace(
            selected.select_member_rows(np.flatnonzero(is_member_selected)), rejections=rejections
        )


# Version 2 appended `acknowledged_offset` and the fields from `rejection_allowances` on. Version 1 gets their defaults.
REPARTITION_FORMAT = StoredFormat("the repartition record", RepartitionRecord, version=2)
