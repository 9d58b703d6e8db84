"""The encoding of repartition records, manifests and commit markers.

A value is one byte for its format version, followed by MessagePack. A numpy array is an extension type: its code is
the index of its dtype, and its data is one byte for the column count (0 for one dimension), followed by the elements.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamrcf.errors import check_format_version

# Leaves room for the key and the batch header within the 1 MB that clients and brokers allow by default.
MAX_RECORD_VALUE_BYTES = 900_000
# The index of a dtype is stored, so new ones go at the end.
_DTYPES = tuple(map(np.dtype, ("<i4", "<i8", "<f8")))

_Value = TypeVar("_Value")

# Converts the MessagePack of one format version to that of the next.
Migration = Callable[[bytes], bytes]


@dataclass(frozen=True)
class StoredFormat(Generic[_Value]):
    """The versioned encoding of `value_type`. `name` identifies the format in error messages.

    `migrations[n]` converts version n to version n + 1. A version without an entry is readable as the next one.
    """

    name: str
    value_type: type[_Value]
    version: int
    migrations: Mapping[int, Migration] = field(default_factory=dict)

    def serialize(self, value: _Value) -> bytes:
        """Return `value` in the current format version."""
        return bytes([self.version]) + encode_msgpack(value)

    def deserialize(self, data: bytes) -> _Value:
        """Return the value that any format version up to the current one stored as `data`.

        Raises StreamrcfError for a newer version, and msgspec.DecodeError if `data` is not a value of this format.
        """
        if not data:
            raise msgspec.DecodeError("the value is empty")
        stored_version = data[0]
        payload: bytes | memoryview = memoryview(data)[1:]
        if stored_version > self.version:
            # The first byte of foreign data is no version. Every version is followed by one array or map.
            msgspec.msgpack.decode(payload, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
            check_format_version(self.name, stored_version, self.version)
        for version in range(stored_version, self.version):
            if version in self.migrations:
                payload = self.migrations[version](bytes(payload))
        return decode_msgpack(payload, self.value_type)


def encode_msgpack(value: object) -> bytes:
    """Return `value`, which may hold numpy arrays, as MessagePack."""
    return _ENCODER.encode(value)


def decode_msgpack(data: bytes | memoryview, value_type: type[_Value]) -> _Value:
    """Return the `value_type` that `encode_msgpack` encoded as `data`."""
    return msgspec.msgpack.decode(data, type=value_type, ext_hook=_decode_array, dec_hook=lambda _, array: array)


def _encode_array(array: NDArray[np.generic]) -> msgspec.msgpack.Ext:
    column_count = array.shape[1] if array.ndim == 2 else 0
    return msgspec.msgpack.Ext(_DTYPES.index(array.dtype), bytes([column_count]) + array.tobytes())


def _decode_array(dtype_index: int, data: memoryview) -> NDArray[np.generic]:
    try:
        column_count = data[0]
        # A copy is aligned and writable, as kernels require.
        array = np.frombuffer(data, _DTYPES[dtype_index], offset=1).copy()
        return array.reshape(-1, column_count) if column_count else array
    except (IndexError, ValueError) as error:
        raise msgspec.DecodeError(f"extension type {dtype_index} is not an array: {error}") from None


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_encode_array)
