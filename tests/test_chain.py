"""Training and prediction go through the same stages, and held-out rows stay held out."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from test_model_file import MODELS

from rvnn import RVNNClassifier, RVNNRegressor, load
from rvnn.data.observations import Observations
from rvnn.devices import as_tensors
from rvnn.estimators.training import fit_model
from rvnn.fitting.repair import recordings as repair
from rvnn.fitting.repair import table
from rvnn.model.linalg.gaussian import FactorGaussian

pytestmark = pytest.mark.usefixtures("quick")


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_torch_gives_what_numpy_does(path):
    model, X = load(path.with_suffix(".rvnn")).model_, Observations(np.load(path)["X"])
    on_torch = replace(model, predictor=as_tensors(model.predictor, "cpu"))
    np.testing.assert_allclose(on_torch.answer(X).outputs, model.answer(X).outputs, atol=1e-7)


def test_a_channels_offset_changes_nothing(rhythms):
    X, y = rhythms()
    plain, offset = (RVNNClassifier(max_epochs=5, random_state=0).fit(X + k, y).predict_proba(X + k) for k in (0, 1e8))
    np.testing.assert_allclose(offset, plain, atol=0.01)


@pytest.mark.parametrize("recordings", [False, True])
def test_repairs_inner_folds_keep_groups_whole(factors, rhythms, monkeypatch, recordings):
    X, y = rhythms() if recordings else factors(60, 4)
    groups, folds, estimate = np.arange(60) % 10, [], repair.robust_covariance
    monkeypatch.setattr(
        repair if recordings else table,
        "robust_covariance",
        lambda *a, **k: (folds.append(a[2].tester), estimate(*a, **k))[1],
    )
    RVNNRegressor(max_epochs=1).fit(X, y, groups=groups)
    by_row = groups.repeat(len(folds[0]) // 60)
    assert pd.Series(folds[0]).groupby(by_row).nunique().max() == 1 and len(set(folds[0])) == 5


def test_shared_corrections_never_see_the_targets_that_judge_them(factors):
    X, y = factors(100, 6)
    estimator = RVNNRegressor(gamma_sparse=0, gamma_low_rank=0, max_epochs=5, random_state=0)
    first = fit_model(estimator, X, y)
    judged = np.flatnonzero(first.tester >= 0)
    y = y.copy()
    y[judged] = y[judged[::-1]]
    before, after = (fit.model.network.graph.sparse for fit in (first, fit_model(estimator, X, y)))
    assert len(judged) == 20 and before.any()
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_conditioning_leaves_nothing_behind_on_a_wide_gaussian():
    gaussian = FactorGaussian(np.zeros(400), np.random.default_rng(0).normal(size=(400, 30)), np.ones(400))
    size = len(pickle.dumps(gaussian))
    gaussian.condition(np.ones((3, 400)), np.eye(3, 400, dtype=bool))
    assert len(pickle.dumps(gaussian)) == size
