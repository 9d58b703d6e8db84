"""Raw pointers for kernels: `pointer + index`, `pointer[index]` and `pointer[index].field`.

Pointers compile several times faster than numba's arrays, and a negative index counts backwards from the pointer
without a test of its sign. Every integer is loaded as an int64. A pointer does not keep its memory alive.

With NUMBA_BOUNDSCHECK=1, an access outside the range that a pointer was created with raises IndexError.
"""

from functools import reduce
from typing import Protocol, Self, TypeVar, overload

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.errors import TypingError
from numba.core.typing import Signature
from numba.np.arrayobj import np_cfarray
from numpy.typing import NDArray

from streamrcf.jit.intrinsics import IntrinsicDefinition, Values, declare_intrinsic
from streamrcf.jit.pointer_types import (
    ADDRESS_TYPE,
    PointerType,
    emit_checked_address,
    emit_narrowed_pointer,
    emit_pointer,
)
from streamrcf.jit.record_types import KernelRecord, RecordArray

ElementT = TypeVar("ElementT", bound=np.generic | KernelRecord)
ElementT_co = TypeVar("ElementT_co", bound=np.generic | KernelRecord, covariant=True)
_RecordT = TypeVar("_RecordT", bound=KernelRecord)
_ScalarT = TypeVar("_ScalarT", bound=np.generic)


class Pointer(Protocol[ElementT_co]):
    """A pointer to numbers or records, such as `Pointer[np.float64]`. It exists only in compiled code."""

    def __add__(self, index: int, /) -> Self: ...
    @overload
    def __getitem__(self: "Pointer[np.integer]", index: int, /) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def __getitem__(self: "Pointer[np.number]", index: int, /) -> float: ...
    @overload
    def __getitem__(self, index: int, /) -> ElementT_co: ...
    def __setitem__(self, index: int, value: float, /) -> None: ...


def _emit_byte_count(builder: ir.IRBuilder, pointer_type: PointerType, lengths: Values) -> ir.Value:
    return reduce(builder.mul, lengths, cgutils.intp_t(pointer_type.element_bytes))


def _define_get_pointer(_: object, array: types.Array, element_type: types.DType) -> IntrinsicDefinition:
    if array.layout != "C":
        raise TypingError(f"get_pointer needs a C-contiguous array, not {array}")

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        fields = context.make_array(array)(context, builder, args[0])
        address = builder.bitcast(fields.data, ADDRESS_TYPE)
        return emit_pointer(builder, address, builder.mul(fields.nitems, fields.itemsize))

    return PointerType(element_type.dtype)(array, element_type), generate_code


@declare_intrinsic(_define_get_pointer)
def get_pointer(array: NDArray[np.generic], element_type: type[ElementT]) -> Pointer[ElementT]:
    """Return a pointer to the memory of a C-contiguous `array`, read as `element_type`."""
    raise NotImplementedError


def _define_get_pointer_at(
    _: object, address: types.Integer, element_type: types.DType, count: types.Integer
) -> IntrinsicDefinition:
    pointer_type = PointerType(element_type.dtype)

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        address_value, _, count_value = args
        byte_count = _emit_byte_count(builder, pointer_type, [count_value])
        return emit_pointer(builder, builder.inttoptr(address_value, ADDRESS_TYPE), byte_count)

    return pointer_type(types.intp, element_type, types.intp), generate_code


@declare_intrinsic(_define_get_pointer_at)
def get_pointer_at(address: int, element_type: type[ElementT], count: int) -> Pointer[ElementT]:
    """Return a pointer to `count` elements at `address`. The bounds check trusts `count`: pass the allocated size."""
    raise NotImplementedError


def _define_cast_pointer(
    _: object, pointer: PointerType, element_type: types.DType, count: types.Integer
) -> IntrinsicDefinition:
    result_type = PointerType(element_type.dtype)

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        pointer_value, _, count_value = args
        return emit_narrowed_pointer(builder, pointer_value, _emit_byte_count(builder, result_type, [count_value]))

    return result_type(pointer, element_type, types.intp), generate_code


@declare_intrinsic(_define_cast_pointer)
def cast_pointer(pointer: Pointer[np.uint8], element_type: type[ElementT], count: int) -> Pointer[ElementT]:
    """Return a pointer to `count` elements at `pointer`, bounded by both `count` and the bounds of `pointer`."""
    raise NotImplementedError


def _define_get_array_view(_: object, pointer: PointerType, shape: types.BaseTuple) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        pointer_value, shape_value = args
        byte_count = _emit_byte_count(builder, pointer, cgutils.unpack_tuple(builder, shape_value))
        address = emit_checked_address(context, builder, pointer_value, byte_count)
        # This is the lowering of numba.carray, which itself needs reference counting.
        return np_cfarray(context, builder, signature, (address, shape_value))

    array_type = types.Array(pointer.element_type, len(shape), "C")
    return array_type(pointer, types.UniTuple(types.intp, len(shape))), generate_code


@overload
def get_array_view(pointer: Pointer[_RecordT], shape: tuple[int]) -> RecordArray[_RecordT]: ...
@overload
def get_array_view(pointer: Pointer[_ScalarT], shape: tuple[int, ...]) -> NDArray[_ScalarT]: ...
@declare_intrinsic(_define_get_array_view)
def get_array_view(pointer: object, shape: tuple[int, ...]) -> object:
    """Return the elements at `pointer` as a C-contiguous array of `shape`, without a copy."""
    raise NotImplementedError


def _define_move_elements(
    _: object, destination: PointerType, source: PointerType, count: types.Integer
) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        *pointers, count_value = args
        byte_count = _emit_byte_count(builder, destination, [count_value])
        to_address, from_address = (emit_checked_address(context, builder, value, byte_count) for value in pointers)
        cgutils.raw_memmove(builder, to_address, from_address, byte_count, 1)

    return types.none(destination, destination, types.intp), generate_code


@declare_intrinsic(_define_move_elements)
def move_elements(destination: Pointer[ElementT], source: Pointer[ElementT], count: int) -> None:
    """Copy `count` elements from `source` to `destination`. The two ranges may overlap."""
    raise NotImplementedError
