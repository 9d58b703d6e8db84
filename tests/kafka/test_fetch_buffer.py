"""Parsing of fetched batches, including those that aiokafka's own consumer cannot parse."""

import random
import struct
import tracemalloc

import cramjam
import pytest
from aiokafka import TopicPartition
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from streamrcf.kafka.decompression import MAX_BATCH_BYTES, Codec, Decompressor, OutOfMemoryError
from streamrcf.kafka.fetch_buffer import FetchBuffer
from streamrcf.kafka.fetch_result import UNLIMITED_RECORDS, UnreadableRecord
from streamrcf.kafka.record_batch import MAX_HEADERS_PER_RECORD

HEADER_BYTES = 61
CODEC_BYTE_OFFSET = 22
END_OFFSET = 1_000_000
COMPRESSORS = {
    Codec.NONE: bytes,
    Codec.GZIP: lambda data: cramjam.gzip.compress(data, level=1),
    Codec.SNAPPY: cramjam.snappy.compress_raw,
    Codec.LZ4: lambda data: cramjam.lz4.compress(data, level=1),
    Codec.ZSTD: cramjam.zstd.compress,
}


def build_batch(base_offset, values, codec=Codec.NONE, headers_by_index=None, edit_body=bytes):
    """Return an encoded batch with a valid checksum. `edit_body` changes the records before they are compressed."""
    builder = DefaultRecordBatchBuilder(2, Codec.NONE, False, -1, -1, -1, 1 << 30)
    for index, value in enumerate(values):
        builder.append(index, 1000, None, value, (headers_by_index or {}).get(index, []))
    batch = builder.build()
    batch[HEADER_BYTES:] = bytes(COMPRESSORS[codec](edit_body(bytes(batch[HEADER_BYTES:]))))
    batch[CODEC_BYTE_OFFSET] |= codec
    return finalize_batch(batch, base_offset)


def finalize_batch(batch, base_offset):
    struct.pack_into(">qi", batch, 0, base_offset, len(batch) - 12)
    struct.pack_into(">I", batch, 17, calc_crc32c(bytes(batch[21:])))
    return bytes(batch)


def load_buffer(*batches, position=0):
    buffer = FetchBuffer(TopicPartition("input", 0), position, Decompressor())
    buffer.load_batches(b"".join(batches), [], END_OFFSET)
    return buffer


def take_all(buffer):
    return buffer.take_records(UNLIMITED_RECORDS, 1 << 40)[0]


def summarize_records(records):
    return [
        (record.offset, record.last_offset, record.cause) if isinstance(record, UnreadableRecord) else record.value
        for record in records
    ]


@pytest.mark.parametrize("codec", Codec)
def test_latin1_header_name_keeps_every_record(codec):
    headers = {1: [("cafX", b"\xe9"), ("größe", None)]}
    batch = build_batch(0, [b"a", b"b", b"c"], codec, headers, lambda body: body.replace(b"cafX", b"caf\xe9"))
    records = take_all(load_buffer(batch))
    assert summarize_records(records) == [b"a", b"b", b"c"]
    assert records[1].headers == (("caf?", b"\xe9"), ("größe", None))


@pytest.mark.parametrize("codec", [Codec.GZIP, Codec.SNAPPY, Codec.LZ4, Codec.ZSTD])
def test_batch_over_decompression_limit_is_rejected_alone(codec):
    buffer = load_buffer(build_batch(0, [b"a", b" " * MAX_BATCH_BYTES], codec), build_batch(2, [b"next"], codec))
    tracemalloc.start()
    records = take_all(buffer)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert summarize_records(records) == [(0, 1, "too_large"), b"next"]
    assert peak_bytes < 1 << 20


def test_snappy_blocks_in_java_framing_are_read():
    builder = DefaultRecordBatchBuilder(2, Codec.SNAPPY, False, -1, -1, -1, 1 << 30)
    values = [b"%d " % index * 5000 for index in range(20)]
    for index, value in enumerate(values):
        builder.append(index, 1000, None, value, [])
    batch = bytes(builder.build())
    assert b"\x82SNAPPY" in batch
    assert summarize_records(take_all(load_buffer(batch))) == values


@pytest.mark.parametrize("codec", [Codec.NONE, Codec.GZIP, Codec.SNAPPY, Codec.LZ4])
def test_legacy_message_format_is_read(codec):
    builder = LegacyRecordBatchBuilder(1, codec, 1 << 20)
    builder.append(0, 1000, b"key", b"value")
    assert summarize_records(take_all(load_buffer(bytes(builder.build())))) == [b"value"]


def test_record_with_too_many_headers_is_rejected_alone():
    for header_count in (MAX_HEADERS_PER_RECORD + 1, 600_000):
        batch = build_batch(0, [b"a", b"b", b"c"], Codec.ZSTD, {1: [("", None)] * header_count})
        assert summarize_records(take_all(load_buffer(batch))) == [b"a", (1, 1, "too_large"), b"c"]


def test_unknown_codec_is_rejected_alone():
    batch = bytearray(build_batch(0, [b"a", b"b"]))
    batch[CODEC_BYTE_OFFSET] |= 7
    records = take_all(load_buffer(finalize_batch(batch, 0), build_batch(2, [b"next"])))
    assert summarize_records(records) == [(0, 1, "invalid_batch"), b"next"]
    assert "offsets 0 to 1" in records[0].detail


def test_batch_with_bad_checksum_is_fetched_again_and_then_rejected():
    data = build_batch(0, [b"first"]) + build_batch(1, [b"a", b"b"])[:-1] + b"\xff" + build_batch(3, [b"last"])
    buffer = load_buffer(data)
    assert summarize_records(take_all(buffer)) == [b"first"]
    assert (buffer.position, buffer.is_empty) == (1, True)
    buffer.load_batches(data, [], END_OFFSET)
    assert summarize_records(take_all(buffer)) == [(1, 2, "invalid_batch"), b"last"]


def test_incomplete_last_batch_is_left_for_the_next_fetch():
    buffer = load_buffer(build_batch(0, [b"a"]), build_batch(1, [b"b"])[:-1])
    assert (summarize_records(take_all(buffer)), buffer.position) == ([b"a"], 1)


def test_any_limits_yield_each_record_once():
    generator = random.Random(1)
    values = [b"%d" % index + b" " * generator.choice([0, 100, 300_000, 1_200_000]) for index in range(40)]
    buffer = load_buffer(
        *(build_batch(start, values[start : start + 10], Codec.ZSTD) for start in range(0, 40, 10)), position=3
    )
    records = []
    while not buffer.is_empty:
        records += buffer.take_records(generator.randint(1, 7), generator.choice([1, 500_000, 1 << 30]))[0]
        if generator.random() < 0.5:
            buffer.release_decompressed_data()
    assert summarize_records(records) == values[3:]


@pytest.mark.parametrize("codec", Codec)
def test_corrupt_batch_never_raises_or_hides_the_next_batch(codec):
    generator = random.Random(codec)
    original = build_batch(0, [b"value" * 9] * 5, codec, {2: [("name", b"value")]})
    next_batch = build_batch(5, [b"next"])
    for _ in range(400):
        batch = bytearray(original)
        for _ in range(generator.randint(1, 4)):
            batch[generator.randrange(HEADER_BYTES - 4, len(batch))] = generator.choice(
                [0, 0xFF, generator.randrange(256)]
            )
        records = take_all(load_buffer(finalize_batch(batch, 0), next_batch))
        offsets = [record.offset for record in records]
        assert offsets == sorted(set(offsets))
        assert (records[-1].offset, records[-1].value) == (5, b"next")


def test_failed_allocation_does_not_skip_a_valid_batch(monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    buffer = load_buffer(build_batch(0, [b"a"], Codec.ZSTD))
    monkeypatch.setattr(Decompressor, "_decompress_batch", raise_memory_error)
    with pytest.raises(OutOfMemoryError):
        take_all(buffer)
    assert buffer.position == 0
