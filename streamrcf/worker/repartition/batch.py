"""Splits a decoded batch of one input topic by the partitions of each series and of the families that it feeds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.formats.decoded_batch import DecodedBatch
from streamrcf.kafka.fetch_result import KafkaRecord
from streamrcf.points import MAX_REJECTIONS_PER_RECORD, is_in_future
from streamrcf.processing.member_routing import MemberRouter
from streamrcf.processing.partitioning import compute_stable_hash
from streamrcf.processing.rejections import build_point_fields, build_record_fields, encode_rejection
from streamrcf.processing.repartition_record import RejectionAllowance, RepartitionRecord, RoutedRejection
from streamrcf.processing.sourced_points import POSITION_BITS, Source, SourcedPoints
from streamrcf.processing.watermarks import downsample_timestamps
from streamrcf.rejection_causes import RejectionCause
from streamrcf.worker.key_hash import get_key_hash

# The bytes of a larger input record go only with its first rejection.
_MAX_REPEATED_VALUE_BYTES = 1024
# Enough for a time in milliseconds up to the year 9999.
_TIME_BITS = 48
_FUTURE_DETAIL = "the time is over an hour ahead of the clock"


class _PendingRejection(NamedTuple):
    """A rejection that is not yet encoded. `row` is its point, or None if the decoder produced no point."""

    record_index: int
    position: int
    cause: RejectionCause
    detail: str
    row: int | None


class RepartitionBatch:
    """The result `decoded` of `records`, which are ordered by source. `record_source_indices` has each one's source."""

    def __init__(
        self,
        records: Sequence[KafkaRecord],
        record_source_indices: NDArray[np.int32],
        decoded: DecodedBatch,
        member_router: MemberRouter,
        wall_time_ms: int,
    ) -> None:
        self.records = records
        self.record_source_indices = record_source_indices
        self._decoded = decoded
        points = decoded.points
        offsets = np.array([record.offset for record in records], np.int64)
        sequence_numbers = offsets[decoded.record_indices] << POSITION_BITS | decoded.positions
        self.sourced_points = SourcedPoints(points, record_source_indices[decoded.record_indices], sequence_numbers)
        hashes_by_series = np.array([get_key_hash(series.name) for series in points.series], np.int64)
        # One for each point.
        self.series_hashes = hashes_by_series[points.index]
        self._is_future = is_in_future(points.time_ms, wall_time_ms)
        self._routed = member_router.route_points(points, ~self._is_future)
        # A producer's clock that runs ahead must not make the other series look silent.
        self._passed_time_ms = np.where(self._is_future, 0, points.time_ms.clip(0, wall_time_ms))
        self._rejections = self._select_rejections()

    @property
    def rejection_count(self) -> int:
        return len(self._rejections)

    def compute_watermarks_ms(self) -> list[int]:
        """Return a few increasing event times that the topic has passed in this batch."""
        return downsample_timestamps(self._passed_time_ms[~self._is_future])

    def build_records(self, progress_record: RepartitionRecord, partition_count: int) -> dict[int, RepartitionRecord]:
        """Return a copy of `progress_record` with the points and rejections of each partition that gets any."""
        all_points = msgspec.structs.replace(
            progress_record, sourced_points=self.sourced_points, source_times_ms=self._compute_source_times_ms()
        )
        row_partitions = self.series_hashes % partition_count
        rows = self._routed.is_scored.nonzero()[0]
        # numpy sorts 16-bit integers in linear time.
        rows = rows[row_partitions[rows].astype(np.int16).argsort(kind="stable")]
        row_groups = np.split(rows, np.diff(row_partitions[rows]).nonzero()[0] + 1) if len(rows) else []
        records = {int(row_partitions[group[0]]): all_points.select_rows(group) for group in row_groups}
        for partition, member_rows in self._routed.member_rows_by_partition.items():
            member_points = self.sourced_points.take(member_rows)
            records[partition] = msgspec.structs.replace(
                records.get(partition, progress_record), member_points=member_points
            )

        for partition, routed in self._route_rejections(progress_record, partition_count).items():
            records[partition] = msgspec.structs.replace(records.get(partition, progress_record), rejections=routed)
        for partition, allowances in self._divide_allowances(row_partitions).items():
            records[partition] = msgspec.structs.replace(records[partition], rejection_allowances=allowances)
        return records

    def _compute_source_times_ms(self) -> NDArray[np.int64]:
        """Return for each series the newest event time in its source at the arrival of the series' last point."""
        points = self.sourced_points.points
        # The source index in the high bits restarts the running maximum for each source.
        keyed_times = self.sourced_points.source_indices.astype(np.int64) << _TIME_BITS | self._passed_time_ms
        source_times_ms = np.zeros(len(points.series), np.int64)
        np.maximum.at(source_times_ms, points.index, np.maximum.accumulate(keyed_times) & ((1 << _TIME_BITS) - 1))
        return source_times_ms

    def _select_rejections(self) -> list[_PendingRejection]:
        """Return the decoder's rejections and those of future points, at most MAX_REJECTIONS_PER_RECORD a record.

        The detail of the last rejection of a record counts the future points past the limit.
        """
        decoded = self._decoded
        rejections_by_record: defaultdict[int, list[_PendingRejection]] = defaultdict(list)
        for rejection in decoded.rejections:
            rejections_by_record[rejection.record_index].append(_PendingRejection(*rejection, row=None))
        for record_index, rows in self._group_rows_by_record(self._is_future.nonzero()[0]):
            rejections = rejections_by_record[record_index]
            kept_rows = rows[: MAX_REJECTIONS_PER_RECORD - len(rejections)].tolist()
            cause = RejectionCause.TIME_IN_FUTURE
            rejections += [
                _PendingRejection(record_index, int(decoded.positions[row]), cause, _FUTURE_DETAIL, row)
                for row in kept_rows
            ]
            if omitted_count := len(rows) - len(kept_rows):
                suffix = f" (and {omitted_count} more points in this record are over an hour ahead of the clock)"
                rejections[-1] = rejections[-1]._replace(detail=rejections[-1].detail + suffix)
        return [rejection for index in sorted(rejections_by_record) for rejection in rejections_by_record[index]]

    def _route_rejections(
        self, progress_record: RepartitionRecord, partition_count: int
    ) -> dict[int, list[RoutedRejection]]:
        routed = defaultdict(list)
        previous_record_index = None
        for record_index, position, cause, detail, row in self._rejections:
            record = self.records[record_index]
            source_index = int(self.record_source_indices[record_index])
            source = progress_record.get_source(source_index)
            value = record.value or b""
            is_first_decode_error = row is None and record_index != previous_record_index
            has_bytes = is_first_decode_error or len(value) <= _MAX_REPEATED_VALUE_BYTES
            fields: dict[str, object] = dict(build_record_fields(value)) if has_bytes else {}
            if row is None:
                partition = get_rejection_partition(source, partition_count)
            else:
                # It goes where its point would, since a router that sends the point again later may accept it.
                partition = int(self.series_hashes[row]) % partition_count
                fields = {**build_point_fields(self.sourced_points.points, row), **fields}
            sequence_number = record.offset << POSITION_BITS | position
            encoded = encode_rejection(source, sequence_number, cause, detail, fields)
            routed[partition].append(RoutedRejection(source_index, sequence_number, encoded))
            previous_record_index = record_index
        return routed

    def _divide_allowances(self, row_partitions: NDArray[np.int64]) -> dict[int, list[RejectionAllowance]]:
        """Divide the rejections that each large record has left among the partitions that get its points.

        The scoring stage may reject any point, as late or as one series too many, and its partitions do not
        communicate. A record with at most MAX_REJECTIONS_PER_RECORD entries needs no allowance.
        """
        rejection_counts = Counter(rejection.record_index for rejection in self._rejections)
        record_indices = self._decoded.record_indices
        entry_counts = np.bincount(record_indices[self._routed.is_scored], minlength=len(self.records))
        entry_counts[list(rejection_counts)] += np.array(list(rejection_counts.values()), np.int64)
        is_limited = (entry_counts > MAX_REJECTIONS_PER_RECORD)[record_indices] & self._routed.is_scored
        allowances = defaultdict(list)
        for record_index, rows in self._group_rows_by_record(is_limited.nonzero()[0]):
            partitions = np.unique(row_partitions[rows]).tolist()
            quotient, remainder = divmod(MAX_REJECTIONS_PER_RECORD - rejection_counts[record_index], len(partitions))
            source_index = int(self.record_source_indices[record_index])
            offset = self.records[record_index].offset
            for rank, partition in enumerate(partitions):
                allowances[partition].append(RejectionAllowance(source_index, offset, quotient + (rank < remainder)))
        return allowances

    def _group_rows_by_record(self, rows: NDArray[np.intp]) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """Yield the index of each record that has any of the increasing `rows`, with those rows."""
        record_indices = self._decoded.record_indices
        if len(rows):
            for group in np.split(rows, np.diff(record_indices[rows]).nonzero()[0] + 1):
                yield int(record_indices[group[0]]), group


def get_rejection_partition(source: Source, partition_count: int) -> int:
    """Return the repartition partition for the rejections of `source` that belong to no series."""
    return compute_stable_hash(f"{source.topic}/{source.partition}") % partition_count
