"""The views of a recording's rhythms and of its waveform."""

import numpy as np
import pandas as pd
import pytest
from scipy.fft import dct
from scipy.linalg import logm

from rvnn import RVNNClassifier
from rvnn.model.features.bands import matrix_function
from rvnn.model.linalg.whitening import Whitener
from rvnn.model.repair.spectra import cosine_transform

BUMP = np.exp(-(((np.arange(60) - 30) / 6) ** 2)) * np.array([[1.0], [2], [0], [-2]])


def background(*shape, seed=0):
    """Channels that share two slow sources. The last two axes are channels and time."""
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=(*shape[:-2], 2, shape[-1])).cumsum(-1) * 0.1
    sources -= pd.DataFrame(sources.reshape(-1, shape[-1]).T).ewm(alpha=0.05).mean().to_numpy().T.reshape(sources.shape)
    return 5 * np.random.default_rng(0).normal(size=(shape[-2], 2)) @ sources + 0.5 * rng.normal(size=shape)


def test_the_transform_and_the_log_response_are_scipys():
    x = np.random.default_rng(0).normal(size=(3, 11))
    np.testing.assert_allclose(cosine_transform(x)[:, 1:], dct(x, norm="ortho")[:, 1:], atol=1e-12)
    np.testing.assert_allclose(matrix_function(x @ x.T, "log"), logm(x @ x.T), atol=1e-10)


def test_a_lost_channel_is_filled_by_regression_before_whitening():
    rng = np.random.default_rng(0)
    mixing, x = rng.normal(size=(4, 4)), rng.normal(size=(1, 4, 5))
    cov, filled = mixing @ mixing.T, x[0].copy()
    filled[0] = cov[0, 1:] @ np.linalg.solve(cov[1:, 1:], x[0, 1:])
    white, _ = Whitener(np.linalg.inv(mixing), mixing, np.full(4, 1e-9))(x, np.array([[True, False, False, False]]))
    np.testing.assert_allclose(mixing @ white[0], filled, atol=1e-5)


@pytest.mark.usefixtures("quick")
def test_a_faint_rhythm_is_found_with_no_band_given():
    X, y, rng = background(120, 4, 256), np.arange(120) % 2, np.random.default_rng(1)
    X += 0.25 * np.sin(np.where(y, 0.95, 1.05)[:, None, None] * np.arange(256) + rng.uniform(0, 7, (120, 1, 1)))
    with_bands, without = (
        RVNNClassifier(bands=each, max_epochs=20, random_state=0).fit(X[:70], y[:70]) for each in (True, False)
    )
    assert with_bands.score(X[70:], y[70:]) >= max(0.95, without.score(X[70:], y[70:]) + 0.1)


@pytest.mark.usefixtures("quick")
def test_a_waveform_is_found_and_another_length_gets_a_notice():
    X, y = background(200, 4, 60), np.arange(200) % 2
    X += 0.4 * np.where(y, 1, -1)[:, None, None] * (BUMP - BUMP.mean(1, keepdims=True))
    model = RVNNClassifier(max_epochs=20, random_state=0).fit(X[:120], y[:120])
    assert model.score(X[120:], y[120:]) > 0.9
    with pytest.warns(UserWarning, match="50 samples.*waveform"):
        assert np.allclose(model.predict_proba(X[:, :, :50]).sum(1), 1)
