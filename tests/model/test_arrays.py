"""The helpers that serve NumPy and torch alike."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from saved_models import MODELS

from rvnn import load
from rvnn.data.observations import Observations
from rvnn.devices import as_tensors
from rvnn.model.arrays import quantiles


def test_a_negative_nan_is_ignored_by_quantiles():
    assert quantiles(torch.tensor([[-np.nan], [1.0], [3.0]]), 0, 0.5).flatten().tolist() == [1, 2]


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_torch_gives_what_numpy_does(path):
    model, X = load(path.with_suffix(".rvnn")).model_, Observations(np.load(path)["X"])
    on_torch = replace(model, predictor=as_tensors(model.predictor, "cpu"))
    np.testing.assert_allclose(on_torch.answer(X).outputs, model.answer(X).outputs, atol=1e-5)
