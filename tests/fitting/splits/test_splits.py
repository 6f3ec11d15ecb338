"""Held-out rows stay held out, and groups stay whole."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

from rvnn import RVNNClassifier, RVNNRegressor
from rvnn.estimators.training import fit_model
from rvnn.fitting.repair import recordings as repair
from rvnn.fitting.repair import table
from rvnn.fitting.splits import Splits, ensemble_splits
from rvnn.fitting.splits.groups import find_grouping
from rvnn.model.repair.inspection import repair_observations


def test_replicates_are_warned_of_and_their_column_is_named(rvnn, factors):
    (X, y), rng = factors(30, 8, noise=1), np.random.default_rng(0)
    frame = pd.DataFrame(X.repeat(6, 0) + 0.2 * rng.normal(size=(180, 8))).add_prefix("x")
    frame.assign(y=y.repeat(6), who=[f"m{k // 6}_{k % 6}" for k in range(180)]).to_csv("data.csv", index=False)
    notices = rvnn("fit", "data.csv", "--target", "y", "-o", "model").err
    assert "near duplicates" in notices and "The start of 'who' looks like the group" in notices
    with warnings.catch_warnings(action="error"):
        RVNNRegressor(max_epochs=1).fit(frame, y.repeat(6), groups=np.arange(180) // 6)
        RVNNRegressor(max_epochs=1).fit(*factors(180, 8))


def test_folds_keep_groups_whole():
    rng = np.random.default_rng(0)
    groups = rng.integers(23, size=400)
    fold = ensemble_splits(400, groups % 3, groups, rng).tester
    assert pd.Series(fold).groupby(groups).nunique().max() == 1
    assert set(fold) == set(range(5))


@pytest.mark.usefixtures("quick")
def test_the_held_out_score_does_not_leak_through_groups():
    rng, groups = np.random.default_rng(0), np.arange(400) // 10
    X, y = rng.normal(size=(40, 12))[groups] + 0.01 * rng.normal(size=(400, 12)), groups % 2
    assert RVNNClassifier(random_state=0).fit(X, y).held_out_score_ > 0.95
    assert RVNNClassifier(random_state=0).fit(X, y, groups=groups).held_out_score_ < 0.75


def test_overlapping_windows_never_straddle_a_split():
    first = np.arange(1, 1000, 10)
    about = pd.DataFrame({"first_row": first, "last_row": first + 49, "y": first > 600, "file": "a", "group": None})
    found = find_grouping(about, None, "cases", classify=True, log=True)
    groups, overlap = found.groups, np.abs(first[found.kept] - first[found.kept, None]) < 50
    assert (groups == groups[:, None])[overlap].all() and len(set(groups)) >= 8


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("recordings", [False, True])
def test_repairs_inner_folds_keep_groups_whole(factors, rhythms, monkeypatch, recordings):
    X, y = rhythms() if recordings else factors(60, 4)
    groups, folds, estimate = np.arange(60) % 10, [], repair.robust_covariance
    monkeypatch.setattr(
        repair if recordings else table,
        "robust_covariance",
        lambda *a, **k: (folds.append(a[2].tester), estimate(*a, **k))[1],
    )
    RVNNRegressor(max_epochs=1).fit(X, y, groups=groups)
    by_row = groups.repeat(len(folds[0]) // 60)
    assert pd.Series(folds[0]).groupby(by_row).nunique().max() == 1 and len(set(folds[0])) == 5


@pytest.mark.usefixtures("quick")
def test_shared_corrections_never_see_the_targets_that_judge_them(factors):
    X, y = factors(100, 6)
    estimator = RVNNRegressor(gamma_sparse=0, gamma_low_rank=0, max_epochs=5, random_state=0)
    first = fit_model(estimator, X, y)
    judged = np.flatnonzero(first.tester >= 0)
    y = y.copy()
    y[judged] = y[judged[::-1]]
    before, after = (fit.model.network.graph.sparse for fit in (first, fit_model(estimator, X, y)))
    assert len(judged) == 20 and before.any()
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_a_forward_splitter_trains_each_member_on_the_past_alone(factors, monkeypatch):
    """After the first quarter the target changes its sign, which the first member must not know."""
    X, y = factors(200, 5)
    monkeypatch.setattr("rvnn.estimators.training.ensemble_splits", lambda n, *_: Splits.of(TimeSeriesSplit(3), n))
    fit = fit_model(RVNNRegressor(max_epochs=30, random_state=0), X, np.r_[y[:50], -y[50:]])
    assert fit.tester.tolist() == np.repeat([-1, 0, 1, 2], 50).tolist() and len(fit.held_out[0]) == 150
    repaired = repair_observations(fit.tested.repair, fit.X)
    for readout in fit.tested.readouts:
        first, _, last = readout.outputs(fit.tested.front_ends[readout.front_end].view(repaired))[:, 150:, 0]
        assert np.corrcoef(first, y[150:])[0, 1] > 0.7 and np.corrcoef(last, y[150:])[0, 1] < 0
