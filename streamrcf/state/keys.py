"""The keys of the changelog. Each key contains a checkpoint version, and only that checkpoint writes it."""

import struct
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from streamrcf.state.serialization import MAX_RECORD_VALUE_BYTES

# The only key that is written repeatedly. The changelog offset of such a record is the version of a checkpoint.
BEGIN_MARKER_KEY = b"claim"
COMMIT_MARKER_PREFIX = b"h"
MANIFEST_PREFIX = b"m"
SERIES_PREFIX = b"s"
# The values of `SeriesEntryKey.kind`.
CHUNK_KIND = 0
SNAPSHOT_KIND = 1
# Each checkpoint compacts the series of one bucket. The bucket is part of the key, so this count is stored.
COMPACTION_BUCKET_COUNT = 16

# All numbers are big-endian, so that keys sort by them.
_VERSION_FORMAT = struct.Struct(">q")
_SERIES_PREFIX_FORMAT = struct.Struct(">cBQ")
_SERIES_ENTRY_FORMAT = struct.Struct(">cBQqBqq")
_PART_INDEX_BYTES = 2

# The keys and values of the records into which `split_value` has split one value.
ValueParts = list[tuple[bytes, bytes]]


class SeriesEntryKey(NamedTuple):
    """The key of a chunk or a snapshot of a series, written by checkpoint `version`.

    A chunk holds the points of the checkpoints from `first_version` to `version`, and its `point_count` is the series'
    count after them. A snapshot makes the chunks obsolete whose `point_count` is at most its own.
    """

    series_id: int
    version: int
    kind: int
    first_version: int
    point_count: int

    def encode(self) -> bytes:
        return _SERIES_ENTRY_FORMAT.pack(SERIES_PREFIX, get_compaction_bucket(self.series_id), *self)

    @classmethod
    def decode(cls, key: bytes) -> "SeriesEntryKey":
        _prefix, _bucket, *fields = _SERIES_ENTRY_FORMAT.unpack(key)
        return cls(*fields)


def get_compaction_bucket(number: int) -> int:
    """Return the bucket of a series id, or the bucket that the checkpoint with that ordinal compacts."""
    return number % COMPACTION_BUCKET_COUNT


def build_versioned_key(prefix: bytes, version: int) -> bytes:
    """Return the key of the manifest or the commit marker, as `prefix` selects, of checkpoint `version`."""
    return prefix + _VERSION_FORMAT.pack(version)


def build_bucket_prefix(bucket: int) -> bytes:
    """Return the prefix of the keys of all series in compaction bucket `bucket`."""
    return SERIES_PREFIX + bytes([bucket])


def build_series_prefix(series_id: int) -> bytes:
    """Return the prefix of all keys of one series."""
    return _SERIES_PREFIX_FORMAT.pack(SERIES_PREFIX, get_compaction_bucket(series_id), series_id)


def split_value(key: bytes, value: bytes) -> ValueParts:
    """Split `value` into parts that each fit a Kafka record. A part's key is `key` followed by the part's index."""
    return [
        (key + part_index.to_bytes(_PART_INDEX_BYTES), value[start : start + MAX_RECORD_VALUE_BYTES])
        for part_index, start in enumerate(range(0, len(value) or 1, MAX_RECORD_VALUE_BYTES))
    ]


def group_parts(entries: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, ValueParts]]:
    """Yield each key that was given to `split_value`, with its parts. `entries` must be in key order."""
    for key, parts in groupby(entries, lambda entry: entry[0][:-_PART_INDEX_BYTES]):
        yield key, list(parts)


def join_parts(parts: ValueParts) -> bytes:
    """Return the value that `split_value` split into `parts`."""
    return b"".join([value for _, value in parts])
