import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score

from rvnn import RVNNClassifier, RVNNRegressor, load
from rvnn.datasets import damage_table, make_low_rank_regression

pytestmark = pytest.mark.usefixtures("quick_module")

TRAIN, TEST = slice(300), slice(300, None)


@pytest.fixture(scope="module")
def data(factors):
    return factors(600)


def fit(X, y):
    return RVNNRegressor(max_epochs=10, random_state=0).fit(X[TRAIN], y[TRAIN])


@pytest.fixture(scope="module")
def clean(data):
    return fit(*data)


@pytest.fixture
def assert_as_clean(data, clean):
    X, y = data

    def check(model, odd):
        assert model.score(odd[TEST], y[TEST]) > clean.score(X[TEST], y[TEST]) - 0.03

    return check


@pytest.mark.parametrize(
    "change",
    [lambda X: np.c_[X, X[:, 0]], lambda X: X - X.mean(1, keepdims=True), lambda X: X * np.logspace(-13, 6, 20)],
    ids=["duplicated", "average-referenced", "scales"],
)
def test_dependent_or_scaled_columns(data, assert_as_clean, change):
    X = change(data[0])
    model = fit(X, data[1])
    assert_as_clean(model, X)
    np.linalg.cholesky(model.covariance_)


@pytest.mark.parametrize("values", [[7.0] * 600, [], [3.0], [3.0, 4.0]], ids=["constant", "empty", "one", "two"])
def test_a_useless_column_is_named(data, assert_as_clean, values):
    X = pd.DataFrame(data[0]).add_prefix("x").assign(odd=pd.Series(values, dtype=float))
    with pytest.warns(UserWarning, match="'odd'"):
        assert_as_clean(fit(X, data[1]), X)


def test_a_sensor_that_fails_later(data, clean, assert_as_clean):
    assert_as_clean(clean, np.where(np.arange(20) == 3, np.nan, data[0]))


def test_an_empty_row_gets_the_prior(data, clean):
    with pytest.warns(UserWarning, match="prior"):
        assert clean.predict(np.full((1, 20), np.nan))[0] == pytest.approx(data[1][TRAIN].mean())


@pytest.mark.parametrize("value", [1e6, 1e300, np.inf, -np.inf])
def test_one_wild_cell(data, assert_as_clean, value):
    X = data[0].copy()
    X[[5, 500], 2] = value
    model = fit(X, data[1])
    assert model.repair_.flag(X)[[5, 500], 2].all()
    assert_as_clean(model, X)


@pytest.mark.parametrize("shape", [(60, 30), (20, 200), (50, 1), (6, 3), (40, 350)])
@pytest.mark.parametrize("published", [False, True])
def test_small_shapes(factors, shape, published):
    X, y = factors(*shape)
    parameters = {"max_epochs": 2} if published else {}
    regressor, classifier = (kind.published if published else kind for kind in (RVNNRegressor, RVNNClassifier))
    assert np.isfinite(regressor(**parameters).fit(X, y).predict(X)).all()
    assert np.isfinite(classifier(**parameters).fit(X, y > np.median(y)).predict_proba(X)).all()


def test_columns_in_another_order_are_refused(sheet):
    model = RVNNClassifier(max_epochs=1).fit(sheet.iloc[:, :5], sheet.label)
    with pytest.raises(ValueError, match="order"):
        model.predict(sheet.iloc[:, 4::-1])


@pytest.mark.parametrize("labels", [["b", "a", "only"], [True, False, False], [10, -3, 7]], ids=str)
def test_labels_come_back(factors, tmp_path, labels):
    X, y = factors(100, 8)
    y = np.array(labels)[np.r_[2, y[1:] > 0]]
    RVNNClassifier(random_state=0).fit(X, y).save(tmp_path / "model")
    predicted = load(tmp_path / "model").predict(X)
    assert predicted.dtype.kind == y.dtype.kind and (predicted == y).mean() > 0.85


def test_balanced_weights_raise_the_rare_class_recall(factors):
    X, y = factors(2600, noise=3)
    rare = y > np.quantile(y, 0.95)
    plain, balanced = (
        recall_score(
            rare[600:],
            RVNNClassifier(class_weight=each, max_epochs=10, random_state=0).fit(X[:600], rare[:600]).predict(X[600:]),
        )
        for each in (None, "balanced")
    )
    assert balanced > plain + 0.15


def test_unit_weights_change_nothing_and_the_array_is_never_changed(data, clean):
    X = data[0][TRAIN].copy()
    X.flags.writeable = False
    weighted = RVNNRegressor(max_epochs=10, random_state=0).fit(X, data[1][TRAIN], sample_weight=np.ones(300))
    np.testing.assert_array_equal(weighted.predict(X), clean.predict(X))
    np.testing.assert_array_equal(X, data[0][TRAIN])


def test_a_row_alone_in_a_batch_and_after_loading(data, clean, tmp_path):
    X = damage_table(data[0][TEST], missing=0.2, outliers=0.05, random_state=0)
    clean.save(tmp_path / "model")
    together = clean.predict(X)
    np.testing.assert_allclose([clean.predict(row[None])[0] for row in X[:40]], together[:40], rtol=0, atol=1e-7)
    np.testing.assert_allclose(load(tmp_path / "model").predict(X), together, rtol=0, atol=1e-7)


def test_a_float32_memory_map(data, assert_as_clean, tmp_path):
    np.save(tmp_path / "X.npy", data[0].astype(np.float32))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_as_clean(fit(X, data[1]), X)


def test_categories_are_features_and_an_unseen_one_is_missing(factors):
    X, y = factors(300, 4)
    site = np.array(["north", "south", "west"])[np.arange(300) % 3]
    frame, y = (
        pd.DataFrame(X).add_prefix("x").assign(site=site, who=[f"p{k}" for k in range(300)]),
        y + 5 * (site == "west"),
    )
    with pytest.warns(UserWarning, match="Left out 'who'"):
        model = RVNNRegressor(random_state=0).fit(frame, y)
    importance = model.feature_importance(frame, y)
    assert importance.argmax() == 4 and importance[5] == 0
    np.testing.assert_array_equal(model.predict(frame.assign(site="east")), model.predict(frame.assign(site=None)))
    np.testing.assert_array_equal(model.predict(frame.assign(site=" WEST")), model.predict(frame.assign(site="west")))


def test_intervals_cover_the_most_damaged_rows_as_well_as_the_least():
    data, rng = make_low_rank_regression(7500, 20, noise=0.3, random_state=0), np.random.default_rng(0)
    X = np.where(rng.random(data.X.shape) < rng.uniform(0, 0.6, (7500, 1)), np.nan, data.X)
    lower, upper = RVNNRegressor(max_epochs=5, random_state=0).fit(X[:1500], data.y[:1500]).predict_interval(X[1500:]).T
    least, _, most = np.split(np.isnan(X[1500:]).sum(1).argsort(kind="stable"), 3)
    for rows in least, most:
        assert 0.87 < ((lower < data.y[1500:]) & (data.y[1500:] < upper))[rows].mean() < 0.93
    assert (upper - lower)[most].mean() > 1.1 * (upper - lower)[least].mean()
