import numpy as np
import pytest

from streamrcf.errors import StreamrcfError
from streamrcf.state.rocksdb import RocksDBPartition, StateCorruptedError


def test_entries_and_position_survive_reopening(tmp_path):
    database = RocksDBPartition(tmp_path)
    database.write_batch([(b"a1", b"x"), (b"a2", b"y"), (b"b1", b"z")], 3)
    database.write_batch([(b"a1", None)], 4)
    database.close()
    assert database.scan_prefix(b"a") == [(b"a2", b"y")]
    assert database.changelog_position == 4


def test_corrupted_block_raises_and_database_can_be_deleted(tmp_path):
    random = np.random.default_rng(0)
    database = RocksDBPartition(tmp_path)
    database.write_batch([(b"s%03d" % index, random.bytes(1000)) for index in range(200)], 200)
    database.close()
    (table_path,) = tmp_path.glob("*.sst")
    table_bytes = bytearray(table_path.read_bytes())
    table_bytes[len(table_bytes) // 2] ^= 0xFF
    table_path.write_bytes(table_bytes)
    # The exception stays referenced, as it does in a worker that logs it, and must not keep the database locked.
    with pytest.raises(StateCorruptedError, match="checksum") as raised:
        database.scan_prefix(b"s")
    database.delete_database()
    assert database.changelog_position == 0, raised


def test_unusable_directory_is_named_in_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StreamrcfError, match=r"cannot use the data directory .*file"):
        RocksDBPartition(tmp_path / "file" / "0").get(b"key")
