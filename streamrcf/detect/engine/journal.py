"""The codec of a series' history, which has one entry for each learned sample. The format is stored.

An entry is a time tag, then the value and the residual of each column, then the distance to the nearest neighbour.
Whole seconds and short decimals, which most metrics have, take few bytes; no value or time is rounded.

    time tag   varint (seconds since the previous entry) << 1, for a single column and no standard error; otherwise
               varint (|milliseconds| << 2 | is negative << 1 | 1), then a varint with the column count;
               if that has _HAS_STANDARD_ERROR added, a float32 with the standard error follows
    value      varint (|mantissa| << 5 | is negative << 4 | decimal digits); or _MISSING; or _RAW and a float64
    residual   float32
    distance   the upper two bytes of a float32
"""

import numpy as np

from streamrcf.jit.decorators import jit_helper, jit_inline, jit_kernel
from streamrcf.jit.record_types import ByteArray, Float32Array, Float64Array, Int64Array
from streamrcf.time_units import SECOND_MS

# The input of `read_entries` ends with this many spare bytes, so that a corrupt entry cannot cause a read past its end.
READ_PADDING_BYTES = 64

# The low four bits of a value's varint hold its count of decimal digits, or one of these two codes.
_MISSING = 14
_RAW = 15
_DIGIT_COUNT_MASK = 15
_SIGN_SHIFT = 4
_MANTISSA_SHIFT = 5
_POWERS_OF_TEN = np.array([10.0**digit_count for digit_count in range(10)])
# The varint of a larger mantissa would be no shorter than the raw value.
_MAX_MANTISSA = 2.0**44

_VARINT_PAYLOAD_BITS = 7
_VARINT_PAYLOAD_MASK = 0x7F
_VARINT_CONTINUATION = 0x80
_MAX_VARINT_BYTES = 8
_RAW_VALUE_BYTES = 8
_RESIDUAL_BYTES = 4
_DISTANCE_BYTES = 2
_DISTANCE_SHIFT = 16
_STANDARD_ERROR_BYTES = 4
# Above every column count. Format version 1 has no standard errors.
_HAS_STANDARD_ERROR = 1024
# Upper bounds for the time tag, column count, standard error and distance, and for a column's value and residual.
_MAX_FIXED_BYTES = 18
_MAX_COLUMN_BYTES = 1 + _RAW_VALUE_BYTES + _RESIDUAL_BYTES


@jit_inline
def get_max_entry_bytes(column_count: int) -> int:
    """Return an upper bound for the size of an entry with `column_count` columns."""
    return _MAX_FIXED_BYTES + _MAX_COLUMN_BYTES * column_count


@jit_helper
def write_entry(
    data: ByteArray,
    offset: int,
    step_ms: int,
    values: Float64Array,
    residuals: Float32Array,
    distance: float,
    standard_error: float,
) -> int:
    """Write an entry that is `step_ms` after the previous one to `data` at `offset`, and return its end offset."""
    if step_ms >= 0 and step_ms % SECOND_MS == 0 and len(values) == 1 and not standard_error:
        offset = _write_varint(data, offset, step_ms // SECOND_MS << 1)
    else:
        offset = _write_varint(data, offset, abs(step_ms) << 2 | (step_ms < 0) << 1 | 1)
        offset = _write_varint(data, offset, len(values) + (_HAS_STANDARD_ERROR if standard_error else 0))
        if standard_error:
            offset = _write_integer(data, offset, int(np.float32(standard_error).view(np.int32)), _STANDARD_ERROR_BYTES)
    for column in range(len(values)):
        offset = _write_value(data, offset, values[column])
        offset = _write_integer(data, offset, int(np.float32(residuals[column]).view(np.int32)), _RESIDUAL_BYTES)
    return _write_integer(data, offset, int(np.float32(distance).view(np.int32)) >> _DISTANCE_SHIFT, _DISTANCE_BYTES)


@jit_kernel
def read_entries(
    data: ByteArray,
    times_ms: Int64Array,
    values: Float64Array,
    residuals: Float32Array,
    distances: Float32Array,
    standard_errors: Float32Array,
) -> bool:
    """Fill one row of each array from each entry in `data`, and return False if the entries do not match the arrays.

    Times are relative to the entry before the first.
    """
    offset = 0
    time_ms = 0
    column_count = values.shape[1]
    end_offset = len(data) - READ_PADDING_BYTES
    for row in range(len(times_ms)):
        tag, offset = _read_varint(data, offset)
        stored_column_count = 1
        if tag & 1:
            stored_column_count, offset = _read_varint(data, offset)
            time_ms += -(tag >> 2) if tag & 2 else tag >> 2
        else:
            time_ms += (tag >> 1) * SECOND_MS
        times_ms[row] = time_ms
        standard_errors[row] = 0
        if stored_column_count & _HAS_STANDARD_ERROR:
            stored_column_count -= _HAS_STANDARD_ERROR
            standard_errors[row] = np.int32(_read_integer(data, offset, _STANDARD_ERROR_BYTES)).view(np.float32)
            offset += _STANDARD_ERROR_BYTES
        if stored_column_count > column_count:
            return False
        for column in range(column_count):
            values[row, column] = np.nan
            residuals[row, column] = 0
            if column < stored_column_count:
                values[row, column], offset = _read_value(data, offset)
                residuals[row, column] = np.int32(_read_integer(data, offset, _RESIDUAL_BYTES)).view(np.float32)
                offset += _RESIDUAL_BYTES
            if offset > end_offset:
                return False
        distances[row] = np.int32(_read_integer(data, offset, _DISTANCE_BYTES) << _DISTANCE_SHIFT).view(np.float32)
        offset += _DISTANCE_BYTES
    return offset == end_offset


@jit_inline
def _write_value(data: ByteArray, offset: int, value: float) -> int:
    if np.isnan(value):
        return _write_varint(data, offset, _MISSING)
    for digit_count in range(len(_POWERS_OF_TEN)):
        mantissa = np.rint(value * _POWERS_OF_TEN[digit_count])
        if abs(mantissa) >= _MAX_MANTISSA:
            break
        if mantissa / _POWERS_OF_TEN[digit_count] == value:
            code = int(abs(mantissa)) << _MANTISSA_SHIFT | (value < 0) << _SIGN_SHIFT | digit_count
            return _write_varint(data, offset, code)
    offset = _write_varint(data, offset, _RAW)
    return _write_integer(data, offset, int(np.float64(value).view(np.int64)), _RAW_VALUE_BYTES)


@jit_inline
def _read_value(data: ByteArray, offset: int) -> tuple[float, int]:
    """Return the value at `offset`, and its end offset."""
    code, offset = _read_varint(data, offset)
    digit_count = code & _DIGIT_COUNT_MASK
    if digit_count == _RAW:
        return np.int64(_read_integer(data, offset, _RAW_VALUE_BYTES)).view(np.float64), offset + _RAW_VALUE_BYTES
    if digit_count >= len(_POWERS_OF_TEN):
        return np.nan, offset
    mantissa = code >> _MANTISSA_SHIFT
    return (-mantissa if code >> _SIGN_SHIFT & 1 else mantissa) / _POWERS_OF_TEN[digit_count], offset


# The functions below index with np.uintp, for which numba emits no test for a negative index.


@jit_inline
def _write_varint(data: ByteArray, offset: int, number: int) -> int:
    while number > _VARINT_PAYLOAD_MASK:
        data[np.uintp(offset)] = number & _VARINT_PAYLOAD_MASK | _VARINT_CONTINUATION
        offset += 1
        number >>= _VARINT_PAYLOAD_BITS
    data[np.uintp(offset)] = number
    return offset + 1


@jit_inline
def _read_varint(data: ByteArray, offset: int) -> tuple[int, int]:
    """Return the varint at `offset`, and its end offset."""
    number = 0
    for index in range(_MAX_VARINT_BYTES):
        byte = int(np.int64(data[np.uintp(offset + index)]))
        number |= (byte & _VARINT_PAYLOAD_MASK) << _VARINT_PAYLOAD_BITS * index
        if byte < _VARINT_CONTINUATION:
            break
    return number, offset + index + 1


@jit_inline
def _write_integer(data: ByteArray, offset: int, number: int, byte_count: int) -> int:
    """Write the low `byte_count` bytes of `number` in little-endian order, and return the end offset."""
    for index in range(byte_count):
        data[np.uintp(offset + index)] = number >> 8 * index & 0xFF
    return offset + byte_count


@jit_inline
def _read_integer(data: ByteArray, offset: int, byte_count: int) -> int:
    number = 0
    for index in range(byte_count):
        number |= int(np.int64(data[np.uintp(offset + index)])) << 8 * index
    return number
