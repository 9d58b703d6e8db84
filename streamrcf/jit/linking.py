"""Compilation of helpers, the functions that only compiled code calls.

numba optimizes each function together with its callees and emits machine code for the result, so a function that is
five calls deep is compiled five times. A helper is only linked; the kernel that calls it optimizes and emits it once.
That saves about a quarter of the CPU time in which the detector compiles.
"""

from collections.abc import Callable

from llvmlite import binding, ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult


class _LinkOnlyLibrary(JITCodeLibrary):
    """An LLVM module that other modules link to, and that has no machine code of its own."""

    def add_ir_module(self, ir_module: ir.Module) -> None:
        """Add `ir_module`, and define the globals in which numba stores the address of a function's environment."""
        super().add_ir_module(ir_module)
        definitions = [f'@"{name}" = common global i64 0' for name in ir_module.globals if "NumbaEnv" in name]
        environments = JITCodeLibrary(self.codegen, f"{self.name}.environments")
        environments.add_llvm_module(binding.parse_assembly("\n".join(definitions)))
        environments.finalize()

    def _optimize_final_module(self) -> None:
        """Skip the module-level optimization passes."""

    def _finalize_final_module(self) -> None:
        """Skip machine code generation."""
        self._finalized = True


class LinkOnlyCompiler(Compiler):
    """numba's compiler pipeline, with a link-only library as its output."""

    def compile_extra(self, func: Callable[..., object]) -> CompileResult:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)
