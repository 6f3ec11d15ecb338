import numpy as np
import torch
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from rvnn.fitting.readouts.ridge import discriminant, fit_ridge
from rvnn.fitting.splits import Splits
from rvnn.fitting.training_set import TrainingSet
from rvnn.model.features import View


def test_with_no_ridge_a_readout_of_classes_is_linear_discriminant_analysis():
    """The three classes lie on a line, where least squares would never pick the middle one."""
    rng = np.random.default_rng(0)
    y, train = rng.choice(3, 900, p=[0.5, 0.3, 0.2]), np.arange(900) // 300 != np.arange(3)[:, None]
    X = (rng.normal(size=(900, 4)) + 1.5 * y[:, None]) @ rng.normal(size=(4, 4))
    x, data = (
        torch.tensor(X),
        TrainingSet(X, np.arange(900), torch.tensor(y), torch.ones(900).double(), Splits(train, ~train), None, 3),
    )
    readout = discriminant(fit_ridge(0, x, data, [0.0])[0], x, data)
    for rows, outputs in zip(train, readout.outputs(View(x[:, :, None], 0 * x)), strict=True):
        oracle = LinearDiscriminantAnalysis(solver="lsqr").fit(X[rows], y[rows])
        np.testing.assert_allclose(softmax(outputs.numpy(), 1), oracle.predict_proba(X), atol=5e-3)
