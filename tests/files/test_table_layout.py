import duckdb
import pytest

from streamrcf.errors import StreamrcfError
from streamrcf.series_names import format_series_name
from tests.support.tables import (
    read_points,
    write_csv,
    write_events,
    write_file,
)

WIDE_CSV = "timestamp,cpu,state,memory,label\n60,1,up,10,0\n120,NaN,up,20,1\n180,3,down,oops,0\nsoon,4,up,40,0\n"


def test_numeric_columns_form_one_series_named_after_file(tmp_path):
    assert read_points(write_file(tmp_path / "web-1.march.csv", WIDE_CSV)) == (
        [("web-1", 60_000, {"cpu": 1, "memory": 10}), ("web-1", 120_000, {"cpu": None, "memory": 20})],
        [(4, "value_not_number"), (5, "invalid_time")],
    )


def test_separate_columns_reject_only_invalid_cells(tmp_path):
    assert read_points(write_file(tmp_path / "web.csv", WIDE_CSV), separate=True) == (
        [("web.cpu", 60_000, 1), ("web.cpu", 180_000, 3), ("web.memory", 60_000, 10), ("web.memory", 120_000, 20)],
        [(4, "value_not_number"), (5, "invalid_time")],
    )


def test_columns_can_be_selected_and_ignored(tmp_path):
    path = write_file(tmp_path / "web.csv", WIDE_CSV)
    assert read_points(path, ignore=["CPU", "label"]).points[0].value == {"memory": 10}
    assert read_points(path, values=["memory"], series="state").points[0] == ("up", 60_000, 10)
    assert read_points(path, label="cpu").points[0].value == {"memory": 10, "label": 0}


@pytest.mark.parametrize("settings", [{"ignore": ["lable"]}, {"label": "lable"}, {"by": ["lable"]}, {"time": "lable"}])
def test_unknown_column_name_is_an_error(settings, tmp_path):
    with pytest.raises(StreamrcfError, match="'lable'"):
        read_points(write_file(tmp_path / "web.csv", WIDE_CSV), **settings)


def test_column_with_leading_empty_cells_is_scored(tmp_path):
    rows = [(index, index, "") for index in range(5000)] + [(5000, 1, 2)]
    assert read_points(write_csv(tmp_path / "a.csv", "time,x,y", rows)).points[-1].value == {"x": 1, "y": 2}


def test_labels_are_formatted_as_in_worker(tmp_path, caplog):
    path = write_file(tmp_path / "cpu.csv", 'time,zone,host name,value\n60,eu,"a""\\é",1\n60,,b,2\n60,,,3\n')
    labels = [{}, {"zone": "eu", "host name": 'a"\\é'}, {"host name": "b"}]
    assert [name for name, *_ in read_points(path, by=["zone", "host name"]).points] == [
        format_series_name("cpu", x) for x in labels
    ]
    assert not caplog.text
    read_points(path)
    assert "differ in 'zone', 'host name'; --by" in caplog.text


@pytest.mark.parametrize(
    ("column", "cell", "name"), [("Metric", "cpu", "cpu"), ("__name__", "up", "up"), ("metric", 5, "a")]
)
def test_metric_column_names_series(column, cell, name, tmp_path):
    assert read_points(write_csv(tmp_path / "a.csv", f"time,{column},value", [(60, cell, 1)])).points == [
        (name, 60_000, 1)
    ]


def test_series_spans_files_and_equal_times_keep_order(tmp_path):
    first = write_csv(tmp_path / "1.csv", "time,series,value", [(120, "a", 9), (60, "a", 5), (120, "a", 1)])
    second = write_csv(tmp_path / "2.csv", "series,value,time", [("a", 4, 120), ("a", 7, 90)])
    assert [value for *_, value in read_points(first, second).points] == [5, 7, 9, 1, 4]


def test_table_without_header_keeps_first_row(tmp_path):
    points = read_points(write_file(tmp_path / "a.csv", "1710115200,5\n1710115260,6\n")).points
    assert points == [("a", 1710115200_000, {"column2": 5}), ("a", 1710115260_000, {"column2": 6})]


def test_parquet_preserves_bits_zones_and_structs(tmp_path):
    row = (
        "TIMESTAMPTZ '1970-01-01 02:00:01.5+02' AS timestamp, {'a': 0.1::DOUBLE + 0.2::DOUBLE, 'b': NULL::INT} AS value"
    )
    duckdb.sql(f"COPY (SELECT {row}) TO '{tmp_path}/a.parquet'")
    assert read_points(tmp_path / "a.parquet").points == [("a", 1500, {"a": 0.1 + 0.2, "b": None})]


def test_too_many_value_columns_error_names_separate(tmp_path):
    path = write_csv(tmp_path / "a.csv", ",".join(["time", *(f"v{index}" for index in range(513))]), [range(514)])
    with pytest.raises(StreamrcfError, match=r"513 columns .* --separate"):
        read_points(path)
    assert len(read_points(path, separate=True).points) == 513


def test_table_over_column_limit_is_refused(tmp_path):
    path = write_csv(tmp_path / "a.csv", ",".join(["time", *(f"v{index}" for index in range(4096))]), [range(4097)])
    with pytest.raises(StreamrcfError, match="over 4096 columns"):
        read_points(path, separate=True)


def test_control_characters_in_labels_are_escaped_as_in_worker(tmp_path):
    host = "".join(map(chr, range(32))) + "\\u001B\\\x1b"
    path = write_events(tmp_path / "a.jsonl", [{"time": 60, "host": host, "value": 1}])
    assert read_points(path, by=["host"]).points[0].name == format_series_name("a", {"host": host})
