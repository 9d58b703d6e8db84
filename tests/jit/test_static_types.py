"""mypy rejects wrong fields and arguments in kernels."""

import re
import subprocess
import sys
from pathlib import Path

# Each wrong line ends with the code of the error that mypy must report. Every other line must pass.
SNIPPET = """
from typing import Annotated

import numpy as np

from streamrcf.jit.decorators import jit_accessor, jit_helper, jit_inline, jit_kernel
from streamrcf.jit.pointers import Pointer, get_array_view, get_pointer, get_pointer_at
from streamrcf.jit.record_types import FieldShape, Float64, Float64Array, Int64, KernelRecord, RecordArray
from streamrcf.jit.simd import load_vector, select_min

class Range(KernelRecord):
    low: Float64

class Bin(KernelRecord):
    count: Int64
    range: Range
    peaks: Annotated[Float64Array, FieldShape(4)]

@jit_accessor
def get_range(bins: RecordArray[Bin]) -> Range:
    return bins[0].range

@jit_inline
def add_count(target: Bin, count: int) -> None:
    target.count += count
    target.peaks[0] = target.range.low
    target.cuont = 1  # attr-defined
    target.count = 0.5  # assignment
    target.range.high = 1.0  # attr-defined

@jit_helper
def read_pointers(bins: Pointer[Bin], numbers: Pointer[np.float64], indices: Pointer[np.uint32]) -> float:
    add_count(bins[indices[0]], (bins + 1)[0].count)
    add_count(bins[0].range, 1)  # arg-type
    add_count(bins[0], numbers[0])  # arg-type
    add_count(bins[0])  # call-arg
    select_min(load_vector(numbers), numbers)  # arg-type
    load_vector(bins)  # arg-type
    return bins[0].total  # attr-defined

@jit_kernel
def run_kernel(bins: RecordArray[Bin], values: Float64Array, address: int) -> None:
    numbers = get_pointer(values, np.float64)
    pointer = get_pointer_at(address, Bin, 1)
    read_pointers(pointer, numbers, get_pointer(values, np.uint32))
    read_pointers(pointer, numbers, numbers)  # arg-type
    get_range(get_array_view(pointer, (1,))).low = get_array_view(numbers, (2, 2))[0, 0]
    get_range(bins[1:]).lwo = 1.0  # attr-defined
    get_array_view(pointer, (1,))[0].size = 1  # attr-defined
    for element in bins:
        element.size = 1  # attr-defined

run_kernel(np.zeros(1, Bin.dtype), np.zeros(4), 0)
integers = np.zeros(4, np.int32)
run_kernel(np.zeros(1, Bin.dtype), integers, 0)  # arg-type
run_kernel(np.zeros(1, Bin.dtype), np.zeros(4), "0")  # arg-type
"""


def test_mypy_reports_exactly_the_wrong_lines():
    command = [sys.executable, "-m", "mypy", "--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    result = subprocess.run(
        [*command, "--cache-dir=.mypy_cache/snippet", "-c", SNIPPET],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    reported = {(int(line), code) for line, code in re.findall(r":(\d+): error: .*\[([\w-]+)\]", result.stdout)}
    numbered_lines = enumerate(SNIPPET.splitlines(), start=1)
    expected = {(number, line.rpartition("# ")[-1]) for number, line in numbered_lines if "# " in line}
    assert reported == expected, result.stdout + result.stderr
