"""The proximal steps come to rest where a small convex problem has its optimum."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso

from rvnn.nn import L1Norm, SymmetricNuclearNorm
from rvnn.nn.proximal import ProximalAdam


def minimise(loss, penalty, size):
    matrix = torch.nn.Parameter(torch.zeros(size, size, dtype=torch.float64))
    optimizer = ProximalAdam(matrix, penalty)
    for step in range(1600):
        loss(matrix).backward()
        optimizer.step(2 / (100 + step))
    return matrix.detach().numpy()


def test_an_l1_penalty_gives_the_lasso():
    x, y = np.random.default_rng(0).normal(size=(2, 30, 4))
    found = minimise(lambda w: (torch.tensor(x) @ w - torch.tensor(y)).square().sum() / 60, L1Norm(0.1), 4)
    oracle = Lasso(0.1, fit_intercept=False, tol=1e-12).fit(x, y).coef_.T
    assert 0 < (oracle == 0).sum() < 16 and ((found == 0) == (oracle == 0)).all()
    np.testing.assert_allclose(found, oracle, atol=1e-5)


@pytest.mark.parametrize(("period", "tolerance"), [(1, 1e-3), (SymmetricNuclearNorm.period, 0.03)])
def test_a_nuclear_penalty_shrinks_the_eigenvalues_of_the_target(period, tolerance, monkeypatch):
    """Proximal steps that are saved up leave an error in proportion to the last step size."""
    monkeypatch.setattr(SymmetricNuclearNorm, "period", period)
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4))).Q
    target = torch.tensor(axes * [-2, -0.2, 0.3, 1.5] @ axes.T)
    found = minimise(lambda w: (w - target).square().sum() / 2, SymmetricNuclearNorm(0.5), 4)
    assert np.linalg.matrix_rank(found, 1e-9) == 2
    assert found == pytest.approx(axes * [-1.5, 0, 0, 1] @ axes.T, abs=tolerance)
