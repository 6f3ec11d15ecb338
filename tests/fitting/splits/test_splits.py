"""Held-out rows stay held out, and groups stay whole."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn import RVNNClassifier, RVNNRegressor
from rvnn.estimators.training import fit_model
from rvnn.fitting.repair import recordings as repair
from rvnn.fitting.repair import table
from rvnn.fitting.splits import Splits, ensemble_splits
from rvnn.fitting.splits.ordered import forward_splits, stretches
from rvnn.fitting.splits.windows import apart, window_stretches
from rvnn.model.repair.inspection import repair_observations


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
    assert RVNNClassifier(random_state=0).fit(X, y, groups=np.arange(400) % 7).held_out_score_ > 0.95
    assert RVNNClassifier(random_state=0).fit(X, y, groups=groups).held_out_score_ < 0.75
    with pytest.warns(UserWarning, match="Held out whole sets of replicates"):
        assert RVNNClassifier(random_state=0).fit(X, y).held_out_score_ < 0.75


def test_overlapping_windows_never_straddle_a_split():
    first = np.arange(1, 1000, 10)
    stretch = window_stretches((first > 600).astype(int), events=False)
    kept = apart(pd.DataFrame({"first_row": first, "last_row": first + 49, "file": "a"}), stretch)
    groups, overlap = stretch[kept], np.abs(first[kept] - first[kept, None]) < 50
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
@pytest.mark.parametrize("shared", [{"gamma_sparse": 0, "gamma_low_rank": 0}, {"hidden": (8, 8)}])
def test_what_members_share_never_sees_the_targets_that_score_it(factors, shared):
    X, y = factors(100, 6)
    estimator = RVNNRegressor(**shared, kernel=False, max_epochs=5, random_state=0)
    first = fit_model(estimator, X, y)
    scored, y = first.held_out.rows, y.copy()
    y[scored] = y[scored[::-1]]
    second = fit_model(estimator, X, y)
    np.testing.assert_allclose(second.held_out.predictions.outputs, first.held_out.predictions.outputs, atol=1e-4)
    assert len(scored) == 10 and not np.allclose(second.model.network.taps[0], first.model.network.taps[0], atol=1e-4)


@pytest.mark.usefixtures("quick")
def test_rows_that_give_the_score_choose_neither_the_stop_nor_the_gamma(factors):
    X, y = factors(100, 6)
    estimator = RVNNRegressor.published(hidden=4, max_epochs=30, gamma_sparse=0.01, random_state=0)
    first = fit_model(estimator, X, y)
    scored, y = first.held_out.rows, y.copy()
    y[scored] = y[scored[::-1]]
    second = fit_model(estimator, X, y)
    np.testing.assert_allclose(
        second.model.training.history["held_out_loss"], first.model.training.history["held_out_loss"], 1e-4
    )
    np.testing.assert_allclose(second.held_out.predictions.outputs, first.held_out.predictions.outputs, atol=1e-4)


def test_forward_members_know_only_the_past_and_the_model_knows_all(factors):
    """The target changes its sign after the first third. The earliest member must not know, and every head must."""
    (X, y), shuffled = factors(150, 5), np.random.default_rng(0).permutation(150)
    frame = pd.DataFrame(X).add_prefix("x").assign(day=pd.date_range("2020", periods=150))
    fit = fit_model(
        RVNNRegressor(max_epochs=30, random_state=0), frame.iloc[shuffled], np.r_[y[:50], -y[50:]][shuffled]
    )
    assert fit.held_out.tester[shuffled.argsort()].tolist() == [-1] * 50 + np.repeat([4, 3, 2, 1, 0], 20).tolist()

    def correlations(predictor):
        repaired = repair_observations(predictor.repair, fit.model.encoders.nodes(fit.X))
        outputs = [each.outputs(predictor.front_ends[each.front_end].view(repaired)) for each in predictor.readouts]
        return [np.corrcoef(each[:, :, 0], y[shuffled])[-1, :-1] for each in outputs]

    assert all(each[-1] > 0.7 and each[0] < 0.3 for each in correlations(fit.held_out.tested))
    assert all(each.mean() < -0.3 for each in correlations(fit.model.predictor))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 40)), min_size=2, max_size=80))
def test_no_forward_member_is_tested_on_a_time_or_a_subject_that_it_has_learned(rows):
    times, sets = np.transpose(rows)
    splits, _ = forward_splits(times.astype(float), None, sets)
    for train, test in zip(splits.train, splits.test, strict=True):
        assert times[train].max() < times[test].min() and not set(sets[train]) & set(sets[test])
    assert (pd.Series(stretches(times.astype(float), None, sets)[0]).groupby(sets).nunique() == 1).all()


def test_classes_that_were_measured_in_turn_are_split_within_each():
    times, classes = np.arange(90.0), np.arange(90) // 30
    splits, by_class = forward_splits(times, classes, None)
    assert by_class and all(set(classes[rows]) == {0, 1, 2} for rows in [*splits.train, *splits.test])
    assert pd.crosstab(stretches(times, classes, None)[0], classes).to_numpy().tolist() == [[6] * 3] * 5


def test_reserved_rows_are_whole_units_and_advise_no_one():
    units = np.arange(100) // 2
    folds = ensemble_splits(100, None, units, np.random.default_rng(0))
    assert not folds.advisers.diagonal().any() and (folds.tuning == folds.test).all()
    splits = Splits.reserving(folds, units, None)
    assert splits.reserved.sum() == 50 and not set(units[splits.reserved]) & set(units[splits.tuning.any(0)])
