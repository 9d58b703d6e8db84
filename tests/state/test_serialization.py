import msgspec
import numpy as np
import pytest

from streamrcf.state import keys
from streamrcf.state.serialization import MAX_RECORD_VALUE_BYTES, StoredFormat

ARRAYS_FORMAT = StoredFormat("the arrays", list[np.ndarray], version=1)


@pytest.mark.parametrize("seed", range(5))
def test_arrays_round_trip_bit_for_bit(seed):
    random = np.random.default_rng(seed)
    arrays = []
    for dtype in map(np.dtype, ("<i4", "<i8", "<f8")):
        for shape in (0,), (random.integers(1, 50),), (0, 3), tuple(random.integers(1, 20, 2)):
            arrays.append(np.frombuffer(random.bytes(np.prod(shape) * dtype.itemsize), dtype).reshape(shape))
    for decoded, expected in zip(ARRAYS_FORMAT.deserialize(ARRAYS_FORMAT.serialize(arrays)), arrays, strict=True):
        assert (decoded.dtype, decoded.shape, decoded.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
        assert decoded.flags.carray


@pytest.mark.parametrize("extension", [(9, b"\0"), (0, b""), (1, b"\0abc"), (0, b"\2abcd")], ids=repr)
def test_malformed_array_is_a_decode_error(extension):
    with pytest.raises(msgspec.DecodeError, match="not an array"):
        ARRAYS_FORMAT.deserialize(b"\x01" + msgspec.msgpack.encode([msgspec.msgpack.Ext(*extension)]))


@pytest.mark.parametrize(("stored_version", "expected"), [(1, [1, 3]), (2, [3]), (3, [3]), (4, [])])
def test_migrations_run_from_stored_version_in_order(stored_version, expected):
    def create_migration(version):
        return lambda payload: msgspec.msgpack.encode([*msgspec.msgpack.decode(payload), version])

    stored_format = StoredFormat("the list", list[int], 4, {1: create_migration(1), 3: create_migration(3)})
    assert stored_format.deserialize(bytes([stored_version]) + msgspec.msgpack.encode([])) == expected


@pytest.mark.parametrize("size", [0, 1, MAX_RECORD_VALUE_BYTES, 2 * MAX_RECORD_VALUE_BYTES + 1])
def test_split_value_is_joined_under_its_key(size):
    value = np.random.default_rng(size).bytes(size)
    key = keys.SeriesEntryKey(17, 5, keys.CHUNK_KIND, 3, 1000)
    parts = keys.split_value(key.encode(), value)
    assert max(len(part) for _, part in parts) <= MAX_RECORD_VALUE_BYTES
    ((joined_key, joined_parts),) = keys.group_parts(sorted(parts))
    assert keys.SeriesEntryKey.decode(joined_key) == key
    assert keys.join_parts(joined_parts) == value
