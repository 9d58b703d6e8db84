import numpy as np
import pytest

from streamrcf.charts.gaps import find_gap_indices


@pytest.mark.parametrize(
    ("steps", "expected_indices"),
    [
        pytest.param([], [], id="one point"),
        pytest.param([10] * 20 + [30] + [10] * 20, [], id="two missed points"),
        pytest.param([10] * 20 + [40] + [10] * 20, [20], id="three missed points"),
        pytest.param([10, 10, 500], [2], id="at the end"),
        pytest.param([0, 10] * 20 + [500, 0, 10], [40], id="equal times"),
        pytest.param([300] * 20 + [1] * 20 + [300] * 20, [], id="changes of the interval"),
    ],
)
def test_gap_is_a_step_much_longer_than_its_neighbors(steps, expected_indices):
    assert find_gap_indices(np.cumsum([0, *steps])).tolist() == expected_indices


def test_random_arrivals_have_few_gaps():
    time_ms = np.random.default_rng(0).exponential(1000, 10_000).cumsum()
    assert len(find_gap_indices(time_ms)) < 0.02 * len(time_ms)
