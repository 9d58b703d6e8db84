"""The on-disk cache of compiled kernels.

numba's own cache does not detect a change to a callee in another file, and does not read a directory that it cannot
write, such as that of a container image with precompiled kernels.
"""

import hashlib
import inspect
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numba
from numba.core import serialize
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from platformdirs import user_cache_path

from streamrcf.jit.fingerprint import compute_fingerprint

ArgumentTypes = tuple[numba.types.Type, ...]

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# 64 bits tell apart the few variants of one kernel, and keep the file name short.
_VARIANT_HEX_DIGITS = 16


class KernelCache:
    """The cache of one kernel, with the methods that numba's dispatcher calls.

    There is one file for each combination of fingerprint, argument types, CPU and compiler mode, so installations that
    share a directory do not overwrite each other's kernels. A file starts with a checksum; a corrupt one is a miss.
    Every directory is read, and the first writable one is written.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
            self._directories = [Path(configured_directory)]
        else:
            source_directory = Path(inspect.getfile(function)).parent
            self._directories = [source_directory / "__pycache__", user_cache_path("streamrcf") / "kernels"]
        self.cache_path = str(self._directories[0])

    def load_overload(self, argument_types: ArgumentTypes, context: BaseContext) -> CompileResult | None:
        """Return the cached kernel for `argument_types`, or None.

        Unlike numba, this does not refresh `context`, which would import SciPy's linear algebra: half a second.
        """
        for path in self._get_paths(argument_types, context):
            with suppress(OSError):
                content = path.read_bytes()
                payload = content[_CHECKSUM_BYTES:]
                if content[:_CHECKSUM_BYTES] == self._compute_checksum(payload):
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, argument_types: ArgumentTypes, result: CompileResult) -> None:
        """Write `result` atomically. If no directory is writable, the next process compiles the kernel again."""
        if result.library.has_dynamic_globals:  # type: ignore[attr-defined]
            # The machine code contains addresses that are valid only in this process.
            return
        payload = serialize.dumps(result._reduce())
        for path in self._get_paths(argument_types, result.target_context):  # type: ignore[attr-defined]
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path = path.with_suffix(f".{uuid.uuid4().hex}")
                temporary_path.write_bytes(self._compute_checksum(payload) + payload)
                temporary_path.replace(path)
                return

    @cached_property
    def _fingerprint(self) -> bytes:
        """The kernel's fingerprint. It is computed on the first call, when all of the kernel's globals exist."""
        return compute_fingerprint(self._function)

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(payload).digest()

    def _get_paths(self, argument_types: ArgumentTypes, context: BaseContext) -> list[Path]:
        compiler_mode = [getattr(numba.config, name) for name in ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "OPT")]
        cpu = context.codegen().magic_tuple()  # type: ignore[attr-defined]
        variant = repr([self._fingerprint, *map(_describe_type, argument_types), cpu, compiler_mode])
        variant_id = hashlib.sha256(variant.encode()).hexdigest()[:_VARIANT_HEX_DIGITS]
        kernel_name = f"{self._function.__module__}.{self._function.__qualname__}"
        file_name = f"{kernel_name}.{sys.implementation.cache_tag}.{variant_id}.nbc"
        return [directory / file_name for directory in self._directories]


def _describe_type(argument_type: numba.types.Type) -> str:
    """Return the name of `argument_type`, with the module and field names of a named tuple, which numba omits."""
    description = [str(argument_type), getattr(argument_type, "instance_class", None)]
    if isinstance(argument_type, numba.types.BaseTuple):
        element_types = getattr(argument_type, "types", ())
        description += [getattr(argument_type, "fields", ()), *map(_describe_type, element_types)]
    return repr(description)
