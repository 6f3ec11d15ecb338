"""Everything that takes a `device`, on a GPU. The oracle is the same work on the CPU."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_classifier
from sklearn.covariance import LedoitWolf

from rvnn import CovarianceRepair, RVNNClassifier, RVNNRegressor, load
from rvnn.datasets import damage_recordings, damage_table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU.")

GPU = "cuda"
assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)  # Some readouts compute in float32.


def damaged(X):
    return damage_table(X, missing=0.1, outliers=0.02, random_state=0)


def mixed(X):
    """Put a skewed column, one with a limit, counts, a category, dates and angles beside the numbers."""
    frame, rng = pd.DataFrame(damaged(X)).add_prefix("x"), np.random.default_rng(0)
    return frame.assign(
        skewed=np.exp(X[:, 0]),
        assay=[f"{each:.2f}" if each > 4 else "<4" for each in X[:, 1] + 5],
        count=rng.poisson(np.exp(X[:, 2] / 3)),
        colour=pd.cut(X[:, 3], 3, labels=["red", "green", "blue"]),
        store=[f"store {each}" for each in rng.integers(40, size=len(X))],
        day=pd.Timestamp("2024") + pd.to_timedelta(rng.integers(700, size=len(X)), "D"),
        wind_direction=rng.uniform(0, 360, len(X)),
    )


@pytest.fixture(params=["table", "small", "wide", "mixed", "recordings", "trials"])
def data(request, factors, rhythms):
    if request.param in ("recordings", "trials"):
        X, y = rhythms(120, n_times=256 if request.param == "trials" else 48)
        return damage_recordings(X, spikes=0.01, random_state=0), y.astype(float)
    X, y = factors({"small": 60, "mixed": 1200}.get(request.param, 300), 400 if request.param == "wide" else 12)
    return (mixed if request.param == "mixed" else damaged)(X), y


def outputs(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def fitted_on_both(model, X, y):
    """Return the model from the GPU, once it has scored on new rows about as the one from the CPU does."""
    half = len(X) // 2
    on_gpu, on_cpu = (clone(model).set_params(device=each).fit(X[:half], y[:half]) for each in (GPU, "cpu"))
    assert on_gpu.score(X[half:], y[half:]) > on_cpu.score(X[half:], y[half:]) - 0.05
    return on_gpu


def test_repair_agrees_with_the_cpu(data):
    X = data[0]
    on_gpu, on_cpu = (CovarianceRepair(device=device).fit(X) for device in (GPU, "cpu"))
    np.testing.assert_array_equal(on_gpu.flag(X), on_cpu.flag(X))
    assert_close(on_gpu.uncertainty(X), on_cpu.uncertainty(X))
    assert_close(on_gpu.covariance_, on_cpu.covariance_)
    fills = [each.transform(X) for each in (on_gpu, on_cpu)]
    if isinstance(X, pd.DataFrame):
        pd.testing.assert_frame_equal(*(each.astype({"assay": float}) for each in fills), rtol=1e-4, atol=1e-4)
    else:
        assert_close(*fills)


@pytest.mark.parametrize("data", ["table", "wide", "recordings"], indirect=True)
@pytest.mark.parametrize("kind", [RVNNClassifier, RVNNClassifier.published], ids=["default", "published"])
def test_a_model_from_the_gpu_loads_on_the_cpu(data, kind, tmp_path):
    X, y = data[0], data[1] > 0
    model = kind(device=GPU, random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict_proba(X), model.predict_proba(X), atol=1e-6)
    assert model.score(X, y) > 0.6


@pytest.mark.parametrize("published", [False, True], ids=["default", "published"])
@pytest.mark.parametrize("kind", [RVNNClassifier, RVNNRegressor])
def test_a_model_from_the_gpu_answers_alike_on_the_cpu(data, kind, published, tmp_path):
    X, y = data[0], data[1] > 0 if kind is RVNNClassifier else data[1]
    model = kind.published(gamma_sparse=1e-3, gamma_low_rank=1e-3, max_epochs=20) if published else kind()
    model = fitted_on_both(model.set_params(random_state=0), X, y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_close(outputs(model, X), outputs(loaded, X))
    assert_close(model.explain(X[:2]), loaded.explain(X[:2]))
    assert_close(model.feature_importance(X[:10], y[:10]), loaded.feature_importance(X[:10], y[:10]), atol=1e-3)
    if kind is RVNNRegressor:
        assert_close(model.predict_interval(X, 0.5), loaded.predict_interval(X, 0.5))


@pytest.mark.parametrize(
    "model",
    [
        RVNNRegressor.published(max_epochs=20),
        RVNNRegressor.published(correction=False, shift="precision"),
        RVNNRegressor(shift="soft", early_stopping=True, ensemble=False),
        RVNNRegressor(covariance=LedoitWolf(), mixture=False),
        RVNNRegressor(repair=False, kernel=False),
    ],
    ids=["search", "precision", "single", "given covariance", "no repair"],
)
def test_other_settings_learn_as_on_the_cpu(model, factors):
    X, y = factors(600, 12)
    fitted_on_both(clone(model).set_params(random_state=0), damaged(X), np.c_[y, X[:, 0]])


def test_a_sequential_model_learns_as_on_the_cpu(sensors):
    log = sensors(900)
    X = log[["a", "b", "c"]].mask(np.random.default_rng(0).random((900, 3)) < 0.1)
    fitted_on_both(RVNNRegressor(sequential=True, random_state=0), X, (log.a + log.b).to_numpy())


def test_one_seed_gives_one_model(data):
    first, second = (RVNNRegressor(device=GPU, random_state=0).fit(*data).predict(data[0]) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_a_model_on_the_gpu_updates_transfers_and_gives_its_modules(factors):
    X, y = factors(600, 12)
    old, new = damaged(X[:, :8]), X[:, 4:]
    model = RVNNRegressor(device=GPU, random_state=0).fit(old[:300], y[:300]).update(old[300:400], y[300:400])
    assert model.score(old[400:], y[400:]) > 0.8
    assert model.transfer(new[:400], paired=old[:400]).score(new[400:], y[400:]) > 0.8
    module = model.to_torch()
    on_cpu = module.answers(module(module.prepare(old)))
    assert_close(module.to(GPU).answers(module(module.prepare(old))), on_cpu)


def test_the_commands_agree_with_the_cpu(rvnn, sheet, sensors):
    sheet.to_csv("sheet.csv", index=False)
    sensors().mask(np.random.default_rng(0).random((600, 4)) < 0.1).to_csv("log.csv")
    rvnn("fit", "sheet.csv", "--target", "label", "-o", "model", "--report", "fit.html", "--device", GPU)
    rvnn("report", "model", "sheet.csv", "-o", "report.html", "--device", GPU)
    on_gpu, on_cpu = (rvnn("evaluate", "model", "sheet.csv", "--device", device).out for device in (GPU, "cpu"))
    assert on_gpu == on_cpu
    predict = "predict", "model", "sheet.csv", "--interval", 0.9, "--flags", "--explain", 1
    for command in predict, ("repair", "sheet.csv"), ("repair", "log.csv"):
        rvnn(*command, "-o", "gpu.csv", "--device", GPU)
        rvnn(*command, "-o", "cpu.csv")
        pd.testing.assert_frame_equal(pd.read_csv("gpu.csv"), pd.read_csv("cpu.csv"), rtol=1e-3, atol=1e-3)
