"""The series that are derived from the points of a store, in shards like those of the store."""

import logging
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamrcf.derive.derived_batch import DerivedBatch
from streamrcf.derive.deriver import Deriver, find_distinct_pairs
from streamrcf.derive.explanation import explain_alert, should_explain_alert
from streamrcf.derive.plan import DerivePlan, FamilyKey
from streamrcf.derive.structs import IS_MONITORED
from streamrcf.files.point_store import BATCH_VALUE_COUNT, PointStore, SeriesShard, TimeRange
from streamrcf.points import NO_START_MS, Points, Series
from streamrcf.records import AlertRecord, parse_timestamp_ms

logger = logging.getLogger(__name__)

# An alert reads one batch of members back from disk, so a batch is kept to a few megabytes.
_MEMBER_BATCH_SIZE = 2 * BATCH_VALUE_COUNT
# Bounds the memory of the detector of one shard.
_MAX_SERIES_PER_SHARD = 64


@dataclass
class DerivedShard(SeriesShard):
    """Whole derived series. Its indices follow those of the store's points, so the store's queries find none."""


class _SpilledBatch(NamedTuple):
    """A DerivedBatch whose arrays are at `path`. Its lists stay in memory, where batches share them."""

    time_range: TimeRange
    path: Path
    family_keys: Sequence[FamilyKey]
    member_names: Sequence[str]

    def read_batch(self) -> DerivedBatch:
        batch: DerivedBatch = pickle.loads(self.path.read_bytes())
        return replace(
            batch, closed=batch.closed._replace(family_keys=self.family_keys, member_names=self.member_names)
        )


class DerivedStore:
    """Derives, when it is created, what `plan` asks for from `store`, with at most `capacity` members at a time."""

    def __init__(self, store: PointStore, plan: DerivePlan, capacity: int) -> None:
        # The series of the store that only feed derived series.
        self.unscored_names: set[str] = set()
        self.shards: list[DerivedShard] = []
        self._store = store
        self._workspace = store.workspace
        self._plan = plan
        self._monitored_names_by_member: dict[str, list[str]] = {}
        self._spilled_batches: list[_SpilledBatch] = []
        self._first_index = 0
        if member_series := self._copy_member_points():
            self._create_shards(*self._derive_points(member_series, Deriver(plan, capacity=capacity)))

    def iter_batches(self, shard: DerivedShard) -> Iterator[Points]:
        """Yield the points of `shard`, sorted by series and time. Any thread may call this."""
        series = list(shard.series_by_variant.values())
        end_row = shard.end_index - self._first_index
        for start_row in range(shard.start_index - self._first_index, end_row, BATCH_VALUE_COUNT):
            arrays = self._fetch_rows("derived_points", start_row, min(start_row + BATCH_VALUE_COUNT, end_row))
            series_indices = (arrays["series_id"] - min(shard.series_by_variant)).astype(np.int32)
            points = Points(series, series_indices, arrays["time_ms"], arrays["value"], standard_errors=arrays["error"])
            yield points.take(np.arange(len(points)))

    def explain_alert(self, alert: AlertRecord) -> AlertRecord:
        """Return `alert` with the members that explain it, if it is firing for a derived series."""
        if not should_explain_alert(self._plan, alert):
            return alert
        time_ms = parse_timestamp_ms(alert["timestamp"])
        batches = (
            spilled.read_batch()
            for spilled in self._spilled_batches
            if spilled.time_range.first_ms <= time_ms <= spilled.time_range.last_ms
        )
        return explain_alert(self._plan, alert, batches)

    def add_heartbeats(self, timeline: Points) -> Points:
        """Return `timeline` with the heartbeats of the families that its points feed, each after its cause."""
        names_by_series = [self._monitored_names_by_member.get(series.name, ()) for series in timeline.series]
        index_by_name: dict[str, int] = {}
        batches = [timeline]
        cause_rows = [np.arange(len(timeline))]
        for position in range(max(map(len, names_by_series), default=0)):
            name_indices = [
                index_by_name.setdefault(names[position], len(index_by_name)) if position < len(names) else -1
                for names in names_by_series
            ]
            indices = np.array(name_indices, np.int32)[timeline.index]
            times_ms = timeline.time_ms // self._plan.interval_ms * self._plan.interval_ms
            rows = np.flatnonzero(indices >= 0)
            rows = rows[find_distinct_pairs(times_ms[rows], indices[rows])]
            batches.append(Points(list(map(Series, index_by_name)), indices[rows], times_ms[rows], np.zeros(len(rows))))
            cause_rows.append(rows)
        if len(batches) == 1:
            return timeline
        return Points.concatenate(batches).take(np.concatenate(cause_rows).argsort(kind="stable"))

    def _copy_member_points(self) -> list[Series]:
        """Classify the store's series, and create the table `member_points` in time order. Return its series by id."""
        self._workspace.execute_sql(
            "CREATE TABLE unsorted (series_id INTEGER, time_ms BIGINT, start_ms BIGINT, value DOUBLE)"
        )
        id_by_series: dict[Series, int] = {}
        for shard in self._store.iter_shards():
            self._first_index = shard.end_index
            member_count = len(id_by_series)
            for series in dict.fromkeys(shard.series_by_variant.values()):
                role = self._plan.classify_series(series)
                if not role.is_scored:
                    self.unscored_names.add(series.name)
                if role.memberships:
                    id_by_series[series] = len(id_by_series)
                    names = [
                        membership.family.monitored_name
                        for membership in role.memberships
                        if membership.flags & IS_MONITORED
                    ]
                    self._monitored_names_by_member[series.name] = list(dict.fromkeys(names))
            if len(id_by_series) == member_count:
                continue
            for _, points in self._store.iter_batches(shard, should_record_rejections=False):
                series_ids = np.array([id_by_series.get(series, -1) for series in points.series])[points.index]
                rows = np.flatnonzero(series_ids >= 0)
                start_ms = np.full(len(rows), NO_START_MS) if points.start_ms is None else points.start_ms[rows]
                values = points.values[points.value_offsets[rows]]
                self._insert_rows("unsorted", series_ids[rows], points.time_ms[rows], start_ms, values)
        self._workspace.execute_sql(
            "CREATE TABLE member_points AS FROM unsorted ORDER BY time_ms, rowid; DROP TABLE unsorted"
        )
        return list(id_by_series)

    def _derive_points(self, member_series: list[Series], deriver: Deriver) -> tuple[list[Series], Counter[int]]:
        """Replace the table `member_points` with `unsorted`. Return its series, and their point counts, by id."""
        self._workspace.execute_sql(
            "CREATE TABLE unsorted (series_id INTEGER, time_ms BIGINT, value DOUBLE, error DOUBLE)"
        )
        id_by_series: dict[Series, int] = {}
        point_counts: Counter[int] = Counter()
        was_full = False
        for start_row in range(
            0, self._workspace.fetch_value("SELECT count(*) FROM member_points", int), _MEMBER_BATCH_SIZE
        ):
            arrays = self._fetch_rows("member_points", start_row, start_row + _MEMBER_BATCH_SIZE)
            members = Points(
                member_series, arrays["series_id"], arrays["time_ms"], arrays["value"], start_ms=arrays["start_ms"]
            )
            batch = deriver.process_points(members.take(np.arange(len(members))))
            was_full |= deriver.is_full
            if len(points := batch.points):
                assert points.standard_errors is not None
                series_ids = [id_by_series.setdefault(series, len(id_by_series)) for series in points.series]
                point_counts.update(dict(zip(series_ids, np.bincount(points.index).tolist(), strict=True)))
                point_ids = np.array(series_ids)[points.index]
                self._insert_rows("unsorted", point_ids, points.time_ms, points.values, points.standard_errors)
                self._spill_batch(batch)
        self._workspace.execute_sql("DROP TABLE member_points")
        if was_full:
            logger.warning("rollup.max_members is reached in all partitions: derived series leave out further members")
        return list(id_by_series), point_counts

    def _create_shards(self, derived_series: list[Series], point_counts: Mapping[int, int]) -> None:
        self._workspace.execute_sql(
            "CREATE TABLE derived_points AS FROM unsorted ORDER BY series_id, time_ms; DROP TABLE unsorted"
        )
        end_index = self._first_index
        for series_id, series in enumerate(derived_series):
            shards = self.shards
            if not shards or (
                shards[-1].value_count >= BATCH_VALUE_COUNT
                or len(shards[-1].series_by_variant) == _MAX_SERIES_PER_SHARD
            ):
                shards.append(DerivedShard(end_index, end_index))
            end_index += point_counts[series_id]
            shard = shards[-1]
            shard.series_by_variant[series_id] = series
            shard.point_counts_by_name[series.name] += point_counts[series_id]
            shard.value_count += point_counts[series_id]
            shard.end_index = end_index

    def _spill_batch(self, batch: DerivedBatch) -> None:
        closed = batch.closed
        path = self._workspace.directory / f"derived{len(self._spilled_batches)}"
        path.write_bytes(pickle.dumps(replace(batch, closed=closed._replace(family_keys=(), member_names=()))))
        time_range = TimeRange(int(batch.points.time_ms.min()), int(batch.points.time_ms.max()))
        self._spilled_batches.append(_SpilledBatch(time_range, path, closed.family_keys, closed.member_names))

    def _insert_rows(self, table: str, *columns: NDArray[np.generic]) -> None:
        connection = self._workspace.connection
        connection.register("new_rows", {f"column{index}": column for index, column in enumerate(columns)})
        self._workspace.execute_sql(f"INSERT INTO {table} FROM new_rows")
        connection.unregister("new_rows")

    def _fetch_rows(self, table: str, start_row: int, end_row: int) -> dict[str, np.ndarray]:
        return self._workspace.fetch_arrays(f"FROM {table} WHERE rowid >= {start_row} AND rowid < {end_row}")
