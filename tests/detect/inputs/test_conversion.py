"""The forms in which Python code can hand over points."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamrcf import Detector
from tests.support.detector_streams import make_noise, make_times

TIMES = make_times(50)
DATETIMES = [datetime.fromtimestamp(second, UTC) for second in TIMES]
VALUES = make_noise(50, 1)
OTHER_VALUES = make_noise(50, 2)


def encode_scores(*arguments):
    result = Detector().update(*arguments)
    assert not result.rejected
    return result.scores.encode()


@pytest.mark.parametrize(
    "times",
    [
        TIMES.tolist(),
        TIMES.astype(float),
        range(TIMES[0], TIMES[-1] + 1, 60),
        TIMES.astype("datetime64[s]"),
        DATETIMES,
        [timestamp.replace(tzinfo=None) for timestamp in DATETIMES],
        [timestamp.isoformat() for timestamp in DATETIMES],
        pd.DatetimeIndex(DATETIMES).tz_convert("Asia/Tokyo"),
        pd.Series(DATETIMES),
        pl.Series(DATETIMES).dt.convert_time_zone("Asia/Tokyo"),
        TIMES * 1000,
        TIMES * 1e3,
        TIMES * 10**6,
        (TIMES * 10**9).tolist(),
        (TIMES * 1000).astype(np.uint64),
        [str(second * 1000) for second in TIMES],
        [Decimal(int(second)) for second in TIMES],
        pd.period_range("2026-03-02", periods=50, freq="min"),
        pd.Series(pd.period_range("2026-03-02", periods=50, freq="min")),
    ],
    ids=lambda times: type(times).__name__,
)
def test_every_form_of_time_gives_same_scores(times):
    assert encode_scores(VALUES, times) == encode_scores(VALUES, TIMES)


@pytest.mark.parametrize(
    ("time", "expected_ms"),
    [
        (1772445600.0006, 1772445600000),
        (1772445600.123, 1772445600123),
        (1772445600.9999, 1772445600999),
        (1772445600123999999, 1772445600123),
        ("2026-03-02T10:00:00.000900Z", 1772445600000),
        ("1701011200123", 1701011200123),
        ("20260302", 1772409600000),
        (date(2026, 3, 2), 1772409600000),
        (date(1965, 3, 1), -152668800000),
        (datetime(9999, 1, 1), 253370764800000),
        (pd.Period("2026-03"), 1772323200000),
        (np.datetime64("2026-03-02"), 1772409600000),
        (-86400, -86400000),
    ],
    ids=str,
)
def test_time_is_converted_to_milliseconds_rounded_down(time, expected_ms):
    assert Detector().update(1.0, time).scores.time_ms.tolist() == [expected_ms]


def test_event_whose_series_is_none_has_default_name():
    assert Detector().process([{"series": None, "timestamp": 0, "value": 1}]).scores[0]["series"] == "series"


@pytest.mark.parametrize(
    "values",
    [VALUES.tolist(), list(VALUES), pd.Series(VALUES), [Decimal(value) for value in VALUES], iter(VALUES)],
    ids=type,
)
def test_every_form_of_value_gives_same_scores(values):
    assert encode_scores(values, TIMES) == encode_scores(VALUES, TIMES)


def test_every_form_of_table_gives_same_scores():
    matrix = np.column_stack([VALUES, OTHER_VALUES])
    matrix[7, 1] = np.nan
    frame = pd.DataFrame(matrix)
    rows = [[a, None if np.isnan(b) else b] for a, b in matrix]
    forms = frame, rows, [dict(enumerate(row)) for row in rows], {0: VALUES, 1: [row[1] for row in rows]}
    assert all(
        encode_scores(form, TIMES) == encode_scores(matrix, TIMES) for form in (*forms, np.asfortranarray(matrix))
    )


def test_single_points_and_events_give_scores_of_one_call():
    names = ["a", "b"] * 25
    values = [value if index % 2 else {"x": value, "y": 1} for index, value in enumerate(VALUES)]
    single = Detector()
    points = list(zip(values, TIMES, names, strict=True))
    assert [single.update(*point).scores.encode()[0] for point in points] == encode_scores(values, TIMES, names)
    events = [dict(zip(("value", "timestamp", "series"), point, strict=True)) for point in points]
    assert Detector().process(events).scores.encode() == encode_scores(values, TIMES, names)


def test_bad_event_is_rejected_and_others_are_scored():
    events = [{"value": 1}, {"value": 1, "timestamp": "soon"}, {"timestamp": 5}, {"value": 1, "timestamp": 5}]
    with pytest.warns(RuntimeWarning, match="invalid_time"):
        result = Detector().process(events)
    assert [rejected.cause for rejected in result.rejected] == ["missing_time", "invalid_time", "missing_value"]
    assert len(result.scores) == 1


def test_text_cell_rejects_only_its_row():
    result = Detector().update({"a": [1, "x", 3], "b": [1, 2, None]}, [1, 2, 3])
    assert ([rejected[:2] for rejected in result.rejected], len(result.scores)) == ([(1, "value_not_number")], 2)


def test_empty_input_gives_empty_result():
    for result in Detector().update([], []), Detector().process([]):
        assert (list(result.scores), result.alerts, result.rejected) == ([], [], [])


@pytest.mark.parametrize("arguments", [([1, 2], [1]), ([1], [1], ["a", "b"]), (np.ones((1, 1, 1)), [1])], ids=str)
def test_arguments_that_do_not_match_are_refused(arguments):
    with pytest.raises(ValueError, match="must"):
        Detector().update(*arguments)


@pytest.mark.parametrize(
    "index",
    [pd.DatetimeIndex(DATETIMES), pd.period_range("2026-03-02", periods=50, freq="min")],
    ids=["datetimes", "periods"],
)
def test_timestamps_default_to_time_index(index):
    assert encode_scores(pd.Series(VALUES, index)) == encode_scores(VALUES, TIMES)
    assert encode_scores(pd.DataFrame({"a": VALUES}, index)) == encode_scores({"a": VALUES}, TIMES)


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, dict])
def test_timestamps_default_to_time_column(create_frame):
    assert encode_scores(create_frame({"time": DATETIMES, "a": VALUES})) == encode_scores({"a": VALUES}, TIMES)


@pytest.mark.parametrize(
    "values", [VALUES, pd.Series(VALUES), pd.DataFrame({"start": DATETIMES, "end": DATETIMES, "a": VALUES})], ids=type
)
def test_missing_or_ambiguous_timestamps_are_refused(values):
    with pytest.raises(ValueError, match="timestamps must be given"):
        Detector().update(values)


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "times", [DATETIMES, TIMES, [time.isoformat() for time in DATETIMES]], ids=["datetimes", "numbers", "text"]
)
def test_time_column_is_not_scored(create_frame, times):
    frame = create_frame({"time": times, "a": VALUES, "b": OTHER_VALUES})
    expected = encode_scores({"a": VALUES, "b": OTHER_VALUES}, TIMES)
    for timestamps in frame["time"], frame["time"].to_numpy(), "time":
        assert encode_scores(frame, timestamps) == expected


def test_series_column_is_not_scored():
    frame = pd.DataFrame({"time": TIMES, "host": [1, 2] * 25, "a": VALUES})
    assert encode_scores(frame, "time", frame["host"]) == encode_scores({"a": VALUES}, TIMES, ["1", "2"] * 25)


def test_newest_first_series_is_scored_oldest_first():
    assert encode_scores(pd.Series(VALUES, DATETIMES)[::-1]) == encode_scores(VALUES, TIMES)


def test_each_newest_first_series_is_reversed_separately():
    values = np.r_[VALUES[::-1], OTHER_VALUES]
    lines = encode_scores(values, np.r_[TIMES[::-1], TIMES], ["a"] * 50 + ["b"] * 50)
    assert lines == encode_scores(VALUES, TIMES, "a") + encode_scores(OTHER_VALUES, TIMES, "b")
