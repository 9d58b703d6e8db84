import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn import datasets, ensemble
from sklearn.metrics import roc_auc_score

from streamrcf import IsolationForest

MATRIX = np.random.default_rng(0).normal(0, 1, (600, 4)) * [1, 10, 1000, 0]
ONE_LARGE_WEIGHT = np.r_[1e4, np.ones(599)]


def assert_scores_match(forest, reference):
    assert forest.max_samples_ == reference.max_samples_
    assert np.abs(forest.score_samples(MATRIX) - reference.score_samples(MATRIX)).mean() < 0.012


def test_four_point_example_follows_formulas():
    rows = [[1], [2], [3], [9]]
    forest = IsolationForest(n_estimators=2000, random_state=0).fit(rows)
    assert forest.predict(rows).tolist() == [1, 1, 1, -1]
    assert forest.mean_depth(rows).argmax() == forest.mean_path_length(rows).argmax() == 1
    # Six of the eight units of the range isolate the 9 at depth 1; otherwise it stops at the height limit of 2.
    assert forest.mean_depth(rows)[3] == pytest.approx(1.25, abs=0.03)
    average_path_length = 2 * (np.log(3) + np.euler_gamma) - 2 * 3 / 4
    assert forest.anomaly_score(rows) == pytest.approx(2 ** (-forest.mean_path_length(rows) / average_path_length))
    assert forest.decision_function(rows) == pytest.approx(0.5 - forest.anomaly_score(rows))


def test_value_equal_to_cut_goes_left():
    low = 1.0
    high = np.nextafter(low, 2)
    forest = IsolationForest(random_state=0).fit([[low], [high], [high], [high]])
    assert forest.mean_path_length([[low]]) == 1 < forest.mean_path_length([[high]])


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_roc_auc_matches_scikit_learn(name):
    rows, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    is_novel = labels == 0

    def compute_roc_auc(forest):
        return roc_auc_score(is_novel, -forest.fit(rows[~is_novel]).score_samples(rows))

    # With fewer trees, two seeds of either forest differ by more than the tolerance.
    expected = compute_roc_auc(ensemble.IsolationForest(n_estimators=1000, random_state=0))
    assert compute_roc_auc(IsolationForest(n_estimators=5000, random_state=0)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "parameters", [{}, {"max_samples": 20}, {"max_samples": 1.0, "bootstrap": True}, {"max_features": 0.5}]
)
def test_scores_match_scikit_learn(parameters):
    forest = IsolationForest(n_estimators=3000, random_state=0, **parameters).fit(MATRIX)
    assert_scores_match(forest, ensemble.IsolationForest(n_estimators=300, random_state=0, **parameters).fit(MATRIX))


def test_parameters_match_scikit_learn():
    assert IsolationForest().get_params() == ensemble.IsolationForest().get_params()


def test_nan_follows_majority():
    rows = np.concatenate([np.zeros(50), [np.nan] * 20, [9, -9]])[:, None]
    forest = IsolationForest(random_state=0).fit(rows)
    nan_score, zero_score, outlier_score = forest.anomaly_score([[np.nan], [0], [9]])
    assert nan_score == zero_score < 0.5 < outlier_score


@pytest.mark.parametrize(
    ("weights", "parameters"),
    [
        (ONE_LARGE_WEIGHT, {}),
        (ONE_LARGE_WEIGHT / 1e6, {"max_samples": 0.2}),
        (ONE_LARGE_WEIGHT, {"bootstrap": True}),
        (np.where(MATRIX[:, 0] > 0, 50, 1), {"max_samples": 64}),
        ((MATRIX[:, 0] > -0.5) * 1.0, {}),
    ],
)
def test_weighted_scores_match_scikit_learn(weights, parameters):
    forest = IsolationForest(n_estimators=1000, random_state=0, **parameters)
    reference = ensemble.IsolationForest(n_estimators=300, random_state=0, **parameters)
    assert_scores_match(forest.fit(MATRIX, sample_weight=weights), reference.fit(MATRIX, sample_weight=weights))


@pytest.mark.parametrize("rows", [MATRIX, csr_array(MATRIX)])
def test_rows_of_zero_weight_are_not_sampled(rows):
    weights = np.zeros(len(MATRIX))
    weights[:3] = 1e308
    forest = IsolationForest(n_estimators=3000, random_state=0).fit(rows, sample_weight=weights)
    assert_scores_match(forest, IsolationForest(n_estimators=3000, random_state=0).fit(MATRIX[:3]))


@pytest.mark.parametrize("weights", [ONE_LARGE_WEIGHT, (MATRIX[:, 0] > -0.5) * 1.0])
def test_partial_fit_keeps_effect_of_weights(weights):
    forest = IsolationForest(n_estimators=1000, random_state=0).fit(MATRIX, sample_weight=weights)
    expected = forest.score_samples(MATRIX)
    assert np.abs(forest.partial_fit(MATRIX[:1] * 0).score_samples(MATRIX) - expected).mean() < 0.012


@pytest.mark.parametrize(("first_row_count", "second_row_count"), [(600, 200), (600, 20), (20, 600)])
def test_warm_start_matches_scikit_learn_for_any_batch_size(first_row_count, second_row_count):
    forest = IsolationForest(n_estimators=1500, warm_start=True, random_state=0)
    reference = ensemble.IsolationForest(n_estimators=150, warm_start=True, random_state=0)
    for estimator in (forest, reference):
        estimator.fit(MATRIX[:first_row_count])
        estimator.set_params(n_estimators=2 * estimator.n_estimators).fit(MATRIX[-second_row_count:])
    assert_scores_match(forest, reference)


@pytest.mark.parametrize(("first_row_count", "second_row_count"), [(600, 600), (600, 20), (20, 600)])
def test_warm_start_keeps_existing_trees(first_row_count, second_row_count):
    queries = MATRIX.copy()
    queries[::7, 1] = np.nan
    forest = IsolationForest(n_estimators=30, warm_start=True, random_state=0).fit(MATRIX[:first_row_count])
    depths = forest.mean_depth(queries)
    # Trees that are built from equal rows have a depth of 0.
    forest.set_params(n_estimators=60).fit(np.zeros((second_row_count, 4)))
    assert forest.mean_depth(queries) == pytest.approx(depths / 2)


def test_warm_start_without_new_trees_warns():
    forest = IsolationForest(warm_start=True).fit(MATRIX)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        forest.fit(MATRIX)


@pytest.mark.parametrize(
    ("parameters", "weights", "message"),
    [
        ({"warm_start": True, "n_estimators": 5}, None, "at least 100"),
        ({"max_features": 5}, None, "only 4 columns"),
        ({}, np.zeros(600), "zero"),
        ({}, -np.ones(600), "Negative"),
    ],
)
def test_failed_fit_leaves_forest_unchanged(parameters, weights, message):
    forest = IsolationForest(random_state=0).fit(MATRIX)
    expected = forest.decision_function(MATRIX)
    with pytest.raises(ValueError, match=message):
        forest.set_params(**parameters).fit(MATRIX * 2, sample_weight=weights)
    assert (forest.decision_function(MATRIX) == expected).all()


def test_max_samples_above_row_count_warns():
    with pytest.warns(UserWarning, match="600 rows"):
        assert IsolationForest(max_samples=1000).fit(MATRIX).max_samples_ == 600
