import numpy as np
import pytest

from streamrcf.forest.bounding_box import cut_box
from streamrcf.forest.memory_layout import FloatNode
from streamrcf.jit.decorators import jit_kernel
from streamrcf.jit.pointers import get_pointer


@jit_kernel
def run_cut_box(nodes, low, high, fraction):
    cut_box(nodes[0], len(low), get_pointer(low, np.float64), get_pointer(high, np.float64), fraction)


@pytest.mark.parametrize("sides", [(1e8, 1e-8, 0), (0, 1e-8, 1e8), (1e-8, 0, 1e8), (0, 0, 2**-52), (0.1, 0.2, 0.3)])
@pytest.mark.parametrize("fraction", [0.0, 0.5, 1 - 2**-53])
def test_extreme_fraction_cuts_inside_nonempty_side(sides, fraction):
    nodes = np.zeros(1, FloatNode.dtype)
    low = np.ones(8)
    high = low + np.pad(sides, (0, 5))
    run_cut_box(nodes, low, high, fraction)
    [(cut, axis, _)] = nodes
    assert low[axis] <= cut < high[axis]
