"""The local copy of one changelog partition, in RocksDB."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import rocksdict

from streamrcf.errors import StreamrcfError

# A key and its value. The value None deletes the key.
Entry = tuple[bytes, bytes | None]

_MIB = 1 << 20
# Keys that start with a zero byte are local: no changelog key does.
_CHANGELOG_POSITION_KEY = b"\x00position"
# rocksdict raises plain exceptions, so only the message tells corrupted files from a full or read-only disk.
_CORRUPTION_MESSAGES = ("Corruption", "No such file", "NotFound")
# A block holds several entries of one series, which are always read together.
_BLOCK_BYTES = 16 * 1024
# All partitions of a process share the block cache.
_BLOCK_CACHE_BYTES = 16 * _MIB
# These two limits apply to each partition, and one process can have hundreds.
_WRITE_BUFFER_BYTES = 2 * _MIB
_MAX_OPEN_FILES = 32
# RocksDB's diagnostic log would otherwise grow without bound.
_MAX_LOG_FILE_BYTES = _MIB


class StateCorruptedError(Exception):
    """The local copy is corrupted. It can be deleted and restored from the changelog without loss."""


class RocksDBPartition:
    """A key-value store in `directory`, opened on first use.

    Every method that reads or writes raises StateCorruptedError for corrupted files, and StreamrcfError for any other
    failure of the directory.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._database: rocksdict.Rdict | None = None

    @property
    def changelog_position(self) -> int:
        """The offset of the next changelog record to apply."""
        return int(self.get(_CHANGELOG_POSITION_KEY) or 0)

    def get(self, key: bytes) -> bytes | None:
        """Return the value of `key`, or None if it has none."""
        with self._open_database() as database:
            return database.get(key)

    def scan_prefix(self, prefix: bytes) -> list[tuple[bytes, bytes]]:
        """Return the keys that start with `prefix` and their values, in key order."""
        entries = []
        with self._open_database() as database:
            cursor = database.iter()
            try:
                cursor.seek(prefix)
                while cursor.valid() and (key := cursor.key()).startswith(prefix):
                    entries.append((key, cursor.value()))
                    cursor.next()
                # A corrupted block ends the scan as if there were no more keys; `status` raises the error.
                cursor.status()
            finally:
                # A cursor that a traceback still references would keep the database locked.
                del cursor
        return entries

    def write_batch(self, entries: Iterable[Entry], changelog_position: int | None = None) -> None:
        """Write `entries`, and `changelog_position` if it is given, atomically."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in entries:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        if changelog_position is not None:
            batch.put(_CHANGELOG_POSITION_KEY, b"%d" % changelog_position)
        with self._open_database() as database:
            database.write(batch, _get_write_options())

    def close(self) -> None:
        """Flush and close the database. The next read or write opens it again."""
        database = self._database
        self._database = None
        if database is not None:
            # Entries that a failed flush loses are read from the changelog again.
            with contextlib.suppress(Exception):
                database.close()

    def delete_database(self) -> None:
        """Close the database and delete its files."""
        self.close()
        shutil.rmtree(self._directory, ignore_errors=True)

    @contextlib.contextmanager
    def _open_database(self) -> Iterator[rocksdict.Rdict]:
        """Yield the open database, and translate the errors that its use raises."""
        try:
            if self._database is None:
                self._database = rocksdict.Rdict(str(self._directory), _get_database_options())
            yield self._database
        except Exception as error:  # rocksdict raises no narrower type.
            if any(message in str(error) for message in _CORRUPTION_MESSAGES):
                raise StateCorruptedError(f"{self._directory}: {error}") from None
            raise StreamrcfError(
                f"cannot use the data directory {self._directory}: {error}; the changelog still has all state"
            ) from None


@cache
def _get_database_options() -> rocksdict.Options:
    """Return the one options object of the process, through which all partitions share a block cache."""
    table_options = rocksdict.BlockBasedOptions()
    table_options.set_block_size(_BLOCK_BYTES)
    table_options.set_block_cache(rocksdict.Cache(_BLOCK_CACHE_BYTES))
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table_options)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
    options.set_max_open_files(_MAX_OPEN_FILES)
    options.set_keep_log_file_num(1)
    options.set_max_log_file_size(_MAX_LOG_FILE_BYTES)
    return options


@cache
def _get_write_options() -> rocksdict.WriteOptions:
    """Return options that disable RocksDB's write-ahead log, since the changelog serves as one."""
    options = rocksdict.WriteOptions()
    options.disable_wal = True  # type: ignore[method-assign, assignment]
    return options
