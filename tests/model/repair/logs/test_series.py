"""The formulas in time, against the dense Gaussian of a whole series."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn.data.time.timeline import Grid
from rvnn.fitting.repair.logs.autoregression import fit_autoregression
from rvnn.fitting.repair.logs.smoother import find_period
from rvnn.model.linalg.banded import BandedPrecision
from rvnn.model.linalg.gaussian import DenseGaussian
from rvnn.model.repair.logs.autoregression import Autoregression
from rvnn.model.repair.logs.kalman import KalmanFilter
from rvnn.model.repair.logs.levels import Persistence
from rvnn.model.repair.logs.neighbours import Variogram, distances

LAGS = np.array(
    [[[0.6, 0.2, 0.0], [-0.1, 0.5, 0.1], [0.0, 0.3, 0.4]], [[0.1, 0.0, -0.2], [0.0, 0.2, 0.0], [0.1, 0.0, 0.1]]]
)
ROOT = np.array([[0.5, 0.0, 0.0], [0.3, 0.4, 0.0], [-0.2, 0.1, 0.3]])
INTERCEPT = np.array([0.1, -0.2, 0.0])
START_ROOT = np.tril(np.random.default_rng(0).normal(size=(6, 6)), -1) / 2 + np.eye(6)
START = DenseGaussian(np.arange(6) / 5, START_ROOT @ START_ROOT.T)
MODEL = Autoregression(np.linalg.inv(ROOT) @ np.array([np.eye(3), *-LAGS]), np.linalg.solve(ROOT, INTERCEPT), START)


def grid_of(*lengths):
    return Grid.of(np.arange(sum(lengths)), np.repeat(np.arange(len(lengths)), lengths))


def dense_gaussian(n_steps):
    """Run the recursion on the means, and on the loadings of independent noises."""
    loadings = np.eye(3 * (n_steps + 2)).reshape(n_steps + 2, 3, -1)
    mean = np.zeros((n_steps + 2, 3))
    mean[[1, 0]], loadings[[1, 0], :, :6] = START.location.reshape(2, 3), START_ROOT.reshape(2, 3, 6)
    for t in range(2, n_steps + 2):
        own = ROOT @ loadings[t]
        loadings[t] = LAGS[0] @ loadings[t - 1] + LAGS[1] @ loadings[t - 2] + own
        mean[t] = LAGS[0] @ mean[t - 1] + LAGS[1] @ mean[t - 2] + INTERCEPT
    loadings = loadings[2:].reshape(3 * n_steps, -1)
    return mean[2:].ravel(), loadings @ loadings.T


def conditioned(x):
    (mean, covariance), seen = dense_gaussian(len(x)), ~np.isnan(x.ravel())
    gain = np.linalg.solve(covariance[seen][:, seen], covariance[seen]).T
    variance = (covariance - gain @ covariance[seen]).diagonal()
    return (mean + gain @ (x.ravel() - mean)[seen]).reshape(x.shape), variance.reshape(x.shape)


def holed(n_steps, seed, rate):
    rng = np.random.default_rng(seed)
    return np.where(rng.random((n_steps, 3)) < rate, np.nan, rng.normal(size=(n_steps, 3)))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=3), st.integers(0, 99), st.sampled_from([0, 0.2, 0.8, 1]))
def test_smoothing_is_the_conditional_gaussian_of_each_series(lengths, seed, rate):
    x, grid = holed(sum(lengths), seed, rate), grid_of(*lengths)
    found = MODEL.smooth(grid.gather(x), grid.inside)
    mean, variance = np.concatenate([conditioned(each) for each in np.split(x, np.cumsum(lengths)[:-1])], axis=1)
    np.testing.assert_allclose(found.mean[grid.steps], mean, atol=1e-3)
    np.testing.assert_allclose(found.variance()[grid.steps], variance, atol=1e-3)


@given(st.integers(0, 99), st.sampled_from([0.05, 0.3, 0.9]))
def test_the_filter_conditions_each_step_on_those_up_to_it(seed, rate):
    x, kalman = holed(14, seed, rate), KalmanFilter.of(MODEL)
    x[5:7], state = np.nan, kalman.start()
    for t in (0, 1, 2, 3, 4, *range(7, 14)):
        state = kalman.advanced(state, x[t], 3 if t == 7 else 1)
        np.testing.assert_allclose(state.latest(3), np.array(conditioned(x[: t + 1]))[:, t], atol=1e-7)


@pytest.mark.parametrize(("n", "bandwidth"), [(1, 1), (7, 3), (130, 5), (130, 60)])
def test_a_banded_precision_has_the_dense_ones_inverse(n, bandwidth):
    rng = np.random.default_rng(0)
    root = np.tril(np.triu(rng.normal(size=(n, n)), 1 - bandwidth), -1) / bandwidth + np.eye(n)
    matrix = root @ root.T
    found = BandedPrecision.of(np.array([np.pad(matrix.diagonal(-d), (0, d)) for d in range(bandwidth)]))
    np.testing.assert_allclose(found.variances(), np.linalg.inv(matrix).diagonal())
    draws = np.array([found.sample(rng) for _ in range(3000)])
    np.testing.assert_allclose(draws.T @ draws / 3000, np.linalg.inv(matrix), atol=0.15 * found.variances().max())


def test_the_fit_recovers_an_autoregression_through_its_holes():
    rng, x, grid = np.random.default_rng(0), np.zeros((8000, 3)), grid_of(8000)
    for t in range(2, len(x)):
        x[t] = LAGS[0] @ x[t - 1] + LAGS[1] @ x[t - 2] + INTERCEPT + ROOT @ rng.normal(size=3)
    found = KalmanFilter.of(fit_autoregression(grid.gather(np.where(rng.random(x.shape) < 0.2, np.nan, x)), grid, 2))
    np.testing.assert_allclose(found.transition, np.hstack(LAGS), atol=0.06)
    np.testing.assert_allclose(found.noise, ROOT @ ROOT.T, atol=0.015)


def test_an_explosive_filter_is_damped():
    kalman = KalmanFilter.of(
        Autoregression(np.array([[[1.0]], [[-1.2]]]), np.zeros(1), DenseGaussian(np.zeros(1), np.eye(1)))
    )
    state = kalman.advanced(kalman.advanced(kalman.start(), np.ones(1), 1), np.full(1, np.nan), 5000)
    assert 0 < state.mean[0] < 1


def test_on_a_random_walk_interpolation_is_the_brownian_bridge():
    x, grid = holed(60, 0, 0.6), grid_of(60)
    x[[0, -1]] = 1
    series, walk = grid.gather(x), Variogram(np.log([[1.0] * 3, [2.0] * 3]))
    back, ahead = distances(~np.isnan(series), grid.series)
    holes = np.isnan(series) & grid.inside[:, None]
    found = walk.interpolate(series, back, ahead, holes)
    np.testing.assert_allclose(found.mean, pd.DataFrame(x).interpolate().to_numpy()[np.isnan(x)])
    np.testing.assert_allclose(found.variance, back[holes] * ahead[holes] / (back + ahead)[holes])


@pytest.mark.parametrize("period", [None, 7, 24, 288])
def test_a_season_is_found_under_a_random_walk(period):
    rng, grid = np.random.default_rng(0), grid_of(3000)
    season = np.resize(rng.normal(size=period), 3000)[:, None] if period else 0
    x = rng.normal(size=(3000, 2)).cumsum(0) + season
    assert find_period(grid.gather(np.where(rng.random(x.shape) < 0.1, np.nan, x)), grid) == period


def test_a_levels_neighbours_count_as_in_its_markov_chain():
    frequencies, cells = np.array([0.5, 0.3, 0.2]), np.array([1, np.nan, np.nan, np.nan, 2])
    step = 0.8 * np.eye(3) + 0.2 * frequencies
    joint = np.array(
        [np.linalg.matrix_power(step, a)[1] * np.linalg.matrix_power(step, 4 - a)[:, 2] for a in (1, 2, 3)]
    )
    found = Persistence(0.8, frequencies).revised(np.tile(frequencies, (3, 1)), cells, grid_of(5))
    np.testing.assert_allclose(found, joint / joint.sum(1, keepdims=True))
