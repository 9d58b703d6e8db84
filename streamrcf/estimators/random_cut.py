"""A random cut forest over a table, as Amazon SageMaker describes it."""

from numbers import Integral
from typing import ClassVar, Self

import numpy as np
from sklearn.utils._param_validation import Interval

from streamrcf.estimators.cut_trees import CutTrees
from streamrcf.estimators.outlier_forest import MatrixLike, OutlierForest, RandomStateLike
from streamrcf.estimators.sampling import split_sample
from streamrcf.jit.record_types import Float64Array

# The mean and standard deviation of the scores are estimated from at most this many rows, to keep `fit` quick.
_MAX_OFFSET_ROWS = 2048
# SageMaker's suggested threshold, in standard deviations above the mean score.
_OUTLIER_DEVIATIONS = 3


class RandomCutForest(OutlierForest[CutTrees]):
    """Scores a row by the expected depth of its insertion into each tree: about 1 or less for a normal row.

    There are `num_trees` trees of `num_samples_per_tree` rows. Cuts favor columns with a wide range, so scale the
    columns first. With `contamination="auto"`, an outlier scores more than three standard deviations above the mean of
    the training rows. `n_jobs` is the number of threads.
    """

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **OutlierForest._parameter_constraints,
        "num_trees": [Interval(Integral, 1, None, closed="left")],
        "num_samples_per_tree": [Interval(Integral, 1, None, closed="left")],
    }
    _allows_nan = False

    def __init__(
        self,
        num_trees: int = 100,
        num_samples_per_tree: int = 256,
        *,
        contamination: float | str = "auto",
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
    ) -> None:
        self.num_trees = num_trees
        self.num_samples_per_tree = num_samples_per_tree
        self.contamination = contamination
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Build the trees from a sample of the rows of `X`, and set `offset_`. `y` is ignored."""
        matrix = self._reset_sample(X)
        self._add_rows(matrix)
        self._offset = self._compute_offset(matrix)
        return self

    def _get_reservoir_capacity(self) -> int:
        return int(self.num_trees) * int(self.num_samples_per_tree)

    def _build_trees(self, sample: Float64Array, generator: np.random.Generator) -> CutTrees:
        sample_size = min(self.num_samples_per_tree, len(sample))
        tree_row_indices = split_sample(len(sample), self.num_trees, sample_size, generator)
        return CutTrees(sample, tree_row_indices, int(generator.integers(2**63)))

    def _compute_auto_offset(self) -> float:
        sample = self._reservoir.rows
        row_step = -(-len(sample) // _MAX_OFFSET_ROWS)
        scores = self._apply_to_chunks(self._get_trees().compute_scores, sample[::row_step])
        # Equal rows have equal scores, and the rounding error of their mean must not make them outliers.
        return -float(max(scores.mean() + _OUTLIER_DEVIATIONS * scores.std(), scores.min()))
