import numpy as np
import pytest
import torch
from sklearn.covariance import graphical_lasso

from rvnn import InputError, RVNNRegressor, load, nn


@pytest.fixture(scope="module")
def data(factors):
    X, y = factors(150, 7, noise=1.5)
    return X * np.arange(1, 8), y


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("n_rows", [5, 60])
def test_the_sparse_precision_is_the_graphical_lasso(convert, n_rows, factors):
    """scikit-learn leaves the diagonal unpenalised. Penalising it is the same as adding the weight to it."""
    covariance = np.corrcoef(factors(n_rows, 9)[0].T)
    found = np.asarray(nn.sparse_precision(convert(covariance), 0.2))
    oracle = graphical_lasso(covariance + 0.2 * np.eye(9), 0.2, tol=1e-9, enet_tol=1e-12, max_iter=1000)[1]
    np.testing.assert_allclose(found, oracle, atol=1e-4)
    assert ((found == 0) == (oracle == 0)).all() and (found == 0).any()


def expected(shift, X):
    """The shift of the correlations, by the formulas, in X's units."""
    correlation, spread, threshold = np.corrcoef(X.T), np.outer(*[X.std(0)] * 2), 2 * np.sqrt(np.log(7) / len(X))
    if shift == "precision":
        return graphical_lasso(correlation + threshold * np.eye(7), threshold, tol=1e-9, enet_tol=1e-12)[1] / spread
    kept = correlation if shift == "hard" else correlation - threshold * np.sign(correlation) * (1 - np.eye(7))
    return np.where(np.abs(correlation) < threshold, 0, kept) * spread


@pytest.mark.parametrize("shift", ["hard", "soft", "precision"])
def test_the_filters_run_on_the_shift(shift, data, tmp_path):
    X, y = data
    model, usual = (
        RVNNRegressor.published(shift=each, correction=False, hidden=4, max_epochs=5, random_state=0).fit(X, y)
        for each in (shift, "covariance")
    )
    assert 0 < (model.corrected_covariance_ == 0).mean() < 6 / 7
    np.testing.assert_allclose(model.corrected_covariance_, expected(shift, X), atol=1e-5)
    np.testing.assert_allclose(model.covariance_, np.cov(X.T, bias=True))
    assert model.frequency_response().eigenvalues[-1] == pytest.approx(1)
    assert np.abs(model.predict(X) - usual.predict(X)).max() > 1e-4
    found = model.stability(X_clean=X)
    assert found.delta < 1e-6 < found.sampling_error

    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
    before = model.corrected_covariance_
    model.update(np.random.default_rng(0).permuted(X, axis=0), memory=50)
    assert (model.corrected_covariance_ == 0).sum() > (before == 0).sum()
    assert model.stability(model.covariance_).delta < 1e-6


def test_the_default_model_takes_a_shift(data, quick):
    model = RVNNRegressor(shift="precision", random_state=0).fit(*data)
    matrix = model.update(data[0]).to_torch().covariance().detach()
    assert (matrix == 0).any() and model.score(*data) > 0.4


@pytest.mark.parametrize(
    ("shift", "n_features", "message"), [("inverse", 3, "shift must be"), ("precision", 2001, "2,000")]
)
def test_a_shift_that_cannot_be_had_is_refused(shift, n_features, message):
    with pytest.raises(InputError, match=message):
        RVNNRegressor.published(shift=shift).fit(np.random.default_rng(0).normal(size=(6, n_features)), np.arange(6.0))
