"""Truncation of a stopped broker's log segment files."""

import struct

# The start of a record batch of format 2: base offset, length of the bytes after that field, then (after the leader
# epoch, magic, CRC and attributes) the offset of the last record relative to the base offset.
_BATCH_HEADER = struct.Struct(">qi11xi")
_BYTES_BEFORE_BATCH_BODY = struct.calcsize(">qi")


def truncate_log(partition_directory, offset):
    """Remove the record batch that contains `offset` and all later ones, and return the new end offset.

    The indexes of the changed segment and the clean-shutdown marker are removed too, so that the broker runs the same
    log recovery as after a power loss.
    """
    (partition_directory.parent / ".kafka_cleanshutdown").unlink(missing_ok=True)
    end_offset = None
    for segment in sorted(partition_directory.glob("*.log")):
        if end_offset is not None:
            segment.unlink()
        elif batch := _find_batch(segment.read_bytes(), offset):
            byte_offset, end_offset = batch
            with segment.open("r+b") as file:
                file.truncate(byte_offset)
        else:
            continue
        for suffix in (".index", ".timeindex", ".txnindex"):
            segment.with_suffix(suffix).unlink(missing_ok=True)
    if end_offset is None:
        raise ValueError(f"{partition_directory.name} has no record at or after offset {offset}")
    return end_offset


def _find_batch(segment_bytes, offset):
    """Return the byte offset and base offset of the first batch that ends at or after `offset`, or None."""
    byte_offset = 0
    while byte_offset + _BATCH_HEADER.size <= len(segment_bytes):
        base_offset, body_length, last_offset_delta = _BATCH_HEADER.unpack_from(segment_bytes, byte_offset)
        if base_offset + last_offset_delta >= offset:
            return byte_offset, base_offset
        byte_offset += _BYTES_BEFORE_BATCH_BODY + body_length
    return None
