"""Repair along time: bursts, noisy channels, and the formulas that fill a gap."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from rvnn import CovarianceRepair
from rvnn.model.repair.time import bridge, interpolate


def background(*shape, seed=0):
    """Channels that share two slow sources. The last two axes are channels and time."""
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=(*shape[:-2], 2, shape[-1])).cumsum(-1) * 0.1
    sources -= pd.DataFrame(sources.reshape(-1, shape[-1]).T).ewm(alpha=0.05).mean().to_numpy().T.reshape(sources.shape)
    return 5 * np.random.default_rng(0).normal(size=(shape[-2], 2)) @ sources + 0.5 * rng.normal(size=shape)


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(("length", "size"), [(5, 15), (30, 15), (120, 15), (120, 2.5)])
def test_a_burst_of_any_length_and_a_noisy_channel_are_repaired(length, size):
    clean = background(40, 8, 120)
    X, hit = clean.copy(), np.s_[3, 2, 120 - length :]
    X[hit] += size * np.random.default_rng(0).normal(size=length)
    repair = CovarianceRepair().fit(X)
    assert np.std((repair.transform(X) - clean)[hit]) < 0.4 * size
    assert repair.flag(X).sum() <= length + 8


@pytest.mark.usefixtures("quick")
def test_a_hum_is_no_burst_and_a_marker_is_never_repaired():
    X = background(40, 5, 120)
    X[:, 4] = 0
    X[::3, 4, 50] = 200
    repair = CovarianceRepair().fit(X)
    X[0, 1] += 20 * np.sin(2.4 * np.arange(120))
    assert not repair.flag(X).any()


def test_the_bridge_is_the_conditional_of_an_autoregression():
    rng = np.random.default_rng(0)
    x, trusted = 5 + lfilter([1], [1, -0.8], rng.normal(size=60)), rng.random(60) < 0.7
    trusted[:3] = trusted[20:30] = trusted[-2:] = False
    level, power = x[trusted].mean(), x[trusted].var()
    correlation = 1 - np.mean(np.diff(x)[trusted[1:] & trusted[:-1]] ** 2) / (2 * power)
    covariance = power * toeplitz(correlation ** np.arange(60))
    gain = np.linalg.solve(covariance[trusted][:, trusted], covariance[trusted][:, ~trusted]).T
    mean, variance = bridge(x, trusted)
    np.testing.assert_allclose(mean[~trusted], level + gain @ (x[trusted] - level))
    np.testing.assert_allclose(variance[~trusted], power - (gain @ covariance[trusted][:, ~trusted]).diagonal())


def test_interpolation_is_least_squares_on_the_neighbours():
    x, trusted = lfilter([1], [1, -1.2, 0.6], np.random.default_rng(0).normal(size=200)), np.ones(200, bool)
    trusted[[50, 100, 101]] = False
    runs = sliding_window_view(np.where(trusted, x - x[trusted].mean(), np.nan), 5)
    sums, whole = runs[:, [1, 0]] + runs[:, [3, 4]], ~np.isnan(runs).any(1)
    weights, error = np.linalg.lstsq(sums[whole], runs[whole, 2])[:2]
    mean, variance = interpolate(x, trusted)
    assert mean[50] == pytest.approx(x[trusted].mean() + sums[48] @ weights, abs=5e-3)
    assert variance[50] == pytest.approx(error[0] / whole.sum(), rel=1e-3)
    assert np.isinf(variance[[0, 1, 100, 101, 199]]).all()


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("steady", [True, False])
def test_pulses_at_a_steady_rate_are_signal_and_others_are_spikes(steady):
    rng = np.random.default_rng(0)
    log = np.sin(np.arange(6000) / 7 + np.arange(3)[:, None]) + 0.1 * rng.normal(size=(3, 6000))
    beats = rng.integers(38, 48, 130).cumsum() if steady else rng.choice(np.arange(3, 6000, 5), 130, replace=False)
    log[0] = 0.02 * rng.normal(size=6000)
    log[0, beats] += 1
    log[0, [1001, 2021]] += -1, 4
    windows = log.reshape(3, 60, 100).swapaxes(0, 1)
    flagged = CovarianceRepair().fit(windows).flag(windows)[:, 0].ravel()
    assert flagged[[1001, 2021]].all() and (not flagged[beats].any() if steady else flagged[beats].mean() > 0.9)


@pytest.mark.usefixtures("quick")
def test_a_gap_in_a_rhythm_is_filled_with_that_rhythm_and_drawn_smoothly():
    rng = np.random.default_rng(0)
    truth = np.sin(np.arange(64) / 2 + rng.uniform(0, 7, (60, 2, 1))) + 0.02 * rng.normal(size=(60, 2, 64))
    holed = truth.copy()
    holed[::2, 0, 20:32] = np.nan
    repair, holes = CovarianceRepair().fit(holed), np.isnan(holed)
    assert np.mean((repair.transform(holed) - truth)[holes] ** 2) < 0.01
    errors = repair.sample(holed, 3, random_state=0) - repair.transform(holed)
    assert not errors[:, ~holes].any() and 0.8 < (errors[:, holes] / repair.uncertainty(holed)[holes]).std() < 1.2
