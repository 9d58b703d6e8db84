"""Types for the records and arrays that Python and kernels share.

A record is declared once, as an annotated class. mypy checks field names and types against the class, and the numpy
dtype derives from it:

>>> class Bin(KernelRecord):
...     count: Int64
...     mean: Annotated[Float64, StoredName("average")]
...     peaks: Annotated[Float32Array, FieldShape(4)]
>>> Bin.dtype.names, Bin.stored_dtype.names, Bin.dtype.itemsize
(('count', 'mean', 'peaks'), ('count', 'average', 'peaks'), 32)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar, Protocol, TypeVar, get_args, get_origin, get_type_hints, overload

import numpy as np
from numba import from_dtype, types
from numba.extending import typeof_impl
from numpy.typing import NDArray

# Field types: what mypy sees, then how the field is stored.
Bool = Annotated[bool, np.bool_]
Int8 = Annotated[int, np.int8]
Int16 = Annotated[int, np.int16]
Int32 = Annotated[int, np.int32]
Int64 = Annotated[int, np.int64]
UInt8 = Annotated[int, np.uint8]
UInt16 = Annotated[int, np.uint16]
UInt32 = Annotated[int, np.uint32]
Float32 = Annotated[float, np.float32]
Float64 = Annotated[float, np.float64]

# Array types, for parameters and, with a FieldShape, for fields.
BoolArray = Annotated[NDArray[np.bool_], np.bool_]
ByteArray = Annotated[NDArray[np.uint8], np.uint8]
Int16Array = Annotated[NDArray[np.int16], np.int16]
Int32Array = Annotated[NDArray[np.int32], np.int32]
Int64Array = Annotated[NDArray[np.int64], np.int64]
UInt32Array = Annotated[NDArray[np.uint32], np.uint32]
Float32Array = Annotated[NDArray[np.float32], np.float32]
Float64Array = Annotated[NDArray[np.float64], np.float64]


class FieldShape:
    """The annotation that gives an array field its fixed shape."""

    def __init__(self, *lengths: int) -> None:
        self.lengths = lengths


@dataclass(frozen=True)
class StoredName:
    """The annotation that gives a field another name in `stored_dtype`, so that a rename keeps a stored format."""

    name: str


class _KernelRecordMeta(type):
    """The type of record classes, by which numba recognizes one that a kernel names."""


class KernelRecord(metaclass=_KernelRecordMeta):
    """The base of record declarations. A record class is never instantiated: values are elements of arrays.

    Fields are laid out in declaration order and padded as in a C struct; `class Name(KernelRecord, align=False)` packs
    them. A field's type is one of the aliases in this module, or another record class.
    """

    dtype: ClassVar[np.dtype[np.void]]
    stored_dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls, align: bool = True) -> None:
        annotations = get_type_hints(cls, include_extras=True).items()
        fields = [(name, annotation) for name, annotation in annotations if get_origin(annotation) is not ClassVar]
        cls.dtype = np.dtype([_describe_field(*field, is_stored=False) for field in fields], align=align)
        cls.stored_dtype = np.dtype([_describe_field(*field, is_stored=True) for field in fields], align=align)


RecordT_co = TypeVar("RecordT_co", bound=KernelRecord, covariant=True)


class RecordArray(Protocol[RecordT_co]):
    """A one-dimensional numpy array of records, typed so that mypy checks the fields of its elements."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[RecordT_co]: ...
    @overload
    def __getitem__(self, index: int, /) -> RecordT_co: ...
    @overload
    def __getitem__(self, index: slice, /) -> "RecordArray[RecordT_co]": ...


def _describe_field(name: str, annotation: object, is_stored: bool) -> tuple[str, np.dtype[np.generic]]:
    """Return a field's name and dtype: those of `stored_dtype` if `is_stored`, else those of `dtype`."""
    element_dtype: np.dtype[np.generic] | None = None
    shape: tuple[int, ...] = ()
    stored_name = name
    for marker in get_args(annotation) if get_origin(annotation) is Annotated else [annotation]:
        if isinstance(marker, FieldShape):
            shape = marker.lengths
        elif isinstance(marker, StoredName):
            stored_name = marker.name
        elif isinstance(marker, type) and issubclass(marker, KernelRecord):
            element_dtype = marker.stored_dtype if is_stored else marker.dtype
        elif isinstance(marker, type) and issubclass(marker, np.generic):
            element_dtype = np.dtype(marker)
    if element_dtype is None:
        raise TypeError(f"record field {name!r} needs a sized type such as Int64 or a record class, not {annotation}")
    return stored_name if is_stored else name, np.dtype((element_dtype, shape)) if shape else element_dtype


@typeof_impl.register(_KernelRecordMeta)
def _get_record_class_type(record_class: type[KernelRecord], context: object) -> types.DType:
    """Make a record class stand for its dtype in compiled code."""
    return types.DType(from_dtype(record_class.dtype))
