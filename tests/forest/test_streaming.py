import doctest
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamrcf import StreamingForest
from streamrcf.errors import StreamrcfError
from streamrcf.forest import streaming
from tests.forest.forest_adapters import get_trees
from tests.forest.reference_tree import Leaf, find_leaf, get_height

NOISE = np.random.default_rng(0).normal(100, 1, 3000)
POINTS = NOISE.reshape(-1, 3)
SCORE_KINDS = ["depth", "displacement", "collusive_displacement", "nearest"]


def create_small_forest(seed=0):
    return StreamingForest(dimensions=3, trees=7, samples=16, window=64, seed=seed)


def copy_by_pickle(forest):
    return pickle.loads(pickle.dumps(forest))


def load_fixture(version):
    return pickle.loads(Path(__file__).with_name(f"streaming_forest_{version}.pickle").read_bytes())


def test_docstring_example():
    assert doctest.testmod(streaming) == (0, 4)


@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_update_equals_score_then_learn(kind):
    forest = create_small_forest()
    for point, expected in zip(POINTS, create_small_forest().update(POINTS, kind), strict=True):
        forest.attribution(point)
        assert forest.score(point, kind) == expected
        forest.learn(point)


def test_batch_above_kernel_call_limit_equals_small_batches():
    points = np.tile(POINTS, (40, 1))
    forest = create_small_forest()
    expected = np.concatenate([forest.update(batch) for batch in np.split(points, 40)])
    assert create_small_forest().update(points).tolist() == expected.tolist()


def test_different_seeds_give_different_scores():
    assert (create_small_forest(1).update(POINTS) != create_small_forest(2).update(POINTS))[20:].all()


@pytest.mark.parametrize("point_count", [0, 1, 2, 15, 16, 17, 64, 65, 500])
def test_unpickled_forest_gives_identical_scores(point_count):
    points = POINTS.round()
    forest = create_small_forest()
    forest.learn(points[:point_count])
    expected = create_small_forest().update(points)[point_count:]
    assert copy_by_pickle(forest).update(points[point_count:]).tobytes() == expected.tobytes()


def test_unpickled_constant_forest_gives_identical_scores():
    forest = StreamingForest(1)
    forest.learn(np.full(50, 5.0))
    assert copy_by_pickle(forest).update(NOISE).tobytes() == forest.update(NOISE).tobytes()


@pytest.mark.parametrize("version", [1, 2])
def test_stored_pickle_continues(version):
    fixture = load_fixture(version)
    assert fixture["forest"].update(fixture["points"]) == pytest.approx(fixture["scores"], rel=1e-12)


def test_version_2_pickle_keeps_feature_names():
    forest = load_fixture(2)["forest"]
    assert forest.score_one({"disk": 3.0, "cpu": 1.0, "memory": 2.0}) == forest.score([1, 2, 3])


def test_newer_pickle_version_is_rejected():
    with pytest.raises(StreamrcfError, match="format version 3"):
        create_small_forest().__setstate__(create_small_forest().__getstate__() | {"format": 3})


@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_spike_has_highest_score(kind):
    values = NOISE.copy()
    values[2000] = 115
    assert StreamingForest(1).update(values, kind)[300:].argmax() == 1700


def test_attribution_identifies_dimension_and_direction():
    forest = StreamingForest(3)
    forest.learn(POINTS)
    queries = [[100, 80, 100], [100, 100, 120]]
    low_parts, high_parts = attributions = forest.attribution(queries)
    assert attributions.sum(axis=(1, 2)) == pytest.approx(forest.score(queries))
    assert low_parts[1, 0] > 0.9 * low_parts.sum()
    assert high_parts[2, 1] > 0.9 * high_parts.sum()


def test_attribution_of_learned_outlier():
    forest = StreamingForest(3)
    forest.learn([*POINTS[:99], [100, 80, 100]])
    [parts] = forest.attribution([100, 80, 100])
    assert parts[1, 0] > 0.8 * parts.sum()


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-200, 0), (1e200, 0)])
def test_scores_are_invariant_to_scale_and_offset(scale, offset):
    expected = create_small_forest().update(POINTS)
    assert create_small_forest().update(POINTS * scale + offset) == pytest.approx(expected, rel=1e-3)


def test_duplicates_share_leaf_and_expire_individually():
    forest = StreamingForest(1, trees=10, samples=5, window=5)
    for points, duplicate_count in ([1, 2, 2, 2, 3], 3), ([4], 3), ([5], 2):
        forest.learn(points)
        assert all(find_leaf(tree, [2]).points == ((2,),) * duplicate_count for tree in get_trees(forest))


@pytest.mark.parametrize("value", [1.0, 0.0, -1e300])
def test_adjacent_floats_are_separated(value):
    forest = StreamingForest(1, trees=200, samples=16, window=16)
    assert np.isfinite(forest.update([value, np.nextafter(value, np.inf)] * 50)).all()
    assert all(get_height(tree) == 1 and tree.cut == value for tree in get_trees(forest))


def test_tree_is_single_leaf_only_while_window_is_constant():
    forest = StreamingForest(1, trees=5)
    for points, is_constant in (np.zeros(256), True), (NOISE, False), (np.full(10_000, 7.0), True), (NOISE, False):
        assert np.isfinite(forest.update(points)).all()
        assert all(isinstance(tree, Leaf) == is_constant for tree in get_trees(forest))


@pytest.mark.parametrize(("base", "min_height"), [(2.0, 50), (300.0, 119)])
def test_tree_height_can_reach_sample_size(base, min_height):
    forest = StreamingForest(1, samples=120, window=120)
    values = base ** np.arange(120)
    assert np.isfinite(forest.update(values)).all()
    assert max(map(get_height, get_trees(forest))) >= min_height
    assert np.isfinite(copy_by_pickle(forest).update(values[::-1])).all()


def test_input_type_and_layout_do_not_change_scores():
    matrix = POINTS.round()
    expected = create_small_forest().update(matrix)
    read_only = matrix.copy()
    read_only.flags.writeable = False
    frame = pd.DataFrame(matrix)
    inputs = [matrix.tolist(), frame, frame.astype("Int64"), matrix.astype("i2"), np.asfortranarray(matrix), read_only]
    for points in inputs:
        assert (create_small_forest().update(points) == expected).all()


def test_empty_input_gives_empty_result():
    assert create_small_forest().update([]).shape == (0,)
    assert create_small_forest().attribution([]).shape == (0, 3, 2)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([[1, 2, 3], [1, np.nan, 3]], "row 1, column 1 is nan"),
        ([1, 2, -np.inf], "column 2 is -inf"),
        ([1e301, 2, 3], "within ±1e\\+300"),
        ([1, None, 3], "is nan"),
        ([1, 2], r"shape \(rows, 3\), not \(2,\)"),
        ([1, 2, 3, 4, 5, 6], "shape"),
        (np.zeros((2, 2, 3)), "shape"),
        ([[1, 2, 3], [1, 2]], "equal length"),
        (["1", "2", "3"], "real numbers"),
        ([1j, 2, 3], "real numbers"),
        ([10**400, 2, 3], "real numbers"),
    ],
)
def test_invalid_points_are_rejected_before_learning(points, message):
    forest = create_small_forest()
    with pytest.raises(ValueError, match=message):
        forest.update(points)
    assert forest.learned == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dimensions", 0),
        ("trees", 1.5),
        ("samples", 1),
        ("window", "9"),
        ("seed", -1),
        ("trees", True),
        ("window", 2**40),
    ],
)
def test_invalid_parameter_is_named(name, value):
    with pytest.raises(StreamrcfError, match=name):
        StreamingForest(**{name: value})


def test_unknown_score_kind_is_rejected():
    with pytest.raises(StreamrcfError, match="one of depth, displacement"):
        create_small_forest().score(POINTS, "height")


def test_threads_can_share_forest():
    forest = create_small_forest()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(forest.update, [POINTS] * 16))
    assert forest.learned == 16_000
    assert all(len(tree.points) == 16 for tree in get_trees(forest))
