"""A kernel is loaded from the cache unless something that it uses has changed."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streamrcf

PRELUDE = """
from enum import IntEnum
from typing import NamedTuple
import numpy as np
from streamrcf.jit.decorators import jit_accessor, jit_inline, jit_kernel
from streamrcf.jit.pointers import get_pointer
from streamrcf.jit.record_types import Int64, KernelRecord
"""
HELPER = "@jit_inline\ndef get_value(): return {value}"
# The source of `sample.dependency`, how the kernel's module imports it, and the expression that the kernel returns.
DEPENDENCIES = {
    "absolute_import": (HELPER, "from sample.dependency import get_value", "get_value()"),
    "relative_import": (HELPER, "from .dependency import get_value", "get_value()"),
    "star_import": (HELPER, "from .dependency import *", "get_value()"),
    "module_import": (HELPER, "import sample.dependency", "sample.dependency.get_value()"),
    "module_alias": (HELPER, "from . import dependency as alias", "alias.get_value()"),
    "reexport": (HELPER, "from sample.reexport import get_value as alias", "alias()"),
    "constant": ("VALUE = {value}", "from .dependency import VALUE", "VALUE"),
    "array_constant": ("TABLE = np.full(2000, 0)\nTABLE[999] = {value}", "from .dependency import TABLE", "TABLE[999]"),
    "transitive_constant": (
        "VALUE = {value}\n@jit_accessor\ndef get_value(): return VALUE",
        "from .dependency import get_value",
        "get_value()",
    ),
    "default_argument": (
        "@jit_inline\ndef get_value(value={value}): return value",
        "from .dependency import get_value",
        "get_value()",
    ),
    "closure": (
        "get_value = (lambda value: jit_inline(lambda: value))({value})",
        "from .dependency import get_value",
        "get_value()",
    ),
    "enum_member": ("class Code(IntEnum): FIRST = {value}", "from .dependency import Code", "Code.FIRST.value"),
    "named_tuple_order": (
        "Pair = NamedTuple('Pair', [(name, int) for name in ['ab', 'ba'][{value} - 1]])",
        "from .dependency import Pair",
        "Pair(1, 2).a",
    ),
    "record_layout": (
        "class Pair(KernelRecord): __annotations__ = dict.fromkeys(['ab', 'ba'][{value} - 1], Int64)",
        "from .dependency import Pair",
        "get_pointer(numbers, Pair)[0].a",
    ),
}
RUN_KERNEL = """
import numpy as np
from sample.kernel import run_kernel
print(run_kernel(np.array([1, 2])), "loaded" if run_kernel.stats.cache_hits else "compiled")
"""


class SamplePackage:
    """A package with one kernel, which each run imports again."""

    def __init__(self, root, monkeypatch):
        self.directory = root / "sample"
        self._monkeypatch = monkeypatch
        self.directory.mkdir()
        self.write_module("__init__", "")
        self.write_module("reexport", "from sample.dependency import *")
        self.write_dependency("absolute_import", 1)

    def write_module(self, name, source):
        (self.directory / f"{name}.py").write_text(f"{PRELUDE}\n{source}\n")

    def write_dependency(self, name, value):
        source, import_statement, expression = DEPENDENCIES[name]
        self.write_module("dependency", source.format(value=value))
        self.write_module("kernel", f"{import_statement}\n@jit_kernel\ndef run_kernel(numbers): return {expression}")

    def run_kernel(self):
        """Return the kernel's result, and whether it was "loaded" or "compiled"."""
        output = []
        with self._monkeypatch.context() as patch:
            patch.syspath_prepend(self.directory.parent)
            importlib.invalidate_caches()
            try:
                exec(RUN_KERNEL, {"print": lambda *values: output.extend(values)})
            finally:
                for name in [name for name in sys.modules if name.partition(".")[0] == "sample"]:
                    del sys.modules[name]
        return " ".join(map(str, output))

    def run_kernel_in_subprocess(self, library_root=Path(streamrcf.__file__).parents[1], **variables):
        environment = {**os.environ, "PYTHONPATH": str(library_root), "NUMBA_BOUNDSCHECK": "0", **variables}
        command = [sys.executable, "-B", "-c", RUN_KERNEL]
        return subprocess.check_output(command, cwd=self.directory.parent, env=environment, text=True).strip()


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return SamplePackage(tmp_path, monkeypatch)


@pytest.mark.parametrize("name", DEPENDENCIES)
def test_changed_dependency_recompiles(package, name):
    package.write_dependency(name, 1)
    assert [package.run_kernel(), package.run_kernel()] == ["1 compiled", "1 loaded"]
    package.write_dependency(name, 2)
    assert package.run_kernel() == "2 compiled"


def test_comments_and_unused_definitions_do_not_recompile(package):
    package.run_kernel()
    package.write_module("dependency", '# A comment.\nUNUSED = 5\n@jit_inline\ndef get_value():\n "Text."\n return 1')
    assert package.run_kernel() == "1 loaded"


def test_moved_dependency_is_still_tracked(package):
    package.run_kernel()
    package.write_module("dependency", "from .moved import get_value")
    for value in (1, 2):
        package.write_module("moved", HELPER.format(value=value))
        assert package.run_kernel() == f"{value} compiled"


def test_moved_installation_keeps_cache(package, tmp_path):
    package.run_kernel()
    package.directory = shutil.move(package.directory, tmp_path / "elsewhere" / "sample")
    assert package.run_kernel() == "1 loaded"


@pytest.mark.parametrize("corrupt", [lambda data: data[:-100], lambda data: data[:500] + bytes(100) + data[600:]])
def test_corrupt_file_recompiles(package, corrupt):
    package.run_kernel()
    [path] = package.directory.glob("__pycache__/*.nbc")
    path.write_bytes(corrupt(path.read_bytes()))
    assert package.run_kernel() == "1 compiled"


def test_read_only_installation_uses_user_cache_directory(package):
    # A file with the directory's name blocks even root, which permissions do not.
    (package.directory / "__pycache__").touch()
    assert [package.run_kernel(), package.run_kernel()] == ["1 compiled", "1 loaded"]


def test_bounds_checked_mode_has_separate_entries(package):
    outputs = [package.run_kernel_in_subprocess(NUMBA_BOUNDSCHECK=mode) for mode in "0101"]
    assert outputs == ["1 compiled", "1 compiled", "1 loaded", "1 loaded"]


def test_changed_lowering_rule_recompiles(package, tmp_path):
    library = tmp_path / "library" / "streamrcf"
    shutil.copytree(Path(streamrcf.__file__).parent / "jit", library / "jit")
    (library / "__init__.py").touch()
    assert package.run_kernel_in_subprocess(library.parent) == "1 compiled"
    with (library / "jit" / "pointer_types.py").open("a") as file:
        file.write("CHANGED = True\n")
    assert package.run_kernel_in_subprocess(library.parent) == "1 compiled"
