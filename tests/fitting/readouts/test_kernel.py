"""The kernel readout and its learned metric."""

import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

from rvnn import RVNNRegressor
from rvnn.fitting.plan import USUAL_DESCENT
from rvnn.fitting.readouts import product_metric
from rvnn.fitting.readouts.kernel import penalty, solve, weighted_rows
from rvnn.fitting.readouts.kernel_update import renew_centres
from rvnn.fitting.readouts.metric import START, Metric, surrogate_loss
from rvnn.model.linalg.kernels import exponential_product, matern
from rvnn.model.readouts.kernel import KernelReadout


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
    model, plain = (
        RVNNRegressor(correction=each, max_epochs=5, random_state=0).fit(X[:500], y[:500]) for each in (True, False)
    )
    assert model.score(X[500:], y[500:]) > 0.85 > plain.score(X[500:], y[500:]) + 0.2
    assert set(model.sparse_correction_.diagonal().argsort()[:2]) == {0, 1} and model.gamma_sparse_ < np.inf
    assert not plain.sparse_correction_.any() and not plain.low_rank_correction_.any()


def test_no_centre_is_a_training_row():
    X = np.random.default_rng(0).normal(size=(20, 3)).repeat(4, 0)
    predictor = RVNNRegressor(max_epochs=1, random_state=0).fit(X, X[:, 0], groups=np.arange(80) // 4).model_.predictor
    kernel = predictor.readouts[-2]
    filtered = (predictor.repair.scaling.transform(X) - kernel.origin) @ kernel.filter[0]
    assert np.abs(filtered[:, None] - kernel.centres[0]).max(2).min() > 1e-4


@pytest.fixture
def readout():
    """One member with the identity for its filter, and 12 centres in 3 dimensions."""
    centres = torch.tensor(np.random.default_rng(0).normal(size=(1, 12, 3)))
    return KernelReadout(0, torch.zeros(3).double(), torch.eye(3).double()[None], centres, None, classify=False)


def test_with_its_rows_for_centres_the_readout_is_a_gaussian_process(readout):
    rng, x = np.random.default_rng(1), readout.centres[0]
    y, new, weights = rng.normal(size=(12, 2)), rng.normal(size=(5, 3)), rng.uniform(0.5, 2, 12)
    rows = weighted_rows(readout, x, torch.tensor(y), torch.tensor(weights))
    solution = solve(rows.T @ rows, penalty(readout, kernel_ridge=0.2, line_ridge=0.5))
    prior = Matern(3**0.5, nu=1.5) * (1 / 0.2) + DotProduct(0, "fixed") * (1 / 0.5) + 1e6
    oracle = GaussianProcessRegressor(prior, alpha=1 / weights, optimizer=None).fit(x.numpy(), y)
    np.testing.assert_allclose(readout.features(torch.tensor(new))[0] @ solution, oracle.predict(new), atol=1e-4)


def test_new_centres_get_the_moments_of_old_rows_that_lay_on_the_old_centres(readout):
    """There the Nyström interpolation is exact."""
    rng, old = np.random.default_rng(1), readout.centres[0]
    y, new = torch.tensor(rng.normal(size=(12, 1))), torch.tensor(rng.normal(1, 1, (30, 3)))
    root = weighted_rows(readout, old, y, torch.ones(12))
    renewed, moments = renew_centres(readout, root, new, 0.5, torch.Generator().manual_seed(0))
    rows = weighted_rows(renewed, old, y, torch.ones(12))
    assert (torch.cdist(renewed.centres[0], old).amin(1) > 1e-6).sum() == 6
    torch.testing.assert_close(moments, rows.T @ rows, atol=1e-3, rtol=0)


@pytest.mark.parametrize("library", [np.array, torch.tensor])
def test_the_product_kernel_is_one_exponential_kernel_for_each_node(library):
    a, b = np.random.default_rng(0).normal(size=(2, 5, 3))
    oracle = np.prod([Matern(1, nu=0.5)(a[:, [j]], b[:4, [j]]) for j in range(3)], 0)
    np.testing.assert_allclose(exponential_product(library(a), library(b[:4])), oracle)


def test_the_product_metric_follows_the_gradient_of_the_marginal_likelihood():
    x, y, settings, logs = (
        torch.tensor(np.random.default_rng(seed).normal(size=shape))
        for seed, shape in enumerate([(1, 9, 3), (1, 9, 1), (1, 4), (1, 3)])
    )
    learned = [settings.requires_grad_(), logs.requires_grad_()]
    metric = product_metric.ProductMetric(*learned, x[0].std(0))
    filtered, (kernel, line, noise) = x[0] @ metric.filter()[0], (each[0] for each in metric.variances())
    similarity = (-(filtered[:, None] - filtered).abs().sum(2)).exp()
    gram = kernel * similarity + line * filtered @ filtered.T + noise * torch.eye(9)
    likelihood = torch.distributions.MultivariateNormal(torch.zeros(9).double(), gram).log_prob(y[0, :, 0])
    found = torch.autograd.grad(product_metric.surrogate_loss(metric, x, y), learned)
    torch.testing.assert_close(found, torch.autograd.grad(-likelihood, learned))


def test_the_product_metric_weighs_the_nodes_of_a_step_above_the_others():
    x = torch.tensor(np.random.default_rng(0).normal(size=(200, 6)))
    y, train = ((x[:, :1] > 0) & (x[:, 1:2] > 0.3)).double(), torch.ones(1, 200, dtype=torch.bool)
    generator = torch.Generator().manual_seed(0)
    weights = product_metric.fit_product_metric(x, y, train, 0.4, USUAL_DESCENT, generator).weights()[0]
    assert weights[:2].min() > 5 * weights[2:].max()
