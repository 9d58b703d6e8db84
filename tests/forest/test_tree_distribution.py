"""The trees are random cut trees over a uniform sample, and the scores are exact expectations."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from streamrcf import StreamingForest
from tests.forest.forest_adapters import CompactForest, get_trees
from tests.forest.reference_tree import compute_topology_probabilities, find_leaf, get_topology, simulate_insertion

for_each_forest_class = pytest.mark.parametrize("forest_class", [StreamingForest, CompactForest])
POINT_SETS = [
    [(0, 0), (1, 5), (4, 2), (-3, 1)],
    [(-2, 7), (-2, 7), (-1, 7), (3, 4), (0, 0)],
    [(-9, 0), (-8, 0), (-6, 0), (0, 0), (1, 0)],
]


def assert_topology_distribution(trees, points):
    """Assert that `trees` are distributed as trees that are newly built from `points`."""
    probabilities = compute_topology_probabilities(points)
    topology_counts = Counter(map(get_topology, trees))
    assert set(topology_counts) <= set(probabilities)
    observed = Counter()
    expected = Counter()
    for topology, probability in probabilities.items():
        # Rare topologies are pooled, because the chi-squared test needs large expected counts.
        category = topology if probability * len(trees) >= 10 else "rare"
        observed[category] += topology_counts[topology]
        expected[category] += float(probability) * len(trees)
    assert chisquare([observed[category] for category in expected], list(expected.values())).pvalue > 0.001


def assert_equals_mean(exact, simulated):
    # The constant allows for outcomes that are too rare to have been drawn.
    assert exact == pytest.approx(np.mean(simulated), abs=4 * np.std(simulated) / len(simulated) ** 0.5 + 0.005)


@for_each_forest_class
@pytest.mark.parametrize("points", POINT_SETS)
@pytest.mark.parametrize("expired_count", [0, 23])
def test_insertions_and_deletions_preserve_distribution(forest_class, points, expired_count):
    forest = forest_class(2, 8000, len(points), len(points))
    forest.learn(np.random.default_rng(1).integers(-6, 7, (expired_count, 2)))
    forest.learn(points)
    assert_topology_distribution(get_trees(forest), points)


@pytest.mark.parametrize("points", POINT_SETS)
def test_rebuild_has_reference_distribution(points):
    forest = CompactForest(2, 8000, len(points), len(points))
    forest.learn(points)
    forest.rebuild_trees()
    assert_topology_distribution(get_trees(forest), points)


@for_each_forest_class
@pytest.mark.parametrize("dimension_count", [1, 3, 11])
def test_scores_equal_mean_of_simulated_insertions(forest_class, dimension_count):
    point_generator = np.random.default_rng(dimension_count)
    cut_generator = random.Random(0)
    points = point_generator.integers(-20, 21, (40, dimension_count))
    points[-3:] = points[-4]
    forest = forest_class(dimension_count, 3, 12, 12)
    forest.learn(points)
    trees = get_trees(forest)
    random_point = point_generator.integers(-20, 21, dimension_count)
    for query in [points[-1], points[-6], points[-7] + 1, random_point, points[-8] + 60]:
        insertions = [simulate_insertion(tree, query.tolist(), cut_generator) for tree in trees for _ in range(500)]
        for name in ("depth_score", "displacement", "collusive_displacement"):
            [score] = forest.score(query, name.removesuffix("_score"))
            assert_equals_mean(score, [getattr(insertion, name) for insertion in insertions])
        if insertions[0].side:
            for side, part in np.ndenumerate(forest.attribution(query)[0]):
                assert_equals_mean(part, [insertion.depth_score * (insertion.side == side) for insertion in insertions])
        distances = [np.abs(query - find_leaf(tree, query).points[0]).sum() for tree in trees]
        assert forest.score(query, "nearest") == min(distances)


@for_each_forest_class
@pytest.mark.parametrize("point_count", [64, 200, 1001])
def test_trees_sample_window_uniformly_without_replacement(forest_class, point_count):
    forest = forest_class(1, 2000, 8, 64)
    forest.learn(np.arange(point_count))
    samples = [[int(value) for (value,) in tree.points] for tree in get_trees(forest)]
    assert all(len(set(sample)) == 8 for sample in samples)
    tree_counts = Counter(value for sample in samples for value in sample)
    assert sorted(tree_counts) == list(range(point_count - 64, point_count))
    assert chisquare(list(tree_counts.values())).pvalue > 0.001
    # Two independent samples share 8 * 8 / 64 points on average.
    shared_counts = [len(set(first) & set(second)) for first, second in itertools.pairwise(samples)]
    assert np.mean(shared_counts) == pytest.approx(1, abs=0.08)


@for_each_forest_class
@pytest.mark.parametrize("seed", range(12))
def test_invariants_hold_for_random_shapes_with_duplicates(forest_class, seed):
    generator = np.random.default_rng(seed)
    dimension_count = int(generator.choice([1, 2, 8, 9, 20]))
    sample_size = int(generator.choice([2, 3, 17, 256]))
    tree_count = int(generator.choice([1, 5, 70]))
    forest = forest_class(dimension_count, tree_count, sample_size, int(generator.integers(2, 700)), seed)
    population = generator.choice([-32768, -1, 0, 1, 32767], (int(generator.choice([2, 30, 500])), dimension_count))
    stream = population[generator.integers(len(population), size=1500)]
    queries = population[:20] // 2
    for batch in np.split(stream, [1, 2, 100, 800]):
        forest.learn(batch)
        window = Counter(map(tuple, stream[: forest.learned][-forest._shape.window_size :].tolist()))
        assert all(Counter(tree.points) <= window for tree in get_trees(forest))
        scores = forest.score(queries)
        attributions = forest.attribution(queries)
        assert (scores > 0).all()
        assert (attributions >= 0).all()
        if len(window) > 20 and sample_size > 3:
            assert attributions.sum(axis=(1, 2)) == pytest.approx(scores)
