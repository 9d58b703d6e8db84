"""Vectors of eight numbers. LLVM maps them to the CPU's SIMD registers, with bit-identical results on every CPU."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from streamrcf.jit.intrinsics import IntrinsicDefinition, Values, declare_intrinsic
from streamrcf.jit.pointer_types import PointerType, emit_checked_address
from streamrcf.jit.pointers import Pointer

# Eight float64 fill one cache line, and eight int16 one 128-bit register, which every supported CPU has.
LANE_COUNT = 8
_FLOAT_INSTRUCTIONS = {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul", operator.truediv: "fdiv"}


class Vector(Protocol):
    """LANE_COUNT numbers in registers, only in compiled code. Vectors of floats have lane-wise arithmetic."""

    def __add__(self, other: "Vector", /) -> "Vector": ...
    def __sub__(self, other: "Vector", /) -> "Vector": ...
    def __mul__(self, other: "Vector", /) -> "Vector": ...
    def __truediv__(self, other: "Vector", /) -> "Vector": ...


class _VectorType(types.Type):
    def __init__(self, element_type: types.Type) -> None:
        self.element_type = element_type
        self.is_integer = isinstance(element_type, types.Integer)
        super().__init__(name=f"Vector({element_type})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector_type: _VectorType) -> None:
        element_type = manager.lookup(vector_type.element_type).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, LANE_COUNT))


class _ArithmeticTemplate(AbstractTemplate):
    def generic(self, args: Sequence[types.Type], kws: Mapping[str, types.Type]) -> Signature | None:
        first, second = args
        is_supported = isinstance(first, _VectorType) and not first.is_integer and first == second
        return first(first, second) if is_supported else None


def _emit_arithmetic(
    instruction: str, context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values
) -> ir.Value:
    return getattr(builder, instruction)(*args)


for _operator, _instruction in _FLOAT_INSTRUCTIONS.items():
    infer_global(_operator)(_ArithmeticTemplate)
    lower_builtin(_operator, _VectorType, _VectorType)(partial(_emit_arithmetic, _instruction))


def _emit_broadcast(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    vector = builder.insert_element(ir.VectorType(value.type, LANE_COUNT)(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, LANE_COUNT)(None))


def _emit_vector_address(
    context: BaseContext, builder: ir.IRBuilder, pointer_type: PointerType, pointer: ir.Value
) -> ir.Value:
    address = emit_checked_address(context, builder, pointer, cgutils.intp_t(LANE_COUNT * pointer_type.element_bytes))
    return builder.bitcast(address, context.get_value_type(_VectorType(pointer_type.element_type)).as_pointer())


def _emit_comparison(builder: ir.IRBuilder, vector_type: _VectorType, comparison: str, vectors: Values) -> ir.Value:
    compare = builder.icmp_signed if vector_type.is_integer else builder.fcmp_ordered
    return compare(comparison, *vectors)


def _define_load_vector(_: object, pointer: PointerType) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return builder.load(_emit_vector_address(context, builder, pointer, args[0]), align=pointer.element_bytes)

    return _VectorType(pointer.element_type)(pointer), generate_code


@declare_intrinsic(_define_load_vector)
def load_vector(pointer: Pointer[np.number]) -> Vector:
    """Return the LANE_COUNT numbers at `pointer`."""
    raise NotImplementedError


def _define_gather_vector(
    _: object, pointer: PointerType, indices: _VectorType, stride: types.Integer
) -> IntrinsicDefinition:
    result_type = _VectorType(pointer.element_type)

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        pointer_value, index_vector, stride_value = args
        load_element = context.get_function(operator.getitem, pointer.element_type(pointer, types.intp))
        vector = context.get_value_type(result_type)(ir.Undefined)
        for lane in map(cgutils.int32_t, range(LANE_COUNT)):
            index = context.cast(builder, builder.extract_element(index_vector, lane), indices.element_type, types.intp)
            vector = builder.insert_element(
                vector, load_element(builder, (pointer_value, builder.mul(index, stride_value))), lane
            )
        return vector

    return result_type(pointer, indices, types.intp), generate_code


@declare_intrinsic(_define_gather_vector)
def gather_vector(pointer: Pointer[np.floating], indices: Vector, stride: int) -> Vector:
    """Return `pointer[index * stride]` for the integer in each lane of `indices`."""
    raise NotImplementedError


def _define_store_vector(_: object, pointer: PointerType, vector: _VectorType) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
        pointer_value, vector_value = args
        address = _emit_vector_address(context, builder, pointer, pointer_value)
        builder.store(vector_value, address, align=pointer.element_bytes)

    return types.none(pointer, _VectorType(pointer.element_type)), generate_code


@declare_intrinsic(_define_store_vector)
def store_vector(pointer: Pointer[np.number], vector: Vector) -> None:
    """Write the LANE_COUNT numbers of `vector` at `pointer`."""
    raise NotImplementedError


def _define_broadcast_value(_: object, value: types.Float) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        return _emit_broadcast(builder, args[0])

    return _VectorType(value)(value), generate_code


@declare_intrinsic(_define_broadcast_value)
def broadcast_value(value: float) -> Vector:
    """Return a vector that has the float `value` in every lane."""
    raise NotImplementedError


def _define_selection(comparison: str) -> Callable[..., IntrinsicDefinition]:
    """Return the definition of an intrinsic that takes each lane from `first` if `comparison` holds."""

    def select_lanes(_: object, first: _VectorType, second: _VectorType) -> IntrinsicDefinition:
        def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
            return builder.select(_emit_comparison(builder, first, comparison, args), *args)

        return first(first, first), generate_code

    return select_lanes


@declare_intrinsic(_define_selection("<"))
def select_min(first: Vector, second: Vector) -> Vector:
    """Return the smaller number of each lane."""
    raise NotImplementedError


@declare_intrinsic(_define_selection(">"))
def select_max(first: Vector, second: Vector) -> Vector:
    """Return the larger number of each lane."""
    raise NotImplementedError


def _define_partition_lanes(
    _: object, items: _VectorType, keys: _VectorType, pivots: _VectorType, count: types.Integer
) -> IntrinsicDefinition:
    result_type = types.Tuple([items, types.intp])
    # By bit mask: the indices of the lanes whose bit is clear, then of those whose bit is set.
    mask_bits = np.arange(2**LANE_COUNT)[:, None] >> np.arange(LANE_COUNT) & 1
    permutations = mask_bits.argsort(kind="stable").astype(np.uint8)

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        item_vector, key_vector, pivot_vector, count_value = args
        is_above = _emit_comparison(builder, keys, ">", (key_vector, pivot_vector))
        above_bits = builder.zext(builder.bitcast(is_above, ir.IntType(LANE_COUNT)), cgutils.intp_t)
        count_bits = builder.sub(builder.shl(cgutils.intp_t(1), count_value), cgutils.intp_t(1))
        mask = builder.and_(above_bits, count_bits)
        table = context.insert_const_bytes(builder.module, permutations.tobytes(), "lane_permutations")
        rows = builder.bitcast(table, ir.VectorType(cgutils.int8_t, LANE_COUNT).as_pointer())
        row = builder.load(builder.gep(rows, [mask]), align=1)
        permutation = builder.zext(row, ir.VectorType(cgutils.int32_t, LANE_COUNT))
        # LLVM combines these into one instruction where the CPU has a variable permutation.
        permuted = item_vector.type(ir.Undefined)
        for lane in map(cgutils.int32_t, range(LANE_COUNT)):
            item = builder.extract_element(item_vector, builder.extract_element(permutation, lane))
            permuted = builder.insert_element(permuted, item, lane)
        return context.make_tuple(builder, result_type, [permuted, builder.ctpop(mask)])

    return result_type(items, keys, keys, types.intp), generate_code


@declare_intrinsic(_define_partition_lanes)
def partition_lanes(items: Vector, keys: Vector, pivots: Vector, count: int) -> tuple[Vector, int]:
    """Move to the end those of the first `count` lanes of `items` whose key is above its pivot, and count them.

    The other lanes keep their order. `count` is from 0 to LANE_COUNT.
    """
    raise NotImplementedError


def _define_has_different_lane(_: object, first: _VectorType, second: _VectorType) -> IntrinsicDefinition:
    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        lane_bits = builder.bitcast(_emit_comparison(builder, first, "!=", args), ir.IntType(LANE_COUNT))
        return cgutils.is_true(builder, lane_bits)

    return types.boolean(first, first), generate_code


@declare_intrinsic(_define_has_different_lane)
def has_different_lane(first: Vector, second: Vector) -> bool:
    """Return True if the two vectors differ in any lane."""
    raise NotImplementedError


def _define_compute_lengths(_: object, low: _VectorType, high: _VectorType) -> IntrinsicDefinition:
    result_type = _VectorType(types.float32) if low.is_integer else low

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        low_value, high_value = args
        if low.is_integer:
            # The difference may overflow a signed lane, but is correct when read as unsigned.
            return builder.uitofp(builder.sub(high_value, low_value), context.get_value_type(result_type))
        return builder.fsub(high_value, low_value)

    return result_type(low, low), generate_code


@declare_intrinsic(_define_compute_lengths)
def compute_lengths(low: Vector, high: Vector) -> Vector:
    """Return `high - low` as floats (float32 for integer lanes). No lane of `high` may be below that of `low`."""
    raise NotImplementedError


def _define_sum_lanes(_: object, first: _VectorType, second: _VectorType) -> IntrinsicDefinition:
    result_type = types.UniTuple(first.element_type, 2)
    half = LANE_COUNT // 2
    low_halves = [*range(half), *range(LANE_COUNT, LANE_COUNT + half)]
    high_halves = [lane + half for lane in low_halves]

    def generate_code(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
        def shuffle_lanes(vectors: Values, lanes: list[int]) -> ir.Value:
            return builder.shuffle_vector(*vectors, ir.Constant(ir.VectorType(cgutils.int32_t, LANE_COUNT), lanes))

        # The low half of `sums` holds the partial sums of `first`, and the high half those of `second`.
        sums = builder.fadd(shuffle_lanes(args, low_halves), shuffle_lanes(args, high_halves))
        for distance in (2, 1):
            sums = builder.fadd(sums, shuffle_lanes((sums, sums), [lane ^ distance for lane in range(LANE_COUNT)]))
        totals = [builder.extract_element(sums, cgutils.int32_t(lane)) for lane in (0, half)]
        return context.make_tuple(builder, result_type, totals)

    return result_type(first, first), generate_code


@declare_intrinsic(_define_sum_lanes)
def sum_lanes(first: Vector, second: Vector) -> tuple[float, float]:
    """Return the sum of the lanes of each of two vectors of floats. The order of the additions is fixed."""
    raise NotImplementedError
