"""Learning from new rows."""

import copy
import math

import numpy as np
import pytest
from saved_models import MODELS

from rvnn import RVNNClassifier, load
from rvnn.data.observations import Observations
from rvnn.fitting.ensemble import stacking
from rvnn.fitting.update.novelty import tracked_quantile
from rvnn.monitoring.health import sensors_of


@pytest.fixture
def model(plant_model):
    return plant_model


def test_targets_teach_a_new_relation_after_loading(model, plant, tmp_path):
    X, y = plant[0], plant[1] + 0.8 * (plant[0].s0 - 20)
    model.save(tmp_path / "model")
    fast, slow = (load(tmp_path / "model").update(X[500:1000], y[500:1000], memory=each) for each in (50, math.inf))
    before, between, after = (each.score(X[1000:], y[1000:]) for each in (model, slow, fast))
    assert before + 0.05 < between < after and after > 0.97
    lower, upper = slow.predict_interval(X[1000:]).T
    assert np.mean((lower < y[1000:]) & (y[1000:] < upper)) > 0.85


def test_the_covariance_follows_the_rows_but_not_a_failed_sensor(model, plant):
    X = 20 + 1.4 * (plant[0][500:] - 20)
    X["s3"] += 6
    with pytest.warns(UserWarning, match=r"'s3' \(shifted\)"):
        assert model.update(X) is model
    np.testing.assert_allclose(model.covariance_.diagonal(), X.var(), rtol=0.25)
    assert model.health(X).status.eq("ok").tolist() == [True] * 3 + [False] + [True] * 4


def test_an_update_that_fails_leaves_the_model_as_it_was(model, plant, monkeypatch, tmp_path):
    X, y = plant[0][500:600], plant[1][500:600]
    model.save(tmp_path / "before")
    with pytest.raises(ValueError, match="each of the 100 rows"):
        model.update(X, y[:5])
    monkeypatch.setattr(stacking, "softmax", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model.update(X, y)
    model.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.parametrize("name", ["regressor", "wide", "published", "recordings"])
def test_a_format_1_model_follows_rows_but_cannot_learn_targets(name):
    model, X = load(MODELS / "1" / f"{name}.rvnn"), np.load(MODELS / "1" / f"{name}.npz")["X"]
    with pytest.raises(ValueError, match="format 1"):
        model.update(X, model.predict(X))
    before = model.covariance_
    assert np.isfinite(model.update(X).covariance_).all() and not np.allclose(model.covariance_, before)
    assert len(model.health(X)) == model.explain(X[:2]).shape[1] == X.shape[1]


def test_intervals_widen_far_from_the_training_rows(model, plant):
    near = plant[0][500:600]
    far = 20 + 4 * (near - 20)
    assert np.median(np.diff(model.predict_interval(far))) > 2 * np.median(np.diff(model.predict_interval(near)))


def in_batches(model, X, y, size, **options):
    model = copy.copy(model)
    for start in range(0, len(X), size):
        model.update(X[start : start + size], None if y is None else y[start : start + size], **options)
    return model


def test_rows_teach_the_same_one_by_one_and_all_at_once(model, plant):
    X, y = plant[0], (plant[1] + 0.5 * (plant[0].s0 - 20)).to_numpy()
    singly, at_once = (in_batches(model, X[500:600], y[500:600], size, memory=100) for size in (1, 100))
    before, one, other = (each.predict(X[1000:]) for each in (model, singly, at_once))
    assert np.std(one - other) < 0.15 * np.std(one - before)
    assert np.linalg.norm(singly.covariance_ - at_once.covariance_) < 0.6 * np.linalg.norm(
        singly.covariance_ - model.covariance_
    )
    widths = [np.diff(each.predict_interval(X[1000:])).mean() for each in (singly, at_once)]
    assert widths[0] == pytest.approx(widths[1], rel=0.25)


@pytest.mark.parametrize("noise", [0, 1])
def test_small_updates_keep_the_coverage(model, plant, noise):
    X, y = plant[0], plant[1] + noise * np.random.default_rng(1).normal(size=1500)
    lower, upper = in_batches(model, X[500:1000], y[500:1000], 20).predict_interval(X[1000:]).T
    assert np.mean((lower < y[1000:]) & (y[1000:] < upper)) == pytest.approx(0.9, abs=0.045)


def test_a_typo_in_a_few_rows_is_left_out_and_a_lasting_jump_is_learned(model, plant):
    X, y = plant
    with pytest.warns(UserWarning, match=r"rows 2: their targets, 1000"):
        typed = in_batches(model, X[500:510], np.where(np.arange(10) == 2, 1000, y[500:510]), 10)
    assert typed.score(X[1000:], y[1000:]) > model.score(X[1000:], y[1000:]) - 0.005
    with pytest.warns(UserWarning, match="Left out") as notices:
        jumped = in_batches(model, X[500:520], y[500:520] + 20, 1, memory=10)
    assert len(notices) == 2 and np.mean(jumped.predict(X[1000:]) - y[1000:]) > 1


def test_small_updates_do_not_learn_a_failed_sensor(model, plant):
    failed = plant[0].assign(s3=plant[0].s3 + 3)
    with pytest.warns(UserWarning, match=r"'s3' \(shifted\)"):
        model = in_batches(model, failed[500:700], None, 5)
    assert model.health(failed[1000:]).status["s3"] == "shifted" and set(model.health(plant[0][1000:]).status) == {"ok"}


def test_learned_rows_are_no_longer_new(model, plant):
    X, y = 20 + 2.5 * (plant[0] - 20), 8 + 2.5 * (plant[1] - 8)

    def outside(model):
        return np.mean(
            model.model_.answer(Observations(X[1000:].to_numpy())).novelty > model.model_.training.usual_novelty
        )

    assert outside(model) > 0.5 and outside(in_batches(model, X[500:1000], None, 500)) > 0.5
    assert outside(in_batches(model, X[500:1000], y[500:1000], 250)) < 0.12


@pytest.mark.parametrize("size", [1, 40, 4000])
def test_a_tracked_quantile_reaches_that_of_the_new_values(size):
    values, limit = 3 * np.random.default_rng(0).chisquare(5, 4000), 11.07
    for part in values.reshape(-1, size):
        limit = tracked_quantile(limit, part, 1 - math.exp(-size / 400))
    assert limit == pytest.approx(3 * 11.07, rel=0.1)


@pytest.mark.usefixtures("quick")
def test_updates_keep_the_class_weights(factors):
    X, y = factors(3000, 6)
    rare = y + np.random.default_rng(1).normal(size=3000) > 2.8
    model = RVNNClassifier(class_weight="balanced", random_state=0).fit(X[:600], rare[:600])
    before, after = (
        each.predict(X[1800:])[rare[1800:]].mean()
        for each in (model, in_batches(model, X[600:1800], rare[600:1800], 400))
    )
    assert before > 0.6 and after > before - 0.1


def test_a_class_that_an_update_lacks_keeps_its_stacking_weights():
    old = stacking.Stacking([0.9, 0.1], [1.0, 1.0])
    new = stacking.update_stacking(old, np.array([[4.0, 1.0], [1.0, 1.0]]), 1.0, np.array([1e4, 1e4, 0]))
    np.testing.assert_allclose(new.by_class, [[0.2, 0.2, 0.9], [0.8, 0.8, 0.1]])
    np.testing.assert_allclose(new({0: np.array([[0.0, 0, 1]]), 1: np.array([[2.0, 0, 0]])}).sum(), 1)


def test_the_first_updated_row_cannot_be_read_from_the_new_file_alone(model, plant):
    """The novelty's centre and the chart start with this row, so either would be a multiple of it."""
    row, before = plant[0][500:501], model.model_
    after = model.update(row, plant[1][500:501]).model_
    z, residuals = (each(row.to_numpy())[0] for each in (sensors_of(before).z_scores, sensors_of(before).residuals))
    assert abs(np.corrcoef(after.predictor.centre[:, 0], z)[0, 1]) < 0.9
    assert abs(np.corrcoef(after.reference.recent.totals[0, 0], residuals)[0, 1]) < 0.9
