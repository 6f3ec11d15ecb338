import numpy as np
import pytest
import torch

from rvnn import CovarianceRepair, RVNNClassifier, load
from rvnn.datasets import damage_recordings, damage_table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU.")


@pytest.fixture(params=["table", "wide", "recordings"])
def data(request, factors, rhythms):
    if request.param == "recordings":
        X, y = rhythms()
        return damage_recordings(X, spikes=0.01, random_state=0), y
    X, y = factors(300, 400 if request.param == "wide" else 20)
    return damage_table(X, outliers=0.02, random_state=0), y > 0


def test_repair_agrees_with_the_cpu(data):
    on_gpu, on_cpu = (CovarianceRepair(device=device).fit_transform(data[0]) for device in ("cuda", "cpu"))
    assert np.isclose(on_gpu, on_cpu, atol=1e-3).mean() > 0.999


@pytest.mark.parametrize("kind", [RVNNClassifier, RVNNClassifier.published], ids=["default", "published"])
def test_a_model_from_the_gpu_loads_on_the_cpu(data, kind, tmp_path):
    model = kind(device="cuda", random_state=0).fit(*data)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict_proba(data[0]), model.predict_proba(data[0]), atol=1e-6)
    assert model.score(*data) > 0.6
