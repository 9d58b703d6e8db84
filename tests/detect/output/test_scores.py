"""The columns, records and JSON of scores."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamrcf import Detector
from streamrcf.points import MAX_TIMESTAMP_MS, MIN_TIMESTAMP_MS, Points, Series
from streamrcf.records import compute_record_id
from streamrcf.series_names import format_series_name
from tests.support.detector_streams import make_noise, run_detector

NUMBERS = "value", "expected", "lower", "upper", "score", "severity", "anomalous", "warming_up"


def test_encoded_scores_match_columns():
    rng = np.random.default_rng(0)
    labels = {"host": 'a"\n\\é\u2028', "a b": "]},"}
    series = [Series("plain"), Series(format_series_name("cpu", labels)), Series("wide", columns=('x"\n', "y"))]
    index = rng.integers(0, 3, 3000).astype(np.int32)
    time_ms = np.sort(
        np.r_[MIN_TIMESTAMP_MS, -1, 0, MAX_TIMESTAMP_MS, rng.integers(MIN_TIMESTAMP_MS, MAX_TIMESTAMP_MS, 2996)]
    )
    count = len(index) + (index == 2).sum()
    scores = (
        Detector()
        .process(Points(series, index, time_ms, rng.normal(size=count) * 10.0 ** rng.integers(-30, 30, count)))
        .scores
    )
    for row, line in enumerate(scores.encode()):
        record = json.loads(line)
        name = series[index[row]].name
        timestamp = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=int(time_ms[row]))
        assert record.pop("timestamp") == timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        assert (record.pop("id"), record.pop("series")) == (compute_record_id(name, time_ms[row], 0, "score"), name)
        assert record.pop("warm_up_progress", 1) == pytest.approx(scores.warm_up_progress[row])
        for field in NUMBERS:
            column = getattr(scores, field)
            assert column.dtype.type(record.pop(field)) == column[row]
        extra_fields = [{}, {"metric": "cpu", "labels": labels}, {"column": series[2].columns[scores.column[row]]}]
        assert list(record.pop("values", ())) == list(series[index[row]].columns)
        assert {
            key: record[key] for key in record.keys() - {"reference", "components", "threshold", "suppressed_by"}
        } == extra_fields[index[row]]


@pytest.fixture(scope="module")
def scores():
    values = make_noise(5000)
    values[2000] = 130
    return run_detector(values).scores


def test_encode_selects_rows(scores):
    lines = scores.encode()
    assert scores.encode(np.array([7, 2])) == [lines[7], lines[2]]
    assert scores.encode(scores.anomalous)[0] == lines[2000]
    assert scores.encode(np.zeros(0, int)) == []


def test_float32_fields_have_shortest_digits(scores):
    for field in "score", "severity":
        assert [record[field] for record in scores] == [float(str(number)) for number in getattr(scores, field)]


@pytest.mark.parametrize("position", [0, -1, np.int64(4097)])
def test_position_selects_record(scores, position):
    assert scores[position] == json.loads(scores.encode()[position])


@pytest.mark.parametrize("rows", [np.s_[-3:], np.s_[10:50:7], np.s_[::-1], np.s_[5:5]], ids=str)
def test_slice_selects_scores(scores, rows):
    assert list(scores[rows]) == list(scores)[rows]
    assert np.array_equal(scores[rows].value, scores.value[rows])


def test_mask_selects_scores(scores):
    assert list(scores[scores.anomalous]) == [record for record in scores if record["anomalous"]]


@pytest.mark.parametrize(("key", "error"), [(5000, IndexError), ("score", TypeError), (None, TypeError)])
def test_invalid_selection_is_refused(scores, key, error):
    with pytest.raises(error):
        scores[key]


def test_polars_reads_scores(scores):
    assert pl.DataFrame(scores[100:]).to_dicts() == list(scores[100:])


def test_pandas_reads_scores(scores):
    assert pd.DataFrame(scores[100:]).to_dict("records") == list(scores[100:])
