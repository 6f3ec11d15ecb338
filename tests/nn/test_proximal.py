"""The proximal steps come to rest where a small convex problem has its optimum."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso

from rvnn.nn import CorrectedCovariance, L1Norm, ProximalAdam, SymmetricNuclearNorm


def minimise(loss, *optimizers, steps=2000):
    for rate in np.linspace(0.03, 0, steps):
        loss().backward()
        for optimizer in optimizers:
            optimizer.step(rate)
    for optimizer in optimizers:
        optimizer.settle()


def zeros(size):
    return torch.nn.Parameter(torch.zeros(size, size, dtype=torch.float64))


def test_an_l1_penalty_gives_the_lasso():
    (x, y), w = np.random.default_rng(0).normal(size=(2, 30, 4)), zeros(4)
    minimise(lambda: (torch.tensor(x) @ w - torch.tensor(y)).square().sum() / 60, ProximalAdam(w, L1Norm(0.1)))
    found, oracle = w.detach().numpy(), Lasso(0.1, fit_intercept=False, tol=1e-12).fit(x, y).coef_.T
    assert 0 < (oracle == 0).sum() < 16 and ((found == 0) == (oracle == 0)).all()
    np.testing.assert_allclose(found, oracle, atol=1e-4)


@pytest.mark.parametrize(("period", "tolerance"), [(1, 1e-4), (7, 0.03)])
def test_a_nuclear_penalty_shrinks_the_eigenvalues_of_the_target(period, tolerance):
    axes, w = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4))).Q, zeros(4)
    target = torch.tensor(axes * [-2, -0.2, 0.3, 1.5] @ axes.T)
    minimise(lambda: (w - target).square().sum() / 2, ProximalAdam(w, SymmetricNuclearNorm(0.5), period))
    assert np.linalg.matrix_rank(w.detach(), 1e-9) == 2
    assert w.detach().numpy() == pytest.approx(axes * [-1.5, 0, 0, 1] @ axes.T, abs=tolerance)


def test_both_corrections_meet_the_optimality_conditions():
    """At the optimum, minus the loss's gradient is a subgradient of each penalty, and no other point has that."""
    rng, gamma_sparse, gamma_low_rank, tolerance = np.random.default_rng(0), 0.1, 0.25, 1e-3
    x, axis, spikes = rng.normal(size=(6, 40)), rng.normal(size=6) / 2, np.diag([0, 2.0, 0, 0, -1.5, 0])
    y = (np.eye(6) + spikes + np.outer(axis, axis) + 0.5) @ x + 0.1 * rng.normal(size=x.shape)
    covariance = CorrectedCovariance(torch.eye(6).double())
    minimise(
        lambda: (covariance() @ torch.tensor(x) - torch.tensor(y)).square().sum() / 80,
        ProximalAdam(covariance.sparse, L1Norm(gamma_sparse)),
        ProximalAdam(covariance.low_rank, SymmetricNuclearNorm(gamma_low_rank)),
    )
    base, sparse, low_rank = (each.detach().numpy() for each in covariance.parts())
    pull = (y - (base + sparse + low_rank) @ x) @ x.T / 40
    pull = (pull + pull.T) / 2

    assert 0 < np.count_nonzero(sparse) < 18
    np.testing.assert_allclose(pull[sparse != 0], gamma_sparse * np.sign(sparse[sparse != 0]), atol=tolerance)
    assert np.abs(pull[sparse == 0]).max() < gamma_sparse + tolerance

    values, axes = np.linalg.eigh(low_rank)
    used = np.abs(values) > 1e-9
    assert 0 < used.sum() < 4
    np.testing.assert_allclose(
        pull @ axes[:, used], gamma_low_rank * axes[:, used] * np.sign(values[used]), atol=tolerance
    )
    assert np.linalg.norm(pull @ axes[:, ~used], 2) < gamma_low_rank + tolerance
