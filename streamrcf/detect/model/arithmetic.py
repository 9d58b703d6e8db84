"""Arithmetic that the components of the model share. All of it gives the same bits on every machine."""

import numpy as np

from streamrcf.jit.decorators import jit_inline
from streamrcf.jit.record_types import Float64Array

# Differences are clipped to this, so that they fit a float32 and their squares can be summed.
MAX_MAGNITUDE = 1e30
# Keeps a divisor above zero, and MAX_MAGNITUDE divided by it finite.
EPSILON = 1e-150
# An exponent of `raise_to_power` has this many binary digits.
_EXPONENT_DIGITS = 4


@jit_inline
def clip(value: float, limit: float) -> float:
    """Return `value` limited to the range from `-limit` to `limit`."""
    return min(max(value, -limit), limit)


@jit_inline
def clamp(value: float, first_bound: float, second_bound: float) -> float:
    """Return `value` limited to the range between two bounds in any order, which is the median of the three."""
    return min(max(value, min(first_bound, second_bound)), max(first_bound, second_bound))


@jit_inline
def raise_to_power(base: float, exponent: float) -> float:
    """Return `base ** exponent` for a multiple of 1/8 below 2, from square roots: `pow` differs between platforms."""
    result = 1.0
    for _ in range(_EXPONENT_DIGITS):
        if exponent >= 1:
            result *= base
            exponent -= 1
        base = np.sqrt(base)
        exponent *= 2
    return result


@jit_inline
def insert_sorted(values: Float64Array, count: int, value: float) -> int:
    """Insert `value` into the ascending `values[:count]`, and return the new count."""
    index = count
    while index > 0 and values[np.uintp(index - 1)] > value:
        values[np.uintp(index)] = values[np.uintp(index - 1)]
        index -= 1
    values[np.uintp(index)] = value
    return count + 1


@jit_inline
def get_median(values: Float64Array, count: int) -> float:
    """Return the median of the ascending `values[:count]`, or NaN if `count` is 0."""
    return (values[(count - 1) // 2] + values[count // 2]) / 2 if count else np.nan
