"""StreamingForest as an anomaly detector of river."""

import pickle

import numpy as np
import pytest
from river import anomaly, preprocessing

from streamrcf import StreamingForest

NAMES = ["memory", "cpu", "disk"]
POINTS = np.random.default_rng(0).normal(100, 1, (400, 3))
ROWS = [dict(zip(NAMES, point, strict=True)) for point in POINTS.tolist()]
OUTLIER = {"memory": 100.0, "cpu": 130.0, "disk": 100.0}


def create_forest():
    return StreamingForest(dimensions=3, trees=20, samples=64, window=256)


def score_then_learn(model, rows):
    scores = []
    for row in rows:
        scores.append(model.score_one(row))
        model.learn_one(row)
    return scores


def test_score_one_and_learn_one_equal_update():
    scores = score_then_learn(create_forest(), ROWS)
    assert scores == create_forest().update(POINTS).tolist()
    assert {type(score) for score in scores} == {float}


def test_features_are_matched_by_name_after_pickling():
    forest = create_forest()
    forest.learn_one(ROWS[0])
    reversed_rows = [dict(reversed(row.items())) for row in ROWS[1:]]
    scores = score_then_learn(pickle.loads(pickle.dumps(forest)), reversed_rows)
    assert scores == create_forest().update(POINTS)[1:].tolist()


@pytest.mark.parametrize(
    "create_filter",
    [lambda model: anomaly.QuantileFilter(model, q=0.99), lambda model: anomaly.ThresholdFilter(model, threshold=3)],
)
def test_filter_flags_outlier_and_does_not_learn_it(create_filter):
    forest = create_forest()
    model = create_filter(forest)
    score_then_learn(model, ROWS)
    learned_count = forest.learned
    assert learned_count > 0.8 * len(ROWS)
    assert model.classify(model.score_one(OUTLIER))
    assert not model.classify(model.score_one(dict.fromkeys(NAMES, 100.0)))
    model.learn_one(OUTLIER)
    assert forest.learned == learned_count


def test_cloned_pipeline_ranks_outlier_first():
    pipeline = (preprocessing.StandardScaler() | anomaly.QuantileFilter(create_forest(), q=0.99)).clone()
    scores = score_then_learn(pipeline, ROWS)
    assert pipeline.score_one(OUTLIER) > max(scores[100:])
    assert "StreamingForest" in repr(pipeline)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"memory": 1, "cpu": 2}, r"has the features \['memory', 'cpu'\], but the forest has learned"),
        ({"memory": 1, "cpu": 2, "swap": 3}, "'swap'"),
        ({"memory": 1, "cpu": float("nan"), "disk": 3}, "column 1 is nan"),
        ({"memory": 1, "cpu": "high", "disk": 3}, "real numbers"),
        ([1, 2, 3], "must be a dict"),
    ],
)
def test_invalid_row_is_rejected(row, message):
    forest = create_forest()
    forest.learn_one(ROWS[0])
    for method in (forest.score_one, forest.learn_one):
        with pytest.raises(ValueError, match=message):
            method(row)
    assert forest.learned == 1


def test_rejected_first_row_does_not_assign_feature_names():
    forest = create_forest()
    with pytest.raises(ValueError, match="2 features, but dimensions is 3"):
        forest.learn_one({"a": 1, "b": 2})
    forest.learn_one(ROWS[0])
    assert forest.learned == 1
