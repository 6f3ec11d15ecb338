"""Health, explanations, updates and pipes."""

import copy
import io
import itertools
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_models import MODELS

from rvnn import CovarianceRepair, RVNNClassifier, RVNNRegressor, load
from rvnn.fitting.ensemble import stacking
from rvnn.model.fitted import Model


@pytest.fixture(scope="module")
def plant(factors):
    X, y = factors(1500, 8)
    return pd.DataFrame(X + 20).add_prefix("s"), y + 8


@pytest.fixture(scope="module")
def fitted(plant):
    return RVNNRegressor(random_state=0).fit(plant[0][:500], plant[1][:500])


@pytest.fixture
def model(fitted):
    return copy.copy(fitted)


FAULTS = {
    "lost": (lambda x, rng: x * np.nan, 0.6),
    "stuck": (lambda x, rng: 0 * x + 20.5, 20.5),
    "shifted": (lambda x, rng: x + 2, 2),
    "noisy": (lambda x, rng: x + 3 * rng.normal(size=len(x)), 3),
    "other units": (lambda x, rng: x * 1000, 1000),
}


@pytest.mark.parametrize("status", FAULTS)
def test_a_fault_is_named_with_its_size_and_start(model, plant, status):
    batch, (fault, size) = plant[0][500:700].copy(), FAULTS[status]
    batch.iloc[80:, 3] = fault(batch.iloc[80:, 3], np.random.default_rng(0))
    found = model.health(batch)
    assert found.status.tolist() == ["ok"] * 3 + [status] + ["ok"] * 4 and found.index[3] == "s3"
    assert found["size"].iloc[3] == pytest.approx(size, rel=0.25) and abs(found.since.iloc[3] - 80) <= 5
    pd.testing.assert_frame_equal(model.repair_.health(batch), found)


def test_a_plant_that_runs_high_has_no_failed_sensor(model, plant):
    rows = plant[0][500:]
    assert set(model.health(rows[rows.s0 > rows.s0.quantile(0.8)]).status) == {"ok"}


def test_residuals_that_drift_in_time_raise_no_alarm():
    rng = np.random.default_rng(0)
    slow = pd.DataFrame(rng.normal(size=(6000, 8))).ewm(alpha=0.02).mean().to_numpy()[500:] * 10
    X = slow[:, :2] @ rng.normal(size=(2, 6)) + 0.4 * slow[:, 2:]
    repair = CovarianceRepair().fit(X[:3000])
    assert sum((repair.health(batch).status != "ok").any() for batch in np.split(X[3000:], 10)) <= 1


def test_channels_have_a_health(rhythms):
    repair, X = CovarianceRepair().fit(rhythms()[0]), rhythms(seed=1)[0]
    assert set(repair.health(X).status) == {"ok"}
    X[20:, 1], X[:, 4] = 0.5, X[:, 4] + np.random.default_rng(0).normal(size=(60, 48))
    found = repair.health(X)
    assert found.status.tolist() == ["ok", "stuck", "ok", "ok", "noisy", "ok"] and found.since.iloc[1] == 20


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


def test_targets_teach_a_new_relation_after_loading(fitted, plant, tmp_path):
    X, y = plant[0], plant[1] + 0.8 * (plant[0].s0 - 20)
    fitted.save(tmp_path / "model")
    fast, slow = (load(tmp_path / "model").update(X[500:1000], y[500:1000], memory=each) for each in (50, math.inf))
    before, between, after = (each.score(X[1000:], y[1000:]) for each in (fitted, slow, fast))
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
    monkeypatch.setattr(stacking, "simplex_weights", lambda *_: 1 / 0)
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


def test_one_row_at_a_time(model, plant):
    X, y = plant
    for row in range(500, 505):
        model.update(X[row : row + 1], y[row : row + 1])
    assert model.score(X[1000:], y[1000:]) > 0.9


def test_intervals_widen_far_from_the_training_rows(model, plant):
    near = plant[0][500:600]
    far = 20 + 4 * (near - 20)
    assert np.median(np.diff(model.predict_interval(far))) > 2 * np.median(np.diff(model.predict_interval(near)))


@pytest.fixture
def files(rvnn, fitted, plant):
    fitted.save("model")
    frame = plant[0][500:700].round(3).assign(y=plant[1][500:700])
    frame.to_csv("sound.csv", index=False)
    frame.assign(s2=frame.s2.where(frame.index < 600, 19.0)).to_csv("stuck.csv", index=False)
    return frame


def test_check_update_and_their_notices(rvnn, files):
    assert "0 of 8 sensors" in rvnn("check", "model", "sound.csv").out
    assert "s2  stuck since row 101: it reads 19" in rvnn("check", "model", "stuck.csv", status=1).out
    assert json.loads(rvnn("check", "model", "stuck.csv", "--json", status=1).out)["failed"] == ["s2"]
    assert "'s2' is stuck" in rvnn("predict", "model", "stuck.csv").err
    assert "'s2' is stuck" in rvnn("evaluate", "model", "stuck.csv", "--target", "y").err
    assert not rvnn("predict", "model", "sound.csv").err
    (20 + 3 * (files - 20)).to_csv("far.csv", index=False)
    assert "outside what the model has seen" in rvnn("predict", "model", "far.csv").err
    assert "200 of them with a target" in rvnn("update", "model", "sound.csv", "--target", "y", "-o", "new").err
    X = files.iloc[:, :8]
    np.testing.assert_allclose(load("new").predict(X), load("model").update(X, files.y).predict(X), atol=1e-6)
    assert "overwritten" in rvnn("update", "model", "sound.csv", "-o", "model", status=2).err


def test_predict_adds_reasons_and_flags(rvnn, files):
    files.loc[503, "s5"] = 900
    files[:8].to_csv("few.csv", index=False)
    found = pd.read_csv(io.StringIO(rvnn("predict", "model", "few.csv", "--explain", 2, "--flags").out))
    shares = load("model").explain(files.iloc[:8, :8])
    assert found.feature_1.tolist() == shares.abs().idxmax(axis=1).tolist()
    np.testing.assert_allclose(found.share_1.abs(), shares.abs().max(axis=1))
    assert found.distrusted.dropna().to_dict() == {3: "s5"}


def test_a_pipe_is_answered_row_by_row(rvnn, files):
    lines, expected = (
        Path("sound.csv").read_text().splitlines(True),
        rvnn("predict", "model", "sound.csv").out.splitlines(),
    )
    command = [sys.executable, "-m", "rvnn", "predict", "model", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        process.stdin.write("Line 4, logger 2\n" + lines[0])
        for row in 1, 2, 3:
            process.stdin.write(lines[row])  # The next row is not sent until this one's answer has come.
            assert row > 1 or process.stdout.readline() == "prediction\n"
            assert float(process.stdout.readline()) == pytest.approx(float(expected[row]))
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["command", "log"])
def test_standard_input_gives_what_the_file_does(rvnn, monkeypatch, name):
    class Trickle(io.BytesIO):
        def read1(self, size):
            return self.read(37)

    model, data = MODELS / "1" / f"{name}.rvnn", MODELS / "1" / f"{name}.csv"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Trickle(data.read_bytes())))
    piped, filed = (pd.read_csv(io.StringIO(rvnn("predict", model, each).out)) for each in ("-", data))
    pd.testing.assert_frame_equal(piped, filed)
