"""Categories of any number of levels: their effects, the cross-fitting, and what a model keeps of them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import f_oneway, norm

from rvnn import RVNNClassifier, RVNNRegressor, load
from rvnn.estimators.inputs import read_first
from rvnn.fitting.encoders import fit_encoders
from rvnn.fitting.encoders.effects import informative_axes, partial_residuals, shrunk_means
from rvnn.fitting.splits import ensemble_splits
from rvnn.fitting.splits.ordered import forward_splits
from rvnn.model.encoders.categories import Indicators, LevelScores
from rvnn.model.linalg.gaussian import Conditional

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def towns(assay):
    """Draws rows with a town, whose effect on the target is as large as that of the numbers."""

    def draw(n_rows, n_towns, seed=0, size=1.0):
        (frame, hidden), town = assay(n_rows, seed), np.random.default_rng(seed + 50).integers(n_towns, size=n_rows)
        effects = size * np.random.default_rng(99).normal(size=n_towns)
        return frame.assign(town=[f"town {each}" for each in town]), hidden + effects[town]

    return draw


def encoding_of(frame, y, folds, forward=None):
    cells, inputs = read_first(RVNNRegressor(), frame, y)
    return fit_encoders(cells, inputs, None, y[:, None], folds, forward)


def test_with_equal_counts_the_shrinkage_is_one_less_the_inverse_of_the_f_statistic():
    levels, rng = np.repeat(np.arange(12), 6), np.random.default_rng(0)
    y = rng.normal(size=12)[levels] + rng.normal(size=72)
    expected = (1 - 1 / f_oneway(*y.reshape(12, 6)).statistic) * (y.reshape(12, 6).mean(1) - y.mean())
    np.testing.assert_allclose(shrunk_means(levels, 12, y[:, None])[:, 0], expected)


@given(st.lists(st.tuples(st.integers(-1, 5), st.floats(-9, 9)), min_size=1, max_size=40))
def test_an_effect_lies_between_zero_and_its_levels_mean(rows):
    levels, y = np.array([each[0] for each in rows]), np.array([each[1] for each in rows])
    seen = pd.Series(y[levels >= 0])
    means = (seen - seen.mean()).groupby(levels[levels >= 0]).mean().reindex(range(6), fill_value=0).to_numpy()
    effects = shrunk_means(levels, 6, y[:, None])[:, 0]
    assert (effects >= np.minimum(means, 0) - 1e-9).all() and (effects <= np.maximum(means, 0) + 1e-9).all()


def test_noise_seldom_has_an_axis_and_a_planted_effect_has_its_own():
    rng = np.random.default_rng(0)
    levels = rng.integers(40, size=400)
    assert np.mean([informative_axes(levels, 40, rng.normal(size=(400, 1)), 3).size for _ in range(300)]) < 0.04
    planted = rng.normal(size=(400, 4)) + np.outer(rng.normal(size=40)[levels], [0.6, 0, 0.8, 0])
    np.testing.assert_allclose(informative_axes(levels, 40, planted, 3).T, [[0.6, 0, 0.8, 0]], atol=0.15)


def test_a_partial_effect_is_that_of_least_squares_beside_a_confounder():
    rng = np.random.default_rng(0)
    levels = rng.integers(6, size=3000)
    x = rng.normal(size=(3000, 1)) + 0.3 * levels[:, None]
    y = 2 * x + np.cos(levels)[:, None] + 0.1 * rng.normal(size=x.shape)
    oracle = np.linalg.lstsq(np.c_[np.eye(6)[levels], x], y)[0][:6, 0]
    found = shrunk_means(levels, 6, partial_residuals([levels], [6], x, y)[0])[:, 0]
    np.testing.assert_allclose(found - found.mean(), oracle - oracle.mean(), atol=0.02)


def test_no_row_is_encoded_with_a_target_of_its_own_fold(towns):
    (frame, y), folds = towns(600, 60), ensemble_splits(600, None, None, np.random.default_rng(0))
    shuffled = y.copy()
    shuffled[folds.test[2]] = y[folds.test[2]][::-1]
    before, after = (encoding_of(frame, each, folds).nodes.values for each in (y, shuffled))
    np.testing.assert_array_equal(before[folds.test[2]], after[folds.test[2]])
    assert abs(before - after)[folds.test[0]].max() > 0.1


def test_a_forward_member_knows_neither_later_targets_nor_later_dates(towns):
    (frame, y), folds = towns(600, 60), ensemble_splits(600, None, None, np.random.default_rng(0))
    frame["day"], forward = pd.date_range("2020", periods=600), forward_splits(np.arange(600.0), None, None)[0]
    changed = np.r_[y[:520], y[520:][::-1]]
    before, after = (encoding_of(frame, each, folds, forward) for each in (y, changed))
    np.testing.assert_array_equal(before.test_nodes.values[200:], after.test_nodes.values[200:])
    trend = before.encoders.first_nodes[5]
    assert set(before.test_nodes.values[520:, trend]) == {519} and before.nodes.values[-1, trend] == 599


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("n_towns", [50, 51, 90])
def test_a_category_is_learned_whatever_its_number_of_levels(towns, n_towns, tmp_path):
    model, (new, y) = RVNNRegressor(random_state=0).fit(*towns(1200, n_towns)), towns(500, n_towns, seed=1)
    model.save(tmp_path / "model")
    assert load(tmp_path / "model").score(new, y) == model.score(new, y) > 0.93
    assert abs(model.held_out_score_ - model.score(new, y)) < 0.03


@pytest.mark.usefixtures("quick")
def test_several_classes_each_get_their_levels(towns):
    frame = towns(900, 75)[0]
    y = np.array(["x", "y", "z"])[frame.town.str[5:].astype(int) % 3]
    assert RVNNClassifier(random_state=0).fit(frame[:750], y[:750]).score(frame[750:], y[750:]) > 0.9


@pytest.mark.usefixtures("quick")
def test_a_category_of_noise_gets_no_node_and_no_credit(towns):
    frame, y = towns(600, 200, size=0)
    with pytest.warns(UserWarning, match="No use is made of 'town'"):
        model = RVNNRegressor(random_state=0).fit(frame, y)
    assert model.node_names_ == list("abcd") and not model.explain(frame[:3]).town.any()


def test_a_category_that_matters_only_through_an_interaction_keeps_its_indicators(towns):
    frame, hidden = towns(600, 12, size=0)
    y = hidden * np.where(frame.town.str[5:].astype(int) % 2, 1, -1)
    assert encoding_of(frame, y, None).encoders.widths[4] == 12


@pytest.mark.usefixtures("quick")
def test_a_category_whose_levels_are_the_held_out_groups_is_not_used(towns):
    frame, y = towns(600, 60)
    model = RVNNRegressor(random_state=0).fit(frame, y, groups=frame.town)
    assert model.node_names_ == list("abcd") and model.held_out_score_ < 0.7


@pytest.mark.usefixtures("quick")
def test_rare_levels_and_people_have_no_name_and_no_effect_of_their_own(towns, tmp_path):
    frame, y = towns(900, 60)
    frame.loc[:7, "town"] = ["Thule"] * 4 + ["Ys"] * 4
    frame["patient"], weights = [f"Person {row % 90}" for row in range(900)], np.ones(900)
    weights[np.flatnonzero(frame.town == "town 3")[1:]] = 0  # The level has a name, but one row is left of it.
    model = RVNNRegressor(random_state=0).fit(frame, y, sample_weight=weights)
    model.save(tmp_path / "model")
    assert not any(name in (tmp_path / "model").read_bytes() for name in (b"Thule", b"Person"))
    assert len({model.predict(frame[:1].assign(town=name))[0] for name in ("Thule", "Ys", "Atlantis")}) == 1
    lone = model.model_.inputs.level_names(4).index("town 3")
    assert not model.model_.encoders.categories[4].scores[lone].any()


@pytest.mark.usefixtures("quick")
def test_an_ordered_level_that_training_never_saw_lies_between_its_neighbours(assay, rvnn):
    (frame, hidden), names = assay(300), ["none", "slight", "mild", "moderate", "severe"]
    grade = np.random.default_rng(3).choice([0, 1, 3, 4], 300)
    frame = frame.assign(grade=pd.Categorical.from_codes(grade, names, ordered=True))
    frame.assign(y=hidden + grade).to_parquet("train.parquet")
    rvnn("fit", "train.parquet", "--target", "y", "-o", "model")
    for model in load("model"), RVNNRegressor(random_state=0).fit(frame, hidden + grade):
        np.testing.assert_allclose(np.diff(model.predict(frame.iloc[[0] * 5].assign(grade=names))), 1, atol=0.35)


@pytest.mark.usefixtures("quick")
def test_unnamed_levels_are_reported_only_when_commoner_than_in_training(towns, rvnn):
    (frame, y), new = towns(400, 70), towns(300, 70, seed=1)[0]
    frame.assign(y=y).to_csv("train.csv", index=False)
    rvnn("fit", "train.csv", "--target", "y", "-o", "model")
    assert not new.town.isin(load("model").model_.inputs.level_names(4)).all()
    new.to_csv("usual.csv", index=False)
    assert "town" not in rvnn("predict", "model", "usual.csv").err
    rvnn("check", "model", "usual.csv")
    new.loc[100:, "town"] = "Atlantis"
    new.to_csv("odd.csv", index=False)
    assert "such as 'Atlantis'" in rvnn("predict", "model", "odd.csv").err
    assert "town  new levels" in rvnn("check", "model", "odd.csv", status=1).out
    with pytest.warns(UserWarning, match="such as 'Atlantis'"):
        assert load("model").health(new).status.tolist() == ["ok"] * 4 + ["new levels"]


def test_a_levels_probability_is_that_of_linear_discriminant_analysis():
    """The row's other cell is the level's score plus noise, and the node's conditional is the Gaussian one."""
    scores, prior, noise, seen = np.array([-1.0, 0.2, 2.0]), np.array([0.5, 0.3, 0.2]), 0.7, np.array([[-0.4], [1.5]])
    centre, variance = prior @ scores, prior @ (scores - prior @ scores) ** 2
    gain = variance / (variance + noise**2)
    moments = Conditional(centre + gain * (seen - centre), np.full((2, 1), variance * (1 - gain)))
    found = LevelScores(np.r_[scores, np.nan][:, None], prior, ["effect"]).probabilities(moments)
    oracle = prior * norm.pdf(seen, scores, noise)
    np.testing.assert_allclose(found, oracle / oracle.sum(1, keepdims=True))


@given(st.integers(1, 6), st.booleans())
def test_indicators_lead_back_to_their_levels(n_levels, pooled):
    encoder, cells = Indicators(n_levels, pooled), np.r_[np.arange(n_levels + 1), np.nan]
    nodes = encoder.encode(cells)
    assert np.isnan(nodes).all(1).tolist() == [False] * n_levels + [not pooled, True]
    assert encoder.probabilities(Conditional(nodes[:-2], 0)).argmax(1).tolist() == list(range(n_levels))
