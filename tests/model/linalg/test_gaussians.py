"""Gaussians, mixtures and factor models, against the textbook's dense formulas."""

import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_t

from rvnn.model.linalg.factors import BlockFactors, leading_axes
from rvnn.model.linalg.gaussian import DenseGaussian, FactorGaussian
from rvnn.model.linalg.mixture import TAIL, TEMPER, Mixtures


def test_conditioning_leaves_nothing_behind_on_a_wide_gaussian():
    gaussian = FactorGaussian(np.zeros(400), np.random.default_rng(0).normal(size=(400, 30)), np.ones(400))
    size = len(pickle.dumps(gaussian))
    gaussian.condition(np.ones((3, 400)), np.eye(3, 400, dtype=bool))
    assert len(pickle.dumps(gaussian)) == size


@given(seed=st.integers(0, 1000), n_components=st.integers(1, 35), n_features=st.integers(2, 9))
def test_a_mixture_matches_the_textbook_formulas(seed, n_components, n_features):
    rng, close = np.random.default_rng(seed), partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-3)
    roots = rng.normal(size=(n_components, n_features, n_features + 4))
    means, log_weights = rng.normal(size=(n_components, n_features)), rng.normal(size=n_components)
    covariances, z, hidden = roots @ roots.mT, rng.normal(size=(3, n_features)), rng.random((3, n_features)) < 0.5
    hidden[:, :2] = False, True
    posteriors = list(Mixtures([n_components], log_weights, means, covariances).posteriors(z, hidden, joint=True))
    assert sorted(np.concatenate([found.rows for found in posteriors])) == [0, 1, 2]
    for found in posteriors:
        for index, row in enumerate(found.rows):
            m, o, evidence = hidden[row], ~hidden[row], []
            for k, (mean, cov) in enumerate(zip(means, covariances, strict=True)):
                gain, left = regression(cov, o, m)
                close(found.mean[:, index, k], mean[m] + gain @ (z[row] - mean)[o])
                close(found.covariance[:, :, index, k], left)
                close(found.variance[:, index, k], left.diagonal())
                density = multivariate_t(mean[o], cov[o][:, o], TAIL).logpdf(z[row, o])
                evidence.append(TEMPER * (log_weights[k] + density))
            close(found.responsibility[index], np.exp(evidence - logsumexp(evidence)))


@given(seed=st.integers(0, 1000), sizes=st.lists(st.integers(1, 12), min_size=1, max_size=3))
def test_each_mixture_pools_its_own_components(seed, sizes):
    rng, close = np.random.default_rng(seed), partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
    roots = rng.normal(size=(sum(sizes), 5, 9))
    arrays = rng.normal(size=sum(sizes)), rng.normal(size=(sum(sizes), 5)), roots @ roots.mT
    mixtures, z, hidden = (
        Mixtures(sizes, *arrays),
        rng.normal(size=(3, 5)),
        rng.permuted([np.arange(5) < 2] * 3, axis=1),
    )
    (found,) = mixtures.posteriors(z, hidden)
    cells, pooled = rng.permutation(6).reshape(2, 3), np.empty((2, 6, len(sizes)), np.float32)
    mixtures.pool(found, found.mean, found.variance, cells, pooled)
    for index, span in enumerate(mixtures.spans):
        (alone,) = Mixtures([sizes[index]], *(each[span] for each in arrays)).posteriors(z, hidden)
        mean, square = ((each * alone.responsibility).sum(2) for each in (alone.mean, alone.mean**2 + alone.variance))
        close(pooled[0, cells, index], mean)
        close(pooled[1, cells, index], square - mean**2)


def test_mixtures_bear_nearly_dependent_columns():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(2, 20, 3)) * 30
    covariances = loadings @ loadings.mT + 0.02 * np.eye(20)
    z, hidden = rng.normal(size=(1, 3)) @ loadings[0].T, np.arange(20) < 5
    (found,) = Mixtures([2], np.zeros(2), np.zeros((2, 20)), covariances).posteriors(z, hidden[None])
    expected = regression(covariances[0], ~hidden, hidden)[0] @ z[0, ~hidden]
    np.testing.assert_allclose(found.mean[:, 0, 0], expected, atol=1e-3)


def regression(covariance, known, asked):
    """The matrix that takes the known cells to the asked ones' mean, and the covariance that is left."""
    gain = np.linalg.solve(covariance[np.ix_(known, known)], covariance[np.ix_(known, asked)]).T
    return gain, covariance[np.ix_(asked, asked)] - gain @ covariance[np.ix_(known, asked)]


@given(seed=st.integers(0, 1000))
def test_lost_blocks_get_their_conditional_mean(seed):
    rng = np.random.default_rng(seed)
    model = BlockFactors(rng.normal(size=(5, 3, 2)), rng.uniform(0.1, 1, (5, 3)))
    x, lost = rng.normal(size=(7, 5, 3)), rng.random((7, 5)) < 0.4
    covariance = model.loadings.reshape(15, 2) @ model.loadings.reshape(15, 2).T + np.diag(model.noise.ravel())
    for row, filled, hidden in zip(
        x.reshape(7, 15), model.fill(x, lost).reshape(7, 15), lost.repeat(3, 1), strict=True
    ):
        np.testing.assert_array_equal(filled[~hidden], row[~hidden])
        np.testing.assert_allclose(filled[hidden], regression(covariance, ~hidden, hidden)[0] @ row[~hidden], atol=1e-9)


@pytest.fixture
def factor_gaussian():
    rng = np.random.default_rng(0)
    return FactorGaussian(rng.normal(size=6), rng.normal(size=(6, 2)), rng.uniform(0.2, 1, 6))


def test_a_step_of_online_em_mixes_the_expected_moments(factor_gaussian):
    rng, weight = np.random.default_rng(1), 0.3
    mean, covariance = factor_gaussian.location, factor_gaussian.dense()
    z, hidden = rng.normal(2, 1, (9, 6)), rng.random((9, 6)) < 0.3
    first, second = (1 - weight) * mean, (1 - weight) * (covariance + np.outer(mean, mean))
    for row, gone in zip(z.copy(), hidden, strict=True):
        gain, left = regression(covariance, ~gone, gone)
        row[gone] = mean[gone] + gain @ (row - mean)[~gone]
        first, second = first + weight / 9 * row, second + weight / 9 * np.outer(row, row)
        second[np.ix_(gone, gone)] += weight / 9 * left
    dense, factored = (
        each.mixed_with(z, hidden, weight) for each in (DenseGaussian(mean, covariance), factor_gaussian)
    )
    np.testing.assert_allclose([dense.location, factored.location], [first, first])
    np.testing.assert_allclose(dense.covariance, second - np.outer(first, first))
    np.testing.assert_allclose(factored.dense().diagonal(), dense.covariance.diagonal())


def test_samples_have_the_gaussians_moments(factor_gaussian):
    for gaussian in factor_gaussian, DenseGaussian(factor_gaussian.location, factor_gaussian.dense()):
        rows = gaussian.sample(100_000, np.random.default_rng(0))
        np.testing.assert_allclose(rows.mean(0), gaussian.location, atol=0.03)
        np.testing.assert_allclose(np.cov(rows.T), gaussian.dense(), atol=0.08)


def test_the_leading_axes_are_those_of_a_full_eigendecomposition():
    rows = np.random.default_rng(0).normal(size=(80, 50)) * 0.7 ** np.arange(50)
    (values, axes), exact = leading_axes(rows, 3), np.linalg.eigh(rows.T @ rows)
    np.testing.assert_allclose(values, exact.eigenvalues[-3:])
    np.testing.assert_allclose(np.abs(axes.T @ exact.eigenvectors[:, -3:]), np.eye(3), atol=1e-6)
