"""The one ridge solver, and its Cholesky factor."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from rvnn.fitting.linalg import jittered_cholesky, ridge_path


def test_a_factor_is_found_for_a_matrix_that_rounding_made_indefinite():
    sound, ones = torch.tensor([[2.0, 1], [1, 2]]), torch.ones(2, 2) - 1e-6 * torch.eye(2)
    factors = jittered_cholesky(torch.stack([sound, ones]))
    assert torch.equal(factors[0], torch.linalg.cholesky(sound))
    torch.testing.assert_close(factors[1] @ factors[1].T, ones, atol=1e-4, rtol=0)
    with pytest.raises(torch.linalg.LinAlgError):
        jittered_cholesky(torch.tensor([[1.0, 5], [5, 1]]))


@pytest.mark.parametrize("n_inputs", [5, 40], ids=["primal", "dual"])
def test_the_ridge_path_is_scikit_learns(n_inputs):
    rng = np.random.default_rng(0)
    x, y, ridges = rng.normal(size=(20, n_inputs)), rng.normal(size=(20, 3)), [1e-3, 0.1]
    for ridge, weights in zip(ridges, ridge_path(torch.tensor(x), torch.tensor(y), ridges), strict=True):
        np.testing.assert_allclose(weights.T, Ridge(ridge * np.square(x).sum(), fit_intercept=False).fit(x, y).coef_)
