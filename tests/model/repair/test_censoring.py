"""Cells beyond a detection limit."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rvnn import CovarianceRepair, RVNNRegressor, load
from rvnn.data.cells import read_cells
from rvnn.data.observations import Observations
from rvnn.datasets import make_low_rank_regression
from rvnn.model.linalg.gaussian import Conditional
from rvnn.model.repair.censoring import Bounds, truncated_mean, truncated_quantile
from rvnn.model.repair.imputers import Imputers


@pytest.fixture(scope="module")
def log_normal():
    return np.exp(make_low_rank_regression(1000, 10, rank=3, noise=0.5, random_state=0).X)


@given(limit=st.decimals(-1e6, 1e6, places=3).map(float), side=st.sampled_from([-1, 1]))
def test_a_limit_survives_a_frame(limit, side):
    frame = pd.DataFrame([[f"{'<' if side < 0 else '>'}{limit}", np.nan, -np.nan, np.inf, 1.0]])
    found = Observations.concatenate([Observations(np.ones((1, 5))), read_cells(frame).observations()])
    assert found.side.tolist() == [[0] * 5, [side, 0, 0, 0, 0]] and found.limit[1, 0] == limit


def test_fills_lie_under_a_detection_limit_and_beat_any_constant(log_normal):
    limit = np.quantile(log_normal[:, 0], 0.25)
    below, X = log_normal[:, 0] <= limit, log_normal.copy()
    X[below, 0] = limit
    repair = CovarianceRepair(detection_limits={0: limit}).fit(X)
    fills, draws = repair.transform(X)[below, 0], repair.sample(X, 3, 0)[:, below, 0]
    assert min(fills.min(), draws.min()) >= 0 and max(fills.max(), draws.max()) < limit
    assert np.mean((fills - log_normal[below, 0]) ** 2) < 0.85 * log_normal[below, 0].var()


def test_the_estimators_read_limits_in_text_as_in_the_parameter(log_normal, tmp_path):
    frame, y = pd.DataFrame(log_normal[:200, :4]).add_prefix("x"), np.log(log_normal[:200, 0])
    text = frame.assign(x0=frame.x0.astype(object).mask(frame.x0 <= 0.5, "<0.5"))
    RVNNRegressor(detection_limits={"x0": 0.5}, max_epochs=2, random_state=0).fit(frame, y).save(tmp_path / "model")
    worded = RVNNRegressor(max_epochs=2, random_state=0).fit(text, y)
    np.testing.assert_allclose(load(tmp_path / "model").predict(frame), worded.predict(text))
    assert worded.repair_.transform(text)[frame.x0 <= 0.5, 0].max() < 0.5


@pytest.mark.parametrize("word", ["n.d.", "ND", "<LOD", "< loq", "BLQ"])
def test_undetected_cells_lie_below_the_smallest_measured_value(rvnn, log_normal, word):
    frame = pd.DataFrame(log_normal[:150, :3].round(3), columns=list("abc"))
    low, high = frame.a < 0.5, frame.b > 3
    frame.astype(object).assign(
        a=frame.a.astype(object).mask(low, word), b=frame.b.astype(object).mask(high, ">3")
    ).to_csv("in.csv", index=False)
    found = pd.read_csv(io.StringIO(rvnn("repair", "in.csv", "--changes", "list.csv", "--fill-only").out))
    assert found.a[low].between(0, frame.a[~low].min(), "left").all() and (found.b[high] > 3).all()
    assert pd.read_csv("list.csv").reason.value_counts().to_dict() == {
        "below limit": low.sum(),
        "above limit": high.sum(),
    }


def test_the_command_keeps_limits_beside_categories(rvnn, log_normal):
    frame = pd.DataFrame(log_normal[:100, :3].round(2), columns=list("aby")).assign(kind=["p", "q"] * 50)
    frame = frame.assign(a=frame.a.astype(object).mask(frame.a < 0.6, "<0.6"))
    frame.to_csv("in.csv", index=False)
    assert "0.0% of the values are missing" in rvnn("fit", "in.csv", "--target", "y", "-o", "model").out
    found = pd.read_csv(io.StringIO(rvnn("predict", "model", "in.csv").out))
    np.testing.assert_allclose(found.prediction, load("model").predict(frame.drop(columns="y")))


@pytest.mark.parametrize(("low", "high"), [(-5e4, 0.3), (-1, 0.5), (2, 5e4), (-5e4, -60), (70, 5e4)])
def test_a_truncated_gaussians_quantiles_and_mean_are_scipys(low, high):
    one, levels = np.ones((1, 1)), [0.01, 0.3, 0.5, 0.7, 0.99]
    scale, given, bounds = Imputers(None, None), Conditional(one, 4 * one), Bounds(one > 0, low * one, high * one)
    oracle = stats.truncnorm((low - 1) / 2, (high - 1) / 2, 1, 2)
    found = sorted(truncated_quantile(scale, given, bounds, level).item() for level in levels)
    np.testing.assert_allclose(found, oracle.ppf(levels), rtol=1e-6)
    assert truncated_mean(scale, given, bounds).mean.item() == pytest.approx(oracle.mean(), abs=0.05 * oracle.std())


def test_any_nan_is_missing(assay):
    """pandas gives the NaN of a SAS file other bits than NumPy's own."""
    (X, y), holes = assay(), np.random.default_rng(0).random((80, 4)) < 0.1
    tables = (np.where(holes, nan, X) for nan in (np.nan, np.uint64(0xFFFFFE0000000000).view(np.float64)))
    np.testing.assert_array_equal(*(RVNNRegressor(max_epochs=1, random_state=0).fit(X, y).predict(X) for X in tables))


def test_a_row_below_every_limit_is_a_low_one(assay, assay_model):
    model, low = load(assay_model), ("<" + assay()[0].quantile([0.1]).astype(str))
    assert model.predict(low)[0] < -1 and (model.explain(low) < 0).all(axis=None)


def test_a_censored_column_is_imputed_without_bias_before_and_after_updates(assay):
    def rows(seed):
        X, y = assay(400, seed, noise=1)
        return X.assign(a=X.a.astype(object).mask(X.a < 9.7, "<9.7")), y

    def bias():
        return np.mean(model.repair_.transform(test.assign(a=np.nan))[:, 0] - test.a)

    model, test = RVNNRegressor(max_epochs=1, kernel=False, random_state=0).fit(*rows(0)), assay(1000, 9, noise=1)[0]
    assert abs(bias()) < 0.15
    for seed in range(1, 5):
        model.update(rows(seed)[0])
    assert abs(bias()) < 0.15
