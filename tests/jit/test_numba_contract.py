"""One test for each private name of numba that `streamrcf.jit` uses. A failure names what an upgrade has changed."""

import ast
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numba import njit, types
from numba.core import serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.errors import NumbaError

from streamrcf import jit
from streamrcf.jit.decorators import jit_helper, jit_kernel

PRIVATE_NAMES = {
    "_nrt",
    "_cache",
    "_reduce",
    "_rebuild",
    "_optimize_final_module",
    "_finalize_final_module",
    "_finalized",
}
# These belong to Python's named tuples.
STANDARD_LIBRARY_NAMES = {"_fields", "_field_defaults"}
# The private attributes of the classes that `streamrcf.jit` defines without a base class from numba.
OWN_NAMES = {"_function", "_directories", "_fingerprint", "_compute_checksum", "_get_paths"}


def add_one(value):
    return value + 1


def iter_member_names(tree):
    """Yield the attributes, methods and identifier-like strings of a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.ClassDef):
            yield from (member.name for member in node.body if isinstance(member, ast.FunctionDef))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.isidentifier():
            yield node.value


def test_no_other_private_name_is_used():
    trees = [ast.parse(path.read_bytes()) for path in Path(jit.__file__).parent.glob("*.py")]
    names = {name for tree in trees for name in iter_member_names(tree) if re.match("_[a-z]", name)}
    assert names - STANDARD_LIBRARY_NAMES - OWN_NAMES == PRIVATE_NAMES


def test_nrt_option_disables_reference_counting():
    def allocate_array(length):
        return np.empty(length).size

    assert njit(allocate_array)(3) == 3
    with pytest.raises(NumbaError, match=r"NRT|Only accept returning of array passed"):
        jit_kernel(allocate_array)(3)


def test_dispatcher_loads_from_and_saves_to_cache_attribute():
    calls = []

    class RecordingCache:
        def load_overload(self, argument_types, context):
            calls.append(("load", argument_types))

        def save_overload(self, argument_types, result):
            calls.append(("save", argument_types, type(result)))

    dispatcher = njit(add_one)
    dispatcher._cache = RecordingCache()
    assert dispatcher(1) == 2
    assert calls == [("load", (types.int64,)), ("save", (types.int64,), CompileResult)]


def test_rebuild_restores_what_reduce_returns():
    dispatcher = njit(add_one)
    dispatcher.compile((types.int64,))
    [result] = dispatcher.overloads.values()
    payload = serialize.dumps(result._reduce())
    assert CompileResult._rebuild(result.target_context, *pickle.loads(payload)).entry_point(1) == 2


@pytest.fixture(scope="module")
def finalization_calls():
    """The private methods that `finalize` calls, each with the value of `_finalized` after it."""
    calls = []

    class RecordingLibrary(JITCodeLibrary):
        def _optimize_final_module(self):
            super()._optimize_final_module()
            calls.append(("_optimize_final_module", self._finalized))

        def _finalize_final_module(self):
            super()._finalize_final_module()
            calls.append(("_finalize_final_module", self._finalized))

    class RecordingCompiler(Compiler):
        def compile_extra(self, func):
            self.state.library = RecordingLibrary(self.state.targetctx.codegen(), "recording")
            return super().compile_extra(func)

    assert njit(add_one, pipeline_class=RecordingCompiler)(1) == 2
    return calls


def test_finalize_first_calls_optimize_final_module(finalization_calls):
    assert finalization_calls[0] == ("_optimize_final_module", False)


def test_finalize_then_calls_finalize_final_module_which_sets_finalized(finalization_calls):
    assert finalization_calls[1:] == [("_finalize_final_module", True)]


def test_helper_has_no_machine_code_of_its_own():
    helper = jit_helper(add_one)
    helper.compile((types.int64,))
    [result] = helper.overloads.values()
    assert result.library.get_pointer_to_function(result.fndesc.llvm_func_name) == 0


def test_helper_is_compiled_once_for_different_constants():
    helper = jit_helper(add_one)
    assert njit(lambda: helper(1) + helper(2))() == 5
    assert helper.signatures == [(types.int64,)]
