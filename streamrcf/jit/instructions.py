"""Single CPU instructions that numba does not offer: cache prefetches, branch-free selection and bit scans."""

from typing import TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from streamrcf.jit.intrinsics import IntrinsicDefinition, Values, declare_intrinsic
from streamrcf.jit.pointer_types import ADDRESS_TYPE, PointerType, emit_address, emit_checked_address
from streamrcf.jit.pointers import Pointer
from streamrcf.jit.record_types import KernelRecord

_NumberT = TypeVar("_NumberT", bound=float)

# The arguments of llvm.prefetch after the address: for a read, into every cache level, of data and not of code.
_PREFETCH_FLAGS = (0, 3, 1)


def _define_load_cache_line(_: object, pointer: PointerType) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        # LLVM does not remove an atomic load whose result is unused.
        builder.load_atomic(emit_checked_address(context, builder, args[0], cgutils.intp_t(1)), "monotonic", 1)

    return types.none(pointer), generate_code


@declare_intrinsic(_define_load_cache_line)
def load_cache_line(pointer: Pointer[np.generic | KernelRecord]) -> None:
    """Load the cache line at `pointer`. This is a real load, because the CPU drops most of a long run of prefetches."""
    raise NotImplementedError


def _define_prefetch_address(_: object, pointer: PointerType) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        flags = [cgutils.int32_t(flag) for flag in _PREFETCH_FLAGS]
        function_type = ir.FunctionType(ir.VoidType(), [ADDRESS_TYPE, *(flag.type for flag in flags)])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [emit_address(builder, args[0]), *flags])

    return types.none(pointer), generate_code


@declare_intrinsic(_define_prefetch_address)
def prefetch_address(pointer: Pointer[np.generic | KernelRecord]) -> None:
    """Ask the CPU to start loading the cache line at `pointer`. An address that is out of bounds is harmless."""
    raise NotImplementedError


def _define_select_value(
    _: object, condition: types.Type, if_true: types.Type, if_false: types.Type
) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        selection = builder.select(*args)
        selection.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selection

    value_type = types.unliteral(if_true)
    return value_type(types.boolean, value_type, value_type), generate_code


@declare_intrinsic(_define_select_value)
def select_value(condition: bool, if_true: _NumberT, if_false: _NumberT) -> _NumberT:
    """Return one of two values, in the type of `if_true`, without a branch.

    The path through a random tree is unpredictable, and a mispredicted branch costs about 20 cycles.
    """
    raise NotImplementedError


def _define_count_trailing_zeros(_: object, bits: types.Integer) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.intp(types.intp), generate_code


@declare_intrinsic(_define_count_trailing_zeros)
def count_trailing_zeros(bits: int) -> int:
    """Return the index of the lowest set bit. `bits` must not be 0."""
    raise NotImplementedError


def _define_create_bit_mask(_: object, condition: types.Type) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        # The empty assembly hides the mask's origin from LLVM, which would turn its uses back into a branch.
        identity_type = ir.FunctionType(cgutils.intp_t, [cgutils.intp_t])
        return builder.asm(identity_type, "", "=r,0", [builder.sext(args[0], cgutils.intp_t)], side_effect=False)

    return types.intp(types.boolean), generate_code


@declare_intrinsic(_define_create_bit_mask)
def create_bit_mask(condition: bool) -> int:
    """Return -1 (all bits set) if `condition` is true, else 0."""
    raise NotImplementedError
