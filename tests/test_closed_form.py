import numpy as np
import torch
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from rvnn.fitting.readouts import least_squares
from rvnn.fitting.training_set import Sample


def test_with_no_ridge_a_readout_of_classes_is_linear_discriminant_analysis(monkeypatch):
    """The three classes lie on a line, where least squares would never pick the middle one."""
    monkeypatch.setattr(least_squares, "RIDGES", (0.0,))
    rng = np.random.default_rng(0)
    y, fold = rng.choice(3, 900, p=[0.5, 0.3, 0.2]), np.arange(900) // 300
    X = (rng.normal(size=(900, 4)) + 1.5 * y[:, None]) @ rng.normal(size=(4, 4))
    sample = Sample(None, None, *map(torch.tensor, (np.eye(3)[y], np.ones(900), fold)), 900, 3, classify=True)
    solutions = least_squares.solve_by_fold(torch.tensor(X), sample).numpy()
    for member, solution in enumerate(solutions):
        oracle = LinearDiscriminantAnalysis(solver="lsqr").fit(X[fold != member], y[fold != member])
        np.testing.assert_allclose(softmax(X @ solution[:-1] + solution[-1], 1), oracle.predict_proba(X), atol=5e-3)
