"""The behavior that RandomCutForest and IsolationForest share."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from streamrcf import IsolationForest, RandomCutForest, StreamingForest
from streamrcf.errors import StreamrcfError

MATRIX = np.random.default_rng(0).normal(0, 1, (9000, 5))
for_each_forest_class = pytest.mark.parametrize("forest_class", [RandomCutForest, IsolationForest])


def create_small_forest(forest_class, **parameters):
    tree_count_name = "num_trees" if forest_class is RandomCutForest else "n_estimators"
    return forest_class(random_state=0, **{tree_count_name: 10}, **parameters)


def get_expected_failures(estimator):
    """Return the checks that scikit-learn's own IsolationForest fails too."""
    if not isinstance(estimator, IsolationForest):
        return {}
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(names, "a weight is a sampling probability, not a repeat count")


@parametrize_with_checks([RandomCutForest(), IsolationForest()], expected_failed_checks=get_expected_failures)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@for_each_forest_class
def test_column_names_are_checked(forest_class):
    check_dataframe_column_names_consistency(forest_class.__name__, forest_class())


@for_each_forest_class
@pytest.mark.parametrize("row_count", [30, 300, 9000])
def test_outlier_is_flagged_and_attributed_to_its_column(forest_class, row_count):
    matrix = MATRIX[:row_count].copy()
    matrix[7] = [1, -1, 1, -12, -1]
    forest = forest_class(random_state=0).fit(matrix)
    scores = forest.anomaly_score(matrix[:300])
    attributions = forest.attribution(matrix[:300])
    assert forest.predict(matrix[7:8]) == -1
    assert (scores[7] > scores).mean() > 0.96
    assert attributions[7].argmax() == 3
    assert (attributions >= 0).all()
    assert attributions.sum(axis=1) == pytest.approx(scores)


@for_each_forest_class
def test_partial_fits_equal_one_fit(forest_class):
    forest = create_small_forest(forest_class)
    for chunk in np.split(MATRIX, [1, 100, 2560, 2561, 7000]):
        forest.partial_fit(chunk).predict(chunk[:1])
        forest = pickle.loads(pickle.dumps(forest))
    expected = create_small_forest(forest_class).fit(MATRIX).decision_function(MATRIX)
    assert (forest.decision_function(MATRIX) == expected).all()


@for_each_forest_class
def test_threads_and_input_type_do_not_change_scores(forest_class):
    matrix = MATRIX.astype(np.float32)
    expected = create_small_forest(forest_class).fit(matrix).score_samples(matrix)
    frame = pd.DataFrame(matrix, columns=list("abcde"))
    for rows in (matrix.astype(float), np.asfortranarray(matrix), frame, frame.astype("Float64"), csr_array(matrix)):
        assert (create_small_forest(forest_class, n_jobs=2).fit(rows).score_samples(rows) == expected).all()


@for_each_forest_class
@pytest.mark.parametrize(("method", "tolerance"), [("fit", 0.001), ("partial_fit", 0.015)])
def test_contamination_sets_outlier_fraction(forest_class, method, tolerance):
    forest = getattr(create_small_forest(forest_class, contamination=0.05), method)(MATRIX)
    assert (forest.predict(MATRIX) == -1).mean() == pytest.approx(0.05, abs=tolerance)


@for_each_forest_class
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_assigned_offset_sets_threshold_and_is_pickled(forest_class, method):
    forest = getattr(create_small_forest(forest_class), method)(MATRIX)
    forest.offset_ = np.quantile(forest.score_samples(MATRIX), 0.3)
    assert (pickle.loads(pickle.dumps(forest)).predict(MATRIX) == -1).mean() == pytest.approx(0.3, abs=0.001)


@for_each_forest_class
def test_fit_replaces_assigned_offset(forest_class):
    forest = create_small_forest(forest_class).fit(MATRIX)
    expected = forest.offset_
    forest.offset_ = 5
    assert forest.fit(MATRIX).offset_ == expected


@for_each_forest_class
@pytest.mark.parametrize("row_count", [1, 2, 3, 77, 1000])
def test_equal_rows_are_not_outliers(forest_class, row_count):
    forest = forest_class(random_state=0).fit(np.ones((row_count, 2)))
    [score] = forest.anomaly_score([[1, 1]])
    assert forest.predict([[1, 1]]) == 1
    assert forest.attribution([[1, 1]])[0] == pytest.approx([score / 2] * 2)


@for_each_forest_class
@pytest.mark.parametrize("value", [np.inf, -1e308])
def test_out_of_range_values_are_rejected(forest_class, value):
    forest = create_small_forest(forest_class).fit(MATRIX[:50])
    expected = forest.score_samples(MATRIX[:50])
    invalid_row = np.full((1, 5), value)
    for method in (forest.score_samples, forest.partial_fit, create_small_forest(forest_class).fit):
        for rows in (invalid_row, csr_array(invalid_row)):
            with pytest.raises(ValueError, match=r"infinity|within"):
                method(rows)
    assert (forest.score_samples(MATRIX[:50]) == expected).all()


@for_each_forest_class
def test_unfitted_forest_raises(forest_class):
    with pytest.raises(NotFittedError):
        forest_class().attribution(MATRIX)


def test_version_1_pickles_score_and_continue():
    fixture = pickle.loads(Path(__file__).with_name("estimators_1.pickle").read_bytes())
    for forest, expected in zip(fixture["forests"], fixture["scores"], strict=True):
        assert forest.decision_function(fixture["rows"]) == pytest.approx(expected, rel=1e-12)
        assert np.isfinite(forest.partial_fit(fixture["rows"]).decision_function(fixture["rows"])).all()


@for_each_forest_class
def test_newer_pickle_version_is_rejected(forest_class):
    with pytest.raises(StreamrcfError, match="format version 2"):
        forest_class().__setstate__({"_format": 2})


def test_random_cut_forest_matches_streaming_forest():
    matrix = np.random.default_rng(0).normal(0, 1, (300, 3))
    streaming_forest = StreamingForest(3, trees=400, samples=256, window=256)
    streaming_forest.learn(matrix[:256])
    batch_forest = RandomCutForest(400, random_state=0).fit(matrix[:256])
    assert batch_forest.anomaly_score(matrix[200:]) == pytest.approx(streaming_forest.score(matrix[200:]), rel=0.08)


def test_streaming_classes_do_not_import_scikit_learn():
    code = "import sys; from streamrcf import Detector, StreamingForest; assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])
