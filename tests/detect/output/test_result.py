"""The data frame of a result, and the report of rejected input."""

import numpy as np
import pandas as pd
import pytest

from streamrcf import Detector
from tests.support.detector_streams import make_noise, make_times

INDEX = pd.date_range("2026-03-02", periods=400, freq="min", tz="Europe/Berlin")


@pytest.fixture
def values():
    series = pd.Series(make_noise(400), INDEX)
    series.iloc[7] = np.nan
    series.iloc[350] = 150
    return series


@pytest.mark.parametrize("step", [1, -1], ids=["oldest_first", "newest_first"])
def test_frame_is_aligned_with_input(values, step):
    values = values[::step]
    frame = Detector().update(values).to_pandas()
    assert frame.index.equals(values.index)
    np.testing.assert_array_equal(frame["value"], values)
    assert values[frame["anomalous"]].tolist() == [150]
    assert frame["rejected"].dropna().to_dict() == {INDEX[7]: "value_not_finite"}


def test_rejection_of_newest_first_input_has_input_row(values):
    assert [rejection.row for rejection in Detector().update(values[::-1]).rejected] == [392]


def test_frame_of_interleaved_series_is_aligned_with_input():
    values = [1.0, {"x": 2.0}, "text", {"x": 4.0}, 5.0]
    frame = Detector().update(values, make_times(5), list("abaab")).to_pandas()
    np.testing.assert_array_equal(frame["value"], [1, 2, np.nan, 4, 5])
    assert frame["series"].fillna("").tolist() == ["a", "b", "", "a", "b"]
    assert frame["column"].fillna("").tolist() == ["", "x", "", "x", "value"]


def test_frame_of_empty_input_is_empty():
    assert Detector().update([], []).to_pandas().empty


def test_aggregated_result_has_no_aligned_frame(values):
    result = Detector(aggregate="mean", interval=600).update(values)
    with pytest.raises(ValueError, match=r"result\.scores\.to_pandas"):
        result.to_pandas()
    assert result.scores.to_pandas()["timestamp"].tolist() == INDEX[:390:10].tolist()


@pytest.mark.parametrize(
    ("values", "timestamps", "message"),
    [
        (["a", "b"], [1, 2], "2 value_not_number.*'a' is not a number"),
        ({"host": ["a", "b"], "load": [1, 2]}, [1, 2], "column 'host'"),
        ([1, 2], ["03/02/2026", "03/03/2026"], "2 invalid_time.*03/02/2026"),
        ([1, 2], pd.to_timedelta([1, 2], "s"), "2 invalid_time"),
        ([1, 2], [1e22, 2e22], "2 time_out_of_range"),
        (np.full(10, np.nan), range(10), "10 value_not_finite"),
    ],
)
def test_entirely_rejected_input_raises(values, timestamps, message):
    with pytest.raises(ValueError, match=message):
        Detector().update(values, timestamps)


def test_events_with_wrong_key_raise():
    with pytest.raises(ValueError, match="missing_time"):
        Detector().process([{"time": 1, "value": 1}, {"time": 2, "value": 1}])


def test_repeated_call_raises(values):
    detector = Detector()
    detector.update(values)
    with pytest.raises(ValueError, match="late"):
        detector.update(values[:100])


@pytest.mark.parametrize(("values", "timestamps"), [(np.nan, 1), ("text", 1), ([np.nan, None], [1, 2])])
def test_few_rejected_points_of_stream_warn_at_caller(values, timestamps):
    with pytest.warns(RuntimeWarning, match="result.rejected") as warnings:
        assert Detector().update(values, timestamps).rejected
    assert warnings[0].filename == __file__


def test_shuffled_input_warns(values):
    with pytest.warns(RuntimeWarning, match="late"):
        Detector().update(values.sample(frac=1, random_state=0))
