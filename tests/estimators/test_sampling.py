import numpy as np
import pytest
from scipy.stats import chisquare

from streamrcf.estimators.sampling import Reservoir, split_sample


def test_reservoir_is_uniform_without_replacement():
    sampled_values = []
    for seed in range(1500):
        reservoir = Reservoir(8, 1, seed)
        for chunk in np.split(np.arange(40.0)[:, None], [3, 20]):
            reservoir.add_rows(chunk)
        assert len(np.unique(reservoir.rows)) == 8
        sampled_values.extend(reservoir.rows[:, 0].astype(int))
    assert chisquare(np.bincount(sampled_values, minlength=40)).pvalue > 0.001


@pytest.mark.parametrize("scale", [1, 10**12])
def test_reservoir_follows_frequencies(scale):
    values = np.arange(6000) % 3
    reservoir = Reservoir(1000, 1, 0)
    reservoir.add_rows(values[:, None].astype(float), values * scale)
    assert np.bincount(reservoir.rows[:, 0].astype(int)) == pytest.approx([0, 333, 667], rel=0.15)


@pytest.mark.parametrize(("row_count", "max_trees_per_row"), [(80, 1), (40, 2), (30, 4), (8, 10)])
def test_sample_is_split_equally_among_trees(row_count, max_trees_per_row):
    tree_row_indices = split_sample(row_count, 10, 8, np.random.default_rng(0))
    assert [len(set(row_indices)) for row_indices in tree_row_indices] == [8] * 10
    assert np.bincount(tree_row_indices.ravel()).max() <= max_trees_per_row
