"""Models of recordings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn import CovarianceRepair, RVNNClassifier, RVNNRegressor, datasets
from rvnn.datasets import damage_recordings


@pytest.fixture(scope="module")
def model(rhythms):
    return RVNNClassifier(random_state=0).fit(*rhythms())


def test_a_model_of_clean_windows_survives_damage_and_another_length(model, rhythms):
    X, y = rhythms(n_times=80, seed=1)
    assert model.score(damage_recordings(X, lost_channels=0.3, gaps=0.3, spikes=0.02, random_state=0), y) > 0.9


def test_regression_on_windows(rhythms):
    X, size = rhythms(120)[0], np.random.default_rng(0).uniform(1, 3, 120)
    X = X * size[:, None, None] / X.std((1, 2), keepdims=True)
    assert RVNNRegressor(random_state=0).fit(X[:90], size[:90]).score(X[90:], size[90:]) > 0.8


def test_a_case_with_every_channel_lost_gets_the_prior(model):
    with pytest.warns(UserWarning, match="prior"):
        assert model.predict_proba(np.full((1, 6, 48), np.nan)).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ones((2, 5, 48)), "5 channels.*6"),
        ([np.ones((6, 48)), np.ones((6, 40))], "unequal"),
        (np.ones((2, 6)), "fitted on recordings"),
    ],
)
def test_a_wrong_shape_is_named(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.predict(X)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (np.s_[0, 2, 20], 30),
        (np.s_[0, 2, 10:25], np.nan),
        (np.s_[0, 2], np.nan),
        (np.s_[0, 2], 0.5),
        (np.s_[0, :, 9], np.nan),
    ],
    ids=["spike", "gap", "lost", "flat", "instant"],
)
def test_each_kind_of_damage_is_mended(rhythms, place, value):
    clean, _ = rhythms()
    X = clean.copy()
    X[place] = value
    repaired = CovarianceRepair().fit_transform(X)
    assert np.abs(repaired - clean).max() < 0.25
    assert (repaired != X).sum() == np.size(X[place])


def test_a_burst_that_the_channels_share_is_signal(rhythms):
    X, _ = rhythms()
    repair = CovarianceRepair().fit(X)
    X[0, :, 20] += 10
    assert not repair.flag(X).any()


def test_seizures_are_left_alone(public_data):
    data = np.load(public_data / "kramer_ecog.npz")
    X = data["X"].reshape(16, 76, 40, 100).transpose(0, 2, 1, 3)
    repair = CovarianceRepair().fit(X[data["y"] == 0].reshape(-1, 76, 100))
    assert repair.flag(X[data["y"] == 1].reshape(-1, 76, 100)).mean() < 0.02


@given(rate=st.floats(0, 1), seed=st.integers(0, 99))
def test_damage_is_seeded_and_at_the_rate_asked(rate, seed):
    X = np.ones((200, 20, 3))
    damaged = damage_recordings(X, lost_channels=rate, random_state=seed)
    np.testing.assert_array_equal(damaged, damage_recordings(X, lost_channels=rate, random_state=seed))
    assert np.isnan(damaged).all(2).mean() == pytest.approx(rate, abs=0.04)
    assert np.isnan(datasets.damage_table(X[..., 0], missing=rate, random_state=seed)).mean() == pytest.approx(
        rate, abs=0.04
    )
    assert (X == 1).all()


def test_loaders_read_the_original_layouts(tmp_path):
    values = np.arange(250 * 76.0).reshape(250, 76)
    for name in "sz1_pre", "sz1_ict", "sz2_pre":
        np.savetxt(tmp_path / f"{name}.dat", values)
    ecog = datasets.load_kramer_ecog(tmp_path)
    assert ecog.groups.tolist() == [1, 1, 1, 1, 2, 2] and ecog.y[0] == "ictal"
    np.testing.assert_array_equal(ecog.X[1], values[100:200].T)

    np.savetxt(tmp_path / "mHealth_subject7.log", np.c_[values[:, :23], np.repeat([0, 4], [40, 210])], delimiter="\t")
    motion = datasets.load_mhealth(tmp_path)
    assert motion.y.tolist() == ["walking"] * 2 and motion.groups.tolist() == [7, 7]
    np.testing.assert_array_equal(motion.X[0], values[40:140, :23].T)

    with pytest.raises(ValueError, match="a01/p1/s01.txt"):
        datasets.load_daily_sports(tmp_path)
    (tmp_path / "a17/p3").mkdir(parents=True)
    np.savetxt(tmp_path / "a17/p3/s01.txt", values[:125, :45], delimiter=",")
    daily = datasets.load_daily_sports(tmp_path)
    assert (daily.X.shape, daily.y[0], daily.groups[0]) == ((1, 45, 125), "rowing", 3)


@pytest.mark.usefixtures("quick")
def test_a_channels_offset_changes_nothing(rhythms):
    X, y = rhythms()
    plain, offset = (RVNNClassifier(max_epochs=5, random_state=0).fit(X + k, y).predict_proba(X + k) for k in (0, 1e8))
    np.testing.assert_allclose(offset, plain, atol=0.01)
