"""A new repair or readout takes one file, and one line in the table of fits. Here `setitem` adds that line."""

from dataclasses import replace

import numpy as np
import pytest
import toy_readout
import toy_repair

from rvnn import CovarianceRepair, InputError, RVNNRegressor, load
from rvnn.fitting.stages import READOUTS, REPAIRS
from rvnn.persist.schema import STAGES

pytestmark = pytest.mark.usefixtures("quick")


def assert_saved_once_named(model, kind, X, path, monkeypatch):
    with pytest.raises(InputError, match=f"{kind.__name__} cannot be saved until.*STAGES"):
        model.save(path)
    assert not path.exists()
    monkeypatch.setitem(STAGES, "toy", kind)
    model.save(path)
    np.testing.assert_array_equal(load(path).predict(X), model.predict(X))


def test_a_new_repair_gets_draws_health_updates_and_saving(factors, monkeypatch, tmp_path):
    monkeypatch.setitem(REPAIRS, toy_repair.MeanRepair, toy_repair.FIT)
    X, y = factors(200, 5)
    model, row = RVNNRegressor(random_state=0).fit(X, y), np.array([[np.nan, 99, *X[0, 2:]]])
    for repair in model.repair_, CovarianceRepair().fit(X):
        np.testing.assert_allclose(repair.transform(row)[0], [*np.median(X[:, :2], 0), *X[0, 2:]])
        draws = repair.sample(row, 20, 0)[:, 0]
        assert [len(set(column)) for column in draws.T] == [2, 2, 1, 1, 1]
    assert model.health(X + [0, 0, 20, 0, 0]).status.tolist() == ["ok", "ok", "shifted", "ok", "ok"]
    assert model.explain(X[:2]).sum(axis=1).to_numpy() == pytest.approx(model.predict(X[:2]) - y.mean())

    model.update(X + 0.2, y, memory=1)
    np.testing.assert_allclose(model.repair_.location_, X.mean(0) + 0.2, atol=0.01)
    assert_saved_once_named(model, toy_repair.MeanRepair, row, tmp_path / "model", monkeypatch)


def test_a_new_repair_with_no_update_says_so(factors, monkeypatch):
    monkeypatch.setitem(REPAIRS, toy_repair.MeanRepair, replace(toy_repair.FIT, update=None))
    X, y = factors(60, 4)
    with pytest.raises(InputError, match="MeanRepair, has no update"):
        RVNNRegressor(random_state=0).fit(X, y).update(X)


def test_a_new_readout_is_stacked_updated_and_saved(monkeypatch, tmp_path):
    X = np.random.default_rng(0).uniform(-1, 1, (400, 3))
    y, turned = X[:, 0] ** 2, X[:, 1] ** 2
    model = RVNNRegressor(kernel=False, simulate_damage=False, random_state=0)
    assert model.fit(X[:200], y[:200]).score(X[200:], y[200:]) < 0.7

    monkeypatch.setitem(READOUTS, toy_readout.SquaresReadout, toy_readout.FIT)
    assert model.fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.98
    assert model.repair_.sample([[np.nan, 0, 0]], 9, 0)[:, 0, 0].std() > 0.2
    assert model.score(X[200:], turned[200:]) < 0
    assert model.update(X[:200], turned[:200], memory=1).score(X[200:], turned[200:]) > 0.6
    assert_saved_once_named(model, toy_readout.SquaresReadout, X, tmp_path / "model", monkeypatch)
