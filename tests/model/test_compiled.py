"""The compiled loops, against NumPy's plain formulas in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import expit
from scipy.stats import cauchy, t

from rvnn.model.arrays import asinh
from rvnn.model.compiled import elementwise
from rvnn.model.compiled.elimination import laid_out
from rvnn.model.compiled.panels import MemberPanels, Panel, weighted_differences
from rvnn.model.linalg.gaussian import DenseGaussian
from rvnn.model.linalg.mixture import Mixtures
from rvnn.model.repair.damage.marks import OUT_OF_RANGE_ODDS, outlying
from rvnn.model.repair.damage.residuals import OUTLIER_WIDTH

SEEDS = st.integers(0, 1000)


@given(seed=SEEDS, n_rows=st.integers(0, 14), width=st.integers(1, 20), n_columns=st.integers(1, 35))
def test_a_panel_gives_products_and_distances_whatever_the_other_rows(seed, n_rows, width, n_columns):
    rng = np.random.default_rng(seed)
    x, matrix, bias = rng.normal(size=(n_rows, width)), rng.normal(size=(width, n_columns)), rng.normal(size=n_columns)
    panel = Panel.of(matrix, bias)
    np.testing.assert_allclose(panel.affine(x), x @ matrix + bias, atol=1e-5)
    np.testing.assert_allclose(panel.less_distances(x), bias - cdist(x, matrix.T, "cityblock"), atol=1e-4)
    np.testing.assert_array_equal(panel.affine(x[1::2]), panel.affine(x)[1::2])
    members = MemberPanels.of(np.array([matrix, -matrix]), np.array([[bias], [-bias]]))
    np.testing.assert_array_equal(members.affine(x[None]), [panel.affine(x), -panel.affine(x)])


@given(seed=SEEDS, n_rows=st.integers(1, 9), width=st.integers(1, 35))
def test_weighted_differences_sum_over_the_pairs(seed, n_rows, width):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(n_rows, width)), rng.normal(size=(n_rows, n_rows))
    expected = np.einsum("ij,ijk->k", np.tril(weights), abs(x[:, None] - x))
    np.testing.assert_allclose(weighted_differences(x, weights), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "oracle", "signs"),
    [
        (elementwise.sinh, np.sinh, (-1, 1)),
        (elementwise.silu, lambda x: x * expit(x), (-1, 1)),
        (elementwise.decay, np.exp, (-1,)),
        (elementwise.matern_of_squares, lambda x: (1 + x**0.5) * np.exp(-(x**0.5)), (1,)),
    ],
)
def test_a_function_of_float32_is_exact_to_rounding(function, oracle, signs):
    x = np.outer(signs, np.r_[0, np.geomspace(1e-12, 39, 5000)]).astype(np.float32)
    np.testing.assert_allclose(function(x), oracle(x.astype(float)), rtol=5e-7)


def test_huge_inputs_stay_finite():
    huge = np.float32([1e30])
    assert elementwise.silu(huge) == huge
    assert 0 < elementwise.decay(-huge) < 1e-15 and 0 < elementwise.matern_of_squares(huge) < 1e-15
    assert -1e-15 < elementwise.silu(-huge) <= 0


@given(x=st.floats(-1e100, 1e100))
def test_asinh_is_numpys(x):
    np.testing.assert_allclose(asinh(np.array([x])), np.asinh(x), rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize(("n_features", "noise", "dtype"), [(7, 1, "f8"), (70, 1, "f4"), (70, 1e-6, "f8")])
def test_every_cell_is_conditioned_on_its_rows_other_observed_cells(n_features, noise, dtype):
    rng = np.random.default_rng(0)
    loadings, location = rng.normal(size=(n_features, 3)), rng.normal(size=n_features)
    gaussian = DenseGaussian(location, covariance := loadings @ loadings.T + noise * np.eye(n_features))
    assert laid_out(gaussian.precision, gaussian.variance).dtype == dtype
    z, hidden = gaussian.sample(3, rng), rng.random((3, n_features)) < [[0], [0.3], [0.7]]
    found = gaussian.condition(np.where(hidden, np.nan, z), hidden)
    for row, j in np.ndindex(z.shape):
        known = ~hidden[row] & (np.arange(n_features) != j)
        slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known, j])
        assert found.mean[row, j] == pytest.approx(location[j] + slopes @ (z[row] - location)[known], abs=1e-4)
        assert found.variance[row, j] == pytest.approx(covariance[j, j] - slopes @ covariance[known, j], rel=1e-4)


@given(seed=SEEDS, fraction=st.floats(1e-4, 0.3))
def test_a_cell_is_marked_where_bayes_rule_finds_it_likelier_damaged(seed, fraction):
    rng = np.random.default_rng(seed)
    z, mean, sd = 3 * rng.normal(size=(200, 4)), rng.normal(size=(200, 4)), rng.uniform(0.05, 2, (200, 4))
    width, tail = rng.uniform(0.5, 1.5, 4), rng.uniform(3, 30, 4)
    usual, safe = rng.uniform(3, 6, 4), rng.uniform(0, 2, 4)
    z[::9, 0] = np.nan
    columns = np.c_[width, tail, t.logpdf(0, tail), -usual, usual, -safe, safe]
    damaged = fraction * cauchy.pdf(z, mean, OUTLIER_WIDTH) * np.where(abs(z) > usual, OUT_OF_RANGE_ODDS, 1)
    expected = (damaged > (1 - fraction) * t.pdf(z, tail, mean, width * sd)) & (abs(z) > safe)
    assert expected.any()
    np.testing.assert_array_equal(outlying(z, mean, sd, columns, fraction), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda z: Panel.of(np.ones((3, 2))).affine(z),
        lambda z: DenseGaussian(np.zeros(4), np.eye(3)).condition(z, z > 0),
        lambda z: list(Mixtures([1], np.zeros(1), np.zeros((1, 3)), np.eye(3)[None]).posteriors(z, z > 0)),
        lambda z: list(Mixtures([2], np.zeros(1), np.zeros((1, 4)), np.eye(4)[None]).posteriors(z, z > 0)),
        lambda z: elementwise.gated(z[None], np.ones((1, 1, 3)), np.ones((1, 1, 3)), np.ones(3)),
    ],
)
def test_arrays_that_do_not_fit_never_reach_a_loop(call):
    with pytest.raises(ValueError, match="do not fit"):
        call(np.ones((2, 4)))
