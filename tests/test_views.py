"""The views of a table, the learned metric, and what `fit` warns of."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import recall_score

from rvnn import RVNNClassifier, RVNNRegressor
from rvnn.fitting.readouts.metric import START, Metric, surrogate_loss
from rvnn.fitting.targets.outliers import outlying_targets
from rvnn.model.readouts.kernel import matern


@pytest.fixture
def metric():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(4, 4))
    parts = root @ root.T, START + rng.normal(size=(1, 5)) / 3, rng.normal(size=(1, 4)), rng.normal(size=(1, 4, 2))
    return Metric(*(torch.tensor(each, requires_grad=True) for each in parts))


def test_the_kernel_is_materns():
    a, b = np.random.default_rng(0).normal(size=(2, 6, 3))
    np.testing.assert_allclose(matern(a, b), Matern(3**0.5, nu=1.5)(a, b))


def test_the_filter_is_the_response_of_the_corrected_covariance(metric):
    base, sparse, low_rank = metric.graph().parts()
    alpha = metric.settings[0, 0].exp() + 1e-4
    product = metric.filter()[0] @ metric.filter()[0].T @ (base + sparse + low_rank + alpha * torch.eye(4))
    torch.testing.assert_close(product, product[0, 0] * torch.eye(4).double())
    assert torch.linalg.matrix_rank(low_rank) == 2 and (sparse == sparse.diag().diag()).all()


def test_the_surrogate_has_the_gradient_of_the_marginal_likelihood(metric):
    x, y = torch.tensor(np.random.default_rng(1).normal(size=(1, 9, 7))).split([4, 3], 2)
    filtered, (kernel, line, noise) = (x @ metric.filter())[0], (each[0] for each in metric.variances())
    r = ((filtered[:, None] - filtered).square().sum(2) + 1e-30).sqrt()
    gram = kernel * (1 + r) * (-r).exp() + line * filtered @ filtered.T + noise * torch.eye(9)
    exact = -torch.distributions.MultivariateNormal(torch.zeros(9).double(), gram).log_prob(y[0].T).mean()
    learned = metric.settings, metric.muting, metric.directions
    torch.testing.assert_close(*(torch.autograd.grad(each, learned) for each in (surrogate_loss(metric, x, y), exact)))


def test_the_corrections_find_a_sharp_function_of_a_few_columns():
    X = np.random.default_rng(0).normal(size=(900, 12))
    y = np.sin(2.5 * X[:, 0]) * X[:, 1]
    model, plain = (RVNNRegressor(correction=each, random_state=0).fit(X[:500], y[:500]) for each in (True, False))
    assert model.score(X[500:], y[500:]) > 0.85 > plain.score(X[500:], y[500:]) + 0.2
    assert set(model.sparse_correction_.diagonal().argsort()[:2]) == {0, 1} and model.gamma_sparse_ < np.inf
    assert not plain.sparse_correction_.any() and not plain.low_rank_correction_.any()


def test_no_centre_is_a_training_row():
    X = np.random.default_rng(0).normal(size=(20, 3)).repeat(4, 0)
    predictor = RVNNRegressor(max_epochs=1, random_state=0).fit(X, X[:, 0], groups=np.arange(80) // 4).model_.predictor
    kernel = predictor.readouts[-2]
    filtered = (predictor.repair.scaling.transform(X) - kernel.origin) @ kernel.filter[0]
    assert np.abs(filtered[:, None] - kernel.centres[0]).max(2).min() > 1e-4


@pytest.mark.parametrize("columns", [[2], [2, 5]], ids=str)
def test_a_rare_class_that_looks_like_an_outlier_is_found(factors, columns):
    X, rare = factors(2400, 10)[0], np.random.default_rng(1).random(2400) < 0.05
    X[np.ix_(rare, columns)] += 5.5 * X.std(0)[columns]
    model = RVNNClassifier(random_state=0).fit(X[:800], rare[:800])
    assert recall_score(rare[800:], model.predict(X[800:])) >= 0.95 and model.score(X[800:], rare[800:]) > 0.99


def test_being_missing_can_be_the_signal(factors):
    X, y = factors(600, 6)[0], np.random.default_rng(1).random(600) < 0.3
    X[y, 2] = np.nan
    assert RVNNClassifier(max_epochs=1, random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.97


def test_wild_targets_are_named_and_cost_little(factors):
    X, y = factors(800, 10)
    wild = y[:400].copy()
    wild[[17, 250]] = 1000, -25
    with pytest.warns(UserWarning, match="rows 17, 250"):
        model = RVNNRegressor(random_state=0).fit(X[:400], wild)
    clean = RVNNRegressor(random_state=0).fit(X[:400], y[:400])
    assert model.suspect_rows_ == [17, 250] and model.score(X[400:], y[400:]) > clean.score(X[400:], y[400:]) - 0.02


def test_a_truly_skewed_target_has_no_suspects_and_no_bias(factors):
    rng = np.random.default_rng(0)
    X, y = factors(3000, 6)
    skewed = np.exp(0.6 * y + 0.5 * rng.normal(size=3000))
    for target in skewed, rng.gamma(0.5, size=3000), rng.poisson(0.2, 3000) * skewed:
        assert sum(len(outlying_targets(X[part], target[part, None])) for part in np.split(np.arange(3000), 10)) <= 1
    assert RVNNRegressor(random_state=0).fit(X[:800], skewed[:800]).predict(X[800:]).mean() == pytest.approx(
        skewed[800:].mean(), rel=0.08
    )


def test_replicates_are_warned_of_and_their_column_is_named(rvnn, factors):
    (X, y), rng = factors(30, 8, noise=1), np.random.default_rng(0)
    frame = pd.DataFrame(X.repeat(6, 0) + 0.2 * rng.normal(size=(180, 8))).add_prefix("x")
    frame.assign(y=y.repeat(6), who=[f"m{k // 6}_{k % 6}" for k in range(180)]).to_csv("data.csv", index=False)
    notices = rvnn("fit", "data.csv", "--target", "y", "-o", "model").err
    assert "near duplicates" in notices and "The start of 'who' looks like the group" in notices
    with warnings.catch_warnings(action="error"):
        RVNNRegressor(max_epochs=1).fit(frame, y.repeat(6), groups=np.arange(180) // 6)
        RVNNRegressor(max_epochs=1).fit(*factors(180, 8))
