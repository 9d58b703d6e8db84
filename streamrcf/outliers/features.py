"""The columns of a table as features on a common scale."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from streamrcf.config.files import FileSettings
from streamrcf.errors import StreamrcfError
from streamrcf.files.number_sql import build_number_list_sql, build_text_list_sql
from streamrcf.files.rejected_rows import RejectedRows, build_error_sql, build_invalid_number_case
from streamrcf.files.sql_literals import quote_literal, quote_literal_list
from streamrcf.files.text_table import NON_BLANK_ROW_SQL, TextTable, build_cell_list_sql
from streamrcf.jit.record_types import Float32Array, Float64Array, Int64Array
from streamrcf.outliers.categories import FEATURES_PER_TEXT_COLUMN, build_key_list_sql
from streamrcf.outliers.column_selection import select_columns
from streamrcf.rejection_causes import RejectionCause

# Feature values in memory at once: 4 MB of float64 for a chunk, and 64 MB for the sample.
_MAX_CHUNK_VALUES = 2**19
_MAX_SAMPLE_VALUES = 2**23
# Beyond about this many standard deviations, a feature grows logarithmically; else one extreme cell attracts all cuts.
_LINEAR_DEVIATIONS = 4
# 95% of a normal distribution is within two standard deviations of its median.
_SCALE_QUANTILE = 0.95
# In a column that is constant in the sample, half of the whole table's range counts as this many standard deviations.
_DEVIATIONS_PER_HALF_RANGE = 20
# The one input file, as `RejectedRows` numbers it.
_FILE_INDEX = 0


class FeatureTable:
    """The features of a table's rows: one for a numeric column, and two for a text column.

    The database table `features` holds each row's raw values: its numbers, then its category keys.

    Attributes:
        feature_columns: The column that each feature derives from.
        row_count: The number of rows that are not rejected.
        sample: The features of about `sample_size` rows in random order, so that a prefix is a smaller sample.
        sample_row_ids: The ids of those rows in the database table `cells`.
    """

    def __init__(self, table: TextTable, settings: FileSettings, rejected_rows: RejectedRows, sample_size: int) -> None:
        self._workspace = table.workspace
        self._numeric_columns, self._encoders = select_columns(table, settings)
        self.feature_columns = [number_format.column for number_format in self._numeric_columns]
        self.feature_columns += [column for column in self._encoders for _ in range(FEATURES_PER_TEXT_COLUMN)]

        self._create_raw_table(table)
        rejected_rows.add_rows(f"SELECT {_FILE_INDEX}, row, error FROM features WHERE error IS NOT NULL")
        self._total_count = self._workspace.fetch_value("SELECT count(*) FROM features", int)
        self.row_count = self._total_count - self._workspace.fetch_value("SELECT count(error) FROM features", int)
        if self.row_count < 2:
            examples = rejected_rows.format_examples(_FILE_INDEX)
            raise StreamrcfError("; ".join(["it has fewer than two usable rows", *examples[:1]]))

        sample_size = min(sample_size, _MAX_SAMPLE_VALUES // len(self.feature_columns))
        row_ids, raw_sample = self._read_raw_rows(f"hash(rowid) % {self.row_count} < {sample_size}")
        estimates = [self._estimate_center_and_scale(raw_sample, index) for index in range(len(self._numeric_columns))]
        self._centers, self._scales = np.reshape(estimates, (-1, 2)).T
        permutation = np.random.default_rng(0).permutation(len(row_ids))
        self.sample_row_ids = row_ids[permutation]
        self.sample = self._encode_rows(raw_sample)[permutation]

    def iter_chunks(self) -> Iterator[tuple[Int64Array, Float32Array]]:
        """Yield the ids and features of all usable rows, in the file's order."""
        for row_ids, raw_rows in self._iter_raw_chunks():
            yield row_ids, self._encode_rows(raw_rows)

    def _create_raw_table(self, table: TextTable) -> None:
        """Create the table `features`, in which a rejected row has its cause in the column `error`."""
        numeric_columns = [number_format.column for number_format in self._numeric_columns]
        text_columns = list(self._encoders)
        missing_value_sql = build_error_sql(quote_literal(RejectionCause.MISSING_VALUE))
        table.workspace.execute_sql(
            f"""CREATE TABLE features AS SELECT row, numbers || {build_key_list_sql(text_columns)} AS raw, CASE
                WHEN row_error IS NOT NULL THEN {build_error_sql("row_error")}
                {build_invalid_number_case(f"({quote_literal_list(column.name for column in numeric_columns)})")}
                WHEN list_count(texts) + list_count({build_cell_list_sql(text_columns)}) = 0 THEN {missing_value_sql}
                END AS error
            FROM (SELECT *, {build_number_list_sql(table, self._numeric_columns)} AS numbers FROM (
                SELECT rowid AS row, *, {build_text_list_sql(table, numeric_columns)} AS texts
                FROM cells WHERE {NON_BLANK_ROW_SQL}))"""
        )

    def _iter_raw_chunks(self) -> Iterator[tuple[Int64Array, Float64Array]]:
        chunk_rows = _MAX_CHUNK_VALUES // len(self.feature_columns)
        for start in range(0, self._total_count, chunk_rows):
            row_ids, raw_rows = self._read_raw_rows(f"rowid >= {start} AND rowid < {start + chunk_rows}")
            if len(row_ids):
                yield row_ids, raw_rows

    def _read_raw_rows(self, condition: str) -> tuple[Int64Array, Float64Array]:
        """Return the ids and raw values of the usable rows that match the SQL `condition`. An empty cell is NaN."""
        from_clause = f"FROM features WHERE {condition} AND error IS NULL"
        values = self._workspace.fetch_arrays(f"SELECT coalesce(unnest(raw), 'nan') AS value {from_clause}")["value"]
        row_ids = self._workspace.fetch_arrays(f"SELECT row {from_clause}")["row"]
        return row_ids, values.reshape(-1, len(self._numeric_columns) + len(self._encoders))

    def _encode_rows(self, raw_rows: Float64Array) -> Float32Array:
        """Return the features of `raw_rows`. An empty numeric cell counts as the column's median."""
        numeric_count = len(self._numeric_columns)
        with np.errstate(over="ignore"):
            deviations = np.nan_to_num((raw_rows[:, :numeric_count] - self._centers) / self._scales)
        text_features = [
            encoder.encode(raw_rows[:, index]) for index, encoder in enumerate(self._encoders.values(), numeric_count)
        ]
        features = np.hstack([deviations, *text_features])
        return (_LINEAR_DEVIATIONS * np.arcsinh(features / _LINEAR_DEVIATIONS)).astype(np.float32)

    def _estimate_center_and_scale(self, raw_sample: Float64Array, column_index: int) -> tuple[float, float]:
        """Return a column's median and a robust standard deviation; if most values are equal, one of all values."""
        values = raw_sample[~np.isnan(raw_sample[:, column_index]), column_index]
        if not len(values):
            return 0.0, 1.0
        median = np.quantile(values, 0.5, method="lower")
        # Halving before the subtraction avoids an overflow.
        half_distances = np.abs(values / 2 - median / 2)
        nonzero_distances = half_distances[half_distances > 0]
        if not len(nonzero_distances):
            return median, self._half_ranges[column_index] / _DEVIATIONS_PER_HALF_RANGE or 1.0
        scale = np.quantile(half_distances, _SCALE_QUANTILE)
        return median, scale or np.median(nonzero_distances) * np.sqrt(len(nonzero_distances) / len(values))

    @cached_property
    def _half_ranges(self) -> Float64Array:
        """Half of each raw column's range over all rows, for a column that may be constant only in the sample."""
        extrema = [ufunc.reduce(raw_rows) for _, raw_rows in self._iter_raw_chunks() for ufunc in (np.fmin, np.fmax)]
        return np.fmax.reduce(extrema) / 2 - np.fmin.reduce(extrema) / 2
