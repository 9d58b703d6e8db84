"""With NUMBA_BOUNDSCHECK=1, every kind of access raises IndexError one element past its bounds, from any depth."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from streamrcf.jit.decorators import jit_helper, jit_inline, jit_kernel
from streamrcf.jit.instructions import load_cache_line
from streamrcf.jit.pointers import cast_pointer, get_array_view, get_pointer, get_pointer_at, move_elements
from streamrcf.jit.record_types import Float64, KernelRecord
from streamrcf.jit.simd import load_vector, store_vector

ELEMENT_COUNT = 16
# The kind of access, and the smallest and largest valid argument.
VALID_RANGES = {
    "array_index": (-16, 15),
    "pointer_load": (0, 15),
    "pointer_store": (0, 15),
    "record_field": (0, 7),
    "vector_load": (0, 8),
    "vector_store": (0, 8),
    "move_source": (0, 12),
    "move_destination": (0, 12),
    "move_count": (0, 16),
    "cast_beyond_parent": (0, 15),
    "cast_pointer_load": (0, 3),
    "view_shape": (0, 8),
    "view_index": (-4, 3),
    "address_load": (0, 3),
    "cache_line_load": (0, 15),
}


class Pair(KernelRecord):
    first: Float64
    second: Float64


@jit_inline
def access_memory(numbers, kind, argument):
    """Make the access at index `kind` of VALID_RANGES."""
    pointer = get_pointer(numbers, np.float64)
    if kind == 0:
        return numbers[argument]
    if kind == 1:
        return pointer[argument]
    if kind == 2:
        pointer[argument] = 1
    elif kind == 3:
        get_pointer(numbers, Pair)[argument].second = 1
    elif kind == 4:
        store_vector(pointer, load_vector(pointer + argument))
    elif kind == 5:
        store_vector(pointer + argument, load_vector(pointer))
    elif kind == 6:
        move_elements(pointer, pointer + argument, 4)
    elif kind == 7:
        move_elements(pointer + argument, pointer, 4)
    elif kind == 8:
        move_elements(pointer, pointer, argument)
    elif kind == 9:
        return cast_pointer(get_pointer(numbers, np.uint8) + -8, np.float64, 99)[argument + 1]
    elif kind == 10:
        return cast_pointer(get_pointer(numbers, np.uint8) + 32, np.float64, 4)[argument]
    elif kind == 11:
        get_array_view(pointer, (argument, 2))
    elif kind == 12:
        return get_array_view(pointer, (4,))[argument]
    elif kind == 13:
        return get_pointer_at(numbers.ctypes.data, np.float64, 4)[argument]
    else:
        load_cache_line(pointer + argument)
    return 0.0


@jit_helper
def call_from_helper(numbers, kind, argument):
    return access_memory(numbers, kind, argument)


@jit_kernel
def call_from_kernel(numbers, kind, argument):
    return call_from_helper(numbers, kind, argument)


def get_error_message(kind, argument):
    # The margins keep an access inside the allocation if its check is missing.
    numbers = np.zeros(3 * ELEMENT_COUNT + 2)[ELEMENT_COUNT + 1 : 2 * ELEMENT_COUNT + 1]
    try:
        call_from_kernel(numbers, kind, argument)
    except IndexError as error:
        return str(error)
    return None


def print_error_messages():
    messages = {
        name: [get_error_message(kind, argument) for argument in (low - 1, low, high, high + 1)]
        for kind, (name, (low, high)) in enumerate(VALID_RANGES.items())
    }
    print(json.dumps(messages))


@pytest.fixture(scope="module")
def error_messages():
    """The errors just outside and just inside each range, from a process of its own: numba reads the mode at import."""
    command = [sys.executable, "-c", "import tests.jit.test_bounds_checks as module; module.print_error_messages()"]
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1"}
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
    return json.loads(output)


@pytest.mark.parametrize("name", VALID_RANGES)
def test_only_out_of_bounds_access_raises(error_messages, name):
    assert [message is not None for message in error_messages[name]] == [True, False, False, True]


def test_pointer_error_names_function(error_messages):
    expected = "pointer access is out of bounds in tests.jit.test_bounds_checks.access_memory"
    assert error_messages["pointer_load"][0] == expected
