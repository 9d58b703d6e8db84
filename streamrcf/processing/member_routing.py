"""Decides which partitions receive the points of a series: its own if it is scored, and those of its families."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.derive.plan import DerivePlan
from streamrcf.points import Points, Series
from streamrcf.processing.partitioning import compute_stable_hash

# An entry takes about 80 bytes.
_MAX_CACHED_SERIES = 1 << 21


class _Route(NamedTuple):
    is_scored: bool
    family_partitions: tuple[int, ...]


class RoutedPoints(NamedTuple):
    # For each point, whether the partition of its own series scores it.
    is_scored: NDArray[np.bool_]
    # The ascending rows of the points that feed a family, by the family's partition.
    member_rows_by_partition: dict[int, NDArray[np.intp]]


class MemberRouter:
    """Routes points by `plan` to `partition_count` partitions."""

    def __init__(self, plan: DerivePlan, partition_count: int) -> None:
        self._plan = plan
        self._partition_count = partition_count
        # The first route is that of most series.
        self._routes = [_Route(is_scored=True, family_partitions=())]
        self._route_ids = {self._routes[0]: 0}
        # The key is the 64-bit hash of a series, so that the cache does not keep its name in memory.
        self._route_ids_by_hash: dict[int, int] = {}

    def replace_plan(self, plan: DerivePlan) -> None:
        """Route by `plan` from now on."""
        self._plan = plan
        self._route_ids_by_hash.clear()

    def route_points(self, points: Points, is_accepted: NDArray[np.bool_]) -> RoutedPoints:
        """Return the destinations of those `points` that `is_accepted` marks."""
        series_route_ids = self._get_route_ids(points.series)
        if not series_route_ids.any():
            return RoutedPoints(is_accepted, {})
        route_ids, route_indices = np.unique(series_route_ids, return_inverse=True)
        routes = [self._routes[route_id] for route_id in route_ids.tolist()]
        point_route_indices = route_indices[points.index]
        is_scored = np.array([route.is_scored for route in routes])[point_route_indices] & is_accepted
        is_destination = np.zeros((self._partition_count, len(routes)), np.bool_)
        for index, route in enumerate(routes):
            is_destination[list(route.family_partitions), index] = True
        rows_by_partition = {
            partition: np.flatnonzero(is_destination[partition][point_route_indices] & is_accepted)
            for partition in np.flatnonzero(is_destination.any(axis=1)).tolist()
        }
        return RoutedPoints(is_scored, {partition: rows for partition, rows in rows_by_partition.items() if len(rows)})

    def _get_route_ids(self, all_series: Sequence[Series]) -> NDArray[np.int64]:
        route_ids = list(map(self._route_ids_by_hash.get, map(hash, all_series)))
        if None in route_ids:
            if len(self._route_ids_by_hash) > _MAX_CACHED_SERIES:
                self._route_ids_by_hash.clear()
            pairs = zip(all_series, route_ids, strict=True)
            route_ids = [self._add_series(series) if route_id is None else route_id for series, route_id in pairs]
        return np.array(route_ids, np.int64)

    def _add_series(self, series: Series) -> int:
        role = self._plan.classify_series(series)
        partitions = {
            compute_stable_hash(membership.family.partition_key) % self._partition_count
            for membership in role.memberships
        }
        route = _Route(role.is_scored, tuple(sorted(partitions)))
        route_id = self._route_ids.setdefault(route, len(self._routes))
        if route_id == len(self._routes):
            self._routes.append(route)
        self._route_ids_by_hash[hash(series)] = route_id
        return route_id
