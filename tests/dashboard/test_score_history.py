import tracemalloc

import msgspec
import numpy as np

from streamrcf.dashboard.score_history import MIN_POINT_COUNT, ScoreHistory, ScoreMessage
from tests.support.output_records import build_score


def add_scores(history, *scores):
    for fields in scores:
        history.add_score(msgspec.convert(fields, ScoreMessage))


def test_duplicates_are_dropped_and_equal_times_kept():
    history = ScoreHistory(2**20)
    scores = [build_score("a", time, value) for time, value in [(1, 5.0), (2, 6.0), (2, 7.0)]]
    add_scores(history, *scores, scores[0], scores[2])
    assert history.scores_by_series["a"].get_points("")[:2].tolist() == [[1, 2, 2], [5, 6, 7]]


def test_every_column_gets_its_value_and_only_the_named_one_a_forecast():
    history = ScoreHistory(2**20)
    add_scores(history, build_score("a", 1, 1.0, column="x", values={"x": 1.0, "y": 9.0}))
    np.testing.assert_array_equal(history.get_scores("a").get_points("x")[:, 0], [1, 1, 1.5, -1, 4])
    np.testing.assert_array_equal(history.get_scores("a").get_points("y")[:, 0], [1, 9, np.nan, np.nan, np.nan])


def test_column_without_a_value_gets_an_empty_point():
    history = ScoreHistory(2**20)
    add_scores(history, *(build_score("a", time, 5.0, column=column) for time, column in enumerate("xyx")))
    np.testing.assert_array_equal(history.get_scores("a").get_points("x")[1], [5, np.nan, 5])


def test_buffers_shrink_and_idle_series_are_evicted_to_meet_the_budget():
    budget = 2**20
    template = msgspec.convert(build_score("", 0, 1.0), ScoreMessage)
    history = ScoreHistory(budget)
    tracemalloc.start()
    try:
        for series_count, point_count in [(10, 2000), (100, 200), (700, 45)]:
            for name in range(series_count):
                for point in range(point_count):
                    history.add_score(
                        msgspec.structs.replace(template, id=f"{point:032}", series=f"{series_count}.{name:060}")
                    )
            assert budget / 2 < tracemalloc.get_traced_memory()[0] < budget
    finally:
        tracemalloc.stop()
    assert {name[:3] for name in history.scores_by_series} == {"700"}
    assert min(scores.get_points("").shape[1] for scores in history.scores_by_series.values()) >= MIN_POINT_COUNT
