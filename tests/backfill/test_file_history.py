"""Files are backfilled in time order."""

import numpy as np

from streamrcf.backfill import file_history
from streamrcf.config.loader import load_settings
from streamrcf.files.point_store import PointStore
from streamrcf.files.workspace import open_workspace
from streamrcf.points import Points

START_S = 1_772_528_400


def test_accepted_points_of_all_files_are_merged_by_time(tmp_path, monkeypatch):
    monkeypatch.setattr(file_history, "_BATCH_VALUE_COUNT", 4)
    tables = {
        "late.csv": f"series,timestamp,value\nb,{START_S + 5},5\nexcluded,{START_S + 2},2\na,{START_S + 4},4\n",
        "early.csv": f"series,timestamp,value\nb,{START_S},0\n{'x' * 3000},{START_S},0\n",
        "host.csv": f"timestamp,cpu,memory\n{START_S + 3},3,\n{START_S + 1},1,10\n",
    }
    settings = load_settings(input={"exclude": ["excluded"]})
    with open_workspace() as workspace:
        store = PointStore(workspace, settings.files, settings.input, "metrics", now_ms=START_S * 1000)
        for name, text in tables.items():
            (tmp_path / name).write_text(text)
            store.add_file(tmp_path / name)
        store.sort_points()
        batches = list(file_history.iter_points_by_time(store))
        assert store.rejected_rows.count_causes() == {1: {"name_too_long": 1}}
    points = Points.concatenate(batches)
    assert len(batches) > 1
    assert [points.series[index].name for index in points.index] == ["b", "host", "host", "a", "b"]
    assert (points.time_ms // 1000 - START_S).tolist() == [0, 1, 3, 4, 5]
    np.testing.assert_array_equal(points.values, [0, 1, 10, 3, np.nan, 4, 5])
