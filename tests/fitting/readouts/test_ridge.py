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


def test_nested_readouts_learn_nothing_from_the_targets_of_the_outer_fold():
    rng = np.random.default_rng(0)
    X, y, test = rng.normal(size=(60, 20)), rng.integers(2, size=60), np.arange(60) % 3 == np.arange(3)[:, None]

    def weights(y, splits):
        data = TrainingSet(X, np.arange(60), torch.tensor(y), torch.ones(60).double(), splits, None, 2)
        return fit_ridge(0, torch.tensor(X), data)[0].weights

    outer, flipped = Splits(~test, test), np.where(test[0], 1 - y, y)
    torch.testing.assert_close(weights(y, outer.without(0)), weights(flipped, outer.without(0)))
    assert not torch.allclose(weights(y, outer)[1:], weights(flipped, outer)[1:], atol=1e-3)
