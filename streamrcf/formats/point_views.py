"""Points as dictionaries and as text, for the commands that show how records are decoded."""

import math
from datetime import timedelta
from typing import TypedDict

from streamrcf.formats.timestamps import EPOCH
from streamrcf.points import Points
from streamrcf.series_names import format_series_name, parse_series_name, remove_member_label


class PointView(TypedDict):
    metric: str
    labels: dict[str, str]
    time_ms: int
    # A multivariate value is a dictionary, with None for a missing column.
    value: float | dict[str, float | None]
    kind: str


def build_point_views(points: Points) -> list[PointView]:
    views = []
    values = points.values.tolist()
    rows = zip(points.index.tolist(), points.time_ms.tolist(), points.value_offsets.tolist(), strict=False)
    for series_index, time_ms, offset in rows:
        name, kind, columns = points.series[series_index]
        metric, labels = parse_series_name(remove_member_label(name))
        value = values[offset]
        if columns:
            pairs = zip(columns, values[offset : offset + len(columns)], strict=True)
            value = {column: None if math.isnan(number) else number for column, number in pairs}
        views.append(PointView(metric=metric, labels=labels, time_ms=time_ms, value=value, kind=kind.name.lower()))
    return views


def format_point_view(view: PointView) -> str:
    """Return one line with the time, kind, series name and value of `view`."""
    time = (EPOCH + timedelta(milliseconds=view["time_ms"])).replace(tzinfo=None)
    name = format_series_name(view["metric"], view["labels"])
    return f"{time.isoformat(' ', 'milliseconds')}Z  {view['kind']:7}  {name}  {view['value']}"
