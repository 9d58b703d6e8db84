"""The stored format of a series: chunks of its history, and snapshots of its model state.

Each is encoded as one byte for the format version, a MessagePack array, and the CRC-32 of both. Neither holds a tree.
The order of the fields of `Chunk` and `Snapshot` is part of the format.
"""

import zlib
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.detect.engine.journal import READ_PADDING_BYTES, read_entries
from streamrcf.errors import StreamrcfError, check_format_version

# Version 2 added the standard error to journal entries. Every chunk of version 1 is also one of version 2.
HISTORY_FORMAT_VERSION = 2
_VERSION_PREFIX = bytes([HISTORY_FORMAT_VERSION])
_CHECKSUM_BYTES = 4
# The CRC-32 of any bytes that are followed by their own CRC-32.
_VALID_CHECKSUM_RESIDUE = 0x2144DF1C
_ENCODER = msgspec.msgpack.Encoder()


class SeriesChange(NamedTuple):
    """What a series has added since its previous change.

    Store `chunk` under the key (`series`, `end`), and let `snapshot`, unless it is None, replace the stored one.
    Chunks whose `end` is at most `keep_from` are no longer needed.
    """

    series: str
    chunk: bytes
    end: int
    snapshot: bytes | None
    keep_from: int


class Chunk(msgspec.Struct, array_like=True):
    """The journal entries from number `first_entry` on, and the state of the series after the last of them."""

    model_fingerprint: int
    preprocessing_fingerprint: int
    # The fields of `structs.SeriesProgress`, in the same order.
    point_count: int
    history_epoch: int
    entry_count: int
    entry_bytes: int
    last_entry_ms: int
    time_ms: int
    tie_count: int
    rewind_count: int
    time_jump_ms: int
    since_time_jump_ms: int
    # The bytes of the `Incident` and of the `ColumnAccumulator` array, without trailing zeros.
    incident: bytes
    accumulators: bytes
    first_entry: int
    entries: bytes
    # A store keeps at least this many of the newest entries. It is 0, for unknown, in a chunk of version 1.
    ring_size: int = 0


class Snapshot(msgspec.Struct, array_like=True):
    """The model state of a series just before the fit at `entry_count` entries."""

    history_epoch: int
    entry_count: int
    columns: tuple[str, ...]
    # Compressed with zlib.
    model_state: bytes
    # A snapshot of format version 1 lacks this field, and has model version 2.
    model_version: int = 2


class DecodedHistory(NamedTuple):
    """The journal entries of a chunk, one in each row."""

    time_ms: NDArray[np.int64]
    values: NDArray[np.float64]
    residuals: NDArray[np.float32]
    distances: NDArray[np.float32]
    standard_errors: NDArray[np.float32]


class CorruptHistoryError(StreamrcfError):
    """A chunk or snapshot cannot be decoded."""

    def __init__(self, reason: object) -> None:
        super().__init__(f"the stored history of a series is corrupt: {reason}")


_StoredT = TypeVar("_StoredT", Chunk, Snapshot)


def encode_stored(stored: Chunk | Snapshot) -> bytes:
    """Return the bytes of a chunk or snapshot, with the format version and the checksum."""
    data = _VERSION_PREFIX + _ENCODER.encode(stored)
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "little")


def decode_stored(data: bytes, stored_type: type[_StoredT]) -> _StoredT:
    """Return the chunk or snapshot in `data`, after checking its format version and checksum."""
    if data:
        check_format_version("the stored history of a series", data[0], HISTORY_FORMAT_VERSION)
    # Kernels use the counts in it without bounds checks.
    if zlib.crc32(data) != _VALID_CHECKSUM_RESIDUE:
        raise CorruptHistoryError(f"a {stored_type.__name__.lower()} of {len(data)} bytes has the wrong checksum")
    try:
        return msgspec.msgpack.decode(memoryview(data)[len(_VERSION_PREFIX) : -_CHECKSUM_BYTES], type=stored_type)
    except msgspec.DecodeError as error:
        raise CorruptHistoryError(error) from None


def merge_chunks(encoded_chunks: Iterable[bytes]) -> bytes:
    """Return one chunk that replaces `encoded_chunks`, which may overlap and come in any order."""
    return encode_stored(merge_decoded_chunks([decode_stored(chunk, Chunk) for chunk in encoded_chunks]))


def merge_decoded_chunks(chunks: list[Chunk]) -> Chunk:
    """Return the newest of `chunks`, extended backwards by the entries of the others as far as there is no gap."""
    newest_chunk, *older_chunks = sorted(chunks, key=lambda chunk: chunk.point_count, reverse=True)
    entry_segments = [newest_chunk.entries]
    first_entry = newest_chunk.first_entry
    merged_offset = newest_chunk.entry_bytes - len(newest_chunk.entries)
    for chunk in older_chunks:
        chunk_offset = chunk.entry_bytes - len(chunk.entries)
        if chunk.history_epoch == newest_chunk.history_epoch and chunk_offset < merged_offset <= chunk.entry_bytes:
            entry_segments.append(chunk.entries[: merged_offset - chunk_offset])
            first_entry = chunk.first_entry
            merged_offset = chunk_offset
    return msgspec.structs.replace(newest_chunk, first_entry=first_entry, entries=b"".join(reversed(entry_segments)))


def decode_history(chunk: Chunk, column_count: int) -> DecodedHistory:
    """Return the entries of `chunk`. A column that an entry lacks has the value NaN and the residual 0."""
    entry_count = chunk.entry_count - chunk.first_entry
    if not 0 <= entry_count <= len(chunk.entries):
        raise CorruptHistoryError(f"a chunk claims {entry_count} entries in {len(chunk.entries)} bytes")
    history = DecodedHistory(
        time_ms=np.empty(entry_count, np.int64),
        values=np.empty((entry_count, column_count)),
        residuals=np.empty((entry_count, column_count), np.float32),
        distances=np.empty(entry_count, np.float32),
        standard_errors=np.empty(entry_count, np.float32),
    )
    if not read_entries(np.frombuffer(chunk.entries + bytes(READ_PADDING_BYTES), np.uint8), *history):
        raise CorruptHistoryError(f"a chunk does not hold {entry_count} entries of up to {column_count} columns")
    if entry_count:
        history.time_ms[:] += chunk.last_entry_ms - history.time_ms[-1]
    return history


def decode_retained_history(chunk: Chunk, column_count: int) -> DecodedHistory:
    """Return the entries of `chunk` that every store has. How many older ones it keeps depends on when it drained."""
    return DecodedHistory._make(column[-chunk.ring_size :] for column in decode_history(chunk, column_count))


def decompress_model_state(snapshot: Snapshot) -> bytes:
    """Return the model state of `snapshot`."""
    try:
        return zlib.decompress(snapshot.model_state)
    except zlib.error as error:
        raise CorruptHistoryError(error) from None
