"""An isolation forest with scikit-learn's parameters and scores."""

import sys
import warnings
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions
from sklearn.utils.validation import _check_sample_weight

from streamrcf.estimators.isolation_trees import IsolationTrees
from streamrcf.estimators.outlier_forest import MatrixLike, OutlierForest, RandomStateLike
from streamrcf.estimators.sampling import FeatureMatrix, compact_sample, split_sample
from streamrcf.forest.input_validation import InvalidInputError
from streamrcf.jit.record_types import Float64Array, UInt32Array

_POSITIVE_INTEGER = Interval(Integral, 1, None, closed="left")
_FRACTION = Interval(RealNotInt, 0, 1, closed="right")
# The sample size and the threshold of Liu, Ting and Zhou (2008), which scikit-learn also uses for "auto".
_AUTO_SAMPLE_SIZE = 256
_AUTO_OFFSET = -0.5


class IsolationForest(OutlierForest[IsolationTrees]):
    """Scores a row as 2^(-E[h] / c(n)), from 0 to 1. With `contamination="auto"`, an outlier scores above 0.5.

    The parameters are those of `sklearn.ensemble.IsolationForest`; `verbose` has no effect.
    """

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **OutlierForest._parameter_constraints,
        "n_estimators": [_POSITIVE_INTEGER],
        "max_samples": [StrOptions({"auto"}), _POSITIVE_INTEGER, _FRACTION],
        "max_features": [_POSITIVE_INTEGER, _FRACTION],
        "bootstrap": ["boolean"],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
    }
    _allows_nan = True

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_samples: float | str = "auto",
        contamination: float | str = "auto",
        max_features: float = 1.0,
        bootstrap: bool = False,
        n_jobs: int | None = None,
        random_state: RandomStateLike = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.contamination = contamination
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start

    def fit(self, X: MatrixLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Build the trees from the rows of `X`, and set `offset_`. `y` is ignored.

        Each tree draws its rows with probabilities proportional to `sample_weight`, and holds a row at most once. With
        `warm_start`, the existing trees are kept and only the additional ones come from `X`. A fit that raises an
        error leaves the estimator unchanged.
        """
        previous_attributes = dict(vars(self))
        try:
            previous_trees = self._get_warm_start_trees(X)
            matrix = self._reset_sample(X)
            row_count = matrix.shape[0]
            if isinstance(self.max_samples, Integral) and self.max_samples > row_count:
                warnings.warn(f"max_samples is {self.max_samples}, but X has {row_count} rows; using all", stacklevel=2)
            if sample_weight is None:
                self._add_rows(matrix)
            else:
                self._fit_weighted_rows(matrix, _convert_to_probabilities(sample_weight, matrix))
            if previous_trees is not None:
                self._trees = self._get_trees().replace_first_trees(previous_trees)
            self._offset = self._compute_offset(matrix)
        except BaseException:
            self.__dict__ = previous_attributes
            raise
        return self

    @property
    def max_samples_(self) -> int:
        """The number of rows drawn for each tree in the last fit."""
        return self._get_trees().sample_size

    def mean_depth(self, X: MatrixLike) -> Float64Array:
        """Return the depth of the leaf that each row of `X` reaches, averaged over the trees."""
        trees = self._get_trees()
        return self._apply_to_chunks(partial(trees.compute_mean, trees.depths), self._validate_rows(X))

    def mean_path_length(self, X: MatrixLike) -> Float64Array:
        """Return E[h] for each row of `X`: the mean of its leaf's depth plus c(n), for the n rows in that leaf."""
        trees = self._get_trees()
        return self._apply_to_chunks(partial(trees.compute_mean, trees.path_lengths), self._validate_rows(X))

    def _get_warm_start_trees(self, X: MatrixLike) -> IsolationTrees | None:
        """Return the trees that a fit of `X` must keep, or None if it is not a warm start."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        self._validate_params()
        self._validate_rows(X)
        trees = self._get_trees()
        tree_count = len(trees.nodes)
        if self.n_estimators < tree_count:
            raise InvalidInputError(
                f"n_estimators is {self.n_estimators}, but a warm start needs at least {tree_count}"
            )
        if self.n_estimators == tree_count:
            warnings.warn(f"a warm start with n_estimators still {tree_count} does not fit new trees", stacklevel=3)
        return trees

    def _fit_weighted_rows(self, matrix: FeatureMatrix, probabilities: Float64Array) -> None:
        """Build each tree from its own weighted draw of the rows of `matrix`."""
        row_count = matrix.shape[0]
        sample_size = self._get_sample_size(row_count)
        if not self.bootstrap:
            sample_size = min(sample_size, int(np.count_nonzero(probabilities)))
        generator = self._create_tree_generator()
        tree_rows = [
            np.unique(generator.choice(row_count, sample_size, replace=self.bootstrap, p=probabilities))
            for _ in range(self.n_estimators)
        ]
        # A later `partial_fit` builds the trees from the reservoir, so it gets the rows as often as the trees did.
        self._add_rows(matrix, np.bincount(np.concatenate(tree_rows), minlength=row_count))
        sample, tree_row_indices = compact_sample(matrix, tree_rows)
        self._trees = self._build_trees_from_rows(sample, tree_row_indices, sample_size, generator)

    def _get_sample_size(self, row_count: int) -> int:
        if isinstance(self.max_samples, str):
            return min(_AUTO_SAMPLE_SIZE, row_count)
        return min(_resolve_count(self.max_samples, row_count), row_count)

    def _get_reservoir_capacity(self) -> int:
        return min(int(self.n_estimators) * self._get_sample_size(sys.maxsize), sys.maxsize)

    def _build_trees(self, sample: Float64Array, generator: np.random.Generator) -> IsolationTrees:
        sample_size = self._get_sample_size(self._reservoir.offered_count)
        if self.bootstrap:
            # As in scikit-learn, a row that is drawn twice counts once.
            draws = generator.integers(len(sample), size=(self.n_estimators, sample_size), dtype=np.uint32)
            tree_row_indices = [np.unique(row_indices) for row_indices in draws]
        else:
            tree_row_indices = list(split_sample(len(sample), self.n_estimators, sample_size, generator))
        return self._build_trees_from_rows(sample, tree_row_indices, sample_size, generator)

    def _build_trees_from_rows(
        self,
        sample: Float64Array,
        tree_row_indices: Sequence[UInt32Array],
        sample_size: int,
        generator: np.random.Generator,
    ) -> IsolationTrees:
        """Return one tree for each of `tree_row_indices`, on a random choice of `max_features` columns."""
        tree_count = len(tree_row_indices)
        column_count = sample.shape[1]
        feature_count = _resolve_count(self.max_features, column_count)
        if feature_count > column_count:
            raise InvalidInputError(f"max_features is {feature_count}, but X has only {column_count} columns")
        tree_columns = generator.permuted(np.tile(np.arange(column_count), (tree_count, 1)), axis=1)[:, :feature_count]
        seeds = generator.integers(2**63, size=tree_count)
        trees = IsolationTrees.allocate_trees(tree_count, sample_size)

        def build_tree(index: int) -> None:
            trees.build_tree(index, sample, tree_row_indices[index], tree_columns[index], seeds[index])

        self._map_in_threads(build_tree, range(tree_count))
        return trees

    def _compute_auto_offset(self) -> float:
        return _AUTO_OFFSET


def _resolve_count(count_or_fraction: float, total: int) -> int:
    """Return an integer unchanged, and a float as that fraction of `total`, at least 1."""
    if isinstance(count_or_fraction, Integral):
        return int(count_or_fraction)
    return max(int(count_or_fraction * total), 1)


def _convert_to_probabilities(sample_weight: ArrayLike, matrix: FeatureMatrix) -> Float64Array:
    """Return `sample_weight`, which has one non-negative weight for each row of `matrix`, scaled to a sum of 1."""
    weights = _check_sample_weight(sample_weight, matrix, dtype=np.float64, ensure_non_negative=True)
    if not weights.any():
        raise InvalidInputError("every weight in sample_weight is zero")
    # Dividing by the largest weight first keeps the sum finite.
    relative_weights = weights / weights.max()
    return relative_weights / relative_weights.sum()
