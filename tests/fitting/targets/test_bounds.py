import numpy as np
import pytest

from rvnn.fitting.targets.coding import fit_quantities

INF = np.inf
KINDS = {
    "a bell that stayed positive": (lambda rng: np.abs(rng.normal(12, 4, 300)).round(1), -INF, INF),
    "a rounded bell": (lambda rng: rng.normal(9, 2, 300).round(), -INF, INF),
    "even": (lambda rng: rng.uniform(0, 1, 300), -INF, INF),
    "concentration": (lambda rng: rng.lognormal(size=300), 0, INF),
    "count": (lambda rng: rng.poisson(1, 300), 0, INF),
    "loss": (lambda rng: -rng.lognormal(size=300), -INF, 0),
    "percentage": (lambda rng: 100 * rng.beta(8, 1, 300), -INF, 100),
    "fraction": (lambda rng: rng.beta(0.3, 0.3, 300), 0, 1),
    "saturated": (lambda rng: rng.normal(size=300).clip(-1.3, 1.3), -1.3, 1.3),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_a_target_is_bounded_where_it_piles_up_or_leans_and_nowhere_else(kind, seed):
    draw, floor, ceiling = KINDS[kind]
    quantities = fit_quantities(draw(np.random.default_rng(seed)), np.ones(300))
    assert quantities.values(np.array([[-INF], [INF]])).tolist() == [floor, ceiling]


def test_new_targets_past_a_bound_lift_it():
    quantities = fit_quantities(np.linspace(-2, 2, 100).clip(-1, 1), np.ones(100))
    lifted = quantities.allowing(quantities.encode([-1, 1.5]))
    assert (lifted.floor, lifted.ceiling) == (-1, INF)
