import pickle
import random

import numpy as np
import polars as pl
import pytest
import sklearn
import torch
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks

from rvnn import CovarianceRepair, RobustPCA, RVNNClassifier, RVNNRegressor

pytestmark = pytest.mark.usefixtures("quick")

TRANSFORMERS = [CovarianceRepair(), RobustPCA()]
ESTIMATORS = [RVNNClassifier(), RVNNRegressor(), *TRANSFORMERS]


@checks.parametrize_with_checks(
    ESTIMATORS,
    expected_failed_checks=lambda _: {"check_sample_weight_equivalence_on_dense_data": "Training is stochastic."},
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_column_names(estimator):
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_set_output(estimator, check):
    check(type(estimator).__name__, estimator)


def test_search_in_a_pipeline_and_pickle(factors):
    X, y = factors(120, 6)
    pipeline = make_pipeline(StandardScaler(), RVNNRegressor(max_epochs=20, random_state=0))
    search = GridSearchCV(pipeline, {"rvnnregressor__order": [1, 2]}, cv=2).fit(X, y)
    assert search.best_score_ > 0.8
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))


def test_groups_arrive_by_metadata_routing(factors):
    X, y = factors(60, 4)
    with sklearn.config_context(enable_metadata_routing=True), pytest.warns(UserWarning, match="too few groups"):
        model = RVNNRegressor(max_epochs=1).set_fit_request(groups=True)
        cross_val_score(model, X, y, cv=GroupKFold(2), params={"groups": np.arange(60) % 2})


def test_one_seed_gives_one_result_and_no_global_state_moves(factors):
    def states():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))  # noqa: NPY002

    (X, y), before = factors(60, 5), states()
    first, second, other, _ = (RVNNRegressor(random_state=seed).fit(X, y).predict(X) for seed in (1, 1, 2, None))
    assert (first == second).all() and (first != other).any()
    assert states() == before


def test_polars_and_pandas_agree_on_categories(sheet):
    frame = sheet.drop(columns="label").assign(site=["a", "b", "c", None] * 20)
    ours = [RVNNClassifier(random_state=0).fit(X, sheet.label).predict_proba(X) for X in (frame, pl.from_pandas(frame))]
    np.testing.assert_array_equal(*ours)


def test_several_targets(factors):
    X, y = factors(200, 8)
    Y = np.c_[y, 1000 + 50 * X[:, 0]]
    model = RVNNRegressor(random_state=0).fit(X[:150], Y[:150])
    assert model.score(X[150:], Y[150:]) > 0.85
    assert model.predict_interval(X).shape == (200, 2, 2)


@pytest.mark.parametrize(
    "parameters",
    [{"hidden": []}, {"order": -1}, {"gamma_sparse": "big"}, {"readout": "max"}, {"device": "tpu"}, {"covariance": 3}],
    ids=str,
)
def test_a_bad_parameter_is_named(factors, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        RVNNRegressor(**parameters).fit(*factors(20, 3))


def test_a_missing_target_is_refused(factors):
    with pytest.raises(ValueError, match="1 targets are missing"):
        RVNNClassifier().fit(factors(4, 3)[0], ["a", "b", None, "a"])
