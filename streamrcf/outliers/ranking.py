"""Scoring of every row with a forest, in memory that is proportional to the number of rows reported."""

from collections.abc import Callable
from typing import BinaryIO, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray

from streamrcf.estimators.isolation import IsolationForest
from streamrcf.estimators.random_cut import RandomCutForest
from streamrcf.files.text_table import TableColumn, TextTable, build_cell_list_sql
from streamrcf.files.workspace import CPU_COUNT
from streamrcf.jit.record_types import Float32Array, Float64Array, Int64Array
from streamrcf.outliers.features import FeatureTable

FittedForest: TypeAlias = RandomCutForest | IsolationForest

# The estimators' defaults.
_TREE_COUNT = 100
_ROWS_PER_TREE = 256
SAMPLE_SIZE = _TREE_COUNT * _ROWS_PER_TREE
# An isolation tree holds 4,096 rows, for a height of 12: the most extreme rows, and random ones.
_EXTREME_ROW_COUNT = 64
_RANDOM_ROW_COUNT = 2**12 - _EXTREME_ROW_COUNT
# A ranked row names at most this many columns, each with more than a third of the largest share of its score.
_MAX_REPORTED_COLUMNS = 3
_MAX_SHARE_RATIO = 3
_SCORE_DECIMALS = 6
_SHARE_DECIMALS = 3


class _TopRows:
    """The `capacity` rows with the highest scores so far, highest first. Of equal scores, the earlier row wins."""

    def __init__(self, capacity: int, feature_count: int) -> None:
        self._capacity = capacity
        self.row_ids: Int64Array = np.zeros(0, np.int64)
        self.scores: Float64Array = np.zeros(0)
        self.features: Float32Array = np.zeros((0, feature_count), np.float32)

    def add_rows(self, row_ids: Int64Array, scores: NDArray[np.floating], features: Float32Array) -> None:
        is_candidate = scores > (self.scores[-1] if len(self.row_ids) == self._capacity else -np.inf)
        merged_scores = np.r_[self.scores, scores[is_candidate]]
        top_indices = np.argsort(-merged_scores, kind="stable")[: self._capacity]
        self.row_ids = np.r_[self.row_ids, row_ids[is_candidate]][top_indices]
        self.scores = merged_scores[top_indices]
        self.features = np.vstack([self.features, features[is_candidate]])[top_indices]


def fit_forest(forest_name: str, feature_table: FeatureTable, seed: int) -> FittedForest:
    """Return a forest fitted to a sample of `feature_table`. `forest_name` is "rcf" or "isolation"."""
    if forest_name == "rcf":
        return RandomCutForest(_TREE_COUNT, _ROWS_PER_TREE, n_jobs=CPU_COUNT, random_state=seed).fit(
            feature_table.sample
        )
    # An isolation tree scores a value far beyond its sample like the sample's largest, so add the most extreme rows.
    extreme_rows = _TopRows(_EXTREME_ROW_COUNT, len(feature_table.feature_columns))
    for row_ids, features in feature_table.iter_chunks():
        extreme_rows.add_rows(row_ids, np.abs(features).max(axis=1), features)
    is_extreme = np.isin(feature_table.sample_row_ids, extreme_rows.row_ids)
    random_rows = feature_table.sample[~is_extreme][:_RANDOM_ROW_COUNT]
    forest = IsolationForest(n_estimators=_TREE_COUNT, max_samples=1.0, n_jobs=CPU_COUNT, random_state=seed)
    return forest.fit(np.vstack([random_rows, extreme_rows.features]))


def rank_rows(
    table: TextTable,
    feature_table: FeatureTable,
    forest: FittedForest,
    top_count: int,
    score_output: BinaryIO | None,
    report_progress: Callable[[int], None],
) -> list[dict[str, object]]:
    """Return the output records of the `top_count` rows with the highest scores, highest first.

    Every row's score is written to `score_output` as JSON Lines, in the file's order. `report_progress` receives the
    row count of each chunk.
    """
    position_field = table.input_file.position_unit
    get_position = table.input_file.create_row_locator()
    top_rows = _TopRows(top_count, len(feature_table.feature_columns))
    for row_ids, features in feature_table.iter_chunks():
        scores = forest.anomaly_score(features)
        if score_output:
            score_output.writelines(
                orjson.dumps({position_field: get_position(row_id), "score": score}) + b"\n"
                for row_id, score in zip(row_ids.tolist(), scores.round(_SCORE_DECIMALS).tolist(), strict=True)
            )
        top_rows.add_rows(row_ids, scores, features)
        report_progress(len(row_ids))

    source_rows = _read_source_rows(table, top_rows.row_ids)
    attributions = forest.attribution(top_rows.features)
    records: list[dict[str, object]] = []
    for row_id, score, attribution in zip(
        top_rows.row_ids.tolist(), top_rows.scores.tolist(), attributions, strict=True
    ):
        position, cells = source_rows[row_id]
        shares = _compute_largest_shares(feature_table.feature_columns, attribution)
        records.append(
            {
                "rank": len(records) + 1,
                position_field: position,
                "score": round(score, _SCORE_DECIMALS),
                "columns": [column.name for column in shares],
                "shares": [round(share, _SHARE_DECIMALS) for share in shares.values()],
                "cells": cells,
            }
        )
    return records


def _read_source_rows(table: TextTable, row_ids: Int64Array) -> dict[int, tuple[int, dict[str, str | None]]]:
    """Return, for each of `row_ids`, its line or row number in the file and its cells by column name."""
    get_position = table.input_file.create_row_locator()
    column_names = [column.name for column in table.columns]
    rows = table.workspace.iter_rows(
        f"""SELECT rowid, {build_cell_list_sql(table.columns)} FROM cells
        WHERE rowid IN (SELECT unnest({row_ids.tolist()})) ORDER BY rowid""",
        tuple[int, list[str | None]],
    )
    return {row_id: (get_position(row_id), dict(zip(column_names, cells, strict=True))) for row_id, cells in rows}


def _compute_largest_shares(feature_columns: list[TableColumn], attribution: Float64Array) -> dict[TableColumn, float]:
    """Return the columns with the largest fractions of one row's `attribution`, largest first."""
    shares = dict.fromkeys(feature_columns, 0.0)
    for column, share in zip(feature_columns, (attribution / (attribution.sum() or 1)).tolist(), strict=True):
        shares[column] += share
    max_share = max(shares.values())
    columns = sorted(shares, key=lambda column: -shares[column])[:_MAX_REPORTED_COLUMNS]
    return {column: shares[column] for column in columns if _MAX_SHARE_RATIO * shares[column] > max_share}
