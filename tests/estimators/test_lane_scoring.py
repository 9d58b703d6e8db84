"""Scoring with one row in each SIMD lane gives the same bits as scoring with cursors."""

import numpy as np
import pytest

from streamrcf import RandomCutForest

GENERATORS = {
    "heavy_tails": lambda rng, shape: rng.standard_t(2, shape),
    "duplicates": lambda rng, shape: rng.poisson(0.1, shape).astype(float),
    "constant": lambda rng, shape: np.ones(shape),
    "deep_trees": lambda rng, shape: 10.0 ** rng.uniform(-323, 299, shape),
}


@pytest.mark.parametrize("distribution", GENERATORS)
@pytest.mark.parametrize(("column_count", "sample_size"), [(1, 64), (3, 1), (3, 2), (8, 32), (10, 64), (19, 7)])
def test_scores_do_not_depend_on_batch_size(distribution, column_count, sample_size):
    rows = GENERATORS[distribution](np.random.default_rng(column_count), (403, column_count))
    forest = RandomCutForest(5, sample_size, random_state=0).fit(rows[:200])
    expected = np.concatenate([forest.anomaly_score(row[None]) for row in rows])
    assert forest.anomaly_score(rows).tolist() == expected.tolist()
    assert forest.anomaly_score(rows[:200]).tolist() == expected[:200].tolist()
