"""Kafka's record batch format, as far as it is needed to give aiokafka's codec only input that it can handle."""

import contextlib
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.legacy_records import LegacyRecordBatch
from aiokafka.record.util import calc_crc32c, decode_varint

from streamrcf.kafka.decompression import Codec, Decompressor

CURRENT_MAGIC = 2
# A header takes 2 bytes in a batch and about 100 as Python objects.
MAX_HEADERS_PER_RECORD = 10_000
# aiokafka's parser is given at most this much at once, which limits the objects that one record can expand to.
_MAX_CHUNK_BYTES = 1 << 20

# Every message format starts with the base offset and the length of the rest.
_LOG_PREFIX = struct.Struct(">qi")
_INT32 = struct.Struct(">i")
_CRC = struct.Struct(">I")
_PRODUCER_STATE = struct.Struct(">qhi")
# Byte offsets of fields in a batch of CURRENT_MAGIC.
_MAGIC_OFFSET = 16
_CRC_OFFSET = 17
_ATTRIBUTES_OFFSET = 21
_CODEC_BYTE_OFFSET = 22
_PRODUCER_STATE_OFFSET = 43
_RECORD_COUNT_OFFSET = 57
_HEADER_BYTES = 61
_CODEC_MASK = 0b111
# Byte offsets in the formats before Kafka 0.11, in which a compressed batch is the value of one message.
_LEGACY_CODEC_BYTE_OFFSET = 17
_LEGACY_KEY_OFFSET_BY_MAGIC = {0: 18, 1: 26}
_MIN_BATCH_BYTES = 26
_NON_ASCII_TO_QUESTION_MARK = bytes(range(128)) + b"?" * 128


class ParsedRecord(Protocol):
    """A record as aiokafka's parsers return it."""

    offset: int
    timestamp: int | None
    timestamp_type: int | None
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


class OversizedRecord(NamedTuple):
    """A record that has over MAX_HEADERS_PER_RECORD headers, and was not parsed."""

    offset: int


class RecordBatch:
    """One batch of a Fetch response. Its records are decompressed only by `open_records`."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self.base_offset: int = _LOG_PREFIX.unpack_from(data)[0]
        self.last_offset = self.base_offset
        self.max_timestamp_ms: int | None = None
        # The id of the producer if the batch is part of a transaction.
        self.transactional_producer_id: int | None = None
        self.is_control_batch = False
        self.has_valid_checksum = False
        self._magic = data[_MAGIC_OFFSET] if len(data) >= _MIN_BATCH_BYTES else None
        if self._magic == CURRENT_MAGIC and len(data) >= _HEADER_BYTES:
            header = DefaultRecordBatch(data)
            self.last_offset = header.next_offset - 1
            self.has_valid_checksum = header.validate_crc()
            if self.has_valid_checksum:
                self.max_timestamp_ms = header.max_timestamp if header.max_timestamp >= 0 else None
                self.transactional_producer_id = header.producer_id if header.is_transactional else None
                self.is_control_batch = header.is_control_batch
        elif self._magic in _LEGACY_KEY_OFFSET_BY_MAGIC:
            (stored_checksum,) = _CRC.unpack_from(data, _LOG_PREFIX.size)
            self.has_valid_checksum = stored_checksum == zlib.crc32(data[_MAGIC_OFFSET:])

    def open_records(self, decompressor: Decompressor) -> tuple[Iterator[ParsedRecord | OversizedRecord], int]:
        """Return an iterator over the records, and the decompressed bytes that it holds.

        The iterator may repeat records. Both this method and the iterator raise if the batch is malformed.
        """
        if self._magic != CURRENT_MAGIC:
            return self._open_legacy_records(decompressor)
        header = bytearray(self._data[:_HEADER_BYTES])
        body = decompressor.decompress(Codec(header[_CODEC_BYTE_OFFSET] & _CODEC_MASK), self._data[_HEADER_BYTES:])
        header[_CODEC_BYTE_OFFSET] &= ~_CODEC_MASK
        return _iter_records(bytes(header), body), len(body)

    def _open_legacy_records(self, decompressor: Decompressor) -> tuple[Iterator[ParsedRecord], int]:
        assert self._magic is not None
        key_offset = _LEGACY_KEY_OFFSET_BY_MAGIC[self._magic]
        (key_length,) = _INT32.unpack_from(self._data, key_offset)
        value = self._data[key_offset + 2 * _INT32.size + max(key_length, 0) :]
        # aiokafka decompresses it again, which is safe once the size is known to be within the limit.
        byte_count = len(decompressor.decompress(Codec(self._data[_LEGACY_CODEC_BYTE_OFFSET] & _CODEC_MASK), value))
        return iter(LegacyRecordBatch(self._data, self._magic)), byte_count


def split_batches(data: bytes) -> list[memoryview]:
    """Return the complete batches in `data`. A broker cuts the last one off at the fetch size."""
    view = memoryview(data)
    batches = []
    start = 0
    while start + _LOG_PREFIX.size <= len(data):
        _, length = _LOG_PREFIX.unpack_from(data, start)
        end = start + _LOG_PREFIX.size + max(length, 0)
        if end > len(data):
            break
        batches.append(view[start:end])
        if end - start < _MIN_BATCH_BYTES:
            # The length is corrupt, so the start of the next batch is unknown.
            break
        start = end
    return batches


def write_producer_state(batch: bytearray, producer_id: int, producer_epoch: int, base_sequence: int) -> None:
    """Set the idempotence fields of an encoded `batch`, and update its checksum."""
    _PRODUCER_STATE.pack_into(batch, _PRODUCER_STATE_OFFSET, producer_id, producer_epoch, base_sequence)
    _CRC.pack_into(batch, _CRC_OFFSET, calc_crc32c(batch[_ATTRIBUTES_OFFSET:]))


def _iter_records(header: bytes, body: bytes) -> Iterator[ParsedRecord | OversizedRecord]:
    if len(body) <= _MAX_CHUNK_BYTES:
        chunks: Iterator[tuple[bytes, int]] = iter([(body, _INT32.unpack_from(header, _RECORD_COUNT_OFFSET)[0])])
    else:
        chunks = _split_records(body, _MAX_CHUNK_BYTES)
    for chunk, record_count in chunks:
        if len(chunk) <= _MAX_CHUNK_BYTES:
            with contextlib.suppress(UnicodeDecodeError):
                yield from _parse_chunk(header, chunk, record_count)
                continue
        for encoded_record, _ in _split_records(chunk, max_chunk_bytes=0):
            yield _parse_unusual_record(header, bytearray(encoded_record))


def _parse_chunk(header: bytes, chunk: bytes | bytearray, record_count: int) -> Iterator[ParsedRecord]:
    return iter(DefaultRecordBatch(header[:_RECORD_COUNT_OFFSET] + _INT32.pack(record_count) + chunk))


def _split_records(body: bytes, max_chunk_bytes: int) -> Iterator[tuple[bytes, int]]:
    """Yield runs of whole records with their count. A run exceeds `max_chunk_bytes` only if it is one record."""
    chunk_start = chunk_end = record_count = 0
    while chunk_end < len(body):
        length, content_start = decode_varint(body, chunk_end)
        record_end = content_start + length
        if length <= 0 or record_end > len(body):
            raise ValueError(f"the record at byte {chunk_end} has the invalid length {length}")
        if record_count and record_end - chunk_start > max_chunk_bytes:
            yield body[chunk_start:chunk_end], record_count
            chunk_start = chunk_end
            record_count = 0
        chunk_end = record_end
        record_count += 1
    yield body[chunk_start:], record_count


def _parse_unusual_record(header: bytes, record: bytearray) -> ParsedRecord | OversizedRecord:
    """Parse a record that may have too many headers, or header names that are not UTF-8.

    In such a name, each byte outside ASCII becomes a question mark.
    """
    _, attributes_offset = _read_varint(record, 0)
    _, cursor = _read_varint(record, attributes_offset + 1)
    offset_delta, key_offset = _read_varint(record, cursor)
    _, value_offset = _locate_field(record, key_offset)
    _, header_count_offset = _locate_field(record, value_offset)
    header_count, cursor = _read_varint(record, header_count_offset)
    if header_count > MAX_HEADERS_PER_RECORD:
        return OversizedRecord(_LOG_PREFIX.unpack_from(header)[0] + offset_delta)
    for _ in range(header_count):
        name_start, name_end = _locate_field(record, cursor)
        name = record[name_start:name_end]
        try:
            name.decode()
        except UnicodeDecodeError:
            record[name_start:name_end] = name.translate(_NON_ASCII_TO_QUESTION_MARK)
        _, cursor = _locate_field(record, name_end)
    (parsed_record,) = _parse_chunk(header, record, 1)
    return parsed_record


def _read_varint(record: bytearray, byte_offset: int) -> tuple[int, int]:
    """Return the value and the byte offset after it. aiokafka's function does not check `byte_offset`."""
    if byte_offset >= len(record):
        raise ValueError(f"a field starts at byte {byte_offset} of a record of {len(record)} bytes")
    return decode_varint(record, byte_offset)


def _locate_field(record: bytearray, byte_offset: int) -> tuple[int, int]:
    """Return the start and end of the content of the length-prefixed field at `byte_offset`. Null has length -1."""
    length, start = _read_varint(record, byte_offset)
    return start, start + max(length, 0)
