import numpy as np
import pytest

from streamrcf.forest.memory_layout import create_forest_shape, get_compact_forest_bytes
from tests.forest.forest_adapters import CompactForest, get_trees

STREAM = np.random.default_rng(0).integers(-2000, 2000, (1500, 8))


def test_default_shape_fits_in_128_kb():
    assert get_compact_forest_bytes(create_forest_shape(8, 30, 256, 4096)) <= 128 * 1024


@pytest.mark.parametrize("point_count", [1, 2, 20, 32, 33, 128, 1000])
def test_rebuild_keeps_each_sample(point_count):
    forest = CompactForest(8, 10, 32, 128)
    forest.learn(STREAM[:point_count])
    expected = [set(tree.points) for tree in get_trees(forest)]
    forest.rebuild_trees()
    assert [set(tree.points) for tree in get_trees(forest)] == expected


@pytest.mark.parametrize("point_count", [0, 1, 2, 20, 32, 33, 128, 1000])
def test_rebuild_depends_only_on_window(point_count):
    reference = CompactForest(8, 10, 32, 128)
    reference.learn(STREAM[:point_count])
    restored = CompactForest(8, 10, 32, 128)
    restored.learn(-STREAM[:777])
    restored.window_rows[:] = reference.window_rows
    restored.learned = point_count
    for forest in (reference, restored):
        forest.rebuild_trees()
        forest.learn(STREAM[point_count : point_count + 200])
    assert get_trees(reference) == get_trees(restored)
    assert reference.score(STREAM[-50:]).tobytes() == restored.score(STREAM[-50:]).tobytes()


@pytest.mark.parametrize("point_count", [30, 64, 70, 500])
def test_nearest_neighbor_excludes_newest_points(point_count):
    forest = CompactForest(1, 5, 64, 64)
    forest.learn(np.arange(point_count) * 10)
    query = point_count * 10
    assert forest.score(query, "nearest") == 10
    assert forest.score(query, "nearest", min_age=24) == 250
    assert forest.score(query, "nearest_row", min_age=24) == (point_count - 25) % 64
    assert forest.score(query, "nearest", min_age=min(point_count, 64)) == np.inf
    assert forest.score(query, "nearest_row", min_age=min(point_count, 64)) == -1


def test_max_dimensions_and_depth_stay_within_memory():
    forest = CompactForest(256, 2, 256, 256)
    forest.learn(np.eye(256) * 32767)
    forest.rebuild_trees()
    forest.learn(np.eye(256) * -32768)
    assert [len(tree.points) for tree in get_trees(forest)] == [256, 256]
    assert np.isfinite(forest.score(np.zeros(256))).all()
