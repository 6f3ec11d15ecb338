"""A fit neither depends on the caller's settings nor changes them, and rounding does not derail it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from rvnn import CovarianceRepair, RVNNClassifier, RVNNRegressor, load
from rvnn.fitting import fit
from rvnn.fitting.linalg import jittered_cholesky
from rvnn.fitting.runtime import THREAD_VARIABLES, fit_settings
from rvnn.model.arrays import mapped
from rvnn.model.linalg.mixture import Mixtures

pytestmark = pytest.mark.usefixtures("quick")


def thread_counts():
    return torch.get_num_threads(), {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def two_threads(monkeypatch):
    for name in THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    before = torch.get_num_threads()
    with threadpool_limits(2, "blas"):
        torch.set_num_threads(2)
        yield
    torch.set_num_threads(before)


def test_a_fit_runs_on_one_thread_and_gives_the_callers_back(two_threads, assay, monkeypatch):
    during, fit_features, environment = [], fit.fit_features, dict(os.environ)
    monkeypatch.setattr(fit, "fit_features", lambda *given: (during.append(thread_counts()), fit_features(*given))[1])
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: RVNNRegressor().fit(*assay(30)), range(2)))
    RVNNRegressor().fit(*assay(30))
    assert [counts[0] for counts in during] == [1] * 3 and during[-1][1] == {1}
    assert thread_counts() == (2, {2}) and dict(os.environ) == environment
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with fit_settings():
        assert thread_counts() == (2, {2})


def test_torchs_default_type_and_inference_mode_change_nothing(assay):
    def results():
        X, y = assay(40)
        model = RVNNRegressor(random_state=0).fit(X, y).update(X[:12], y[:12])
        return np.r_[model.predict(X), CovarianceRepair().fit_transform(X.mask(np.eye(40, 4) > 0)).ravel()]

    expected = results()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            np.testing.assert_array_equal(results(), expected)
            assert torch.get_default_dtype() == torch.float64 and torch.is_inference_mode_enabled()
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_factor_is_found_for_a_matrix_that_rounding_made_indefinite():
    sound, ones = torch.tensor([[2.0, 1], [1, 2]]), torch.ones(2, 2) - 1e-6 * torch.eye(2)
    factors = jittered_cholesky(torch.stack([sound, ones]))
    assert torch.equal(factors[0], torch.linalg.cholesky(sound))
    torch.testing.assert_close(factors[1] @ factors[1].T, ones, atol=1e-4, rtol=0)
    with pytest.raises(torch.linalg.LinAlgError):
        jittered_cholesky(torch.tensor([[1.0, 5], [5, 1]]))


def test_mixtures_in_float32_bear_nearly_dependent_columns():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(2, 20, 3)) * 30
    covariances = (loadings @ loadings.mT + 0.02 * np.eye(20)).astype(np.float32).astype(float)
    mixtures = Mixtures([2], *map(torch.tensor, (np.zeros(2), np.zeros((2, 20)), covariances)))
    z, hidden = torch.tensor(rng.normal(size=(1, 3)) @ loadings[0].T), torch.arange(20)[None] < 5
    (exact,), (narrow,) = (
        mixtures.posteriors(z, hidden),
        mapped(mixtures, torch.Tensor.float).posteriors(z.float(), hidden),
    )
    torch.testing.assert_close(narrow.mean.double(), exact.mean, atol=1e-3, rtol=0)


def test_a_census_table_is_filled(public_data):
    frame = pd.read_csv(public_data / "raw" / "counties_with_holes.csv")
    assert np.isfinite(CovarianceRepair().fit_transform(frame)).all()


@pytest.mark.parametrize("dtype", ["S", np.dtypes.StringDType(), object], ids=str)
def test_labels_of_bytes_or_numpys_strings_are_saved(assay, tmp_path, dtype):
    X, hidden = assay(40)
    y = np.where(hidden > 0, "yes", "no")
    y = y.astype("S").astype(object) if dtype is object else y.astype(dtype)
    (model := RVNNClassifier(random_state=0).fit(X, y)).save(tmp_path / "model")
    found = load(tmp_path / "model").predict(X)
    assert (
        found.dtype.kind == y.dtype.kind and found.tolist() == model.predict(X).tolist() and (found == y).mean() > 0.8
    )


def test_check_gives_a_tiny_size_in_full(rvnn, assay, assay_model):
    assay()[0].assign(a=3e-12).to_csv("new.csv", index=False)
    assert json.loads(rvnn("check", assay_model, "new.csv", "--json", status=1).out)["sensors"][0]["size"] == 3e-12
