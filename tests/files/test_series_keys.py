"""A table that holds several series is divided into them, or refused."""

import random
from collections import Counter

import pytest

from streamrcf.errors import StreamrcfError
from tests.support.tables import START_S, get_minute_time, read_points, write_csv, write_file


def count_points_by_name(path, **settings):
    points, rejections = read_points(path, **settings)
    assert not rejections
    return Counter(point.name for point in points)


@pytest.mark.parametrize("time_count", [2, 150])
def test_zabbix_history_has_one_series_per_item(time_count, tmp_path):
    rows = [
        (item_id, START_S + 60 * index + item_id % 3, item_id + 0.5)
        for index in range(time_count)
        for item_id in (1023400001, 1023400002)
    ]
    points = read_points(write_csv(tmp_path / "a.csv", "itemid,clock,value", rows)).points
    assert [(point.name, point.value) for point in points[::time_count]] == [
        ('a{itemid="1023400001"}', 1023400001.5),
        ('a{itemid="1023400002"}', 1023400002.5),
    ]
    assert points[0].time_ms // 60_000 == START_S // 60


def test_zabbix_trends_do_not_score_the_id(tmp_path):
    rows = [(item_id, START_S + 3600 * index, 1, 2, 3) for item_id in (7, 8) for index in range(3)]
    points = read_points(write_csv(tmp_path / "a.csv", "itemid,clock,value_min,value_avg,value_max", rows)).points
    assert points[::3] == [
        (f'a{{itemid="{item_id}"}}', START_S * 1000, {"value_min": 1, "value_avg": 2, "value_max": 3})
        for item_id in (7, 8)
    ]


@pytest.mark.parametrize(
    "get_id", [lambda index: index, lambda index: 7, lambda index: index // 50], ids=["row", "constant", "batch"]
)
def test_id_that_does_not_interleave_is_neither_label_nor_value(get_id, tmp_path):
    rows = [(get_id(index), START_S + index, 3, 4) for index in range(200)]
    points = read_points(write_csv(tmp_path / "a.csv", "run_id,time,paid,humid", rows)).points
    assert [point[::2] for point in points] == [("a", {"paid": 3, "humid": 4})] * 200


def test_id_is_scored_when_named_as_value(tmp_path):
    path = write_csv(tmp_path / "a.csv", "time,last_id,x", [(START_S, 5, 1)])
    assert read_points(path, values=["last_id"]).points[0].value == 5


def test_text_and_integer_columns_that_separate_equal_times_become_labels(tmp_path):
    rows = [
        (START_S + 60 * index, region, core, "ok" if index % 9 else "slow", index % 7, 2.5)
        for index in range(50)
        for region in ("eu", "us")
        for core in (0, 1)
    ]
    path = write_csv(tmp_path / "a.csv", "time,region,core,state,jobs,load", rows)
    expected = {f'a{{core="{core}",region="{region}"}}': 50 for region in ("eu", "us") for core in (0, 1)}
    assert count_points_by_name(path) == expected
    assert read_points(path).points[0].value == {"jobs": 0, "load": 2.5}
    assert count_points_by_name(path, ignore=["region", "core"]) == {"a": 200}


def write_offset_sources(path, column_name):
    sources = {"a": 0, "b": 9}
    rows = [(START_S + 60 * index + delay, source, 1) for source, delay in sources.items() for index in range(100)]
    return write_csv(path, f"time,{column_name},value", rows)


def test_hosts_with_offset_schedules_are_separate_series(tmp_path):
    assert count_points_by_name(write_offset_sources(tmp_path / "a.csv", "host")) == {
        'a{host="a"}': 100,
        'a{host="b"}': 100,
    }


def test_unknown_column_with_offset_schedules_is_refused(tmp_path):
    path = write_offset_sources(tmp_path / "a.csv", "furnace")
    with pytest.raises(StreamrcfError, match="alternate in 'furnace'; give --by"):
        read_points(path)
    assert len(count_points_by_name(path, by=["furnace"])) == 2


def test_weekday_column_does_not_divide_a_series(tmp_path):
    days = [get_minute_time(1440 * index) for index in range(200)]
    path = write_csv(tmp_path / "a.csv", "date,weekday,sales", [(day.date(), f"{day:%a}", 1) for day in days])
    assert count_points_by_name(path) == {"a": 200}


def test_event_attributes_do_not_divide_a_series(tmp_path):
    rng = random.Random(0)
    rows = [(START_S + index // 10, rng.choice(["GET", "PUT"]), rng.randrange(200), 1) for index in range(2000)]
    assert count_points_by_name(write_csv(tmp_path / "a.csv", "time,method,latency,size", rows)) == {"a": 2000}


def test_id_that_gives_many_short_series_is_refused(tmp_path):
    path = write_csv(
        tmp_path / "a.csv", "time,user_id,value", [(START_S + index, index % 50, 1) for index in range(500)]
    )
    with pytest.raises(StreamrcfError, match="'user_id' would divide 500 rows into 50 short series; give --by"):
        read_points(path)
    assert len(count_points_by_name(path, by=["user_id"])) == 50


@pytest.mark.parametrize(
    ("fields", "names"),
    [(["idle", "user"], ["idle", "user"]), (["idle", "idle"], ['idle{table="0"}', 'idle{table="1"}'])],
)
def test_influx_export_has_one_series_per_field_and_table(fields, names, tmp_path):
    rows = [
        ("", "_result", table, get_minute_time(index).isoformat(), table + 0.5, field)
        for table, field in enumerate(fields)
        for index in range(3)
    ]
    points = read_points(write_csv(tmp_path / "a.csv", ",result,table,_time,_value,_field", rows)).points
    assert [point[::2] for point in points] == [(names[0], 0.5)] * 3 + [(names[1], 1.5)] * 3


INFLUX_ANNOTATED_CSV = """\
#group,false,false,true,true,false,false,true,true,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string
#default,_result,,,,,,,,
,result,table,_start,_stop,_time,_value,_field,_measurement,host
,,0,2024-03-01T00:00:00Z,2024-04-01T00:00:00Z,2024-03-11T00:00:00Z,1.5,used,mem,a

#group,false,false,true,true,false,false,true,true,true,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,long,string,string,string,string
#default,_result,,,,,,,,,
,result,table,_start,_stop,_time,_value,_field,_measurement,cpu,host
,,1,2024-03-01T00:00:00Z,2024-04-01T00:00:00Z,2024-03-11T00:00:00Z,2,idle,cpu,0,b
,,1,2024-03-01T00:00:00Z,2024-04-01T00:00:00Z,2024-03-11T00:01:00Z,x,idle,cpu,0,b
"""


def test_influx_tables_with_different_tags_have_the_names_of_line_protocol(tmp_path):
    assert read_points(write_file(tmp_path / "a.csv", INFLUX_ANNOTATED_CSV)) == (
        [('cpu.idle{cpu="0",host="b"}', START_S * 1000, 2), ('mem.used{host="a"}', START_S * 1000, 1.5)],
        [(12, "value_not_number")],
    )


def test_influx_export_that_ends_in_an_error_is_refused(tmp_path):
    path = write_file(tmp_path / "a.csv", INFLUX_ANNOTATED_CSV + "\n,error,reference\n,query timed out,\n")
    with pytest.raises(StreamrcfError, match="line 14 reports that the InfluxDB query failed"):
        read_points(path)


def test_pivoted_influx_export_is_multivariate(tmp_path):
    content = ",result,table,_time,_measurement,host,idle,user\n,,0,2024-03-11T00:00:00Z,cpu,a,1,2\n"
    assert read_points(write_file(tmp_path / "a.csv", content)).points == [
        ('cpu{host="a"}', START_S * 1000, {"idle": 1, "user": 2})
    ]
