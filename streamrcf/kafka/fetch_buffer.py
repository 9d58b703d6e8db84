"""The fetched batches of one partition, which are decompressed and parsed only as their records are taken."""

from collections import deque
from collections.abc import Iterable, Iterator

from aiokafka import ConsumerRecord, TopicPartition

from streamrcf.kafka.decompression import MAX_BATCH_BYTES, BatchTooLargeError, Decompressor, OutOfMemoryError
from streamrcf.kafka.fetch_result import KafkaRecord, UnreadableRecord
from streamrcf.kafka.record_batch import (
    MAX_HEADERS_PER_RECORD,
    OversizedRecord,
    ParsedRecord,
    RecordBatch,
    split_batches,
)
from streamrcf.rejection_causes import RejectionCause

# The memory of the Python objects of a record and of a header, apart from their content.
_RECORD_OVERHEAD_BYTES = 300
_HEADER_OVERHEAD_BYTES = 150
# The serialized size that Kafka reports for a null key or value.
_NULL_SIZE = -1


class FetchBuffer:
    """Yields each committed record once, in offset order, and an UnreadableRecord for what cannot be parsed."""

    def __init__(self, partition: TopicPartition, position: int, decompressor: Decompressor) -> None:
        # The offset to read next.
        self.position = position
        self.fetched_bytes = 0
        self.decompressed_bytes = 0
        self._partition = partition
        self._decompressor = decompressor
        self._end_offset = position
        self._batches: deque[memoryview] = deque()
        self._current_batch: RecordBatch | None = None
        self._open_records: Iterator[ParsedRecord | OversizedRecord] | None = None
        # The (first offset, producer id) of each aborted transaction that has not started yet, latest first.
        self._aborted_transactions: list[tuple[int, int]] = []
        self._aborted_producer_ids: set[int] = set()
        self._checksum_failure_offset: int | None = None

    @property
    def is_empty(self) -> bool:
        return not self._batches and self._current_batch is None

    def load_batches(self, data: bytes, aborted_transactions: Iterable[tuple[int, int]], end_offset: int) -> None:
        """Load the response to a fetch at `position`. `aborted_transactions` are (producer id, first offset) pairs."""
        self._batches = deque(split_batches(data))
        self._aborted_transactions = sorted(
            ((first, producer) for producer, first in aborted_transactions), reverse=True
        )
        self._aborted_producer_ids = set()
        self._end_offset = end_offset
        self.fetched_bytes = len(data) if self._batches else 0

    def release_decompressed_data(self) -> None:
        """Free the decompressed data of the current batch. The next `take_records` decompresses it again."""
        self._open_records = None
        self.decompressed_bytes = 0

    def clear(self) -> None:
        """Discard all batches, so that the partition is fetched again from `position`."""
        self.release_decompressed_data()
        self._batches.clear()
        self._current_batch = None
        self.fetched_bytes = 0

    def take_records(self, max_count: int, max_bytes: int) -> tuple[list[KafkaRecord], int]:
        """Return up to `max_count` records and their size in memory, which only the last takes over `max_bytes`."""
        records: list[KafkaRecord] = []
        byte_count = 0
        while len(records) < max_count and byte_count < max_bytes and not self.is_empty:
            if (batch := self._current_batch) is None:
                self._start_next_batch(records)
                continue
            try:
                byte_count += self._read_batch(batch, records, max_count, max_bytes - byte_count)
            except BatchTooLargeError:
                detail = f"the record batch decompresses to over {MAX_BATCH_BYTES} bytes"
                records.append(self._skip_unreadable(batch.last_offset, batch, RejectionCause.TOO_LARGE, detail))
            except OutOfMemoryError:
                raise
            # The codecs and aiokafka's parser raise many types, including MemoryError for an absurd length field.
            except Exception as error:
                if self.position <= batch.last_offset:
                    detail = f"the record batch cannot be parsed ({type(error).__name__}: {error})"
                    records.append(
                        self._skip_unreadable(batch.last_offset, batch, RejectionCause.INVALID_BATCH, detail)
                    )
            if self.position > batch.last_offset:
                self.release_decompressed_data()
                self._current_batch = None
        if self.is_empty:
            self.fetched_bytes = 0
        return records, byte_count

    def _start_next_batch(self, records: list[KafkaRecord]) -> None:
        """Make the next batch current, or skip it if it is corrupt or holds no record for the application."""
        batch = RecordBatch(self._batches.popleft())
        if not batch.has_valid_checksum:
            self._handle_checksum_failure(batch, records)
            return
        while self._aborted_transactions and self._aborted_transactions[-1][0] <= batch.last_offset:
            _, producer_id = self._aborted_transactions.pop()
            self._aborted_producer_ids.add(producer_id)
        is_aborted = batch.transactional_producer_id in self._aborted_producer_ids
        if is_aborted and batch.is_control_batch:
            self._aborted_producer_ids.discard(batch.transactional_producer_id)
        if is_aborted or batch.is_control_batch or batch.last_offset < self.position:
            self.position = max(self.position, batch.last_offset + 1)
        else:
            self._current_batch = batch

    def _handle_checksum_failure(self, batch: RecordBatch, records: list[KafkaRecord]) -> None:
        """Fetch the batch once more, since the network may have corrupted it, and skip it if it fails again."""
        if self._checksum_failure_offset != self.position:
            self._checksum_failure_offset = self.position
            self.clear()
            return
        # The batch's own offsets may be corrupt too, so they must not skip a following batch.
        next_offset = RecordBatch(self._batches[0]).base_offset if self._batches else self._end_offset
        last_offset = max(min(batch.last_offset, next_offset - 1, self._end_offset - 1), self.position)
        detail = "the record batch has an invalid checksum or header"
        records.append(self._skip_unreadable(last_offset, batch, RejectionCause.INVALID_BATCH, detail))

    def _read_batch(self, batch: RecordBatch, records: list[KafkaRecord], max_count: int, max_bytes: int) -> int:
        """Append records of `batch` until `records` has `max_count`, and return the bytes that were added."""
        if self._open_records is None:
            self._open_records, self.decompressed_bytes = batch.open_records(self._decompressor)
        topic, partition_index = self._partition
        last_offset = batch.last_offset
        byte_count = 0
        for record in self._open_records:
            offset = record.offset
            if offset < self.position:
                continue
            if offset > last_offset:
                raise ValueError(f"a record has offset {offset}, after the batch's last offset {last_offset}")
            if isinstance(record, OversizedRecord) or len(headers := record.headers) > MAX_HEADERS_PER_RECORD:
                self.position = offset
                detail = f"the record has over {MAX_HEADERS_PER_RECORD} headers"
                records.append(self._skip_unreadable(offset, batch, RejectionCause.TOO_LARGE, detail))
            else:
                key = record.key
                value = record.value
                key_size = _NULL_SIZE if key is None else len(key)
                value_size = _NULL_SIZE if value is None else len(value)
                byte_count += key_size + value_size + _RECORD_OVERHEAD_BYTES
                for name, header_value in headers:
                    byte_count += len(name) + len(header_value or b"") + _HEADER_OVERHEAD_BYTES
                records.append(
                    ConsumerRecord(
                        topic,
                        partition_index,
                        offset,
                        record.timestamp,
                        record.timestamp_type,
                        key,
                        value,
                        None,
                        key_size,
                        value_size,
                        tuple(headers),
                    )
                )
                self.position = offset + 1
            if len(records) >= max_count or byte_count >= max_bytes:
                return byte_count
        # Compaction may have removed the last records of the batch.
        self.position = last_offset + 1
        return byte_count

    def _skip_unreadable(
        self, last_offset: int, batch: RecordBatch, cause: RejectionCause, detail: str
    ) -> UnreadableRecord:
        """Advance past `last_offset`, and return the record that stands for the skipped offsets."""
        first_offset = self.position
        self.position = last_offset + 1
        return UnreadableRecord(
            topic=self._partition.topic,
            partition=self._partition.partition,
            offset=first_offset,
            timestamp=batch.max_timestamp_ms,
            timestamp_type=0,
            key=None,
            value=b"",
            checksum=None,
            serialized_key_size=_NULL_SIZE,
            serialized_value_size=0,
            headers=(),
            last_offset=last_offset,
            cause=cause,
            detail=f"offsets {first_offset} to {last_offset}: {detail}",
        )
