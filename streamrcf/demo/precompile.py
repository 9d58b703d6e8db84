"""Compiles the small kernels in a second process, while the worker of a first run compiles the largest."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from streamrcf.worker.runtime.child_process import start_python_module


@asynccontextmanager
async def precompile_kernels() -> AsyncIterator[None]:
    """Compile in the background while the context is open. The worker compiles whatever is not cached in time."""
    process = await start_python_module(__name__)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


if __name__ == "__main__":
    from streamrcf.detect.precompile import compile_small_kernels

    compile_small_kernels()
