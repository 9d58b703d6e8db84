"""A robust random cut forest over a sliding window, for use from Python."""

import operator
from collections.abc import Hashable, Mapping
from threading import Lock
from typing import Literal, NotRequired, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamrcf.errors import check_format_version
from streamrcf.forest import streaming_kernels as kernels
from streamrcf.forest.allocation import allocate_cached_box_arrays, allocate_scratch
from streamrcf.forest.attribution import DIRECTION_COUNT, distribute_remainder
from streamrcf.forest.input_validation import InvalidInputError, check_coordinate_range
from streamrcf.forest.memory_layout import create_forest_shape
from streamrcf.jit.record_types import Float64Array

ScoreKind = Literal["depth", "displacement", "collusive_displacement", "nearest"]
_FeatureNameT = TypeVar("_FeatureNameT", bound=Hashable)

_SCORE_CODES = {
    "depth": kernels.DEPTH_SCORE,
    "displacement": kernels.DISPLACEMENT_SCORE,
    "collusive_displacement": kernels.COLLUSIVE_DISPLACEMENT_SCORE,
    "nearest": kernels.NEAREST_SCORE,
}
# Version 2 added `feature_names`.
_PICKLE_VERSION = 2
# Python handles Ctrl-C only between kernel calls.
_MAX_ROWS_PER_CALL = 16_384


class _ForestParameters(TypedDict):
    dimensions: int
    trees: int
    samples: int
    window: int
    seed: int


_ArrayKey = Literal["window", "leaves", "holders", "cut", "axis", "left"]


class _PickledForest(TypedDict):
    """The stored format. The keys of its arrays are `_ArrayKey`; see `StreamingForest._get_stored_views`."""

    format: int
    settings: _ForestParameters
    learned: int
    feature_names: NotRequired[tuple[Hashable, ...] | None]
    window: NDArray[np.generic]
    leaves: NDArray[np.generic]
    holders: NDArray[np.generic]
    cut: NDArray[np.generic]
    axis: NDArray[np.generic]
    left: NDArray[np.generic]


class StreamingForest:
    """A forest in which each of `trees` trees holds `samples` of the newest `window` points (Guha et al., 2016).

    `window` is rounded down to a multiple of `samples`. Equal parameters and points give bit-identical scores, however
    the points are split into calls, and across pickling. Points are a matrix of shape (rows, `dimensions`). A flat
    sequence is one point or, with one dimension, one point per number.

    >>> forest = StreamingForest(dimensions=1)
    >>> forest.learn(np.sin(np.arange(1000)))
    >>> normal_score, outlier_score = forest.score([0.5, 9.0])
    >>> bool(normal_score < 1 < 3 < outlier_score)
    True
    """

    # river's pipelines and filters read this to decide whether `learn_one` takes a target.
    _supervised = False

    def __init__(
        self, dimensions: int = 8, trees: int = 50, samples: int = 256, window: int = 8192, seed: int = 0
    ) -> None:
        self._parameters = parameters = _ForestParameters(
            dimensions=_validate_integer("dimensions", dimensions, min_value=1),
            trees=_validate_integer("trees", trees, min_value=1),
            samples=_validate_integer("samples", samples, min_value=2),
            window=_validate_integer("window", window, min_value=2),
            seed=_validate_integer("seed", seed, min_value=0),
        )
        self._shape = create_forest_shape(
            parameters["dimensions"], parameters["trees"], parameters["samples"], parameters["window"]
        )
        self._arrays = allocate_cached_box_arrays(self._shape)
        self._learned_count = np.zeros(1, np.int64)
        self._feature_names: tuple[Hashable, ...] | None = None
        scratch = allocate_scratch(self._shape)
        self._kernel_arguments = (self._shape[:], self._arrays[:], scratch, parameters["seed"], self._learned_count)
        self._lock = Lock()

    @property
    def learned(self) -> int:
        """The count of points learned, including those that have left the window."""
        return self._learned_count.item()

    def update(self, points: ArrayLike, kind: ScoreKind = "depth") -> Float64Array:
        """Score each point, then learn it, and return the scores. An empty forest scores 0."""
        return self._process_matrix(self._convert_to_matrix(points), _get_score_code(kind), should_learn=True)

    def score(self, points: ArrayLike, kind: ScoreKind = "depth") -> Float64Array:
        """Return the score of each point, without learning it."""
        return self._process_matrix(self._convert_to_matrix(points), _get_score_code(kind), should_learn=False)

    def learn(self, points: ArrayLike) -> None:
        """Learn each point, without scoring it."""
        self._process_matrix(self._convert_to_matrix(points), kernels.NO_SCORE, should_learn=True)

    def score_one(self, x: Mapping[_FeatureNameT, float]) -> float:
        """Return the depth score of the point `x`, which maps feature names to values, as in river."""
        return self._process_matrix(self._convert_features(x), kernels.DEPTH_SCORE, should_learn=False).item()

    def learn_one(self, x: Mapping[_FeatureNameT, float]) -> None:
        """Learn the point `x`, as in river. The first call assigns its feature names, in order, to the dimensions."""
        matrix = self._convert_features(x)
        if self._feature_names is None:
            with self._lock:
                self._feature_names = self._feature_names or tuple(x)
            # Another thread may have assigned the names first.
            matrix = self._convert_features(x)
        self._process_matrix(matrix, kernels.NO_SCORE, should_learn=True)

    def attribution(self, points: ArrayLike) -> Float64Array:
        """Return the parts of each depth score, indexed by [point, dimension, (too low, too high)]."""
        matrix = self._convert_to_matrix(points)
        row_count, dimension_count = matrix.shape
        scores = np.zeros(row_count)
        attributions = np.zeros((row_count, self._shape.row_width, DIRECTION_COUNT))
        with self._lock:
            kernels.attribute_points(*self._kernel_arguments, matrix, scores, attributions)
        return distribute_remainder(attributions[:, :dimension_count], scores)

    def _process_matrix(self, matrix: Float64Array, score_code: int, should_learn: bool) -> Float64Array:
        scores = np.zeros(len(matrix))
        with self._lock:
            for start in range(0, len(matrix), _MAX_ROWS_PER_CALL):
                rows = matrix[start : start + _MAX_ROWS_PER_CALL]
                kernels.process_points(*self._kernel_arguments, rows, scores[start:], score_code, should_learn)
        return scores

    def _convert_to_matrix(self, points: ArrayLike) -> Float64Array:
        """Return a C-contiguous copy of `points`. Raise InvalidInputError for a wrong type, shape or value."""
        dimension_count = self._parameters["dimensions"]
        try:
            array = np.asarray(points)
            matrix = array.astype(np.float64, order="C", casting="unsafe" if array.dtype == object else "same_kind")
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidInputError(f"points must be real numbers, in rows of equal length: {error}") from None
        if matrix.ndim < 2 and (dimension_count == 1 or matrix.size in (0, dimension_count)):
            matrix = matrix.reshape(-1, dimension_count)
        if matrix.ndim != 2 or matrix.shape[1] != dimension_count:
            raise InvalidInputError(f"points must have the shape (rows, {dimension_count}), not {array.shape}")
        check_coordinate_range(matrix)
        return matrix

    def _convert_features(self, features: Mapping[_FeatureNameT, float]) -> Float64Array:
        """Return `features` as a matrix of one row, in the order of the feature names that were learned first."""
        if not isinstance(features, Mapping):
            raise InvalidInputError(f"x must be a dict of feature names and values, not {type(features).__name__}")
        values_by_name: dict[Hashable, float] = dict(features.items())
        names = self._feature_names or tuple(values_by_name)
        if values_by_name.keys() != set(names):
            raise InvalidInputError(f"x has the features {list(features)}, but the forest has learned {list(names)}")
        if len(names) != self._parameters["dimensions"]:
            raise InvalidInputError(f"x has {len(names)} features, but dimensions is {self._parameters['dimensions']}")
        return self._convert_to_matrix([[values_by_name[name] for name in names]])

    def __repr__(self) -> str:
        return f"StreamingForest({', '.join(f'{name}={value}' for name, value in self._parameters.items())})"

    def _get_stored_views(self) -> dict[_ArrayKey, NDArray[np.generic]]:
        """Return views of the arrays that a pickle holds, by stored key. The cached boxes derive from them."""
        tree_mass = min(self.learned, self._shape.sample_size)
        row_count = min(self.learned, self._shape.window_size)
        nodes = self._arrays.nodes[:, :tree_mass]
        return {
            "window": self._arrays.points[:row_count, : self._parameters["dimensions"]],
            "leaves": self._arrays.leaves[:, :tree_mass],
            "holders": self._arrays.sampled_rows[:tree_mass],
            "cut": nodes["cut"],
            "axis": nodes["axis"],
            "left": nodes["left_mass"],
        }

    def __getstate__(self) -> dict[str, object]:
        with self._lock:
            return {
                "format": _PICKLE_VERSION,
                "settings": self._parameters,
                "learned": self.learned,
                "feature_names": self._feature_names,
                **{str(key): view.copy() for key, view in self._get_stored_views().items()},
            }

    def __setstate__(self, state: _PickledForest) -> None:
        check_format_version("the pickled StreamingForest", state["format"], _PICKLE_VERSION)
        StreamingForest.__init__(self, **state["settings"])
        self._learned_count.fill(state["learned"])
        self._feature_names = state.get("feature_names")
        for key, view in self._get_stored_views().items():
            view[...] = state[key]
        kernels.restore_forest(*self._kernel_arguments)


def _validate_integer(name: str, value: int, min_value: int) -> int:
    """Return the parameter `name` as a Python int. Raise InvalidInputError unless it is an int64 from `min_value`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not min_value <= value < 2**63:
        raise InvalidInputError(f"{name} must be an integer from {min_value} to 2**63 - 1, not {value!r}")
    return operator.index(value)


def _get_score_code(kind: ScoreKind) -> int:
    if not isinstance(kind, str) or kind not in _SCORE_CODES:
        raise InvalidInputError(f"kind must be one of {', '.join(_SCORE_CODES)}, not {kind!r}")
    return _SCORE_CODES[kind]
