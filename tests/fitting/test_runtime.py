"""A fit neither depends on the caller's settings nor changes them, and rounding does not derail it."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from rvnn import CovarianceRepair, RVNNClassifier, RVNNRegressor
from rvnn.fitting import fit
from rvnn.fitting.runtime import THREAD_VARIABLES, fit_settings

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
    assert thread_counts() == (2, {2})
    assert {name for name, _ in os.environ.items() ^ environment.items()} <= {"TORCHINDUCTOR_CACHE_DIR"}  # torch's own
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


def test_torch_running_out_of_memory_names_an_option(factors, monkeypatch):
    monkeypatch.setattr(fit, "fit_features", lambda *_: torch.empty(2**50))
    with pytest.raises(MemoryError, match="--max-rows"):
        RVNNClassifier().fit(factors(20, 3)[0], np.arange(20) % 2)


def test_the_last_of_two_overlapping_fits_gives_the_threads_back(two_threads):
    first, second = fit_settings(), fit_settings()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert thread_counts()[1] == {1}
    second.__exit__(None, None, None)
    assert thread_counts()[1] == {2}
