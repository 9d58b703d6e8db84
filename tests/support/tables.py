"""Synthetic tables, and functions that write them and read them back as points."""

import json
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from streamrcf.config.files import FileSettings
from streamrcf.config.input import InputSettings
from streamrcf.files.point_store import PointStore
from streamrcf.files.workspace import open_workspace
from streamrcf.formats.point_views import build_point_views

START_TIME = datetime(2024, 3, 11, tzinfo=UTC)
START_S = int(START_TIME.timestamp())
NOW_MS = (START_S + 400 * 86400) * 1000


class PointTuple(NamedTuple):
    name: str
    time_ms: int
    # A multivariate value is a dictionary, with None for a missing column.
    value: float | dict


class ReadResult(NamedTuple):
    # In scoring order.
    points: list[PointTuple]
    # The line or row number and the cause of each rejected row.
    rejections: list[tuple[int, str]]


def list_point_tuples(points):
    views = zip(points.index, build_point_views(points), strict=True)
    return [PointTuple(points.series[index].name, view["time_ms"], view["value"]) for index, view in views]


def read_points(*paths, input_settings=None, **file_settings):
    with open_workspace() as workspace:
        store = PointStore(
            workspace, FileSettings(**file_settings), InputSettings(**input_settings or {}), "metrics", NOW_MS
        )
        for path in paths:
            store.add_file(path)
        store.sort_points()
        batches = (batch for shard in store.iter_shards() for batch in store.iter_batches(shard))
        points = [point for batch in batches for point in list_point_tuples(batch.points)]
        rejected_rows = store.rejected_rows
        rows = [row for file_index in rejected_rows.count_causes() for row in rejected_rows.iter_file_rows(file_index)]
        return ReadResult(points, [(row.position, row.cause) for row in rows])


def write_file(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_csv(path, header, rows):
    return write_file(path, "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")


def write_events(path, events):
    return write_file(path, "".join(json.dumps(event) + "\n" for event in events))


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def get_minute_time(minute_index):
    return START_TIME + timedelta(minutes=minute_index)


def generate_noise(count, seed=0, spikes=()):
    """Return `count` normal values around 100, with 30 standard deviations added at the indices `spikes`."""
    values = np.random.default_rng(seed).normal(100, 1, count).round(4)
    values[list(spikes)] += 30
    return values.tolist()
