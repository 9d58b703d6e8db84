"""The way to give a numba intrinsic a signature that mypy can check.

An intrinsic has two parts. Its definition takes numba types, and returns a signature and a function that emits LLVM
instructions. Its declaration is the annotated function that kernels call.
"""

from collections.abc import Callable, Sequence
from typing import cast

from llvmlite import ir
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from streamrcf.jit.decorators import FunctionT

Values = Sequence[ir.Value]
CodeGenerator = Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value | None]
IntrinsicDefinition = tuple[Signature, CodeGenerator]


def declare_intrinsic(definition: Callable[..., IntrinsicDefinition]) -> Callable[[FunctionT], FunctionT]:
    """Return a decorator that replaces a declaration with the intrinsic of `definition`. Only kernels can call it."""

    def replace_declaration(declaration: FunctionT) -> FunctionT:
        return cast(FunctionT, intrinsic(definition))

    return replace_declaration
