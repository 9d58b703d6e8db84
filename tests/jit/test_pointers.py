"""Pointers and the records that they point to."""

from typing import Annotated, NamedTuple

import numpy as np
import pytest
from numba.core.errors import TypingError

from streamrcf.jit.decorators import jit_accessor, jit_helper, jit_inline, jit_kernel
from streamrcf.jit.pointers import cast_pointer, get_array_view, get_pointer, get_pointer_at, move_elements
from streamrcf.jit.record_types import (
    Bool,
    FieldShape,
    Float32Array,
    Float64,
    Int64,
    KernelRecord,
    StoredName,
    UInt32,
)


class Range(KernelRecord, align=False):
    low: Float64
    high: Annotated[Float64, StoredName("top")]


class Bin(KernelRecord):
    is_full: Bool
    count: UInt32
    time_ms: Annotated[Int64, StoredName("at")]
    peaks: Annotated[Float32Array, FieldShape(2, 3)]
    range: Range


class Views(NamedTuple):
    first_bin: Bin
    bins: object


def test_record_dtype_follows_declaration():
    nested = np.dtype([("low", "f8"), ("high", "f8")])
    fields = [("is_full", "?"), ("count", "u4"), ("time_ms", "i8"), ("peaks", "f4", (2, 3)), ("range", nested)]
    assert repr(Bin.dtype) == repr(np.dtype(fields, align=True))


def test_stored_dtype_uses_stored_names():
    nested = np.dtype([("low", "f8"), ("top", "f8")])
    fields = [("is_full", "?"), ("count", "u4"), ("at", "i8"), ("peaks", "f4", (2, 3)), ("range", nested)]
    assert repr(Bin.stored_dtype) == repr(np.dtype(fields, align=True))


def test_unsized_field_is_rejected():
    with pytest.raises(TypeError, match="'count' needs a sized type"):

        class Unsized(KernelRecord):
            count: int


@jit_helper
def get_views(address, count):
    bins = get_pointer_at(address, Bin, count)
    return Views(bins[0], get_array_view(bins, (count,)))


@jit_kernel
def write_fields(address, count):
    views = get_views(address, count)
    views.first_bin.is_full = True
    views.first_bin.count += 7
    views.first_bin.peaks[1, 2] = 1.5
    views.first_bin.range.high = 2.5
    views.bins[1].time_ms = views.first_bin.count - 9


def test_helper_returns_records_and_views_by_reference():
    bins = np.zeros(2, Bin.dtype)
    write_fields(bins.ctypes.data, len(bins))
    expected = np.zeros(2, Bin.dtype)
    expected[0] = (True, 7, 0, [[0, 0, 0], [0, 0, 1.5]], (0, 2.5))
    expected[1]["time_ms"] = -2
    assert bins.tobytes() == expected.tobytes()


@jit_accessor
def get_matrix(buffer):
    return get_array_view(cast_pointer(get_pointer(buffer, np.uint8) + 4, np.int16, 6), (2, 3))


@jit_kernel
def write_matrix(buffer):
    get_matrix(buffer)[1, 0] = 5


def test_accessor_returns_view_at_byte_offset():
    buffer = np.zeros(8, np.int16)
    write_matrix(buffer)
    assert buffer.tolist() == [0, 0, 0, 0, 0, 5, 0, 0]


@jit_inline
def subtract_neighbors(pointer):
    return pointer[-1] - pointer[0]


@jit_kernel
def shift_and_subtract(numbers):
    pointer = get_pointer(numbers, np.uint32)
    move_elements(pointer + 1, pointer, 3)
    return subtract_neighbors(pointer + 3)


def test_move_allows_overlap_and_unsigned_elements_load_as_signed():
    numbers = np.array([1, 2, 5, 9], np.uint32)
    assert shift_and_subtract(numbers) == -3
    assert numbers.tolist() == [1, 1, 2, 5]


def test_strided_array_is_rejected():
    with pytest.raises(TypingError, match="C-contiguous"):
        shift_and_subtract(np.zeros(8, np.uint32)[::2])
