"""Points that reach the PointStore from a decoder or from memory keep their kinds and start times."""

import numpy as np

from streamrcf.config.files import FileSettings
from streamrcf.config.input import InputSettings
from streamrcf.files.point_store import PointStore
from streamrcf.files.workspace import open_workspace
from streamrcf.points import NO_START_MS, MetricKind, Points, Series


def test_added_points_are_sorted_with_their_start_times():
    series = [Series("a", MetricKind.DELTA), Series("b")]
    start_ms = np.array([2000, NO_START_MS, 1000])
    points = Points(
        series, np.array([0, 1, 0], np.int32), np.array([3000, 1000, 2000]), np.arange(3.0), start_ms=start_ms
    )
    with open_workspace() as workspace:
        store = PointStore(workspace, FileSettings(), InputSettings(), "metrics", now_ms=3000)
        store.add_points("history", [points])
        store.sort_points()
        [batch] = [batch for shard in store.iter_shards() for batch in store.iter_batches(shard)]
    assert batch.points.series == series
    assert batch.points.values.tolist() == [2, 0, 1]
    assert batch.points.start_ms.tolist() == [1000, 2000, NO_START_MS]
