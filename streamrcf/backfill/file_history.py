"""The points of input files in time order, which derived series need."""

from collections.abc import Iterator

import numpy as np

from streamrcf.files.point_store import BATCH_VALUE_COUNT, PointStore
from streamrcf.points import NO_START_MS, Points, Series

# Each batch becomes one record for each partition, so batches are larger than those that `score` reads.
_BATCH_VALUE_COUNT = 4 * BATCH_VALUE_COUNT


def iter_points_by_time(store: PointStore) -> Iterator[Points]:
    """Yield the accepted points of `store`, after its `sort_points`, in batches of bounded size."""
    variant_series: list[Series] = []
    accepted_series: set[Series] = set()
    for shard in store.iter_shards():
        variant_series += shard.series_by_variant.values()
        for batch in store.iter_batches(shard):
            accepted_series.update(batch.points.series)
    # A series has a variant for each file that it is in.
    index_by_series = {series: index for index, series in enumerate(dict.fromkeys(variant_series))}
    all_series = list(index_by_series)
    series_indices = np.array([index_by_series[series] for series in variant_series], np.int32)
    is_accepted = np.array([series in accepted_series for series in variant_series])
    workspace = store.workspace
    workspace.execute_sql(
        f"""CREATE TABLE history AS SELECT variant_id, time_ms, coalesce(start_ms, {NO_START_MS}) AS start_ms, numbers
        FROM points ORDER BY time_ms, rowid"""
    )
    batch_size = _BATCH_VALUE_COUNT // max(len(series.columns) or 1 for series in all_series)
    for start in range(0, workspace.fetch_value("SELECT count(*) FROM history", int), batch_size):
        rows_sql = f"FROM history WHERE rowid >= {start} AND rowid < {start + batch_size}"
        arrays = workspace.fetch_arrays(f"SELECT variant_id, time_ms, start_ms {rows_sql}")
        values = workspace.fetch_arrays(f"SELECT coalesce(unnest(numbers), 'nan') AS value {rows_sql}")["value"]
        start_ms = arrays["start_ms"] if arrays["start_ms"].any() else None
        points = Points(all_series, series_indices[arrays["variant_id"]], arrays["time_ms"], values, start_ms=start_ms)
        if len(accepted_rows := np.flatnonzero(is_accepted[arrays["variant_id"]])):
            yield points.take(accepted_rows)
    workspace.execute_sql("DROP TABLE history")
