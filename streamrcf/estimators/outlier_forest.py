"""What the two estimators share: input validation, sampling, threads and scikit-learn's outlier interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral, Real
from typing import ClassVar, Generic, Protocol, Self, TypeAlias, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from streamrcf.errors import check_format_version
from streamrcf.estimators.sampling import FeatureMatrix, Reservoir, convert_to_dense
from streamrcf.forest.input_validation import MAX_COORDINATE, InvalidInputError, check_coordinate_range
from streamrcf.jit.record_types import Float64Array, Int64Array

# An array, a data frame, a sparse matrix or nested lists, of shape (rows, features).
MatrixLike: TypeAlias = ArrayLike | sparray | spmatrix
RandomStateLike = int | np.random.RandomState | None

_PICKLE_VERSION = 1
# Rows are scored in chunks of at most this many values (1 MB), and of at most 8,192 rows.
_MAX_CHUNK_VALUES = 2**17
_MAX_CHUNK_ROWS = 2**13
# Appended to the seed, so that the trees' random numbers are independent of the reservoir's.
_TREE_STREAM_ID = 1


class FittedTrees(Protocol):
    """Trees that any number of threads may read. `rows` are C-contiguous."""

    def compute_scores(self, rows: Float64Array) -> Float64Array: ...
    def compute_attribution(self, rows: Float64Array) -> Float64Array: ...


_TreesT = TypeVar("_TreesT", bound=FittedTrees)
_ResultT = TypeVar("_ResultT")


class OutlierForest(OutlierMixin, BaseEstimator, ABC, Generic[_TreesT]):
    """An outlier detector that keeps a reservoir sample of its rows, and builds trees from it on demand."""

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "contamination": [StrOptions({"auto"}), Interval(Real, 0, 0.5, closed="right")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
    }
    _allows_nan: ClassVar[bool]
    contamination: float | str
    n_jobs: int | None
    random_state: RandomStateLike
    # Both are None from a change of the reservoir until they are next needed.
    _trees: _TreesT | None
    _offset: float | None

    @abstractmethod
    def _get_reservoir_capacity(self) -> int:
        """Return how many rows the trees can use."""

    @abstractmethod
    def _build_trees(self, sample: Float64Array, generator: np.random.Generator) -> _TreesT:
        """Return trees built from the rows of `sample`."""

    @abstractmethod
    def _compute_auto_offset(self) -> float:
        """Return `offset_` for `contamination="auto"`."""

    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Offer the rows of `X` to the sample. The trees and `offset_` are computed again when they are next needed."""
        self._add_rows(self._validate_rows(X) if self.__sklearn_is_fitted__() else self._reset_sample(X))
        return self

    def anomaly_score(self, X: MatrixLike) -> Float64Array:
        """Return the score of each row of `X`: the higher, the more anomalous."""
        return self._apply_to_chunks(self._get_trees().compute_scores, self._validate_rows(X))

    def attribution(self, X: MatrixLike) -> Float64Array:
        """Return each column's part of each row's anomaly score, in the shape of `X`."""
        return self._apply_to_chunks(self._get_trees().compute_attribution, self._validate_rows(X))

    def score_samples(self, X: MatrixLike) -> Float64Array:
        """Return the negated anomaly score of each row of `X`: the lower, the more anomalous."""
        return -self.anomaly_score(X)

    def decision_function(self, X: MatrixLike) -> Float64Array:
        """Return `score_samples(X) - offset_`, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: MatrixLike) -> Int64Array:
        """Return -1 for each outlier in `X`, and 1 for each other row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @property
    def offset_(self) -> float:
        """The value of `score_samples` below which a row is an outlier. An assigned value lasts until the next fit."""
        check_is_fitted(self)
        if self._offset is None:
            self._offset = self._compute_offset(self._reservoir.rows)
        return float(self._offset)

    @offset_.setter
    def offset_(self, offset: float) -> None:
        self._offset = float(offset)

    def _reset_sample(self, X: MatrixLike) -> FeatureMatrix:
        """Start an empty reservoir for the columns of `X`, and return `X` validated."""
        self._validate_params()
        self.__dict__.pop("_reservoir", None)
        matrix = self._validate_with_sklearn(X, reset=True)
        self._seed = int(check_random_state(self.random_state).randint(2**63, dtype=np.int64))
        self._reservoir = Reservoir(self._get_reservoir_capacity(), matrix.shape[1], self._seed)
        return matrix

    def _add_rows(self, matrix: FeatureMatrix, frequencies: Int64Array | None = None) -> None:
        self._reservoir.add_rows(matrix, frequencies)
        self._trees = None
        self._offset = None

    def _create_tree_generator(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, _TREE_STREAM_ID])

    def _get_trees(self) -> _TreesT:
        """Return the trees, built first if the reservoir has changed. Raise NotFittedError before the first fit."""
        # check_is_fitted is slow next to scoring a few rows, so it is called only to raise the error.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if self._trees is None:
            self._trees = self._build_trees(self._reservoir.rows, self._create_tree_generator())
        return self._trees

    def _compute_offset(self, matrix: FeatureMatrix) -> float:
        """Return the offset at which the fraction `contamination` of the rows of `matrix` are outliers."""
        trees = self._get_trees()
        if isinstance(self.contamination, str):
            return self._compute_auto_offset()
        return float(np.percentile(-self._apply_to_chunks(trees.compute_scores, matrix), 100 * self.contamination))

    def _validate_rows(self, X: MatrixLike) -> FeatureMatrix:
        """Check `X` against the fitted columns.

        A valid float array or data frame bypasses scikit-learn's validation, which takes longer than scoring 100 rows.
        """
        feature_names = getattr(self, "feature_names_in_", None)
        if feature_names is None:
            array = X if type(X) is np.ndarray else None
        elif hasattr(X, "axes") and hasattr(X, "to_numpy") and X.axes[-1].tolist() == feature_names.tolist():
            array = X.to_numpy()
        else:
            array = None
        if (
            array is not None
            and array.dtype.char in "fd"
            and array.shape[1:] == (self.n_features_in_,)
            and len(array)
            and -MAX_COORDINATE <= float(array.min()) <= float(array.max()) <= MAX_COORDINATE
        ):
            return array
        return self._validate_with_sklearn(X, reset=False)

    def _validate_with_sklearn(self, X: MatrixLike, reset: bool) -> FeatureMatrix:
        """Return `X` as floats within range. If `reset`, record its column count and names; else check them."""
        matrix = validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan" if self._allows_nan else True,
        )
        if matrix.dtype == np.float64:
            if isinstance(matrix, np.ndarray):
                check_coordinate_range(matrix, allow_nan=True)
            elif len(large_values := matrix.data[np.abs(matrix.data) > MAX_COORDINATE]):
                raise InvalidInputError(f"X contains {large_values[0]}: values must be within ±{MAX_COORDINATE:g}")
        return matrix

    def _apply_to_chunks(self, function: Callable[[Float64Array], Float64Array], matrix: FeatureMatrix) -> Float64Array:
        """Return `function` of the rows of `matrix`, in chunks that threads share and that avoid a full dense copy."""
        row_count, column_count = matrix.shape
        chunk_rows = min(max(_MAX_CHUNK_VALUES // column_count, 1), _MAX_CHUNK_ROWS)
        if row_count <= chunk_rows:
            return function(convert_to_dense(matrix))

        def process_chunk(start: int) -> Float64Array:
            return function(convert_to_dense(matrix[start : start + chunk_rows]))

        return np.concatenate(self._map_in_threads(process_chunk, range(0, row_count, chunk_rows)))

    def _map_in_threads(self, task: Callable[[int], _ResultT], indices: range) -> list[_ResultT]:
        """Return `task(index)` for each of `indices`, computed in `n_jobs` threads."""
        thread_count = effective_n_jobs(self.n_jobs)
        if thread_count == 1:
            return list(map(task, indices))
        with ThreadPoolExecutor(thread_count) as pool:
            return list(pool.map(task, indices))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_reservoir")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._allows_nan
        return tags

    def __getstate__(self) -> dict[str, object]:
        """Return the attributes and the format version. The trees are stored under the key `_grown`."""
        state = {"_grown" if name == "_trees" else name: value for name, value in vars(self).items()}
        return {**state, "_format": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, object]) -> None:
        check_format_version(f"the pickled {type(self).__name__}", cast(int, state.pop("_format")), _PICKLE_VERSION)
        self.__dict__.update({"_trees" if name == "_grown" else name: value for name, value in state.items()})
