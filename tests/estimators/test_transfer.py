import numpy as np
import pandas as pd
import pytest

from rvnn import InputError, RVNNClassifier, RVNNRegressor, load
from rvnn.datasets import damage_table, make_low_rank_regression

DATA = make_low_rank_regression(400, 30, rank=2, noise=0.3, random_state=0)
OLD = pd.DataFrame(DATA.X[:, :10]).add_prefix("old")
NEW = pd.DataFrame(DATA.X[:, 10:] * np.arange(1, 21) + 50).add_prefix("new")
TRAIN, TEST = slice(200), slice(200, None)


def plain(**parameters):
    parameters = {"correction": False, "hidden": 8, "max_epochs": 10, "random_state": 0} | parameters
    return RVNNRegressor.published(**parameters).fit(OLD[TRAIN], DATA.y[TRAIN])


@pytest.fixture(scope="module")
def default(quick_module):
    return RVNNRegressor(random_state=0).fit(OLD[TRAIN], DATA.y[TRAIN])


@pytest.fixture(scope="module")
def moved(default):
    return default.transfer(NEW[:80], paired=OLD[:80])


@pytest.mark.parametrize("changes", [{}, {"covariance": np.eye(10) / 2 + 0.5, "detection_limits": {"old0": -9}}])
def test_filters_answer_the_same_when_every_column_is_doubled_in_other_units(changes):
    """Two copies of each column double the largest eigenvalue, and leave each node's shifted signal as it was."""
    model, doubled = plain(**changes), np.hstack([OLD * 10 + 3, OLD / 7])[:, ::-1]
    once, twice = model.transfer(OLD[TRAIN]), model.transfer(doubled[TRAIN])
    np.testing.assert_allclose(twice.predict(doubled), once.predict(OLD), atol=1e-9)
    assert np.allclose(once.predict(OLD), model.predict(OLD)) == (not changes)
    assert twice.n_features_in_ == 20 and model.n_features_in_ == 10 and not hasattr(twice, "feature_names_in_")


def test_a_transferred_shift_is_that_of_the_new_columns():
    fitted_there = RVNNRegressor.published(shift="precision", correction=False, max_epochs=1).fit(NEW, DATA.y)
    moved = plain(shift="precision").transfer(NEW)
    np.testing.assert_allclose(moved.corrected_covariance_, fitted_there.corrected_covariance_, atol=1e-9)


def test_a_model_that_is_tied_to_its_columns_asks_for_paired_rows(default, moved):
    corrected = plain(correction=True, gamma_sparse=0, gamma_low_rank=0)
    for model, reason in (
        (default, "weights for each"),
        (plain(readout="node"), "weights"),
        (corrected, "E_s"),
        (moved, "map"),
    ):
        with pytest.raises(InputError, match=f"{reason}.*needs `paired`"):
            model.transfer(NEW)


def test_paired_rows_carry_any_model_to_damaged_new_columns(default, moved):
    damaged = pd.DataFrame(damage_table(NEW[TEST], missing=0.2, outliers=0.03, random_state=0), columns=NEW.columns)
    assert moved.score(damaged, DATA.y[TEST]) > default.score(OLD[TEST], DATA.y[TEST]) - 0.03 > 0.85
    back = moved.transfer(OLD[:80], paired=NEW[:80])
    assert back.score(OLD[TEST], DATA.y[TEST]) > 0.85


def test_a_transferred_model_speaks_of_its_new_columns_and_claims_no_score(moved):
    stuck = NEW[TEST].assign(new3=50.0)
    assert moved.health(stuck).query("status != 'ok'").index.tolist() == ["new3"]
    assert moved.explain(NEW[:2]).columns.tolist() == NEW.columns.tolist()
    assert moved.repair_.transform(NEW[:2]).shape == (2, 20) and moved.corrected_covariance_.shape == (10, 10)
    assert moved.held_out_score_ is None and "80 paired rows" in moved.validation_
    with pytest.raises(InputError, match="transferred"):
        moved.predict_interval(NEW)


def test_a_transferred_model_is_saved_used_by_the_commands_and_updated(moved, rvnn):
    moved.save("model")
    np.testing.assert_array_equal(load("model").predict(NEW), moved.predict(NEW))
    NEW[-60:].assign(y=DATA.y[-60:]).to_csv("new.csv", index=False)
    rvnn("report", "model", "new.csv", "--target", "y", "-o", "report.html")
    shifted = DATA.y + 2
    assert load("model").update(NEW[TRAIN], shifted[TRAIN], memory=20).score(NEW[TEST], shifted[TEST]) > 0.7


def test_rows_that_are_not_paired_are_named(default):
    with pytest.raises(InputError, match="same rows"):
        default.transfer(NEW[:80], paired=OLD[:70])
    with pytest.raises(InputError, match="two orders"):
        default.transfer(NEW[:80], paired=OLD[:80][::-1])
    with pytest.raises(InputError, match="own columns"):
        default.transfer(OLD[:80], paired=NEW[:80])
    with pytest.raises(InputError, match="At least 10"):
        default.transfer(NEW[:3], paired=OLD[:3])
    with pytest.warns(UserWarning, match="explains 0%.*same order"):
        plain().transfer(NEW[:80], paired=OLD[80:160])


def test_the_map_does_not_spell_the_row_of_a_rare_value():
    """A weight for a column that is zero in all rows but one would be that row's residual."""
    model, new = plain(), NEW[:80].assign(rare=np.arange(80) == 7).astype(float)
    with pytest.warns(UserWarning, match="No use can be made of 'rare'"):
        weights = model.transfer(new, paired=OLD[:80]).model_.predictor.column_map.weights
    assert np.abs(weights[-1]).max() < 1e-12 < np.abs(weights[:-1]).min()


def test_recordings_move_to_other_channels(rhythms, quick):
    X, y = rhythms(60, 10)
    old, new = X[:, :4], X[:, 4:]
    model = RVNNClassifier(random_state=0).fit(old[:30], y[:30])
    assert model.transfer(new[:10], paired=old[:10]).score(new[30:], y[30:]) > 0.9
    filters = RVNNClassifier.published(correction=False, max_epochs=3).fit(old, y)
    doubled = np.concatenate([old, old], 1)
    np.testing.assert_allclose(filters.transfer(doubled).predict_proba(doubled), filters.predict_proba(old))
    with pytest.raises(InputError, match="40 samples.*48"):
        filters.transfer(new[:, :, :40])
