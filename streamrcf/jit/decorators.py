"""The decorators that compile a function with numba. Each preserves the function's signature for mypy.

Compiled code releases the GIL and keeps IEEE arithmetic, so results are bit-identical on every run. It does not count
references, which would dominate calls that pass arrays; it can therefore slice an array but not allocate one.

With NUMBA_BOUNDSCHECK=1, an array index or a pointer access that is out of bounds raises IndexError.
"""

import gc
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, cast

from numba import njit, types
from numba.core.registry import CPUDispatcher

from streamrcf.jit.kernel_cache import KernelCache
from streamrcf.jit.linking import LinkOnlyCompiler

FunctionT = TypeVar("FunctionT", bound=Callable[..., object])

_KERNEL_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS = {**_KERNEL_OPTIONS, "no_cpython_wrapper": True}


class _KernelDispatcher(CPUDispatcher):
    """A numba dispatcher that spends less time on compilation."""

    def get_call_template(self, args: Sequence[types.Type], kws: Mapping[str, types.Type]) -> object:  # type: ignore[override]
        """Ignore literal values in `args`; numba would compile the function again for each constant argument."""
        return super().get_call_template(tuple(map(types.unliteral, args)), dict(kws))

    def compile(self, sig: tuple[types.Type, ...]) -> object:  # type: ignore[override]
        """Compile with garbage collection paused: the compiler's millions of objects all live until it returns."""
        was_gc_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile(sig)
        finally:
            if was_gc_enabled:
                gc.enable()


class _HelperDispatcher(_KernelDispatcher):
    """A dispatcher without a native entry point. A call from Python runs the uncompiled function."""

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.py_func(*args, **kwargs)


def jit_kernel(function: FunctionT) -> FunctionT:
    """Compile an entry point for Python on its first call, with everything that it calls, and cache it on disk."""
    dispatcher = _KernelDispatcher(function, targetoptions=dict(_KERNEL_OPTIONS))
    dispatcher._cache = KernelCache(function)  # type: ignore[attr-defined]
    return cast(FunctionT, dispatcher)


def jit_helper(function: FunctionT) -> FunctionT:
    """Compile a function for calls from compiled code only. A call from Python runs it uncompiled."""
    dispatcher = _HelperDispatcher(function, targetoptions=dict(_HELPER_OPTIONS), pipeline_class=LinkOnlyCompiler)
    return cast(FunctionT, dispatcher)


def jit_inline(function: FunctionT) -> FunctionT:
    """Compile a helper that LLVM always inlines into its caller. Use it for small functions in hot loops."""
    options = {**_HELPER_OPTIONS, "forceinline": True}
    return cast(FunctionT, _HelperDispatcher(function, targetoptions=options, pipeline_class=LinkOnlyCompiler))


def jit_accessor(function: FunctionT) -> FunctionT:
    """Inline a function into its caller before type inference, so that it can return a view.

    A helper cannot return an array, and returns a copy of a record that is an array element or a nested field. An
    accessor returns both by reference, but is compiled again at each call site.
    """
    return cast(FunctionT, njit(inline="always")(function))
