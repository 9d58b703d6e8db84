"""The random cut tree as Guha et al. define it. A tree is a Leaf or a Branch. No code is shared with the kernels."""

import itertools
import math
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Leaf(NamedTuple):
    points: tuple


class Branch(NamedTuple):
    axis: int
    cut: float
    left: "Leaf | Branch"
    right: "Leaf | Branch"

    @property
    def points(self):
        return self.left.points + self.right.points


def decode_tree(nodes, points):
    """Decode preorder `nodes` over `points` in leaf order, and assert that every cut separates its two sides."""
    if len(points) == 1 or nodes[0]["left_mass"] == 0:
        assert len(set(points)) == 1
        return Leaf(tuple(points))
    cut, axis, left_mass = nodes[0].item()
    left_points = points[:left_mass]
    right_points = points[left_mass:]
    assert max(point[axis] for point in left_points) <= cut < min(point[axis] for point in right_points)
    return Branch(axis, cut, decode_tree(nodes[1:], left_points), decode_tree(nodes[left_mass:], right_points))


def get_topology(tree):
    """Return the axes and leaves of `tree`, without the positions of the cuts."""
    return tree.points if isinstance(tree, Leaf) else (tree.axis, get_topology(tree.left), get_topology(tree.right))


def get_height(tree):
    return 0 if isinstance(tree, Leaf) else 1 + max(get_height(tree.left), get_height(tree.right))


def compute_topology_probabilities(points):
    """Return the probability of each topology of a tree that is built from `points`, which have integer coordinates."""
    columns = [sorted({int(value) for value in column}) for column in zip(*points, strict=True)]
    total_length = sum(column[-1] - column[0] for column in columns)
    if not total_length:
        return {tuple(points): Fraction(1)}
    probabilities = Counter()
    for axis, column in enumerate(columns):
        for low, high in itertools.pairwise(column):
            cut_probability = Fraction(high - low, total_length)
            left_topologies = compute_topology_probabilities([point for point in points if point[axis] <= low])
            right_topologies = compute_topology_probabilities([point for point in points if point[axis] > low])
            for left, left_probability in left_topologies.items():
                for right, right_probability in right_topologies.items():
                    probabilities[axis, left, right] += cut_probability * left_probability * right_probability
    return probabilities


class Insertion(NamedTuple):
    masses: list  # of the subtrees on the path, from the root to the one that the point displaced or joined
    side: tuple | None  # the axis of the new cut and whether the point is above it; None if it joined equal points

    @property
    def depth_score(self):
        depth = len(self.masses) - 1
        tree_mass = self.masses[0]
        if self.side:
            return math.log2(tree_mass + 1) / (depth + 1)
        duplicate_count = self.masses[-1]
        damping = 1 - duplicate_count / (2 * tree_mass)
        return math.log2(tree_mass + 1) * damping / (depth + math.log2(duplicate_count + 1))

    @property
    def displacement(self):
        return self.masses[-1] if self.side else 0

    @property
    def collusive_displacement(self):
        ratios = [(parent - child) / (child + 1) for parent, child in itertools.pairwise(self.masses)]
        return max([self.displacement, *ratios])


def simulate_insertion(tree, point, generator):
    """Draw a cut through the box of the subtree and `point`; if it does not separate them, descend and repeat."""
    masses = []
    while True:
        masses.append(len(tree.points))
        columns = list(zip(*tree.points, strict=True))
        lows = [min(*column, value) for column, value in zip(columns, point, strict=True)]
        highs = [max(*column, value) for column, value in zip(columns, point, strict=True)]
        if lows == highs:
            return Insertion(masses, None)
        [axis] = generator.choices(range(len(point)), np.subtract(highs, lows).tolist())
        cut = generator.uniform(lows[axis], highs[axis])
        if not min(columns[axis]) <= cut < max(columns[axis]):
            return Insertion(masses, (axis, int(point[axis] > cut)))
        tree = tree.right if point[tree.axis] > tree.cut else tree.left


def find_leaf(tree, point):
    while isinstance(tree, Branch):
        tree = tree.right if point[tree.axis] > tree.cut else tree.left
    return tree
