"""The points of all input files, sorted by series and time, in shards that threads score independently."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from streamrcf.config.files import FileSettings
from streamrcf.config.input import InputSettings
from streamrcf.errors import StreamrcfError
from streamrcf.files.input_file import InputFile, open_input_file
from streamrcf.files.point_queries import STAGED_COLUMN_TYPES, build_point_queries
from streamrcf.files.record_dump import decode_record_dump, is_record_dump, write_decoded_batches
from streamrcf.files.rejected_rows import RejectedRows
from streamrcf.files.series_keys import split_mixed_series
from streamrcf.files.table_layout import infer_table_layout
from streamrcf.files.text_table import TextTable, load_table
from streamrcf.files.time_sql import open_time_sql
from streamrcf.files.workspace import Workspace
from streamrcf.formats.decoded_batch import DecodedBatch
from streamrcf.formats.series_catalog import SKIPPED_ID, KindLookup, SeriesCatalog
from streamrcf.formats.text_values import format_excerpt
from streamrcf.points import NO_START_MS, MetricKind, Points, Series

logger = logging.getLogger(__name__)

# Large enough that the cost of a query is negligible, and small enough for the CPU's cache.
BATCH_VALUE_COUNT = 2**16
# Bounds the memory of the detector of one shard.
_MAX_SERIES_PER_SHARD = 64
# Times without values take little memory, so they are read in larger batches.
_TIMELINE_BATCH_FACTOR = 8


@dataclass
class SeriesShard:
    """Whole series, in the rows from `start_index` up to `end_index` of the table `points`."""

    start_index: int
    end_index: int
    series_by_variant: dict[int, Series] = field(default_factory=dict)
    point_counts_by_name: Counter[str] = field(default_factory=Counter)
    value_count: int = 0


class PointBatch(NamedTuple):
    # The row of each point in the table `points`.
    point_indices: NDArray[np.int64]
    points: Points


class TimeRange(NamedTuple):
    first_ms: int
    last_ms: int


class _SeriesVariant(NamedTuple):
    """A row of the table `variants`. A series has a variant for each of its files and each of its sets of columns."""

    variant_id: int
    name: str
    file_index: int
    series: Series
    point_count: int


def _register_staged_series(catalog: SeriesCatalog, series: Series) -> int:
    """Return the id of `series`. Only a decoder yields counters and deltas, and it has applied `include` itself."""
    is_selected = series.kind != MetricKind.GAUGE
    return catalog.register_series(series.name, "", series.kind, series.columns, is_selected)


class PointStore:
    """Call `add_file` or `add_points` for each input, then `sort_points`, then the methods that read.

    Points of equal time keep the order of their files and rows.
    """

    def __init__(
        self,
        workspace: Workspace,
        settings: FileSettings,
        input_settings: InputSettings,
        topic: str,
        now_ms: int,
        get_configured_kind: KindLookup | None = None,
    ) -> None:
        """`topic` selects a section of `input_settings`, and `now_ms` is the wall-clock time."""
        self.workspace = workspace
        self.input_files: list[InputFile] = []
        self.rejected_rows = RejectedRows(workspace, self.input_files)
        self.has_ground_truth = False
        self._settings = settings
        self._input_settings = input_settings
        self._topic = topic
        self._get_configured_kind = get_configured_kind
        self._topic_settings = input_settings.get_topic_settings(topic)
        self._wall_clock_ms = now_ms
        self._column_names_by_file: list[tuple[str, ...]] = []
        self._staged_counts_by_file: dict[int, int] = {}
        self._unmatched_ignored_names = set(settings.ignore)
        columns_sql = ", ".join(f"{name} {column_type}" for name, column_type in STAGED_COLUMN_TYPES.items())
        workspace.execute_sql(f"CREATE TABLE staged (file_index INTEGER, {columns_sql})")

    def add_file(self, path: Path) -> None:
        with open_input_file(self.workspace, path, self._settings) as input_file:
            if input_file.format == "records":
                self._stage_record_dump(input_file)
                return
            table = load_table(self.workspace, input_file)
            self._unmatched_ignored_names -= {name for name in self._settings.ignore if table.find_column(name)}
            if not table.columns:
                logger.warning("%s has no rows", input_file)
            elif input_file.format == "json lines" and is_record_dump(table, self._settings, self._topic_settings):
                self._stage_record_dump(input_file)
            else:
                self._stage_table(table)

    def add_points(self, source_name: str, batches: Iterable[Points]) -> None:
        """Add `batches`, whose series a SeriesCatalog has named and selected, like one file called `source_name`."""
        decoded_path = self.workspace.directory / "decoded"
        decoded_batches = (
            DecodedBatch(
                points, np.arange(len(points), dtype=np.int32), np.zeros_like(points.index), [], 0, len(points)
            )
            for points in batches
        )
        query = write_decoded_batches(decoded_batches, self._wall_clock_ms, decoded_path)
        self._stage_queries(InputFile(Path(source_name), decoded_path, "points"), (), [query])
        decoded_path.unlink()

    def sort_points(self) -> int:
        """Create the tables `variants` and `points`, and return the point count.

        Raises StreamrcfError if there is nothing to score, or if all rows of a file are invalid.
        """
        workspace = self.workspace
        if not workspace.has_rows("FROM staged"):
            raise StreamrcfError("there are no rows to score")
        if self._unmatched_ignored_names:
            raise StreamrcfError(f"no file has the column {min(self._unmatched_ignored_names)!r} that is to be ignored")
        self.rejected_rows.add_rows("SELECT file_index, row_index, error FROM staged WHERE error IS NOT NULL")
        query = "SELECT file_index, count(*) FROM staged GROUP BY file_index"
        self._staged_counts_by_file = dict(workspace.fetch_rows(query, tuple[int, int]))
        self.check_accepted_points()
        workspace.execute_sql(
            """CREATE TABLE variants AS
                SELECT name, file_index, kind, keys, count(*) AS point_count,
                    dense_rank() OVER (ORDER BY name)::INTEGER AS series_rank
                FROM staged WHERE error IS NULL GROUP BY name, file_index, kind, keys ORDER BY ALL;
            CREATE TABLE points AS
                SELECT variants.rowid::INTEGER AS variant_id, series_rank, time_ms, start_ms, numbers, is_incident,
                    staged.file_index, row_index
                FROM staged JOIN variants ON staged.name = variants.name AND staged.file_index = variants.file_index
                    AND staged.kind = variants.kind AND staged.keys IS NOT DISTINCT FROM variants.keys
                WHERE error IS NULL ORDER BY series_rank, time_ms, staged.file_index, row_index, staged.rowid;
            DROP TABLE staged"""
        )
        self._check_series_names()
        return workspace.fetch_value("SELECT count(*) FROM points", int)

    def check_accepted_points(self) -> None:
        """Raise StreamrcfError if all points of a file have been rejected so far. Call it again after scoring."""
        for file_index, counts in self.rejected_rows.count_causes().items():
            if sum(counts.values()) == self._staged_counts_by_file[file_index]:
                first_example = self.rejected_rows.format_examples(file_index)[0]
                raise self._create_invalid_file_error(file_index, first_example)

    def count_series(self) -> int:
        return self.workspace.fetch_value("SELECT max(series_rank) FROM variants", int)

    def fetch_time_ranges(self) -> list[TimeRange]:
        """Return the time range of each file, sorted by start."""
        query = "SELECT min(time_ms), max(time_ms) FROM points GROUP BY file_index ORDER BY ALL"
        return [TimeRange(*row) for row in self.workspace.fetch_rows(query, tuple[int, int])]

    def iter_shards(self) -> Iterator[SeriesShard]:
        shard = SeriesShard(0, 0)
        for name, variants in groupby(self._iter_variants(), attrgetter("name")):
            for variant in variants:
                shard.series_by_variant[variant.variant_id] = variant.series
                shard.point_counts_by_name[name] += variant.point_count
                shard.end_index += variant.point_count
                shard.value_count += variant.point_count * (len(variant.series.columns) or 1)
            if 2 * shard.value_count >= BATCH_VALUE_COUNT or len(shard.point_counts_by_name) == _MAX_SERIES_PER_SHARD:
                yield shard
                shard = SeriesShard(shard.end_index, shard.end_index)
        if shard.point_counts_by_name:
            yield shard

    def iter_batches(self, shard: SeriesShard, should_record_rejections: bool = True) -> Iterator[PointBatch]:
        """Yield the points of `shard` that the worker's decoder would accept. Any thread may call this."""
        catalog = SeriesCatalog(self._topic_settings)
        variant_series = shard.series_by_variant.values()
        catalog_ids = np.array([_register_staged_series(catalog, series) for series in variant_series])
        error_ids = set(catalog_ids[catalog_ids < SKIPPED_ID].tolist()) if should_record_rejections else set()
        indices_by_series = {series: index for index, series in enumerate(dict.fromkeys(variant_series))}
        series_indices = np.array([indices_by_series[series] for series in variant_series], np.int32)
        batch_size = max(1, BATCH_VALUE_COUNT * (shard.end_index - shard.start_index) // shard.value_count)
        for start in range(shard.start_index, shard.end_index, batch_size):
            rows_sql = f"FROM points WHERE rowid >= {start} AND rowid < {min(start + batch_size, shard.end_index)}"
            start_sql = f"coalesce(start_ms, {NO_START_MS}) AS start_ms"
            arrays = self.workspace.fetch_arrays(f"SELECT variant_id, time_ms, {start_sql} {rows_sql}")
            values = self.workspace.fetch_arrays(f"SELECT coalesce(unnest(numbers), 'nan') AS value {rows_sql}")[
                "value"
            ]
            variant_indices = arrays["variant_id"] - min(shard.series_by_variant)
            point_ids = catalog_ids[variant_indices]
            for error_id in error_ids:
                if len(rejected := np.flatnonzero(point_ids == error_id)):
                    error = catalog.get_error(error_id)
                    self.rejected_rows.add_points((start + rejected).tolist(), error.cause, error.detail)
            if len(accepted := np.flatnonzero(point_ids >= 0)):
                start_ms = arrays["start_ms"] if arrays["start_ms"].any() else None
                index = series_indices[variant_indices]
                points = Points(list(indices_by_series), index, arrays["time_ms"], values, start_ms=start_ms)
                yield PointBatch(start + accepted, points.take(accepted))

    def iter_timelines(self) -> Iterator[Iterator[Points]]:
        """Yield, for each file with several series, its points in time order and with values of 0."""
        self.workspace.execute_sql(
            """CREATE TABLE timeline AS SELECT file_index, variant_id, time_ms FROM points WHERE file_index IN (
                SELECT file_index FROM variants GROUP BY file_index HAVING min(series_rank) < max(series_rank))
            ORDER BY file_index, time_ms, row_index, variant_id"""
        )
        query = "SELECT min(rowid), max(rowid) + 1 FROM timeline GROUP BY file_index ORDER BY file_index"
        for start_index, end_index in self.workspace.fetch_rows(query, tuple[int, int]):
            yield self._iter_timeline_batches(start_index, end_index)
        self.workspace.execute_sql("DROP TABLE timeline")

    def _iter_timeline_batches(self, start_index: int, end_index: int) -> Iterator[Points]:
        catalog = SeriesCatalog(self._topic_settings)
        batch_size = _TIMELINE_BATCH_FACTOR * BATCH_VALUE_COUNT
        for start in range(start_index, end_index, batch_size):
            rows_sql = f"FROM timeline WHERE rowid >= {start} AND rowid < {min(start + batch_size, end_index)}"
            arrays = self.workspace.fetch_arrays(f"SELECT variant_id, time_ms {rows_sql}")
            names_query = f"SELECT name FROM variants WHERE rowid IN (SELECT variant_id {rows_sql}) ORDER BY rowid"
            if catalog.is_full:
                catalog = SeriesCatalog(self._topic_settings)
            names = self.workspace.fetch_column(names_query, str)
            catalog_ids = np.array([catalog.register_series(name) for name in names], np.int32)
            _, name_indices = np.unique(arrays["variant_id"], return_inverse=True)
            point_ids = catalog_ids[name_indices]
            points = Points(catalog.series, point_ids, arrays["time_ms"], np.zeros(len(point_ids)))
            yield points.take(np.flatnonzero(point_ids >= 0))

    def _stage_table(self, table: TextTable) -> None:
        settings = self._settings
        layout = infer_table_layout(table, settings)
        self.has_ground_truth |= layout.ground_truth_sql is not None
        with open_time_sql(table, layout.time, self._topic_settings, settings.date_order) as time_ms_sql:
            layout = split_mixed_series(table, layout, time_ms_sql)
            is_univariate = layout.has_single_value or settings.separate
            column_names = tuple(number_format.column.name for number_format in layout.value_formats)
            queries = build_point_queries(table, layout, time_ms_sql, self._wall_clock_ms, settings.separate)
            self._stage_queries(table.input_file, () if is_univariate else column_names, queries)

    def _stage_record_dump(self, input_file: InputFile) -> None:
        decoded_path = self.workspace.directory / "decoded"
        query = decode_record_dump(
            input_file, self._input_settings, self._topic, self._get_configured_kind, self._wall_clock_ms, decoded_path
        )
        self._stage_queries(input_file, (), [query])
        decoded_path.unlink()

    def _stage_queries(self, input_file: InputFile, column_names: tuple[str, ...], queries: list[str]) -> None:
        for query in queries:
            self.workspace.execute_sql(f"INSERT INTO staged SELECT {len(self.input_files)}, * FROM ({query})")
        self.input_files.append(input_file)
        self._column_names_by_file.append(column_names)

    def _iter_variants(self) -> Iterator[_SeriesVariant]:
        query = "SELECT rowid, name, file_index, kind, keys, point_count FROM variants"
        rows = self.workspace.iter_rows(query, tuple[int, str, int, int, str | None, int])
        for variant_id, name, file_index, kind, keys, point_count in rows:
            columns = tuple(orjson.loads(keys)) if keys else self._column_names_by_file[file_index]
            yield _SeriesVariant(variant_id, name, file_index, Series(name, MetricKind(kind), columns), point_count)

    def _check_series_names(self) -> None:
        """Raise StreamrcfError if the settings exclude all series, or if all series of a file are invalid."""
        catalog = SeriesCatalog(self._topic_settings)
        accepted_file_indices = set()
        details_by_file: dict[int, str] = {}
        excluded_name = ""
        for variant in self._iter_variants():
            if variant.file_index in accepted_file_indices:
                continue
            if catalog.is_full:
                catalog = SeriesCatalog(self._topic_settings)
            series_id = _register_staged_series(catalog, variant.series)
            if series_id >= 0:
                accepted_file_indices.add(variant.file_index)
            elif series_id == SKIPPED_ID:
                excluded_name = excluded_name or variant.name
            else:
                details_by_file.setdefault(variant.file_index, catalog.get_error(series_id).detail)
        if invalid_file_indices := details_by_file.keys() - accepted_file_indices:
            file_index = min(invalid_file_indices)
            raise self._create_invalid_file_error(file_index, details_by_file[file_index])
        if not accepted_file_indices:
            example = format_excerpt(excluded_name)
            raise StreamrcfError(f"input.include and input.exclude leave no series to score; one is named {example}")

    def _create_invalid_file_error(self, file_index: int, reason: str) -> StreamrcfError:
        return StreamrcfError(f"{self.input_files[file_index]}: no row can be scored; {reason}")
