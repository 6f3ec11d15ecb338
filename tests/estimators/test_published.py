import numpy as np
import pytest
from sklearn.covariance import LedoitWolf

from rvnn import RobustPCA, RVNNClassifier, RVNNRegressor
from rvnn.datasets import damage_table, make_low_rank_regression

DATA = make_low_rank_regression(400, 12, rank=3, random_state=0)
X = damage_table(DATA.X, missing=0.2, random_state=0)


def fitted(**parameters):
    return RVNNRegressor.published(**{"max_epochs": 30, "random_state": 0} | parameters).fit(X, DATA.y)


def test_the_path_of_gamma_runs_from_dense_to_zero():
    zeros = [(fitted(correction="sparse", gamma_sparse=g).sparse_correction_ == 0).mean() for g in (0, 3e-2, 10)]
    assert zeros[0] == 0 < zeros[1] < zeros[2] == 1
    low_rank = [fitted(correction="low_rank", gamma_low_rank=g).low_rank_correction_ for g in (0, 1e-2, 10)]
    ranks = [np.linalg.matrix_rank(each, rtol=1e-5) for each in low_rank]
    assert ranks[0] == 12 > ranks[1] > ranks[2] == 0


def test_the_plain_vnn_runs_on_the_zero_filled_sample_covariance():
    model, centred = fitted(correction=False, max_epochs=200), np.nan_to_num(X - np.nanmean(X, 0))
    np.testing.assert_allclose(model.corrected_covariance_, centred.T @ centred / len(X), atol=1e-9)
    assert model.score(X, DATA.y) > 0.8
    assert model.repair_ is None


def test_auto_gamma_gives_structure_and_beats_no_correction_on_rows_that_did_not_choose_it():
    data = make_low_rank_regression(2400, 12, rank=3, random_state=0)
    damaged = damage_table(data.X, missing=0.2, random_state=0)
    auto, none = (
        RVNNRegressor.published(max_epochs=30, correction=correction, random_state=0).fit(damaged[:400], data.y[:400])
        for correction in (True, False)
    )
    assert auto.score(damaged[400:], data.y[400:]) > none.score(damaged[400:], data.y[400:]) + 0.02
    assert (auto.sparse_correction_ != 0).mean() <= 0.25 and 0 < np.linalg.matrix_rank(auto.low_rank_correction_) <= 4


def test_early_stopping_keeps_the_best_weights():
    """The targets are noise, so the held-out loss only rises while the network learns them by heart."""
    noise = np.random.default_rng(0).normal(size=60)
    model = RVNNRegressor.published(correction=False, learning_rate=0.02, random_state=0).fit(X[:60], noise)
    assert model.history_["step"][-1] < 800 and model.history_["loss"][-1] < 0.3
    assert min(model.history_["held_out_loss"]) < model.history_["held_out_loss"][-1]
    assert model.score(X[:60], noise) < 0.3


def test_divergence_names_the_remedy():
    with pytest.raises(ValueError, match="diverged.*learning_rate"):
        fitted(learning_rate=1e4, correction=False)


def test_a_covariance_can_be_given():
    np.testing.assert_allclose(fitted(covariance=DATA.covariance, correction=False).covariance_, DATA.covariance)
    model = RVNNRegressor.published(covariance=LedoitWolf(), max_epochs=1).fit(DATA.X, DATA.y)
    np.testing.assert_allclose(model.covariance_, LedoitWolf().fit(DATA.X).covariance_, atol=1e-9)


@pytest.mark.parametrize("readout", ["network", "kernel"])
def test_the_diagnostics_speak_of_the_corrected_covariance(readout, request):
    if readout == "kernel":
        request.getfixturevalue("quick")
    model = fitted(gamma_sparse=1e-3, gamma_low_rank=1e-3) if readout == "network" else RVNNRegressor().fit(X, DATA.y)
    found, response = model.stability(X_clean=DATA.X), model.frequency_response()
    unit = np.outer(*[model.model_.predictor.repair.scaling.spread] * 2)
    unit *= np.linalg.norm(model.covariance_ / unit, 2)
    gap = (np.cov(DATA.X.T, bias=True) - model.corrected_covariance_) / unit
    assert found.readout == response.readout == readout
    assert found.delta == pytest.approx(np.linalg.norm(gap, 2)) != found.uncorrected_delta
    np.testing.assert_allclose(response.eigenvalues, np.linalg.eigvalsh(model.corrected_covariance_ / unit), atol=1e-9)
    assert len(found.change) == sum(each.size for each in response.lipschitz)
    assert (found.change <= found.bound).all() and found.sampling_error > 0
    if readout == "kernel":
        gains = np.linalg.svdvals(model.model_.predictor.readouts[1].filter[0])
        np.testing.assert_allclose(response.responses[0].ravel(), gains, rtol=1e-6)


def test_time_samples_are_the_input_channels(rhythms):
    windows, y = rhythms()
    model = RVNNClassifier.published(max_epochs=2).fit(windows, y)
    assert model.frequency_response().responses[0].shape == (6, 48, 32)
    with pytest.raises(ValueError, match="40 samples.*48"):
        model.predict(windows[:, :, :40])


@pytest.mark.parametrize("missing", [0, 0.1])
def test_robust_pca_recovers_a_planted_split(missing):
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(220, 3)) @ rng.normal(size=(3, 80))
    sparse = (rng.random(low_rank.shape) < 0.04) * rng.choice([-10, 10], low_rank.shape)
    seen = rng.random(low_rank.shape) >= missing
    observed = np.where(seen, low_rank + sparse, np.nan)
    model = RobustPCA().fit(observed[:200])

    def error(found, truth):
        return np.linalg.norm(found - truth) / np.linalg.norm(truth)

    assert error(model.low_rank_, low_rank[:200]) < 1e-4
    assert error(model.sparse_, (sparse * seen)[:200]) < 1e-4
    assert error(model.transform(observed[200:]), low_rank[200:]) < 1e-2
