import numpy as np
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from rvnn.fitting.readouts.discriminant import discriminants, fit_discriminant
from rvnn.fitting.readouts.ridge import fit_ridge
from rvnn.fitting.splits import Splits
from rvnn.fitting.training_set import TrainingSet
from rvnn.model.features import View


def three_classes(n_rows, n_noise=0):
    """They lie on a line, where least squares would never pick the middle one."""
    rng = np.random.default_rng(0)
    y, train = rng.choice(3, n_rows, p=[0.5, 0.3, 0.2]), np.arange(n_rows) % 3 != np.arange(3)[:, None]
    X = (rng.normal(size=(n_rows, 4)) + 1.5 * y[:, None]) @ rng.normal(size=(4, 4))
    X = np.c_[X, rng.normal(size=(n_rows, n_noise))]
    weights = torch.ones(n_rows).double()
    return X, y, TrainingSet(X, np.arange(n_rows), torch.tensor(y), weights, Splits(train, ~train), None, 3)


def test_with_no_shrinkage_the_logits_are_those_of_linear_discriminant_analysis_up_to_a_factor():
    X, y, data = three_classes(900)
    slopes, intercept = discriminants(torch.tensor(X), data.responses, data.weights, torch.zeros(1))
    ours = np.diff(X @ slopes[0].numpy() + intercept[0].numpy())
    oracle = np.diff(LinearDiscriminantAnalysis(solver="lsqr").fit(X, y).decision_function(X))
    assert ours[0, 0] / oracle[0, 0] > 0
    np.testing.assert_allclose(ours * oracle[0, 0] / ours[0, 0], oracle, atol=1e-6)


def test_held_out_rows_choose_heavy_shrinkage_where_light_would_learn_noise():
    X, y, data = three_classes(6000, n_noise=80)
    readout = fit_discriminant(torch.tensor(X[:120]), data.take(np.arange(120)))[0]
    logits = readout.outputs(View(torch.tensor(X[120:]), None))[0].numpy()
    light = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.02).fit(X[:120], y[:120])
    assert np.mean(logits.argmax(1) == y[120:]) > light.score(X[120:], y[120:]) + 0.03 and (logits.max(1) == 0).all()


def test_nested_readouts_learn_nothing_from_the_targets_of_the_outer_fold():
    rng = np.random.default_rng(0)
    X, y, test = rng.normal(size=(60, 20)), rng.integers(2, size=60), np.arange(60) % 3 == np.arange(3)[:, None]

    def weights(y, splits):
        data = TrainingSet(X, np.arange(60), torch.tensor(y), torch.ones(60).double(), splits, None, 2)
        return fit_ridge(0, torch.tensor(X), data)[0].weights

    outer, flipped = Splits(~test, test), np.where(test[0], 1 - y, y)
    torch.testing.assert_close(weights(y, outer.without(0)), weights(flipped, outer.without(0)))
    assert not torch.allclose(weights(y, outer)[1:], weights(flipped, outer)[1:], atol=1e-3)
