"""A file gives the same points as the worker's decoder does for the same events."""

import json
import random
import struct
from datetime import datetime, timedelta, timezone

import pytest

from streamrcf.config.input import InputSettings
from streamrcf.errors import StreamrcfError
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.formats.input_record import StandaloneRecord
from tests.support.tables import (
    NOW_MS,
    list_point_tuples,
    read_points,
    write_csv,
    write_events,
    write_file,
)


def decode_lines(lines, **input_settings):
    """Return the points in scoring order, and the line number and cause of each rejection."""
    decoded = TopicDecoder(InputSettings(**input_settings), "metrics").decode(
        [StandaloneRecord(line.encode()) for line in lines]
    )
    points = sorted(list_point_tuples(decoded.points), key=lambda point: point[:2])
    return points, [(rejection.record_index + 1, rejection.cause) for rejection in decoded.rejections]


def generate_time(rng):
    nanoseconds = rng.choice([rng.randrange(10**18, NOW_MS * 10**6), rng.randrange(-2 * 10**18, -(10**18))])
    zone = timezone(timedelta(minutes=rng.choice([0, 330, -480, 765])))
    local_time = datetime.fromtimestamp(nanoseconds / 1e9, zone)
    text = local_time.isoformat(rng.choice("T "), rng.choice(["minutes", "seconds", "milliseconds", "microseconds"]))
    unit = rng.choice([1, 10**3, 10**6, 10**9])
    return rng.choice(
        [
            nanoseconds // unit,
            nanoseconds / unit,
            round(nanoseconds / 1e9, 3),
            str(nanoseconds // unit),
            text,
            text[:-6],
            text[:-6] + "Z",
            text[:-3] + text[-2:],
            text[:10],
            f"{text[:16]}:00.{nanoseconds % 10**9:09}Z",
            # Around the daylight saving transitions in Berlin.
            f"2024-{rng.choice(['03-31', '10-27'])} 0{rng.randrange(5)}:30:00",
        ]
    )


def generate_value(rng):
    bits = struct.unpack("d", struct.pack("Q", rng.getrandbits(64) & ~(1 << 52)))[0]
    return rng.choice([bits, rng.gauss(0, 1), rng.getrandbits(70), f"{rng.random():.25f}", -0.0, 5e-324])


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_times_and_values_have_same_bits(zone, tmp_path):
    rng = random.Random(1)
    rows = [(generate_time(rng), rng.choice("abc"), generate_value(rng)) for _ in range(4000)]
    events = [dict(zip(("timestamp", "series", "value"), row, strict=True)) for row in rows]
    expected = decode_lines(map(json.dumps, events), time_zone=zone)
    assert len(expected[0]) == len(rows)
    for path in (
        write_events(tmp_path / "a.jsonl", events),
        write_csv(tmp_path / "a.csv", "timestamp,series,value", rows),
    ):
        points, rejections = read_points(path, input_settings={"time_zone": zone})
        assert not rejections
        assert list(map(repr, points)) == list(map(repr, expected[0]))


@pytest.mark.parametrize(
    ("input_settings", "time"),
    [({"time_unit": "ms"}, 45000), ({"time_unit": "us"}, 1999.5), ({"time_format": "%j/%Y %Hh"}, "071/2024 09h")],
)
def test_time_settings_apply_to_files(input_settings, time, tmp_path):
    expected = decode_lines([json.dumps({"series": "a", "timestamp": time, "value": 1})], **input_settings)
    assert (
        read_points(write_csv(tmp_path / "a.csv", "timestamp,value", [(time, 1)]), input_settings=input_settings)
        == expected
    )


def test_names_objects_and_rejections_match(tmp_path):
    values = [
        1,
        {"b": 1, "a": 2.5},
        {"a": None, "c/~.": "3"},
        {"a": "x"},
        {"a": None},
        {"a": float("nan")},
        None,
        "1e999",
    ]
    names = [" spaced ", "e\u0301\x1b\0", 12, 12.0, True, "it's", "skipped"]
    events = [{"series": name, "timestamp": 60, "value": value} for name in names[:-1] for value in values]
    events.append({"series": names[-1], "timestamp": 60, "value": 1})
    expected = decode_lines(map(json.dumps, events), exclude=["skip*"])
    assert read_points(write_events(tmp_path / "a.jsonl", events), input_settings={"exclude": ["skip*"]}) == expected


@pytest.mark.parametrize(
    ("input_settings", "event"),
    [
        ({}, {"metric": "cpu", "labels": {"host": "a"}, "timestamp": 60, "value": 0.1}),
        ({"metric": "m.name", "time": "at", "values": ["v"]}, {"m": {"name": "cpu"}, "at": 60, "v": 0.1}),
        ({"format": "telegraf_json"}, {"name": "cpu", "tags": {"host": "a"}, "timestamp": 60, "fields": {"idle": 0.1}}),
    ],
)
def test_json_in_other_layouts_is_decoded_as_records(input_settings, event, tmp_path):
    expected = decode_lines([json.dumps(event)], **input_settings)
    assert len(expected[0]) == 1
    assert read_points(write_events(tmp_path / "a.jsonl", [event]), input_settings=input_settings) == expected


def test_line_protocol_dump_is_decoded(tmp_path):
    lines = ["cpu,host=a idle=1.5,busy=2i 1710115200000000000", "nonsense", "cpu,host=a idle=3 1710115100000000000"]
    expected = decode_lines(lines, format="influx_line")
    path = write_file(tmp_path / "dump", "\n".join([*lines, "", "cpu idle=1 4070908800000000000"]))
    points, rejections = read_points(path, records=True, input_settings={"format": "influx_line"})
    assert (len(points), points, rejections) == (3, expected[0], [*expected[1], (5, "time_in_future")])
    with pytest.raises(StreamrcfError, match="binary"):
        read_points(path, records=True, input_settings={"format": "otlp_proto"})
