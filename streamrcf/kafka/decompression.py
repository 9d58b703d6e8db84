"""Decompression of record batches, with a limit on the output size."""

import mmap
import struct
from collections.abc import Iterator
from enum import IntEnum

import cramjam

from streamrcf.errors import StreamrcfError

# Four times the limit of one record, and far above the 1 MB at which producers end a batch by default.
MAX_BATCH_BYTES = 64 << 20
# After a larger batch the output buffer is replaced, which returns its pages to the operating system.
_MAX_RETAINED_BYTES = 4 << 20
# Java clients frame snappy blocks: this prefix, two version numbers, and then a length before each block.
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16
_XERIAL_BLOCK_LENGTH = struct.Struct(">I")
# cramjam has one exception type, and reports a full output buffer with this text.
_BUFFER_FULL_MESSAGE = "failed to write whole buffer"


class Codec(IntEnum):
    """The values of the compression bits in a batch's attributes."""

    NONE = 0
    GZIP = 1
    SNAPPY = 2
    LZ4 = 3
    ZSTD = 4


_STREAM_DECOMPRESSORS = {
    Codec.GZIP: cramjam.gzip.decompress_into,
    Codec.LZ4: cramjam.lz4.decompress_into,
    Codec.ZSTD: cramjam.zstd.decompress_into,
}


class BatchTooLargeError(Exception):
    """A batch decompresses to more than MAX_BATCH_BYTES."""


class OutOfMemoryError(StreamrcfError):
    """The process cannot allocate a batch that is within the limit. The batch is valid, so it must not be skipped."""


class Decompressor:
    """Decompresses into one anonymous memory map, which takes memory only for the pages that are written."""

    def __init__(self) -> None:
        self._output = _map_output_buffer()

    def decompress(self, codec: Codec, data: memoryview) -> bytes:
        """Return `data` decompressed. An error other than BatchTooLargeError and OutOfMemoryError means corruption."""
        try:
            return self._decompress_batch(codec, data)
        except (MemoryError, OSError) as error:
            raise OutOfMemoryError(f"cannot allocate memory for a record batch ({error!r}); nothing is lost") from None

    def _decompress_batch(self, codec: Codec, data: memoryview) -> bytes:
        if codec is Codec.NONE:
            return bytes(data)
        byte_count = MAX_BATCH_BYTES
        try:
            if codec is Codec.SNAPPY:
                byte_count = self._decompress_snappy(data)
            else:
                byte_count = _STREAM_DECOMPRESSORS[codec](data, self._output)
            return bytes(self._output[:byte_count])
        except cramjam.DecompressionError as error:
            if _BUFFER_FULL_MESSAGE in str(error):
                raise BatchTooLargeError from None
            raise
        finally:
            if byte_count > _MAX_RETAINED_BYTES:
                self._output = _map_output_buffer()

    def _decompress_snappy(self, data: memoryview) -> int:
        byte_count = 0
        for block in _iter_snappy_blocks(data):
            if byte_count + cramjam.snappy.decompress_raw_len(block) > MAX_BATCH_BYTES:
                raise BatchTooLargeError
            byte_count += cramjam.snappy.decompress_raw_into(block, self._output[byte_count:])
        return byte_count


def _map_output_buffer() -> memoryview:
    return memoryview(mmap.mmap(-1, MAX_BATCH_BYTES))


def _iter_snappy_blocks(data: memoryview) -> Iterator[memoryview]:
    if data[: len(_XERIAL_MAGIC)] != _XERIAL_MAGIC:
        yield data
        return
    block_end = _XERIAL_HEADER_BYTES
    while block_end < len(data):
        (block_length,) = _XERIAL_BLOCK_LENGTH.unpack_from(data, block_end)
        block_start = block_end + _XERIAL_BLOCK_LENGTH.size
        block_end = block_start + block_length
        yield data[block_start:block_end]
