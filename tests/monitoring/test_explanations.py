"""Shapley values, and the directions that they show."""

import itertools

import numpy as np
import pandas as pd
import pytest

from rvnn import RVNNClassifier, RVNNRegressor
from rvnn.data.observations import Observations
from rvnn.model.fitted import Model
from rvnn.monitoring.directions import direction
from rvnn.monitoring.shapley import explain, fixed_output


def shapley(model, row):
    """By the definition: the mean, over every order of arrival, of what each feature adds."""
    orders = np.array(list(itertools.permutations(range(len(row)))))
    masks = np.array(list(itertools.product([False, True], repeat=len(row))))[:, ::-1]
    with pytest.warns(UserWarning, match="prior"):
        values = model.predict(np.where(masks, row, np.nan))
    steps = np.diff(values[np.c_[0 * orders[:, 0], (2**orders).cumsum(1)]])
    return np.take_along_axis(steps, orders.argsort(1), 1).mean(0)


@pytest.mark.parametrize(("n_features", "tolerance"), [(4, 1e-8), (8, 0.2)])
def test_explanations_are_shapley_values(factors, n_features, tolerance, monkeypatch):
    X, y = factors(300, n_features)
    model, rows = RVNNRegressor(max_epochs=10, random_state=0).fit(X, y + 0.2 * X[:, 0] * X[:, 1]), X[:6]
    exact, predicted, answer = np.array([shapley(model, row) for row in rows]), [], Model.answer
    monkeypatch.setattr(Model, "answer", lambda self, X: (predicted.append(len(X)), answer(self, X))[1])
    found = model.explain(rows)
    monkeypatch.undo()
    assert np.linalg.norm(found - exact) < tolerance * np.linalg.norm(exact) and sum(predicted) <= 50 * len(rows)
    np.testing.assert_allclose(found.sum(axis=1) + found.attrs["baseline"], model.predict(rows))


def test_a_class_is_explained_by_the_few_features_that_decide_it():
    X = np.random.default_rng(0).normal(size=(400, 50))
    model = RVNNClassifier(max_epochs=5, random_state=0).fit(X, np.where(X[:, 7] + X[:, 30] > 0, "a", "b"))
    X[0, 7], X[1] = np.nan, np.nan
    found = model.explain(X[:20], output="b")
    assert found.iloc[0, 7] == 0 and not found.iloc[1].any()
    np.testing.assert_allclose(found.sum(axis=1)[2:] + found.attrs["baseline"][2:], model.predict_proba(X[2:20])[:, 1])
    ranking = model.feature_ranking(X[:60])
    assert set(ranking.index[:2]) == {"x7", "x30"} and ranking.importance.iloc[1] > 5 * ranking.importance.iloc[2]


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        (None, ["higher values raise", "higher values lower", "no one direction", "'b' raises the answer most"]),
        ([0], ["higher values favour 1", "higher values favour 0", "no one direction", "'b' favours 1"]),
        ([-2, 2], ["higher values favour 2", "higher values favour 0", "no one direction", "'a' favours 0"]),
    ],
)
def test_a_direction_is_that_of_the_true_effect(edges, expected):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 3))).add_prefix("x").assign(kind=rng.choice(["a", "b"], 500))
    y = 2 * X.x0 - 2 * X.x1 + X.x2**2 - 2.5 + 3 * (X.kind == "b")
    model = (RVNNClassifier if edges else RVNNRegressor)(random_state=0).fit(X, np.digitize(y, edges) if edges else y)
    cells = model.model_.inputs.read(Observations(X[:200]))
    found = explain(model.model_, cells, fixed_output(model.model_))
    for column, words in enumerate(expected):
        assert words in direction(model.model_, cells.values, found, column)
