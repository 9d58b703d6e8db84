"""The forests and estimators that 92a0fc4 pickled give the same results."""

import pickle

import pytest
from numpy.testing import assert_allclose

from tests.compatibility.fixtures import load_fixture

# The last bits of numpy's logarithms and powers depend on the CPU.
RELATIVE_TOLERANCE = 1e-12

each_estimator = pytest.mark.parametrize("class_name", ["RandomCutForest", "IsolationForest"])


def test_streaming_forest_continues():
    rows = load_fixture("forests")["rows"]
    expected = load_fixture("forests")["StreamingForest"]
    forest = pickle.loads(expected["pickle"])
    assert forest.learned == expected["learned"]
    assert_allclose(forest.attribution(rows), expected["attribution"], RELATIVE_TOLERANCE)
    assert_allclose(forest.update(rows), expected["update"], RELATIVE_TOLERANCE)


@each_estimator
def test_estimator_keeps_its_parameters(class_name):
    expected = load_fixture("forests")[class_name]
    estimator = pickle.loads(expected["pickle"])
    assert estimator.get_params().items() >= expected["parameters"].items()
    assert estimator.offset_ == pytest.approx(expected["offset"], RELATIVE_TOLERANCE)


@each_estimator
def test_estimator_gives_same_scores(class_name):
    rows = load_fixture("forests")["rows"]
    expected = load_fixture("forests")[class_name]
    estimator = pickle.loads(expected["pickle"])
    assert_allclose(estimator.score_samples(rows), expected["score_samples"], RELATIVE_TOLERANCE)
    assert_allclose(estimator.attribution(rows), expected["attribution"], RELATIVE_TOLERANCE)
    assert estimator.predict(rows).tolist() == expected["predict"]


@each_estimator
def test_estimator_continues_with_partial_fit(class_name):
    rows = load_fixture("forests")["rows"]
    expected = load_fixture("forests")[class_name]
    scores = pickle.loads(expected["pickle"]).partial_fit(rows).score_samples(rows)
    assert_allclose(scores, expected["score_samples_after_partial_fit"], RELATIVE_TOLERANCE)
