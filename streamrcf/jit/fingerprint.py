"""The fingerprint of everything that determines a kernel's machine code.

numba compiles bytecode and freezes the globals that it names, so the fingerprint follows those objects, not import
statements or file paths. It changes with any helper, constant or record that the kernel uses, however that was
imported. It does not change with comments, docstrings or unrelated definitions outside this package.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import llvmlite
import numba
import numpy as np

from streamrcf.jit.record_types import KernelRecord

# The versions of these libraries are in the fingerprint, so their code is not traversed.
_LIBRARIES = (numba, llvmlite, np)
_VERSIONED_PACKAGES = frozenset({*sys.stdlib_module_names, *(library.__name__ for library in _LIBRARIES)})
_LITERAL_TYPES = (int, float, complex, str, bytes, slice, range, Enum, np.generic, np.dtype)


def compute_fingerprint(function: Callable[..., object]) -> bytes:
    """Return a SHA-256 digest of `function`, the objects that it uses transitively, and the compiler."""
    descriptions = _describe_object(function, attribute_names=(), visited=set())
    return hashlib.sha256("\0".join([_describe_compiler(), *descriptions]).encode()).digest()


@cache
def _describe_compiler() -> str:
    """Return the library versions and a digest of this package, whose lowering rules no kernel names."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return repr([hashlib.sha256(sources).hexdigest(), *(library.__version__ for library in _LIBRARIES)])


def _describe_object(value: object, attribute_names: tuple[str, ...], visited: set[object]) -> Iterator[str]:
    """Yield strings that identify `value` across processes.

    `attribute_names` are the attributes to follow if `value` is a module. `visited` holds the functions and module
    attributes that are already described, which ends cycles.
    """
    if isinstance(value, ModuleType):
        yield from _describe_module(value, attribute_names, visited)
    elif isinstance(value, _LITERAL_TYPES):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype!r} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, frozenset):
        yield repr(sorted(map(repr, value)))
    elif isinstance(value, tuple):
        yield f"{_describe_class(type(value))} {len(value)}"
        for element in value:
            yield from _describe_object(element, attribute_names, visited)
    elif isinstance(value, type):
        yield _describe_class(value)
    elif isinstance(value, CodeType):
        yield from _describe_code(value, docstring=None, visited=visited)
    elif numba.types.Type in type(value).__mro__:
        # isinstance would take milliseconds: the class is abstract and has hundreds of subclasses.
        yield repr(value)
    elif callable(value):
        yield from _describe_callable(value, visited)
    else:
        # None, or an object that numba cannot freeze and whose name only coincides with an attribute's.
        yield type(value).__qualname__


def _describe_module(module: ModuleType, attribute_names: tuple[str, ...], visited: set[object]) -> Iterator[str]:
    yield module.__name__
    if _is_versioned(module.__name__):
        return
    for name in attribute_names:
        if (module, name, attribute_names) not in visited and hasattr(module, name):
            visited.add((module, name, attribute_names))
            yield name
            yield from _describe_object(getattr(module, name), attribute_names, visited)


@cache
def _describe_class(cls: type) -> str:
    """Return the name of `cls`, with the layout of a record, the members of an enum or the fields of a named tuple."""
    name = f"{cls.__module__}.{cls.__qualname__}"
    if issubclass(cls, KernelRecord):
        return f"{name} {cls.dtype!r}"
    if issubclass(cls, Enum):
        return f"{name} {dict(cls.__members__)}"
    return f"{name} {getattr(cls, '_fields', ())} {getattr(cls, '_field_defaults', {})}"


def _describe_callable(value: Callable[..., object], visited: set[object]) -> Iterator[str]:
    """Describe a function, or the function and compiler options inside a dispatcher or an intrinsic."""
    function = inspect.unwrap(value)
    module_name = getattr(function, "__module__", None) or ""
    yield f"{module_name}.{getattr(function, '__name__', '')} {getattr(value, 'targetoptions', '')}"
    if not isinstance(function, FunctionType) or _is_versioned(module_name) or function in visited:
        return
    visited.add(function)
    yield from _describe_code(function.__code__, function.__doc__, visited)
    names = tuple(dict.fromkeys(_iter_names(function.__code__)))
    closure_values = tuple(cell.cell_contents for cell in function.__closure__ or ())
    keyword_defaults = tuple((function.__kwdefaults__ or {}).items())
    yield from _describe_object((closure_values, function.__defaults__, keyword_defaults), names, visited)
    for name in names:
        if name in function.__globals__:
            yield name
            yield from _describe_object(function.__globals__[name], names, visited)


def _describe_code(code: CodeType, docstring: str | None, visited: set[object]) -> Iterator[str]:
    yield repr((code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, code.co_argcount))
    constants = tuple(None if constant is docstring else constant for constant in code.co_consts)
    yield from _describe_object(constants, (), visited)


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in the functions and comprehensions nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _is_versioned(module_name: str) -> bool:
    return module_name.partition(".")[0] in _VERSIONED_PACKAGES
