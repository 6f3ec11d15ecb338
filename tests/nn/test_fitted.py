"""`to_torch` gives the model's own network."""

import numpy as np
import pandas as pd
import pytest
import torch

from rvnn import InputError, RVNNClassifier, RVNNRegressor, nn
from rvnn.datasets import damage_table

CORRECTED = {"gamma_sparse": 1e-4, "gamma_low_rank": 1e-3, "max_epochs": 6, "random_state": 0}


@pytest.fixture(scope="module")
def table(factors):
    X, y = factors(120, 6)
    frame = pd.DataFrame(damage_table(5 + 3 * X, random_state=0), columns=list("abcdef"))
    return frame.assign(site=np.where(y > 0, "north", "south")), 100 + 10 * y


@pytest.mark.parametrize(
    "changes",
    [{}, {"shift": "soft", "order": 2, "hidden": (5, 3, 4)}, {"readout": "node", "whiten": True, "uncertainty": True}],
)
def test_a_published_regressor_gives_its_own_predictions(changes, table):
    X, y = table
    model = RVNNRegressor.published(**CORRECTED, **changes).fit(X, y)
    module = model.to_torch()
    assert module.covariance.sparse.any() and module.covariance.low_rank.any()
    outputs = module.network(module.prepare(X), module.covariance())
    np.testing.assert_allclose(
        module.answers(outputs), model.predict(X), rtol=1e-6 if changes.get("readout") == "node" else 1e-10
    )
    np.testing.assert_allclose(module.answers(module.prepare_targets(y)), y)


def test_a_published_classifier_of_recordings_gives_its_own_probabilities(rhythms):
    X, y = rhythms()
    model = RVNNClassifier.published(**CORRECTED).fit(X, np.array(["rest", "move"])[y])
    module = model.to_torch().float()
    np.testing.assert_allclose(module.answers(module(module.prepare(X))), model.predict_proba(X), atol=1e-5)
    assert module.prepare_targets(["rest", "move"]).tolist() == [1, 0]
    with pytest.raises(InputError, match="never seen"):
        module.prepare_targets(["sleep"])


@pytest.mark.parametrize("n_features", [6, 301])
def test_an_ensemble_with_no_other_readout_gives_its_own_predictions(n_features, factors, quick):
    X, y = factors(60, n_features)
    model = RVNNRegressor(kernel=False, mixture=False, simulate_damage=False, **CORRECTED).fit(X, y)
    module = model.to_torch()
    assert isinstance(module.covariance, nn.FactoredCovariance) == (n_features > 300)
    np.testing.assert_allclose(module.answers(module(module.prepare(X))), model.predict(X), atol=1e-5)


def test_training_the_module_leaves_the_model_and_the_global_seed_alone(table):
    X, y = table
    model, seed = RVNNRegressor.published(**CORRECTED).fit(X, y), torch.get_rng_state()
    before, module = model.predict(X), model.to_torch()
    x, targets, optimizer = module.prepare(X), module.prepare_targets(y), torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        (module(x) - targets).square().mean().backward()
        optimizer.step()
    assert np.std(module.answers(module(x)) - y) < 0.8 * np.std(before - y)
    assert np.array_equal(model.predict(X), before) and torch.equal(torch.get_rng_state(), seed)
