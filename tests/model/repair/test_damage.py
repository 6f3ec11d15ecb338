"""The model of damage: its formula against SciPy and plain loops, and what it weighs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from rvnn import CovarianceRepair, RVNNRegressor
from rvnn.fitting.repair.tails import fit_tails
from rvnn.model.repair.damage.posterior import NEW_KIND, ROW_RATES, Densities, posterior
from rvnn.model.repair.damage.tails import TAPER, log_pareto_density


def correlated(n_rows, seed=0, n_columns=6, noise=0.4):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, 1)) + noise * rng.normal(size=(n_rows, n_columns)), rng


@given(st.floats(0.2, 4), st.floats(0.01, 1.5), st.floats(0.1, 30))
def test_a_tail_is_a_tapered_generalised_pareto(scale, shape, excess):
    folds = -stats.genpareto(shape, scale=scale).logsf(excess)
    mass = integrate.quad(lambda x: np.exp(log_pareto_density(np.array(x), np.array(scale), shape)), 0, excess)[0]
    assert mass == pytest.approx(1 - np.exp(-folds - folds**2 / (2 * TAPER)))


@given(st.integers(0, 1000))
def test_the_probability_is_bayes_rule_over_the_rows_states(seed):
    rng = np.random.default_rng(seed)
    far, rate = rng.random(5) < 0.5, rng.uniform(0, 0.05, 5)
    damaged, following, extreme, new_kind = terms = rng.random((4, 5))
    found = posterior(Densities(np.ones((1, 5), bool), far[None], *terms[:, None]), rate, 0.1)
    states = [(0, 0, 1)]
    for each in ROW_RATES:
        states += [(each, 0, 0.1 / len(ROW_RATES) / each), (0, each, NEW_KIND / len(ROW_RATES) / each)]
    weights, by_state = [], []
    for own, new, prior in states:
        rates = np.maximum(rate, own)
        total = rates * damaged + (1 - rates) * (new * new_kind + (1 - new) * (following + extreme))
        weights.append(prior * np.prod(total[far]) * np.prod((1 - rates[~far]) * (1 - new)))
        by_state.append(rates * damaged / total)
    np.testing.assert_allclose(found[0], np.where(far, np.average(by_state, 0, weights), by_state[0]))


def test_only_a_long_tail_is_fitted_as_one():
    rng = np.random.default_rng(0)
    z = np.c_[rng.normal(size=4000), rng.standard_t(2, 4000)]
    tails = fit_tails(z, np.ones_like(z), np.zeros_like(z), np.zeros(2))
    gaussian, heavy = tails.densities(np.array([10.0, 10.0]), np.arange(2)).sum(0)
    assert gaussian < 1e-8 and heavy == pytest.approx(stats.t(2).pdf(10), rel=0.4)


def test_the_same_value_is_doubted_more_in_a_damaged_table():
    X, rng = correlated(600)
    spiked, row = X + 8 * (rng.random(X.shape) < 0.05) * rng.choice([-1, 1], X.shape), [[1.6, 0, 0, 0, 0, 0]]
    clean, damaged = (CovarianceRepair().fit(each).damage_probability(row)[0, 0] for each in (X, spiked))
    assert clean < 0.5 and damaged > 3 * clean


@pytest.mark.parametrize("n_rows", [100, 600])
def test_counts_with_a_long_tail_keep_their_total(n_rows):
    z, rng = correlated(n_rows, noise=0.5)
    X = rng.poisson(np.exp(1.8 * z)).astype(float)
    assert CovarianceRepair().fit_transform(X).sum() >= 0.95 * X.sum()


def test_in_a_column_that_nothing_predicts_only_an_impossible_value_is_flagged():
    X, rng = correlated(800)
    X[:, 0] = rng.poisson(1.5, 800)
    X[:3, 0] = 8, 9, 900
    assert np.flatnonzero(CovarianceRepair().fit(X).flag(X)[:, 0]).tolist() == [2]


def test_zero_inflated_counts_are_kept_and_slipped_units_among_them_are_not():
    z, rng = correlated(500, noise=0.5)
    X = (rng.poisson(np.exp(1 + z)) * (rng.random(z.shape) < 0.4)).astype(float)
    slipped = (rng.random(X.shape) < 0.03) & (X > 0)
    broken = np.where(slipped, 1000 * X, X)
    assert not CovarianceRepair().fit(X).flag(X).any()
    assert CovarianceRepair().fit(broken).flag(broken)[slipped].mean() > 0.9


@pytest.mark.parametrize(("n_rows", "shift"), [(8, [8, 8]), (8, [7, -6, 8]), (1, [9, 9, 9])])
def test_a_rare_kind_of_row_is_believed_and_a_lone_spike_is_not(n_rows, shift):
    X, _ = correlated(600)
    X[:n_rows, : len(shift)] += shift
    X[100, 4] += 8
    repair = CovarianceRepair().fit(X)
    probability = repair.damage_probability(X)
    assert np.argwhere(probability > 0.5).tolist() == [[100, 4]] and ((probability > 0.5) == repair.flag(X)).all()


def test_answers_off_a_rating_scale_are_no_new_kind_of_row():
    X = (3 + correlated(300)[0]).round().clip(1, 5)
    assert CovarianceRepair().fit(X).flag([[12, 12, 12, 3, 3, 3]]).tolist() == [[True] * 3 + [False] * 3]


def test_an_answer_leans_towards_a_doubtful_value_and_its_interval_widens(quick):
    X, rng = correlated(500)
    model = RVNNRegressor(random_state=0).fit(X, 2 * X[:, 0] + 0.1 * rng.normal(size=500))
    rows = np.linspace(0, 5, 251)[:, None] * np.eye(6)[0]
    probability, answers = model.repair_.damage_probability(rows)[:, 0], model.predict(rows)
    width = np.diff(model.predict_interval(rows)).ravel()
    torn = np.abs(probability - 0.5).argmin()
    assert 0.25 < answers[torn] / (2 * rows[torn, 0]) < 0.75 and abs(answers[-1]) < 0.5
    assert answers[50] == pytest.approx(2, abs=0.2) and width[torn] > 2 * max(width[0], width[-1])


def test_a_believed_extreme_does_not_drag_its_rows_fills_along():
    X, rng = correlated(600)
    X[:12, 0] = 20 + rng.normal(size=12)
    X[:12, 5] = 12 + rng.normal(size=12)
    repair, row = CovarianceRepair(mixture=False).fit(X), [[20, 1, 1, 1, np.nan, 12]]
    assert not repair.flag(row).any() and repair.transform(row)[0, 4] == pytest.approx(1, abs=0.15)
    assert repair.sample(row, 50, random_state=0)[:, 0, 4].mean() == pytest.approx(1, abs=0.25)
