"""The numba types behind `pointers.Pointer`, and the LLVM instructions for their operators.

A pointer is one address. With NUMBA_BOUNDSCHECK=1 it is three: the address, and the start and end of the memory that
it may access.
"""

import operator
from collections.abc import Mapping, Sequence

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from streamrcf.jit.intrinsics import Values

IS_BOUNDS_CHECKED = bool(numba.config.BOUNDSCHECK)  # type: ignore[attr-defined]
ADDRESS_TYPE = ir.IntType(8).as_pointer()
_ADDRESS_MEMBER, _START_MEMBER, _END_MEMBER = range(3)


class PointerType(types.Type):
    """The numba type of a pointer to numbers or records of `element_type`."""

    def __init__(self, element_type: types.Type) -> None:
        self.element_type = element_type
        if isinstance(element_type, types.Record):
            self.element_bytes: int = element_type.size
        else:
            self.element_bytes = np.dtype(element_type.name).itemsize
        super().__init__(name=f"RawPointer({element_type})")


class _RecordReferenceType(types.Type):
    """The numba type of `pointer[index]` for a record. Unlike numba's record, a helper returns it without a copy."""

    def __init__(self, record_type: types.Record) -> None:
        self.record_type = record_type
        super().__init__(name=f"RecordReference({record_type})")


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: object, pointer_type: PointerType) -> None:
        llvm_type = ir.LiteralStructType([ADDRESS_TYPE] * 3) if IS_BOUNDS_CHECKED else ADDRESS_TYPE
        super().__init__(manager, pointer_type, llvm_type)


@register_model(_RecordReferenceType)
class _RecordReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: object, reference_type: _RecordReferenceType) -> None:
        super().__init__(manager, reference_type, ADDRESS_TYPE)


def emit_pointer(builder: ir.IRBuilder, address: ir.Value, byte_count: ir.Value) -> ir.Value:
    """Return a pointer that may access `byte_count` bytes from `address`."""
    if not IS_BOUNDS_CHECKED:
        return address
    return cgutils.make_anonymous_struct(builder, [address, address, builder.gep(address, [byte_count])])


def emit_narrowed_pointer(builder: ir.IRBuilder, pointer: ir.Value, byte_count: ir.Value) -> ir.Value:
    """Return `pointer` with its bounds reduced to their intersection with the `byte_count` bytes from its address."""
    if IS_BOUNDS_CHECKED:
        address = emit_address(builder, pointer)
        new_bounds = [(_START_MEMBER, ">", address), (_END_MEMBER, "<", builder.gep(address, [byte_count]))]
        for member, comparison, new_bound in new_bounds:
            old_bound = builder.extract_value(pointer, member)
            is_tighter = builder.icmp_unsigned(comparison, new_bound, old_bound)
            pointer = builder.insert_value(pointer, builder.select(is_tighter, new_bound, old_bound), member)
    return pointer


def emit_address(builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
    """Return the address in `pointer`, without a bounds check."""
    return builder.extract_value(pointer, _ADDRESS_MEMBER) if IS_BOUNDS_CHECKED else pointer


def emit_checked_address(
    context: BaseContext, builder: ir.IRBuilder, pointer: ir.Value, byte_count: ir.Value
) -> ir.Value:
    """Return the address in `pointer`. In bounds-checked mode, raise IndexError unless `byte_count` bytes are valid."""
    if IS_BOUNDS_CHECKED:
        address, start, end = (
            builder.ptrtoint(builder.extract_value(pointer, member), cgutils.intp_t)
            for member in (_ADDRESS_MEMBER, _START_MEMBER, _END_MEMBER)
        )
        is_outside = builder.or_(builder.icmp_unsigned("<", address, start), builder.icmp_unsigned(">", address, end))
        # The comparison is unsigned, so that a negative `byte_count` fails too.
        is_too_long = builder.icmp_unsigned(">", byte_count, builder.sub(end, address))
        with builder.if_then(builder.or_(is_outside, is_too_long), likely=False):
            message = f"pointer access is out of bounds in {context.fndesc.modname}.{context.fndesc.qualname}"  # type: ignore[attr-defined]
            context.call_conv.return_user_exc(builder, IndexError, (message,))  # type: ignore[attr-defined]
    return emit_address(builder, pointer)


def _get_loaded_type(stored_type: types.Type) -> types.Type:
    """Return the type of a loaded value. Integers widen to intp: numba makes a float of a signed plus an unsigned."""
    return types.intp if isinstance(stored_type, types.Integer) else stored_type


@infer_global(operator.add)
@infer_global(operator.getitem)
@infer_global(operator.setitem)
class _PointerOperatorTemplate(AbstractTemplate):
    key: object

    def generic(self, args: Sequence[types.Type], kws: Mapping[str, types.Type]) -> Signature | None:
        pointer_type, index_type, *value_types = args
        if not isinstance(pointer_type, PointerType) or not isinstance(index_type, types.Integer | types.Boolean):
            return None
        if self.key is operator.add:
            return pointer_type(pointer_type, types.intp)
        if self.key is operator.setitem:
            return types.none(pointer_type, types.intp, *value_types)
        if isinstance(pointer_type.element_type, types.Record):
            return _RecordReferenceType(pointer_type.element_type)(pointer_type, types.intp)
        return _get_loaded_type(pointer_type.element_type)(pointer_type, types.intp)


@infer_getattr
class _RecordFieldTemplate(AttributeTemplate):
    key = _RecordReferenceType

    def generic_resolve(self, reference_type: _RecordReferenceType, name: str) -> types.Type | None:  # type: ignore[override]
        record_type = reference_type.record_type
        return _get_loaded_type(record_type.typeof(name)) if name in record_type.fields else None


@lower_builtin(operator.add, PointerType, types.intp)
def _emit_addition(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
    pointer, index = args[:2]
    element_type = ir.ArrayType(ir.IntType(8), signature.args[0].element_bytes)
    elements = builder.bitcast(emit_address(builder, pointer), element_type.as_pointer())
    # `inbounds` would let LLVM assume that a bounds check passes.
    address = builder.bitcast(builder.gep(elements, [index], inbounds=not IS_BOUNDS_CHECKED), ADDRESS_TYPE)
    return builder.insert_value(pointer, address, _ADDRESS_MEMBER) if IS_BOUNDS_CHECKED else address


def _emit_element_address(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
    pointer = _emit_addition(context, builder, signature, args)
    return emit_checked_address(context, builder, pointer, cgutils.intp_t(signature.args[0].element_bytes))


@lower_builtin(operator.getitem, PointerType, types.intp)
def _emit_element_load(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> ir.Value:
    element_type = signature.args[0].element_type
    address = _emit_element_address(context, builder, signature, args)
    if isinstance(element_type, types.Record):
        return address
    typed_address = builder.bitcast(address, context.get_data_type(element_type).as_pointer())
    value = context.unpack_value(builder, element_type, typed_address)
    return context.cast(builder, value, element_type, signature.return_type)


@lower_builtin(operator.setitem, PointerType, types.intp, types.Any)
def _emit_element_store(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values) -> None:
    pointer_type, _, value_type = signature.args
    element_type = pointer_type.element_type
    address = _emit_element_address(context, builder, signature, args)
    typed_address = builder.bitcast(address, context.get_data_type(element_type).as_pointer())
    context.pack_value(builder, element_type, context.cast(builder, args[-1], value_type, element_type), typed_address)


@lower_getattr_generic(_RecordReferenceType)
def _emit_field_load(
    context: BaseContext, builder: ir.IRBuilder, reference_type: _RecordReferenceType, address: ir.Value, name: str
) -> ir.Value:
    record_type = reference_type.record_type
    record = builder.bitcast(address, context.get_value_type(record_type))
    value = context.get_getattr(record_type, name)(context, builder, record_type, record, name)
    return context.cast(builder, value, record_type.typeof(name), _get_loaded_type(record_type.typeof(name)))


@lower_setattr_generic(_RecordReferenceType)
def _emit_field_store(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Values, name: str
) -> None:
    reference_type, value_type = signature.args
    address, value = args
    record = builder.bitcast(address, context.get_value_type(reference_type.record_type))
    context.get_setattr(name, types.none(reference_type.record_type, value_type))(builder, (record, value))
