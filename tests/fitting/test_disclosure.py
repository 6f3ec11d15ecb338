"""A model file gives no training row back. Each recovery here is exact on the files of release 0.2.0."""

import numpy as np
import pandas as pd
import pytest

from rvnn import RVNNClassifier, RVNNRegressor, load
from rvnn.devices import as_tensors
from rvnn.fitting.features import views
from rvnn.fitting.readouts.kernel_update import old_root
from rvnn.model.readouts.kernel import KernelReadout

pytestmark = pytest.mark.usefixtures("brief")

N_ROWS, N_NUMBERS = 150, 6
PERSON = np.array([1.3, -0.9, 0.7, 1.1, -1.4, 0.8])  # the values of the person whom the attacker is after
NEAR = 0.1  # standard deviations. A recovery whose mean error is under this has read the row.


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    X = 0.6 * rng.normal(size=(N_ROWS, 1)) + 0.8 * rng.normal(size=(N_ROWS, N_NUMBERS))
    X[0] = PERSON
    return pd.DataFrame(X).add_prefix("x"), X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=N_ROWS)


@pytest.fixture
def stolen(tmp_path):
    def through_a_file(estimator, X, y):
        estimator.set_params(random_state=0).fit(X, y).save(tmp_path / "model")
        return load(tmp_path / "model").model_

    return through_a_file


def kernels(model):
    return [each for each in model.predictor.readouts if isinstance(each, KernelReadout)]


def sums_of(kernel):
    """Anyone with the file can rebuild the sums that an update goes on from."""
    return old_root(as_tensors(kernel, "cpu"), kernel.sums).numpy()


def from_sums(model):
    """Undo the first kernel's filter. Each of a node's or a target's cross-moments is then a weighted mean row."""
    kernel = kernels(model)[0]
    rest, width = sums_of(kernel)[:, kernel.centres.shape[1] :], kernel.filter.shape[2]
    ones = rest[:, width : width + 1]
    nodes = rest[:, :width] @ np.linalg.pinv(kernel.filter[0]) + ones * kernel.origin
    marks = np.c_[nodes[:, N_NUMBERS:], rest[:, width + 1 :]]
    marks = np.c_[
        marks, marks[:, :, None].repeat(marks.shape[1], 2).reshape(len(marks), -1) - np.tile(marks, marks.shape[1])
    ]
    with np.errstate(all="ignore"):
        rows = (marks.T @ nodes / (marks.T @ ones))[:, :N_NUMBERS]
    scaling = model.predictor.repair.scaling
    return rows * scaling.spread[:N_NUMBERS] + scaling.centre[:N_NUMBERS]


def from_covariance(covariance, mean):
    """A column, or a difference of two, that only one row moves has covariances in proportion to that row.

    The attacker is granted the best factor.
    """
    marks = covariance[N_NUMBERS:, :N_NUMBERS]
    marks = np.r_[marks, (marks[:, None] - marks).reshape(-1, N_NUMBERS)]
    with np.errstate(all="ignore"):
        return mean + marks * (marks @ (PERSON - mean) / (marks**2).sum(1))[:, None]


def least_error(rows):
    return np.nanmin(np.r_[np.abs(rows - PERSON).mean(1), np.inf])


def recoveries(model, frame):
    spread = model.predictor.repair.scaling.spread
    covariance = model.network.graph.parts()[0] * np.outer(spread, spread)
    rows = from_covariance(covariance, frame.iloc[:, :N_NUMBERS].mean().to_numpy())
    return np.r_[rows, from_sums(model)] if kernels(model) else rows


def first(value, others):
    return [value, *np.resize(others, N_ROWS - 1)]


LONE = {
    "category": {"country": first("Iceland", ["France", "Spain", "Italy"])},
    "one": {"rare": first(1, [0])},
    "large beside small": {"rare": [50, 0.1, *[0] * (N_ROWS - 2)]},
    "exception": {"sex": first(1, [0, 1]), "gender": first(0, [0, 1])},
}


@pytest.mark.parametrize("kind", LONE)
def test_the_only_row_of_its_kind(people, stolen, kind, tmp_path):
    frame = people[0].assign(**LONE[kind])
    assert least_error(recoveries(stolen(RVNNRegressor(), frame, people[1]), frame)) > NEAR
    assert b"Iceland" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("kind", ["category", "one"])
def test_the_published_model_too(people, stolen, kind):
    frame = people[0].assign(**LONE[kind])
    assert least_error(recoveries(stolen(RVNNRegressor.published(max_epochs=1), frame, people[1]), frame)) > NEAR


@pytest.mark.parametrize("n_more", [0, 60], ids=["tall", "wide"])
def test_the_only_row_whose_category_was_filled(people, stolen, n_more, monkeypatch):
    """A filled category breaks the tie between its indicators, in the covariance of the ranks' Matérn kernel."""
    monkeypatch.setattr(views, "kernels_for", lambda ranks, extremes: (views.MATERN,))
    more = pd.DataFrame(np.random.default_rng(1).normal(size=(N_ROWS, n_more))).add_prefix("more")
    model = stolen(RVNNRegressor(), pd.concat([people[0], more], axis=1).assign(**LONE["category"]), people[1])
    covariance = kernels(model)[1].graph.base
    assert np.linalg.eigvalsh(covariance[-3:, -3:])[0] < 1e-6 * covariance[-1, -1]


@pytest.mark.parametrize("copies", [1, 8])
def test_the_only_member_of_a_class(people, stolen, copies):
    frame, y = people
    frame.iloc[:copies] = PERSON
    model = stolen(RVNNClassifier(), frame, np.where(frame.index < copies, "rare", np.where(y > 0, "a", "b")))
    assert least_error(from_sums(model)) > NEAR and model.targets.labels.tolist() == ["a", "b", "rare"]


def test_a_person_whose_row_is_repeated(people, stolen, tmp_path):
    frame, y = people
    frame.iloc[:30], y[:30] = PERSON, y[0]
    frame = frame.assign(country=["Iceland"] * 30 + ["France", "Spain"] * 60, rare=1 * (frame.index < 30))
    model = stolen(RVNNRegressor(), frame, y)
    repair, kernel = model.predictor.repair, kernels(model)[0]
    centres = kernel.centres[0] @ np.linalg.pinv(kernel.filter[0]) + kernel.origin
    means = [imputers.transform(imputers.mixtures.means) for imputers in repair.scales if imputers.mixtures]
    stored = repair.scaling.inverse(np.concatenate([centres, *means]))[:, :N_NUMBERS]
    assert least_error(np.r_[recoveries(model, frame), stored]) > NEAR
    assert b"Iceland" not in (tmp_path / "model").read_bytes()


def test_the_sums_of_a_small_table_do_not_single_out_its_rows(people, stolen):
    """With fewer rows than terms, the sums' null space would be orthogonal to the training rows, and to no others."""
    X, y = people[0].to_numpy(), people[1]
    model = stolen(RVNNRegressor(repair=False), X[:40], y[:40])
    kernel = kernels(model)[0]
    filtered = (model.predictor.repair.scaling.transform(X) - kernel.origin) @ kernel.filter[0]
    distance = np.linalg.norm(filtered[:, None] - kernel.centres[0], axis=2)
    features = np.c_[(1 + distance) * np.exp(-distance), filtered, np.ones(len(X))]
    root = sums_of(kernel)[: features.shape[1], : features.shape[1]]
    leverage = np.square(np.linalg.solve(root.T, features.T)).sum(0)
    assert np.abs(leverage[:40] - 1).mean() > 0.2


def test_rare_levels_are_one_unnamed_level_that_can_still_be_learned(people, tmp_path):
    frame, y = people
    frame["town"] = [f"Hamlet {k // 2}" for k in range(30)] + ["Paris", "Rome"] * 60
    frame["patient"] = [f"Person {k // 3}" for k in range(N_ROWS)]
    RVNNRegressor(random_state=0).fit(frame, y + 5 * (frame.index < 30)).save(tmp_path / "model")
    assert not any(word in (tmp_path / "model").read_bytes() for word in (b"Hamlet", b"Person"))
    model = load(tmp_path / "model")
    assert (model.predict(frame.assign(town="Nowhere")) - model.predict(frame.assign(town="Rome"))).mean() > 3


def test_an_update_after_loading_goes_on_from_what_was_learned(factors, tmp_path):
    X, y = factors(700, 6)
    y = y + np.sin(2 * X[:, 0])
    RVNNRegressor(random_state=0).fit(X[:300], y[:300]).save(tmp_path / "model")
    model = load(tmp_path / "model")
    before = model.predict(X[500:])
    assert np.std(model.update(X[300:302], y[300:302], memory=np.inf).predict(X[500:]) - before) < 0.05 * y.std()
    assert model.update(X[300:500], y[300:500] + 2, memory=20).score(X[500:], y[500:] + 2) > 0.5
