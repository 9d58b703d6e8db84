"""A partition's stored state: the history of each series, and a manifest for everything else.

Kafka does not stop a zombie worker from writing to the changelog of a partition that it has lost. So no key is
overwritten: every checkpoint has a version, and a commit marker lists the versions that were begun and not committed.
"""

from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import NamedTuple, TypeVar

import cramjam
import msgspec

from streamrcf.detect.persistence.chunks import SeriesChange, merge_chunks
from streamrcf.errors import StreamrcfError
from streamrcf.state import keys
from streamrcf.state.keys import CHUNK_KIND, SNAPSHOT_KIND, SeriesEntryKey, ValueParts
from streamrcf.state.rocksdb import Entry, RocksDBPartition
from streamrcf.state.serialization import StoredFormat

# Below this size, the key and the fixed fields are a large share of a chunk, so it is worth merging.
_SMALL_CHUNK_BYTES = 1024
# A merge rewrites the chunks, so it waits until it saves several keys.
_MIN_CHUNKS_PER_MERGE = 4
# A series that adds this much between two checkpoints is compacted at once, not with its bucket.
_IMMEDIATE_COMPACTION_BYTES = 16 * 1024
# The fastest level, since every checkpoint compresses the whole manifest.
_MANIFEST_ZSTD_LEVEL = 1
_NO_VERSION = -1

_Manifest = TypeVar("_Manifest")


class ManifestLostError(Exception):
    """The changelog has lost the manifest of its last checkpoint, without which no stored series can be found."""


class CheckpointMarker(msgspec.Struct, forbid_unknown_fields=True):
    """The commit marker of a checkpoint. It is written last, so a checkpoint that has one is complete."""

    repartition_topic_id: str = msgspec.field(name="points_topic_id")
    partition_count: int = msgspec.field(name="partitions")
    # The offset of the first repartition record that the checkpoint does not include.
    next_offset: int = msgspec.field(default=0, name="offset")
    version: int = _NO_VERSION
    checkpoint_count: int = msgspec.field(default=0, name="checkpoints")
    # Ranges (start, end] of checkpoint versions that a previous owner began and did not commit.
    aborted_version_ranges: list[tuple[int, int]] = msgspec.field(default_factory=list, name="voids")


MARKER_FORMAT = StoredFormat("the checkpoint marker", CheckpointMarker, version=1)


@dataclass
class Checkpoint:
    """The changelog records of one checkpoint, to be written in this order: entries, commit marker, tombstones."""

    marker: CheckpointMarker
    entries: list[tuple[bytes, bytes]] = field(default_factory=list)
    obsolete_keys: list[bytes] = field(default_factory=list)

    @property
    def commit_marker(self) -> tuple[bytes, bytes]:
        """The key and the value of the record that commits the checkpoint."""
        key = keys.build_versioned_key(keys.COMMIT_MARKER_PREFIX, self.marker.version)
        return key, MARKER_FORMAT.serialize(self.marker)


class SeriesHistory(NamedTuple):
    """The newest snapshot of a series and the chunks that it requires, oldest first."""

    snapshot: bytes | None
    chunks: list[bytes]


def read_latest_marker(database: RocksDBPartition) -> CheckpointMarker | None:
    """Return the commit marker with the highest version in `database`, or None if there is none."""
    markers = database.scan_prefix(keys.COMMIT_MARKER_PREFIX)
    if not markers:
        return None
    _key, value = markers[-1]
    with _translate_decode_errors(MARKER_FORMAT.name):
        return MARKER_FORMAT.deserialize(value)


def apply_changelog_records(
    database: RocksDBPartition, records: Iterable[tuple[int, bytes, bytes | None]], next_position: int
) -> None:
    """Write `records`, given as offset, key and value, to `database`. A begin marker gets its offset as its value."""
    entries = ((key, b"%d" % offset if key == keys.BEGIN_MARKER_KEY else value) for offset, key, value in records)
    database.write_batch(entries, next_position)


class StateStore:
    """The state of checkpoint `marker` in `database`, and the changes that are staged for the next checkpoint."""

    def __init__(self, database: RocksDBPartition, marker: CheckpointMarker) -> None:
        self.database = database
        self.marker = marker
        self.staged_bytes = 0
        self._staged_changes: dict[int, list[SeriesChange]] = {}
        self._deleted_series_ids: set[int] = set()

    def abort_uncommitted_checkpoints(self) -> None:
        """Mark the versions that were begun after the last committed one as aborted.

        A new owner calls this once `database` has caught up with the changelog.
        """
        committed_version = self.marker.version
        begun_version = int(self.database.get(keys.BEGIN_MARKER_KEY) or _NO_VERSION)
        if begun_version > committed_version:
            ranges = [(start, end) for start, end in self.marker.aborted_version_ranges if start != committed_version]
            self.marker.aborted_version_ranges = [*ranges, (committed_version, begun_version)]

    def discard_committed_state(self) -> None:
        """Mark every version so far as aborted, so that series ids can be reused. Compaction deletes the entries."""
        self.marker.aborted_version_ranges.insert(0, (_NO_VERSION, self.marker.version))

    def read_manifest(self) -> bytes | None:
        """Return the manifest of the last checkpoint, or None if there has been no checkpoint."""
        version = self.marker.version
        if version == _NO_VERSION:
            return None
        parts = self.database.scan_prefix(keys.build_versioned_key(keys.MANIFEST_PREFIX, version))
        if not parts:
            raise ManifestLostError(f"checkpoint version {version} has a commit marker and no manifest")
        return bytes(cramjam.zstd.decompress(keys.join_parts(parts)))

    def load_manifest(self, manifest_format: StoredFormat[_Manifest]) -> _Manifest | None:
        """Return the result of `read_manifest`, decoded as `manifest_format`."""
        with _translate_decode_errors(f"{manifest_format.name} of checkpoint version {self.marker.version}"):
            stored_manifest = self.read_manifest()
            return None if stored_manifest is None else manifest_format.deserialize(stored_manifest)

    def stage_change(self, series_id: int, change: SeriesChange) -> None:
        """Add `change` to the next checkpoint, and discard the staged changes that it makes obsolete."""
        changes = self._staged_changes.setdefault(series_id, [])
        while changes and changes[0].end <= change.keep_from:
            self.staged_bytes -= _get_change_size(changes.pop(0))
        changes.append(change)
        self.staged_bytes += _get_change_size(change)

    def delete_series(self, series_id: int) -> None:
        """Discard the staged changes of a series, and delete its entries with the next checkpoint."""
        self.staged_bytes -= sum(map(_get_change_size, self._staged_changes.pop(series_id, ())))
        self._deleted_series_ids.add(series_id)

    def read_history(self, series_id: int) -> SeriesHistory:
        """Return the committed and staged history of a series. It has no chunks if the series is unknown."""
        values = self._select_committed_values(self._scan_series_entries(keys.build_series_prefix(series_id)))
        values |= self._build_staged_entries(series_id, self.marker.version + 1)
        snapshot_key, chunk_keys = _find_required_keys(values)
        return SeriesHistory(snapshot_key and values[snapshot_key], [values[key] for key in chunk_keys])

    def prepare_checkpoint(self, version: int, next_offset: int, manifest: bytes, series_ids: Set[int]) -> Checkpoint:
        """Return the records of checkpoint `version`, without changing the store.

        `series_ids` are the series that exist. Compaction deletes the entries of any other.
        """
        checkpoint_count = self.marker.checkpoint_count + 1
        checkpoint = Checkpoint(
            msgspec.structs.replace(
                self.marker, version=version, next_offset=next_offset, checkpoint_count=checkpoint_count
            )
        )
        new_entries = {series_id: self._build_staged_entries(series_id, version) for series_id in self._staged_changes}
        for prefix in self._list_prefixes_to_compact(keys.get_compaction_bucket(checkpoint_count), new_entries):
            for series_id, entries in groupby(self._scan_series_entries(prefix), lambda entry: entry[0].series_id):
                stored_entries = dict(entries)
                values = self._select_committed_values(stored_entries.items()) if series_id in series_ids else {}
                required_keys = _compact_series(values, new_entries.setdefault(series_id, {}), version)
                for key, parts in stored_entries.items():
                    if key not in required_keys:
                        checkpoint.obsolete_keys += [part_key for part_key, _ in parts]
        for series_entries in new_entries.values():
            for key, value in series_entries.items():
                checkpoint.entries += keys.split_value(key.encode(), value)
        manifest_key = keys.build_versioned_key(keys.MANIFEST_PREFIX, version)
        compressed_manifest = bytes(cramjam.zstd.compress(manifest, level=_MANIFEST_ZSTD_LEVEL))
        checkpoint.entries += keys.split_value(manifest_key, compressed_manifest)
        for prefix in keys.COMMIT_MARKER_PREFIX, keys.MANIFEST_PREFIX:
            checkpoint.obsolete_keys += [key for key, _ in self.database.scan_prefix(prefix)]
        return checkpoint

    def apply_checkpoint(self, checkpoint: Checkpoint, changelog_position: int) -> None:
        """Write `checkpoint` to the database. Call this only once every later owner is certain to read it."""
        deletions: list[Entry] = [(key, None) for key in checkpoint.obsolete_keys]
        self.database.write_batch([*checkpoint.entries, checkpoint.commit_marker, *deletions], changelog_position)
        self.marker = checkpoint.marker
        self.staged_bytes = 0
        self._staged_changes = {}
        self._deleted_series_ids = set()

    def _list_prefixes_to_compact(
        self, bucket: int, new_entries: dict[int, dict[SeriesEntryKey, bytes]]
    ) -> list[bytes]:
        """Return the key prefixes of `bucket`, and of the deleted and the fast-growing series in other buckets."""
        fast_growing_ids = {
            series_id
            for series_id, entries in new_entries.items()
            if sum(map(len, entries.values())) >= _IMMEDIATE_COMPACTION_BYTES
        }
        series_prefixes = [
            keys.build_series_prefix(series_id)
            for series_id in self._deleted_series_ids | fast_growing_ids
            if keys.get_compaction_bucket(series_id) != bucket
        ]
        return [keys.build_bucket_prefix(bucket), *series_prefixes]

    def _build_staged_entries(self, series_id: int, version: int) -> dict[SeriesEntryKey, bytes]:
        """Return the staged changes of a series as one chunk and at most one snapshot of checkpoint `version`."""
        changes = self._staged_changes.get(series_id)
        if not changes:
            return {}
        chunk = changes[0].chunk if len(changes) == 1 else merge_chunks([change.chunk for change in changes])
        entries = {SeriesEntryKey(series_id, version, CHUNK_KIND, version, changes[-1].end): chunk}
        for change in reversed(changes):
            if change.snapshot is not None:
                entries[SeriesEntryKey(series_id, version, SNAPSHOT_KIND, version, change.keep_from)] = change.snapshot
                break
        return entries

    def _scan_series_entries(self, prefix: bytes) -> Iterator[tuple[SeriesEntryKey, ValueParts]]:
        for key, parts in keys.group_parts(self.database.scan_prefix(prefix)):
            yield SeriesEntryKey.decode(key), parts

    def _select_committed_values(
        self, entries: Iterable[tuple[SeriesEntryKey, ValueParts]]
    ) -> dict[SeriesEntryKey, bytes]:
        return {key: keys.join_parts(parts) for key, parts in entries if self._is_committed_version(key.version)}

    def _is_committed_version(self, version: int) -> bool:
        """Return True if entries written with checkpoint `version` are visible to this owner."""
        is_aborted = any(start < version <= end for start, end in self.marker.aborted_version_ranges)
        return version <= self.marker.version and not is_aborted


@contextmanager
def _translate_decode_errors(description: str) -> Iterator[None]:
    """Raise StreamrcfError if the changelog value that `description` names cannot be decoded."""
    try:
        yield
    except (msgspec.DecodeError, cramjam.DecompressionError) as error:
        raise StreamrcfError(
            f"cannot decode {description} in the changelog topic: {error}; restore the topic, or use another app_id"
        ) from None


def _get_change_size(change: SeriesChange) -> int:
    return len(change.chunk) + len(change.snapshot or b"")


def _compact_series(
    committed_values: dict[SeriesEntryKey, bytes], new_values: dict[SeriesEntryKey, bytes], version: int
) -> set[SeriesEntryKey]:
    """Merge the newest small chunks of a series into `new_values`, and return the other keys that it still requires."""
    values = committed_values | new_values
    snapshot_key, chunk_keys = _find_required_keys(values)
    small_keys = list(takewhile(lambda key: len(values[key]) < _SMALL_CHUNK_BYTES, reversed(chunk_keys)))[::-1]
    if len(small_keys) >= _MIN_CHUNKS_PER_MERGE:
        new_values.pop(small_keys[-1], None)
        merged_key = small_keys[-1]._replace(version=version, first_version=small_keys[0].first_version)
        new_values[merged_key] = merge_chunks([values[key] for key in small_keys])
        del chunk_keys[-len(small_keys) :]
    return {snapshot_key, *chunk_keys} if snapshot_key else set(chunk_keys)


def _find_required_keys(entry_keys: Iterable[SeriesEntryKey]) -> tuple[SeriesEntryKey | None, list[SeriesEntryKey]]:
    """Return the keys of a series' newest snapshot and of the chunks that it requires, oldest first.

    `entry_keys` are in version order. They can include obsolete keys, since a reader can miss a tombstone.
    """
    newest_first = list(entry_keys)[::-1]
    snapshot_key = next((key for key in newest_first if key.kind == SNAPSHOT_KIND), None)
    chunk_keys: list[SeriesEntryKey] = []
    for key in newest_first:
        if key.kind == CHUNK_KIND and (not chunk_keys or key.version < chunk_keys[-1].first_version):
            if snapshot_key and chunk_keys and key.point_count <= snapshot_key.point_count:
                break
            chunk_keys.append(key)
    return snapshot_key, chunk_keys[::-1]
