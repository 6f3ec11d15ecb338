"""The stacking's weights and temperatures, against general optimisers."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from rvnn.fitting.ensemble.stacking import fit_inverse_temperature, simplex_weights


@given(seed=st.integers(0, 1000))
def test_the_weights_meet_the_optimality_conditions_on_the_simplex(seed):
    """The gradient is the same for every readout that has weight, and no lower for the others."""
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=30) * rng.uniform(1, 3, (5, 1)) + rng.normal(size=(5, 30))
    gram = errors @ errors.T
    weights = simplex_weights(gram, 0.05)
    gradient = (gram + 0.05 * np.diag(gram.diagonal())) @ weights
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(gradient[weights > 0], gradient.min())


def test_temperature_scaling_finds_the_factor_that_drew_the_classes():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 3))
    classes = rng.multinomial(1, softmax(2.5 * logits, 1)).argmax(1)
    found = fit_inverse_temperature(*map(torch.tensor, (logits, classes, np.ones(20_000))))
    assert found == pytest.approx(2.5, rel=0.04)
